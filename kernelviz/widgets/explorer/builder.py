"""Build the kernel for a state of the controls, and put it on the board."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.api.script import Script
from kernelviz.errors import KernelvizError, error_text
from kernelviz.hardware.devices import optional_device
from kernelviz.lang.python_text import literal
from kernelviz.widgets.explorer.board import Board
from kernelviz.widgets.explorer.controls import Controls, Toolbar
from kernelviz.widgets.jupyter.worker import Job, Worker
from kernelviz.widgets.subjects.loop_rows import extent_texts
from kernelviz.widgets.subjects.subject import State, Subject


class KernelBuilder:
    """Keeps the last kernel that built. A state that needs NVRTC is compiled in the background.

    Attributes:
        kernel: The last kernel that built.
        schedule: That kernel's schedule, if it has one.
        built_state: The state that the kernel was built from.
        draft: The schedule of the current state, even if it does not build.
        error: The reason that the current state does not build, or None.
    """

    def __init__(self, subject: Subject, toolbar: Toolbar, controls: Controls, board: Board, worker: Worker) -> None:
        self.kernel: Kernel | None = None
        self.schedule: Schedule | None = None
        self.built_state: State | None = None
        self.draft: Schedule | None = None
        self.error: str | None = None
        self._subject = subject
        self._toolbar = toolbar
        self._controls = controls
        self._board = board
        self._worker = worker
        self._compiling: State | None = None
        self._shows_uncompiled = False

    def build(self, state: State, made: Schedule | Kernel | None = None) -> Kernel:
        """Return the kernel of `state`, starting from `made` if the subject has already made it. No widget changes."""
        made = made or self._make(state)
        device = self._toolbar.device_in(state)
        if isinstance(made, Script) and device and optional_device(device) != made.call.program.device:
            return made.build(device)
        if isinstance(made, Kernel):
            return made
        return made.build(device, state.values[self._toolbar.shuffle_name])

    def show(self, state: State, continues_edit: bool) -> None:
        """Show the controls and the kernel of `state`. If it must be compiled, its code and grid are shown first."""
        self._worker.cancel("compile")
        self._compiling = None
        if self.built_state and self._subject.must_compile(self.built_state, state):
            with suppress(KernelvizError):  # building it will give the compiler's own account of the error
                self._start_compiling(state)
                return
        self._show_built(state, continues_edit)

    def finish_compiling(self) -> None:
        """Compile at once any state that is waiting to be compiled in the background."""
        with self._worker.lock:
            if self._compiling and self._worker.cancel("compile"):
                self._show_built(self._compiling, continues_edit=True)
                self._worker.redraw()

    def preview(self, state: State) -> dict[str, Any]:
        """Return the code, the grid and the loops' numbers that the page would show for the state of a schedule."""
        schedule = self._make(state)
        assert isinstance(schedule, Schedule)
        views = self._board.preview(self.build(state, schedule), schedule, self._python_for(schedule, state))
        factors = {name: str(state.values[name]) for name in state.form.extent_split_by}
        return {**views, "numbers": extent_texts(schedule) | factors}

    def _make(self, state: State) -> Schedule | Kernel:
        return self._subject.make(state, self._toolbar.device_in(state))

    def _python_for(self, schedule: Schedule, state: State) -> str:
        """Return a notebook cell that builds `schedule` with the options in `state`, and shows the kernel."""
        shuffle = state.values[self._toolbar.shuffle_name]
        options = {"device": self._toolbar.device_in(state), "shuffle": None if shuffle == "width" else shuffle}
        arguments = ", ".join(f"{name}={literal(value)}" for name, value in options.items() if value)
        return f"{schedule.to_python()}kernel = schedule.build({arguments})\nkernel\n"

    def _start_compiling(self, state: State) -> None:
        def work(job: Job) -> None:
            try:
                made = self._make(state)
            except KernelvizError as error:  # a mistake in the source is no error of the job's, for `wait` to raise
                with self._worker.applying(job):
                    self._fail(error)
            else:
                with self._worker.applying(job):
                    self._show_built(state, continues_edit=True, made=made)

        self._controls.show(state)
        uncompiled = self._subject.make_uncompiled(state, self._toolbar.device_in(state))
        with self._controls.muted():
            self._subject.on_made(state, uncompiled)
        self._board.show_uncompiled(uncompiled)
        self._compiling = state
        self._shows_uncompiled = True
        self.error = None
        self._worker.submit("compile", Job(work, self._fail))

    def _show_built(self, state: State, continues_edit: bool, made: Schedule | Kernel | None = None) -> None:
        self._compiling = None
        self.draft = None
        try:
            self._controls.show(state)
            made = made or self._make(state)
            self.draft = made if isinstance(made, Schedule) else None
            with self._controls.muted():
                self._subject.on_made(state, made)
            if menu := self._toolbar.menus.get(self._toolbar.shuffle_name):
                menu.disabled = not self.draft  # only a schedule's shuffles have two forms
            kernel = self.build(state, made)
            self._put_on_board(kernel, self.draft, state, continues_edit)
            self.kernel = kernel
            self.schedule = self.draft
            self.built_state = state
            self.error = None
        except Exception as error:  # the user's function may fail in any way
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        """Record why the current state does not build, and leave the last good kernel on the board."""
        self._compiling = None
        self.error = error_text(error)
        if self._shows_uncompiled and self.kernel and self.built_state:
            self._put_on_board(self.kernel, self.schedule, self.built_state, continues_edit=True)
        self._board.times.show()

    def _put_on_board(self, kernel: Kernel, schedule: Schedule | None, state: State, continues_edit: bool) -> None:
        python = self._python_for(schedule, state) if schedule else ""
        self._board.show(kernel, schedule, python, optional_device(self._toolbar.device_in(state)), continues_edit)
        self._shows_uncompiled = False

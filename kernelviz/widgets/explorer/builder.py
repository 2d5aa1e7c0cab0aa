"""From a state of the controls to a kernel on the board."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.api.script import Script
from kernelviz.errors import KernelvizError, error_text
from kernelviz.hardware.devices import optional_device
from kernelviz.widgets.explorer.board import Board
from kernelviz.widgets.explorer.code_pane import python_for
from kernelviz.widgets.explorer.controls import Controls
from kernelviz.widgets.explorer.toolbar import Toolbar
from kernelviz.widgets.jupyter.worker import Job, Result, Worker
from kernelviz.widgets.subjects.loop_rows import extent_texts
from kernelviz.widgets.subjects.subject import State, Subject


class Builder:
    """`kernel` and `schedule` are the last that built, and `draft` is the schedule as the controls have it.

    Where a state needs NVRTC, its code and grid are shown first, and it is compiled in the background. `on_compiled` is
    called when that is done.
    """

    def __init__(
        self,
        subject: Subject,
        toolbar: Toolbar,
        controls: Controls,
        board: Board,
        worker: Worker,
        on_compiled: Callable[[], None],
    ) -> None:
        self.kernel: Kernel | None = None
        self.schedule: Schedule | None = None
        self.draft: Schedule | None = None
        self.error: str | None = None
        self.built: State | None = None  # the state of `kernel`
        self._subject = subject
        self._toolbar = toolbar
        self._controls = controls
        self._board = board
        self._worker = worker
        self._on_compiled = on_compiled
        self._awaited: State | None = None
        self._shows_outline = False

    def build(self, state: State, made: Schedule | Kernel | None = None) -> Kernel:
        """Touches no widget."""
        made = made or self._make(state)
        device = self._toolbar.device_in(state.values)
        if isinstance(made, Script) and device and optional_device(device) != made.call.program.device:
            return made.build(device)
        if isinstance(made, Kernel):
            return made
        return made.build(device, state.values[self._toolbar.shuffle_name])

    def show(self, state: State, continues_edit: bool) -> None:
        self._worker.cancel("compile")
        self._awaited = None
        if not self._show_outline(state):
            self._show_built(state, lambda: self._make(state), continues_edit)

    def finish(self) -> None:
        """Compile now what is waiting to be."""
        with self._worker.lock:
            if (state := self._awaited) and self._worker.cancel("compile"):
                self._take(state, lambda: self._make(state))

    def preview(self, state: State) -> dict[str, Any]:
        """Return the code and the grid of a schedule's state for the page, and change nothing."""
        schedule = self._make(state)
        assert isinstance(schedule, Schedule)
        views = self._board.preview(self.build(state, schedule), schedule, self._python_for(schedule, state))
        factors = {name: str(state.values[name]) for name in state.form.extent_split_by}
        return {**views, "numbers": {**extent_texts(schedule), **factors}}

    def _python_for(self, schedule: Schedule | None, state: State) -> str:
        return python_for(schedule, self._toolbar.device_in(state.values), state.values.get(self._toolbar.shuffle_name))

    def _make(self, state: State) -> Schedule | Kernel:
        return self._subject.make(state, self._toolbar.device_in(state.values))

    def _show_outline(self, state: State) -> bool:
        if not (self.built and self._subject.must_compile(self.built, state)):
            return False
        # Whatever is wrong, the compiler's account of it is the one to show.
        with suppress(KernelvizError):
            self._controls.arrange(state)
            outline = self._subject.outline(state, self._toolbar.device_in(state.values))
            self._controls.reflect(state, outline)
            self._board.show_outline(outline)
            self._awaited = state
            self._shows_outline = True
            self.error = None
            self._worker.submit("compile", Job(lambda: self._compile(state), self._fail))
            return True
        return False

    def _compile(self, state: State) -> Iterator[Result]:
        try:
            made = self._make(state)
        except KernelvizError as error:
            yield lambda refusal=error: self._fail(refusal)  # type: ignore[misc]
        else:
            yield lambda: self._take(state, lambda: made)

    def _take(self, state: State, make: Callable[[], Schedule | Kernel]) -> None:
        self._awaited = None
        self._show_built(state, make, continues_edit=True)
        self._on_compiled()

    def _fail(self, error: Exception) -> None:
        self._awaited = None
        self._keep_last(error)
        self._on_compiled()

    def _show_built(self, state: State, make: Callable[[], Schedule | Kernel], continues_edit: bool) -> None:
        self.draft = None
        try:
            self._controls.arrange(state)
            made = make()
            self.draft = made if isinstance(made, Schedule) else None
            self._controls.reflect(state, made)
            if shuffle := self._toolbar.controls.get(self._toolbar.shuffle_name):
                shuffle.disabled = not self.draft  # only a schedule's shuffles have two forms
            kernel = self.build(state, made)
            self._put_on_board(kernel, self.draft, state, continues_edit)
            self.kernel = kernel
            self.schedule = self.draft
            self.error = None
            self.built = state
        except Exception as error:  # the user's function may fail in any way
            self._keep_last(error)

    def _keep_last(self, error: Exception) -> None:
        self.error = error_text(error)
        if self._shows_outline and self.kernel and self.built:
            self._put_on_board(self.kernel, self.schedule, self.built, continues_edit=True)
        self._board.times.show()

    def _put_on_board(self, kernel: Kernel, schedule: Schedule | None, state: State, continues_edit: bool) -> None:
        device = optional_device(self._toolbar.device_in(state.values))
        self._board.show(kernel, schedule, self._python_for(schedule, state), device, continues_edit)
        self._shows_outline = False

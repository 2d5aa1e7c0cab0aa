"""`Explorer`: the object that `kv.explore` returns.

Every edit, whether from code or from the page, takes the same path. It makes a new `State`, which `History` records.
`KernelBuilder` builds that state's kernel and hands it to the `Board`, which draws it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, KernelvizError, ScheduleError, counted, error_text, is_sequence, suggest
from kernelviz.scenes.linked import with_example_sizes
from kernelviz.scenes.selection import Selection
from kernelviz.sim.machine.findings import Finding
from kernelviz.sweeps.table import as_table
from kernelviz.widgets.explorer.board import Board
from kernelviz.widgets.explorer.builder import KernelBuilder
from kernelviz.widgets.explorer.clicks import apply_click
from kernelviz.widgets.explorer.controls import Controls, Toolbar
from kernelviz.widgets.explorer.history import History
from kernelviz.widgets.explorer.look_ahead import LookAhead
from kernelviz.widgets.explorer.selecting import SELECTION_PARTS
from kernelviz.widgets.explorer.stored_work import WorkKeeper
from kernelviz.widgets.jupyter.base import NotebookWidget
from kernelviz.widgets.jupyter.saved_picture import SavedPicture
from kernelviz.widgets.jupyter.worker import Worker
from kernelviz.widgets.subjects.control_values import check_can_hold, values_to_sweep
from kernelviz.widgets.subjects.edit_buttons import apply_edit, refusal_text
from kernelviz.widgets.subjects.loop_rows import FactorSlider
from kernelviz.widgets.subjects.schedule import ScheduleSubject
from kernelviz.widgets.subjects.subject import State, Subject
from kernelviz.widgets.tabs.times import ControlSweep

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_SAVED_PICTURE_SECONDS = 2  # the longest that the saved picture waits for the block's simulation


class Explorer(NotebookWidget):
    """A kernel's controls, code and pictures in one linked view. `kv.explore` makes one.

    Attributes:
        controls: The widgets by name. A split factor is "i_1", a binding "bind i_1", a cache option "pad A_shared",
            and a knob has its own name. There are also "device" and "shuffle". Set a widget's `value` to change it.

    Example:
        >>> explorer = kv.explore(kv.examples.vector_add(1000))
        >>> explorer.controls["i_1"].value = 128
        >>> explorer.kernel.block
        (128, 1, 1)
    """

    def __init__(
        self,
        subject: Subject,
        device: str | None,
        shuffle: str,
        executor: Executor | None,
        results: str | os.PathLike[str] | None,
    ) -> None:
        self._subject = subject
        self._unexpected_error: str | None = None  # from handling the last event
        self._loop: str | None = None  # the selected loop, which the last kernel that built may lack

        actions = {"Undo": self.undo, "Redo": self.redo, "Reset": self.reset}
        actions |= {"Pin": self.pin, "Run": self.run, "Stop": self._stop}
        on_pick = self._event_handler(self._on_pick)
        subject.on_pick = on_pick
        self._worker = Worker(self._draw)
        self._toolbar = Toolbar(subject, device, shuffle, self._event_handler(lambda button: actions[button]()))
        self._controls = Controls(subject, self._toolbar, self._event_handler(self._on_change))
        self._board = Board(subject, self._worker, on_pick, executor, results)
        self._builder = KernelBuilder(subject, self._toolbar, self._controls, self._board, self._worker)
        self._look_ahead = LookAhead(self._worker, self._board.code.view, self._preview)
        initial = subject.initial.with_values({name: menu.value for name, menu in self._toolbar.menus.items()})
        self._history = History(initial)
        self._keeper = WorkKeeper(subject, initial, self._toolbar.menus, on_pick)
        self.controls = self._controls.by_name

        super().__init__([self._toolbar.widget, self._keeper.view, *self._board.rows])
        self._user_widgets = subject.user_widgets
        self._display_lock = self._worker.lock  # pauses the background work, which would slow matplotlib
        self._event_handler(self._show_state)()
        draft = self._builder.draft
        if isinstance(subject, ScheduleSubject) and draft and not draft.plan.steps:
            self.select(loop=next((loop.name for loop in draft.plan.stages[-1].loops), None))

    @property
    def kernel(self) -> Kernel | None:
        """The last kernel that built, or None if none has. Reading it waits for any compilation."""
        self._builder.finish_compiling()
        return self._builder.kernel

    @property
    def schedule(self) -> Schedule | None:
        """The schedule of the last kernel that built, or None if that kernel did not come from a schedule."""
        return self._builder.schedule

    @property
    def error(self) -> str | None:
        """The error message that is shown under the controls, or None. Reading it waits for any compilation."""
        self._builder.finish_compiling()
        return self._unexpected_error or self._builder.error

    @property
    def selection(self) -> Selection:
        """The selected `launch`, `loop`, `block`, `warp`, `thread`, `line`, `element` and `step`, as attributes."""
        views = self._board.pictures.current
        return replace(views.selection if views else Selection(), loop=self._loop)

    @property
    def status(self) -> str:
        """The message from the last Run, which the next edit clears."""
        return self._board.times.status

    @property
    def findings(self) -> list[Finding]:
        """The findings that are marked in the code, from the simulated blocks and from Run."""
        views = self._board.pictures.current
        return list(views.findings) if views else []

    @property
    def runs(self) -> pd.DataFrame:
        """A DataFrame with a row for each timed run: the controls' values, `time_ms`, `spread_ms` and `device`."""
        import pandas as pd

        names = list(self._subject.controls)
        rows = [
            [*map(state.values.get, names), timing.median_ms, timing.spread_ms, timing.device]
            for state, timing in self._board.times.runs
        ]
        return pd.DataFrame(rows, columns=[*names, "time_ms", "spread_ms", "device"])

    @property
    def swept(self) -> pd.DataFrame | None:
        """The rows that the last sweep has finished, in a DataFrame like that of `kv.sweep`. None before a sweep."""
        swept = self._board.times.last_sweep
        return as_table([swept.name], dict(swept.rows)) if swept else None

    def select(self, **parts: Any) -> None:
        """Select parts of the kernel, as clicks do.

        Args:
            **parts: Any of `launch`, `loop`, `block`, `warp`, `thread`, `line`, `element` and `step`. A loop is a
                name, and the others are numbers. A block or a thread may also be `(x, y, z)`, and -1 is the last. An
                element is a tensor and an index, such as `("A", (3, 5))`. A step is one of the warp's shuffles. None
                deselects a part. An element or a step needs the block's simulation, so call `wait` first.

        Raises:
            ArgumentError: If the kernel has no such part.
            ScheduleError: If the schedule has no such loop.

        Example:
            >>> explorer = kv.explore(kv.examples.vector_add(1000))
            >>> explorer.select(block=-1, thread=40)
            >>> explorer.selection.block, explorer.selection.warp
            (3, 1)
        """
        for name in parts:
            if name not in SELECTION_PARTS:
                raise ArgumentError(f"There is no {name!r} to select. {suggest(name, SELECTION_PARTS, 'choices')}")
        with self._worker.lock:
            self._builder.finish_compiling()
            self._look_ahead.discard()
            try:
                for part in sorted(parts, key=SELECTION_PARTS.index):
                    if part == "loop":
                        self._select_loop(parts[part])
                    else:
                        self._board.select(part, parts[part])
            finally:
                self._end_event()

    def edit(self, loop: str | None, name: str) -> None:
        """Press one of a loop's buttons.

        Args:
            loop: The loop's name, or None for "spread over threads".
            name: The button's group and label, such as "split", "move out" or "cache A in shared".

        Raises:
            ArgumentError: If there is no such button, or the explorer was not opened on a tensor or a schedule.
            ScheduleError: If the edit is illegal. The message is the one that the button would show.
            LaunchError: If the edited kernel would pass one of the GPU's limits.

        Example:
            >>> A = kv.placeholder(1000, name="A")
            >>> explorer = kv.explore(kv.compute(1000, lambda i: 2 * A[i], name="B"))
            >>> explorer.edit("i", "split")
            >>> explorer.schedule.loops
            ['i_0', 'i_1']
        """
        if not isinstance(self._subject, ScheduleSubject):
            raise ArgumentError("Only a tensor or a schedule can be edited. Use kv.explore(explorer.schedule).")
        with self._worker.lock:
            before = self._builder.draft
            if before is None:
                raise ScheduleError(f"Undo or correct the last change first. {self.error}")
            after = apply_edit(before, loop, name)
            options = {menu: self._history.current.values[menu] for menu in self._toolbar.menus}
            state = self._subject.state_of(after).with_values(options)
            if not self._builder.error:
                self._builder.build(state, after)  # refuses an edit that would break a kernel that builds
            self._go_to(state)
            new_loops = [other for other in after.loops if other not in before.loops]
            if loop and loop not in after.loops and new_loops:
                self.select(loop=new_loops[-1])

    def undo(self) -> None:
        """Take back the last edit, if there is one.

        Example:
            >>> explorer = kv.explore(kv.examples.vector_add(1000))
            >>> explorer.controls["i_1"].value = 128
            >>> explorer.undo()
            >>> explorer.kernel.block
            (256, 1, 1)
        """
        with self._worker.lock:
            if self._history.past:
                self._history.undo()
                self._show_state()

    def redo(self) -> None:
        """Repeat the last edit that `undo` took back, if there is one.

        Example:
            >>> explorer = kv.explore(kv.examples.vector_add(1000))
            >>> explorer.controls["i_1"].value = 128
            >>> explorer.undo()
            >>> explorer.redo()
            >>> explorer.kernel.block
            (128, 1, 1)
        """
        with self._worker.lock:
            if self._history.future:
                self._history.redo()
                self._show_state()

    def reset(self) -> None:
        """Put every control back as it was when the explorer opened. This too can be undone.

        Example:
            >>> explorer = kv.explore(kv.examples.vector_add(1000))
            >>> explorer.controls["i_1"].value = 128
            >>> explorer.controls["i_1"].value = 64
            >>> explorer.reset()
            >>> explorer.kernel.block
            (256, 1, 1)
        """
        with self._worker.lock:
            if not self._history.current.equals(self._history.initial):
                self._go_to(self._history.initial)

    def restore(self) -> None:
        """Press "Bring back earlier work", which restores the edits, the pin and the runs of the cell's last explorer.

        Raises:
            ArgumentError: If the cell has no earlier work.

        Example:
            >>> explorer = kv.explore(kv.examples.vector_add(1000))
            >>> explorer.restore()  # doctest: +SKIP
        """
        with self._worker.lock:
            earlier = self._keeper.take_earlier_work()
            for state in earlier.states:
                self._history.record(state)
            self._board.times.restore([(kernel, run) for run in earlier.runs if (kernel := self._try_build(run.state))])
            if earlier.pin and (pinned := self._try_build(earlier.pin)):
                self._board.compare.pin(pinned, earlier.pin)
            self._show_state()
            if earlier.rejected:
                edits = counted(earlier.rejected, "earlier edit")
                self._end_event(f"The cell's code has changed, and does not allow {edits}.")

    def pin(self) -> None:
        """Keep the current kernel as A, and open the Compare tab, which shows each later kernel beside it as B.

        Example:
            >>> explorer = kv.explore(kv.examples.vector_add(1000))
            >>> explorer.pin()
            >>> explorer.controls["i_1"].value = 16
            >>> figure = explorer.figure("compare")
        """
        with self._worker.lock:
            self._builder.finish_compiling()
            self._board.tab_bar.requested = "compare"
            self._board.compare.pin(self._board.views.kernel, self._builder.built_state)
            self._draw()

    def run(self) -> None:
        """Press Run, which checks the kernel in the background, and then times it if there is a GPU or an executor.

        After `wait`, the outcome is in `status`, and any time is in `runs`.

        Example:
            >>> explorer = kv.explore(kv.examples.vector_add(1000))
            >>> explorer.run()
            >>> explorer.wait()
            >>> explorer.status
            'Matches NumPy...'
        """
        with self._worker.lock:
            if self.kernel and not self._builder.error:
                self._board.times.run(self._board.views.kernel, self._history.current)
                self._draw()

    def sweep(self, control: str, values: Iterable[Any] | None = None) -> None:
        """Try several values of one control in the background, and plot them in the Times tab.

        After `wait`, the results are in `swept`. A click on a bar of the plot applies its value.

        Args:
            control: The name of a control, other than "device".
            values: The values to try. By default, up to 12 are chosen from the control's own.

        Raises:
            ArgumentError: If there is no such control, or it cannot take one of the values.

        Example:
            >>> explorer = kv.explore(kv.examples.vector_add(1000))
            >>> explorer.sweep("i_1", [64, 2048])
            >>> explorer.wait()
            >>> list(explorer.swept.status)
            ['ok', 'cannot launch']
        """
        with self._worker.lock:
            names = [name for name in self.controls if name != self._toolbar.device_name]
            if control not in names:
                raise ArgumentError(f"There is no control {control!r} to sweep. {suggest(control, names, 'controls')}")
            given = values_to_sweep(self.controls[control]) if values is None else values
            values = list(given) if is_sequence(given) else [given]
            if not values:
                raise ArgumentError(f"Give the values to try, as in sweep({control!r}, [8, 16]).")
            check_can_hold(self.controls[control], control, values)
            swept = ControlSweep(control, values, [self._state_with(control, value) for value in values])
            self._board.times.sweep(swept, self._builder.build, self._toolbar.device_in(self._history.current))
            self._board.tab_bar.requested = "times"
            self._draw()

    def figure(self, *views: str) -> Figure:
        """Draw views of the explorer with matplotlib, once the background work is done.

        Args:
            *views: Any of "loops", "code", a script's "python", "grid", "tensors", and the names of the tabs, such as
                "memory". By default, the figure has the code, the grid, the tensors, and the requests or the lanes.

        Returns:
            A figure with the views in order, which shows the current selection.

        Raises:
            ArgumentError: If this kernel has no such view.

        Example:
            >>> explorer = kv.explore(kv.examples.vector_add(1000))
            >>> explorer.figure("grid").savefig("grid.png")
        """
        from kernelviz.scenes.drawing import draw

        self.wait()
        with self._worker.lock:
            return draw(*([self._board.panels_of(view) for view in views] or self._board.overview()))

    def wait(self) -> None:
        """Wait until all the background work is done: simulations, checks, Run and sweeps.

        Raises:
            Exception: Any error that ended some of that work, such as a WrongResultError from Run.

        Example:
            >>> explorer = kv.explore(kv.examples.vector_add(1000))
            >>> explorer.wait()
            >>> explorer.findings
            []
        """
        self._worker.wait()

    def close(self) -> None:
        """Stop the background work, and release the widgets. `kernel` and `schedule` can still be read.

        Running the explorer's cell again also does this.

        Example:
            >>> explorer = kv.explore(kv.examples.vector_add(1000))
            >>> explorer.close()
            >>> explorer.kernel.grid
            (4, 1, 1)
        """
        if getattr(self, "comm", None) is not None:
            with self._worker.lock:
                self._builder.finish_compiling()
                self._worker.cancel_all()
                self._controls.release()
                self._board.release()
                super().close()

    def __repr__(self) -> str:
        return "\n".join(part for part in (self.error, self.kernel and repr(self.kernel)) if part)

    # Events from the page.

    def _event_handler(self, callback: Callable[..., None]) -> Callable[..., None]:
        """Return `callback` wrapped to hold the lock and to show its errors, which ipywidgets would hide."""

        def handle(*args: Any) -> None:
            with self._worker.lock:
                try:
                    callback(*args)
                except KernelvizError as error:
                    self._end_event(refusal_text(error))
                except Exception as error:
                    self._end_event(unexpected_error=error_text(error))

        return handle

    def _end_event(self, refusal: str = "", unexpected_error: str | None = None) -> None:
        """Replace the last event's messages, and redraw. A refusal leaves the kernel as it is, so it is no `error`."""
        self._unexpected_error = unexpected_error
        self._board.refusal_view.show(message=refusal, tone="unsure")
        self._draw()

    def _on_change(self, name: str, value: Any, is_dragged: bool) -> None:
        self._go_to(self._state_with(name, value), name if is_dragged else None)

    def _on_pick(self, kind: str, argument: str) -> None:
        """Act on a view's pick. The first three kinds come from the pointer on a slider, and need no redraw."""
        match kind:
            case "grab":
                self._history.grab()
            case "release":
                self._history.release()
            case "ahead":
                for name, control in self.controls.items():
                    if isinstance(control, FactorSlider) and control.model_id == argument:
                        self._look_ahead.start(name, control)
            case "restore":
                self.restore()
            case _:
                self._builder.finish_compiling()
                self._look_ahead.discard()
                self._on_click(kind, argument)
                self._end_event()

    def _on_click(self, kind: str, argument: str) -> None:
        times = self._board.times
        match kind:
            case "edit":
                self.edit(self._loop, argument)
            case "loop":
                self._select_loop(None if argument == self._loop else argument)
            case "save" if self._builder.kernel:
                self._board.code.save(self._builder.kernel)
            case "sweep":
                self.sweep(argument)
            case "point" if times.last_sweep:
                self._go_to(times.last_sweep.states[int(argument)])
            case "run":
                self._go_to(times.runs[int(argument)].state)
            case _:
                with suppress(ArgumentError):  # a dimmed picture may show what the new kernel lacks
                    apply_click(self._board, kind, argument)

    def _select_loop(self, name: str | None) -> None:
        if self._builder.error and self._builder.draft:
            self._loop = name and self._builder.draft.plan.full_name(name)
        else:
            self._board.select("loop", name)

    def _stop(self) -> None:
        self._builder.finish_compiling()
        self._board.pictures.stop()
        self._board.times.stop()
        self._board.compare.stop()
        self._draw()

    # From a state to the page.

    def _state_with(self, control: str, value: Any) -> State:
        return self._subject.state_with(self._history.current, control, value)

    def _preview(self, control: str, value: int) -> dict[str, Any]:
        return self._builder.preview(self._state_with(control, value))

    def _try_build(self, state: State) -> Kernel | None:
        try:
            return with_example_sizes(self._builder.build(state))
        except Exception:  # the user's function may fail in any way
            return None

    def _go_to(self, state: State, dragged: str | None = None) -> None:
        """Record `state` as an edit, and show it. `dragged` names the slider whose move made it."""
        continues_edit = self._history.record(state, dragged)
        self._show_state(continues_edit, dragged)

    def _show_state(self, continues_edit: bool = False, dragged: str | None = None) -> None:
        if self.comm is None:
            raise ArgumentError("This explorer is closed. Open another on its `schedule` or its `kernel`.")
        self._look_ahead.discard(unless=dragged)
        self._builder.show(self._history.current, continues_edit)
        # A loop that was selected while nothing built is not yet selected on the board.
        draft = self._builder.draft
        if draft and self._loop in draft.loops and not (self._builder.error or self._board.views.selection.loop):
            self._select_loop(self._loop)
        self._end_event()

    def _draw(self) -> None:
        board = self._board
        history = self._history
        draft = self._builder.draft
        is_built = not self._builder.error
        board.error_view.show(message=self._unexpected_error or self._builder.error or "", tone="bad")
        board.draw(history.current, is_stale=not is_built)
        if is_built:
            self._loop = board.views.selection.loop
        loop = self._loop if draft and self._loop in draft.loops else None
        self._subject.draw_loops(draft, loop, board.loops_of_selected_line() if is_built else [])
        can_run = is_built and board.runnable_kernel
        self._toolbar.enable(
            Undo=history.past,
            Redo=history.future,
            Reset=not history.current.equals(history.initial),
            Pin=can_run,
            Run=can_run,
            Stop=board.pictures.is_busy or board.times.active_jobs or board.compare.is_busy,
        )
        self._keeper.store(history.states, board.compare.pinned_state, board.times.runs)
        self._picture_output.update(self._worker, self._picture_version, self._current_picture)

    # The picture that a saved notebook shows.

    def _saved_picture(self) -> SavedPicture:
        with self._worker.lock:
            self._worker.wait_until(lambda: not self._board.pictures.is_waiting, _SAVED_PICTURE_SECONDS)
            self._builder.finish_compiling()
            self._picture_output.version = self._picture_version
            return self._current_picture()

    def _current_picture(self) -> SavedPicture:
        rows = self._board.overview(is_quick=True) if self.kernel else []
        return SavedPicture(rows, repr(self), self._board.python)

    @property
    def _picture_version(self) -> object:
        return self._builder.kernel, self._builder.error, self._board.pictures.is_waiting

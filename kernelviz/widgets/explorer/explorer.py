"""The explorer: controls, code and pictures that stay in step."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, KernelvizError, ScheduleError, counted, error_text, is_sequence, suggest
from kernelviz.hardware.devices import optional_device
from kernelviz.scenes.linked import with_example_sizes
from kernelviz.scenes.selection import Selection
from kernelviz.sim.machine.findings import Finding
from kernelviz.sweeps.table import as_table
from kernelviz.widgets.explorer.board import Board
from kernelviz.widgets.explorer.builder import Builder
from kernelviz.widgets.explorer.controls import Controls
from kernelviz.widgets.explorer.edit_bar import EditBar, edited, refusal_text
from kernelviz.widgets.explorer.history import History
from kernelviz.widgets.explorer.keeping import Keeping
from kernelviz.widgets.explorer.look_ahead import LookAhead
from kernelviz.widgets.explorer.python_pane import PythonPane
from kernelviz.widgets.explorer.selecting import PARTS
from kernelviz.widgets.explorer.toolbar import Toolbar
from kernelviz.widgets.jupyter import recycling
from kernelviz.widgets.jupyter.base import NotebookWidget
from kernelviz.widgets.jupyter.plumbing import set_class
from kernelviz.widgets.jupyter.still import Still
from kernelviz.widgets.jupyter.view import View
from kernelviz.widgets.jupyter.worker import Worker
from kernelviz.widgets.subjects.control_values import check_can_hold, values_to_sweep
from kernelviz.widgets.subjects.loop_rows import FactorSlider
from kernelviz.widgets.subjects.schedule import ScheduleSubject
from kernelviz.widgets.subjects.subject import State, Subject
from kernelviz.widgets.tabs.times import Swept

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_STILL_PICTURE_SECONDS = 2  # the longest that it waits for the block's simulation


class Explorer(NotebookWidget):
    """Comes from `kv.explore`.

    `kernel` and `schedule` are the last that built. `error` is None, or the message shown beside the
    controls. `controls` maps names to widgets: a factor as "i_1", a binding as "bind i_1", a knob by its name.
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
        self._worker = Worker()
        self._fault: str | None = None
        self._loop: str | None = None  # the chosen one, which the last kernel that built may lack

        pick = self._guarded(self._pick)
        subject.choose_loop = functools.partial(pick, "loop")
        actions = {"Undo": self.undo, "Redo": self.redo, "Reset": self.reset, "Pin": self.pin, "Run": self.run}
        actions = {name: self._guarded(action) for name, action in {**actions, "Stop": self._stop}.items()}
        self._toolbar = Toolbar(actions, device, shuffle if subject.builds else None, subject.controls)
        self._board = board = Board(self._worker, pick, self._draw, executor, results)
        self._edit_bar = EditBar(pick)
        self._refusal_view = View()
        self._error_view = View()
        self._python = PythonPane(pick)
        self._controls = Controls(subject, self._toolbar, self._guarded(self._on_change))
        self._builder = Builder(subject, self._toolbar, self._controls, board, self._worker, lambda: self._say(""))
        self.controls = self._controls.by_name

        notes = [self._refusal_view, self._error_view, board.pictures.note_view, board.times.status_view]
        notes += board.pictures.side_views
        side = recycling.VBox([*subject.rows, self._python.view, self._edit_bar.view, *notes]).add_class("kv-controls")
        set_class(side, "kv-none", not (subject.rows or subject.has_side))
        set_class(board.code.view, "kv-alone", not (subject.rows or subject.has_side))
        top = recycling.HBox([side, board.code.view]).add_class("kv-top")
        own = {name: control.value for name, control in self._toolbar.controls.items()}
        self._history = History(subject.first._replace(values={**subject.first.values, **own}))
        self._pinned: State | None = None
        self._keeping = Keeping(subject, self._history.first, self._toolbar.controls, pick)
        self._look_ahead = LookAhead(self._worker, board.code.view, self._preview)
        below = [board.pictures.widget, board.tabs.bar, board.tabs.detail]
        super().__init__([self._toolbar.widget, self._keeping.view, top, *below])
        self._borrowed = subject.borrowed
        self._guarded(self._show)()
        if isinstance(subject, ScheduleSubject) and self._builder.draft and not self._builder.draft.plan.steps:
            self.select(loop=next((loop.name for loop in self._builder.draft.plan.stages[-1].loops), None))

    @property
    def kernel(self) -> Kernel | None:
        self._builder.finish()
        return self._builder.kernel

    @property
    def schedule(self) -> Schedule | None:
        return self._builder.schedule

    @property
    def error(self) -> str | None:
        self._builder.finish()
        return self._fault or self._builder.error

    @property
    def selection(self) -> Selection:
        """What is chosen: `launch`, `loop`, `block`, `warp`, `thread`, `line`, `element` and `step`."""
        views = self._board.pictures.views
        return replace(views.selection if views else Selection(), loop=self._loop)

    @property
    def status(self) -> str:
        """What the last Run reported."""
        return self._board.times.status

    @property
    def findings(self) -> list[Finding]:
        """Those marked in the code: from the chosen block's simulation, and from Run."""
        return list(self._board.pictures.views.findings) if self._board.pictures.views else []

    @property
    def runs(self) -> pd.DataFrame:
        """A row for each timed run: the controls' values, `time_ms`, `spread_ms` and `device`."""
        import pandas as pd

        names = list(self._subject.controls)
        rows = [[*map(s.values.get, names), t.median_ms, t.spread_ms, t.device] for s, t in self._board.times.runs]
        return pd.DataFrame(rows, columns=[*names, "time_ms", "spread_ms", "device"])

    @property
    def swept(self) -> pd.DataFrame | None:
        """The rows of the last sweep so far, as `kv.sweep` gives them."""
        swept = self._board.times.swept
        return as_table([swept.name], dict(swept.rows)) if swept else None

    def select(self, **parts: Any) -> None:
        """Choose as a click does: `select(block=-1, thread=(3, 1))`, `select(element=("A", (0, 5)))`. None lets go."""
        if unknown := [name for name in parts if name not in PARTS]:
            raise ArgumentError(f"There is no {unknown[0]!r} to select. {suggest(unknown[0], PARTS, 'choices')}")
        with self._worker.lock:
            self._builder.finish()
            self._look_ahead.forget()
            try:
                for part in (part for part in PARTS if part in parts):
                    if part == "loop":
                        self._choose_loop(parts[part])
                    else:
                        self._board.select(part, parts[part])
            finally:
                self._say("")

    def edit(self, loop: str | None, name: str) -> None:
        """Press one of a loop's buttons, such as "split", "move out" or "cache A in shared".

        Raises ScheduleError, or LaunchError, with the reason that the button would give.
        """
        if not isinstance(self._subject, ScheduleSubject):
            raise ArgumentError("Only a tensor or a schedule can be edited. Use kv.explore(explorer.schedule).")
        with self._worker.lock:
            if self._builder.draft is None:
                raise ScheduleError(f"Undo or mend the last change first. {self.error}")
            before = self._builder.draft
            state = self._history.current
            new = self._subject.state_of(after := edited(before, loop, name))
            new = new._replace(values={**new.values, **{key: state.values[key] for key in self._toolbar.controls}})
            if not self._builder.error:
                self._builder.build(new, after)
            self._go_to(new)
            made = [other for other in after.loops if other not in before.loops]
            if loop and loop not in after.loops and made:
                self.select(loop=made[-1])

    def undo(self) -> None:
        """Take back the last edit, if there is one."""
        with self._worker.lock:
            if self._history.can_undo:
                self._history.undo()
                self._show()

    def redo(self) -> None:
        with self._worker.lock:
            if self._history.can_redo:
                self._history.redo()
                self._show()

    def reset(self) -> None:
        """Go back to how it opened. That too can be undone."""
        with self._worker.lock:
            if not self._history.current.is_like(self._history.first):
                self._go_to(self._history.first)

    def restore(self) -> None:
        """Press "Bring back earlier work": the edits, pin and runs from when this cell ran before."""
        with self._worker.lock:
            earlier = self._keeping.take_earlier()
            for state in earlier.states:
                self._history.record(state)
            self._board.times.restore([(k, run) for run in earlier.runs if (k := self._kernel_of(run.state))])
            if earlier.pin and (pinned := self._kernel_of(earlier.pin)):
                self._board.pinning.pinned = pinned
                self._pinned = earlier.pin
            self._show()
            if earlier.left_out:
                self._say(
                    f"The cell's code has changed, and does not allow {counted(earlier.left_out, 'earlier edit')}."
                )

    def pin(self) -> None:
        """Keep the current kernel as A, and compare each later one with it."""
        with self._worker.lock:
            self._builder.finish()
            self._board.tabs.wanted = "compare"
            self._set_pinned(self._board.views.kernel, self._builder.built)

    def run(self) -> None:
        """Press Run: check the kernel in the background and, on a GPU, time it."""
        with self._worker.lock:
            if self.kernel and not self._builder.error:
                self._board.times.run(self._board.views.kernel, self._history.current)
                self._draw()

    def sweep(self, control: str, values: Iterable[Any] | None = None) -> None:
        """Try values of one control in the background, and plot them. A click on a bar applies its value."""
        with self._worker.lock:
            if control not in (names := [name for name in self.controls if name != self._toolbar.device_name]):
                raise ArgumentError(f"There is no control {control!r} to sweep. {suggest(control, names, 'controls')}")
            given = values_to_sweep(self.controls[control]) if values is None else values
            if not (chosen := list(given) if is_sequence(given) else [given]):
                raise ArgumentError(f"Give the values to try, as in sweep({control!r}, [8, 16]).")
            check_can_hold(self.controls[control], control, chosen)
            state = self._history.current
            swept = Swept(control, chosen, [self._subject.changed(state, control, value) for value in chosen])
            self._board.times.sweep(swept, self._builder.build, self._toolbar.device_in(state.values))
            self._board.tabs.wanted = "times"
            self._draw()

    def figure(self, *views: str) -> Figure:
        """Views as a matplotlib figure, with what is selected: "loops", "code", "grid", "tensors", or a tab's name."""
        from kernelviz.scenes.drawing import draw

        self.wait()
        with self._worker.lock:
            return draw(*([self._board.panels_of(view) for view in views] or self._board.still_picture()))

    def wait(self) -> None:
        """Return when background work has settled, and raise its error if it failed."""
        self._worker.wait()

    def close(self) -> None:
        """Stop background work, and release the widgets. `kernel` and `schedule` stay."""
        if getattr(self, "comm", None) is not None:
            with self._worker.lock:
                self._builder.finish()
                self._worker.cancel_all()
                self._controls.release()
                super().close()
                self._board.forget()

    # From the controls to a kernel.

    def _guarded(self, callback: Callable[..., None]) -> Callable[..., None]:
        """ipywidgets hides a browser event's error, so we show it until the next event."""

        def guarded(*args: Any) -> None:
            with self._worker.lock:
                try:
                    callback(*args)
                except KernelvizError as error:
                    self._say(refusal_text(error))
                except Exception as error:
                    self._say("", error_text(error))

        return guarded

    def _on_change(self, name: str, value: Any, is_dragged: bool) -> None:
        self._go_to(self._subject.changed(self._history.current, name, value), name if is_dragged else None)

    def _go_to(self, state: State, dragged: str | None = None) -> None:
        self._show(self._history.record(state, dragged), dragged)

    def _preview(self, name: str, value: int) -> dict[str, Any]:
        return self._builder.preview(self._subject.changed(self._history.current, name, value))

    def _kernel_of(self, state: State) -> Kernel | None:
        try:
            return with_example_sizes(self._builder.build(state))
        except Exception:  # the user's function may fail in any way
            return None

    def _show(self, continues_edit: bool = False, dragged: str | None = None) -> None:
        if self.comm is None:
            raise ArgumentError("This explorer is closed. Open another on its `schedule` or its `kernel`.")
        self._look_ahead.notice_edit(dragged)
        self._builder.show(self._history.current, continues_edit)
        draft = self._builder.draft
        if draft and self._loop in draft.loops and not (self._builder.error or self._board.views.selection.loop):
            self._choose_loop(self._loop)
        self._say("")

    # From the kernel to the page, and clicks from there.

    def _say(self, refusal: str, fault: str | None = None) -> None:
        """A refusal leaves the kernel as it is, so it is no `error`. A fault of ours is one."""
        self._fault = fault
        self._error_view.show(message=fault or self._builder.error or "", tone="bad")
        self._refusal_view.show(message=refusal, tone="unsure")
        self._draw()

    def _draw(self) -> None:
        board = self._board
        history = self._history
        is_built = not self._builder.error
        sweepable = [name for name, control in self._subject.controls.items() if len(values_to_sweep(control)) > 1]
        board.draw(history.current, sweepable, is_stale=not is_built)
        self._python.show(board.pictures.views)
        if is_built:
            self._loop = board.views.selection.loop
        loop = self._loop if self._builder.draft and self._loop in self._builder.draft.loops else None
        self._subject.mark_loops(loop, board.loops_on_line() if is_built else [])
        if isinstance(self._subject, ScheduleSubject):
            self._edit_bar.show(self._builder.draft, loop)
        can_run = is_built and not board.pictures.obstacle
        self._toolbar.enable(
            Undo=history.can_undo,
            Redo=history.can_redo,
            Reset=not history.current.is_like(history.first),
            Pin=can_run,
            Run=can_run,
            Stop=board.pictures.is_busy or board.times.busy or board.pinning.is_busy,
        )
        self._keeping.store(history.states, self._pinned, board.times.runs)
        self._still_output.renew(self._worker, self._shown, self._still_now)

    def _choose_loop(self, name: str | None) -> None:
        if self._builder.error and self._builder.draft:
            self._loop = name and self._builder.draft.plan.full_name(name)
        else:
            self._board.select("loop", name)

    def _pick(self, what: str, which: str) -> None:
        if what in ("ahead", "grab", "release"):
            self._follow_hand(what, which)
            return
        self._builder.finish()
        self._look_ahead.forget()
        times = self._board.times
        if what == "restore":
            self.restore()
            return
        if what == "edit":
            self.edit(self._loop, which)
        elif what == "loop":
            self._choose_loop(None if which == self._loop else which)
        elif what == "save" and self.kernel:
            self._board.code.save(self.kernel)
        elif what == "unpin":
            self._set_pinned(None, None)
        elif what == "sweep":
            self.sweep(which)
        elif what in ("point", "run"):
            states = times.swept.states if what == "point" and times.swept else [run.state for run in times.runs]
            self._go_to(states[int(which)])
        else:
            with suppress(ArgumentError):  # a dimmed picture may show what the new kernel lacks
                self._board.pick(what, which)
        self._say("")

    def _follow_hand(self, what: str, slider_id: str) -> None:
        if what == "grab":
            self._history.grab()
        elif what == "release":
            self._history.release()
        for name, control in self.controls.items():
            if isinstance(control, FactorSlider) and control.model_id == slider_id:
                self._look_ahead.follow(name, control)

    def _set_pinned(self, kernel: Kernel | None, state: State | None) -> None:
        self._board.pinning.pinned = kernel
        self._pinned = state
        device = optional_device(self._toolbar.device_in(self._history.current.values))
        self._board.pinning.show(self._board.views.kernel, device)
        self._draw()

    def _stop(self) -> None:
        self._builder.finish()
        self._board.pictures.stop()
        self._board.times.stop()
        self._board.pinning.stop()
        self._draw()

    # What a saved notebook shows.

    def _still(self) -> Still:
        self._worker.wait_until(lambda: not self._board.pictures.is_waiting, _STILL_PICTURE_SECONDS)
        with self._worker.lock:
            self._builder.finish()
            self._still_output.shows = self._shown
            return self._still_now()

    def _still_now(self) -> Still:
        rows = self._board.still_picture(is_quick=True) if self.kernel else []
        return Still(rows, repr(self), self._board.python)

    @property
    def _shown(self) -> object:
        return self._builder.kernel, self._builder.error, self._board.pictures.is_waiting

    def _display(self) -> None:
        with self._worker.lock:  # parks the background, which would slow matplotlib
            super()._display()

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        with self._worker.lock:
            return super()._repr_mimebundle_(**options)

    def __repr__(self) -> str:
        return "\n".join(part for part in (self.error, self.kernel and repr(self.kernel)) if part)

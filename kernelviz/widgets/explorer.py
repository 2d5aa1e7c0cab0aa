"""The explorer: controls, code and pictures that stay in step."""

from __future__ import annotations

import base64
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import ipywidgets

from kernelviz.api import inspection
from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.sim.findings import Finding
from kernelviz.widgets.pictures import Pictures
from kernelviz.widgets.run_panel import RunPanel, error_text
from kernelviz.widgets.subjects import Subject
from kernelviz.widgets.view import View
from kernelviz.widgets.worker import Worker

if TYPE_CHECKING:
    import pandas as pd


class Explorer(ipywidgets.VBox):  # type: ignore[misc]
    """Comes from `kv.explore`.

    `kernel` and `schedule` are the last that built. `error` is None, or the message shown beside the
    controls. `controls` maps names to widgets: a factor as "i_1", a binding as "bind i_1", a knob by its name.
    """

    def __init__(self, subject: Subject) -> None:
        self.kernel: Kernel | None = None
        self.schedule: Schedule | None = None
        self.error: str | None = None
        self.controls = subject.controls
        self._subject = subject
        self._worker = Worker()
        self._is_adjusting = False
        self._code_view, self._error_view = View(), View()
        self._findings: dict[str, Sequence[Finding]] = {}
        self._pictures = Pictures(self._worker, self._guarded, functools.partial(self._set_findings, "block"))
        self._run = RunPanel(self._worker, functools.partial(self._set_findings, "run"))
        self._run.run_button.on_click(lambda _: self.run())

        side = ipywidgets.VBox(
            [*subject.rows, self._error_view, self._pictures.note_row, self._run.buttons, self._run.status_view]
        )
        side.add_class("kv-controls")
        if not subject.rows:
            side.add_class("kv-none")
            self._code_view.add_class("kv-fixed")
        top = ipywidgets.HBox([side, self._code_view]).add_class("kv-top")
        super().__init__([top, self._run.plot_view, *self._pictures.rows])
        self.add_class("kv-explorer")
        self._observers = {name: functools.partial(self._guarded(self._on_change), name) for name in self.controls}
        for name, observer in self._observers.items():
            self.controls[name].observe(observer, "value")
        self._guarded(self._rebuild)()

    @property
    def status(self) -> str:
        """What the last Run reported."""
        return self._run.status

    @property
    def findings(self) -> list[Finding]:
        """Those marked in the code: from the chosen block's simulation, and from Run."""
        found: dict[object, Finding] = {}
        for finding in (*self._findings.get("block", ()), *self._findings.get("run", ())):
            found.setdefault((finding.kind, finding.line, finding.buffer, finding.other_line), finding)
        return list(found.values())

    @property
    def runs(self) -> pd.DataFrame:
        """A row for each timed run: the controls' values, `time_ms`, `spread_ms` and `device`."""
        import pandas as pd

        rows = [[*values.values(), t.median_ms, t.spread_ms, t.device] for values, t in self._run.timed]
        return pd.DataFrame(rows, columns=[*self.controls, "time_ms", "spread_ms", "device"])

    def run(self) -> None:
        """Press Run: check the kernel in the background and, on a GPU, time it."""
        with self._worker.lock:
            if self.kernel and not self.error:
                self._run.start(self._sized, {name: control.value for name, control in self.controls.items()})

    def wait(self) -> None:
        """Return when background work has settled, and raise its error if it failed."""
        self._worker.wait()

    def close(self) -> None:
        """Stop background work, and release every widget that the explorer made."""
        observers, self._observers = getattr(self, "_observers", {}), {}
        for name, observer in observers.items():
            self.controls[name].unobserve(observer, "value")
        if self.comm is not None:
            for kind in ("block", "run"):
                self._worker.cancel(kind)
            for child in (*self.children, self.layout):
                _close_tree(child, self._subject.borrowed)
        super().close()

    def _guarded(self, callback: Callable[..., None]) -> Callable[..., None]:
        """ipywidgets hides a browser event's error, so we show it."""

        def guarded(*args: Any) -> None:
            with self._worker.lock:
                try:
                    callback(*args)
                except Exception as error:
                    self._set_error(error_text(error))

        return guarded

    def _on_change(self, name: str, change: Any) -> None:
        if self._is_adjusting:
            return
        self._is_adjusting = True
        try:
            self._subject.adjust(name, change["old"])
        finally:
            self._is_adjusting = False
        self._rebuild()

    def _rebuild(self) -> None:
        self._run.stop()
        made = self._subject.make()
        schedule = made if isinstance(made, Schedule) else None
        if schedule:
            self._subject.show(schedule)
        kernel = made.build(self._subject.device) if isinstance(made, Schedule) else made
        self.kernel, self.schedule, self._sized = kernel, schedule, kernel._with_example_sizes()
        self._set_error(None)
        self._findings = {}
        self._show_code()
        self._pictures.show(self._sized)
        self._run.run_button.disabled = bool(inspection.obstacle(self._sized))

    def _set_findings(self, origin: str, findings: Sequence[Finding]) -> None:
        if findings or self._findings.get(origin):
            self._findings[origin] = findings
            self._show_code()

    def _show_code(self) -> None:
        assert self.kernel
        notes: dict[int, list[str]] = {}
        for finding in self.findings:
            notes.setdefault(finding.line, []).append(f"{finding.kind}: {finding.message}")
        for finding in self.findings:
            if finding.kind == "race" and finding.other_line:
                notes.setdefault(finding.other_line, [f"The other side of the race at line {finding.line}."])
        heading = "\n".join(map(str, self.kernel.launches))
        self._code_view.show_code(self.kernel.source, heading, {line: "\n".join(n) for line, n in notes.items()})

    def _set_error(self, message: str | None) -> None:
        self.error = message
        self._error_view.show_message(message or "", "bad")
        self._run.run_button.disabled = bool(message)
        for view in (self._code_view, self._pictures.grid_view, self._pictures.lane_view):
            view.stale = bool(message)

    def __repr__(self) -> str:
        return "\n".join(part for part in (self.error, self.kernel and repr(self.kernel)) if part)

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The live widget, and the code and a picture for readers who have no kernel."""
        live = getattr(super(), "_repr_mimebundle_", None)  # ipywidgets 7 has none
        bundle = {**((live and live(**options)) or {}), "text/plain": repr(self)}
        if not self._pictures.panels:
            return bundle, {}
        from kernelviz.scenes.drawing import draw

        picture, size = draw(self._pictures.panels)._repr_png_()
        return {**bundle, "image/png": base64.b64encode(picture).decode()}, {"image/png": size}


def _close_tree(widget: Any, borrowed: list[Any]) -> None:
    # ipywidgets keeps every widget, layout and style registered until each is closed.
    if isinstance(widget, ipywidgets.Widget) and widget not in borrowed:
        for part in (*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)):
            _close_tree(part, borrowed)
        widget.close()

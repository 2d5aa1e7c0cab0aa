"""A script's Python beside its CUDA. Choosing a line in either lights the other's."""

from __future__ import annotations

from collections.abc import Callable

from kernelviz.api.script import ScriptProgram
from kernelviz.api.source_map import launch_of_line
from kernelviz.scenes.linked import LinkedViews
from kernelviz.scenes.listing import Listing
from kernelviz.widgets.view import View, picked_line


class PythonPane:
    def __init__(self, on_pick: Callable[[str, str], None]) -> None:
        self.view, self._on_pick = View("kv-python", self._pick), on_pick
        self._targets: dict[int, int] = {}  # from a line here to its line of CUDA
        self._chosen: int | None = None

    def show(self, views: LinkedViews | None) -> None:
        if not (views and isinstance(program := views.kernel._program, ScriptProgram)):
            self.view.show()
            return
        texts: list[str] = []
        offsets: dict[str, int] = {}
        for name, first_line, text in program.traced.sources:
            offsets[name] = len(texts) + 1 - first_line
            texts += [*text.splitlines(), ""]
        own = {cuda: offsets[line.function] + line.number for cuda, line in program.module.python_lines.items()}
        requesting = {site.line for site in views.study.totals} if views.study else set()

        def interest(cuda: int) -> tuple[bool, ...]:
            return launch_of_line(views.kernel, cuda) in (None, views.selection.launch), cuda in requesting

        self._targets = {own[cuda]: cuda for cuda in sorted(own, key=lambda cuda: (interest(cuda), -cuda))}
        self._chosen = own.get(views.selection.line or 0)
        notes = {own[f.line]: f"{f.kind}, at line {f.line} of the CUDA" for f in views.findings if f.line in own}
        self.view.show_listing(Listing("\n".join(texts), "Python", "python", self._chosen, notes=notes))

    def _pick(self, what: str, which: str) -> None:
        if what == "clear":
            self._on_pick(what, which)
        elif (line := picked_line(which, self._chosen, sorted(self._targets))) in self._targets:
            self._on_pick(what, str(self._targets[line]))

"""A script's Python beside its CUDA. Choosing a line in either lights the other's."""

from __future__ import annotations

from collections.abc import Callable

from kernelviz.analysis.source_map import launch_of_line
from kernelviz.scenes.linked import LinkedViews
from kernelviz.widgets.jupyter.view import View, picked_line


class PythonPane:
    def __init__(self, on_pick: Callable[[str, str], None]) -> None:
        self.view = View("kv-python", self._pick)
        self._on_pick = on_pick
        self._targets: dict[int, int] = {}  # from a row here to the line of its CUDA that has most to show
        self._faulty: dict[int, int] = {}  # from a row here to a line of CUDA that a finding names
        self._chosen: int | None = None

    def show(self, views: LinkedViews | None) -> None:
        if not (views and (script := views.script)):
            self.view.show()
            return
        rows = script.rows
        chosen = views.selection.line
        requesting = {site.line for site in views.study.totals} if views.study else set()

        def interest(cuda: int) -> tuple[int, ...]:
            is_shown = launch_of_line(views.kernel.call, cuda) in (None, views.selection.launch)
            return cuda == chosen, is_shown, cuda in requesting, -cuda

        self._targets = {rows[cuda]: cuda for cuda in sorted(rows, key=interest)}
        named = (line for finding in views.findings for line in (finding.other_line, finding.line) if line)
        self._faulty = {rows[line]: line for line in named if line in rows}
        listing = script.listing(chosen, views.findings)
        self._chosen = listing.chosen
        self.view.show_listing(listing)

    def _pick(self, what: str, which: str) -> None:
        targets = self._faulty if what == "finding" else self._targets
        if what == "clear":
            self._on_pick(what, which)
        elif (row := picked_line(which, self._chosen, sorted(targets))) in targets:
            self._on_pick(what, str(targets[row]))

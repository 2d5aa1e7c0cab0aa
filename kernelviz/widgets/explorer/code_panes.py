"""The panes that show a kernel's code: its CUDA, and beside it a script's Python."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import Any

from kernelviz.analysis.source_map import launch_of_line
from kernelviz.api.kernel import Kernel
from kernelviz.scenes.linked import LinkedViews
from kernelviz.scenes.listing import Listing
from kernelviz.widgets.jupyter.view import OnPick, View, ViewButton, listing_content


class CodePane:
    """Shows the CUDA, or the Python that builds it, with buttons to copy the one and to save the other."""

    def __init__(self, on_pick: OnPick) -> None:
        self.view = View("kv-source", on_pick)
        self.shows_python = False

    def show(self, listing: Listing, python: str) -> None:
        """Show a kernel. `python` is the code that builds it, which is empty unless it has a schedule."""
        if not python:
            self.shows_python = False
        self.view.content = self.content(listing, python)

    def content(self, listing: Listing, python: str) -> dict[str, Any]:
        """Return what `show` would send to the page."""
        buttons = []
        if python:
            pick = "show cuda" if self.shows_python else "show python"
            buttons.append(ViewButton("Python", pick, "Show the schedule", self.shows_python))
            buttons.append(ViewButton("Copy as Python", "copy", "Copy code that rebuilds this kernel"))
        buttons.append(ViewButton("Save .cu", "save", "Download a file that kv.load opens"))
        if self.shows_python:
            listing = Listing(python, "Python that builds this kernel", "python")
        return listing_content(listing, buttons, python)

    def save(self, kernel: Kernel) -> None:
        """Have the browser download the file that `kernel.save` writes."""
        name = re.sub(r"\W+", "_", kernel.launches[-1].name).strip("_") + ".cu"
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "kernel.cu"
            kernel.save(path)
            self.view.send({"name": name, "text": path.read_text(encoding="utf-8")})


class ScriptPane:
    """Shows a script's Python. A click on one of its rows is passed on as a click on a line of its CUDA."""

    def __init__(self, on_pick: OnPick) -> None:
        self.view = View("kv-python", self._pick)
        self._on_pick = on_pick
        self._cuda_lines: dict[int, int] = {}  # for each row, the line of its CUDA that has most to show
        self._finding_lines: dict[int, int] = {}  # for each row with a finding, the line of CUDA that it names

    def show(self, views: LinkedViews) -> None:
        script = views.script
        if not script:
            self.view.show()
            return
        rows = script.rows
        selected = views.selection.line
        with_requests = {site.line for site in views.study.totals} if views.study else set()

        def priority(line: int) -> tuple[int, ...]:
            is_in_launch = launch_of_line(views.kernel.call, line) in (None, views.selection.launch)
            return line == selected, is_in_launch, line in with_requests, -line

        self._cuda_lines = {rows[line]: line for line in sorted(rows, key=priority)}
        named = (line for finding in views.findings for line in (finding.other_line, finding.line) if line)
        self._finding_lines = {rows[line]: line for line in named if line in rows}
        self.view.content = listing_content(script.listing(selected, views.findings))

    def _pick(self, kind: str, argument: str) -> None:
        if kind == "clear":
            self._on_pick(kind, argument)
            return
        lines = self._finding_lines if kind == "finding" else self._cuda_lines
        if row := self.view.picked_line(argument, sorted(lines)):
            self._on_pick(kind, str(lines[row]))

"""What `printf` or a script's `print` writes. The chosen thread's lines are lit, and a click chooses a thread."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kernelviz.errors import counted
from kernelviz.scenes.linked import LinkedViews
from kernelviz.scenes.listing import Listing
from kernelviz.sim.machine.lanes import coordinates_text
from kernelviz.sim.record.print_log import PrintCall
from kernelviz.widgets.jupyter.view import View, picked_line

_MOST_LINES = 300
_MOST_COLUMNS = 400

_Line = list[PrintCall]  # the parts of the calls that make it up


class OutputPane:
    def __init__(self, on_pick: Callable[[str, str], None]) -> None:
        self.view = View("kv-output", self._pick)
        self._on_pick = on_pick
        self._views: LinkedViews | None = None
        self._whole: Sequence[PrintCall] | None = None
        self._lines: list[_Line] = []
        self._chosen: int | None = None

    def show(self, views: LinkedViews | None, whole: Sequence[PrintCall] | None) -> None:
        """`whole` is the output of the launch's every block, where that is known."""
        if views is self._views and whole is self._whole:
            return
        self._views = views
        self._whole = whole
        self._draw()

    def forget(self) -> None:
        self._views = None
        self._whole = None
        self._lines = []

    def _draw(self) -> None:
        views = self._views
        whole = self._whole
        own = views.study.printed if views and views.study else ()
        if not (views and (whole or own)):
            self._lines = []
            self.view.show()
            return
        lines = _lines_of(whole or own)
        who = f"block {coordinates_text(views.selection.block, views.launch.grid)}"
        if views.launch.blocks == 1 or (whole and (len(lines) <= _MOST_LINES or not own)):
            who = counted(views.launch.blocks, "block")
        else:
            lines = _lines_of(own)
            who += f" of {views.launch.blocks:,}"
        heading = f"Printed by {who}: {counted(len(lines), 'line')}"
        if len(lines) > _MOST_LINES:
            heading += f", of which these are the first {_MOST_LINES}"
        self._lines = lines[:_MOST_LINES]
        chosen = views.selection.block, views.selection.thread
        lit = [n for n, line in enumerate(self._lines, 1) if any((c.block, c.thread) == chosen for c in line)]
        self._chosen = self._chosen if self._chosen in lit else None
        text = "".join(f"{_text_of(line)}\n" for line in self._lines)
        self.view.show_listing(Listing(text, heading, "text", self._chosen, lit, lit_means="the chosen thread's"))

    def _pick(self, what: str, which: str) -> None:
        if what == "clear":
            self._on_pick(what, which)
            return
        rows = range(1, len(self._lines) + 1)
        if not self._views or (row := picked_line(which, self._chosen, rows)) is None or row not in rows:
            return
        call = self._lines[row - 1][0]
        selection = self._views.selection
        if call.block is None:
            return
        if call.block != selection.block:
            self._on_pick("block", str(call.block))
        self._chosen = row
        if (call.block, call.thread) != (selection.block, selection.thread):
            self._on_pick("thread", str(call.thread))
        else:
            self._draw()


def _lines_of(calls: Sequence[PrintCall]) -> list[_Line]:
    """A call may print several lines, or only part of one."""
    lines: list[_Line] = [[]]
    for call in calls:
        *ended, rest = call.text.split("\n")
        for text in ended:
            lines[-1].append(call._replace(text=text))
            lines.append([])
        if rest:
            lines[-1].append(call._replace(text=rest))
    return [line for line in lines if line]


def _text_of(line: _Line) -> str:
    text = "".join(call.text for call in line).replace("\r", "")
    return text if len(text) <= _MOST_COLUMNS else f"{text[:_MOST_COLUMNS]}…"

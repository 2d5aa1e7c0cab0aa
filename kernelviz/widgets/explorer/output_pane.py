"""The pane that shows the output of `printf`, or of a script's `print`."""

from __future__ import annotations

from collections.abc import Sequence

from kernelviz.errors import counted
from kernelviz.scenes.linked import LinkedViews
from kernelviz.scenes.listing import Listing
from kernelviz.sim.machine.lanes import coordinates_text
from kernelviz.sim.record.print_log import PrintCall
from kernelviz.widgets.jupyter.view import OnPick, View, listing_content

_MAX_LINES = 300
_MAX_COLUMNS = 400

_OutputLine = list[PrintCall]  # the part of each call that is on this line


class OutputPane:
    """Highlights the lines of the selected thread. A click on a line selects the thread that printed it."""

    def __init__(self, on_pick: OnPick) -> None:
        self.view = View("kv-output", self._pick)
        self._on_pick = on_pick
        self._views: LinkedViews | None = None
        self._launch_output: Sequence[PrintCall] | None = None
        self._lines: list[_OutputLine] = []
        self._selected: int | None = None

    def show(self, views: LinkedViews | None, launch_output: Sequence[PrintCall] | None) -> None:
        """Show the output of every block of the launch if that is known and short, or else the selected block's."""
        if views is not self._views or launch_output is not self._launch_output:
            self._views = views
            self._launch_output = launch_output
            self._draw()

    def _draw(self) -> None:
        views = self._views
        block_output = views.study.printed if views and views.study else ()
        if not (views and (self._launch_output or block_output)):
            self._lines = []
            self.view.show()
            return
        lines = _lines_of(self._launch_output or block_output)
        blocks = views.launch.blocks
        if blocks == 1 or (self._launch_output and (len(lines) <= _MAX_LINES or not block_output)):
            printer = counted(blocks, "block")
        else:
            lines = _lines_of(block_output)
            printer = f"block {coordinates_text(views.selection.block, views.launch.grid)} of {blocks:,}"
        heading = f"Printed by {printer}: {counted(len(lines), 'line')}"
        if len(lines) > _MAX_LINES:
            heading += f", of which these are the first {_MAX_LINES}"
        self._lines = lines[:_MAX_LINES]
        thread = views.selection.block, views.selection.thread
        lit = [n for n, line in enumerate(self._lines, 1) if any((call.block, call.thread) == thread for call in line)]
        if self._selected not in lit:
            self._selected = None
        text = "".join(f"{_text_of(line)}\n" for line in self._lines)
        listing = Listing(text, heading, "text", self._selected, lit, lit_means="the selected thread's")
        self.view.content = listing_content(listing)

    def _pick(self, kind: str, argument: str) -> None:
        if kind == "clear":
            self._on_pick(kind, argument)
            return
        number = self.view.picked_line(argument, range(1, len(self._lines) + 1))
        if not (self._views and number):
            return
        call = self._lines[number - 1][0]
        selection = self._views.selection
        if call.block is None:
            return
        if call.block != selection.block:
            self._on_pick("block", str(call.block))
        self._selected = number
        if (call.block, call.thread) != (selection.block, selection.thread):
            self._on_pick("thread", str(call.thread))
        else:
            self._draw()  # picking the thread again would deselect it


def _lines_of(calls: Sequence[PrintCall]) -> list[_OutputLine]:
    """Return the lines that the calls print. A call may print several lines, or only part of one."""
    lines: list[_OutputLine] = [[]]
    for call in calls:
        *ended, rest = call.text.split("\n")
        for text in ended:
            lines[-1].append(call._replace(text=text))
            lines.append([])
        if rest:
            lines[-1].append(call._replace(text=rest))
    return [line for line in lines if line]


def _text_of(line: _OutputLine) -> str:
    text = "".join(call.text for call in line).replace("\r", "")
    return text if len(text) <= _MAX_COLUMNS else f"{text[:_MAX_COLUMNS]}…"

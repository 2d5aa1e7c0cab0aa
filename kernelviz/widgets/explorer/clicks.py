"""What a click on the code, a picture or a tab does."""

from __future__ import annotations

from kernelviz.analysis.source_map import launch_of_line
from kernelviz.widgets.explorer.board import Board


def apply_click(board: Board, kind: str, argument: str) -> None:
    """Act on a view's pick, such as "block 7". A click on something that is already selected deselects it."""
    views = board.views
    selection = views.selection
    match kind:
        case "launch" | "block":
            board.select(kind, int(argument))
        case "warp":
            is_selected = int(argument) == selection.warp and selection.thread is None
            board.select("warp", None if is_selected else int(argument))
        case "thread":
            board.select("thread", None if int(argument) == selection.thread else int(argument))
        case "line" if not board.code.shows_python:
            line = board.code.view.picked_line(argument, range(1, len(views.kernel.source.splitlines()) + 1))
            if line:
                board.select("line", None if line == selection.line else line)
        case "element":
            tensor, _, index = argument.rpartition(" ")
            if (tensor, int(index)) == selection.element:
                board.select("thread", None)  # which also deselects the element
            else:
                board.select("element", (tensor, int(index)))
        case "finding":
            _select_finding(board, int(argument))
        case "step" if views.warp_steps:
            board.select("step", _picked_step(argument, selection.step, len(views.warp_steps)))
        case "clear":
            for part in ("loop", "thread", "line", "step"):
                board.select(part, None)
        case "unpin":
            board.compare.pin(None, None)
        case "tab":
            board.tab_bar.requested = argument
        case "show":
            board.code.shows_python = argument == "python"


def _select_finding(board: Board, line: int) -> None:
    """Select the launch, the block and the thread that a finding names at this line."""
    for finding in board.views.findings:
        if line in (finding.line, finding.other_line) and finding.threads:
            block, thread = finding.threads[0 if line == finding.line else -1]
            launch = launch_of_line(board.views.kernel.call, line)
            if launch is not None:
                board.select("launch", launch)
            if block < board.views.launch.blocks and thread < board.views.launch.threads:
                board.select("block", block)
                board.select("thread", thread)
            return


def _picked_step(argument: str, current: int | None, count: int) -> int | None:
    """Return which of `count` shuffles a button of the Lanes tab goes to. None shows them all."""
    following = 0 if current is None else current + 1
    steps = {
        "play": following % count,
        "next": min(following, count - 1),
        "previous": count - 1 if current is None else max(current - 1, 0),
        "all": None,
    }
    return steps[argument] if argument in steps else min(int(argument), count - 1)

"""`View`: the widget whose JavaScript, in page/, draws code, panels, buttons and messages.

Anything in a view that can be clicked has a *pick*, a short text such as "block 7". A click sends the pick to Python,
which splits it into a kind and an argument, and calls `on_pick("block", "7")`.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import anywidget
import traitlets

from kernelviz.scenes.code import COLOURS, highlighted_lines
from kernelviz.scenes.listing import Listing
from kernelviz.scenes.scene import Panel
from kernelviz.widgets.jupyter.recycling import Recycled

Tone = Literal["plain", "hint", "good", "unsure", "bad"]  # a message's colour: grey, faint, green, amber or red
OnPick = Callable[[str, str], None]


class ViewButton(NamedTuple):
    """A button that a view draws."""

    label: str
    pick: str
    tip: str = ""
    is_on: bool | None = None  # None unless it is a switch
    is_refused: bool = False  # it is greyed out, but still sends its pick, so that Python can say why
    detail: str = ""  # small text after the label
    is_alert: bool = False  # the detail is red


ButtonGroups = Sequence[tuple[str, Sequence[ViewButton]]]  # each group with its name


def _page_files(*names: str) -> str:
    return "\n".join((Path(__file__).parents[1] / "page" / name).read_text(encoding="utf-8") for name in names)


class View(Recycled, anywidget.AnyWidget):  # type: ignore[misc]
    """A part of an explorer that the page draws from data.

    Attributes:
        content: What to draw.
        state: "waiting" while newer content is on its way, "stale" if the last edit did not build, or "current".
        kernel: An id of the kernel that the content shows, in a view that the page can paint ahead of Python.
        awaits_code: Whether new code follows this content, so that the page should paint both in one frame.
        closed_models: The ids of the models whose old views the page should release.
    """

    _esm = _page_files("dom.js", "panels.js", "listing.js", "ahead.js", "view.js")
    _css = _page_files("view.css", "frame.css", "panes.css")
    # The content is sent as text, since ipywidgets would search every box of a dict for binary buffers.
    content = traitlets.Dict().tag(sync=True, to_json=lambda content, _: json.dumps(content))
    state = traitlets.Enum(["current", "waiting", "stale"], "current").tag(sync=True)
    kernel = traitlets.Unicode().tag(sync=True)
    awaits_code = traitlets.Bool().tag(sync=True)
    closed_models = traitlets.List(traitlets.Unicode()).tag(sync=True)

    def __init__(self, css_class: str = "", on_pick: OnPick | None = None) -> None:
        super().__init__(_dom_classes=[css_class] if css_class else [])
        if on_pick:
            self.on_msg(lambda _view, message, _buffers: on_pick(*message["pick"].partition(" ")[::2]))

    def show(
        self, panels: Sequence[Panel] = (), buttons: ButtonGroups = (), message: str = "", tone: Tone = "plain"
    ) -> None:
        """Replace the content. With no arguments, this empties the view."""
        content = {
            "panels": [panel.as_dict() for panel in panels],
            "buttons": [(name, [button._asdict() for button in group]) for name, group in buttons],
            "message": message and {"text": message, "tone": tone},
        }
        self.content = {kind: value for kind, value in content.items() if value}

    def picked_line(self, argument: str, lines: Sequence[int]) -> int | None:
        """Return the line of this view's listing that a pick names: a number, or the "next" or "previous" one.

        Return None if that is not one of `lines`, which must be in ascending order.
        """
        selected = self.content.get("listing", {}).get("chosen") or 0
        if argument == "next":
            return next((line for line in lines if line > selected), None)
        if argument == "previous":
            return next((line for line in reversed(lines) if line < selected), None)
        return int(argument) if int(argument) in lines else None

    def close(self) -> None:
        self.content = {}  # JupyterLab keeps a closed widget's last state
        super().close()


def listing_content(listing: Listing, buttons: Sequence[ViewButton] = (), python: str = "") -> dict[str, Any]:
    """Return a view's content for a listing. A button with the pick "copy" puts `python` on the clipboard."""
    fields = {name: value for name, value in vars(listing).items() if name != "text"}
    fields |= {"lines": highlighted_lines(listing.text, listing.language), "colours": COLOURS}
    return {"listing": {**fields, "buttons": [button._asdict() for button in buttons], "python": python}}

"""The live view: draws the code, panels, buttons and messages that Python has worked out."""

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

Tone = Literal["plain", "hint", "good", "unsure", "bad"]


class Button(NamedTuple):
    label: str
    pick: str
    tip: str = ""
    is_on: bool | None = None
    is_refused: bool = False
    detail: str = ""
    is_alert: bool = False


ButtonGroups = Sequence[tuple[str, Sequence[Button]]]


def _joined(*names: str) -> str:
    return "\n".join((Path(__file__).parents[1] / "page" / name).read_text(encoding="utf-8") for name in names)


class View(Recycled, anywidget.AnyWidget):  # type: ignore[misc]
    """`state` is "waiting" while newer content is on its way, and "stale" when the last edit did not build."""

    _esm = _joined("dom.js", "panels.js", "listing.js", "message.js", "ahead.js", "view.js")
    _css = _joined("view.css", "frame.css", "python.css", "earlier.css", "ahead.css")
    # As text: ipywidgets would walk every box of a dict, looking for binary buffers.
    content = traitlets.Dict().tag(sync=True, to_json=lambda content, _: json.dumps(content))
    state = traitlets.Enum(["current", "waiting", "stale"], "current").tag(sync=True)
    kernel = traitlets.Unicode().tag(sync=True)  # which one the content is of, where the page can be ahead of Python
    awaits_code = traitlets.Bool().tag(sync=True)  # new code follows this content, and one frame should have both
    retired = traitlets.List(traitlets.Unicode()).tag(sync=True)  # models whose old views the page should let go of

    def __init__(self, css_class: str = "", on_pick: Callable[[str, str], None] | None = None) -> None:
        """A click on something with the pick "block 7" calls `on_pick("block", "7")`."""
        super().__init__(_dom_classes=[css_class] if css_class else [])
        if on_pick:
            self.on_msg(lambda _view, message, _buffers: on_pick(*message["pick"].partition(" ")[::2]))

    def show(
        self, panels: Sequence[Panel] = (), buttons: ButtonGroups = (), message: str = "", tone: Tone = "plain"
    ) -> None:
        self.content = panels_content(panels, buttons, message, tone)

    def show_listing(self, listing: Listing) -> None:
        self.content = listing_content(listing)

    def close(self) -> None:
        self.content = {}  # JupyterLab keeps a closed widget's last state
        super().close()

    def offer_file(self, name: str, text: str) -> None:
        """Have the browser download it, in answer to the pick "save"."""
        self.send({"name": name, "text": text})


def panels_content(
    panels: Sequence[Panel] = (), buttons: ButtonGroups = (), message: str = "", tone: Tone = "plain"
) -> dict[str, Any]:
    """Return what the page needs to draw these."""
    content: dict[str, Any] = {
        "panels": [panel.as_dict() for panel in panels],
        "buttons": [(name, [button._asdict() for button in group]) for name, group in buttons],
        "message": message and {"text": message, "tone": tone},
    }
    return {kind: value for kind, value in content.items() if value}


def listing_content(listing: Listing, buttons: Sequence[Button] = (), python: str = "") -> dict[str, Any]:
    """Return what the page needs to draw code. The button with the pick "copy" puts `python` on the clipboard."""
    described = {name: value for name, value in vars(listing).items() if name != "text"}
    described |= {"lines": highlighted_lines(listing.text, listing.language), "colours": COLOURS}
    return {"listing": {**described, "buttons": [b._asdict() for b in buttons], "python": python}}


def picked_line(which: str, chosen: int | None, lines: Sequence[int]) -> int | None:
    """The line that a listing's pick means: a number, or the "next" or "previous" of `lines`."""
    if which == "next":
        return next((line for line in lines if line > (chosen or 0)), None)
    if which == "previous":
        return next((line for line in reversed(lines) if line < (chosen or 0)), None)
    return int(which)

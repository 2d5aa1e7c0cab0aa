"""The live view: draws code, panels and messages that Python has worked out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import anywidget
import traitlets

from kernelviz.scenes.code import COLOURS, highlighted_lines
from kernelviz.scenes.scene import Panel

Tone = Literal["plain", "good", "unsure", "bad"]


class View(anywidget.AnyWidget):  # type: ignore[misc]
    _esm = Path(__file__).with_name("view.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("view.css").read_text(encoding="utf-8")
    content = traitlets.Dict().tag(sync=True)
    stale = traitlets.Bool(False).tag(sync=True)

    def on_pick(self, choose: Callable[[str, int], None]) -> None:
        """Call `choose("block", 7)` when a box with the pick "block 7" is clicked."""

        def receive(_view: Any, message: dict[str, str], _buffers: Any) -> None:
            what, number = message["pick"].split()
            choose(what, int(number))

        self.on_msg(receive)

    def show_code(self, source: str, heading: str, notes: Mapping[int, str] | None = None) -> None:
        lines = highlighted_lines(source, "cuda")
        self.content = {"code": {"heading": heading, "lines": lines, "colours": COLOURS, "notes": dict(notes or {})}}

    def show_panels(self, panels: Sequence[Panel]) -> None:
        self.content = {"panels": [vars(panel) for panel in panels]}

    def show_message(self, text: str, tone: Tone = "plain") -> None:
        self.content = {"message": {"text": text, "tone": tone}} if text else {}

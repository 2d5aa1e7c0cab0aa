"""A picture as plain data, in pixels from the top left. Both matplotlib and the explorer's page can draw it."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

# Paul Tol's "light" scheme, on which dark labels are legible. In this order, neighbours differ most for a reader with
# red-green colour blindness.
WARP_COLOURS = ("#77aadd", "#ee8866", "#99ddff", "#44bb99", "#bbcc33", "#ffaabb", "#aaaa00", "#eedd88")
NEUTRAL = "#8a94a033"  # translucent, so that it suits light and dark pages
GREY = "#8a94a0"
CLEAR = "#00000000"
ACCENT = "#2f7fd6"
ALERT = "#d9480f"
FAULT = "#3a0d00"  # fills an alert outline, which alone would be invisible on an orange warp

# A picture of this width is still legible in a 900-pixel window with JupyterLab's file browser open. A wider panel
# has a second, narrow layout.
NARROW_WIDTH = 510

# "cross" is drawn inside a box. The other marks are outlines: "axis" is thin, "chosen" thick and "absent" faint.
Mark = Literal["", "cross", "chosen", "axis", "alert", "absent"]
Anchor = Literal["start", "middle", "end"]
TextStyle = Literal["tick", "plain", "code", "strong", "alert"]
LineStyle = Literal["arrow", "thin arrow", "faint arrow", "alert arrow", "rule", "grid"]


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    fill: str
    label: str = ""
    tip: str = ""  # the tooltip
    link: int | None = None  # a thread number; pointing at a box highlights the boxes and cells with the same link
    pick: str | None = None  # what a click chooses, such as "block 7"
    mark: Mark = ""


class Text(NamedTuple):
    x: float
    y: float  # of the middle of the text
    text: str
    anchor: Anchor
    style: TextStyle
    colour: str  # overrides the style's colour, unless it is ""


class Line(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float
    style: LineStyle


class CellKind(NamedTuple):
    """The appearance that some cells share. The fields mean what they do in `Box`."""

    fill: str
    tip: str
    link: int | None = None


class Cells(NamedTuple):
    """A table of a tensor's elements, which is far smaller to send than a `Box` for each.

    Neighbours of one kind are drawn as one patch. A cell's name is `f"{row_name}{row_offset + column}]"`, and a click
    on it chooses `f"{pick} {row_start + column}"`.
    """

    x: float
    y: float
    width: float  # of one cell
    height: float
    kinds: list[CellKind]
    table: list[list[int]]  # positions in `kinds`, or -1 where there is no cell
    rows: list[tuple[str, int, int]]  # row_name, row_offset, row_start
    columns: list[int]
    pick: str

    def corner(self, row: int, column: int) -> tuple[float, float]:
        """Return the top left corner of the cell at this position in `table`."""
        return self.x + column * self.width, self.y + row * self.height


class LegendEntry(NamedTuple):
    label: str
    fills: tuple[str, ...]
    mark: Mark | LineStyle


@dataclass
class Panel:
    """One picture, with its title and caption above it, and its legend and footer below."""

    title: str
    caption: str
    width: float
    height: float = 0  # of the picture alone
    boxes: list[Box] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    legend: list[LegendEntry] = field(default_factory=list)
    cells: Cells | None = None  # drawn behind everything else
    footer: str = ""  # long explanations go here, so that the pictures of a row line up
    is_prose: bool = False  # whether the caption is the whole content
    is_alert: bool = False  # whether the title reports a problem
    narrow: Panel | None = None  # the same picture laid out within NARROW_WIDTH

    def add_text(
        self, x: float, y: float, text: str, anchor: Anchor = "middle", style: TextStyle = "tick", colour: str = ""
    ) -> None:
        self.texts.append(Text(x, y, text, anchor, style, colour))

    def add_line(self, x1: float, y1: float, x2: float, y2: float, style: LineStyle) -> None:
        self.lines.append(Line(x1, y1, x2, y2, style))

    def add_legend(self, label: str, *fills: str, mark: Mark | LineStyle = "") -> None:
        self.legend.append(LegendEntry(label, fills, mark))

    def add_legend_if_drawn(self, label: str, *fills: str, mark: Mark | LineStyle = "") -> None:
        """Add a legend entry if the picture uses its mark. An entry with no mark is added if a box has its fill."""
        if mark:
            is_drawn = any(box.mark == mark for box in self.boxes) or any(line.style == mark for line in self.lines)
        else:
            is_drawn = any(box.fill in fills for box in self.boxes)
        if is_drawn:
            self.add_legend(label, *fills, mark=mark)

    def as_dict(self) -> dict[str, Any]:
        """Return the fields by name, in a form that JSON can hold."""
        return {**vars(self), "narrow": self.narrow and vars(self.narrow)}

    def with_narrow(self, narrow: Panel) -> Panel:
        """Keep `narrow` as the second layout if this panel is wider than `NARROW_WIDTH`, and return this panel."""
        if self.width > NARROW_WIDTH:
            self.narrow = narrow
        return self

    def in_narrow_layout(self) -> Panel:
        """Return this panel with its narrow picture, if it has one. A panel with no picture is simply narrowed."""
        if self.narrow:
            return replace(self.narrow, title=self.title, caption=self.caption, footer=self.footer)
        return self if self.height else replace(self, width=min(self.width, NARROW_WIDTH))


def note_panel(title: str, note: str) -> Panel:
    """Return a panel that has no picture, and says why in `note`."""
    return Panel(title, note, 600)


def warp_colour(warp: int) -> str:
    return WARP_COLOURS[warp % len(WARP_COLOURS)]


@functools.cache
def pale(colour: str) -> str:
    """Return an opaque colour at a third of its opacity."""
    return colour + "55"


@functools.cache
def faded(colour: str) -> str:
    """Return any colour at a sixth of full opacity, for something that is outside the selection."""
    return colour[:7] + "2a"

"""A picture as plain data, in pixels from the top left. matplotlib and the live view both draw it."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# Paul Tol's "light" scheme, which takes dark labels, in the order that keeps neighbours furthest apart for an eye
# that lacks red or green cones.
WARP_COLOURS = ("#77aadd", "#ee8866", "#99ddff", "#44bb99", "#bbcc33", "#ffaabb", "#aaaa00", "#eedd88")
NEUTRAL = "#8a94a033"  # translucent, so that it suits light and dark pages
GREY = "#8a94a0"
CLEAR = "#00000000"
ACCENT = "#2f7fd6"
ALERT = "#d9480f"
FAULT = "#3a0d00"  # inside an alert outline, which alone would be lost on an orange warp

_DIGIT_WIDTH = 0.62  # of the font size

Mark = Literal["", "cross", "chosen", "axis", "alert", "absent"]
TextStyle = Literal["tick", "plain", "code", "strong", "alert"]
LineStyle = Literal["arrow", "thin arrow", "faint arrow", "alert arrow", "rule", "grid"]


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    fill: str
    label: str = ""
    tip: str = ""
    link: int | None = None  # boxes and cells with the same link light up together: a thread number
    pick: str | None = None  # what a click chooses, such as "block 7"
    mark: Mark = ""


class Text(NamedTuple):
    x: float
    y: float  # of its middle
    text: str
    anchor: Literal["start", "middle", "end"] = "middle"
    style: TextStyle = "tick"
    colour: str = ""  # in place of the style's


class Line(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float
    style: LineStyle


class CellKind(NamedTuple):
    fill: str
    tip: str
    link: int | None = None


class Cells(NamedTuple):
    """A tensor's elements: thousands of boxes in a few bytes each. Neighbours of one kind are drawn as one patch.

    A cell is called `f"{row_name}{row_offset + column}]"`, and picks `f"{pick} {row_start + column}"`.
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


class LegendEntry(NamedTuple):
    label: str
    fills: tuple[str, ...] = ()
    mark: Mark | LineStyle = ""


@dataclass
class Panel:
    title: str
    caption: str
    width: float
    height: float = 0
    boxes: list[Box] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    legend: list[LegendEntry] = field(default_factory=list)
    cells: Cells | None = None  # under everything else
    footer: str = ""  # the explanation. Under the picture, it lets those of a row line up
    is_prose: bool = False  # whether the caption is all that it has to say
    is_alert: bool = False  # whether the title is bad news


def warp_colour(warp: int) -> str:
    return WARP_COLOURS[warp % len(WARP_COLOURS)]


@functools.cache
def pale(colour: str) -> str:
    return colour + "55"


@functools.cache
def faded(colour: str) -> str:
    """For what lies outside the selection."""
    return colour[:7] + "2a"


def text_width(text: str, size: float = 9) -> float:
    return len(text) * size * _DIGIT_WIDTH


def if_it_fits(label: str, width: float, height: float) -> str:
    return label if text_width(label, 8.5) + 2 <= width and height >= 10 else ""


def shortened(text: str, width: float, size: float) -> str:
    room = int(width / text_width("n", size))
    return text if len(text) <= room else text[: room - 1] + "…"

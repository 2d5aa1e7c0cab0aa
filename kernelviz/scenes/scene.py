"""A picture as plain data, in pixels from the top left. matplotlib and the live view both draw it."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# Paul Tol's "light" scheme, which takes dark labels. Violet replaces its olive, which is too like the pear beside it.
WARP_COLOURS = ("#77aadd", "#ee8866", "#eedd88", "#ffaabb", "#99ddff", "#44bb99", "#bbcc33", "#b9a0e8")
NEUTRAL = "#8a94a033"  # translucent, so that it suits light and dark pages
ACCENT = "#2f7fd6"
ALERT = "#e8604c"

_DIGIT_WIDTH = 0.62  # of the font size


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    fill: str
    label: str = ""
    tip: str = ""
    link: int | None = None  # boxes with the same link light up together: a thread number
    pick: str | None = None  # what a click chooses, such as "block 7"
    mark: Literal["", "cross", "chosen"] = ""


class Text(NamedTuple):
    x: float
    y: float  # of its middle
    text: str
    anchor: Literal["start", "middle", "end"] = "middle"
    style: Literal["tick", "plain", "code"] = "tick"


class Line(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float
    style: Literal["arrow", "thin arrow", "faint arrow", "rule", "grid"]


class LegendEntry(NamedTuple):
    label: str
    fills: tuple[str, ...] = ()
    mark: Literal["", "cross", "arrow", "faint arrow"] = ""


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


def warp_colour(warp: int) -> str:
    return WARP_COLOURS[warp % len(WARP_COLOURS)]


@functools.cache
def pale(colour: str) -> str:
    return colour + "55"


def text_width(text: str, size: float = 9) -> float:
    return len(text) * size * _DIGIT_WIDTH


def if_it_fits(label: str, width: float, height: float) -> str:
    return label if text_width(label) + 2 <= width and height >= 10 else ""

"""How a notebook shows a figure: as a PNG with a clear background, in colours that suit a light and a dark page.

A stored picture cannot know its reader's theme. The figure itself keeps its white background and dark text, so that
`savefig` gives an ordinary picture.
"""

from __future__ import annotations

import functools
import io
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from operator import methodcaller
from typing import Any

import numpy as np
from IPython.core.getipython import get_ipython
from matplotlib.artist import Artist
from matplotlib.collections import Collection
from matplotlib.colors import to_rgba, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Annotation, Text
from PIL import Image

KEEPS_COLOUR = "keeps colour"  # the gid of an artist that lies on its own fill, and so is not recoloured

_MID_LUMINANCE = 0.19  # its contrast is 4.3 both with white and with JupyterLab's dark page
_NEARLY_WHITE = 0.7
_MID_GREY = np.array([0.54, 0.58, 0.63])  # for tints; no text has this colour, so it is not made more opaque
_PALETTE_SIZE = 128
_OPACITY_LEVELS = 5  # more would make a larger file, and look no smoother

Rgba = tuple[float, float, float, float]


class ScreenFigure(Figure):
    """A figure that is not registered with pyplot, so it is shown only once and is freed with its variable."""

    screen_dpi: float = 96  # the page's pixels for an inch of the figure, where there is room
    sharpness: float = 1.5  # the PNG's pixels for each pixel of the page

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        # Once pyplot is in use, IPython's formatter for every Figure would override `_repr_png_`.
        shell = get_ipython()
        if shell is not None and shell.display_formatter is not None:
            shell.display_formatter.formatters["image/png"].for_type(ScreenFigure, methodcaller("_repr_png_"))

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        png = io.BytesIO()
        inks: set[Rgba] = set()
        with ExitStack() as undo:
            if to_rgba(self.get_facecolor()) == to_rgba("white"):  # a user who chose another background keeps it
                inks = _recolour(self, undo)
            self.savefig(png, format="png", dpi=self.sharpness * self.screen_dpi, pil_kwargs={"compress_level": 0})
        return with_palette(png.getvalue(), inks=inks), {"width": round(self.get_figwidth() * self.screen_dpi)}


def with_palette(png: bytes, optimize: bool = False, inks: Iterable[Rgba] = ()) -> bytes:
    """Return a PNG with a palette, which takes about a quarter of the bytes. Flat colours hardly change.

    The antialiased edges of text in the colours `inks` are made more opaque, since thin mid-tone letters look faint.
    """
    picture = Image.open(io.BytesIO(png)).convert("RGBA")
    pixels = np.frombuffer(picture.tobytes(), np.uint32)
    # Pillow's palettes for translucent pictures would merge the pale fills. Working on runs of one colour is quick.
    starts = np.concatenate([[0], np.flatnonzero(pixels[1:] != pixels[:-1]) + 1])
    lengths = np.diff(starts, append=len(pixels))
    distinct, colour_of_run = np.unique(pixels[starts], return_inverse=True)
    colours = distinct.view(np.uint8).reshape(-1, 4)
    opacity = colours[:, 3] / 255
    for ink in inks:
        is_ink = (np.abs(colours[:, :3] - 255 * np.array(ink[:3])) < 2).all(axis=1)
        colours[is_ink, 3] = np.round(np.sqrt(opacity[is_ink]) * _OPACITY_LEVELS) * 255 / _OPACITY_LEVELS
    chosen, nearest = _choose_palette(colours, np.bincount(colour_of_run, lengths))
    indexed = Image.frombytes("P", picture.size, np.repeat(nearest[colour_of_run], lengths).tobytes())
    indexed.putpalette(colours[chosen, :3].tobytes())
    small = io.BytesIO()
    indexed.save(small, "png", optimize=optimize, transparency=colours[chosen, 3].tobytes())
    return small.getvalue()


def _choose_palette(colours: np.ndarray, counts: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return the positions of the colours to keep, and the nearest palette entry to each of `colours`.

    Each new entry is the colour with the largest error, weighted by its count of pixels.
    """
    opacity = colours[:, 3] / np.float32(255)
    places = np.array([*(colours[:, :3].T * opacity), colours[:, 3]], np.float32)
    errors = np.full(len(colours), 1e6, np.float32)
    nearest = np.zeros(len(colours), np.uint8)
    chosen: list[int] = []
    while len(chosen) < _PALETTE_SIZE and errors.any():
        worst = int((errors * counts).argmax())
        distances = np.square(places - places[:, worst, None]).sum(axis=0)
        nearest[distances < errors] = len(chosen)
        errors = np.minimum(errors, distances)
        chosen.append(worst)
    return chosen, nearest


def _recolour(figure: Figure, undo: ExitStack) -> set[Rgba]:
    """Give the figure colours that suit any page, until `undo` closes. Return the new colours of its text."""
    inks = set()
    if figure.get_layout_engine():
        figure.draw_without_rendering()  # ticks that were made later would copy the changed colours, and keep them
    # Every colour is read first, since some follow others, as a marker's follows its line's.
    colours = [(artist, name, getattr(artist, f"get_{name}")()) for artist, name in _coloured_parts(figure)]
    for artist, name, old in colours:
        before = [tuple(colour) for colour in to_rgba_array(old).tolist()]
        after = [_for_any_page(colour) for colour in before]
        is_light_text = isinstance(artist, Text) and _luminance(np.array(before[0][:3])) > _NEARLY_WHITE
        if after == before or is_light_text:  # such text was written for a dark fill
            continue
        if isinstance(artist, Text):
            inks.add(after[0])
        setter = getattr(artist, f"set_{name}")
        undo.callback(setter, old)
        setter(after if isinstance(artist, Collection) else after[0])
        if artist.get_alpha() is not None and after[0][3] != before[0][3]:  # it would replace the colour's own
            undo.callback(artist.set_alpha, artist.get_alpha())
            artist.set_alpha(after[0][3])
    return inks


def _coloured_parts(artist: Artist) -> Iterator[tuple[Artist, str]]:
    """Yield each artist that is drawn on the page, with the name of each of its colours."""
    if artist.get_gid() == KEEPS_COLOUR or not artist.get_visible():
        return
    if isinstance(artist, Text):
        yield artist, "color"
        for patch in (artist.get_bbox_patch(), artist.arrow_patch if isinstance(artist, Annotation) else None):
            if patch is not None:
                yield from _coloured_parts(patch)
    elif isinstance(artist, Line2D):
        yield from ((artist, name) for name in ("color", "markerfacecolor", "markeredgecolor"))
    elif isinstance(artist, Patch):
        yield from ((artist, name) for name in ("facecolor", "edgecolor"))
    elif isinstance(artist, Collection):
        yield artist, "edgecolor"  # its faces are data
    if getattr(artist, "axison", True):
        children = artist.get_children()
    else:
        # Asking a hidden axis for its parts would make its ticks, which is slow.
        children = [child for child in artist.get_children() if not hasattr(child, "get_major_ticks")]
    for child in children:
        yield from _coloured_parts(child)


@functools.lru_cache(maxsize=256)
def _for_any_page(colour: Rgba) -> Rgba:
    """Return a dark colour as a mid-tone of its hue, and a nearly white grey as a tint that looks the same on white."""
    rgb = np.array(colour[:3])
    opacity = colour[3]
    if _luminance(rgb) > _NEARLY_WHITE and np.ptp(rgb) < 0.1:
        opacity *= (1 - rgb.mean()) / (1 - _MID_GREY.mean())
        rgb = _MID_GREY
    while _luminance(rgb) < _MID_LUMINANCE:
        rgb = rgb + (1 - rgb) / 100
    red, green, blue = rgb.tolist()
    return red, green, blue, float(opacity)


def _luminance(rgb: np.ndarray) -> float:
    """Return the relative luminance that contrast ratios are defined by."""
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    return float(linear @ [0.2126, 0.7152, 0.0722])

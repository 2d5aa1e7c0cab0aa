"""A figure as a notebook shows it: a PNG with no ground, in ink that reads on a light page and on a dark one.

A stored picture cannot know its reader's theme. The figure itself keeps its white ground and dark ink, for `savefig`.
"""

from __future__ import annotations

import functools
import io
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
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

KEEPS_COLOUR = "keeps colour"  # the gid of what lies on a fill of its own, and so does not depend on the page

_MID_LUMINANCE = 0.19  # its contrast is 4.3 both with white and with JupyterLab's dark page
_NEARLY_WHITE = 0.7
_MID_GREY = np.array([0.54, 0.58, 0.63])  # for tints. It is no ink's, so it is not made denser
_PALETTE_SIZE = 128
_INK_LEVELS = 5  # of opacity. More would make a larger file, and look no smoother

Rgba = tuple[float, float, float, float]


class ScreenFigure(Figure):
    """A figure that pyplot does not know of, so it shows once and is freed with its variable."""

    screen_dpi: float = 96  # the pixels of the page that an inch takes, where there is room
    sharpness: float = 1.5  # the pixels of the picture for each of those

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        # Once pyplot is in use, IPython prefers its way of showing every Figure to a figure's own.
        shell = get_ipython()
        if shell is not None and shell.display_formatter is not None:
            shell.display_formatter.formatters["image/png"].for_type(ScreenFigure, lambda figure: figure._repr_png_())

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        png = io.BytesIO()
        inks: set[Rgba] = set()
        with ExitStack() as undo:
            if to_rgba(self.get_facecolor()) == to_rgba("white"):  # a user who chose another ground keeps it
                inks = _recolour(self, undo)
            self.savefig(png, format="png", dpi=self.sharpness * self.screen_dpi, pil_kwargs={"compress_level": 0})
        return with_palette(png.getvalue(), inks=inks), {"width": round(self.get_figwidth() * self.screen_dpi)}


def with_palette(png: bytes, optimize: bool = False, inks: Iterable[Rgba] = ()) -> bytes:
    """Return the picture in a quarter of the bytes. Flat colours and their opacity hardly change.

    The soft edges of what is drawn in `inks` are made denser, since thin letters in a mid-tone look faint.
    """
    picture = Image.open(io.BytesIO(png)).convert("RGBA")
    pixels = np.frombuffer(picture.tobytes(), np.uint32)
    # Pillow's own palettes for translucent pictures merge the pale fills. Runs of one colour make this one quick.
    starts = np.concatenate([[0], np.flatnonzero(pixels[1:] != pixels[:-1]) + 1])
    lengths = np.diff(starts, append=len(pixels))
    distinct, colour_of_run = np.unique(pixels[starts], return_inverse=True)
    colours = distinct.view(np.uint8).reshape(-1, 4)
    opacity = colours[:, 3] / 255
    for ink in inks:
        is_ink = (np.abs(colours[:, :3] - 255 * np.array(ink[:3])) < 2).all(axis=1)
        colours[is_ink, 3] = np.round(np.sqrt(opacity[is_ink]) * _INK_LEVELS) * 255 / _INK_LEVELS
    chosen, nearest = _choose_palette(colours, np.bincount(colour_of_run, lengths))
    indexed = Image.frombytes("P", picture.size, np.repeat(nearest[colour_of_run], lengths).tobytes())
    indexed.putpalette(colours[chosen, :3].tobytes())
    small = io.BytesIO()
    indexed.save(small, "png", optimize=optimize, transparency=colours[chosen, 3].tobytes())
    return small.getvalue()


def _choose_palette(colours: np.ndarray, counts: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return the colours to keep, and the nearest of those to each. The next one kept is the one missed most."""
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
        after = [_on_any_page(colour) for colour in before]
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
def _on_any_page(colour: Rgba) -> Rgba:
    """Return dark ink as a mid-tone of its hue, and a nearly white grey as a tint that looks the same on white."""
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

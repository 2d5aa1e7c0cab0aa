"""The PNG that a notebook stores for a figure, compared with the one that `savefig` writes."""

import io
import re

import numpy as np
import pytest
from PIL import Image
from view_helpers import row_sum, transpose, words

import kernelviz as kv
from kernelviz.scenes.drawing import draw
from kernelviz.scenes.listing import Listing, listing_panel
from kernelviz.scenes.scene import NARROW_WIDTH, Box, Panel
from kernelviz.scenes.screen import with_palette

FIGURES = {
    "grid": lambda: kv.plot_grid(transpose()),
    "shuffle": lambda: kv.plot_shuffle(row_sum()),
    "memory": lambda: kv.plot_memory(transpose()),
    "limits": lambda: kv.plot_limits(transpose()),
    "comparison": lambda: kv.plot_comparison(row_sum(8), row_sum(32)),
    "mma": lambda: kv.plot_fragments("mma"),
    "wmma": lambda: kv.plot_fragments("wmma"),
    "ldmatrix": lambda: kv.plot_fragments("ldmatrix.x4"),
    "a note": lambda: kv.plot_shuffle(transpose()),
}
CHARTS = {"roofline": lambda: kv.plot_roofline(row_sum()), "types": kv.plot_dtypes}


def pixels_of(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGBA")).astype(int)


def saved(figure):
    png = io.BytesIO()
    figure.savefig(png)
    return pixels_of(png.getvalue())


def luminance(rgb):
    return ((np.asarray(rgb) / 255 + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize("name", FIGURES)
def test_a_figure_fits_a_narrow_cell(name):
    figure = FIGURES[name]()
    assert figure.get_figwidth() * figure.dpi <= NARROW_WIDTH + 10
    assert "unconfined" not in figure._repr_png_()[1]


def test_a_figure_that_cannot_fit_is_scrolled_and_not_shrunk():
    wide = Panel("Wide", "", 900, 20, [Box(0, 0, 900, 20, "#77aadd")])
    assert draw([wide])._repr_png_()[1] == {"width": 908, "unconfined": True}


@pytest.mark.parametrize("make", [FIGURES["memory"], *CHARTS.values()], ids=["memory", *CHARTS])
def test_the_notebook_gets_no_background_and_savefig_keeps_a_white_one(make):
    figure = make()
    saved(figure)  # a chart's layout settles when it is first drawn
    before = saved(figure)
    shown = pixels_of(figure._repr_png_()[0])
    assert shown[0, 0, 3] == 0 and np.mean(shown[..., 3] == 0) > 0.3

    title = shown[: round(0.06 * len(shown))]
    ink = luminance(np.median(title[title[..., 3] == 255][:, :3], axis=0))
    assert 1.05 / (ink + 0.05) > 4 and (ink + 0.05) / (luminance([17] * 3) + 0.05) > 4

    after = saved(figure)
    assert after[0, 0].tolist() == [255] * 4
    assert np.abs(after.mean(axis=(0, 1)) - before.mean(axis=(0, 1))).max() < 0.05


def test_a_background_that_the_user_chose_stays():
    figure = kv.plot_grid(transpose())
    figure.set_facecolor("#ffeecc")
    assert pixels_of(figure._repr_png_()[0])[0, 0].tolist() == [255, 238, 204, 255]


def test_a_stored_picture_keeps_its_opacity_when_it_is_made_smaller():
    png = kv.plot_grid(transpose())._repr_png_()[0]
    first = pixels_of(png)
    second = pixels_of(with_palette(png, optimize=True))
    is_seen = first[..., 3] > 0
    assert np.array_equal(first[..., 3], second[..., 3]) and np.array_equal(first[is_seen], second[is_seen])


def test_long_code_wraps_between_words_and_loses_none():
    names = [f"a_rather_long_name_{n}" for n in range(12)]
    for separator in (" + ", "+"):
        text = words(draw([listing_panel(Listing(f"    x = {separator.join(names)};\n", "Code"), is_coloured=False)]))
        assert re.findall(r"a_\w+", text) == names


def test_a_line_of_any_length_takes_a_few_rows():
    panel = listing_panel(Listing("x" * 100_000 + "\n", "Code"))
    assert panel.height < 200 and panel.texts[-1].text.endswith("more characters")

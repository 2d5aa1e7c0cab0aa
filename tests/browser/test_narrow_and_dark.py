"""A window of 900 pixels with the file browser open, in the dark theme: all can be read, and nothing is cut."""

import io

import numpy as np
import pytest
from lab import lab_server, notebook_page, write_notebook
from PIL import Image
from playwright.sync_api import expect
from pointing import TRANSPOSE, choose, code, panel, pick, point_at, wait_for_pictures

from kernelviz.scenes.drawing import PanelFigure

pytestmark = pytest.mark.browser

LEAST_TEXT = 7.4  # pixels, for the smallest labels, which are digits in boxes
EXPLORERS = {
    "transpose": TRANSPOSE.replace("kv.explore(tiled)", "transpose = kv.explore(tiled)")
    + """
transpose.pin()
transpose.edit("j_0", "cache X in shared")
transpose.sweep("i_1", [8, 64])
transpose.wait()
transpose""",
    "row sum": """A, k = kv.placeholder((64, 512), name="A"), kv.reduce_axis(512, name="k")
S = kv.compute((64,), lambda i: kv.sum(A[i, k], axis=k), name="S")
rows = kv.explore(kv.Schedule(S).split("k", 32).bind("i", "blockIdx.x").bind("k_1", "threadIdx.x"))
rows""",
    "matmul": 'kv.explore(kv.examples.matmul("pipelined mma", m=128, n=128, k=128), device="A100")',
    "shuffle": "kv.shuffle_explorer()",
}
FIGURES = {
    "grid": 'transpose.figure("grid", "tensors")',
    "lanes": 'rows.figure("lanes")',
    "memory": 'transpose.figure("code", "memory")',
    "fragments": 'kv.plot_fragments("mma", lane=5)',
    "after pyplot": "import matplotlib.pyplot as plt\nplt.close(plt.figure())\nkv.plot_limits(tiled)",
}
CELLS = {**EXPLORERS, **FIGURES, "chart": "kv.plot_roofline(rows.kernel)", "kernel": "transpose.kernel"}

CUT_OR_SCROLLED = """(explorer) => [...explorer.querySelectorAll(
  ".kv-picture, .kv-loop, .kv-loop-name, .kv-keys, .kv-chip, .kv-toolbar, .kv-message"
)].filter((node) => node.scrollWidth > node.clientWidth + 1).map((node) => `${node.className}: ${node.textContent}`)"""
SMALLEST_TEXT = """(explorer) => Math.min(...[...explorer.querySelectorAll(".kv-picture text")]
  .filter((text) => text.closest("svg").checkVisibility())
  .map((text) => parseFloat(getComputedStyle(text).fontSize) * text.closest("svg").getScreenCTM().a))"""
BROKEN_WORDS = r"""(root) => {
  const broken = [];
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    for (const word of walker.currentNode.data.matchAll(/\w+/g)) {
      const range = new Range();
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""
LANES_IN_SIGHT = """(panel) => {
  const frame = panel.querySelector(".kv-picture").getBoundingClientRect();
  return [...panel.querySelectorAll(".kv-picture .kv-tick-text")].filter((text) => {
    const box = text.getBoundingClientRect();
    return /^\\d+$/.test(text.textContent) && box.width && box.left >= frame.left && box.right <= frame.right;
  }).map((text) => Number(text.textContent));
}"""


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("narrow")
    write_notebook(folder / "all.ipynb", CELLS.values())
    with (
        lab_server(folder, "JupyterLab Dark") as url,
        notebook_page(browser, url, "all.ipynb", width=900, height=1000) as (page, problems),
    ):
        expect(page.locator(".jp-Cell").nth(len(CELLS) - 1).locator(".jp-RenderedHTML pre")).to_be_attached()
        page.keyboard.press("Control+b")
        expect(page.locator(".jp-FileBrowser")).to_be_visible()
        page.wait_for_function("document.querySelector('.kv-explorer').offsetWidth < 480")
        yield page
        assert not problems


@pytest.fixture
def output_of(opened):
    def find(name, selector=".kv-explorer"):
        output = opened.locator(".jp-Cell").nth(list(CELLS).index(name)).locator(selector)
        output.scroll_into_view_if_needed()
        return output

    return find


@pytest.mark.parametrize(
    ("name", "tab", "title"),
    [
        ("transpose", "memory", "Memory traffic"),
        ("transpose", "limits", "Occupancy"),
        ("transpose", "compare", "Code"),
        ("transpose", "times", "Global sectors"),
        ("row sum", "lanes", "Shuffles"),
        ("matmul", "lanes", "ldmatrix"),
        ("matmul", "copies", "Asynchronous copies"),
        ("shuffle", None, "Mask"),
    ],
)
def test_a_view_is_whole_and_its_text_can_be_read(output_of, name, tab, title):
    explorer = output_of(name)
    if tab:
        pick(explorer, f"tab {tab}")
    expect(panel(explorer, title).first).to_be_visible()
    wait_for_pictures(explorer)
    assert explorer.evaluate(CUT_OR_SCROLLED) == []
    assert explorer.evaluate(SMALLEST_TEXT) >= LEAST_TEXT
    assert explorer.evaluate(BROKEN_WORDS) == []


def test_lanes_shows_all_32_and_follows_the_window(output_of, opened):
    explorer = output_of("row sum")
    shuffles = panel(explorer, "Shuffles")
    assert shuffles.evaluate(LANES_IN_SIGHT) == list(range(32))
    choose(explorer, "step 2")
    expect(code(explorer).locator("[aria-selected=true]")).to_contain_text("acc, 4)")

    mask = shuffles.get_by_text("mask 0xffffffff").first  # only the wide layout has room for the word
    expect(mask).to_be_hidden()
    opened.set_viewport_size({"width": 1400, "height": 1000})
    expect(mask).to_be_visible()
    assert shuffles.evaluate(LANES_IN_SIGHT) == list(range(32))
    opened.set_viewport_size({"width": 900, "height": 1000})
    expect(mask).to_be_hidden()


def test_a_long_tip_is_not_cut_off(output_of):
    explorer = output_of("transpose")
    pick(explorer, "tab times")
    expect(panel(explorer, "Global sectors")).to_be_visible()
    point_at(explorer, "point 1")
    tip = explorer.locator(".kv-tooltip:visible")
    expect(tip).to_contain_text("2048 threads")
    assert tip.inner_text().endswith(".")
    box, frame = tip.bounding_box(), explorer.bounding_box()
    assert frame["x"] <= box["x"] and box["x"] + box["width"] <= frame["x"] + frame["width"]


def test_a_kernel_on_its_own_keeps_its_words_whole(output_of):
    assert output_of("kernel", ".jp-RenderedHTML pre").evaluate(BROKEN_WORDS) == []


@pytest.mark.parametrize("name", [*FIGURES, "chart"])
def test_a_figure_is_readable_and_has_no_white_background(output_of, name):
    picture = output_of(name, ".jp-RenderedImage img")
    pixels = np.asarray(Image.open(io.BytesIO(picture.screenshot())).convert("L"))
    assert np.mean(pixels > 235) < 0.02 and np.mean(pixels < 40) > 0.3
    if name in FIGURES:
        shrunk = picture.evaluate("(image) => image.clientWidth / image.getAttribute('width')")
        assert 8.5 * shrunk * PanelFigure.screen_dpi / 96 >= LEAST_TEXT

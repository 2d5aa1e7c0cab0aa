"""Notebook 7, Voilà, a dark theme, a narrow cell, and a saved notebook with no kernel."""

import re

import nbformat
import pytest
from lab import lab_server, notebook_page, write_notebook
from nbconvert import HTMLExporter
from playwright.sync_api import expect
from pointing import TRANSPOSE, choose, code, drag_to_the_left_end, panel, pick, press, wait_for_pictures

pytestmark = pytest.mark.browser

CONTRAST = """(node) => {
  const luminance = (colour) => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map((part) => (part / 255) ** 2.2);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const ink = luminance(getComputedStyle(node).color);
  const page = luminance(getComputedStyle(node.closest(".jp-Notebook")).backgroundColor);
  return [page, (Math.max(ink, page) + 0.05) / (Math.min(ink, page) + 0.05)];
}"""


@pytest.fixture
def served(tmp_path):
    """A server for each test: once Voilà has served a font, JupyterLab is refused it."""
    folder = tmp_path
    write_notebook(folder / "with.ipynb", [TRANSPOSE, "kv.shuffle_explorer()"])
    write_notebook(folder / "without.ipynb", ["import ipywidgets\nipywidgets.Button(icon='play')"])
    with lab_server(folder, "JupyterLab Dark") as url:
        yield url, folder


@pytest.mark.parametrize("front_end", ["notebook", "voila"])
def test_the_explorer_works_in_another_front_end(browser, served, front_end):
    # Each front end has complaints of its own, such as Voilà's for its fonts. The explorer must add none.
    with notebook_page(browser, served[0], "without.ipynb", front_end) as (page, without_us):
        page.locator(".jupyter-button").click()
    with notebook_page(browser, served[0], "with.ipynb", front_end) as (page, problems):
        explorer, shuffle = page.locator(".kv-explorer").first, page.locator(".kv-explorer").nth(1)
        expect(panel(explorer, "Load of X")).to_contain_text("32 sectors, where 4 would do")
        drag_to_the_left_end(explorer, "j_1", lambda: expect(code(explorer)).to_contain_text("blockIdx.x = 1000"))
        expect(panel(explorer, "Store of T")).to_contain_text("8 sectors, where 1 would do")
        choose(explorer, "thread 3")
        expect(panel(explorer, "X, read")).to_contain_text("thread (0, 3) reads 1 element")
        press(explorer, "j_0")
        pick(explorer, "edit cache X in shared")
        expect(code(explorer)).to_contain_text("__shared__")
        with page.expect_download():
            pick(explorer, "save")
        choose(shuffle, "lane 0")
        expect(panel(shuffle, "Narrow form")).to_contain_text("0xfffffffe")
        assert set(problems) <= set(without_us)


def test_a_dark_and_narrow_cell_and_what_it_saves(browser, served):
    url, folder = served
    with notebook_page(browser, url, "with.ipynb", width=1080) as (page, problems):
        explorer = page.locator(".kv-explorer").first
        assert 860 <= (frame := explorer.bounding_box())["width"] <= 900
        press(explorer, "j_1")
        for tab in ("limits", "times", "memory"):
            pick(explorer, f"tab {tab}")
            expect(explorer.locator(f"[data-pick='tab {tab}']")).to_have_attribute("aria-pressed", "true")
            wait_for_pictures(explorer)
            overflowing = page.locator(".kv-explorer, .kv-picture, .kv-listing, .kv-loop").evaluate_all(
                "(nodes) => nodes.filter((n) => n.scrollWidth > n.clientWidth + 1).map((n) => n.className)"
            )
            assert overflowing == []
        assert code(explorer).bounding_box()["x"] > frame["x"] + 300  # still beside the controls
        for part in (".kv-title", ".kv-title.kv-alert", ".kv-line-text", ".kv-loop-name", ".kv-press"):
            background, contrast = explorer.locator(part).first.evaluate(CONTRAST)
            assert background < 0.05 and contrast > 4.5, part

        with page.expect_response(lambda reply: reply.request.method == "PUT" and "contents" in reply.url):
            page.locator(".cm-content").first.press("Control+s")
        assert not problems

    # GitHub and nbviewer show what nbconvert makes of the file.
    saved = nbformat.read(folder / "with.ipynb", as_version=4)
    assert "[thread_extent] threadIdx.x = 32" in saved.cells[0].outputs[0].data["text/plain"]
    assert (
        len(
            re.findall(
                r'<img [^>]*src="data:image/png', HTMLExporter(template_name="basic").from_notebook_node(saved)[0]
            )
        )
        == 2
    )

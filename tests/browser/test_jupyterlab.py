import re
import shutil

import nbformat
import pytest
from lab import ROOT, lab_server, notebook_page
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=missing()>"
RACY_CELL = (
    """%%kernelviz grid=2 block=64 x=np.ones(128, np.float32)
__global__ void reverse(float* x) {
  __shared__ float staged[64];"""
    + "\n  // so long that the finding starts out of sight" * 60
    + """
  staged[threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x];
  x[blockIdx.x * 64 + threadIdx.x] = staged[63 - threadIdx.x];
}"""
)


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """The first notebook, with one more explorer whose message is markup, and one from the magic."""
    folder = tmp_path_factory.mktemp("lab")
    path = shutil.copy(ROOT / "notebooks" / "01-first-look.ipynb", folder)
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(f"kv.explore(lambda: int({MARKUP!r}))"))
    notebook.cells += [nbformat.v4.new_code_cell(cell) for cell in ("import numpy as np", RACY_CELL)]
    nbformat.write(notebook, path)
    with lab_server(folder) as url, notebook_page(url) as (page, errors):
        expect(page.locator(".kv-explorer")).to_have_count(5)
        yield page, errors


@pytest.fixture
def explorers(opened):
    page, errors = opened
    yield page.locator(".kv-explorer")
    assert not errors
    expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)


def loop_row(explorer, name):
    return explorer.locator(".kv-loop").filter(has=explorer.page.get_by_text(name, exact=True))


def type_factor(explorer, name, factor):
    box = loop_row(explorer, name).locator("input")
    box.fill(str(factor))
    box.press("Enter")


def test_a_transpose(explorers):
    explorer = explorers.nth(0)
    code, mouse = explorer.locator(".kv-listing"), explorer.page.mouse
    expect(code).to_contain_text("// [thread_extent] threadIdx.x = 32")

    explorer.locator("rect[data-pick^=block]").last.click()
    expect(explorer.get_by_text("32 × 8 threads in 8 warps; 192 idle")).to_be_visible()
    explorer.locator("rect[data-pick^=warp]").last.hover()
    expect(explorer.locator(".kv-tooltip:visible")).to_have_text("thread (31, 7): warp 7, lane 31; idle")

    row = loop_row(explorer, "j_1")
    row.locator(".noUi-handle").hover()
    track = row.locator(".noUi-base").bounding_box()
    mouse.down()
    mouse.move(track["x"] - 10, track["y"], steps=5)
    expect(code).to_contain_text(re.compile(r"\[thread_extent\] blockIdx.x = 1000"))  # before the button is let go
    mouse.up()
    expect(code).to_contain_text("__launch_bounds__(8)")
    expect(row.locator("input")).to_have_value("1")

    type_factor(explorer, "j_1", 13)
    expect(code).to_contain_text("// [thread_extent] threadIdx.x = 13")
    loop_row(explorer, "i_1").locator("select").select_option(label="threadIdx.x")
    expect(code).to_contain_text("// [thread_extent] threadIdx.y = 13")
    expect(row.locator("option:checked")).to_have_text("threadIdx.y")

    type_factor(explorer, "i_1", 3000)  # past the slider's last stop
    expect(explorer.locator(".kv-controls .kv-bad")).to_contain_text("3000")
    handle = loop_row(explorer, "i_1").locator(".noUi-handle")
    expect(handle).to_have_attribute("aria-valuenow", handle.get_attribute("aria-valuemax"))
    expect(explorer.locator(".kv-stale-mark")).to_be_visible()
    expect(code).to_contain_text("__launch_bounds__(104)")
    type_factor(explorer, "i_1", 16)
    expect(code).to_contain_text("__launch_bounds__(208)")
    expect(explorer.locator(".kv-bad")).to_have_count(0)
    expect(explorer.locator(".kv-stale-mark")).to_be_hidden()


def test_a_row_sum(explorers):
    explorer = explorers.nth(2)
    shuffles = explorer.locator(".kv-panel", has_text="Shuffles in warp")
    expect(shuffles).to_contain_text("down 16")
    type_factor(explorer, "k_1", 16)
    expect(shuffles).to_contain_text("down 8, width 16")
    explorer.locator("rect[data-pick='warp 1']").first.click()
    expect(shuffles).to_contain_text(re.compile(r"warp 1 of block 0.*S\[2\]S\[3\]"))
    explorer.get_by_role("button", name="Run").click()
    expect(explorer.locator(".kv-good")).to_contain_text(re.compile("Matches NumPy.*(nothing was timed| ms on )", re.S))


def test_markup_in_a_message_stays_text(explorers):
    expect(explorers.nth(3).locator(".kv-bad")).to_contain_text(MARKUP)
    expect(explorers.nth(3).locator("img")).to_have_count(0)


@pytest.mark.nvrtc
def test_the_magic_marks_a_race_on_its_line(explorers):
    explorer = explorers.nth(4)
    note = explorer.locator(".kv-note", has_text=re.compile("^race: .*staged"))
    expect(note).to_have_count(1)
    expect(explorer.locator(".kv-faulty .kv-line-number")).to_have_text(["64", "65"])
    explorer.locator(".kv-listing").scroll_into_view_if_needed()
    expect(note).to_be_in_viewport()
    expect(explorer.locator(".kv-title", has_text="Output x")).to_be_visible()
    explorer.get_by_role("button", name="Run").click()
    expect(explorer.locator(".kv-bad").last).to_contain_text(re.compile("race at line 65.*Nothing was timed"))

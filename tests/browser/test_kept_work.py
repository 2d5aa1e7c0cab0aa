"""Work survives a re-run, a restart and a killed kernel, and a saved notebook shows it."""

import os
import re
import signal

import nbformat
import pytest
from lab import KERNEL_IS_IDLE, lab_server, notebook_page, write_notebook
from playwright.sync_api import expect
from pointing import TRANSPOSE, code, knob, loop_row, panel, pick, press, type_factor, wait_for_pictures

pytestmark = pytest.mark.browser

NOTE = "Run the cell to use the explorer."


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    with lab_server(folder) as url:
        yield url, folder


@pytest.fixture
def opened(browser, served, request):
    url, folder = served
    path = folder / f"{request.node.name}.ipynb"
    write_notebook(path, [f"{TRANSPOSE}  # {path.stem}", "import os\nprint(os.getpid())"])
    with notebook_page(browser, url, path.name) as (page, problems):
        explorer = page.locator(".kv-explorer:visible")
        wait_for_pictures(explorer)
        yield page, explorer, path, problems


def menu(page, name, command):
    page.get_by_role("menuitem", name=name, exact=True).click()
    page.locator(f".lm-Menu [data-command='{command}']").click()


def run_first_cell(page):
    prompt = page.locator(".jp-InputPrompt").first
    page.locator(".cm-content").first.press("Control+Enter")
    expect(prompt).not_to_contain_text("*")
    expect(code(page.locator(".kv-explorer:visible"))).to_contain_text("threadIdx.x = 32")


def bring_back(explorer, summary):
    expect(explorer.locator("[data-pick=restore] small")).to_have_text(summary)
    pick(explorer, "restore")
    expect(code(explorer)).to_contain_text(re.compile("threadIdx.x = 13.*__shared__", re.S))
    expect(explorer.locator("[data-pick=restore]")).to_have_count(0)
    expect(explorer.locator(".kv-bad")).to_have_count(0)


def edit(explorer):
    type_factor(explorer, "j_1", 13)
    expect(code(explorer)).to_contain_text("threadIdx.x = 13")
    press(explorer, "j_0")
    pick(explorer, "edit cache X in shared")
    expect(code(explorer)).to_contain_text("__shared__")


def test_work_survives_a_rerun_a_restart_and_a_kill(opened):
    page, explorer, _, _ = opened
    expect(page.get_by_text(NOTE)).to_be_hidden()
    expect(explorer.locator("[data-pick=restore]")).to_have_count(0)
    press(explorer, "Pin")
    edit(explorer)
    press(explorer, "i_1")
    page.keyboard.press("Shift+Enter")
    expect(code(explorer)).to_contain_text("threadIdx.x = 32")
    bring_back(explorer, "2 edits, a pin")
    pick(explorer, "tab compare")
    expect(panel(explorer, "Code")).to_contain_text("__syncthreads")
    expect(page.locator("[class^=kv-still]")).to_contain_text('.split("j", 13)')

    os.kill(int(page.locator(".jp-OutputArea-output").last.inner_text()), signal.SIGKILL)
    page.locator(".jp-Dialog button.jp-mod-accept").click()
    page.locator(KERNEL_IS_IDLE["lab"]).wait_for()
    expect(page.get_by_text(NOTE)).to_be_visible()
    run_first_cell(page)
    expect(explorer.locator("[data-pick=restore]")).to_be_visible()

    menu(page, "Kernel", "kernelmenu:restart")
    page.locator(".jp-Dialog button.jp-mod-accept").click()
    expect(page.get_by_text(NOTE)).to_be_visible()
    expect(page.locator(".jupyter-widgets-disconnected:visible")).to_have_count(0)
    page.locator(KERNEL_IS_IDLE["lab"]).wait_for()
    run_first_cell(page)
    bring_back(explorer, "2 edits, a pin")
    press(explorer, "Undo")
    expect(code(explorer)).not_to_contain_text("__shared__")


def test_a_saved_notebook_shows_the_last_edit(opened):
    page, explorer, path, _ = opened
    first_picture = page.locator("[class^=kv-still] img").get_attribute("src")
    edit(explorer)
    knob(explorer, "GPU").locator("select").select_option(label="H100")
    expect(page.locator("[class^=kv-still]")).to_contain_text('schedule.build(device="H100")')
    with page.expect_response(lambda reply: reply.request.method == "PUT" and "contents" in reply.url):
        page.locator(".cm-content").first.press("Control+s")
    still = nbformat.read(path, as_version=4).cells[0].outputs[0].data
    assert '.split("j", 13)' in still["text/plain"] and still["image/png"].strip() not in first_picture

    menu(page, "Kernel", "kernelmenu:shutdown")
    page.locator(".jp-StatusBar-Left", has_text="No Kernel").wait_for()
    page.reload()
    page.goto(page.url.split("/lab")[0] + f"/lab/tree/{path.name}")
    expect(page.get_by_text("Error displaying widget")).to_be_attached()
    expect(page.get_by_text("Error displaying widget")).to_be_hidden()
    expect(page.get_by_text(NOTE)).to_be_visible()
    expect(page.locator("[class^=kv-still] img")).to_be_visible()
    expect(page.locator("[class^=kv-still] pre")).to_contain_text('.cache_read("X", "shared", at="j_0")')


def test_a_drag_that_pauses_is_one_undo_step(opened):
    page, explorer, _, problems = opened
    handle, track = (loop_row(explorer, "j_1").locator(part) for part in (".noUi-handle", ".noUi-base"))
    box = track.bounding_box()
    handle.hover()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 4, box["y"], steps=3)
    expect(loop_row(explorer, "j_1").locator("input")).not_to_have_value("32")
    page.wait_for_timeout(1500)
    page.mouse.move(box["x"] - 10, box["y"], steps=3)
    expect(loop_row(explorer, "j_1").locator("input")).to_have_value("1")
    page.mouse.up()
    press(explorer, "Undo")
    expect(code(explorer)).to_contain_text("threadIdx.x = 32")
    expect(explorer.get_by_role("button", name="Undo")).to_be_disabled()
    assert not problems


PRESS_KEYS = """async (handle, keys) => {
  for (const [key, pause] of keys) {
    handle.dispatchEvent(new KeyboardEvent("keydown", { key, cancelable: true }));
    await new Promise((done) => setTimeout(done, pause));
  }
}"""


def test_no_press_of_a_key_is_lost_whatever_the_pauses(opened):
    page, explorer, _, problems = opened
    handle = loop_row(explorer, "j_1").locator(".noUi-handle")
    pauses = (0, 30, 121, 124, 128, 135, 145, 160, 200, 300)
    for key, factor in (("ArrowLeft", 5), ("ArrowRight", 32), ("ArrowLeft", 5)):
        handle.evaluate(PRESS_KEYS, [(key, pause) for pause in pauses])
        expect(page.locator("[class^=kv-still]")).to_contain_text(f'.split("j", {factor})')
        expect(code(explorer)).to_contain_text(f"threadIdx.x = {factor}")
        expect(panel(explorer, "X, read")).to_contain_text(f"reads {8 * factor} elements")
    expect(page.locator(".kv-behind")).to_have_count(0)
    assert not problems


def test_a_stop_that_was_built_ahead_is_painted_with_no_answer_from_python(opened):
    page, explorer, _, problems = opened
    kernel = int(page.locator(".jp-OutputArea-output").last.inner_text())
    handle = loop_row(explorer, "j_1").locator(".noUi-handle")
    handle.press("ArrowLeft")
    expect(panel(explorer, "Load of X")).to_contain_text("24 sectors")
    # The saved picture is drawn after the stops, on the same thread.
    expect(page.locator("[class^=kv-still]")).to_contain_text('.split("j", 24)')
    os.kill(kernel, signal.SIGSTOP)
    try:
        for factor in (20, 16):
            handle.press("ArrowLeft")
            expect(code(explorer)).to_contain_text(f"threadIdx.x = {factor}")
            expect(panel(explorer, "Block")).to_contain_text(f"{factor} × 8 threads")
            expect(loop_row(explorer, "j_0").locator(".kv-extent")).to_have_attribute(
                "data-ahead", str(-(-1000 // factor))
            )
    finally:
        os.kill(kernel, signal.SIGCONT)
    expect(panel(explorer, "Load of X")).to_contain_text("16 sectors")
    press(explorer, "Reset")
    expect(code(explorer)).to_contain_text("threadIdx.x = 32")
    expect(panel(explorer, "Block")).to_contain_text("32 × 8 threads")
    assert not problems

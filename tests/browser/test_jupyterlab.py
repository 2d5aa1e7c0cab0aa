"""Each interaction of the explorers, in JupyterLab. A console error or a request to the network fails the test."""

import re

import pytest
from lab import lab_server, notebook_page, write_notebook
from playwright.sync_api import expect
from pointing import (
    TRANSPOSE,
    choose,
    code,
    drag_to_the_left_end,
    knob,
    loop_row,
    panel,
    pick,
    point_at,
    press,
    reset_if_edited,
    type_factor,
    type_into,
    wait_for_pictures,
)

import kernelviz as kv

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=missing()>"
CELLS = {
    "transpose": TRANSPOSE,
    "bare": """A, k = kv.placeholder((64, 64), name="A"), kv.reduce_axis(64, name="k")
kv.explore(kv.compute((64, 64), lambda i, j: A[i, j] + 1, name="B"))""",
    "row sum": """S = kv.compute((64,), lambda i: kv.sum(A[i, k], axis=k), name="S")
rows = kv.Schedule(S).split("i", 4).split("k", 32).bind("i_0", "blockIdx.x")
kv.explore(rows.bind("i_1", "threadIdx.y").bind("k_1", "threadIdx.x"))""",
    "ladder": """import numpy as np
kv.explore(lambda step: kv.examples.transpose(step, 64, 64, 32, 8), step=["naive", "shared", "padded"])""",
    "source": """%%kernelviz grid=2 block=64 x=np.ones(128, np.float32) n=64 name="reverse<0>" defines={"NOTE": 0}
#define SYNC 0
template <int SHIFT> __global__ void reverse(float* x, int n) {
  __shared__ float staged[64];"""
    + f"\n  // {MARKUP}, and so long that the finding starts out of sight" * 60
    + """
  staged[threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x] + NOTE;
  if (SYNC) __syncthreads();
  if (threadIdx.x < n) x[blockIdx.x * 64 + threadIdx.x] = staged[63 - threadIdx.x] + SHIFT;
}""",
    "shuffle": "kv.shuffle_explorer()",
    "markup": f"""M = kv.placeholder((8,), name={MARKUP!r})
first = kv.compute((8,), lambda i: M[i], name={MARKUP + "2"!r})
kv.explore(kv.compute((8,), lambda i: first[i], name="out"))""",
    "error": f"kv.explore(lambda: int({MARKUP!r}))",
    "huge": """n = 2**31 - 1
V = kv.placeholder((n,), name="V")
kv.explore(kv.Schedule(kv.compute((n,), lambda i: V[i], name="W")).bind("i", "blockIdx.x"))""",
}


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    write_notebook(folder / "all.ipynb", CELLS.values())
    with lab_server(folder) as url, notebook_page(browser, url, "all.ipynb") as (page, problems):
        expect(page.locator(".kv-explorer")).to_have_count(len(CELLS))
        yield page, problems


@pytest.fixture
def explorer_of(opened):
    """The explorer of a cell, as it opened."""
    page, problems = opened

    def find(name):
        explorer = page.locator(".kv-explorer").nth(list(CELLS).index(name))
        reset_if_edited(explorer)
        if code(explorer).count():
            code(explorer).press("Escape")
            wait_for_pictures(explorer)
        return explorer

    yield find
    seen, problems[:] = list(problems), []
    assert not seen
    expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)


def test_sliders_boxes_and_dropdowns(explorer_of):
    explorer = explorer_of("transpose")
    expect(code(explorer).locator(".kv-wasteful")).to_have_text("X: 32 sectors")
    drag_to_the_left_end(explorer, "j_1", lambda: expect(code(explorer)).to_contain_text("blockIdx.x = 1000"))
    expect(loop_row(explorer, "j_1").locator("input")).to_have_value("1")
    expect(code(explorer).locator(".kv-wasteful")).to_have_text("T: 8 sectors")
    expect(panel(explorer, "Store of T")).to_contain_text("8 sectors, where 1 would do")
    expect(code(explorer).locator(".kv-changed", has_text="blockIdx.x = 1000")).to_have_count(1)

    type_factor(explorer, "j_1", 13)
    expect(code(explorer)).to_contain_text("// [thread_extent] threadIdx.x = 13")
    loop_row(explorer, "i_1").locator("select").select_option(label="threadIdx.x")
    expect(code(explorer)).to_contain_text("// [thread_extent] threadIdx.y = 13")
    expect(loop_row(explorer, "j_1").locator("option:checked")).to_have_text("threadIdx.y")

    type_factor(explorer, "i_1", 3000)  # past the slider's last stop
    expect(explorer.locator(".kv-controls .kv-bad")).to_contain_text("3000")
    handle = loop_row(explorer, "i_1").locator(".noUi-handle")
    expect(handle).to_have_attribute("aria-valuenow", handle.get_attribute("aria-valuemax"))
    expect(explorer.locator(".kv-stale-mark")).to_be_visible()
    expect(code(explorer)).to_contain_text("__launch_bounds__(104)")
    press(explorer, "Undo")
    expect(explorer.locator(".kv-bad")).to_have_count(0)
    expect(explorer.locator(".kv-stale-mark")).to_be_hidden()


def test_a_schedule_is_built_by_clicks(explorer_of, tmp_path):
    explorer = explorer_of("bare")
    press(explorer, "i")
    pick(explorer, "edit Move in")
    expect(code(explorer).locator(".kv-line").nth(1)).to_contain_text("for (int j")
    pick(explorer, "edit Move out")
    expect(code(explorer).locator(".kv-line").nth(1)).to_contain_text("for (int i")
    pick(explorer, "edit Fuse")
    expect(code(explorer)).to_contain_text("i_j < 4096")
    pick(explorer, "edit Split")
    type_factor(explorer, "i_j_1", 4)
    expect(code(explorer)).to_contain_text("i_j_1 < 4;")
    pick(explorer, "edit Unroll")
    expect(code(explorer)).to_contain_text("#pragma unroll")
    refused = explorer.locator("[data-pick='edit Vectorise']")
    expect(refused).to_have_attribute("aria-disabled", "true")
    refused.click(force=True)
    expect(explorer.locator(".kv-unsure")).to_contain_text("already marked for unrolling")
    pick(explorer, "edit Unroll")
    pick(explorer, "edit Vectorise")
    expect(code(explorer)).to_contain_text("float4")
    loop_row(explorer, "i_j_0").locator("select").select_option(label="threadIdx.x")
    press(explorer, "i_j_0")
    expect(explorer.locator("[data-pick='edit Unroll']")).to_have_attribute("title", re.compile("bound to"))
    pick(explorer, "edit cache A in shared")
    expect(code(explorer)).to_contain_text("__shared__")
    press(explorer, "Undo")
    expect(code(explorer)).not_to_contain_text("__shared__")
    press(explorer, "Redo")
    expect(code(explorer)).to_contain_text("__shared__")

    pick(explorer, "copy")
    expect(explorer.get_by_text("Copied")).to_be_visible()
    namespace = {}
    exec(explorer.page.evaluate("navigator.clipboard.readText()"), namespace)
    with explorer.page.expect_download() as download:
        pick(explorer, "save")
    download.value.save_as(path := tmp_path / download.value.suggested_filename)
    assert path.name == "B_kernel.cu" and namespace["schedule"].build().source in path.read_text()
    assert kv.load(path).block == (1024, 1, 1)
    press(explorer, "Reset")
    expect(explorer.locator(".kv-loop-name")).to_have_text(["i", "j"])


def test_loops_threads_elements_and_lines_are_linked(explorer_of):
    explorer, tooltip = explorer_of("transpose"), ".kv-tooltip:visible"
    press(explorer, "i_1")
    expect(code(explorer).locator(".kv-lit")).to_have_text([re.compile("threadIdx.y = 8"), re.compile("const int i")])
    expect(panel(explorer, "Block").locator(".kv-strong-text")).to_have_text("threadIdx.y ↓")

    choose(explorer, "block 3999")
    expect(panel(explorer, "Block")).to_contain_text("32 × 8 threads in 8 warps; 192 idle")
    point_at(explorer, "thread 255")
    expect(explorer.locator(tooltip)).to_have_text("thread (31, 7): warp 7, lane 31; idle")
    expect(panel(explorer, "X, read")).to_contain_text("the block reads 64 elements")
    choose(explorer, "warp 2")
    expect(panel(explorer, "T, written")).to_contain_text("warp 2 writes 8 elements")
    expect(panel(explorer, "Load of X")).to_contain_text("Warp 2 of block (31, 124)")
    choose(explorer, "thread 33")
    expect(panel(explorer, "X, read")).to_contain_text("thread (1, 1) reads 1 element")

    place = point_at(explorer, "element X 995997")
    expect(explorer.locator(tooltip)).to_have_text("X[995, 997]: thread (3, 5), warp 5")
    expect(panel(explorer, "Block").locator(".kv-pointed")).to_have_attribute("d", re.compile("^M"))
    explorer.page.mouse.click(*place)
    expect(panel(explorer, "T, written")).to_contain_text("thread (3, 5) writes 1 element")

    pick(explorer, "line 7")
    expect(panel(explorer, "Line 7")).to_contain_text("makes no request")
    expect(explorer.locator(".kv-lit-loop .kv-loop-name")).to_have_text(["j_0", "j_1"])
    code(explorer).locator(".kv-wasteful").click()
    expect(panel(explorer, "Load of X")).to_contain_text("Line 9, load of X in this block: 8 requests, 64 sectors.")
    choose(explorer, "block 0")


def test_the_explorer_works_with_the_keyboard_alone(explorer_of):
    explorer = explorer_of("transpose")
    keys = explorer.page.keyboard
    loop_row(explorer, "j_1").locator(".kv-loop-name").focus()
    keys.press("Space")
    expect(code(explorer).locator(".kv-lit")).to_have_count(2)
    keys.press("Tab")
    keys.press("ArrowLeft")
    expect(code(explorer)).to_contain_text("threadIdx.x = 24")
    keys.press("ArrowDown")
    expect(code(explorer)).to_contain_text("threadIdx.x = 20")
    explorer.locator("[data-pick='edit Move out']").focus()
    keys.press("Enter")
    expect(explorer.locator(".kv-loop-name")).to_have_text(["i_0", "j_0", "j_1", "i_1"])

    wait_for_pictures(explorer)
    code(explorer).focus()
    for line in ("1", "2"):
        keys.press("ArrowDown")
        expect(code(explorer).locator("[aria-selected=true] .kv-line-number")).to_have_text(line)
    keys.press("Tab")
    keys.press("Tab")
    for key in ("ArrowRight", "ArrowRight", "ArrowDown"):
        keys.press(key)
    expect(explorer.locator(".kv-tooltip:visible")).to_contain_text("thread (1, 1)")
    keys.press("Enter")
    expect(panel(explorer, "X, read")).to_contain_text("thread (1, 1) reads")
    keys.press("Escape")
    expect(panel(explorer, "X, read")).to_contain_text("the block reads")


@pytest.mark.nvrtc
def test_limits_and_occupancy_on_a_selected_gpu(explorer_of):
    explorer = explorer_of("transpose")
    pick(explorer, "tab limits")
    knob(explorer, "GPU").locator("select").select_option(label="RTX 4090")
    type_factor(explorer, "i_1", 32)
    expect(panel(explorer, "Occupancy")).to_contain_text("Occupancy on RTX 4090: 67%, limited by warps")
    expect(panel(explorer, "Launch limits")).to_contain_text("1,024 of 1,024")
    pick(explorer, "tab memory")


def test_the_largest_grid(explorer_of):
    explorer = explorer_of("huge")
    assert panel(explorer, "Grid").locator(".kv-picture > svg").evaluate("(picture) => picture.targets().length") < 100
    choose(explorer, f"block {2**31 - 2}")
    expect(panel(explorer, "Block")).to_contain_text("Block 2147483646")


def test_shuffles_step_and_play(explorer_of):
    explorer = explorer_of("row sum")
    shuffles, current = panel(explorer, "Shuffles"), code(explorer).locator("[aria-selected=true]")
    expect(shuffles).to_contain_text("down 16")
    type_factor(explorer, "k_1", 8)
    expect(shuffles).to_contain_text("down 4, width 8")
    pick(explorer, "step next")
    expect(current).to_contain_text("acc, 4, 8)")
    pick(explorer, "play")
    expect(current).to_contain_text("acc, 1, 8)")
    expect(explorer.locator("[data-pick=play]")).to_have_text("Play")
    pick(explorer, "step previous")
    expect(shuffles.locator(".kv-strong-text:visible")).to_contain_text("step 1")
    knob(explorer, "shuffles").locator("select").select_option(label="whole warp")
    expect(code(explorer)).to_contain_text("acc, 4);")
    type_factor(explorer, "k_1", 16)
    expect(shuffles).to_contain_text("down 8")
    choose(explorer, "warp 1")
    expect(shuffles).to_contain_text(re.compile(r"warp 1 of block 0.*S\[2\]S\[3\]"))
    press(explorer, "Run")
    expect(explorer.locator(".kv-good")).to_contain_text(re.compile("Matches NumPy.*(nothing was timed| ms on )", re.S))


def test_copied_python_has_the_gpu_and_the_shuffle_form(explorer_of):
    explorer = explorer_of("row sum")
    type_factor(explorer, "k_1", 8)
    knob(explorer, "GPU").locator("select").select_option(label="H100")
    knob(explorer, "shuffles").locator("select").select_option(label="whole warp")
    expect(code(explorer)).to_contain_text("acc, 4);")
    pick(explorer, "copy")
    expect(explorer.get_by_text("Copied")).to_be_visible()
    *steps, shown = explorer.page.evaluate("navigator.clipboard.readText()").splitlines()
    namespace = {}
    exec("\n".join(steps), namespace)
    kernel = eval(shown, namespace)
    assert kernel.source.splitlines() == code(explorer).locator(".kv-line-text").all_text_contents()
    assert kernel.call.program.device.name == "H100"


def test_the_shuffle_explorer(explorer_of):
    explorer = explorer_of("shuffle")
    narrow, whole = panel(explorer, "Narrow form"), panel(explorer, "Whole-warp form")
    assert narrow.bounding_box()["y"] == whole.bounding_box()["y"]
    knob(explorer, "mode").locator("select").select_option(label="__shfl_up_sync")
    knob(explorer, "width").locator("select").select_option(label="16")
    knob(explorer, "operand").locator(".noUi-handle").press("ArrowRight")
    choose(explorer, "lane 4")
    expect(narrow).to_contain_text("v = __shfl_up_sync(0xffffffef, v, 3, 16);")
    expect(whole).to_contain_text("int source = lane % 16 >= 3 ? lane - 3 : lane;")
    expect(narrow.locator(".kv-label", has_text="?")).to_have_count(1)
    expect(knob(explorer, "mask").locator("input")).to_have_value("0xffffffef")


def test_pin_compare_and_sweep(explorer_of):
    explorer = explorer_of("ladder")
    press(explorer, "Pin")
    knob(explorer, "step").locator("select").select_option(label="padded")
    expect(explorer.locator(".kv-prose")).to_contain_text("Kernel A asks global memory for 4.5× as many sectors")
    expect(panel(explorer, "Code")).to_contain_text("__syncthreads")
    pick(explorer, "tab times")
    pick(explorer, "sweep step")
    expect(panel(explorer, "Bank conflicts")).to_contain_text("3,968")
    expect(explorer.get_by_role("button", name="Stop")).to_be_disabled()
    choose(explorer, "point 1")
    expect(knob(explorer, "step").locator("option:checked")).to_have_text("shared")
    explorer.locator(".kv-outline .kv-line", has_text="threadIdx.x").click()
    expect(code(explorer).locator(".kv-lit").first).to_contain_text("threadIdx.x = 32")


@pytest.mark.nvrtc
def test_cuda_source_has_its_findings_marked_and_its_own_controls(explorer_of):
    explorer = explorer_of("source")
    note = explorer.locator(".kv-note", has_text=re.compile("^race: .*staged"))
    expect(explorer.locator(".kv-faulty .kv-line-number")).to_have_text(["65", "67"])
    expect(note).to_be_in_viewport()
    expect(panel(explorer, "Block").locator(".kv-picture .kv-mark-alert")).to_be_visible()
    note.click()
    expect(panel(explorer, "x, written")).to_contain_text(re.compile(r"thread \d+ writes 1 element"))
    press(explorer, "Run")
    expect(explorer.locator(".kv-bad").last).to_contain_text(re.compile("race at line 67.*Nothing was timed"))

    type_into(knob(explorer, "SYNC").locator("input"), 1)
    expect(explorer.locator(".kv-controls")).to_contain_text("no findings")
    type_into(knob(explorer, "SHIFT").locator("input"), 5)
    type_into(knob(explorer, "gridDim x y z").locator("input").first, 1)
    expect(explorer.locator(".kv-launches")).to_have_text("reverse<5><<<(1, 1, 1), (64, 1, 1)>>>")
    type_into(knob(explorer, "n").locator("input"), 10)
    code(explorer).press("Escape")
    expect(panel(explorer, "x, written")).to_contain_text("the block writes 10 elements")


@pytest.mark.nvrtc
def test_markup_in_a_name_is_shown_as_text(explorer_of):
    named = explorer_of("markup")
    pick(named, "launch 0")
    expect(named.locator(".kv-loop-name").first).to_have_text(f"{MARKUP}2.i")
    expect(named.locator(".kv-title", has_text=f"{MARKUP}, read")).to_be_visible()
    expect(named.locator(".kv-formula").first).to_contain_text(MARKUP)
    pick(named, "show python")
    expect(code(named)).to_contain_text(MARKUP)
    expect(explorer_of("error").locator(".kv-bad")).to_contain_text(MARKUP)
    source = explorer_of("source")
    expect(code(source)).to_contain_text(MARKUP)
    type_into(knob(source, "SHIFT").locator("input"), 2**40)  # the compiler's message quotes the template's brackets
    expect(source.locator(".kv-bad").first).to_contain_text("does not compile")
    expect(named.page.locator(".kv-explorer img")).to_have_count(0)


def test_running_a_cell_again_leaves_nothing_in_the_kernel_or_the_page(opened, explorer_of):
    page, _ = opened
    cell, tools = page.locator(".jp-CodeCell").last, page.context.new_cdp_session(page)
    cell.locator(".cm-content").fill(
        "import ipywidgets\ndisplay(kv.explore(tiled))\nlen(ipywidgets.widgets.widget._instances)"
    )
    widgets, nodes = [], []
    for factor in (2, 4, 8, 16):
        prompt = cell.locator(".jp-InputPrompt").inner_text()
        cell.locator(".cm-content").press("Control+Enter")
        expect(cell.locator(".jp-InputPrompt")).not_to_have_text(re.compile(f"{re.escape(prompt)}|\\*"))
        widgets.append(int(cell.locator(".jp-OutputArea-output").last.inner_text()))
        expect(code(cell)).to_contain_text("threadIdx.x = 32")
        wait_for_pictures(cell)
        tools.send("HeapProfiler.collectGarbage")
        nodes.append(tools.send("Memory.getDOMCounters")["nodes"])
        type_factor(cell, "j_1", factor)
        expect(code(cell)).to_contain_text(f"threadIdx.x = {factor}")
    assert len(set(widgets)) == 1
    assert nodes[-1] - nodes[1] < 300
    type_factor(explorer_of("transpose"), "j_1", 16)  # another cell's explorer still works
    expect(code(page.locator(".kv-explorer").first)).to_contain_text("threadIdx.x = 16")

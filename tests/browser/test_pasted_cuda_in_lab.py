"""Pasted CUDA and scripts in JupyterLab, as a student meets them."""

import re

import pytest
from lab import lab_server, notebook_page, write_notebook
from playwright.sync_api import expect
from pointing import choose, code, knob, panel, pick, press, reset_if_edited, type_into, wait_for_pictures

pytestmark = [pytest.mark.browser, pytest.mark.nvrtc]

PRODUCT = """#define TILE_WIDTH 16
__global__ void matmul(float* A, float* B, float* C, int N) {
  __shared__ float As[TILE_WIDTH][TILE_WIDTH], Bs[TILE_WIDTH][TILE_WIDTH];
  int tx = threadIdx.x, ty = threadIdx.y;
  int row = blockIdx.y * TILE_WIDTH + ty, col = blockIdx.x * TILE_WIDTH + tx;
  float sum = 0;
  for (int t = 0; t < N / TILE_WIDTH; ++t) {
    As[ty][tx] = A[row * N + t * TILE_WIDTH + tx];
    Bs[ty][tx] = B[(t * TILE_WIDTH + ty) * N + col];
    __syncthreads();
    for (int k = 0; k < TILE_WIDTH; ++k) sum += As[ty][k] * Bs[k][tx];
    __syncthreads();
  }
  C[row * N + col] = sum;
}"""
ADD = """__global__ void add(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] + 1;
}"""
SETUP = """import numpy as np
import kernelviz as kv
A, B = np.random.default_rng(0).random((2, 64 * 64), np.float32)
C = np.zeros_like(A)"""
CELLS = {
    "product": "%%kernelviz product grid=(4, 4) block=(16, 16) A=A B=B C=C N=64 "
    f"reference=lambda A, B, N: A.reshape(N, N) @ B.reshape(N, N)\n{PRODUCT}",
    "wrong": f"%%kernelviz grid=9 block=32 x=A[:100] y=C[:100] n=100 reference=lambda x: x - 1\n{ADD}",
    "no reference": f"%%kernelviz grid=16 block=256 x=A y=C n=4096\n{ADD}",
    "no arguments": f"%%kernelviz grid=4 block=32\n{ADD}",
    "hello": r"""%%kernelviz grid=2 block=8
__global__ void hello() {
  if (threadIdx.x < 3) printf("<b>thread</b> %d of block %d\n", threadIdx.x, blockIdx.x);
}""",
    "script": """# The comment and the blank line put Python's numbers out of step with the CUDA's.

@kv.script
def mirror(X: kv.array((8, 64)), Y: kv.array((8, 64))):
    for thread in kv.thread_binding(64, "threadIdx.x"):
        kept = kv.shared(64)
        for row in range(8):
            kept[thread] = X[row, thread]
            kv.syncthreads()
            Y[row, thread] = kept[thread] + kept[63 - thread]
        low, high = X[0, thread], X[1, thread]
        if thread == 0:
            print("the ends:", low, high)

kv.explore(mirror)""",
    "slow": """import threading
from kernelviz.sim.machine.pace import report_progress

def make(n):
    while n == 3 and threading.current_thread() is not threading.main_thread():
        report_progress(0)  # until the sweep is stopped
    return kv.examples.vector_add(n)

kv.explore(make, n=[1, 2, 3])""",
}


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    write_notebook(folder / "pasted.ipynb", [SETUP, *CELLS.values()])
    with lab_server(folder) as url, notebook_page(browser, url, "pasted.ipynb") as (page, problems):
        expect(page.locator(".kv-explorer")).to_have_count(len(CELLS))
        yield page, problems


@pytest.fixture
def explorer_of(opened):
    page, problems = opened

    def find(name):
        explorer = page.locator(".kv-explorer").nth(list(CELLS).index(name))
        reset_if_edited(explorer)
        code(explorer).press("Escape")
        wait_for_pictures(explorer)
        return explorer

    yield find
    assert not problems


def test_values_are_checked_without_run(explorer_of):
    expect(explorer_of("product").locator(".kv-good")).to_contain_text("Matches NumPy on the simulator: 16 of 16")
    wrong = explorer_of("wrong")
    expect(wrong.locator(".kv-bad")).to_contain_text("Wrong values: y differs from NumPy in 100 of 100")
    expect(wrong).not_to_contain_text("no findings")


def test_output_is_shown_as_text_and_its_threads_are_not_idle(explorer_of):
    hello = explorer_of("hello")
    lines = hello.locator(".kv-output .kv-line-text")
    expect(lines).to_have_text([f"<b>thread</b> {t} of block {b}" for b in range(2) for t in range(3)])
    expect(panel(hello, "Block")).to_contain_text("5 idle")
    lines.nth(4).click()
    expect(panel(hello, "Block 1")).to_be_visible()
    expect(hello.locator(".kv-output .kv-line.kv-lit")).to_contain_text("1 of block 1")
    expect(explorer_of("script").locator(".kv-output")).to_contain_text("the ends:")


def test_the_arrays_and_the_launch_follow_or_say_why_not(explorer_of):
    product = explorer_of("product")
    type_into(knob(product, "N").locator("input"), 96)
    expect(product.locator(".kv-good")).to_contain_text("36 of 36 blocks, 9,216 elements")
    type_into(knob(product, "TILE_WIDTH").locator("input"), 32)
    expect(product.locator(".kv-good")).to_contain_text("9 of 9 blocks, 9,216 elements")
    expect(knob(product, "blockDim x y z").locator("input").first).to_have_value("32")
    expect(product.locator(".kv-follows").first).to_contain_text("A, B, C and the grid")
    wrong = explorer_of("wrong")
    type_into(knob(wrong, "n").locator("input"), 50)
    expect(wrong.locator(".kv-knob + .kv-stays")).to_contain_text("The grid stays")


def test_flat_arrays_have_rows_and_the_selected_thread_stands_out(explorer_of):
    product = explorer_of("product")
    expect(panel(product, "B, read")).to_contain_text("index, 64 to a row (a guess)")
    choose(product, "thread 37")
    for title in ("A, read", "B, read", "C, written"):
        picture = panel(product, title).locator(".kv-picture")
        expect(picture.locator(".kv-mark-chosen")).to_be_visible()
        expect(picture.locator(".kv-mark-axis")).to_have_count(0)
        box = picture.locator(".kv-mark-chosen").bounding_box()
        assert min(box["width"], box["height"]) >= 8


def test_advice_is_a_whole_line_that_one_click_selects(explorer_of):
    bare = explorer_of("no arguments")
    bare.locator(".kv-to-copy").click()
    selected = bare.page.evaluate("getSelection().toString()").strip()
    assert re.fullmatch(r"%%kernelviz grid=4 block=32 x=np\.\S+ \S+ y=np\.zeros\S+ \S+ n=128", selected)
    unchecked = explorer_of("no reference")
    expect(unchecked.locator(".kv-advice")).to_contain_text("your C is unchanged")
    expect(unchecked.locator(".kv-to-copy")).to_have_text(
        [
            "%%kernelviz kernel grid=16 block=256 x=A y=C n=4096 reference=lambda x, n: ...",
            'result = kernel.simulate().arrays["y"]',
        ]
    )


def test_a_script_is_shown_in_its_own_lines(explorer_of):
    script = explorer_of("script")
    python = script.locator(".kv-python")
    expect(python.locator(".kv-faulty .kv-line-number")).to_have_text(["8", "10"])
    expect(python.locator(".kv-line-number").first).to_be_visible()
    expect(python.locator(".kv-note").first).to_contain_text("put kv.syncthreads() after Python line 10")
    assert python.locator(".kv-note").first.bounding_box()["width"] <= python.bounding_box()["width"]
    python.locator(".kv-line", has_text="low, high =").click()
    expect(code(script).locator(".kv-lit").filter(has_text=re.compile("(low|high) = "))).to_have_count(2)
    expect(script.locator(".kv-source .kv-keys")).to_contain_text("from Python line 11")


def test_the_next_edit_clears_the_stopped_message(explorer_of):
    slow = explorer_of("slow")
    pick(slow, "tab times")
    pick(slow, "sweep n")
    expect(slow).to_contain_text("Sweeping n")
    press(slow, "Stop")
    expect(slow).to_contain_text("Stopped.")
    knob(slow, "n").locator("select").select_option("2")
    expect(slow).not_to_contain_text("Stopped.")

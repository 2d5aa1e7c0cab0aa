"""Time how soon JupyterLab redraws the code and the grid after a slider moves, against `ipywidgets.interact`.

    pip install ".[dev,nvrtc]"
    python benchmarks/explorer.py

Then it counts what is left after 1,000 moves and 100 re-runs of the cell. It needs `chromium` on the PATH, and no GPU.
"""

import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import expect

sys.path.extend(str(Path(__file__).parents[1] / folder) for folder in ("tests/browser", "tests/support"))
from lab import chromium, lab_server, notebook_page, write_notebook

FACTORS = [8, 10, 11, 12, 16, 20, 24, 32]  # the slider's stops
ROUNDS = 3
MOVES = 1000
RERUNS = 100

SET_UP = """
import gc, io, json, timeit
import ipywidgets, psutil
from IPython.display import Image, display
from matplotlib.figure import Figure
import kernelviz as kv
from kernelviz.analysis import inspection
from kernelviz.scenes.drawing import draw
from kernelviz.scenes.linked import LinkedViews
from kernelviz.scenes.selection import Selection

def matmul(rows):
    A = kv.placeholder((1024, 1024), name="A")
    B = kv.placeholder((1024, 1024), name="B")
    k = kv.reduce_axis(1024, name="k")
    C = kv.compute((1024, 1024), lambda i, j: kv.sum(A[i, k] * B[k, j], axis=k), name="C")
    return (
        kv.Schedule(C).split("i", [None, rows, 4]).split("j", [None, 16, 4]).split("k", 8)
        .reorder("i_0", "j_0", "i_1", "j_1", "k_0", "k_1", "i_2", "j_2")
        .bind("i_0", "blockIdx.y").bind("j_0", "blockIdx.x").bind("i_1", "threadIdx.y").bind("j_1", "threadIdx.x")
        .cache_read("A", "shared", at="k_0").cache_read("B", "shared", at="k_0").cache_write("C", "local", at="j_1")
    )

def redraw(rows):
    kernel = matmul(rows).build()
    figure = draw(LinkedViews(kernel, Selection(), inspection.footprint(kernel.call, 0, 0)).launch_panels())
    figure.savefig(png := io.BytesIO(), format="png")
    display(kernel, Image(png.getvalue()))

def in_use():
    explorer.wait()
    gc.collect()
    return {
        "widgets": len(ipywidgets.widgets.widget._instances),
        "figures": sum(issubclass(type(thing), Figure) for thing in gc.get_objects()),
        "kernel MiB": round(psutil.Process().memory_info().rss / 2**20),
    }

def grid_ms(blocks):
    V = kv.placeholder((blocks * 32,), name="V")
    tiled = kv.Schedule(kv.compute(V.shape, lambda i: V[i], name="W")).split("i", 32)
    opened = kv.explore(tiled.bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x"))
    ends = iter([-1, 0] * 100)
    seconds = timeit.repeat(lambda: opened.select(block=next(ends)), number=1, repeat=200)
    opened.close()
    return round(1000 * sorted(seconds)[100], 2)
"""
CELLS = [
    SET_UP,
    f"_ = ipywidgets.interact(redraw, rows=ipywidgets.SelectionSlider(options={FACTORS}))",
    "explorer = kv.explore(matmul(8))\ndisplay(explorer)",
    "",
]

# Press an arrow key on the slider, and wait for the frame after the new code and the new picture are both in the page.
TIME_A_MOVE = """async (output, [key, rows]) => {
  const oldImage = output.querySelector("img")?.src;
  const isDrawn = () => {
    const image = output.querySelector("img");
    const block = output.querySelector(".kv-pictures")?.textContent.includes(`16 × ${rows} threads`);
    const hasPicture = block ?? (image?.complete && image.src !== oldImage);
    return hasPicture && output.querySelector(".kv-source, pre")?.textContent.includes(`threadIdx.y = ${rows}`);
  };
  const start = performance.now();
  await new Promise((done) => {
    const check = () => isDrawn() && (changes.disconnect(), output.removeEventListener("load", check, true), done());
    const changes = new MutationObserver(check);
    changes.observe(output, { childList: true, subtree: true });
    output.addEventListener("load", check, true);
    output.querySelector(".noUi-handle").dispatchEvent(new KeyboardEvent("keydown", { key, cancelable: true }));
  });
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""


def up_and_down(output, pause_seconds):
    """Move the slider through its stops and back, and return the milliseconds that each move took."""
    output.scroll_into_view_if_needed()
    moves = [*(("ArrowRight", rows) for rows in FACTORS[1:]), *(("ArrowLeft", rows) for rows in FACTORS[-2::-1])]
    times = []
    for move in moves:
        times.append(output.evaluate(TIME_A_MOVE, move))
        time.sleep(pause_seconds)
    return times


def run_cell(cell):
    prompt = cell.locator(".jp-InputPrompt")
    before = prompt.inner_text()
    cell.locator(".cm-content").press("Control+Enter")
    expect(prompt).not_to_have_text(re.compile(f"{re.escape(before)}|\\*"), timeout=300_000)


def ask(page, expression):
    cell = page.locator(".jp-CodeCell").last
    cell.locator(".cm-content").fill(f"print(json.dumps({expression}))")
    run_cell(cell)
    return json.loads(cell.locator(".jp-OutputArea-output").inner_text())


def in_use(page):
    found = ask(page, "in_use()")
    tools = page.context.new_cdp_session(page)
    tools.send("HeapProfiler.collectGarbage")
    return {**found, "page MiB": round(tools.send("Runtime.getHeapUsage")["usedSize"] / 2**20)}


def measure(page):
    peer = page.locator(".widget-interact")
    cell = page.locator(".jp-CodeCell").nth(2)
    ours = cell.locator(".kv-explorer")
    times = {"interact with matplotlib": [], "explorer, in a drag": [], "explorer, while it simulates": []}
    for _ in range(ROUNDS):
        ask(page, "explorer.wait()")
        for found, (output, pause) in zip(times.values(), ((peer, 0), (ours, 0), (ours, 0.4)), strict=True):
            found.extend(up_and_down(output, pause))
    slowest = statistics.median(times["interact with matplotlib"])
    for name, found in times.items():
        median = statistics.median(found)
        tail = statistics.quantiles(found, n=10)[-1]
        print(f"{name}: median {median:.0f} ms, 90% within {tail:.0f} ms, {slowest / median:.1f}x, {len(found)} moves")
    print("ms to redraw for another block:", ask(page, "{blocks: grid_ms(blocks) for blocks in (16, 2**31 - 1)}"))

    print("before:", in_use(page))
    for _ in range(-(-MOVES // (2 * len(FACTORS) - 2))):
        up_and_down(ours, 0)
    print(f"after {MOVES:,} moves:", in_use(page))
    for number in range(1, RERUNS + 1):
        run_cell(cell)
        if number in (10, RERUNS // 2, RERUNS):
            print(f"after {number} re-runs:", in_use(page))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, lab_server(Path(folder)) as url, chromium() as browser:
        write_notebook(Path(folder) / "slider.ipynb", CELLS)
        with notebook_page(browser, url, "slider.ipynb", height=1000) as (page, problems):
            measure(page)
        sys.exit("\n".join(problems) or None)

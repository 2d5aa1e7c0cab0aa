"""A learner works through each tutorial in JupyterLab, does what its prose says, and then runs its checks again."""

import re
import shutil
from urllib.parse import urlsplit

import nbformat
import pytest
from lab import KERNEL_IS_IDLE, ROOT, lab_server
from playwright.sync_api import expect
from pointing import choose, code, knob, loop_row, panel, pick, press, type_factor, type_into, wait_for_pictures

pytestmark = pytest.mark.browser

TUTORIALS = sorted((ROOT / "notebooks").glob("[0-9]*.ipynb"))
ERRORS = "[data-mime-type='application/vnd.jupyter.stderr'], [data-mime-type='application/vnd.jupyter.error']"
FOCUS = """(cell) => {
  cell.querySelector(".cm-content").focus();
  return cell.querySelector(".jp-InputPrompt").textContent;
}"""
HAS_RUN = r"""([cell, before]) => {
  const prompt = cell.querySelector(".jp-InputPrompt").textContent;
  return prompt !== before && /\d/.test(prompt);
}"""
IS_CLOSED_OR_ASKS = "!document.querySelector('.jp-NotebookPanel') || document.querySelector('.jp-Dialog')"


def factor(name, value):
    return lambda explorer: type_factor(explorer, name, value)


def bind(name, axis):
    return lambda explorer: loop_row(explorer, name).locator("select").select_option(label=axis)


def option(label):
    """Choose an option in whichever dropdown has it: a knob's, the GPU's or a cached copy's."""

    def act(explorer):
        entry = explorer.page.locator("option", has_text=re.compile(rf"^{label.replace(' ', '.')}$"))
        explorer.locator("select").filter(has=entry).select_option(label=label)

    return act


def scalar(name, value):
    return lambda explorer: type_into(knob(explorer, name).locator("input, .widget-readout").last, value)


def click(what):
    return lambda explorer: choose(explorer, what)


def link(what):
    return lambda explorer: pick(explorer, what)


def button(name):
    return lambda explorer: press(explorer, name)


def sees(text):
    def act(explorer):
        # `expect` would look ever less often, and there are many of these.
        has_text = r"([node, text]) => node.textContent.replace(/\s/g, ' ').includes(text)"
        explorer.page.wait_for_function(has_text, arg=[explorer.element_handle(), text], polling=30)

    return act


def settled_on(text):
    """Wait for a text, and then for the pictures to stop moving, so that one can be clicked."""

    def act(explorer):
        sees(text)(explorer)
        wait_for_pictures(explorer)

    return act


def block_0_has_every_64th(explorer):
    expect(panel(explorer, "Block 0")).to_be_visible()
    explorer.page.wait_for_function(
        """(picture) => [...picture.querySelectorAll(".kv-picture > svg")].some((svg) =>
          [0, 64, 128].every((n) => svg.targets().some((one) => one.tip.startsWith(`Y[${n}]: thread`))))""",
        arg=explorer.element_handle(),
    )


def ends_playing(explorer):
    expect(code(explorer).locator("[aria-selected=true]")).to_contain_text("__shfl")


# For each tutorial: words of its prose, and what the learner then does and sees in the explorer above them.
STEPS = {
    1: {
        "Click block 1 in the grid, then thread 44": [
            settled_on("Y, written"),
            click("block 1"),
            settled_on("Block 1"),
            click("thread 44"),
            sees("thread 44 writes 1 element"),
        ],
        "the slider of `i_1` to 64": [factor("i_1", 64), settled_on("16 blocks"), click("block 15"), sees("24 idle")],
        "the dropdown of `i_1` to `blockIdx.x`": [bind("i_1", "blockIdx.x"), settled_on("64 blocks")],
        "which is now block 63. Click block 0": [sees("Block 63"), click("block 0"), block_0_has_every_64th],
        "Click a loop's name in the explorer": [button("i_1"), link("edit Split"), sees("i_1_1")],
    },
    2: {
        "Click a warp's number": [settled_on("brighter, written"), click("warp 1"), sees("warp 1 writes 32 elements")],
        "`j_1` to 8": [factor("j_1", 8), sees("8 × 8 threads")],
        "both factors to 10": [factor("i_1", 10), sees("8 × 10 threads"), factor("j_1", 10), sees("10 × 10 threads")],
        "`j_1` back to 32, and try `i_1` at 1, 8 and 24": [
            factor("j_1", 32),
            sees("32 × 10 threads"),
            link("tab limits"),
            factor("i_1", 1),
            sees("Occupancy on T4: 50%"),
            factor("i_1", 8),
            sees("Occupancy on T4: 100%"),
            factor("i_1", 24),
            sees("Occupancy on T4: 75%"),
            sees("This grid has only 20"),
        ],
    },
    3: {
        "`i_1` to 64": [factor("i_1", 64), sees("2048 threads")],
        "the binding of `i_0` to `blockIdx.x`": [bind("i_0", "blockIdx.x"), sees("blockIdx.x = (rows + 7) / 8")],
    },
    4: {
        "the stride, and **look**": [option("8"), sees("32 sectors, where 4 would do")],
        "the binding of `i_1` to `threadIdx.x`": [bind("i_1", "threadIdx.x"), sees("T: 32 sectors")],
        "press **Pin**": [button("Pin"), sees("Unpin"), button("j_0"), link("edit cache X in shared"), sees("pad 0")],
        "at the Memory tab again": [link("tab memory"), sees("32 wavefronts, where 1 would do")],
        "`pad`, in the row of `X_shared`": [option("pad 2"), sees("2 wavefronts, where 1 would do")],
        "The Compare tab now": [link("tab compare"), sees("Kernel A asks global memory")],
    },
    5: {
        "click thread 3, then thread 40": [
            settled_on("Y, written"),
            click("thread 3"),
            settled_on("thread 3 reads 2 elements"),
            click("thread 40"),
            link("tab shared tiles"),
            sees("thread 40 reads 9 elements"),
        ],
        "**Change** `i_1`": [factor("i_1", 256), sees("X_shared[264]")],
        "`vector` to 4": [option("vector 4"), sees("float4")],
    },
    6: {
        "the mode to xor": [option("__shfl_xor_sync"), scalar("operand", 1), sees("__shfl_xor_sync(0xffffffff, v, 1)")],
        "the mode to `__shfl_sync`": [
            option("__shfl_sync"),
            option("8"),
            scalar("operand", 3),
            sees("__shfl_sync(0xffffffff, v, 3, 8)"),
        ],
        "clicking lane 3 in the mask": [click("lane 3"), sees("Mask 0xfffffff7")],
        "press **Play**": [link("play"), ends_playing],
        "**Change** the knob": [option("8"), sees("3 shuffles")],
    },
    7: {
        "press **Play**": [link("play"), ends_playing],
        "`k_1` to 8": [factor("k_1", 8), sees("down 4, width 8")],
        "`k_1` to 128": [factor("k_1", 128), sees("__shared__")],
    },
    8: {
        "the step to `coalesced`": [option("coalesced"), sees("B: 4 sectors")],
        "at the Shared tiles tab": [option("shared"), link("tab shared tiles"), sees("A_shared, written")],
        "Click a thread": [
            option("register tile"),
            settled_on("C_local"),
            click("thread 17"),
            sees("writes 64 elements"),
        ],
        "the step to `mma`": [option("mma"), link("tab lanes"), sees("Lane 17's registers")],
        "the GPU in the toolbar to T4": [option("T4"), sees("compute capability 8.0")],
        "the step to the last rung": [option("pipelined mma"), link("tab copies"), sees("Asynchronous copies")],
    },
    9: {
        "the knob to `warp`, then to `block`": [
            option("warp"),
            sees("__syncwarp"),
            option("block"),
            sees("__syncthreads();"),
        ]
    },
    10: {
        "`pitch` to 33": [scalar("pitch", 33), sees("nothing extra")],
        "If 33 is good, is 34 harmless?": [scalar("pitch", 34), sees("out-of-bounds")],
    },
    11: {"The sectors differ by a factor of six and a half": [link("tab compare"), sees("faster than kernel A")]},
}
# What the prose asks of a cell's text: the words, then what is replaced in that cell, and by what.
EDITS = {"Try taking the guard away": ("if (i + 1 < n) ", "")}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorials")
    shutil.copytree(ROOT / "notebooks", folder, dirs_exist_ok=True)
    for path in TUTORIALS:
        notebook = nbformat.read(path, 4)
        for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
            cell.update(outputs=[], execution_count=None)  # so that a number shows that the cell has run
        nbformat.write(notebook, folder / path.name)
    with lab_server(folder) as url:
        yield urlsplit(url)


@pytest.fixture(scope="module")
def lab(browser, served):
    """One page for all, since JupyterLab takes longer to load than a tutorial does to run."""
    context = browser.new_context(viewport={"width": 1300, "height": 800}, reduced_motion="reduce")
    page = context.new_page()
    page.set_default_timeout(60_000)
    expect.set_options(timeout=60_000)
    page.goto(served._replace(path="/lab", query=f"{served.query}&reset").geturl())
    yield page
    context.close()


@pytest.fixture
def cells(lab, path):
    """The cells of a tutorial, opened from the file browser."""
    lab.locator(".jp-DirListing-item", has_text=path.name).dblclick()
    notebook = lab.locator(".jp-NotebookPanel:not(.lm-mod-hidden)")
    # A cell that is run before the kernel is ready is dropped.
    expect(lab.locator("#jp-main-statusbar")).to_contain_text(path.name)
    expect(notebook.locator(".jp-Toolbar-kernelName")).to_contain_text("Python 3")
    lab.locator(KERNEL_IS_IDLE["lab"]).wait_for(state="attached")
    yield notebook.locator(".jp-Cell")
    lab.locator(".lm-MenuBar-item", has_text="File").click()
    lab.locator(".lm-Menu [data-command='filemenu:close-and-cleanup']").click()
    while notebook.count():
        lab.locator(".jp-Dialog .jp-mod-warn").first.click()  # shut down, and discard the changes
        lab.wait_for_function(IS_CLOSED_OR_ASKS)


def run(cell, text=None):
    """Run a cell, and wait until it has a new number."""
    before = cell.evaluate(FOCUS)
    if text is not None:
        cell.locator(".cm-content").fill(text)
    cell.page.keyboard.press("Control+Enter")
    cell.page.wait_for_function(HAS_RUN, arg=[cell.element_handle(), before], polling=30)
    assert cell.locator(ERRORS).all_inner_texts() == []


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_a_learner_can_do_what_the_prose_says(path, cells):
    steps = dict(STEPS[int(path.name[:2])])
    sources = nbformat.read(path, 4).cells
    expect(cells).to_have_count(len(sources))
    explorer = edit = None
    checks = []
    for number, source in enumerate(sources):
        cell = cells.nth(number)
        if source.cell_type == "markdown":
            for words in [words for words in steps if words in source.source]:
                for act in steps.pop(words):
                    act(explorer)
            edit = next((change for words, change in EDITS.items() if words in source.source), None)
            continue
        run(cell)
        if edit:
            run(cell, source.source.replace(*edit))
            sees("out-of-bounds")(cell.locator(".kv-explorer"))
        if re.search(r"kv\.(explore|shuffle_explorer)\(", source.source):
            explorer = cell.locator(".kv-explorer")
        if "assert " in source.source:
            checks.append(cell)
    assert not steps, "The prose no longer says this."

    for cell in reversed(checks):
        run(cell)
    expect(cells.locator(ERRORS)).to_have_count(0)

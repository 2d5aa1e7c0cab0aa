"""What an explorer leaves behind, and what it does with users' text."""

import base64
import gc
import sys
import tracemalloc
import weakref

import ipywidgets
import pytest
from IPython.core.interactiveshell import InteractiveShell
from matplotlib.figure import Figure
from traitlets.config import Config
from view_helpers import click, listing, panels, row_sum, settled, transpose, widgets_in, words

import kernelviz as kv
from kernelviz.scenes.drawing import draw
from kernelviz.widgets.explorer import history

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
HOSTILE_NAMES = [
    "<img src=x onerror=alert(1)>",
    '"); raise SystemExit  # ',
    "'''; raise SystemExit; '''",
    "*/ #error injected /*",
    "ends in a backslash\\",
    "$\\nonsense$ `b` ${c}",
    "__import__('sys').exit()",
]


def registered():
    module = ipywidgets.widgets.widget
    return set(module._instances if hasattr(module, "_instances") else module.Widget.widgets)  # version 8, or 7


def figures():
    gc.collect()
    return sum(issubclass(type(thing), Figure) for thing in gc.get_objects())


@pytest.fixture
def shell():
    config = Config(HistoryManager={"enabled": False})
    made = InteractiveShell.instance(config=config, user_ns={"kv": kv, "row_sum": row_sum, "opened": []})
    yield made
    for explorer in made.user_ns["opened"]:
        explorer.close()
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("subject", [row_sum(), row_sum().build(), row_sum], ids=["schedule", "kernel", "function"])
def test_close_releases_every_widget(explore, subject):
    before = registered()
    explorer = explore(subject)
    assert registered() - before
    explorer.close()
    assert not registered() - before
    assert explorer.kernel.block == (32, 4, 1)


def test_close_leaves_the_users_own_widget(explore):
    slider = ipywidgets.IntSlider(8, min=1)
    explorer = explore(row_sum, threads=slider)
    explorer.close()
    slider.value = 16
    assert slider.model_id in registered() and explorer.kernel.block[0] == 8


def test_a_refused_call_leaves_no_widget():
    before = registered()
    with pytest.raises(kv.ArgumentError):
        kv.explore(row_sum, threads=[8, 16], rows=object())
    assert registered() == before


def test_edits_and_their_undoing_leave_no_widget(explore):
    explorer = explore(transpose())
    count = len(registered())
    for _ in range(3):
        explorer.edit("j_1", "split")
        explorer.edit("j_0", "cache X in shared")
        explorer.reset()
    assert len(registered()) == count


def test_moving_a_slider_leaks_no_widgets_figures_or_memory(explore, monkeypatch):
    monkeypatch.setattr(history, "_MAX_STATES", 20)
    explorer = explore(transpose(8, 8))

    def move(times):
        for number in range(times):
            explorer.controls["j_1"].value = (2, 3, 4, 5)[number % 4]
            if number % 50 == 49:
                explorer.wait()
        # CPython keeps the last few thousand attribute names that were looked up.
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        return len(registered()), figures(), tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first, second, third = move(100), move(100), move(100)  # the first fills the undo history
    finally:
        tracemalloc.stop()
    growths = second[2] - first[2], third[2] - second[2]
    assert first[:2] == second[:2] == third[:2] and max(growths) < 50_000
    # A leak shows in every hundred moves. One of Python's own tables may double in any one.
    assert min(growths) < 15_000


@pytest.mark.parametrize("call", ["kv.explore(row_sum())", "kv.shuffle_explorer()"])
@pytest.mark.parametrize("cell_id", ["a cell", None])
def test_running_a_cell_again_closes_what_it_opened(shell, cell_id, call):
    counts = set()
    for _ in range(3):
        shell.run_cell(f"opened += [{call}, {call}]", cell_id=cell_id).raise_error()
        counts.add(len(registered()))
    assert len(counts) == 1
    assert [explorer.comm is not None for explorer in shell.user_ns["opened"]] == [False] * 4 + [True] * 2


def test_running_a_cell_again_opens_no_comm_and_starts_afresh(shell):
    def run(text):
        shell.run_cell(f"opened.append({text})", cell_id="a").raise_error()
        return shell.user_ns["opened"][-1], registered() - before

    before = registered()
    first, comms = run("kv.explore(row_sum())")
    slider, slider_id = first.controls["k_1"], first.controls["k_1"].model_id
    slider.value = 16
    second, again = run("kv.explore(row_sum())")
    assert again == comms and second.controls["k_1"].model_id == slider_id
    slider.value = 4
    assert second.kernel.block == (32, 4, 1)
    second.controls["k_1"].comm.handle_msg({"content": {"data": {"method": "update", "state": {"index": 1}}}})
    assert (first.kernel.block, second.kernel.block) == ((16, 4, 1), (2, 4, 1))

    unused = second.controls["k_1"].comm
    _, fewer = run("kv.shuffle_explorer()")
    assert slider_id not in fewer and unused._closed


def test_a_layout_reaches_the_page_once_it_is_used(explore):
    before = registered()
    explorer = explore(row_sum())
    assert "layout" not in explorer.get_state()
    explorer.layout.width = "900px"
    assert explorer.get_state()["layout"] == f"IPY_MODEL_{explorer.layout.model_id}"
    explorer.close()
    assert registered() == before


def test_other_cells_keep_their_explorers(shell):
    cell = "opened.append(kv.explore(row_sum()))"
    for text, cell_id in ((cell, "a"), (cell, "b"), ("1", "a"), (cell, None), ("1", None), (cell, None)):
        shell.run_cell(text, cell_id=cell_id).raise_error()
    assert all(explorer.comm is not None for explorer in shell.user_ns["opened"])


def test_a_closed_explorer_holds_no_simulation_and_can_be_freed():
    explorer = settled(kv.explore(transpose()))
    study = weakref.ref(explorer._board.views.study)
    explorer.close()
    gc.collect()
    assert study() is None
    explorer = weakref.ref(explorer)
    gc.collect()
    assert explorer() is None


def test_a_saved_notebook_gets_the_code_and_a_picture(explore, shell):
    explorer = settled(explore(transpose()))
    bundle, _ = shell.display_formatter.format(explorer)
    assert bundle[WIDGET_VIEW]["model_id"] == explorer.model_id
    assert explorer.kernel.source.strip() in bundle["text/plain"]
    assert base64.b64decode(bundle["image/png"]).startswith(b"\x89PNG")
    # A viewer shows only one of the two, so the picture has the code in it.
    drawn = words(draw(*explorer._saved_picture().rows))
    assert all(
        part in drawn for part in ("[thread_extent] threadIdx.x = 32", "X, read", "32 sectors, where 4 would do")
    )


def test_in_a_kernel_the_picture_is_an_output_of_its_own_until_the_explorer_is_closed(explore, shell, monkeypatch):
    published = []
    monkeypatch.setattr(shell, "kernel", object(), raising=False)
    monkeypatch.setattr(shell.display_pub, "publish", lambda data, *_, **options: published.append((data, options)))
    explorer = explore(transpose())
    assert shell.display_formatter.format(explorer) == ({}, {})
    explorer.controls["j_1"].value = 13
    explorer.wait()
    (first, shown), (live, _), *_, (last, updated) = published
    assert WIDGET_VIEW in live and first["image/png"] != last["image/png"] and 'split("j", 13)' in last["text/plain"]
    assert updated == {**shown, "update": True}
    explorer.close()
    assert "threadIdx.x = 13" in shell.display_formatter.format(explorer)[0]["text/plain"]


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_a_tensors_name_is_never_run_as_markup_or_code(explore, name):
    A, k = kv.placeholder((4, 8), "float32", name=name), kv.reduce_axis(8, name="k")
    first = kv.compute((4,), lambda i: kv.sum(A[i, k], axis=k), name=name + "S")
    explorer = explore(kv.compute((4,), lambda i: first[i] + 1, name="out"))
    explorer.edit(None, "spread over threads")
    loop = next(loop for loop in explorer.schedule.loops if loop.endswith("k_0"))
    explorer.select(loop=loop)
    click(explorer, f"edit cache {name} in shared")
    assert explorer.error is None and len(explorer.kernel.source.split("__shared__")) == 2
    click(settled(explorer), f"element {name} 3")
    assert explorer.selection.element == (name, 3) and f"{name}S, written" in panels(explorer)

    markup = [widget.value for widget in widgets_in(explorer) if isinstance(widget, ipywidgets.HTML)]
    markup += [explorer.kernel._repr_html_(), explorer.schedule._repr_html_()]
    assert "<img" not in "".join(markup)
    assert explorer.figure("loops", "code", "tensors", "memory")._repr_png_()[0].startswith(b"\x89PNG")

    assert not set(explorer.kernel.source.replace("#pragma", "")) & set("#$`'\\")
    namespace = {}
    exec(listing(explorer)["python"], namespace)
    assert namespace["schedule"].build().source == explorer.kernel.source


def test_a_knobs_name_is_escaped(explore):
    explorer = explore(lambda **knobs: row_sum(), **{HOSTILE_NAMES[0]: [1, 2]})
    shown = [getattr(widget, "description", "") for widget in widgets_in(explorer)]
    shown += [widget.value for widget in widgets_in(explorer) if isinstance(widget, ipywidgets.HTML)]
    assert "&lt;img" in "".join(shown) and "<img" not in "".join(shown)

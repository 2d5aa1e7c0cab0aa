"""An explorer's edits, pin and runs are stored as data, and its cell offers them when it runs again."""

import json

import ipywidgets
import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
from view_helpers import click, drawn_buttons, listing, messages, panels, row_sum, settled, transpose, views

import kernelviz as kv
from kernelviz.gpu.timing import Timing
from kernelviz.widgets.explorer import history
from kernelviz.widgets.jupyter import work_file
from kernelviz.widgets.tabs import times

TRANSPOSE = "kv.explore(transpose())"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "kernelviz"


@pytest.fixture
def run(tmp_path):
    """A function that runs a cell, and returns its explorer."""
    names = {"kv": kv, "np": np, "ipywidgets": ipywidgets, "row_sum": row_sum, "transpose": transpose, "opened": []}
    config = Config(HistoryManager={"enabled": False})
    shell = InteractiveShell.instance(config=config, user_ns=names, ipython_dir=str(tmp_path))

    def run_cell(text=TRANSPOSE, cell_id="a"):
        shell.run_cell(f"opened.append({text})", cell_id=cell_id).raise_error()
        return names["opened"][-1]

    yield run_cell
    for explorer in names["opened"]:
        explorer.close()
    InteractiveShell.clear_instance()


def offer(explorer):
    return drawn_buttons(explorer).get("restore", {}).get("detail")


def restored(explorer):
    click(explorer, "restore")
    return explorer


def test_a_cell_opens_unedited_and_can_restore_each_edit(run):
    first = run()
    sources = [first.kernel.source]
    for edit in (
        lambda: setattr(first.controls["j_1"], "value", 13),
        lambda: first.edit("j_0", "cache X in shared"),
        lambda: setattr(first.controls["device"], "value", "H100"),
    ):
        edit()
        sources.append(first.kernel.source)
    assert offer(first) is None
    second = run()
    assert second.kernel.source == sources[0] and offer(second) == "3 edits"
    assert restored(second).controls["device"].value == "H100" and offer(second) is None
    for source in reversed(sources):
        assert second.kernel.source == source
        second.undo()


def test_work_that_was_not_brought_back_is_not_overwritten(run):
    run().controls["j_1"].value = 13
    run()
    run().controls["i_1"].value = 3
    explorer = restored(run())
    assert explorer.kernel.block == (32, 3, 1)
    explorer.undo()
    assert explorer.kernel.block == (13, 8, 1)


def test_the_pin_and_the_timed_runs_come_back(run, monkeypatch):
    timing = Timing("A stand-in", (1.0, 2.0, 3.0), checked=True)
    monkeypatch.setattr(times, "has_gpu", lambda: True)
    monkeypatch.setattr(times, "check_and_time", lambda *_, **__: timing)
    first = run()
    first.controls["j_1"].value = 16
    first.pin()
    first.run()
    settled(first).controls["j_1"].value = 8
    second = run()
    assert offer(second) == "2 edits, a pin, 1 timed run"
    assert restored(second)._board.compare.pinned.block == (16, 8, 1)
    assert second.runs.equals(first.runs) and second.status == ""
    second.undo()
    assert drawn_buttons(settled(second))["tab times"]["detail"] == "2 ms, recorded on A stand-in"
    assert offer(run()) == "1 edit, a pin, 1 timed run"


def test_a_restored_pin_is_compared_even_if_the_last_edit_does_not_build(run):
    first = run()
    first.pin()
    first.controls["j_1"].value = 2000
    second = restored(run())
    click(settled(second), "tab compare")
    assert "ValueError" not in second.error and "Side by side" in panels(settled(second))


def test_a_pin_of_the_opening_kernel_comes_back(run):
    run().pin()
    assert restored(run())._board.compare.pinned.block == (32, 8, 1)


@pytest.mark.parametrize(
    ("text", "cell_id", "is_offered"),
    [
        ("kv.explore(transpose(60, 80))", "a", True),
        (TRANSPOSE, "a new id, as in a notebook that stores none", True),
        ("kv.explore(transpose(60, 80))", "b", False),
        ("kv.explore(row_sum())", "a", False),
    ],
)
def test_work_belongs_to_its_cell(run, text, cell_id, is_offered):
    run().controls["j_1"].value = 13
    assert bool(offer(run(text, cell_id))) == is_offered


def test_each_explorer_of_a_cell_has_its_own_stored_work(run):
    text = f"({TRANSPOSE}.close(), {TRANSPOSE})[1]"
    run(text).controls["j_1"].value = 13
    assert offer(run(text)) and not offer(run())


def test_knobs_of_any_kind_come_back(run):
    text = "kv.explore(lambda t, shape, flag: row_sum(t, shape=shape), t=np.array([8, 16]), flag=False, "
    text += "shape=[('small', (4, 64)), ('large', (8, 128))])"
    first = run(text)
    first.controls["t"].index = first.controls["shape"].index = 1
    first.controls["flag"].value = True
    second = restored(run(text))
    assert second.kernel.source == first.kernel.source and second.controls["flag"].value is True


@pytest.mark.nvrtc
def test_the_controls_of_cuda_source_come_back(run):
    text = "kv.explore(kv.from_cuda('#define K 1\\n__global__ void f(int* y) { *y = K; }', grid=1, block=1))"
    first = run(text)
    first.controls["K"].value, first.controls["blockDim.x"].value = 5, 4
    second = restored(run(text))
    assert "#define K 5" in second.kernel.source and second.kernel.block == (4, 1, 1)


def test_an_edit_that_the_new_code_does_not_allow_waits_for_the_old_code(run):
    wide, narrow = (f"kv.explore(row_sum, threads={choices})" for choices in ([8, 16, 32], [16, 32]))
    run(wide).controls["threads"].value = 8
    explorer = restored(run(narrow))
    assert messages(explorer) == ["The cell's code has changed, and does not allow 1 earlier edit."]
    explorer.controls["threads"].value = 16
    explorer = restored(run(wide))
    explorer.undo()
    assert explorer.kernel.block[0] == 8


VERSION_1 = {
    "version": 1,
    "states": [{"steps": [["split", ["j", [None, 4]], {}]], "values": {"j_1": 5, "bind j_1": "threadIdx.x"}}],
    "pin": {"steps": [], "values": {"device": "T4"}},
    "runs": [{"state": {"steps": [], "values": {}}, "timing": {"device": "A stand-in", "times_ms": [2]}}],
}


def run_with_file(run, store, content):
    run().controls["j_1"].value = 13
    (path,) = store.iterdir()
    path.write_bytes(content)
    return run()


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig"])
def test_version_1_opens(run, store, encoding):
    content = json.dumps(VERSION_1, indent=2).replace("\n", "\r\n").encode(encoding)
    explorer = restored(run_with_file(run, store, content))
    assert explorer.kernel.block == (5, 1, 1) and list(explorer.runs.time_ms) == [2]
    assert explorer._board.compare.pinned.block == (1, 1, 1)


@pytest.mark.parametrize(
    "content", [b"", b'{"version": 1, "sta', b"\xff\xfe\x00", b"[" * 10**5, b'{"version": 2}'], ids=len
)
def test_a_damaged_file_is_ignored(run, store, content):
    explorer = run_with_file(run, store, content)
    assert offer(explorer) is None and explorer.error is None
    with pytest.raises(kv.ArgumentError, match="no earlier work"):
        explorer.restore()


@pytest.mark.parametrize(
    "state",
    [
        {"steps": [["build", [], {}]], "values": {}},
        {"steps": [["__class__", [], {}]], "values": {}},
        {"steps": [["split", ["j", "__import__('sys').exit()"], {}]], "values": {}},
        {"steps": [], "values": {"no such control": 1}},
        {"steps": [], "values": {"device": "no such GPU"}},
        {"steps": [["split", ["j", [None, 4]], {}]], "values": {"j_1": "4"}},
        7,
    ],
)
def test_only_steps_and_values_are_taken_from_a_file(run, store, state):
    explorer = restored(run_with_file(run, store, json.dumps({**VERSION_1, "states": [state], "runs": [7]}).encode()))
    assert explorer.kernel.block == (32, 8, 1) and explorer.error is None and "1 earlier edit" in messages(explorer)[0]


def test_what_is_stored_is_bounded(run, store, monkeypatch):
    for name, most in {"MAX_STATES": 4, "MAX_FILES": 2}.items():
        monkeypatch.setattr(work_file, name, most)
    for number in range(3):
        explorer = run(f"{TRANSPOSE} if {number + 1} else None", str(number))
        for factor in range(1, 8):
            explorer.controls["j_1"].value = factor
    assert [len(json.loads(path.read_text())["states"]) for path in store.iterdir()] == [4, 4]
    monkeypatch.setattr(work_file, "MAX_BYTES", 1000)
    explorer.controls["j_1"].value = 9
    assert min(path.stat().st_size for path in store.iterdir()) <= 1000


def test_an_unwritable_folder_is_reported_and_editing_goes_on(run, store):
    store.touch()
    explorer = run()
    explorer.controls["j_1"].value = 13
    assert explorer.kernel.block[0] == 13
    assert any("not being stored" in view.content["message"]["text"] for view in views(explorer, "message"))


def test_nothing_is_stored_when_no_person_runs_the_cell(run, store):
    InteractiveShell.instance().parent_header = {"content": {"allow_stdin": False}}
    run().controls["j_1"].value = 13
    assert not store.exists()


def test_copied_python_builds_the_same_kernel_and_shows_it(explore):
    explorer = explore(row_sum(8), device="H100", shuffle="warp")
    *steps, shown = listing(explorer)["python"].splitlines()
    names = {}
    exec("\n".join(steps), names)
    assert eval(shown, names).source == explorer.kernel.source != explorer.schedule.build().source
    assert names["kernel"].call.program.device.name == "H100"


def test_a_held_slider_is_one_edit_and_the_next_grab_another(monkeypatch):
    clock = iter(range(0, 1000, 5))
    monkeypatch.setattr(history, "monotonic", lambda: next(clock))
    edits = history.History(0)
    for drag in ([1, 2, 3], [4, 5]):
        edits.grab()
        for state in drag:
            edits.record(state, "i_1")
        edits.release()
    edits.record(6, "i_1")
    assert edits.states == [0, 3, 5, 6]


def test_stops_built_ahead_are_what_the_move_then_shows(explore):
    explorer, sent = settled(explore(transpose())), []
    code, grid, slider = explorer._board.code.view, explorer._board.pictures.launch_view, explorer.controls["j_1"]
    code.send = lambda message: sent.append(message["ahead"])
    code._handle_custom_msg({"pick": f"ahead {slider.model_id}"}, [])
    explorer.wait()
    stops = {slider.options[stop["index"]]: stop for stop in sent}
    assert set(stops) == {factor for factor in slider.options if factor * 8 <= 1024}
    for factor in (3, 64):
        with explorer._worker.lock:
            slider.value = factor
            assert (stops[factor]["kernel"], stops[factor]["grid"]) == (code.kernel, json.dumps(grid.content))
            ahead, now = json.loads(stops[factor]["code"])["listing"], json.loads(json.dumps(listing(explorer)))
            assert all(ahead[part] == now[part] for part in ("lines", "heading", "python"))
    assert sent[-1] == {"slider": slider.model_id}

import itertools
import subprocess
import sys
import threading

import cupy_stand_in
import ipywidgets
import pytest
from view_helpers import (
    button,
    click,
    drawn_buttons,
    messages,
    panels,
    row_sum,
    settled,
    shown_code,
    transpose,
    views,
    widgets_in,
)

import kernelviz as kv
from kernelviz.analysis import inspection
from kernelviz.sim.machine.pace import report_progress


def is_stale(explorer):
    marks = {view.state == "stale" for view in views(explorer, "listing") + views(explorer, "panels")}
    (mark,) = marks
    return mark


def test_a_factor_changes_the_code_and_the_pictures_at_once(explore):
    explorer = explore(transpose())
    bindings = {"bind i_0", "bind i_1", "bind j_0", "bind j_1"}
    assert set(explorer.controls) == {"i_1", "j_1", *bindings, "device", "shuffle"}
    assert explorer.kernel.source == transpose().build().source
    explorer.controls["j_1"].value = 16
    assert (explorer.kernel.grid, explorer.kernel.block) == ((5, 7, 1), (16, 8, 1))
    assert shown_code(explorer) == explorer.kernel.source == explorer.schedule.build().source
    assert "// [thread_extent] threadIdx.x = 16" in shown_code(explorer)
    assert "__launch_bounds__(128)" in shown_code(explorer)
    assert panels(explorer)["Block (0, 0)"]["caption"] == "16 × 8 threads in 4 warps"


def test_binding_to_an_occupied_axis_swaps_the_two_loops(explore):
    explorer = explore(transpose())
    assert len(explorer.controls["bind i_1"].options) == 7
    explorer.controls["bind i_1"].value = "threadIdx.x"
    assert explorer.controls["bind j_1"].value == "threadIdx.y"
    assert (explorer.error, explorer.kernel.block) == (None, (8, 32, 1))


def test_a_loop_can_be_unbound_and_bound_again(explore):
    explorer = explore(transpose())
    explorer.controls["bind i_1"].value = "serial"
    assert explorer.kernel.block == (32, 1, 1)
    explorer.controls["bind i_1"].value = "threadIdx.x"
    assert (explorer.controls["bind j_1"].value, explorer.kernel.block) == ("serial", (8, 1, 1))


def test_a_factor_between_the_sliders_stops_builds_once(explore, monkeypatch):
    explorer, built, build = explore(transpose()), [], kv.Schedule.build
    monkeypatch.setattr(kv.Schedule, "build", lambda *args: built.append(build(*args)) or built[-1])
    for factor in (13, 17, 9, 127, 32):
        explorer.controls["j_1"].value = factor
    assert [kernel.block[0] for kernel in built] == [13, 17, 9, 127, 32]


def test_the_handle_rests_at_the_nearest_stop(explore):
    explorer = explore(transpose())
    slider = explorer.controls["j_1"]
    slider.value = 13
    assert slider.options[slider.index] == 12
    slider.set_state({"index": slider.index + 1})
    assert slider.value == explorer.kernel.block[0] == 16
    with pytest.raises(kv.ScheduleError, match="must be an integer"):
        slider.value = 2.5


def test_a_typed_factor_moves_the_slider(explore):
    explorer = explore(transpose())
    box = next(w for w in widgets_in(explorer) if isinstance(w, ipywidgets.IntText) and w.value == 32)
    for factor in (13, 0, 17):
        box.set_state({"value": factor})
        assert explorer.controls["j_1"].value == box.value == factor
    assert (explorer.error, explorer.kernel.block[0]) == (None, 17)


@pytest.mark.parametrize(
    ("name", "bad", "words"),
    [("k_1", 0, "at least 1"), ("k_1", -4, "-4"), ("k_1", 512, "1024"), ("bind k_0", "blockIdx.y", "k_0")],
)
def test_a_bad_choice_is_shown_and_the_next_good_one_recovers(explore, name, bad, words):
    explorer = explore(row_sum())
    kernel, schedule, good = explorer.kernel, explorer.schedule, explorer.controls[name].value
    explorer.controls[name].value = bad
    explorer.wait()
    assert words in explorer.error and messages(explorer) == [explorer.error]
    assert explorer.kernel is kernel and explorer.schedule is schedule and shown_code(explorer) == kernel.source
    assert is_stale(explorer) and button(explorer, "Run").disabled
    explorer.controls[name].value = good
    explorer.wait()
    assert (explorer.error, messages(explorer)) == (None, [])
    assert not is_stale(explorer) and not button(explorer, "Run").disabled


def test_the_explorer_opens_on_a_schedule_that_cannot_launch(explore):
    explorer = explore(row_sum(threads=512))
    assert explorer.kernel is None and "2048" in repr(explorer)
    explorer.controls["i_1"].value = 2
    assert (explorer.error, explorer.kernel.block) == (None, (512, 2, 1))


@pytest.mark.parametrize("shape", [(), (70,), (9, 70), (3, 5, 7)])
@pytest.mark.parametrize("reduces", [False, True])
def test_a_bare_tensor_can_be_spread_over_threads(explore, shape, reduces):
    A, k = kv.placeholder((*shape, 40), "float32", name="A"), kv.reduce_axis(40, name="k")

    def value(*index):
        return kv.sum(A[(*index, k)], axis=k) if reduces else A[(*index, 0)]

    rules = [lambda: value(), lambda i: value(i), lambda i, j: value(i, j), lambda b, i, j: value(b, i, j)]  # noqa: PLW0108
    explorer = explore(kv.compute(shape, rules[len(shape)], name="B"))
    assert explorer.kernel.launches[0].threads == 1
    click(explorer, "edit Spread over threads")
    assert explorer.error is None
    assert explorer.kernel.launches[0].threads >= (32 if shape or reduces else 1)
    explorer.run()
    explorer.wait()
    assert explorer.status.startswith("Matches NumPy")


def test_each_launch_of_several_can_be_shown(explore):
    A, k = kv.placeholder((6, 40), "float32", name="A"), kv.reduce_axis(40, name="k")
    S = kv.compute((6,), lambda i: kv.sum(A[i, k], axis=k), name="S")
    explorer = explore(kv.compute((6, 40), lambda i, j: A[i, j] / S[i], name="N"))
    explorer.edit(None, "spread over threads")
    explorer.select(launch=1)
    assert "N, written" in panels(settled(explorer))
    click(explorer, "launch 0")
    explorer.wait()
    assert list(panels(explorer)) == ["Grid", "Block 0", "A, read", "S, written", "Shuffles in warp 0 of block 0"]
    explorer.controls["bind S.i_1"].value = "threadIdx.x"
    assert [launch.block for launch in explorer.kernel.launches] == [(4, 32, 1), (32, 8, 1)]


def test_a_kernel_has_pictures_and_only_the_device_to_choose(explore):
    kernel = transpose().build()
    explorer = explore(kernel)
    assert (explorer.kernel, explorer.schedule, list(explorer.controls)) == (kernel, None, ["device"])
    assert list(panels(settled(explorer)))[:4] == ["Grid", "Block (0, 0)", "X, read", "T, written"]


def test_a_function_gets_a_control_for_each_knob(explore):
    def make(threads, rows=2, shape=(10, 256), as_kernel=False):
        schedule = row_sum(threads, rows, shape)
        return schedule.build() if as_kernel else schedule

    explorer = explore(make, threads=[8, 16], rows=(1, 8), shape=ipywidgets.fixed((20, 64)))
    assert list(explorer.controls) == ["threads", "rows", "as_kernel", "device", "shuffle"]
    assert (explorer.kernel.grid, explorer.kernel.block) == ((10, 1, 1), (8, 2, 1))
    explorer.controls["threads"].value = 16
    explorer.controls["as_kernel"].value = True
    assert (explorer.kernel.block, explorer.schedule) == ((16, 2, 1), None)


def test_a_function_that_raises_is_shown(explore):
    explorer = explore(lambda n: row_sum(32 // n) if n < 3 else None, n=[1, 0, 2, 3])
    explorer.controls["n"].set_state({"index": 1})
    assert explorer.error.startswith("ZeroDivisionError: ") and messages(explorer) == [explorer.error]
    explorer.controls["n"].value = 3
    assert "returned NoneType" in explorer.error
    explorer.controls["n"].value = 2
    assert (explorer.error, explorer.kernel.block[0]) == (None, 16)


@pytest.mark.parametrize(
    ("subject", "knobs", "message"),
    [
        ("text", {}, "not str"),
        (transpose(), {"tile": [8]}, "need a function"),
        (transpose(), {"device": "H1000"}, "H100"),
        (transpose().build(), {"shuffle": "warp"}, "already built"),
        (transpose(), {"shuffle": "wide"}, "not 'wide'"),
        (transpose(), {"executor": "pool"}, "Executor, not str"),
        (row_sum, {"thread": [8]}, "Did you mean 'threads'"),
        (row_sum, {"threads": object()}, "No control fits threads"),
        (lambda tile: None, {}, "needs a knob for 'tile'"),
    ],
)
def test_bad_arguments_of_explore_are_refused(subject, knobs, message):
    with pytest.raises(kv.KernelvizError, match=message):
        kv.explore(subject, **knobs)


def test_the_last_block_stays_selected_as_the_grid_changes(explore):
    explorer = explore(transpose())
    click(explorer, "block 20")
    assert panels(explorer)["Block (2, 6)"]["caption"].endswith(f"; {256 - 6 * 2} idle")
    explorer.controls["j_1"].value = 16
    assert panels(explorer)["Block (4, 6)"]["caption"].endswith(f"; {128 - 6 * 2} idle")


def test_shuffles_follow_the_newest_choice(explore):
    explorer = explore(row_sum())
    for threads in (128, 11, 100, 16):
        explorer.controls["k_1"].value = threads
    click(explorer, "block 1")
    explorer.wait()
    click(explorer, "warp 1")
    assert panels(explorer)["Shuffles in warp 1 of block 1"]["caption"].startswith("4 steps")
    explorer.controls["bind k_1"].value = "serial"
    explorer.wait()
    assert "tab lanes" not in drawn_buttons(explorer) and "Memory traffic by line" in panels(explorer)


def test_wait_raises_a_background_error_once(explore, monkeypatch):
    monkeypatch.setattr(inspection, "study_block", lambda *_: 1 / 0)
    explorer = explore(row_sum())
    with pytest.raises(ZeroDivisionError):
        explorer.wait()
    assert "could not be simulated" in messages(explorer)[0]
    explorer.wait()


@pytest.mark.parametrize(("size", "is_sampled"), [(50, False), (8000, True)])
def test_run_with_no_gpu_checks_and_times_nothing(explore, size, is_sampled):
    explorer = explore(transpose(size, size))
    button(explorer, "Run").click()
    explorer.wait()
    assert messages(explorer) == [explorer.status]
    assert explorer.status.startswith("Matches NumPy on the simulator") and "nothing was timed" in explorer.status
    assert ("sampled" in explorer.status) == is_sampled
    assert explorer.runs.empty and "Runs" not in panels(explorer)
    explorer.controls["i_1"].value = 4
    assert messages(explorer) == []


def test_runs_on_a_gpu_join_the_plot(explore, monkeypatch):
    cupy, explorer = cupy_stand_in.install(monkeypatch), explore(transpose(8, 32))
    for factor, made_up_ms in ((8, 1200), (4, 600)):
        cupy.durations_ms = itertools.repeat(made_up_ms)
        explorer.controls["i_1"].value = factor
        explorer.run()
        explorer.wait()
    assert f"600 ms on {cupy_stand_in.NAME}" in explorer.status
    assert explorer.runs[["i_1", "time_ms"]].to_numpy().tolist() == [[8, 1200], [4, 600]]
    click(explorer, "tab times")
    plot = panels(explorer)["Runs"]
    assert cupy_stand_in.NAME in plot["caption"]
    first, second = (box.width for box in plot["boxes"] if not box.pick)
    assert first == pytest.approx(2 * second)
    assert {"run 1: i_1=8", "run 2: i_1=4", "1,200 ms"} <= {text.text for text in plot["texts"]}
    assert drawn_buttons(explorer)["tab times"]["detail"] == f"600 ms, measured on {cupy_stand_in.NAME}"
    click(explorer, "run 0")
    assert explorer.kernel.block == (32, 8, 1)


def test_a_failed_run_is_shown_and_not_timed(explore, monkeypatch):
    cupy_stand_in.install(monkeypatch).max_threads = 64
    explorer = explore(transpose())
    explorer.run()
    with pytest.raises(kv.LaunchError) as raised:
        explorer.wait()
    assert messages(explorer) == [str(raised.value)] and explorer.runs.empty


@pytest.mark.parametrize("how", ["stop", "change", "close"])
def test_a_long_run_can_be_ended(explore, monkeypatch, how):
    started, ran_out = threading.Event(), threading.Event()

    def slow_check(_):
        started.set()
        for _ in range(3000):
            report_progress(0)
            ran_out.wait(0.01)
        ran_out.set()

    monkeypatch.setattr(kv.Kernel, "check", slow_check)
    explorer = settled(explore(transpose()))
    stop = button(explorer, "Stop")
    assert stop.disabled
    explorer.run()
    assert started.wait(30) and not stop.disabled
    {"stop": stop.click, "change": lambda: setattr(explorer.controls["i_1"], "value", 4), "close": explorer.close}[
        how
    ]()
    explorer.wait()
    assert not ran_out.is_set()
    if how != "close":
        assert (explorer.status, stop.disabled) == ("Stopped." if how == "stop" else "", True)


def test_importing_loads_nothing_heavy():
    code = "import sys, kernelviz; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "numpy" in loaded
    assert not loaded & {"matplotlib", "pandas", "ipywidgets", "anywidget", "IPython", "cupy", "cuda"}

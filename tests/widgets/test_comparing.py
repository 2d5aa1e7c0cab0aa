"""Pinning, sweeping, and times that come from elsewhere. The stand-in's times are made up."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import cupy_stand_in
import pytest
from view_helpers import button, click, drawn_buttons, panels, row_sum, settled, transpose, words

import kernelviz as kv

NAME = cupy_stand_in.NAME


def tiles(step):
    return kv.examples.transpose(step, 64, 64, tile=32, rows=8)


def verdict(explorer):
    (panel,) = (panel for panel in panels(settled(explorer)).values() if panel["is_prose"])
    return [panel["title"], *panel["caption"].split("\n")]


def test_the_largest_difference_comes_first_with_its_line(explore):
    explorer = explore(tiles, step=kv.examples.LADDERS["transpose"])
    button(explorer, "Pin").click()
    assert "Nothing that is counted here differs" in verdict(explorer)[2]
    assert panels(explorer)["Code"]["caption"] == "The same in both."
    explorer.controls["step"].value = "shared"
    title, opening, first, second, *_ = verdict(explorer)
    assert "faster" not in title and "Neither has been timed" in opening
    counters = {step: tiles(step).build().simulate().counters for step in ("naive", "shared")}
    conflicts = counters["shared"].query("conflicts > 0").iloc[0]
    assert first.startswith(f"• Kernel B has {conflicts.conflicts:,} bank conflicts, and kernel A has 0.")
    assert f"line {conflicts.line}, a warp's load of A_shared[…] takes 32 wavefronts where 1 would do" in first
    assert second.startswith("• Kernel A asks global memory for 4.5× as many sectors")
    shown = {text.text for text in panels(explorer)["Side by side"]["texts"]}
    assert {f"A  {counters['naive'].sectors.sum():,}", f"B  {counters['shared'].sectors.sum():,}"} <= shown
    assert any("__syncthreads" in text.text for text in panels(explorer)["Code"]["texts"])
    click(explorer, "unpin")
    assert "Side by side" not in panels(explorer)


@pytest.mark.nvrtc
def test_registers_and_occupancy_are_compared():
    a, b = (kv.examples.matmul(step, 128, 128, 32) for step in ("shared", "register tile"))
    found = [one.build().resources("A100") for one in (a, b)]
    text = words(kv.plot_comparison(a, b, device="A100"))
    assert f"A  {found[0].registers} B  {found[1].registers}" in text
    assert f"kernel B's occupancy is {found[1].occupancy.fraction:.0%} against" in text
    assert "Kernel B has only 256 threads" in text


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (("one", (3, 3, 3)), ("one", (1, 1, 1)), "Kernel B is 3× faster than kernel A"),
        (("one", (1, 1, 1)), ("one", (2, 2, 2)), "Kernel B is 2× slower than kernel A"),
        (("one", (1, 2, 3)), ("one", (1, 2.5, 3)), "within the noise"),
        (("one", (3, 3, 3)), ("other", (1, 1, 1)), "cannot be compared"),
    ],
)
def test_only_times_from_one_gpu_name_a_winner(a, b, expected):
    assert expected in words(kv.plot_comparison(transpose(), row_sum(), timings=[kv.Timing(*a), kv.Timing(*b)]))


def test_measured_times_join_the_comparison(explore, monkeypatch):
    cupy, explorer = cupy_stand_in.install(monkeypatch), explore(transpose(8, 32))
    explorer.pin()
    for factor, made_up_ms in ((8, 1200), (4, 600)):
        cupy.durations_ms = itertools.repeat(made_up_ms)
        explorer.controls["i_1"].value = factor
        explorer.run()
        explorer.wait()
    assert verdict(explorer)[0] == "Kernel B is 2× faster than kernel A" and NAME in verdict(explorer)[1]
    explorer.controls["i_1"].value = 2
    assert "Only A has been timed" in verdict(explorer)[1]


def test_a_sweep_with_no_gpu_plots_counts_and_a_click_applies_one(explore):
    explorer = settled(explore(transpose(64, 256)))
    click(explorer, "tab times")
    click(explorer, "sweep j_1")
    table = settled(explorer).swept
    assert list(table.j_1) == [2**n for n in range(9)] and table.time_ms.isna().all()
    assert list(table.status) == ["ok"] * 8 + ["cannot launch"]
    panel = panels(explorer)["Global sectors against j_1"]
    assert "Not a time" in panel["caption"] and "Time against j_1" not in panels(explorer)
    assert {f"{int(table.sectors[3]):,}", "cannot launch"} <= {text.text for text in panel["texts"]}
    click(explorer, "point 3")
    assert (explorer.controls["j_1"].value, explorer.kernel.block) == (8, (8, 8, 1))
    explorer.undo()
    assert explorer.kernel.block == (32, 8, 1)


def test_a_sweep_moves_the_controls_that_follow(explore):
    explorer = explore(kv.examples.softmax(4, 100))
    explorer.sweep("top.k_1", range(32, 65, 32))
    assert list(settled(explorer).swept.status) == ["ok", "ok"]
    click(explorer, "point 0")
    assert explorer.controls["j_1"].value == 32
    with pytest.raises(kv.ArgumentError, match="Did you mean 'top.k_1'"):
        explorer.sweep("top.k1")


def test_a_sweep_is_stored_and_replayed_with_no_gpu(explore, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        cupy_stand_in.install(patch).durations_ms = itertools.repeat(700)
        teacher = explore(transpose(8, 32), results=tmp_path / "times.jsonl")
        teacher.sweep("i_1", [4, 8])
        assert panels(settled(teacher))["Time against i_1"]["caption"] == f"Measured on {NAME}."
    learner = settled(explore(transpose(8, 32), results=tmp_path / "times.jsonl"))
    assert drawn_buttons(learner)["tab times"]["detail"] == f"700 ms, recorded on {NAME}"
    learner.controls["i_1"].value = 2
    assert drawn_buttons(settled(learner))["tab times"]["detail"] == ""
    learner.sweep("i_1", [2, 4])
    assert panels(settled(learner))["Time against i_1"]["caption"] == f"Recorded on {NAME}."
    assert list(learner.swept.time_ms.fillna(0)) == [0, 700]


def test_run_goes_through_the_executor(explore, monkeypatch):
    class Counting(ThreadPoolExecutor):
        def submit(self, *args):
            submitted.append(args)
            return super().submit(*args)

    submitted = []
    cupy_stand_in.install(monkeypatch).durations_ms = itertools.repeat(700)
    with Counting(1) as executor:
        explorer = explore(transpose(8, 32), executor=executor)
        explorer.run()
        assert f"700 ms on {NAME}" in settled(explorer).status and len(submitted) == 1


def test_extra_sectors_are_attributed_to_the_factor_that_grew():
    naive = kv.examples.matmul("naive", 64, 64, 64)
    worse_coalesced = words(kv.plot_comparison(naive, kv.examples.matmul("coalesced", 64, 64, 64)))
    assert "Its average request takes" in worse_coalesced and "as many requests" not in worse_coalesced
    less_reuse = words(kv.plot_comparison(*(kv.examples.matmul(step, 64, 64, 64) for step in ("coalesced", "shared"))))
    assert "as many requests" in less_reuse and "Its average request takes" not in less_reuse


def test_an_edit_clears_the_verdict_of_run_and_marks_the_sweep_as_old(explore):
    explorer = explore(transpose())
    explorer.run()
    explorer.wait()
    with explorer._worker.lock:  # so that the sweep is still to do
        explorer.sweep("j_1", [8, 32])
        explorer.controls["j_1"].value = 4
        assert explorer.status == ""
    assert "Global sectors against j_1" in panels(settled(explorer))
    explorer.controls["i_1"].value = 2
    assert "Global sectors against j_1, as it was" in panels(settled(explorer))


def test_a_comparison_can_be_stopped(explore):
    explorer = settled(explore(transpose()))
    with explorer._worker.lock:
        explorer.pin()
        assert not button(explorer, "Stop").disabled
        button(explorer, "Stop").click()
    assert "Side by side" not in panels(settled(explorer)) and button(explorer, "Stop").disabled


@pytest.mark.parametrize(("knob", "message"), [([2, 4, 8], r"choices are: \[2, 4, 8\]"), ((1, 8), "from 1 to 8")])
def test_a_sweep_refuses_values_that_its_control_cannot_take(explore, knob, message):
    with pytest.raises(kv.ArgumentError, match=message):
        explore(row_sum, threads=knob).sweep("threads", [4, 16])

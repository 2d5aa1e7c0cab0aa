"""Editing a schedule with the explorer's buttons and controls."""

import random

import pytest
from view_helpers import button, click, drawn_buttons, listing, messages, row_sum, settled, shown_code, transpose

import kernelviz as kv
from kernelviz.widgets.explorer import history


def product(n=64):
    A, B, k = kv.placeholder((n, n), name="A"), kv.placeholder((n, n), name="B"), kv.reduce_axis(n, name="k")
    return kv.compute((n, n), lambda i, j: kv.sum(A[i, k] * B[k, j], axis=k), name="C")


def normalised():
    A, k = kv.placeholder((6, 40), name="A"), kv.reduce_axis(40, name="k")
    E = kv.compute((6, 40), lambda i, j: kv.exp(A[i, j]), name="E")
    S = kv.compute((6,), lambda i: kv.sum(E[i, k], axis=k), name="S")
    return kv.compute((6, 40), lambda i, j: E[i, j] / S[i], name="N")


def press(explorer, loop, edit):
    if explorer.selection.loop != loop:
        button(explorer, loop).click()
    click(explorer, f"edit {edit}")


def rebuilt(text):
    namespace = {}
    exec(text, namespace)
    return namespace["schedule"]


def test_a_tiled_product_from_a_bare_tensor_by_clicks_alone(explore):
    explorer = explore(product())
    assert (explorer.schedule.loops, explorer.selection.loop) == (["i", "j", "k"], "i")
    for loop in "ijk":
        press(explorer, loop, "Split")
    press(explorer, "j_0", "Move out")
    for name, value in {"i_1": 8, "j_1": 16, "k_1": 4, "bind i_0": "blockIdx.y", "bind j_0": "blockIdx.x"}.items():
        explorer.controls[name].value = value
    explorer.controls["bind i_1"].value, explorer.controls["bind j_1"].value = "threadIdx.y", "threadIdx.x"
    press(explorer, "k_0", "cache A in shared")
    press(explorer, "k_0", "cache B in shared")
    press(explorer, "j_1", "keep C in registers")
    press(explorer, "k_1", "Unroll")
    explorer.controls["pad A_shared"].value = 1
    by_hand = (
        kv.Schedule(product())
        .split("i", 8).split("j", 16).split("k", 4).reorder("j_0", "i_1")
        .bind("i_0", "blockIdx.y").bind("j_0", "blockIdx.x").bind("i_1", "threadIdx.y").bind("j_1", "threadIdx.x")
        .cache_read("A", "shared", at="k_0", pad=1).cache_read("B", "shared", at="k_0")
        .cache_write("C", "local", at="j_1").unroll("k_1")
    )  # fmt: skip
    assert explorer.error is None and shown_code(explorer) == by_hand.build().source
    assert rebuilt(listing(explorer)["python"]).build().source == explorer.kernel.source


def test_a_fused_loop_is_vectorised_and_switched_back(explore):
    X = kv.placeholder((8, 64), name="X")
    explorer = explore(kv.compute(X.shape, lambda i, j: X[i, j] + 1, name="Y"))
    press(explorer, "i", "Fuse")
    assert explorer.selection.loop == "i_j"
    press(explorer, "i_j", "Split")
    explorer.controls["i_j_1"].value = 4
    plain = explorer.kernel.source
    press(explorer, "i_j_1", "Vectorise")
    assert "float4" in shown_code(explorer) and drawn_buttons(explorer)["edit Vectorise"]["is_on"]
    press(explorer, "i_j_1", "Vectorise")
    assert explorer.kernel.source == plain


@pytest.mark.parametrize("edit", ["cache X in shared", "cache X in registers", "keep T in registers"])
def test_pressing_a_switch_again_removes_its_step(explore, edit):
    explorer = explore(transpose())
    press(explorer, "j_1", edit)
    assert len(explorer.schedule.plan.steps) == len(transpose().plan.steps) + 1
    press(explorer, "j_1", edit)
    assert explorer.schedule.to_python() == transpose().to_python()


def test_a_bound_loop_is_split_and_keeps_its_axis(explore):
    explorer = explore(transpose())
    slider = explorer.controls["i_1"]
    explorer.edit("j_1", "split")
    assert (explorer.controls["bind j_1_0"].value, explorer.kernel.block) == ("threadIdx.x", (8, 8, 1))
    assert explorer.controls["i_1"] is slider and "bind j_1" not in explorer.controls
    explorer.controls["j_1"].value = 64
    assert explorer.kernel.block == (16, 8, 1)


def test_moves_in_a_row_are_one_reorder(explore):
    explorer = explore(product())
    explorer.edit("k", "move out")
    explorer.edit("k", "move out")
    assert explorer.schedule.loops == ["k", "i", "j"] and explorer.schedule.to_python().count(".reorder") == 1
    explorer.edit("k", "move in")
    explorer.edit("k", "move in")
    assert ".reorder" not in explorer.schedule.to_python()


def test_stages_are_inlined_attached_and_factored(explore):
    explorer = explore(normalised())
    explorer.edit("i", "compute E inline")
    explorer.edit("i", "compute S here")
    assert len(explorer.kernel.launches) == 1
    explorer.edit("i", "compute S here")
    explorer.edit("S.k", "split")
    explorer.edit("S.k_0", "rfactor")
    assert [launch.name for launch in explorer.kernel.launches] == ["S_rf_kernel", "S_kernel", "N_kernel"]
    assert explorer.kernel.check().status == "ok"


@pytest.mark.parametrize(
    ("loop", "edit", "reason"),
    [
        ("i_0", "Move out", "already the outermost"),
        ("k_1", "Fuse", "already the innermost"),
        ("i_1", "Fuse", "only with other reduce loops"),
        ("i_1", "Unroll", "bound to threadIdx.y"),
        ("k_1", "Vectorise", "bound to threadIdx.x. Switch that off first"),
    ],
)
def test_an_illegal_edit_is_greyed_and_says_why(explore, loop, edit, reason):
    explorer = explore(row_sum())
    kernel = explorer.kernel
    press(explorer, loop, edit)
    offered = drawn_buttons(explorer)[f"edit {edit}"]
    assert offered["is_refused"] and reason in offered["tip"] and messages(explorer) == [offered["tip"]]
    assert (explorer.kernel, explorer.error, button(explorer, "Undo").disabled) == (kernel, None, True)
    with pytest.raises(kv.ScheduleError, match=reason):
        explorer.edit(loop, edit.upper())


def test_an_edit_that_would_not_build_is_refused(explore):
    explorer = explore(product(512))
    press(explorer, "i", "cache B in shared")
    assert "1,048,576 bytes of shared memory" in messages(explorer)[0]
    assert explorer.error is None and not explorer.schedule.plan.steps


def test_an_unknown_edit_is_refused(explore):
    with pytest.raises(kv.ArgumentError, match="Did you mean 'Split'"):
        explore(product()).edit("i", "spilt")
    with pytest.raises(kv.ScheduleError, match="Unknown loop 'q'"):
        explore(product()).edit("q", "split")
    with pytest.raises(kv.ArgumentError, match="Only a tensor or a schedule"):
        explore(row_sum).edit("i_1", "split")


@pytest.mark.parametrize("seed", range(4))
def test_any_walk_of_clicks_gives_right_kernels_and_can_be_walked_back(explore, seed):
    draw, explorer = random.Random(seed), explore([product(12), normalised()][seed % 2])
    trail = [(explorer.kernel.source, None)]
    while len(trail) < 12:
        state = explorer._history.current
        if explorer.error or draw.random() < 0.4:
            control = explorer.controls[draw.choice(sorted(set(explorer.controls) - {"device"}))]
            control.value = draw.choice(control._options_values)
        else:
            explorer.select(loop=draw.choice(explorer.schedule.loops))
            click(explorer, draw.choice([pick for pick in drawn_buttons(explorer) if pick.startswith("edit")]))
        if explorer._history.current is not state:
            trail.append((None if explorer.error else explorer.kernel.source, explorer.error))
        assert "Error: " not in (explorer.error or "")  # only an unexpected exception is shown with its type
        if not explorer.error:
            assert explorer.kernel.check().status == "ok"
    for move, expected in ((explorer.undo, trail[-2::-1]), (explorer.redo, trail[1:])):
        for source, error in expected:
            move()
            assert (None if explorer.error else explorer.kernel.source, explorer.error) == (source, error)
    explorer.wait()


def test_undo_redo_and_reset(explore):
    explorer = explore(transpose())

    def enabled():
        return [name for name in ("Undo", "Redo", "Reset") if not button(explorer, name).disabled]

    assert enabled() == []
    explorer.controls["i_1"].value = 4
    explorer.controls["bind i_1"].value = "threadIdx.x"
    button(explorer, "Undo").click()
    assert (explorer.kernel.block, explorer.controls["bind j_1"].value) == ((32, 4, 1), "threadIdx.x")
    assert enabled() == ["Undo", "Redo", "Reset"]
    button(explorer, "Redo").click()
    assert explorer.kernel.block == (4, 32, 1)
    button(explorer, "Reset").click()
    assert (explorer.kernel.block, explorer.controls["i_1"].value, enabled()) == ((32, 8, 1), 8, ["Undo"])
    explorer.undo()
    assert explorer.kernel.block == (4, 32, 1)


def test_one_drag_is_one_edit(explore, monkeypatch):
    monkeypatch.setattr(history, "monotonic", lambda: now)
    explorer, now = explore(transpose()), 0
    slider = explorer.controls["j_1"]
    for now, factor in ((1.0, 24), (1.1, 20), (1.2, 16), (5.0, 8)):  # noqa: B007
        slider.set_state({"index": slider.options.index(factor)})
    for factor in (16, 32):
        explorer.undo()
        assert slider.value == factor


def test_the_device_and_the_shuffle_form_are_controls(explore):
    explorer = explore(row_sum(8))
    explorer.controls["shuffle"].value = "warp"
    assert shown_code(explorer) == row_sum(8).build(shuffle="warp").source != row_sum(8).build().source
    explorer = explore(kv.examples.transpose("shared", 256, 256, tile=128))
    assert "65,536 bytes" in explorer.error
    explorer.controls["device"].value = "A100"
    assert (explorer.error, explorer.kernel.launches[0].shared_bytes) == (None, 65_536)
    assert explore(row_sum(8), device="h100", shuffle="Warp").controls["device"].value == "H100"


def test_a_knob_keeps_the_name_device(explore):
    explorer = explore(lambda device: row_sum(device), device=[8, 16])  # noqa: PLW0108
    assert (list(explorer.controls), explorer.kernel.block[0]) == (["device", "build device", "shuffle"], 8)


def test_saving_gives_a_file_that_loads(explore, tmp_path, monkeypatch):
    explorer, sent = settled(explore(row_sum())), []
    monkeypatch.setattr(explorer._board.code.view, "send", sent.append)
    explorer.controls["k_1"].value = 16
    click(explorer, "save")
    (file,) = sent
    (tmp_path / file["name"]).write_text(file["text"])
    assert kv.load(tmp_path / "S_kernel.cu").launches == explorer.kernel.launches


def test_the_python_can_be_shown(explore):
    explorer = explore(row_sum())
    click(explorer, "show python")
    explorer.controls["k_1"].value = 16
    assert shown_code(explorer) == row_sum(16).to_python() + "kernel = schedule.build()\nkernel\n"
    click(explorer, "show cuda")
    assert shown_code(explorer) == explorer.kernel.source


def test_a_schedule_that_never_built_can_be_corrected_by_clicks(explore):
    explorer = explore(kv.Schedule(product(256)).bind("i", "blockIdx.x").cache_read("B", "shared", at="i"))
    assert explorer.kernel is None
    press(explorer, "i", "cache B in shared")
    assert (explorer.error, explorer.kernel.grid, explorer.selection.loop) == (None, (256, 1, 1), "i")


def test_a_tensor_that_cannot_be_spread_still_opens(explore):
    X = kv.placeholder((64, 64), name="X")
    explorer = explore(kv.compute(X.shape, lambda i, i_1: X[i, i_1], name="Y"))
    assert (
        explorer.error is None and "already has that name" in drawn_buttons(explorer)["edit Spread over threads"]["tip"]
    )


def test_a_closed_explorer_refuses_to_change(explore):
    explorer = explore(transpose())
    explorer.edit("j_1", "split")
    explorer.close()
    with pytest.raises(kv.ArgumentError, match="is closed"):
        explorer.undo()

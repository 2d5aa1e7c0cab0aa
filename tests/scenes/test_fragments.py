"""The lane view of tensor cores, and their controls in the explorer."""

import pytest
from tensor_schedules import Product
from view_helpers import panels

import kernelviz as kv
from kernelviz.scenes.fragments import instruction_panel
from kernelviz.scenes.scene import Box
from kernelviz.schedule.edits import edits_at


def titled(explorer, start):
    return next(panel for title, panel in panels(explorer).items() if title.startswith(start))


def chosen_tips(boxes):
    return [box.tip for box in (Box(*box) for box in boxes) if box.mark == "chosen"]


def test_a_lanes_elements_are_those_of_the_ptx_manual():
    tips = chosen_tips(instruction_panel(" MMA.sync.m16n8k16", "bfloat16", 5).boxes)
    assert [tip.split("holds ")[1].split(" in ")[0] for tip in tips] == [
        *("A[1, 2–3]", "A[9, 2–3]", "A[1, 10–11]", "A[9, 10–11]"),
        *("B[2–3, 1]", "B[10–11, 1]"),
        *("C[1, 2]", "C[1, 3]", "C[9, 2]", "C[9, 3]"),
    ]


def test_only_wmma_is_called_unspecified():
    assert ["does not say" in instruction_panel(name, "int8", None).footer for name in ("wmma", "mma")] == [True, False]


def test_the_explorer_redraws_when_the_thread_padding_or_instruction_changes(explore):
    explorer = explore(Product(sizes=(32, 16, 64), tile=(16, 16, 64), warps=(2, 1)).schedule())
    explorer.wait()
    explorer.select(thread=37)
    rows = titled(explorer, "ldmatrix.x4 from A_shared")
    assert "lane 5 gives the address of A_shared[21][0]" in chosen_tips(rows["boxes"])
    assert rows["footer"].startswith("32 wavefronts: 4 would do")
    product = titled(explorer, "mma.sync.m16n8k16")
    assert {box.link for box in (Box(*box) for box in product["boxes"]) if box.pick} == set(range(32, 64))

    explorer.controls["pad A_shared"].value = 8
    explorer.wait()
    assert titled(explorer, "ldmatrix.x4 from A_shared")["footer"].startswith("4 wavefronts")
    explorer.controls["i_3"].value = 20
    assert "a multiple of 16" in explorer.error
    explorer.controls["i_3"].value = 32
    explorer.edit("j_3", "tensor cores wmma")
    explorer.wait()
    assert explorer.error is None and "does not say" in titled(explorer, "wmma::mma_sync")["footer"]
    explorer.edit("j_3", "tensor cores wmma")
    assert "mma" not in explorer.kernel.source


def test_tensor_cores_are_offered_only_where_they_could_apply():
    def offered(schedule, loop):
        return [edit.label for edit in edits_at(schedule.plan, loop) if edit.group == "tensor cores"]

    assert offered(Product().tiled(), "k_2") == ["mma", "wmma"]
    assert offered(Product().tiled(), "k_0") == offered(kv.examples.matmul("naive"), "k") == []


def test_plot_fragments():
    assert "ldmatrix.x2.trans" in repr(kv.plot_fragments("ldmatrix.x2.trans"))
    assert "Tensor cores" in repr(kv.plot_fragments(kv.examples.vector_add(100)))
    for arguments, message in [(("m16n8k32",), "Unknown instruction"), (("mma", "float32"), "not float32")]:
        with pytest.raises(kv.ArgumentError, match=message):
            kv.plot_fragments(*arguments)
    with pytest.raises(kv.ArgumentError, match="lane"):
        kv.plot_fragments(lane=32)


def test_tensor_cores_have_their_own_roof_and_lower_bound():
    knobs = {"step": ["naive", "mma"], "m": 4096, "n": 4096, "k": 4096}
    table = kv.sweep(kv.examples.matmul, knobs, device="H100", simulate=False, progress=False)
    assert table.tensor_cores.tolist() == [False, True] and table.lower_bound_ms[0] > 10 * table.lower_bound_ms[1]
    for rows, roofs in ((table, ["H100", "H100 tensor cores"]), (table[:1], ["H100"])):
        legend = kv.plot_roofline(rows).axes[0].get_legend()
        assert [text.get_text().split(",")[0] for text in legend.get_texts()] == roofs

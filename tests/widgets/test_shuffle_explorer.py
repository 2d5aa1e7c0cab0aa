import numpy as np
import pytest
from view_helpers import click, panels, words

import kernelviz as kv
from kernelviz.scenes.shuffle_rules import ShuffleCall

CALLS = [
    ShuffleCall(mode, width, operand, mask)
    for mode in ("index", "up", "down", "xor")
    for width, mask in ((1, 2**32 - 1), (4, 0x0F0FFFF3), (8, 2**32 - 1), (32, 0x55FFFFFF))
    for operand in (-1, 0, 3, 9, 32)
]


@pytest.fixture
def explorer():
    opened = kv.shuffle_explorer()
    yield opened
    opened.close()


@pytest.mark.nvrtc
@pytest.mark.parametrize("where", ["simulate", pytest.param("run", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("form", ["narrow_code", "warp_code"])
def test_both_lines_of_cuda_do_what_is_drawn(form, where):
    body = "".join(
        f"if ({call.mask}u >> lane & 1) {{ int v = lane; {getattr(call, form)} y[{32 * n} + lane] = v; }}\n"
        for n, call in enumerate(CALLS)
    )
    kernel = kv.from_cuda(f"__global__ void f(int* y) {{ int lane = threadIdx.x;\n{body} }}", grid=1, block=32)
    y = np.zeros((len(CALLS), 32), np.int32)
    kernel.run(y) if where == "run" else kernel.simulate(y, strict=False)
    for call, got in zip(CALLS, y.tolist(), strict=True):
        assert [
            None if wanted is None else value for value, wanted in zip(got, call.results, strict=True)
        ] == call.results


def test_the_controls_change_the_line_and_the_lanes(explorer):
    assert (explorer.source, explorer.results[:9]) == (
        "v = __shfl_down_sync(0xffffffff, v, 2, 8);",
        [2, 3, 4, 5, 6, 7, 6, 7, 10],
    )
    for name, value in {"mode": "xor", "width": 32, "operand": 1, "mask": " 0X0000FFFFu"}.items():
        explorer.controls[name].value = value
    assert explorer.source == "v = __shfl_xor_sync(0x0000ffff, v, 1);"
    assert explorer.results == [lane ^ 1 for lane in range(16)] + [None] * 16
    assert list(panels(explorer)) == ["Mask 0x0000ffff", "Narrow form: width 32", "Whole-warp form"]


def test_a_click_removes_a_lane_from_the_mask_and_reading_it_is_undefined(explorer):
    click(explorer, "lane 5")
    assert explorer.controls["mask"].value == "0xffffffdf"
    for title in ("Narrow form: width 8", "Whole-warp form"):
        assert [box.link for box in panels(explorer)[title]["boxes"] if box.label == "?"] == [3]
    click(explorer, f"mask {2**32 - 1}")
    assert None not in explorer.results
    assert "change 6 of the reads" in words(explorer.figure())


def test_a_mask_that_is_not_a_number_is_explained(explorer):
    explorer.controls["mask"].value = "lanes"
    assert "hexadecimal" in explorer.error and explorer.results[0] == 2
    explorer.controls["mask"].value = "ff"
    assert explorer.error is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "left"}, "index, up, down, xor"),
        ({"width": 3}, "not 3"),
        ({"operand": 40}, "-1 to 32"),
        ({"mask": 2**32}, "has more"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(kv.ArgumentError, match=message):
        kv.shuffle_explorer(**options)

"""Adjacent accesses to shared memory in optimised PTX are merged into vector accesses."""

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.sim.ptx.flow import Flow
from kernelviz.sim.ptx.read import wide_shared
from kernelviz.sim.ptx.read.parser import parse_ptx


def merged(statements):
    text = f".entry k() {{ .reg .b32 %r<9999>; mov.u32 %r0, s; {' '.join(statements)} ret; }}"
    flow = Flow(parse_ptx(text, "").functions["k"].body)
    wide_shared.merge_shared_accesses(flow, {"s"})
    return [i.name for block in flow.blocks for i in block.instructions if i.opcode in ("ld", "st")]


def loads(count):
    return [f"ld.shared.b32 %r{n + 1}, [%r0+{4 * n}];" for n in range(count)]


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ("add.s32 %r9, %r1, 1;", ["ld.shared.v4.b32"]),
        ("add.s32 %r1, %r1, 1;", ["ld.shared.v2.b32"] * 2),
        ("st.shared.b32 [%r9], %r1;", ["ld.shared.v2.b32", "st.shared.b32", "ld.shared.v2.b32"]),
        ("st.global.b32 [%r9], %r1;", ["ld.shared.v4.b32", "st.global.b32"]),
    ],
)
def test_what_ends_a_run(between, expected):
    assert merged([*loads(4)[:2], between, *loads(4)[2:]]) == expected


def test_the_work_grows_as_the_code_does(monkeypatch):
    calls = []
    names_in = wide_shared.names_in
    monkeypatch.setattr(wide_shared, "names_in", lambda operand: calls.append(1) or names_in(operand))
    assert merged(loads(2000)) == ["ld.shared.v4.b32"] * 500
    assert len(calls) < 10 * 2000


@pytest.mark.nvrtc
def test_dp2a_which_the_optimiser_makes_of_some_indices():
    source = """__global__ void f(const int* a, const int* b, int* y) {
      int t = threadIdx.x;
      y[t] = __dp2a_lo(a[t], b[t], 5);
      y[32 + t] = __dp2a_hi(a[t], b[t], 5);
      y[64 + t] = __dp2a_hi((unsigned)a[t], (unsigned)b[t], 5u);
    }"""
    a, b = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 32), "int32")
    y = kv.from_cuda(source, grid=1, block=32).simulate(a, b, np.zeros((3, 32), "int32")).arrays["y"]
    for row, (kind, first) in enumerate([("i", 0), ("i", 2), ("u", 2)]):
        halves = a.view(f"{kind}2").reshape(32, 2).astype(int)
        four = b.view(f"{kind}1").reshape(32, 4)
        assert (y[row] == 5 + (halves * four[:, first : first + 2]).sum(axis=1)).all()

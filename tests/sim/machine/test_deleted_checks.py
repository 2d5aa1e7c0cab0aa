"""Take a needed barrier or guard out of a printed kernel, from its text and from its IR, and expect the finding."""

import contextlib
import re
from dataclasses import replace

import numpy as np
import pytest
import strategies
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st

import kernelviz as kv
from kernelviz.cuda.print.printer import print_module
from kernelviz.ir.expr import TRUE
from kernelviz.ir.stmt import Barrier, Comment, If, map_statements, statements
from kernelviz.run.call import KernelCall
from kernelviz.sim.ir.steps import count_steps

pytestmark = pytest.mark.nvrtc


def built(case):
    with contextlib.suppress(kv.ScheduleError, kv.LaunchError):
        return case.schedule().build()
    return reject()


def numbered(kernel, kind):
    """Return each statement of `kind` with its line number and text, parents first."""
    module = kernel.call.program.module
    lines = kernel.source.split("\n")
    found = [stmt for stmt in statements(module.functions[0].body) if isinstance(stmt, kind)]
    return [(stmt, module.line_of[stmt], lines[module.line_of[stmt] - 1]) for stmt in found]


def findings_on_both_engines(case, kernel, change, new_lines):
    program = kernel.call.program
    (function,) = program.module.functions
    module = print_module([replace(function, body=map_statements(function.body, change))])
    from_ir = kv.Kernel(KernelCall(program.of(module, (), None, algorithm=program.algorithm, rebuild=program.rebuild)))
    text = "\n".join(new_lines.get(number, line) for number, line in enumerate(kernel.source.split("\n"), 1))
    arguments = {tensor.name: array for tensor, array in zip(case.inputs, case.arrays(), strict=True)}
    return [
        broken.simulate(**arguments, out=np.zeros(case.output.shape, case.output.dtype), strict=False).findings
        for broken in (from_ir, kv.from_cuda(text))
    ]


@settings(max_examples=15)
@given(strategies.schedules())
def test_without_the_guard_on_its_rows_a_kernel_writes_past_the_output(case):
    kernel = built(case)
    assume(len(kernel.launches) == 1)
    guards = [guard for guard in numbered(kernel, If) if re.search(rf"\bi < {case.output.shape[0]}\b", guard[2])]
    assume(guards)
    assume(count_steps(kernel.call.program.module.functions[0].body) < 20_000)  # unguarded, every iteration runs
    conditions = [stmt.condition for stmt, _, _ in guards]

    def unguarded(stmt):
        return If(TRUE, stmt.body) if isinstance(stmt, If) and any(stmt.condition is c for c in conditions) else stmt

    for findings in findings_on_both_engines(case, kernel, unguarded, {line: "{" for _, line, _ in guards}):
        overruns = [f.element for f in findings if (f.kind, f.buffer) == ("out-of-bounds", "out")]
        assert overruns, kernel.source
        assert min(overruns) >= np.prod(case.output.shape)


@st.composite
def reductions_across_warps(draw):
    """Draw a block that reduces one row after another through shared memory, and so needs all its barriers."""
    case = strategies.row_max(draw(st.integers(2, 7)), draw(st.integers(100, 200)), 1)
    threads = draw(st.sampled_from([64, 96, 40]))
    rows = draw(st.integers(1, case.output.shape[0]))
    case.steps = (("split", "k", threads), ("bind", "k_1", "threadIdx.x"), ("split", "i", rows))
    case.steps += (("bind", "i_0", "blockIdx.x"),) * draw(st.booleans())
    return case


@st.composite
def shared_tiles(draw):
    """Draw a matmul with partial tiles that are refilled, so that it needs a barrier before and after each use."""
    threads = draw(st.integers(2, 4))
    step = draw(st.integers(2, 4))
    case = strategies.matmul(draw(st.integers(5, 9)), draw(st.integers(5, 9)), draw(st.integers(9, 12)))
    case.steps = (("split", "i", threads), ("split", "j", threads), ("split", "k", step), ("reorder", "j_0", "i_1"))
    case.steps += (("bind", "i_1", "threadIdx.y"), ("bind", "j_1", "threadIdx.x"))
    case.steps += (("bind", "i_0", "blockIdx.x"),) * draw(st.booleans())
    layout = draw(st.integers(0, 1)), draw(st.sampled_from([1, 2])), draw(st.sampled_from([None, (1, 0)]))
    for tensor in draw(st.sampled_from(["AB", "A", "B"])):
        case.steps += (("cache_read", tensor, "shared", "k_0", *layout),)
    return case


@pytest.mark.parametrize("cases", [reductions_across_warps(), shared_tiles()], ids=["reduction", "shared tiles"])
@settings(max_examples=15)
@given(st.data())
def test_without_a_barrier_a_kernel_races(cases, data):
    case = data.draw(cases)
    kernel = built(case)
    barrier, line, _ = data.draw(st.sampled_from(numbered(kernel, Barrier)))
    both = findings_on_both_engines(case, kernel, lambda s: Comment("gone") if s is barrier else s, {line: ""})
    races = [[finding for finding in findings if finding.kind == "race"] for findings in both]
    assert races[0], kernel.source
    assert races[0] == races[1]

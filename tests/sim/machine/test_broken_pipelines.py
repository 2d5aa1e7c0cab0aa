"""Delete or loosen each wait, commit and barrier of a pipeline, and expect one finding from both engines."""

from dataclasses import replace

import pytest
from pipelines import pipelined, tiled_matmul

import kernelviz as kv
from kernelviz.cuda.print.printer import print_module
from kernelviz.ir.calls import CommitCopies, WaitForCopies, wait_for_copies
from kernelviz.ir.stmt import Barrier, Comment, Do, statements
from kernelviz.run.call import KernelCall

pytestmark = pytest.mark.nvrtc

SCHEDULES = {
    "two stages": lambda: pipelined(tiled_matmul(4, 4, 10, tile=4, depth=2), 2, 2),
    "three, started again": lambda: pipelined(tiled_matmul(8, 4, 8, tile=4, depth=2, rows_are_blocks=False), vector=2),
    "beside a plain copy": lambda: pipelined(tiled_matmul(4, 4, 10, tile=4, depth=2), 3, 1),
}


def mutations(stmt):
    """Yield each replacement for `stmt`, with the kind of finding that it should cause."""
    what = stmt.call.what if isinstance(stmt, Do) else None
    if isinstance(stmt, Barrier):
        yield Comment("gone"), "race"
    if isinstance(what, CommitCopies | WaitForCopies):
        yield Comment("gone"), "unfinished-copy"
    if isinstance(what, WaitForCopies):
        yield wait_for_copies(what.pending + 1), "unfinished-copy"


def with_statement(body, old, new):
    def change(stmt):
        has_old = stmt is not old and old in statements((stmt,))
        return replace(stmt, body=with_statement(stmt.body, old, new)) if has_old else new if stmt is old else stmt

    return tuple(map(change, body))


def mutants(kernel):
    program = kernel.call.program
    (function,) = program.module.functions
    for stmt in statements(function.body):
        for new, kind in mutations(stmt):
            module = print_module([replace(function, body=with_statement(function.body, stmt, new))])
            yield (
                kv.Kernel(
                    KernelCall(program.of(module, (), None, algorithm=program.algorithm, rebuild=program.rebuild))
                ),
                kind,
            )


@pytest.mark.parametrize(("name", "count"), list(zip(SCHEDULES, (5, 6, 6), strict=True)))
def test_every_wait_commit_and_barrier_is_needed(name, count):
    kernel = SCHEDULES[name]().build()
    assert kernel.simulate().findings == []
    broken = list(mutants(kernel))
    assert len(broken) == count
    for mutant, kind in broken:
        on_ir, on_ptx = (mutant.simulate(engine=engine, strict=False).findings for engine in ("ir", "ptx"))
        assert on_ir and on_ir[0].kind == kind, mutant.source
        assert on_ir == on_ptx


def test_the_finding_names_the_copy_and_the_wait_to_tighten():
    kernel = pipelined(tiled_matmul(), vector=4).build()
    *_, loosened = (mutant for mutant, _ in mutants(kernel) if "CP_ASYNC_WAIT(2)" in mutant.source)
    finding = loosened.simulate(strict=False).findings[0]
    lines = ["", *loosened.source.split("\n")]
    assert "acc +=" in lines[finding.line] and "CP_ASYNC(cg, 16, &A_shared" in lines[finding.other_line]
    assert finding.message == (
        "Thread (0, 0) of block (0, 0) reads A_shared[0] before the wait for the asynchronous copy that it started "
        f"there at line {finding.other_line}. The wait at line {lines.index('    CP_ASYNC_WAIT(2);')} leaves its group "
        "pending: lower that wait's count to 1, or wait again."
    )

"""The lines of CUDA that belong to each launch, and to each loop of a schedule."""

from __future__ import annotations

import functools

from kernelviz.cuda.launch import extent_comment
from kernelviz.cuda.read.scanner import find_kernels, line_at
from kernelviz.ir.expr import LaunchIndex, LoopId, Var, variables
from kernelviz.ir.stmt import Stmt, expressions, loops_of, statements
from kernelviz.run.call import KernelCall
from kernelviz.schedule.plan import Plan


def launch_of_loop(plan: Plan, name: str) -> int:
    """Return the position of the launch that runs loop `name`."""
    return plan.launched_stages.index(plan.root_of(plan.find(name)[0]))


def launch_of_line(call: KernelCall, line: int) -> int | None:
    """Return the position of the first launch whose kernel contains `line`, or None if no kernel's body does."""
    launches = call.launches
    if len(launches) == 1:
        return 0
    bodies = _body_lines(call.program.source)
    for position, launch in enumerate(launches):
        if any(first <= line <= last for first, last in bodies.get(launch.name.partition("<")[0], ())):
            return position
    return None


@functools.lru_cache(maxsize=4)
def _body_lines(source: str) -> dict[str, list[tuple[int, int]]]:
    """Return the first and last line of each body of each kernel in `source`, by the kernel's name."""
    return {k.name: [(line_at(source, a), line_at(source, b)) for a, b in k.bodies] for k in find_kernels(source)}


def lines_of_loop(plan: Plan, call: KernelCall, name: str) -> list[int]:
    """Return the lines that come from a loop or use its index. A serial loop with one iteration may have none."""
    module = call.program.module
    assert module
    stage, loop = plan.find(name)
    body = module.functions[launch_of_loop(plan, name)].body
    if loop.binding:
        found = [stmt for stmt in statements(body) if _uses_axis(stmt, loop.binding)]
        above = module.source.split("\n")[: module.line_of[body[0]]]
        comment = max(n for n, text in enumerate(above, 1) if extent_comment(loop.binding, "") in text)
        return [comment, *(module.line_of[stmt] for stmt in found)]
    wanted = LoopId(stage.name, loop.name)
    return sorted({module.line_of[stmt] for stmt in statements(body) if _belongs_to(stmt, wanted)})


def _belongs_to(stmt: Stmt, loop: LoopId) -> bool:
    return loop in loops_of(stmt) or any(loop in var.loops for var in _variables_read(stmt))


def _uses_axis(stmt: Stmt, axis: str) -> bool:
    return any(isinstance(var, LaunchIndex) and var.name == axis for var in _variables_read(stmt))


def _variables_read(stmt: Stmt) -> list[Var]:
    return [var for expr in expressions(stmt) for var in variables(expr)]

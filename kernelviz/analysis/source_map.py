"""The lines of CUDA that belong to each launch, and to each loop of a schedule."""

from __future__ import annotations

import functools

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.cuda.launch import extent_comment
from kernelviz.cuda.read.scanner import find_kernels, line_at
from kernelviz.ir.expr import LaunchIndex, loads, variables
from kernelviz.ir.stmt import Do, For, Function, Let, Stmt, Store, VectorLoad, VectorStore, expressions, statements
from kernelviz.ir.tensor_cores import MultiplyFragments
from kernelviz.lower.indices import name_prefix
from kernelviz.schedule.plan import Loop, Stage


def launch_of_loop(schedule: Schedule, name: str) -> int:
    plan = schedule.plan
    return [stage for stage in plan.stages if not stage.attachment].index(plan.root_of(plan.find(name)[0]))


def launch_of_line(kernel: Kernel, line: int) -> int | None:
    """None for a line outside every kernel's body."""
    program = kernel._program
    launches = kernel.launches
    if len(launches) == 1:
        return 0
    bodies = _body_lines(program.source)
    names = (launch.name.partition("<")[0] for launch in launches)
    return next((n for n, name in enumerate(names) if any(a <= line <= b for a, b in bodies.get(name, ()))), None)


@functools.lru_cache(maxsize=4)
def _body_lines(source: str) -> dict[str, list[tuple[int, int]]]:
    return {k.name: [(line_at(source, a), line_at(source, b)) for a, b in k.bodies] for k in find_kernels(source)}


def lines_of_loop(schedule: Schedule, kernel: Kernel, name: str) -> list[int]:
    """Those that declare the loop or use its index. A serial loop of one turn has none."""
    module = kernel._program.module
    assert module
    stage, loop = schedule.plan.find(name)
    function = module.functions[launch_of_loop(schedule, name)]
    if loop.binding:
        found = [stmt for stmt in statements(function.body) if loop.binding in _launch_axes(stmt)]
        above = module.source.split("\n")[: module.line_of[function.body[0]]]
        comment = max(n for n, text in enumerate(above, 1) if extent_comment(loop.binding, "") in text)
        return [comment, *(module.line_of[stmt] for stmt in found)]
    return sorted({module.line_of[stmt] for stmt in _serial_statements(function, stage, loop)})


def _launch_axes(stmt: Stmt) -> set[str]:
    return {var.name for expr in expressions(stmt) for var in variables(expr) if isinstance(var, LaunchIndex)}


def _serial_statements(function: Function, stage: Stage, loop: Loop) -> list[Stmt]:
    everything = statements(function.body)
    name = name_prefix(stage) + loop.name
    if stage.is_left_to_lowering:
        return _fetch_statements(everything, stage)
    if loop.tensor_core:
        return _tile_statements(everything, {name, f"{name}_tile", f"{name}_pair"})
    headers = [stmt for stmt in everything if isinstance(stmt, For) and stmt.var.name == name]
    if stage.cache:  # two copies of one tensor name their loops alike
        headers = [header for header in headers if _stores_to(header, stage.name)]
    wide = [stmt for stmt in everything if loop.is_vector and _is_wide_access_of(stmt, stage)]
    return wide + [
        stmt
        for header in headers
        for stmt in statements((header,))
        if stmt is header or any(header.var in variables(expr) for expr in expressions(stmt))
    ]


def _tile_statements(everything: list[Stmt], names: set[str]) -> list[Stmt]:
    """The multiplications, and whatever counts the loop's tiles or places a lane in one."""
    return [
        stmt
        for stmt in everything
        if (isinstance(stmt, Do) and isinstance(stmt.call.what, MultiplyFragments))
        or (isinstance(stmt, Let | For) and stmt.var.name in names)
        or any(var.name in names for expr in expressions(stmt) for var in variables(expr))
    ]


def _fetch_statements(everything: list[Stmt], stage: Stage) -> list[Stmt]:
    """The stores to the copy, with the loops, indices and wide loads that serve them."""
    prefix = name_prefix(stage)
    found = {stmt for stmt in everything if _is_store_to(stmt, stage.name)}
    needed: set[object] = set()
    for stmt in reversed(everything):
        if isinstance(stmt, Let | For):
            is_part = stmt.var.name.removeprefix("first_").startswith(prefix) and stmt.var in needed
            needed.discard(stmt.var)
        else:
            is_part = stmt in found or (isinstance(stmt, VectorLoad) and stmt.target in needed)
        if is_part:
            found.add(stmt)
            for expr in expressions(stmt):
                needed.update(variables(expr), (load.buffer for load in loads(expr)))
    return list(found)


def _stores_to(stmt: Stmt, name: str) -> bool:
    return any(_is_store_to(inner, name) for inner in statements((stmt,)))


def _is_store_to(stmt: Stmt, name: str) -> bool:
    if isinstance(stmt, Do):
        return any(pointer.buffer.name == name for pointer in stmt.call.pointed_at("write"))
    return isinstance(stmt, Store | VectorStore) and stmt.buffer.name == name


def _is_wide_access_of(stmt: Stmt, stage: Stage) -> bool:
    if isinstance(stmt, VectorLoad):
        return stmt.buffer.name in {buffer.name for buffer in stage.reads}
    return isinstance(stmt, VectorStore | Do) and _is_store_to(stmt, stage.name)

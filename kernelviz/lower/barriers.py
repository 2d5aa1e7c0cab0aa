"""Place `__syncthreads()` between accesses to a shared buffer that could otherwise race."""

from __future__ import annotations

from dataclasses import dataclass, replace

from kernelviz.ir.expr import Buffer, loads
from kernelviz.ir.stmt import Barrier, Body, For, Function, Stmt, Store, expressions, statements


@dataclass(frozen=True)
class _Accesses:
    reads: frozenset[Buffer] = frozenset()
    writes: frozenset[Buffer] = frozenset()

    def __or__(self, other: _Accesses) -> _Accesses:
        return _Accesses(self.reads | other.reads, self.writes | other.writes)

    def conflicts_with(self, other: _Accesses) -> bool:
        # One buffer is written by one statement, each element by one thread, so writes never race each other.
        return bool(self.writes & other.reads or self.reads & other.writes)


def place_barriers(function: Function) -> Function:
    if not function.allocations("shared") or function.threads == 1:
        return function
    return replace(function, body=_place(function.body, _Accesses())[0])


def _place(body: Body, pending: _Accesses) -> tuple[Body, _Accesses]:
    """`body` with its barriers, and the accesses made since the last of them."""
    placed: list[Stmt] = []
    for stmt in body:
        own = _shared_accesses(stmt)
        if isinstance(stmt, For) and own.conflicts_with(own):
            loop_body, pending = _place_in_loop(stmt.body, pending)
            placed.append(replace(stmt, body=loop_body))
            continue
        if pending.conflicts_with(own):
            placed.append(Barrier())
            pending = _Accesses()
        placed.append(stmt)
        pending |= own
    return tuple(placed), pending


def _place_in_loop(body: Body, pending: _Accesses) -> tuple[Body, _Accesses]:
    placed, at_end = _place(body, pending)
    next_time, _ = _place(body, pending | at_end)
    if _barrier_count(next_time) > _barrier_count(placed):
        # The next iteration would overwrite what this one still reads.
        return (*placed, Barrier()), _Accesses()
    return next_time, at_end


def _barrier_count(body: Body) -> int:
    return sum(isinstance(stmt, Barrier) for stmt in statements(body))


def _shared_accesses(stmt: Stmt) -> _Accesses:
    inside = list(statements((stmt,)))
    reads = {load.buffer for s in inside for expr in expressions(s) for load in loads(expr)}
    writes = {s.buffer for s in inside if isinstance(s, Store)}
    return _Accesses(*(frozenset(b for b in buffers if b.scope == "shared") for buffers in (reads, writes)))

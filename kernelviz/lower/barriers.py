"""Place `__syncthreads()` between accesses to a shared buffer that could otherwise race."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace

from kernelviz.ir.expr import Buffer, Call, Load, Var, walk
from kernelviz.ir.stmt import Barrier, Body, Comment, For, Function, If, Stmt, Store, expressions, nested, statements


@dataclass(frozen=True)
class _Accesses:
    reads: frozenset[Buffer] = frozenset()
    writes: frozenset[Buffer] = frozenset()

    def __or__(self, other: _Accesses) -> _Accesses:
        if not other.reads and not other.writes:
            return self
        return _Accesses(self.reads | other.reads, self.writes | other.writes)

    def conflicts_with(self, other: _Accesses) -> bool:
        # One buffer is written by one statement, each element by one thread, so writes never race each other.
        return bool(self.writes & other.reads or self.reads & other.writes)


_NONE = _Accesses()


def place_barriers(function: Function) -> Function:
    watched = frozenset(function.allocations("shared")) - function.private
    if not watched or function.threads == 1:
        return function
    return replace(function, body=_Placer(watched, function.double_buffered).place(function.body, _Accesses())[0])


class _Placer:
    def __init__(self, watched: frozenset[Buffer], double_buffered: Mapping[Buffer, Var]) -> None:
        self._watched, self._double_buffered = watched, double_buffered
        self._accesses: dict[Stmt, _Accesses] = {}

    def place(self, body: Body, pending: _Accesses) -> tuple[Body, _Accesses]:
        """`body` with its barriers, and the accesses made since the last of them."""
        placed: list[Stmt] = []
        for stmt in body:
            own = self._accesses_of(stmt)
            if isinstance(stmt, For) and own.conflicts_with(own):
                inside, at_end = self.place(stmt.body, _Accesses())
                first = self._until_barrier(inside)
                placed += [Barrier()] * pending.conflicts_with(first)
                # The next turn must not overwrite what this one still reads. Of a double buffer it writes the other
                # half, and its own barrier holds back the turn after it.
                alternating = {buffer for buffer, turn in self._double_buffered.items() if turn is stmt.var}
                wraps = replace(at_end, reads=at_end.reads - alternating).conflicts_with(first)
                placed.append(replace(stmt, body=(*inside, *[Barrier()] * wraps)))
                pending = _Accesses() if wraps else at_end
                continue
            if pending.conflicts_with(own):
                # Before the comment that introduces the statement, if it has one.
                placed.insert(len(placed) - (bool(placed) and isinstance(placed[-1], Comment)), Barrier())
                pending = _Accesses()
            placed.append(stmt)
            pending |= own
        return tuple(placed), pending

    def _until_barrier(self, body: Body) -> _Accesses:
        before = itertools.takewhile(lambda stmt: not isinstance(stmt, Barrier), statements(body))
        return functools.reduce(operator.or_, map(self._own_accesses, before), _Accesses())

    def _accesses_of(self, stmt: Stmt) -> _Accesses:
        if stmt not in self._accesses:
            inner = nested(stmt) if isinstance(stmt, For | If) else ()
            self._accesses[stmt] = functools.reduce(
                operator.or_, map(self._accesses_of, inner), self._own_accesses(stmt)
            )
        return self._accesses[stmt]

    def _own_accesses(self, stmt: Stmt) -> _Accesses:
        if type(stmt) is For:
            return _NONE
        nodes = [node for expr in expressions(stmt) for node in walk(expr)]
        reads = [node.buffer for node in nodes if type(node) is Load]
        writes = [stmt.buffer] if type(stmt) is Store else []
        for call in nodes:
            if type(call) is Call:
                writes += [pointer.buffer for pointer in call.pointed_at("write", "update")]
                for pointer in call.pointed_at("write"):
                    reads.remove(pointer.buffer)
        return _Accesses(self._watched.intersection(reads), self._watched.intersection(writes))

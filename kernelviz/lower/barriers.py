"""Place `__syncthreads()` between accesses to a shared buffer that could otherwise race."""

from __future__ import annotations

import functools
import itertools
import operator
from dataclasses import dataclass, replace

from kernelviz.ir.expr import Buffer, Call, Const, Load, walk
from kernelviz.ir.stmt import Barrier, Body, Comment, For, Function, If, Stmt, Store, expressions, nested, statements


@dataclass(frozen=True)
class _Accesses:
    reads: frozenset[Buffer] = frozenset()
    writes: frozenset[Buffer] = frozenset()
    fills: frozenset[Buffer] = frozenset()  # of a pipeline's later stages, which it guards from readers itself

    def __or__(self, other: _Accesses) -> _Accesses:
        if not other.reads and not other.writes and not other.fills:
            return self
        return _Accesses(self.reads | other.reads, self.writes | other.writes, self.fills | other.fills)

    def conflicts_with(self, later: _Accesses) -> bool:
        # One buffer is written by one statement, each element by one thread, so writes never race each other.
        return bool(self.writes & later.reads or self.reads & later.writes or self.reads & later.fills)


_NONE = _Accesses()


def place_barriers(function: Function) -> Function:
    watched = frozenset(function.allocations("shared")) - function.private
    if not watched or function.threads == 1:
        return function
    return replace(function, body=_Placer(watched, function).place(function.body, _Accesses())[0])


class _Placer:
    def __init__(self, watched: frozenset[Buffer], function: Function) -> None:
        self._watched = watched
        self._double_buffered = function.double_buffered
        self._pipelined = function.pipelined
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
                pending = _Accesses() if wraps else replace(at_end, reads=at_end.reads - self._ends_on_last_stage(stmt))
                continue
            if pending.conflicts_with(own):
                # Before the comment that introduces the statement, if it has one.
                placed.insert(len(placed) - (bool(placed) and isinstance(placed[-1], Comment)), Barrier())
                pending = _Accesses()
            placed.append(stmt)
            pending = _NONE if type(stmt) is Barrier else pending | own
        return tuple(placed), pending

    def _ends_on_last_stage(self, loop: For) -> set[Buffer]:
        """A pipeline that starts again fills every stage but its last before the next barrier."""
        own = (buffer for buffer in self._pipelined if self._double_buffered[buffer] is loop.var)
        return {buffer for buffer in own if isinstance(loop.stop, Const) and loop.stop.value % buffer.shape[0] == 0}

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
        written = self._watched.intersection(writes)
        return _Accesses(self._watched.intersection(reads), written - self._pipelined, written & self._pipelined)

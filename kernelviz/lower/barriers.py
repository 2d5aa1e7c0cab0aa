"""Place `__syncthreads()` between accesses to a shared buffer that could otherwise race."""

from __future__ import annotations

import functools
import itertools
import operator
from dataclasses import dataclass, replace

from kernelviz.ir.expr import Buffer, Call, Const, Load, walk
from kernelviz.ir.stmt import Barrier, Body, Comment, For, Function, If, Stmt, Store, expressions, nested, statements


@dataclass(frozen=True)
class _SharedAccesses:
    """The shared buffers that some statements read and write."""

    reads: frozenset[Buffer] = frozenset()
    writes: frozenset[Buffer] = frozenset()
    fills: frozenset[Buffer] = frozenset()  # writes to a pipeline's later stages, whose own wait protects readers

    def __or__(self, other: _SharedAccesses) -> _SharedAccesses:
        if not other.reads and not other.writes and not other.fills:
            return self
        return _SharedAccesses(self.reads | other.reads, self.writes | other.writes, self.fills | other.fills)

    def conflicts_with(self, later: _SharedAccesses) -> bool:
        # One buffer is written by one statement, each element by one thread, so writes never race each other.
        return bool(self.writes & later.reads or self.reads & later.writes or self.reads & later.fills)


_NONE = _SharedAccesses()


def place_barriers(function: Function) -> Function:
    watched = frozenset(function.allocations("shared")) - function.private
    if not watched or function.threads == 1:
        return function
    return replace(function, body=_BarrierPlacer(watched, function).place(function.body, _NONE)[0])


class _BarrierPlacer:
    def __init__(self, watched: frozenset[Buffer], function: Function) -> None:
        self._watched = watched
        self._double_buffered = function.double_buffered
        self._pipelined = function.pipelined
        self._accesses: dict[Stmt, _SharedAccesses] = {}

    def place(self, body: Body, pending: _SharedAccesses) -> tuple[Body, _SharedAccesses]:
        """Return `body` with its barriers, and the accesses since the last one. `pending` has those before it."""
        placed: list[Stmt] = []
        for stmt in body:
            own = self._accesses_of(stmt)
            if isinstance(stmt, For) and own.conflicts_with(own):
                inside, at_end = self.place(stmt.body, _NONE)
                first = self._until_barrier(inside)
                if pending.conflicts_with(first):
                    placed.append(Barrier())
                # The next iteration must not overwrite what this one still reads. With a double buffer it writes the
                # other half, and its own barrier holds back the iteration after it.
                alternating = {buffer for buffer, var in self._double_buffered.items() if var is stmt.var}
                if replace(at_end, reads=at_end.reads - alternating).conflicts_with(first):
                    inside += (Barrier(),)
                    pending = _NONE
                else:
                    pending = replace(at_end, reads=at_end.reads - self._ends_on_last_stage(stmt))
                placed.append(replace(stmt, body=inside))
                continue
            if pending.conflicts_with(own):
                has_comment = placed and isinstance(placed[-1], Comment)  # it stays next to its statement
                placed.insert(-1 if has_comment else len(placed), Barrier())
                pending = _NONE
            placed.append(stmt)
            pending = _NONE if type(stmt) is Barrier else pending | own
        return tuple(placed), pending

    def _ends_on_last_stage(self, loop: For) -> set[Buffer]:
        """Return the pipelined buffers whose last stage is the one that `loop` reads last.

        A pipeline that starts again fills every stage but its last before the next barrier, so those reads are safe.
        """
        own = (buffer for buffer in self._pipelined if self._double_buffered[buffer] is loop.var)
        return {buffer for buffer in own if isinstance(loop.stop, Const) and loop.stop.value % buffer.shape[0] == 0}

    def _until_barrier(self, body: Body) -> _SharedAccesses:
        before = itertools.takewhile(lambda stmt: not isinstance(stmt, Barrier), statements(body))
        return functools.reduce(operator.or_, map(self._own_accesses, before), _NONE)

    def _accesses_of(self, stmt: Stmt) -> _SharedAccesses:
        if stmt not in self._accesses:
            inner = nested(stmt) if isinstance(stmt, For | If) else ()
            self._accesses[stmt] = functools.reduce(
                operator.or_, map(self._accesses_of, inner), self._own_accesses(stmt)
            )
        return self._accesses[stmt]

    def _own_accesses(self, stmt: Stmt) -> _SharedAccesses:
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
        return _SharedAccesses(self._watched.intersection(reads), written - self._pipelined, written & self._pipelined)

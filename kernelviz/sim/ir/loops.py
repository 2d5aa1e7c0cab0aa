"""Show that a script's `while` loop cannot end."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from kernelviz.ir.expr import Buffer, Call, Expr, Load, Var, walk
from kernelviz.ir.stmt import (
    Allocate,
    Body,
    For,
    If,
    Jump,
    Let,
    Store,
    VectorLoad,
    VectorStore,
    While,
    expressions,
    nested,
)
from kernelviz.sim.flow.endless import contents_of, is_same, with_all_sources
from kernelviz.sim.machine.lanes import Mask
from kernelviz.sim.machine.machine import Machine

_FIRST_LOOK = 64  # iterations
_ENDING = "the loop's ending"


def steering_buffers(loop: While) -> list[Buffer]:
    """The variables and arrays that can affect when `loop` ends."""
    sources: dict[object, set[object]] = defaultdict(set)
    sources[_ENDING] = _read_by([loop.condition])
    _add_sources(loop.body, set(), sources)
    return [name for name in with_all_sources([_ENDING], sources) if isinstance(name, Buffer)]


def _add_sources(body: Body, conditions: set[object], sources: dict[object, set[object]]) -> None:
    for stmt in body:
        read = conditions | _read_by(expressions(stmt))
        calls = (node for expr in expressions(stmt) for node in walk(expr) if isinstance(node, Call))
        written: list[object] = [element.buffer for call in calls for element in call.pointed_at("write", "update")]
        match stmt:
            case Let(var=var) | For(var=var):
                written.append(var)
            case Store(buffer=buffer) | VectorStore(buffer=buffer) | Allocate(buffer=buffer):
                written.append(buffer)
            case VectorLoad():
                written.append(stmt.target)
                read.add(stmt.buffer)
            case Jump():
                written.append(_ENDING)
        for name in written:
            sources[name] |= read
        if isinstance(stmt, For | While | If):
            _add_sources(nested(stmt), read, sources)


def _read_by(exprs: Iterable[Expr]) -> set[object]:
    nodes = (node for expr in exprs for node in walk(expr) if isinstance(node, Load | Var))
    return {node.buffer if isinstance(node, Load) else node for node in nodes}


class LoopWatch:
    """Compares each iteration of one run of a loop with an earlier one, which it renews at each power of two."""

    def __init__(self, machine: Machine, steering: list[Buffer], buffers: Mapping[Buffer, Any]) -> None:
        self._machine = machine
        self._steering = steering
        self._buffers = buffers
        self._iterations = 0
        self._earlier: dict[object, Any] = {}

    def repeats(self, mask: Mask) -> bool:
        """Note that the threads in `mask` start another iteration. Returns whether one has started just so before."""
        self._iterations += 1
        if self._iterations < _FIRST_LOOK:
            return False
        self._machine.counts_changes = True
        state: dict[object, Any] = {b: contents_of(self._buffers[b]) for b in self._steering if b in self._buffers}
        state["mask"] = mask
        if is_same(self._earlier, state):
            return True
        if self._iterations.bit_count() == 1:
            self._earlier = state
        return False

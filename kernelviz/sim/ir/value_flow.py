"""Describe a lowered function to the data-flow graph of `sim/data_flow.py`."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from kernelviz.ir.calls import Atomic, Invoke, StartCopy
from kernelviz.ir.expr import Buffer, Call, Const, Expr, Load, Op, Select, Shuffle, Var, children
from kernelviz.ir.stmt import (
    Allocate,
    Body,
    Do,
    For,
    Function,
    If,
    Jump,
    Let,
    Stmt,
    Store,
    VectorLoad,
    VectorStore,
    While,
)
from kernelviz.ir.subscripts import CheckedPosition
from kernelviz.sim.data_flow import Graph, Memory, Node
from kernelviz.sim.machine.index_checks import may_divide_by_zero


def describe_function(graph: Graph, function: Function, line_of: Mapping[Stmt, int]) -> None:
    """Add a kernel's statements to `graph`, with those of every function that it calls."""
    arrays = [graph.argument(buffer.name) for buffer in function.parameters]
    scalars = [graph.argument(var.name) for var in (*function.scalars, *function.sizes)]
    routines = {routine.name: routine for routine in function.routines}
    _IrCall(graph, routines, line_of, []).describe(function, arrays, scalars)


class _IrCall:
    """One call of a lowered function, as it is added to the graph. Each call has variables of its own."""

    def __init__(
        self, graph: Graph, routines: Mapping[str, Function], line_of: Mapping[Stmt, int], conditions: list[Node]
    ) -> None:
        self._graph = graph
        self._routines = routines
        self._line_of = line_of
        self._nodes: dict[Var | Buffer, Node] = {}  # a variable's value, or a buffer's address
        self._depths: dict[Buffer, int] = {}  # how many conditions are around a local buffer's declaration
        self._conditions = conditions  # of the branches and loops around the current statement
        self._loops: list[int] = []  # the position in `_conditions` of each enclosing loop's condition
        self._result = graph.variable(self)
        self._line = 0

    def describe(self, function: Function, arrays: Sequence[Node], scalars: Sequence[Node]) -> Node:
        """Add the function's body to the graph, and return the node for its result."""
        self._nodes.update(zip(function.parameters, arrays, strict=True))
        self._nodes.update(zip((*function.scalars, *function.sizes), scalars, strict=True))
        self._body(function.body)
        return self._result

    def _body(self, body: Body, condition: Node | None = None) -> None:
        outer = self._conditions
        self._conditions = outer if condition is None else [*outer, condition]
        for stmt in body:
            self._line = self._line_of.get(stmt, self._line)
            self._statement(stmt)
        self._conditions = outer

    def _statement(self, stmt: Stmt) -> None:
        graph = self._graph
        match stmt:
            case Let(var, value):
                self._nodes[var] = self._value(value)
            case Allocate(buffer, initial):
                self._declare(buffer)
                if initial:
                    self._store(Load(buffer, ()), self._value(initial))
            case Store(buffer, indices, value):
                self._store(Load(buffer, indices), self._value(value))
            case VectorLoad(target, buffer, index, _):
                self._declare(target)
                loaded = self._value(Load(buffer, (index,)))
                graph.store(graph.add(self._nodes[target], graph.unknown), loaded, self._line)
            case VectorStore(buffer, index, values):
                for lane, value in enumerate(values):
                    self._store(Load(buffer, (index,)), self._value(value), lane)
            case For(var, start, stop, body):
                counter = self._nodes[var] = graph.variable((self, stmt))
                graph.assign(counter, self._value(start))
                graph.assign(counter, graph.add(counter, self._value(stmt.step)))
                graph.decide(counter, self._loop(stmt, self._value(stop), body))
            case While(condition, body):
                self._loop(stmt, self._value(condition), body)
            case If(condition, body, otherwise):
                self._body(body + otherwise, self._value(condition))
            case Jump():
                self._jump(stmt)
            case Do(call):
                self._value(call)

    def _declare(self, buffer: Buffer) -> None:
        self._nodes[buffer] = self._graph.pointer(Memory(buffer.name, buffer.shape, buffer.dtype.itemsize))
        if buffer.scope == "local":
            self._depths[buffer] = len(self._conditions)

    def _loop(self, loop: Stmt, bound: Node, body: Body) -> Node:
        """Add a loop's body to the graph, and return a node that depends on everything that can end the loop."""
        ending = self._graph.variable((self, loop, "ending"))
        self._graph.assign(ending, self._graph.mix(bound))
        self._graph.use("repeat", ending, self._line)
        self._loops.append(len(self._conditions))
        self._body(body, ending)
        self._loops.pop()
        return ending

    def _jump(self, jump: Jump) -> None:
        if jump.value:
            self._graph.assign(self._result, self._value(jump.value))
            for condition in self._conditions:
                self._graph.decide(self._result, condition)
        if jump.kind != "continue" and self._loops:
            ending, *inside = self._conditions[self._loops[-1] :]
            for condition in inside:
                self._graph.decide(ending, condition)

    def _address(self, element: Load, lane: int = 0) -> Node:
        graph = self._graph
        index = self._value(element.indices[0]) if element.indices else graph.number(0)
        offset = graph.multiply(graph.add(index, graph.number(lane)), graph.number(element.dtype.itemsize))
        return graph.add(self._nodes.get(element.buffer, graph.unknown), offset)

    def _store(self, element: Load, value: Node, lane: int = 0) -> None:
        address = self._address(element, lane)
        self._graph.store(address, value, self._line)
        self._note_conditions(element.buffer, address)

    def _note_conditions(self, buffer: Buffer, address: Node) -> None:
        """Record that the conditions around a store control it, except those around the buffer's declaration too."""
        for condition in self._conditions[self._depths.get(buffer, 0) :]:
            self._graph.if_dependent(condition, functools.partial(self._graph.decide_contents, address, condition))

    def _value(self, expr: Expr) -> Node:
        graph = self._graph
        match expr:
            case Const(value):
                return graph.number(value)
            case Var():
                return self._nodes.get(expr, graph.unknown)
            case Load():
                return graph.load(self._address(expr), self._line)
            case Select():
                return graph.choose(*map(self._value, children(expr)))
            case Shuffle():
                value = self._value(expr.value)
                return graph.choose(self._value(expr.operand), value, value)
            case Op():
                return self._operation(expr)
            case Call():
                return self._call(expr)
        raise AssertionError(f"{type(expr).__name__} should have been lowered")

    def _operation(self, expr: Op) -> Node:
        graph = self._graph
        operands = [self._value(arg) for arg in expr.args]
        if may_divide_by_zero(expr):
            graph.use("divide", operands[1], self._line)
        if not (expr.dtype.is_integer and expr.args[0].dtype.is_integer):
            return graph.mix(*operands)
        return operands[0] if expr.name == "cast" else graph.operation(expr.name, operands)

    def _call(self, call: Call) -> Node:
        graph = self._graph
        what = call.what
        if isinstance(what, CheckedPosition):
            return self._value(call.args[0])
        elements = [arg for n, arg in enumerate(call.args) if n in what.pointers and isinstance(arg, Load)]
        values = [self._value(arg) for n, arg in enumerate(call.args) if n not in what.pointers]
        if isinstance(what, Invoke):
            callee = _IrCall(graph, self._routines, self._line_of, self._conditions)
            return callee.describe(self._routines[what.name], list(map(self._address, elements)), values)
        if isinstance(what, Atomic):
            address = self._address(elements[0])
            found = graph.atomic(address, values, self._line)
            self._note_conditions(elements[0].buffer, address)
            return found
        read = [self._value(element) for element in call.pointed_at("read", "update")]
        result = read[0] if isinstance(what, StartCopy) else graph.mix(*read, *values)
        for element in call.pointed_at("write", "update"):
            self._store(element, result)
        return result

"""Put numbers in place of symbolic sizes, so that the simulator and the reference see only constants."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from kernelviz.ir.algorithm import Algorithm
from kernelviz.ir.expr import Axis, Buffer, Definition, Expr, Load, Reduce, rewrite
from kernelviz.ir.extents import value_of, with_sizes
from kernelviz.ir.stmt import Function, Stmt, Store, VectorLoad, VectorStore, map_own_expressions, map_statements


class Specializer:
    """A rewriter that replaces symbolic sizes with the numbers in `sizes`. It copies each global buffer only once."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self._buffers: dict[Buffer, Buffer] = {}

    def buffer(self, buffer: Buffer) -> Buffer:
        if buffer.scope != "global":
            return buffer
        if buffer not in self._buffers:
            old = buffer.definition
            definition = old and Definition(tuple(map(self._axis, old.axes)), self.expr(old.body))
            shape = tuple(value_of(extent, self._sizes) for extent in buffer.shape)
            self._buffers[buffer] = replace(buffer, shape=shape, definition=definition)
        return self._buffers[buffer]

    def expr(self, expr: Expr) -> Expr:
        def change(node: Expr) -> Expr:
            if isinstance(node, Load):
                return Load(self.buffer(node.buffer), node.indices)
            return replace(node, axes=tuple(map(self._axis, node.axes))) if isinstance(node, Reduce) else node

        return rewrite(with_sizes(expr, self._sizes), change)

    def algorithm(self, algorithm: Algorithm) -> Algorithm:
        inputs, computed, outputs = (
            tuple(map(self.buffer, group)) for group in (algorithm.inputs, algorithm.computed, algorithm.outputs)
        )
        return replace(algorithm, inputs=inputs, computed=computed, outputs=outputs)

    def function(self, function: Function) -> Function:
        def change(stmt: Stmt) -> Stmt:
            stmt = map_own_expressions(stmt, self.expr)
            if isinstance(stmt, Store | VectorLoad | VectorStore):
                return replace(stmt, buffer=self.buffer(stmt.buffer))
            return stmt

        return replace(
            function,
            parameters=tuple(map(self.buffer, function.parameters)),
            bindings={
                axis: replace(b, extent=value_of(b.extent, self._sizes)) for axis, b in function.bindings.items()
            },
            body=map_statements(function.body, change),
        )

    def _axis(self, axis: Axis) -> Axis:
        return replace(axis, extent=value_of(axis.extent, self._sizes))

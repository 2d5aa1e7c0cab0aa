"""Trace a script into IR functions: one launch for each of its outermost bound loops."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from typing import Any

from kernelviz.errors import AlgorithmError, KernelvizError
from kernelviz.hardware.limits import check_extents
from kernelviz.ir.dtypes import as_dtype
from kernelviz.ir.expr import Buffer, Size, Var
from kernelviz.ir.extents import is_constant, number_or_text, sizes_in
from kernelviz.ir.stmt import (
    Binding,
    Body,
    Function,
    Jump,
    JumpKind,
    Stmt,
    Store,
    VectorLoad,
    VectorStore,
    nodes,
    statements,
)
from kernelviz.lang.script.arrays import Array, ArrayType
from kernelviz.lang.script.inlining import inline_calls
from kernelviz.lang.script.loops import ThreadBinding, launch_index
from kernelviz.lang.script.source import ScriptSource
from kernelviz.lang.script.statements import StatementTracer, without_unused_line_marks
from kernelviz.lang.script.tracing import CompilationUnit, Inferences, OpenLaunch, Retrace, Tracer
from kernelviz.lang.value import Value

MAX_LAUNCHES = 256


@dataclass(frozen=True, eq=False)
class TracedScript:
    """The IR of a script, with a function for each launch, before lowering."""

    sources: tuple[tuple[str, int, str], ...]  # (name, first line, text) of the script and each device function
    parameters: tuple[Buffer | Var, ...]
    scratch: tuple[Buffer, ...]
    sizes: tuple[Size, ...]
    read_first: frozenset[str]  # the arrays whose first use is a read
    functions: tuple[Function, ...]


def trace_script(source: ScriptSource) -> TracedScript:
    """Return the IR of a script, tracing it again until its variables and their types are all inferred."""
    inferred = Inferences()
    inferred_for_routines = dict[object, Inferences]()
    while True:
        tracer = Tracer(CompilationUnit(inferred_for_routines), inferred)
        try:
            with tracer.running():
                return _ScriptTracer(source, tracer).trace()
        except Retrace:
            continue
        except KernelvizError as error:  # its message has the user's line, and our own frames would bury that
            raise error.with_traceback(None) from error.__cause__


def _used_by(body: Body) -> set[object]:
    """Return the variables and buffers that `body` uses."""
    accessed = {stmt.buffer for stmt in statements(body) if isinstance(stmt, Store | VectorLoad | VectorStore)}
    return accessed | {
        getattr(node, "buffer", node) for node in nodes(body) if hasattr(node, "buffer") or isinstance(node, Var)
    }


class _ScriptTracer(StatementTracer):
    """The tracer of a script's own statements, which opens a launch at each outermost bound loop."""

    def __init__(self, source: ScriptSource, tracer: Tracer) -> None:
        super().__init__(source, tracer)
        self._parameters = [self._parameter(node) for node in source.parameters]
        self._functions: list[Function] = []

    def trace(self) -> TracedScript:
        source = self.source
        tracer = self.tracer
        self.run(source.definition.body)
        arrays = [item for item in (*self._parameters, *tracer.scratch) if isinstance(item, Buffer)]
        shapes = sizes_in(extent for buffer in arrays for extent in buffer.shape)
        sizes = tuple(dict.fromkeys([*shapes, *(size for function in self._functions for size in function.sizes)]))
        with source.locating_errors(source.definition):
            if not self._functions:
                raise AlgorithmError(
                    'The script launches nothing. Put its work under `for t in kv.thread_binding(256, "threadIdx.x"):`.'
                )
            if clashes := {size.name for size in sizes} & {item.name for item in (*self._parameters, *arrays)}:
                raise AlgorithmError(f"{min(clashes)} is both a kv.size and a parameter. A size needs no parameter.")
        is_numbered = len(self._functions) > 1
        functions = tuple(
            replace(
                function,
                name=f"{source.name}_kernel_{number}" if is_numbered else f"{source.name}_kernel",
                routines=tuple(tracer.unit.routines.values()),
            )
            for number, function in enumerate(self._functions, 1)
        )
        read_first = frozenset(buffer.name for buffer in arrays if tracer.first_use.get(buffer) == "read")
        return TracedScript(
            tuple((one.name, one.definition.lineno, one.text) for one in (source, *tracer.unit.sources)),
            tuple(self._parameters),
            tuple(tracer.scratch),
            sizes,
            read_first,
            functions,
        )

    def _parameter(self, node: ast.arg) -> Buffer | Var:
        name = node.arg
        kind = self.source.annotations.get(node.arg)
        with self.source.locating_errors(node):
            if kind is None:
                raise AlgorithmError(f'{name} needs a type: `{name}: kv.array(1024, "float32")`, or `{name}: float`.')
            if isinstance(kind, Value):
                raise AlgorithmError(f"A kv.size needs no parameter: leave {name} out, and use the size itself.")
            parameter = (
                Buffer(name, kind.dtype, kind.shape) if isinstance(kind, ArrayType) else Var(name, as_dtype(kind))
            )
        self.tracer.in_scope.add(parameter)
        self.variables.assign(name, Array(parameter) if isinstance(parameter, Buffer) else Value(parameter), node)
        return parameter

    def returned(self, value: Any) -> None:
        if value is not None:
            raise AlgorithmError("A kernel returns no value. Store it in an array that is a parameter.")

    def bound_loop(self, node: ast.For, binding: ThreadBinding) -> JumpKind | None:
        tracer = self.tracer
        if tracer.launch:
            return self._bind_axis(node, binding, tracer.launch)
        if len(self._functions) == MAX_LAUNCHES:
            raise AlgorithmError(f"The script exceeds the limit of {MAX_LAUNCHES} launches here.")
        launch = tracer.launch = OpenLaunch(len(self._functions))
        written_before = tracer.written
        tracer.written = set()
        with tracer.nested() as body:
            tracer.emit(self.source.line_of(node))
            self._bind_axis(node, binding, launch)
        tracer.launch = None
        self._finish(launch, body[:-1] if isinstance(body[-1], Jump) else body)
        tracer.written |= written_before
        return None

    def _bind_axis(self, node: ast.For, binding: ThreadBinding, launch: OpenLaunch) -> JumpKind | None:
        assert isinstance(node.target, ast.Name)
        name = node.target.id
        axis = binding.axis
        first = launch.bindings.setdefault(axis, Binding(name, binding.extent, is_reduction=False))
        if axis in launch.open_axes:
            raise AlgorithmError(f"This loop is inside another on {axis}. Use another axis, or range.")
        if first.extent != binding.extent:
            raise AlgorithmError(
                f"{axis} has two extents in one launch: {number_or_text(first.extent)} from loop {first.loop!r} and "
                f"{number_or_text(binding.extent)} here. They are the same threads, so use one extent and an `if`."
            )
        known = {axis: one for axis, one in launch.bindings.items() if is_constant(one.extent)}
        check_extents({a: one.extent for a, one in known.items()}, {a: one.loop for a, one in known.items()})
        launch.open_axes.append(axis)
        index = launch_index(launch, axis, binding.extent)
        self.tracer.in_scope.add(index)
        with self.block(node, "bound loop"):
            self.variables.bind_loop_variable(name, Value(self.tracer.named(index, name)))
            jump = self.run(node.body)
        launch.open_axes.pop()
        return jump

    def _finish(self, launch: OpenLaunch, emitted: list[Stmt]) -> None:
        """Check a traced launch, and add its function to the script."""
        tracer = self.tracer
        if launch.needs_block_shape:
            tracer.inferred.blocks[launch.number] = launch.bindings
            raise Retrace
        for axes, statement in launch.writes.items():
            if outside := [axis for axis, one in launch.bindings.items() if axis not in axes and one.extent != 1]:
                with self.source.locating_errors(statement):
                    raise AlgorithmError(
                        f"This is outside the loop on {outside[0]}, so every iteration of it would repeat this. "
                        f"Move it inside, under `if {launch.bindings[outside[0]].loop} == 0:`."
                    )
        body = inline_calls(without_unused_line_marks(emitted), tracer.temporaries)
        used = _used_by(body)
        arrays = tuple(b for b in (*self._parameters, *tracer.scratch) if isinstance(b, Buffer) and b in used)
        extents = [*(one.extent for one in launch.bindings.values()), *(e for buffer in arrays for e in buffer.shape)]
        function = Function(
            "",
            arrays,
            launch.bindings,
            body,
            tuple(sizes_in([*extents, *(node for node in nodes(body) if isinstance(node, Size))])),
            written=frozenset(buffer.name for buffer in arrays if buffer in tracer.written),
            scalars=tuple(var for var in self._parameters if isinstance(var, Var) and var in used),
            attributes=launch.attributes,
        )
        self._functions.append(function)

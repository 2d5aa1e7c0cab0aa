"""Print lowered functions as a CUDA source file, keeping the line of every statement."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from kernelviz.cuda.launch import Launch, extent_comment
from kernelviz.cuda.print.context import Names
from kernelviz.cuda.print.expressions import ExpressionPrinter
from kernelviz.errors import AlgorithmError
from kernelviz.hardware.attributes import ONE_BLOCK
from kernelviz.hardware.devices import Feature
from kernelviz.hardware.limits import AXES
from kernelviz.ir.calls import UserFunction
from kernelviz.ir.expr import TRUE, Buffer, Const, Expr, Load, Op, op
from kernelviz.ir.extents import number_or_text
from kernelviz.ir.stmt import (
    Allocate,
    Barrier,
    Body,
    Comment,
    Do,
    For,
    Function,
    If,
    Jump,
    Let,
    PythonLine,
    Stmt,
    Store,
    VectorLoad,
    VectorStore,
    While,
    statements,
)

_INDENT = "  "
_SHARED_POOL = "shared_memory"
_MAX_SIGNATURE_WIDTH = 120

_Line = tuple[str, Stmt | None]


@dataclass(frozen=True, eq=False)
class Module:
    """Lowered functions with their CUDA text."""

    functions: tuple[Function, ...]
    launches: tuple[Launch, ...]
    source: str
    line_of: Mapping[Stmt, int]  # counted from 1
    features: frozenset[Feature]
    python_lines: Mapping[int, PythonLine]  # of a script, by the line of CUDA
    user_functions: Sequence[UserFunction]


def print_module(functions: Sequence[Function], user_functions: Sequence[UserFunction] = ()) -> Module:
    """Return the CUDA file that has these functions, after the headers and the helpers that they need."""
    routines = functions[0].routines
    printer = _Printer([*routines, *functions])
    for name in dict.fromkeys(name for function in user_functions for name in function.defined):
        printer.names.reserve(name)
    for size in dict.fromkeys(size for function in (*routines, *functions) for size in function.sizes):
        if printer.names.declare(size, size.name) != size.name:
            raise AlgorithmError(f"The size {size.name!r} has a name that CUDA reserves. Choose another, such as 'n'.")
    launches = tuple(launch_of(function, printer.names.declare(function, function.name)) for function in functions)
    for routine in routines:
        printer.names.declare(routine.name, routine.name)
    bodies = [list(printer.function(function)) for function in (*routines, *functions)]
    includes = "\n".join(f"#include <{header}>" for header in sorted(printer.headers))
    preamble: list[list[_Line]] = [
        [(text, None) for text in section.splitlines()] for section in (includes, *printer.helpers) if section
    ]
    lines = [line for section in (*preamble, *bodies) for line in (("", None), *section)][1:]
    line_of = {stmt: number for number, (_, stmt) in enumerate(lines, 1) if stmt}
    python_lines = {number: printer.origins[stmt] for stmt, number in line_of.items() if stmt in printer.origins}
    source = "".join(f"{text}\n" for text, _ in lines)
    return Module(
        tuple(functions), launches, source, line_of, frozenset(printer.features), python_lines, user_functions
    )


def launch_of(function: Function, name: str) -> Launch:
    x, y, z = map(number_or_text, function.grid)
    arguments = (*(b.name for b in function.parameters), *(var.name for var in (*function.scalars, *function.sizes)))
    attributes = function.attributes
    declared = attributes.cluster or ONE_BLOCK, attributes.cooperative, attributes.bounds_for(function.threads)
    return Launch(name, (x, y, z), function.block, function.dynamic_shared_bytes, arguments, *declared)


def _wanted_names(functions: Sequence[Function]) -> Iterator[str]:
    for function in functions:
        yield function.name
        yield from (parameter.name for parameter in function.parameters)
        yield from (stmt.var.name for stmt in statements(function.body) if isinstance(stmt, Let | For))


def _in_vectors(index: Expr, width: int) -> Expr:
    """Return `index / width`, divided exactly and term by term, so that the GPU makes no signed division."""

    def add(terms: Sequence[Expr]) -> Expr:
        return reduce(partial(op, "+"), terms)

    def terms_of(expr: Expr) -> list[Expr]:
        return (
            [term for arg in expr.args for term in terms_of(arg)] if type(expr) is Op and expr.name == "+" else [expr]
        )

    divided = list[Expr]()
    rest = list[Expr]()
    for term in terms_of(index):
        match term:
            case Const(int(value)) if value % width == 0:
                divided.append(Const(value // width, term.dtype))
            case Op("*", (factor, Const(int(value)))) if value % width == 0:
                divided.append(factor if value == width else op("*", factor, Const(value // width, term.dtype)))
            case _:
                rest.append(term)
    return add([op("quotient", add(rest), Const(width, index.dtype)), *divided] if rest else divided)


class _Printer(ExpressionPrinter):
    def __init__(self, functions: Sequence[Function]) -> None:
        super().__init__(Names(_wanted_names(functions)))
        self.origins: dict[Stmt, PythonLine] = {}
        self._origin: PythonLine | None = None

    def function(self, function: Function) -> Iterator[_Line]:
        with self.names.scope():
            parameters = [
                f"{self._pointer(function, buffer)} {self.names.declare(buffer, buffer.name)}"
                for buffer in function.parameters
            ]
            parameters += [f"{self.c_type(var.dtype)} {self.names.declare(var, var.name)}" for var in function.scalars]
            parameters += [f"long long {size.name}" for size in function.sizes]
            head = self._head(function)
            if len(one_line := f"{head}{', '.join(parameters)}) {{") <= _MAX_SIGNATURE_WIDTH:
                yield one_line, None
            else:
                yield head, None
                for position, parameter in enumerate(parameters, 1):
                    yield f"{_INDENT * 2}{parameter}{') {' if position == len(parameters) else ','}", None
            for axis in AXES:
                if axis in function.bindings:
                    yield _INDENT + extent_comment(axis, number_or_text(function.bindings[axis].extent)), None
            if function.dynamic_shared_bytes:
                pool = self.names.declare(_SHARED_POOL, _SHARED_POOL)
                alignment = max((s.alignment for s in function.body if isinstance(s, Allocate)), default=16)
                yield f"{_INDENT}extern __shared__ __align__({alignment}) unsigned char {pool}[];", None
            yield from self._block(function.body)

    def _head(self, function: Function) -> str:
        if function.is_script and not function.bindings:
            result = self.c_type(function.result) if function.result else "void"
            return f"__device__ {result} {self.names[function.name]}("
        attributes = function.attributes
        self.features.update(attributes.features)
        cluster = f" __cluster_dims__{attributes.cluster}" if attributes.cluster else ""
        return f'extern "C" __global__ void {attributes.bounds_for(function.threads)}{cluster} {self.names[function]}('

    def _pointer(self, function: Function, buffer: Buffer) -> str:
        is_written = function.writes(buffer)
        # With __restrict__, ptxas moves a prefetch past the barrier and down to its use, which undoes it. It could do
        # that to a script's threads too, which may pass values through the arrays that they write.
        may_move = not function.prefetches and not (function.is_script and (is_written or not function.bindings))
        const = "" if is_written else "const "
        restrict = " __restrict__" if may_move else ""
        return f"{const}{self.c_type(buffer.dtype)}*{restrict}"

    def _block(self, body: Body) -> Iterator[_Line]:
        for stmt in body:
            if type(stmt) is PythonLine:
                self._origin = stmt
                continue
            if self._origin:
                self.origins[stmt] = self._origin
            for text, owner in self._statement(stmt):
                yield _INDENT + text, owner
        yield "}", None

    def _statement(self, stmt: Stmt) -> Iterator[_Line]:
        match stmt:
            case Let(var, value):
                text = self.assigned(value)
                yield f"const {self.c_type(var.dtype)} {self.names.declare(var, var.name)} = {text};", stmt
            case Allocate(buffer, dynamic_offset=int(offset)):
                start = f"({self.names[_SHARED_POOL]} + {offset})" if offset else self.names[_SHARED_POOL]
                pointer = f"{self.c_type(buffer.dtype)}*"
                yield f"{pointer} const {self.names.declare(buffer, buffer.name)} = ({pointer}){start};", stmt
            case VectorLoad(target, buffer, index, condition):
                kind = self.vector_type(target.dtype, target.size)
                text = f"*(const {kind}*)&{self.text(Load(buffer, (index,)))}"
                # Indexed as floats, NVRTC sometimes splits a piece off the load.
                if buffer.scope == "shared" and stmt.is_aligned:
                    text = f"((const {kind}*){self.names[buffer]})[{self.text(_in_vectors(index, target.size))}]"
                if condition != TRUE:
                    text = f"{self.text(condition, 1)} ? {text} : {kind}{{}}"
                yield f"const {kind} {self.names.declare(target, target.name)} = {text};", stmt
                self.vectors.add(target)
            case VectorStore(buffer, index, values):
                kind = self.vector_type(buffer.dtype, len(values))
                yield f"*({kind}*)&{self.text(Load(buffer, (index,)))} = {self.vector(values)};", stmt
            case Allocate(buffer, initial):
                storage = f"__shared__ __align__({stmt.alignment}) " if buffer.scope == "shared" else ""
                size = f"[{buffer.size}]" if buffer.shape else ""
                start = "" if initial is None else f" = {self.assigned(initial)}"
                yield (
                    f"{storage}{self.c_type(buffer.dtype)} {self.names.declare(buffer, buffer.name)}{size}{start};",
                    stmt,
                )
            case Store(buffer, indices, value):
                element = Load(buffer, indices)
                if isinstance(value, Op) and value.name == "+" and value.args[0] == element:
                    yield f"{self.text(element)} += {self.assigned(value.args[1])};", stmt
                else:
                    yield f"{self.text(element)} = {self.assigned(value)};", stmt
            case For(var, first, stop, body, unroll):
                if unroll is not None:
                    yield f"#pragma unroll {unroll or ''}".strip(), None
                with self.names.scope():
                    name = self.names.declare(var, var.name)
                    test = f"{name} {'>' if stmt.counts_down else '<'} {self.text(stop, 8, not stmt.counts_down)}"
                    start = f"{self.c_type(var.dtype)} {name} = {self.text(first)}"
                    yield f"for ({start}; {test}; {self._step(name, stmt.step)}) {{", stmt
                    yield from self._block(body)
            case While(condition, body):
                yield f"while ({self.text(condition)}) {{", stmt
                with self.names.scope():
                    yield from self._block(body)
            case If():
                yield f"if ({self.text(stmt.condition)}) {{", stmt
                yield from self._branches(stmt)
            case Jump(kind, value):
                yield f"{kind} {self.assigned(value)};" if value else f"{kind};", stmt
            case Barrier():
                yield "__syncthreads();", stmt
            case Do(call):
                yield f"{self.text(call)};", stmt
            case Comment(text):
                yield f"// {text}", stmt

    def _step(self, name: str, step: Expr) -> str:
        if not isinstance(step, Const):
            return f"{name} += {self.text(step)}"
        sign = "+" if step.value > 0 else "-"
        return f"{sign * 2}{name}" if abs(step.value) == 1 else f"{name} {sign}= {abs(step.value)}"

    def _branches(self, stmt: If) -> Iterator[_Line]:
        with self.names.scope():
            *lines, end = self._block(stmt.body)
        yield from lines
        rest = [inner for inner in stmt.otherwise if not isinstance(inner, PythonLine)]
        if len(rest) == 1 and isinstance(rest[0], If):
            if isinstance(first := stmt.otherwise[0], PythonLine):
                self.origins[rest[0]] = first
            yield f"}} else if ({self.text(rest[0].condition)}) {{", rest[0]
            yield from self._branches(rest[0])
        elif rest:
            yield "} else {", None
            with self.names.scope():
                yield from self._block(stmt.otherwise)
        else:
            yield end

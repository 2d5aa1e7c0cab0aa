"""Print lowered functions as a CUDA source file, keeping the line of every statement."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kernelviz.cuda.expressions import ExpressionPrinter
from kernelviz.cuda.launch import Launch, extent_comment
from kernelviz.cuda.names import Names
from kernelviz.hardware.limits import AXES
from kernelviz.ir.expr import Load, Op
from kernelviz.ir.stmt import Allocate, Barrier, Body, Comment, For, Function, If, Let, Stmt, Store, statements

_INDENT = "  "
_MAX_SIGNATURE_WIDTH = 120

_Line = tuple[str, Stmt | None]


@dataclass(frozen=True, eq=False)
class Module:
    """Lowered functions with their CUDA text."""

    functions: tuple[Function, ...]
    launches: tuple[Launch, ...]
    source: str
    line_of: Mapping[Stmt, int]  # from 1


def print_module(functions: Sequence[Function]) -> Module:
    printer = _Printer(functions)
    launches = tuple(
        Launch(printer.names.declare(f, f.name), f.grid, f.block, arguments=tuple(p.name for p in f.parameters))
        for f in functions
    )
    bodies = [list(printer.function(function)) for function in functions]
    includes = "\n".join(f"#include <{header}>" for header in sorted(printer.headers))
    preamble: list[list[_Line]] = [
        [(text, None) for text in section.splitlines()] for section in (includes, *printer.helpers) if section
    ]
    lines = [line for section in (*preamble, *bodies) for line in (("", None), *section)][1:]
    line_of = {stmt: number for number, (_, stmt) in enumerate(lines, 1) if stmt}
    return Module(tuple(functions), launches, "".join(f"{text}\n" for text, _ in lines), line_of)


def _wanted_names(functions: Sequence[Function]) -> Iterator[str]:
    for function in functions:
        yield function.name
        yield from (parameter.name for parameter in function.parameters)
        yield from (stmt.var.name for stmt in statements(function.body) if isinstance(stmt, Let | For))


class _Printer(ExpressionPrinter):
    def __init__(self, functions: Sequence[Function]) -> None:
        super().__init__(Names(_wanted_names(functions)))

    def function(self, function: Function) -> Iterator[_Line]:
        with self.names.scope():
            parameters = [
                f"{'' if buffer is function.output else 'const '}{self.c_type(buffer.dtype)}* __restrict__ "
                f"{self.names.declare(buffer, buffer.name)}"
                for buffer in function.parameters
            ]
            head = f'extern "C" __global__ void __launch_bounds__({function.threads}) {self.names[function]}('
            if len(one_line := f"{head}{', '.join(parameters)}) {{") <= _MAX_SIGNATURE_WIDTH:
                yield one_line, None
            else:
                yield head, None
                for position, parameter in enumerate(parameters, 1):
                    yield f"{_INDENT * 2}{parameter}{') {' if position == len(parameters) else ','}", None
            for axis in AXES:
                if axis in function.bindings:
                    yield _INDENT + extent_comment(axis, function.bindings[axis].extent), None
            yield from self._block(function.body)

    def _block(self, body: Body) -> Iterator[_Line]:
        for stmt in body:
            for text, owner in self._statement(stmt):
                yield _INDENT + text, owner
        yield "}", None

    def _statement(self, stmt: Stmt) -> Iterator[_Line]:
        match stmt:
            case Let(var, value):
                text = self.assigned(value)
                yield f"const {self.c_type(var.dtype)} {self.names.declare(var, var.name)} = {text};", stmt
            case Allocate(buffer, initial):
                storage = "__shared__ __align__(16) " if buffer.scope == "shared" else ""
                size = f"[{buffer.size}]" if buffer.shape else ""
                start = "" if initial is None else f" = {self.assigned(initial)}"
                yield (
                    f"{storage}{self.c_type(buffer.dtype)} {self.names.declare(buffer, buffer.name)}{size}{start};",
                    stmt,
                )
            case Store(buffer, indices, value):
                target = Load(buffer, indices)
                if isinstance(value, Op) and value.name == "+" and value.args[0] == target:
                    yield f"{self.text(target)} += {self.assigned(value.args[1])};", stmt
                else:
                    yield f"{self.text(target)} = {self.assigned(value)};", stmt
            case For(var, start, stop, body, unroll):
                if unroll is not None:
                    yield f"#pragma unroll {unroll or ''}".strip(), None
                with self.names.scope():
                    name = self.names.declare(var, var.name)
                    header = f"{self.c_type(var.dtype)} {name} = {self.text(start)}; {name} < {self.text(stop, 8)}"
                    yield f"for ({header}; ++{name}) {{", stmt
                    yield from self._block(body)
            case If(condition, body):
                yield f"if ({self.text(condition)}) {{", stmt
                with self.names.scope():
                    yield from self._block(body)
            case Barrier():
                yield "__syncthreads();", stmt
            case Comment(text):
                yield f"// {text}", stmt

"""A lowered kernel has two texts: the CUDA that users see, and one that marks each index which may leave its axis.

The second has the same lines, and only the PTX engine's unoptimised build is made from it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kernelviz.cuda.compile import nvrtc, subscripts
from kernelviz.cuda.print.calls.registry import prints
from kernelviz.cuda.print.expressions import ExpressionPrinter
from kernelviz.cuda.print.printer import Module, print_module
from kernelviz.ir.expr import Call
from kernelviz.ir.stmt import Function, Stmt, statements
from kernelviz.ir.subscripts import CheckedPosition, has_checks, parts_of, without_checks
from kernelviz.ir.user_code import UserFunction


def print_lowered(functions: Sequence[Function], user_functions: Sequence[UserFunction]) -> Module:
    """The module whose text is the plain CUDA, and whose functions keep their checks for the IR engine."""
    if not any(map(has_checks, functions)):
        return print_module(functions, user_functions)
    module = print_module([without_checks(function) for function in functions], user_functions)
    pairs = zip(_statements_of(functions), _statements_of(module.functions), strict=True)
    line_of = {checked: module.line_of[plain] for checked, plain in pairs if plain in module.line_of}
    return replace(module, functions=tuple(functions), line_of=line_of)


def compile_printed(module: Module, arch: str, options: Sequence[str]) -> nvrtc.Compiled:
    is_checked = "-G" in options and any(map(has_checks, module.functions))
    # Text that a user has rewritten no longer follows from the functions.
    if not is_checked or module.source != print_lowered(module.functions, module.user_functions).source:
        return nvrtc.compile_cuda(module.source, arch, options)
    marked = print_module(module.functions, module.user_functions)
    lines = marked.source.split("\n")
    first = min(marked.line_of, key=marked.line_of.__getitem__)
    lines.insert(marked.line_of[first] - 1, f"#line {module.line_of[first]}")  # the indices may need another helper
    flags = [*options, f"--pre-include={subscripts.HEADER}"]
    return nvrtc.compile_cuda("\n".join(lines), arch, flags, headers=[subscripts.header()])


def _statements_of(functions: Sequence[Function]) -> list[Stmt]:
    return [stmt for function in (*functions[0].routines, *functions) for stmt in statements(function.body)]


@prints(CheckedPosition)
def _marked_position(what: CheckedPosition, call: Call, printer: ExpressionPrinter) -> str:
    parts = parts_of(call)
    position = f"(long long){printer.atom(parts.indices[0])}"
    for axis in range(1, len(parts.indices)):
        index = printer.atom(parts.indices[axis])
        extent = printer.atom(parts.extents[axis - 1])
        if axis in what.axes:
            mark = f"kernelviz_index<{axis}, false, 1>"
            index = f"{mark}({index}, {extent})"
            if axis == len(parts.extents) and what.count > 1:
                index = f"({mark}({index} + {what.count - 1}, {extent}) - {what.count - 1})"
        position = f"({position} * {extent} + {index})"
    return position

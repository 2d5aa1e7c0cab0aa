"""`print` in a script: text, scalars and whole arrays, through `printf`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from kernelviz.errors import AlgorithmError
from kernelviz.ir.calls import Printf
from kernelviz.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32
from kernelviz.ir.expr import Call, Const, Expr, op
from kernelviz.ir.stmt import Do, For, If
from kernelviz.lang.script.arrays import Array
from kernelviz.lang.script.loops import Range, counter_of
from kernelviz.lang.script.tracing import current
from kernelviz.lang.script.vector import Vector
from kernelviz.lang.typing_rules import as_data, convert
from kernelviz.lang.value import Value, expr_of

_MAX_PRINTF_VALUES = 32
_FORMAT = re.compile(r"(?P<layout>[-+ ]?#?0?\d{0,3}(?:\.\d{1,2})?)(?P<kind>[dxXoeEfgG]?)")


class PrintedValue(NamedTuple):
    """A value to print, with its format specification, such as "8.3f"."""

    value: Any
    spec: str = ""


class FormattedText(tuple[str | PrintedValue, ...]):
    """An f-string that contains values which are known only when the kernel runs."""


def formatted(*parts: str | PrintedValue) -> str | FormattedText:
    """Stand in for an f-string in a script. The result is a plain string if every value is already known."""
    pieces = [p if isinstance(p, str) or _is_on_gpu(p.value) else format(p.value, p.spec) for p in parts]
    return "".join(map(str, pieces)) if all(isinstance(piece, str) for piece in pieces) else FormattedText(pieces)


def script_print(*values: Any, sep: str = " ", end: str = "\n") -> None:
    """Stand in for `print` in a script, by emitting calls of `printf`."""
    if current("print", on_host=True).body is None:
        raise AlgorithmError("print runs on the GPU, so it belongs inside a kv.thread_binding loop.")
    parts: list[str | PrintedValue] = []
    for position, value in enumerate(values):
        if position:
            parts.append(sep)
        parts += _parts(value)
    _emit([*parts, end])


def _is_on_gpu(value: object) -> bool:
    return isinstance(value, Value | Vector | Array | FormattedText) or (
        isinstance(value, tuple | list) and any(map(_is_on_gpu, value))
    )


def _parts(value: Any, spec: str = "") -> list[str | PrintedValue]:
    """Return `value` flattened into literal text and values for `printf` to format."""
    value = list(value) if isinstance(value, Vector) else value
    if isinstance(value, FormattedText):
        return [piece for part in value for piece in ([part] if isinstance(part, str) else _parts(*part))]
    if isinstance(value, tuple | list) and _is_on_gpu(value):
        opening, closing = "[]" if isinstance(value, list) else "()"
        return [opening, *[piece for item in value for piece in (", ", *_parts(item, spec))][1:], closing]
    return [PrintedValue(value, spec) if _is_on_gpu(value) else str(value)]


def _emit(parts: Sequence[str | PrintedValue]) -> None:
    """Emit as few calls of `printf` as will print `parts`."""
    template = ""
    arguments = list[Expr]()

    def flush() -> None:
        nonlocal template
        if template:
            current("print").emit(Do(Call(Printf(template), tuple(arguments))))
        template = ""
        arguments.clear()

    for part in parts:
        if isinstance(part, str):
            template += part.replace("\0", "").replace("%", "%%")
        elif isinstance(part.value, Array):
            flush()
            _emit_array(part.value, (), part.spec)
        else:
            if len(arguments) == _MAX_PRINTF_VALUES:
                flush()
            specifier, argument = _printf_argument(as_data(expr_of(part.value)), part.spec)
            template += specifier
            arguments.append(argument)
    flush()


def _printf_argument(value: Expr, spec: str) -> tuple[str, Expr]:
    """Return the `printf` specifier for a Python format specification, and `value` converted to match it."""
    found = _FORMAT.fullmatch(spec)
    if not found or (value.dtype.is_float and found["kind"] in tuple("dxXo")):
        raise AlgorithmError(f"A {value.dtype} cannot be printed as {spec!r}. Use a format such as 8.3f, e, 4d or 08x.")
    layout = found["layout"].removeprefix("-")
    kind = found["kind"] or ("g" if value.dtype.is_float else "d")
    if kind in "eEfgG":
        fits_float32 = value.dtype.is_float and value.dtype is not FLOAT64
        return f"%{layout}{kind}", convert(value, FLOAT32 if fits_float32 else FLOAT64)
    value = convert(value, INT32) if value.dtype is BOOL or value.dtype.is_narrow else value
    kind = "u" if kind == "d" and value.dtype.kind == "uint" else kind
    length = "ll" if value.dtype.itemsize == 8 else ""
    return f"%{layout}{length}{kind}", value


def _emit_array(array: Array, outer: tuple[Value, ...], spec: str) -> None:
    """Emit the loops that print the part of `array` whose leading indices are `outer`."""
    tracer = current("print")
    if len(outer) == len(array.shape):
        _emit([PrintedValue(array[outer], spec)])
        return
    counter = counter_of(tracer, "shown", Range(array.shape[len(outer)]).terms)
    _emit(["["])
    with tracer.nested(counter.var) as body:
        with tracer.nested() as separator:
            _emit([", " if len(outer) + 1 == len(array.shape) else ",\n" + " " * (len(outer) + 1)])
        tracer.emit(If(op(">", counter.var, Const(0)), tuple(separator)))
        _emit_array(array, (*outer, Value(counter.var)), spec)
    tracer.emit(For(counter.var, counter.start, counter.stop, tuple(body)))
    _emit(["]"])

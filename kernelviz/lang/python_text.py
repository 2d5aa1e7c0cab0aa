"""Algorithms as Python text: for display, and as source that rebuilds them."""

from __future__ import annotations

import json
import keyword
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import replace

from kernelviz.errors import AlgorithmError
from kernelviz.ir.algorithm import Algorithm, definition_of, unused_name
from kernelviz.ir.bits import BitCall, Pack, ToFourBits, Unpack
from kernelviz.ir.dtypes import INDEX
from kernelviz.ir.expr import (
    COMPARISONS,
    Axis,
    Buffer,
    Call,
    Const,
    Definition,
    Expr,
    Load,
    Op,
    Reduce,
    Select,
    Var,
    op,
    walk,
)
from kernelviz.ir.extents import as_expr, as_extent
from kernelviz.lang.packed import element_indices, element_shape, element_type, formula_of
from kernelviz.lang.typing_rules import Term, common_type, data_type, operand_type

_PRECEDENCE = {
    **dict.fromkeys(COMPARISONS, 1),
    "or": 2,
    "|": 2,
    "^": 3,
    "and": 4,
    "&": 4,
    "<<": 5,
    ">>": 5,
    "+": 6,
    "-": 6,
    **dict.fromkeys(("*", "/", "//", "%"), 7),
}
_PREFIX = 8
_ATOM = 9
_SYMBOLS = {"and": "&", "or": "|", "not": "~", "~": "~", "neg": "-"}
_FUNCTIONS = {"max": "maximum", "min": "minimum", "pow": "power", "rint": "round"}

Names = Mapping[Buffer | Var, str]


def literal(value: object) -> str:
    """Return a string, a number, None or a list of them as Python source."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if value.isprintable() else repr(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    return repr(value)


def expression_text(expr: Expr, names: Names | None = None) -> str:
    """Return `expr` as the Python that a user would write. `names` overrides the names of buffers and variables."""
    return _PythonWriter(names or {}).text(expr)


def tensor_text(buffer: Buffer) -> str:
    """Return a tensor's name, type and shape and, if it is computed, its formula."""
    name = buffer.name or "tensor"
    head = f"{name}: {element_type(buffer)}[{', '.join(expression_text(as_expr(e)) for e in element_shape(buffer))}]"
    definition = buffer.definition and replace(buffer.definition, body=formula_of(buffer.definition))
    return f"{head}\n{formula_text(name, definition)}" if definition else head


def formula_text(name: str, definition: Definition) -> str:
    """Return the assignment that one iteration of a tensor's loops makes. A 4-bit tensor's assigns two elements."""
    indices = [axis.var.name for axis in definition.axes]
    body = definition.body
    if isinstance(body, Call) and isinstance(body.what, Pack):
        *outer, last = indices
        halves = (f"{name}[{', '.join([*outer, index])}]" for index in (f"{last} * 2", f"{last} * 2 + 1"))
        return f"{', '.join(halves)} = {', '.join(map(expression_text, body.args))}"
    reduce_axes = definition.all_axes[len(definition.axes) :]
    ranges = ", ".join(f"{axis.start} <= {axis.var.name} < {expression_text(_stop(axis))}" for axis in reduce_axes)
    assignment = f"{name}[{', '.join(indices) or '()'}] = {expression_text(body)}"
    return f"{assignment}  # {ranges}" if ranges else assignment


def _stop(axis: Axis) -> Expr:
    return as_expr(as_extent(op("+", axis.extent, axis.start)))


def algorithm_source(algorithm: Algorithm) -> tuple[list[str], Names]:
    """Return the Python statements that rebuild `algorithm`, and the variable that holds each tensor."""
    spatial = [axis.var for buffer in algorithm.computed for axis in definition_of(buffer).axes]
    taken = {"kv", "schedule", "float", *keyword.kwlist}
    names: dict[Buffer | Var, str] = {}
    # A lambda's arguments name the loops, so they keep their names, and anything that clashes is renamed.
    aliases = {name: unused_name(name, {var.name for var in spatial}) for name in ("kv", "float")}
    taken |= {*aliases.values(), *(var.name for var in spatial)}
    reduce_axes = _reduce_axes(algorithm.computed)
    items: list[Buffer | Var] = [
        *algorithm.sizes,
        *algorithm.inputs,
        *algorithm.computed,
        *(axis.var for axis in reduce_axes),
    ]
    for item in items:
        word = re.sub(r"\W", "_", unicodedata.normalize("NFKC", item.name), flags=re.ASCII).strip("_")
        names[item] = unused_name(word if word.isidentifier() else f"t{word}", taken)
        taken.add(names[item])

    lines = ["import kernelviz as kv", *(f"{alias} = {name}" for name, alias in aliases.items() if alias != name), ""]
    writer = _PythonWriter(names, aliases["kv"], aliases["float"])

    def shape(buffer: Buffer) -> str:
        extents = [writer.text(as_expr(extent)) for extent in element_shape(buffer)]
        return f"({extents[0]},)" if len(extents) == 1 else f"({', '.join(extents)})"

    lines += [f"{names[size]} = kv.size({literal(size.name)})" for size in algorithm.sizes]
    for buffer in algorithm.inputs:
        lines.append(
            f'{names[buffer]} = kv.placeholder({shape(buffer)}, "{element_type(buffer)}", name={literal(buffer.name)})'
        )
    for axis in reduce_axes:
        extent = f"({axis.start}, {writer.text(_stop(axis))})" if axis.start else writer.text(_stop(axis))
        lines.append(f"{names[axis.var]} = kv.reduce_axis({extent}, name={literal(axis.var.name)})")
    for buffer in algorithm.computed:
        definition = definition_of(buffer)
        head = f"lambda {', '.join(axis.var.name for axis in definition.axes)}".strip()
        body = writer.formula(formula_of(definition))
        lines.append(f"{names[buffer]} = kv.compute({shape(buffer)}, {head}: {body}, name={literal(buffer.name)})")
    return lines, names


def _reduce_axes(buffers: Iterable[Buffer]) -> list[Axis]:
    nodes = (node for buffer in buffers for node in walk(definition_of(buffer).body))
    return list(dict.fromkeys(axis for node in nodes if isinstance(node, Reduce) for axis in node.axes))


def _number(const: Const) -> int | float:
    """Return the number to print for a constant. A one-byte float's is exact, as a shorter one would mislead."""
    return const.value if const.dtype.is_small_float else const.shortest


def _without_cast(expr: Expr) -> Term:
    """Return `expr` without its outer cast, or a constant as a plain number."""
    if isinstance(expr, Const):
        return _number(expr)
    return expr.args[0] if isinstance(expr, Op) and expr.name == "cast" else expr


class _PythonWriter:
    """A printer of expressions as Python. `module` and `to_float` are the names that `kv` and `float` go by."""

    def __init__(self, names: Names, module: str = "kv", to_float: str = "float") -> None:
        self._names = names
        self._kv = module
        self._float = to_float

    def formula(self, expr: Expr) -> str:
        """Return the text of a whole formula, without the implicit cast that stores an index as an integer."""
        uncast = _without_cast(expr)
        is_implied = not isinstance(uncast, int | float) and uncast.dtype is INDEX and data_type(uncast) is expr.dtype
        return self.text(uncast if is_implied else expr)

    def text(self, term: Term, least_precedence: int = 0) -> str:
        text, precedence = self._write(term)
        return f"({text})" if precedence < least_precedence else text

    def _write(self, term: Term) -> tuple[str, int]:
        """Return the text of `term`, and the precedence of its outermost operator."""
        match term:
            case int() | float():
                text = repr(term) if math.isfinite(term) else f'{self._float}("{term}")'
                return text, _PREFIX if text.startswith("-") else _ATOM
            case Const(value, dtype):
                if dtype is INDEX:
                    return self._write(value)
                return f'{self._kv}.const({self.text(_number(term))}, "{dtype}")', _ATOM
            case Var():
                return self._names.get(term, term.name), _ATOM
            case Load(buffer, indices):
                inside = ", ".join(self.text(_without_cast(index)) for index in indices) or "()"
                return f"{self._names.get(buffer, buffer.name or 'tensor')}[{inside}]", _ATOM
            case Select(condition, if_true, if_false):
                parts = [condition, *self._operands(None, (if_true, if_false))]
                return f"{self._kv}.where({', '.join(map(self.text, parts))})", _ATOM
            case Reduce(combiner, source, axes):
                listed = ", ".join(self.text(axis.var) for axis in axes)
                axis = listed if len(axes) == 1 else f"[{listed}]"
                return f"{self._kv}.{combiner}({self.formula(source)}, axis={axis})", _ATOM
            case Op("cast", (arg,), dtype):
                return f'{self.text(arg, _ATOM)}.astype("{dtype}")', _ATOM
            case Op():
                return self._operation(term)
            case Call(Unpack()):
                return self._write(Load(*element_indices(term)))
            case Call(ToFourBits(saturates=True) as what, (Op("cast", (arg,)),)) | Call(BitCall() as what, (arg,)):
                return what.python(self._kv, [self.text(arg, _ATOM)]), _ATOM
            case Call(what, args):
                return what.python(self._kv, [self.text(arg) for arg in args]), _ATOM
        raise AssertionError(f"algorithms have no {type(term).__name__}")

    def _operation(self, expr: Op) -> tuple[str, int]:
        operands = self._operands(expr.name, expr.args)
        symbol = _SYMBOLS.get(expr.name, expr.name)
        if precedence := _PRECEDENCE.get(expr.name):
            left = self.text(operands[0], precedence + 1 if expr.name in COMPARISONS else precedence)
            return f"{left} {symbol} {self.text(operands[1], precedence + 1)}", precedence
        if expr.name in _SYMBOLS:
            return f"{symbol}{self.text(operands[0], _ATOM)}", _PREFIX
        return f"{self._kv}.{_FUNCTIONS.get(expr.name, expr.name)}({', '.join(map(self.text, operands))})", _ATOM

    def _operands(self, name: str | None, args: tuple[Expr, ...]) -> list[Term]:
        """Return an operation's arguments without the casts that type promotion would put back."""
        operands: list[Term] = list(args)
        for position, arg in reversed(list(enumerate(args))):
            trial = [*operands]
            trial[position] = _without_cast(arg)
            if (name in _PRECEDENCE or name in _SYMBOLS) and all(isinstance(t, int | float) for t in trial):
                continue  # Python would compute it itself, by its own rules
            if name in COMPARISONS and isinstance(trial[position], Var if position else int | float):
                continue  # Python would reflect a comparison with a number on the left, or a reduce axis on the right
            try:
                if (operand_type(name, trial) if name else common_type(trial)) is arg.dtype:
                    operands = trial
            except AlgorithmError:
                continue  # the conversion is needed
        return operands

"""Evaluate a C integer expression such as `(n + 255) / 256`. Nothing in it is ever executed."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping

_MAX_LENGTH = 400  # also keeps the tree shallow enough to walk by recursion
_MAX_MACRO_DEPTH = 16
_CAST = re.compile(r"\(\s*(?:(?:unsigned|signed|long|int|uint|size_t|u?int(?:32|64)_t)\b\s*)+\)")


class NotArithmetic(ValueError):
    """The text is prose, or uses an operation that an extent cannot have."""


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _quotient,
    ast.Mod: lambda a, b: a - _quotient(a, b) * b,
    ast.LShift: lambda a, b: a << min(b, 128),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
_FUNCTIONS: dict[str, Callable[..., int]] = {"min": min, "max": max}


def expand_macros(text: str, macros: Mapping[str, str]) -> str:
    """Return `text` with each macro replaced by its body, in brackets unless that is one word."""

    def value(word: re.Match[str]) -> str:
        body = macros.get(word[0], word[0])[: _MAX_LENGTH + 1]
        return body if re.fullmatch(r"\w+", body) else f"({body})"

    for _ in range(_MAX_MACRO_DEPTH):
        expanded = re.sub(r"\b[A-Za-z_]\w*", value, text) if len(text) <= _MAX_LENGTH else text
        if expanded == text:
            break
        text = expanded
    return text


def names_in(text: str) -> list[str]:
    """Return the variables in `text`, in order of first use. Raise NotArithmetic if it is not integer arithmetic."""

    def names(node: ast.expr) -> list[str]:
        if isinstance(node, ast.Name):
            return [node.id.removeprefix("c_")]
        return [name for operand in _operation(node)[1] for name in names(operand)]

    return list(dict.fromkeys(names(_parse(text))))


def evaluate(text: str, values: Mapping[str, int]) -> int:
    """Return the value of `text` by C's rules. Raise ZeroDivisionError or NotArithmetic if it has none."""

    def value(node: ast.expr) -> int:
        if isinstance(node, ast.Name):
            return values[node.id.removeprefix("c_")]
        function, operands = _operation(node)
        return function(*map(value, operands))

    return value(_parse(text))


def _parse(text: str) -> ast.expr:
    if len(text) > _MAX_LENGTH or text.count("(") > 100:
        raise NotArithmetic(text)
    plain = re.sub(r"(?<=\d)'(?=\d)", "", _CAST.sub(" ", text))  # no casts or digit separators
    plain = re.sub(r"\b(0[xX][\da-fA-F]+|\d+)[uUlL]*\b", r"\1", plain)  # no suffixes
    # The prefix keeps a C name such as `in` from being a Python keyword.
    prefixed = re.sub(r"\b(?=[A-Za-z_])", "c_", plain, flags=re.ASCII)
    try:
        return ast.parse(prefixed.strip(), mode="eval").body
    except (SyntaxError, MemoryError):  # the parser's own limit on nesting
        raise NotArithmetic(text) from None


def _operation(node: ast.expr) -> tuple[Callable[..., int], list[ast.expr]]:
    """Return the function that `node` applies, and its operands."""
    match node:
        case ast.Constant(value=int(number)):
            return lambda: number, []
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
            return _OPERATORS[type(operation)], [left, right]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)], [operand]
        case ast.Call(ast.Name(id=name), [left, right], []) if name.removeprefix("c_") in _FUNCTIONS:
            return _FUNCTIONS[name.removeprefix("c_")], [left, right]
    raise NotArithmetic("it is not integer arithmetic")

"""Work out a C integer expression such as `(n + 255) / 256`. Nothing in it is ever executed."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import partial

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
    def value(word: re.Match[str]) -> str:
        body = macros.get(word[0], word[0])[: _MAX_LENGTH + 1]
        return body if re.fullmatch(r"\w+", body) else f"({body})"

    for _ in range(_MAX_MACRO_DEPTH):
        if len(text) > _MAX_LENGTH or text == (text := re.sub(r"\b[A-Za-z_]\w*", value, text)):
            break
    return text


def names_in(text: str) -> list[str]:
    """The identifiers that `text` needs."""
    names: list[str] = []
    _evaluate(_parse(text), lambda name: names.append(name) or 1, is_trial=True)  # type: ignore[func-returns-value]
    return list(dict.fromkeys(names))


def evaluate(text: str, values: Mapping[str, int]) -> int:
    """Raises ZeroDivisionError or NotArithmetic if it has no value."""
    return _evaluate(_parse(text), values.__getitem__, is_trial=False)


def _parse(text: str) -> ast.expr:
    if len(text) > _MAX_LENGTH or text.count("(") > 100:
        raise NotArithmetic(text)
    plain = re.sub(r"\b(0[xX][\da-fA-F]+|\d+)[uUlL]*\b", r"\1", re.sub(r"(?<=\d)'(?=\d)", "", _CAST.sub(" ", text)))
    # The prefix keeps a C name such as `in` from being a Python keyword.
    prefixed = re.sub(r"\b(?=[A-Za-z_])", "c_", plain, flags=re.ASCII)
    try:
        return ast.parse(prefixed.strip(), mode="eval").body
    except (SyntaxError, MemoryError):  # the parser's own limit on nesting
        raise NotArithmetic(text) from None


def _evaluate(node: ast.expr, value_of: Callable[[str], int], is_trial: bool) -> int:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name):
            return value_of(name.removeprefix("c_"))
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
            function = _OPERATORS[type(operation)]
            operands = [left, right]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            function = _OPERATORS[type(sign)]
            operands = [operand]
        case ast.Call(ast.Name(id=name), [_, _] as operands, []) if name.removeprefix("c_") in _FUNCTIONS:
            function = _FUNCTIONS[name.removeprefix("c_")]
        case _:
            raise NotArithmetic("it is not integer arithmetic")
    values = list(map(partial(_evaluate, value_of=value_of, is_trial=is_trial), operands))
    return 1 if is_trial else function(*values)

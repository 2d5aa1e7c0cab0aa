"""A hash of what a Python function computes, so that an edited baseline does not get its old time.

Source text is not always there, and bytecode changes with each Python. So the hash covers what they share: the names,
constants and operators, in the order that they are used. Where two Pythons still differ, a stored time is not found.
"""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from kernelviz.run.identity import as_json, digest_of

_NAMED = {*dis.hasname, *dis.haslocal, *dis.hasfree}
_BOOKKEEPING = ("MAKE_CELL", "LOAD_CLOSURE")


def function_hash(function: Callable[..., Any]) -> str:
    return digest_of(_described(function, set()))


def _described(function: Any, seen: set[Any]) -> Any:
    if isinstance(function, functools.partial):
        given = [*function.args, *sorted(function.keywords.items())]
        return [_described(function.func, seen), [as_json(value) for value in given if _is_plain(value)]]
    function = getattr(function, "__func__", function)  # a bound method
    if not isinstance(function, FunctionType):
        return getattr(function, "__name__", type(function).__name__)
    seen.add(function)
    tokens = list(_tokens(function.__code__))
    used = {
        name: _described(value, seen) if isinstance(value, FunctionType) else as_json(value)
        for name, value in sorted(_surroundings(function, tokens).items())
        if _is_plain(value)
        or (isinstance(value, FunctionType) and value.__globals__ is function.__globals__ and value not in seen)
    }
    return [list(inspect.signature(function).parameters), tokens, used]


def _surroundings(function: FunctionType, tokens: list[str]) -> dict[str, Any]:
    """Its defaults, and the variables outside it that it names."""
    found = {name: function.__globals__[name] for name in tokens if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    own = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
    outside = {*function.__code__.co_freevars, *_globals_read(function.__code__)} - own
    defaults = {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
    return {name: value for name, value in found.items() if name in outside} | defaults


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_read(inner)


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(member is None or _is_plain(member) for member in value)
    return isinstance(value, str | int | float | np.number)


def _tokens(code: CodeType) -> Iterator[str]:
    steps = list(dis.get_instructions(code))
    for step, following in zip(steps, [*steps[1:], steps[-1]], strict=True):
        if step.opcode in dis.hasconst or step.opname == "LOAD_SMALL_INT":
            value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
            if value is not None or not {"RETURN_CONST", "RETURN_VALUE"} & {step.opname, following.opname}:
                yield from _constant_tokens(value)
        elif step.opcode in _NAMED and step.opname not in _BOOKKEEPING:
            yield from step.argval if isinstance(step.argval, tuple) else [step.argval]
        elif step.opname == "BINARY_OP" and step.argrepr != "[]":
            yield step.argrepr
        elif step.opname == "COMPARE_OP":
            yield step.argval
        elif step.opname in ("CALL", "CALL_KW"):
            yield f"({step.arg})"
        elif step.opname.startswith("UNARY_"):
            yield step.opname
        elif "_IF_" in step.opname:
            yield f"if {step.opname.rpartition('_IF_')[2]}"


def _constant_tokens(value: Any) -> Iterator[str]:
    if isinstance(value, CodeType):
        yield from _tokens(value)
    elif isinstance(value, slice):
        yield from _constant_tokens((value.start, value.stop, *[value.step] * (value.step is not None)))
    elif isinstance(value, tuple | frozenset):
        for member in value if isinstance(value, tuple) else sorted(value, key=repr):
            yield from _constant_tokens(member)
    else:
        yield repr(value)

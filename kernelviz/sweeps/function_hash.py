"""Hash what a Python function computes, so that an edited baseline is not given its old time.

Source text is not always available, and bytecode changes with each version of Python. So the hash covers what those
versions share: the names, constants and operators, in the order of their use. Where two versions still differ, a
stored time is not found.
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

_OPCODES_WITH_NAMES = {*dis.hasname, *dis.haslocal, *dis.hasfree}
_CLOSURE_SET_UP = ("MAKE_CELL", "LOAD_CLOSURE")


def function_hash(function: Callable[..., Any]) -> str:
    """Return a hash of the function's code, and of the plain values and sibling functions that it uses."""
    return digest_of(_description(function, set()))


def _description(function: Any, seen: set[Any]) -> Any:
    """Return the JSON data that is hashed. `seen` holds the functions described so far, which ends a recursion."""
    if isinstance(function, functools.partial):
        given = [*function.args, *sorted(function.keywords.items())]
        return [_description(function.func, seen), [as_json(value) for value in given if _is_plain(value)]]
    function = getattr(function, "__func__", function)  # a bound method
    if not isinstance(function, FunctionType):
        return getattr(function, "__name__", type(function).__name__)
    seen.add(function)
    tokens = list(_tokens(function.__code__))
    used = {
        name: _description(value, seen) if isinstance(value, FunctionType) else as_json(value)
        for name, value in sorted(_outside_values(function, tokens).items())
        if _is_plain(value)
        or (isinstance(value, FunctionType) and value.__globals__ is function.__globals__ and value not in seen)
    }
    return [list(inspect.signature(function).parameters), tokens, used]


def _outside_values(function: FunctionType, tokens: list[str]) -> dict[str, Any]:
    """Return a function's defaults, and the globals and closure variables that it names."""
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
    """Return whether `value` is a string, a number, or a list or tuple of those."""
    if isinstance(value, tuple | list):
        return all(member is None or _is_plain(member) for member in value)
    return isinstance(value, str | int | float | np.number)


def _tokens(code: CodeType) -> Iterator[str]:
    """Yield the names, constants and operators of some bytecode, in a form that every version of Python shares."""
    steps = list(dis.get_instructions(code))
    for step, following in zip(steps, [*steps[1:], steps[-1]], strict=True):
        if step.opcode in dis.hasconst or step.opname == "LOAD_SMALL_INT":
            value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
            is_returned = {"RETURN_CONST", "RETURN_VALUE"} & {step.opname, following.opname}
            if value is not None or not is_returned:  # Pythons differ in how often they repeat `return None`
                yield from _constant_tokens(value)
        elif step.opcode in _OPCODES_WITH_NAMES and step.opname not in _CLOSURE_SET_UP:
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
        yield from _constant_tokens((value.start, value.stop))
        if value.step is not None:
            yield from _constant_tokens(value.step)
    elif isinstance(value, tuple | frozenset):
        for member in value if isinstance(value, tuple) else sorted(value, key=repr):
            yield from _constant_tokens(member)
    else:
        yield repr(value)

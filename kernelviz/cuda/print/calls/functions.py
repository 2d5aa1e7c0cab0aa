"""Calls of `printf` and of device functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernelviz.cuda.print.calls.registry import prints
from kernelviz.ir.calls import Invoke, Printf
from kernelviz.ir.expr import Call, Const, Load
from kernelviz.ir.user_code import UserFunction

if TYPE_CHECKING:
    from kernelviz.cuda.print.expressions import ExpressionPrinter

_ESCAPES = {"\n": "\\n", "\t": "\\t", '"': '\\"', "\\": "\\\\"}


def _arguments(call: Call, printer: ExpressionPrinter) -> list[str]:
    texts = [printer.text(arg, unsigned_ok=False) for arg in call.args]
    for position in call.what.pointers:
        element = call.args[position]
        assert isinstance(element, Load)
        is_first = all(isinstance(index, Const) and not index.value for index in element.indices)
        texts[position] = printer.names[element.buffer] if is_first and element.indices else f"&{texts[position]}"
    return texts


@prints(Invoke)
def _invoke(invoke: Invoke, call: Call, printer: ExpressionPrinter) -> str:
    return f"{printer.names[invoke.name]}({', '.join(_arguments(call, printer))})"


@prints(UserFunction)
def _user_function(function: UserFunction, call: Call, printer: ExpressionPrinter) -> str:
    for dtype in filter(None, (*function.parameters, function.result)):
        printer.c_type(dtype)  # for its header
    printer.helpers[function.source] = None
    return f"{function.name}({', '.join(_arguments(call, printer))})"


@prints(Printf)
def _printf(printf: Printf, call: Call, printer: ExpressionPrinter) -> str:
    def spelled(character: str) -> str:
        is_plain = character.isascii() and character.isprintable()
        return _ESCAPES.get(character) or (character if is_plain else "".join(f"\\{b:03o}" for b in character.encode()))

    # No `//`, so that a program which searches for extent comments finds none in a user's text.
    literal = '"' + "".join(map(spelled, printf.template)).replace("//", "/\\057") + '"'
    return f"printf({', '.join([literal, *_arguments(call, printer)])})"

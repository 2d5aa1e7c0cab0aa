"""PTX's float instructions and math library in a widened run. `machine/widening.py` explains such a run."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from kernelviz.ir.operations import MATH
from kernelviz.sim.machine import atomics, poison
from kernelviz.sim.machine.lanes import Lanes
from kernelviz.sim.machine.widened import exact_of, moved, rounded_from
from kernelviz.sim.machine.widening import TF32_FRACTION_BITS, Widening, comparable, rounds_on_purpose
from kernelviz.sim.ptx.instructions.float_ops import element_type
from kernelviz.sim.ptx.instructions.semantics import F32, F64, S64, TYPES, U32, Modifiers, Semantics, Type
from kernelviz.sim.ptx.steps import StepContext, as_type
from kernelviz.sim.ptx.tensor_steps import TensorStepWriter

Compute = Callable[..., Lanes]

_ARITHMETIC: dict[str, Compute] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda a: 1 / a,
    "sqrt": np.sqrt,
    **dict.fromkeys(("fma", "mad"), lambda a, b, c: a * b + c),
}
_APPROXIMATE = {"rsqrt": "rsqrt", "sin": "sin", "cos": "cos", "lg2": "log2", "ex2": "exp2", "tanh": "tanh"}
_EXACT: dict[str, Compute] = {
    "neg": operator.neg,
    "abs": np.abs,
    "copysign": lambda a, b: np.copysign(b, a),
    "min": lambda *operands: functools.reduce(np.fmin, operands),
    "max": lambda *operands: functools.reduce(np.fmax, operands),
}
_TO_WHOLE: dict[str, Compute] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_ROUNDING_FUNCTIONS = ("floor", "ceil", "trunc", "rint")


class WidenedStepWriter(TensorStepWriter):
    """A step writer whose float instructions keep their rounding errors."""

    def __init__(self, widening: Widening, *parts: Any) -> None:
        super().__init__(*parts)
        self._widening = widening

    def _semantics_of(self, m: Modifiers) -> Semantics:
        usual = super()._semantics_of(m)
        function = self._conversion(m, usual) if m.opcode == "cvt" else None
        if m.opcode != "cvt" and m.is_float:
            function = self._float_instruction(m, usual)
        elif _moves_bytes(m):
            function = _moving(m, usual.function)
        return replace(usual, function=function) if function else usual

    def _float_instruction(self, m: Modifiers, usual: Semantics) -> Compute | None:
        widening = self._widening
        name = m.opcode
        dtype = element_type(m)
        is_packed = m.type_name.endswith("x2")
        finish = _clamping(m)
        if name in ("setp", "set") and not is_packed:
            return lambda a, b, *others: usual.function(*comparable(a, b), *others)
        if name in _EXACT and "NaN" not in m.suffixes:

            def compute(*operands: Lanes) -> Lanes:
                return rounded_from(_EXACT[name](*map(exact_of, operands)), dtype)

        elif name in _APPROXIMATE:

            def compute(*operands: Lanes) -> Lanes:
                return _approximate(widening, _APPROXIMATE[name], dtype, *operands)

        elif name in _ARITHMETIC:

            def compute(*operands: Lanes) -> Lanes:
                if name in ("add", "sub", "fma") and rounds_on_purpose(operands[-1:] if name == "fma" else operands):
                    return cast(Lanes, usual.function(*operands))
                return widening.arithmetic(lambda *exact: finish(_ARITHMETIC[name](*exact)), dtype, *operands)

        else:
            return None
        if is_packed:
            return lambda *pairs: _pair(*(compute(*(_half(pair, n, dtype) for pair in pairs)) for n in (0, 1)))
        return compute

    def _conversion(self, m: Modifiers, usual: Semantics) -> Compute | None:
        widening = self._widening
        finish = _clamping(m)
        if "tf32" in m.suffixes:
            return lambda a: widening.result(finish(exact_of(a)), F32, TF32_FRACTION_BITS)
        if (
            len(m.type_names) != 2
            or "pack" in m.suffixes
            or any(s.endswith("x2") and s not in TYPES for s in m.suffixes)
        ):
            return None
        target_name = m.type_names[0]
        if target_name[0] in "su":
            if not m.is_float:
                return None
            return lambda a: np.where(a != a, usual.function(a), usual.function(exact_of(a)))[()]
        target = TYPES[target_name.removesuffix("x2")]
        to_whole = next((_TO_WHOLE[suffix] for suffix in m.suffixes if suffix in _TO_WHOLE), operator.pos)

        def convert(a: Lanes) -> Lanes:
            return widening.result(finish(to_whole(exact_of(a) if m.is_float else a.astype(F64))), target)

        return (lambda high, low: _pair(convert(low), convert(high))) if target_name.endswith("x2") else convert

    def _op_atom(self, m: Modifiers, line: int) -> None:
        """Write an atomic. One that adds a pair of 16-bit floats becomes two, so that each keeps its residual."""
        if not m.type_name.endswith("x2") or "add" not in m.suffixes:
            super()._op_atom(m, line)
            return
        space, _, scope = self._memory_form(m)
        m.left.clear()
        target, address, operand = m.operands if m.opcode == "atom" else ["_", *m.operands]
        result = self._registers[str(target)]
        pointer = self._address(address, space)
        source = self.source(operand, U32)
        dtype = element_type(m)
        update = atomics.combining(np.add)

        def step(r: list[Any], engine: StepContext) -> None:
            found = [
                engine.memory.atomic(
                    as_type(r[pointer], S64) + 2 * n,
                    [_half(r[source], n, dtype)],
                    update,
                    engine.mask,
                    line,
                    scope,
                    True,
                )
                for n in (0, 1)
            ]
            r[result] = poison.joined(found)

        self.steps.append(step)

    _op_red = _op_atom


def library_function(widening: Widening, symbol: str) -> Compute | None:
    """Return a replacement for the CUDA math function `symbol`, or None if it needs none.

    The library's own code depends on how each of its steps rounds, so it cannot be widened.
    """
    name = symbol.removeprefix("__")
    dtype = F64 if name in MATH else F32
    if (name := name if dtype == F64 else name.removesuffix("f")) not in MATH or name in _ROUNDING_FUNCTIONS:
        return None
    if symbol.startswith("__"):
        return lambda *arguments: _approximate(widening, name, dtype, *(a.view(dtype) for a in arguments))
    return lambda *arguments: widening.arithmetic(MATH[name], dtype, *(a.view(dtype) for a in arguments))


def _approximate(widening: Widening, name: str, dtype: Type, *operands: Lanes) -> Lanes:
    return widening.arithmetic(lambda *exact: widening.approximate(name, MATH[name](*exact)), dtype, *operands)


def _clamping(m: Modifiers) -> Compute:
    """Return the function that `.sat` or `.relu` applies to an instruction's result."""
    if "sat" in m.suffixes:
        return lambda a: np.fmin(np.fmax(a, 0), 1)
    return (lambda a: np.maximum(a, 0)) if "relu" in m.suffixes else lambda a: a


def _half(pair: Lanes, number: int, dtype: Type) -> Lanes:
    return poison.plain(poison.part_of(pair, number, TYPES["u16"])).view(dtype)


def _pair(low: Lanes, high: Lanes) -> Lanes:
    return poison.plain(poison.joined([low, high]))


def _moves_bytes(m: Modifiers) -> bool:
    """Return whether this is one of the integer instructions with which a compiler packs and unpacks floats."""
    if m.is_float or m.type_name == "pred":
        return False
    if m.opcode == "cvt":
        return len(m.type_names) == len(m.suffixes) == 2 and m.type_names[0][0] in "su"
    if m.opcode in ("shl", "shr"):
        return m.literal(2) in (16, 32, 48)
    return m.opcode == "or" or (m.opcode in ("and", "prmt") and m.literal(len(m.operands) - 1) is not None)


def _moving(m: Modifiers, function: Compute) -> Compute:
    if m.opcode in ("cvt", "or"):
        return functools.partial(moved, function)
    # The last operand says which bytes go where.
    return lambda *operands: moved(lambda *data: function(*data, operands[-1]), *operands[:-1])

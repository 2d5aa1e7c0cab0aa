"""PTX's floating-point instructions. Those that a GPU only approximates are computed to full precision."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelviz.sim.machine.float_rules import extreme, flush_subnormal, with_gpu_nans
from kernelviz.sim.machine.lanes import where
from kernelviz.sim.ptx.instructions import rounding
from kernelviz.sim.ptx.instructions.semantics import F32, F64, PRED, TYPES, U32, Modifiers, Semantics, Type, instruction

_NEAREST: dict[str, Any] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda a: 1 / a,
    "sqrt": np.sqrt,
}
_EXACT: dict[str, Any] = {
    "add": rounding.exact_sum,
    "sub": lambda a, b: rounding.exact_sum(a, -b),
    "mul": rounding.exact_product,
    "div": rounding.exact_quotient,
    "rcp": lambda a: rounding.exact_quotient(np.float64(1), a),
    "sqrt": rounding.exact_root,
    "fma": rounding.exact_fma,
    "mad": rounding.exact_fma,
}
_APPROXIMATE: dict[str, Any] = {
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
}


def element_type(m: Modifiers) -> Type:
    """Return the instruction's type, or the type of each half if it is packed."""
    return TYPES[m.type_name.removesuffix("x2")]


def saturate(a: Any) -> Any:
    """Return `a` clamped to the range from +0 to 1. NaN becomes +0."""
    return where(a > 0, np.minimum(a, a.dtype.type(1)), a.dtype.type(0))


def half_at(packed: Any, shift: int, dtype: Type) -> Any:
    """Return the 16-bit float that starts at bit `shift` of a 32-bit register."""
    return (packed >> shift).astype(np.uint16).view(dtype)


def pack_halves(high: Any, low: Any) -> Any:
    return high.view(np.uint16).astype(U32) << 16 | low.view(np.uint16)


def on_both_halves(function: Callable[..., Any], dtype: Type) -> Callable[..., Any]:
    """Return a function that applies `function` to each of the two 16-bit floats in packed operands."""

    def packed(*operands: Any) -> Any:
        low, high = (function(*(half_at(a, shift, dtype) for a in operands)) for shift in (0, 16))
        return pack_halves(high, low)

    return packed


def _with_modifiers(m: Modifiers, function: Callable[..., Any]) -> Semantics:
    """Return the semantics of `function`, with a GPU's NaNs and with `.ftz`, `.sat`, `.relu` or packing applied."""
    flushes = m.take("ftz")
    saturates = m.take("sat")
    is_relu = m.take("relu")
    if m.opcode not in ("copysign", "min", "max"):  # copysign only moves a bit, and `extreme` handles NaNs itself
        function = with_gpu_nans(function)

    def modified(*operands: Any) -> Any:
        result = flush_subnormal(function(*map(flush_subnormal, operands))) if flushes else function(*operands)
        if is_relu:
            return extreme("max", result, result.dtype.type(0), keeps_nan=True)
        return saturate(result) if saturates else result

    whole = modified if flushes or saturates or is_relu else function
    if m.is_packed:
        whole = on_both_halves(whole, element_type(m))
    return Semantics(whole, (m.type,) * (len(m.operands) - 1), m.type)


def _fast_quotient(a: Any, b: Any) -> Any:
    """Return `a / b` as `div.approx` does: it multiplies by 1 / b, which is flushed to zero if |b| > 2 ** 126."""
    return where(np.abs(b) > 2.0**126, a * np.copysign(F32.type(0), b), a / b)


@instruction(*_EXACT, on="floats")
def _arithmetic(m: Modifiers) -> Semantics:
    dtype = element_type(m)
    mode = m.take(*rounding.MODES) or "rn"
    if m.take("approx", "full") == "approx" and m.opcode == "div":
        return _with_modifiers(m, _fast_quotient)
    if mode == "rn" and m.opcode in _NEAREST:
        return _with_modifiers(m, _NEAREST[m.opcode])
    if mode == "rn" and dtype == F32:
        return _with_modifiers(m, rounding.single_fma)
    if mode == "rn" and dtype != F64:
        # The product of two 16-bit floats is exact in float64.
        return _with_modifiers(m, lambda a, b, c: (a.astype(F64) * b.astype(F64) + c).astype(dtype))
    exact = _EXACT[m.opcode]
    on_fractions = _NEAREST.get(m.opcode, lambda a, b, c: a * b + c)

    def compute(*operands: Any) -> Any:
        wide = [a.astype(F64) for a in operands]
        result = exact(*wide)
        if dtype == F64 and m.opcode != "sqrt":
            result = rounding.fix_overflow(on_fractions, wide, *result)
        return rounding.round_to(dtype, mode, *result)

    return _with_modifiers(m, compute)


@instruction(*_APPROXIMATE, on="floats")
def _approximate(m: Modifiers) -> Semantics:
    m.need("approx")
    return _with_modifiers(m, lambda a: _APPROXIMATE[m.opcode](a.astype(F64)).astype(a.dtype))


@instruction("neg", "abs", "copysign", on="floats")
def _sign(m: Modifiers) -> Semantics:
    functions: dict[str, Any] = {"neg": operator.neg, "abs": operator.abs, "copysign": lambda a, b: np.copysign(b, a)}
    return _with_modifiers(m, functions[m.opcode])


@instruction("min", "max", on="floats")
def _min_or_max(m: Modifiers) -> Semantics:
    function = functools.partial(extreme, m.opcode, keeps_nan=bool(m.take("NaN")))
    if len(m.operands) == 4:
        return _with_modifiers(m, lambda a, b, c: function(function(a, b), c))
    return _with_modifiers(m, function)


@instruction("testp", on="floats")
def _classify(m: Modifiers) -> Semantics:
    def is_subnormal(a: Any) -> Any:
        return (a != 0) & (flush_subnormal(a) == 0)

    tests: dict[str, Any] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: ~np.isnan(a),
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ~is_subnormal(a),
        "subnormal": is_subnormal,
    }
    return Semantics(tests[m.need(*tests)], (m.type,), PRED)

"""Print expressions as CUDA C++, with no needless brackets or casts."""

from __future__ import annotations

import math

from kernelviz.cuda.c_types import WORDS
from kernelviz.cuda.print import vectors
from kernelviz.cuda.print.context import ATOM, PrintContext
from kernelviz.cuda.print.intrinsics import from_bits, print_call
from kernelviz.hardware.warp import SHUFFLE_INTRINSICS, WARP_SIZE
from kernelviz.ir import dtypes
from kernelviz.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32, INT64, UINT32, DType
from kernelviz.ir.expr import COMPARISONS, Call, Const, Expr, LaunchIndex, Load, Op, Select, Shuffle, Var

# Precedences: a higher number binds more tightly.
_CONDITIONAL = 0
_UNARY = 11
_INFIX = {
    "or": ("||", 1),
    "and": ("&&", 2),
    "|": ("|", 3),
    "^": ("^", 4),
    "&": ("&", 5),
    **{name: (name, 7) for name in COMPARISONS},
    "<<": ("<<", 8),
    ">>": (">>", 8),
    "+": ("+", 9),
    "-": ("-", 9),
    "*": ("*", 10),
    "/": ("/", 10),
    "quotient": ("/", 10),
    "remainder": ("%", 10),
}
_PREFIX = {"neg": "-", "not": "!", "~": "~"}
_ON_BITS = ("|", "^", "&", "<<", ">>")
_NEVER_NEGATIVE = {"+", "*", "quotient", "remainder", *COMPARISONS}


class ExpressionPrinter(PrintContext):
    """A printer of the expressions in one CUDA file."""

    def vector_type(self, dtype: DType, lanes: int) -> str:
        return vectors.type_name(dtype, lanes, self)

    def vector(self, values: tuple[Expr, ...]) -> str:
        return vectors.of_values(values, self)

    def assigned(self, expr: Expr) -> str:
        """Return `expr` as the right side of `=`, where C converts between int and long long implicitly."""
        if isinstance(expr, Op) and expr.name == "cast" and {expr.dtype, expr.args[0].dtype} == {INT32, INT64}:
            expr = expr.args[0]
        return self.text(expr)

    def text(self, expr: Expr, least: int = 0, unsigned_ok: bool = True) -> str:
        text, precedence = self._print(expr, unsigned_ok)
        return f"({text})" if precedence < least else text

    def _print(self, expr: Expr, unsigned_ok: bool) -> tuple[str, int]:
        """Return the text of `expr` and the precedence of its outermost operator."""
        if type(expr) is Op and expr.name != "cast":
            text, precedence = self._operation(expr, unsigned_ok)
            if expr.dtype.is_integer and expr.dtype.is_narrow:  # C has widened it to int
                bracketed = text if precedence >= _UNARY else f"({text})"
                return f"({self.c_type(expr.dtype)}){bracketed}", _UNARY
            return text, precedence
        if type(expr) is Const:
            return (str(expr.value), ATOM) if expr.dtype is INT32 and expr.value >= 0 else self._literal(expr)
        match expr:
            case LaunchIndex():
                return (expr.name, ATOM) if unsigned_ok else (f"(int){expr.name}", _UNARY)
            case Var():
                return self.names[expr], ATOM
            case Load(buffer, (Const(lane),)) if buffer in self.vectors:
                return f"{self.names[buffer]}.{vectors.member(buffer, int(lane))}", ATOM
            case Load(buffer, indices):
                return self.names[buffer] + "".join(f"[{self.text(index)}]" for index in indices), ATOM
            case Select(condition, if_true, if_false):
                branches = (self.text(branch, 1, unsigned_ok=False) for branch in (if_true, if_false))
                return f"{self.text(condition, 1)} ? {' : '.join(branches)}", _CONDITIONAL
            case Shuffle(mode, mask, value, operand, width):
                as_byte = value.dtype.is_small_float  # CUDA cannot shuffle these types, so their byte is shuffled
                sent = f"{self.atom(value)}.__x" if as_byte else self.text(value, unsigned_ok=False)
                arguments = [self.text(mask), sent, self.text(operand)]
                if width != WARP_SIZE:
                    arguments.append(str(width))
                text = f"{SHUFFLE_INTRINSICS[mode]}({', '.join(arguments)})"
                return from_bits(value.dtype, text, self) if as_byte else text, ATOM
            case Op("cast", (arg,)):
                return self._cast(arg, expr.dtype)
            case Call():
                return print_call(expr, self), ATOM
        raise AssertionError(f"{type(expr).__name__} should have been lowered")

    def _operation(self, expr: Op, unsigned_ok: bool) -> tuple[str, int]:
        if expr.name in _PREFIX:
            return _PREFIX[expr.name] + self.atom(expr.args[0]), _UNARY
        if expr.name not in _INFIX:
            function = self._function(expr.name, expr.args[0].dtype)
            arguments = ", ".join(self.text(arg, unsigned_ok=False) for arg in expr.args)
            return (f"{function}({arguments})", ATOM) if function else self._print(expr.args[0], False)

        symbol, precedence = _INFIX[expr.name]
        left, right = expr.args
        unsigned_ok = left.dtype is BOOL or ((unsigned_ok or expr.dtype is BOOL) and _stays_non_negative(expr))
        if expr.name in ("<<", ">>"):
            match right:
                case Op("cast", (count,)) if count.dtype is INT32 and right.dtype is UINT32:
                    right = count  # a shift count may have any integer type
        elif left.dtype is INT64:
            left, right = _without_needless_widening(left, right)
        first = self.text(left, _least_precedence(expr.name, left, is_right=False), unsigned_ok)
        second = self.text(right, _least_precedence(expr.name, right, is_right=True), unsigned_ok)
        if expr.name == "*" and expr.dtype is dtypes.UINT16:
            first = f"(unsigned){self.text(left, _UNARY)}"  # C would multiply as int, which can overflow
        return f"{first} {symbol} {second}", precedence

    def _function(self, name: str, dtype: DType) -> str:
        """Return the name of the C++ function for an operation, or "" if the operation changes nothing."""
        if name in ("//", "%"):
            return self._floor_helper(name, INT32 if dtype.is_narrow else dtype)
        if name in ("isnan", "isinf"):
            return name
        if dtype.is_float:
            for_double = f"f{name}" if name in ("abs", "min", "max") else name
            return f"{for_double}f" if dtype is FLOAT32 else for_double
        if name == "abs" and dtype.kind == "uint":
            return ""
        return "llabs" if name == "abs" and dtype is INT64 else name

    def _floor_helper(self, name: str, dtype: DType) -> str:
        """Define a function for Python's `//` or `%`, which differ from C's on negative operands. Return its name."""
        c_type = self.c_type(dtype)
        f = "f" if dtype is FLOAT32 else ""
        remainder = f"fmod{f}(a, b)" if dtype.is_float else "a % b"
        if dtype.kind == "uint":
            modulo = "return a % b;"
            quotient = "return a / b;"
        else:
            modulo = f"const {c_type} r = {remainder};\n  return r != 0 && (r < 0) != (b < 0) ? r + b : r;"
            quotient = "return a / b - (a % b != 0 && (a < 0) != (b < 0));"
        if dtype.is_float:
            floored = f"rint{f}((a - r) / b) - (r != 0 && (r < 0) != (b < 0))"
            quotient = f"const {c_type} r = {remainder};\n  return b == 0 ? a / b : {floored};"
        function, body = ("floor_div", quotient) if name == "//" else ("floor_mod", modulo)
        self.define(f"__device__ inline {c_type} {function}({c_type} a, {c_type} b) {{\n  {body}\n}}")
        return function

    def _cast(self, arg: Expr, dtype: DType) -> tuple[str, int]:
        c_type = self.c_type(dtype)
        if dtype.is_small_float:
            return f"{c_type}({self.text(arg, unsigned_ok=False)})", ATOM
        if FLOAT16 in (arg.dtype, dtype) or BFLOAT16 in (arg.dtype, dtype):
            rounding = ""
            if arg.dtype.is_integer or dtype.is_integer:
                rounding = "_rz" if dtype.is_integer else "_rn"
            return f"__{WORDS[arg.dtype]}2{WORDS[dtype]}{rounding}({self.text(arg)})", ATOM
        return f"({c_type}){self.text(arg, _UNARY)}", _UNARY

    def _literal(self, const: Const) -> tuple[str, int]:
        value = const.value
        dtype = const.dtype
        if dtype.is_float and dtype.is_narrow:
            return self._cast(Const(value, FLOAT32), dtype)
        if dtype is BOOL:
            return ("true" if value else "false"), ATOM
        if dtype.is_float and not math.isfinite(value):
            bits = dtype.numpy.type(value).view(f"uint{8 * dtype.itemsize}")
            function = "__int_as_float" if dtype is FLOAT32 else "__longlong_as_double"
            return f"{function}({bits:#x} /* {value} */)", ATOM
        if dtype.is_float:
            text = f"{const.shortest!r}f" if dtype is FLOAT32 else repr(value)
        elif dtype is UINT32 and value > 0 and (int(value) + 1).bit_count() == 1:
            text = f"{int(value):#x}" + ("" if value >= 2**31 else "u")  # all ones, so probably a mask
        else:
            suffix = {UINT32: "u", INT64: "LL", dtypes.UINT64: "ULL"}.get(dtype, "")
            if value == dtype.limits[0] < 0 and not dtype.is_narrow:
                return f"{value + 1}{suffix} - 1", _INFIX["-"][1]  # its magnitude has no literal
            text = f"{value}{suffix}"
        return text, _UNARY if text.startswith("-") else ATOM


def _least_precedence(name: str, operand: Expr, is_right: bool) -> int:
    """Return the precedence below which an operand of the operator `name` gets brackets.

    For readability, `&&` gets them inside `||`, and so does any binary operation inside a bit operation.
    """
    precedence = _INFIX[name][1]
    if name in ("and", "or"):
        return precedence if isinstance(operand, Op) and operand.name == name else _INFIX["and"][1] + 1
    return _UNARY if name in _ON_BITS else precedence + (is_right or name in COMPARISONS)


def _stays_non_negative(expr: Expr) -> bool:
    """Return whether no part of `expr` can be negative, so that unsigned arithmetic has the same result."""
    if type(expr) is Op:
        is_widening = expr.name == "cast" and expr.dtype is INT64 and expr.args[0].dtype is INT32  # narrowing can wrap
        return (expr.name in _NEVER_NEGATIVE or is_widening) and all(map(_stays_non_negative, expr.args))
    if type(expr) is Const:
        return expr.value >= 0
    return isinstance(expr, Var) and expr.bounds is not None and expr.bounds.low >= 0


def _without_needless_widening(left: Expr, right: Expr) -> tuple[Expr, Expr]:
    """Return the operands with one of them left as int32, since C widens it to match the 64-bit one."""

    def narrowed(side: Expr) -> Expr:
        match side:
            case Op("cast", (arg,)) if arg.dtype is INT32:
                return arg
            case Const(value) if INT32.holds(int(value), int(value)):
                return Const(value, INT32)
        return side

    return (left, narrowed(right)) if narrowed(right) is not right else (narrowed(left), right)

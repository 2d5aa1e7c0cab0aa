"""Print expressions as CUDA C++, with no needless brackets or casts."""

from __future__ import annotations

import math

from kernelviz.cuda.c_types import C_TYPES, HEADERS, WORDS
from kernelviz.cuda.print import vectors
from kernelviz.cuda.print.calls import print_call
from kernelviz.cuda.print.calls.numbers import from_bits
from kernelviz.cuda.print.names import Names
from kernelviz.hardware.features import Feature
from kernelviz.hardware.warp import SHUFFLE_INTRINSICS, WARP_SIZE
from kernelviz.ir import dtypes
from kernelviz.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32, INT64, UINT32, DType
from kernelviz.ir.expr import COMPARISONS, Buffer, Call, Const, Expr, LaunchIndex, Load, Op, Select, Shuffle, Var

_CONDITIONAL = 0
_UNARY = 11
_ATOM = 12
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


class ExpressionPrinter:
    """Prints the expressions of one source file, and notes the headers and helpers that they need."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.headers: set[str] = set()
        self.features: set[Feature] = set()
        self.helpers: dict[str, None] = {}
        self.vectors: set[Buffer] = set()  # local arrays that are declared as vectors

    def c_type(self, dtype: DType) -> str:
        if dtype in HEADERS:
            self.headers.add(HEADERS[dtype])
        return C_TYPES[dtype]

    def vector_type(self, dtype: DType, lanes: int) -> str:
        return vectors.type_name(dtype, lanes, self)

    def vector(self, values: tuple[Expr, ...]) -> str:
        return vectors.of_values(values, self)

    def atom(self, expr: Expr) -> str:
        """`expr` where a cast goes before it, or a member after it."""
        return self.text(expr, _ATOM, unsigned_ok=False)

    def assigned(self, expr: Expr) -> str:
        """`expr` on the right of `=`, where C converts numbers by itself."""
        if isinstance(expr, Op) and expr.name == "cast" and {expr.dtype, expr.args[0].dtype} == {INT32, INT64}:
            expr = expr.args[0]
        return self.text(expr)

    def text(self, expr: Expr, least: int = 0, unsigned_ok: bool = True) -> str:
        """`expr`, in brackets if it binds less tightly than `least`.

        `threadIdx.x` is unsigned and makes the arithmetic round it unsigned. `unsigned_ok` says that
        this does no harm further out.
        """
        text, precedence = self._print(expr, unsigned_ok)
        return f"({text})" if precedence < least else text

    def _print(self, expr: Expr, unsigned_ok: bool) -> tuple[str, int]:
        if type(expr) is Op and expr.name != "cast":
            text, precedence = self._operation(expr, unsigned_ok)
            if expr.dtype.is_integer and expr.dtype.is_narrow:  # C has widened it to int
                return f"({self.c_type(expr.dtype)}){text if precedence >= _UNARY else f'({text})'}", _UNARY
            return text, precedence
        if type(expr) is Const:
            return (str(expr.value), _ATOM) if expr.dtype is INT32 and expr.value >= 0 else self._literal(expr)
        match expr:
            case LaunchIndex():
                return (expr.name, _ATOM) if unsigned_ok else (f"(int){expr.name}", _UNARY)
            case Var():
                return self.names[expr], _ATOM
            case Load(buffer, (Const(lane),)) if buffer in self.vectors:
                return f"{self.names[buffer]}.{vectors.member(buffer, int(lane))}", _ATOM
            case Load(buffer, indices):
                return self.names[buffer] + "".join(f"[{self.text(index)}]" for index in indices), _ATOM
            case Select(condition, if_true, if_false):
                branches = (self.text(branch, 1, unsigned_ok=False) for branch in (if_true, if_false))
                return f"{self.text(condition, 1)} ? {' : '.join(branches)}", _CONDITIONAL
            case Shuffle(mode, mask, value, operand, width):
                is_code = value.dtype.is_small_float  # CUDA has no shuffle of these, so the byte inside travels
                sent = f"{self.atom(value)}.__x" if is_code else self.text(value, unsigned_ok=False)
                arguments = [self.text(mask), sent, self.text(operand), *([str(width)] if width != WARP_SIZE else [])]
                text = f"{SHUFFLE_INTRINSICS[mode]}({', '.join(arguments)})"
                return from_bits(value.dtype, text, self) if is_code else text, _ATOM
            case Op("cast", (arg,)):
                return self._cast(arg, expr.dtype)
            case Call():
                return print_call(expr, self), _ATOM
        raise AssertionError(f"{type(expr).__name__} should have been lowered")

    def _operation(self, expr: Op, unsigned_ok: bool) -> tuple[str, int]:
        if expr.name in _PREFIX:
            return _PREFIX[expr.name] + self.text(expr.args[0], _ATOM, unsigned_ok=False), _UNARY
        if expr.name not in _INFIX:
            function = self._function(expr.name, expr.args[0].dtype)
            arguments = ", ".join(self.text(arg, unsigned_ok=False) for arg in expr.args)
            return (f"{function}({arguments})", _ATOM) if function else self._print(expr.args[0], False)

        symbol, precedence = _INFIX[expr.name]
        left, right = expr.args
        unsigned_ok = left.dtype is BOOL or ((unsigned_ok or expr.dtype is BOOL) and _stays_non_negative(expr))
        if left.dtype is INT64 and expr.name not in ("<<", ">>"):
            left, right = _without_needless_widening(left, right)
        if (
            expr.name in ("<<", ">>")
            and isinstance(right, Op)
            and right.name == "cast"
            and right.args[0].dtype is INT32
        ):
            right = right.args[0] if right.dtype is UINT32 else right  # a count may have any type
        first = self.text(left, _least_precedence(expr.name, left, is_right=False), unsigned_ok)
        second = self.text(right, _least_precedence(expr.name, right, is_right=True), unsigned_ok)
        if expr.name == "*" and expr.dtype is dtypes.UINT16:
            first = f"(unsigned){self.text(left, _UNARY)}"  # C would multiply as int, which can overflow
        return f"{first} {symbol} {second}", precedence

    def _function(self, name: str, dtype: DType) -> str:
        if name in ("//", "%"):
            return self._floor_helper(name, INT32 if dtype.is_narrow else dtype)
        if name in ("isnan", "isinf"):
            return name
        if dtype.is_float:
            return ("f" if name in ("abs", "min", "max") else "") + name + ("f" if dtype is FLOAT32 else "")
        if name == "abs":
            return "" if dtype.kind == "uint" else "llabs" if dtype is INT64 else "abs"
        return name

    def _floor_helper(self, name: str, dtype: DType) -> str:
        """Python's `//` and `%`, for operands that may be negative."""
        c_type = self.c_type(dtype)
        f = "f" if dtype is FLOAT32 else ""
        head = f"__device__ inline {c_type} {{}}({c_type} a, {c_type} b) {{{{\n  {{}}\n}}}}"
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
        self.helpers[head.format(function, body)] = None
        return function

    def _cast(self, arg: Expr, dtype: DType) -> tuple[str, int]:
        c_type = self.c_type(dtype)
        if dtype.is_small_float:
            return f"{c_type}({self.text(arg, unsigned_ok=False)})", _ATOM
        if FLOAT16 in (arg.dtype, dtype) or BFLOAT16 in (arg.dtype, dtype):
            rounding = "_rn" if arg.dtype.is_integer else "_rz" if dtype.is_integer else ""
            return f"__{WORDS[arg.dtype]}2{WORDS[dtype]}{rounding}({self.text(arg)})", _ATOM
        return f"({c_type}){self.text(arg, _UNARY)}", _UNARY

    def _literal(self, const: Const) -> tuple[str, int]:
        value = const.value
        dtype = const.dtype
        if dtype.is_float and dtype.is_narrow:
            return self._cast(Const(value, FLOAT32), dtype)
        if dtype is BOOL:
            return ("true" if value else "false"), _ATOM
        if dtype.is_float and not math.isfinite(value):
            bits = dtype.numpy.type(value).view(f"uint{8 * dtype.itemsize}")
            function = "__int_as_float" if dtype is FLOAT32 else "__longlong_as_double"
            return f"{function}({bits:#x} /* {value} */)", _ATOM
        if dtype.is_float:
            text = f"{const.shortest!r}f" if dtype is FLOAT32 else repr(value)
        elif dtype is UINT32 and value > 0 and (int(value) + 1).bit_count() == 1:
            text = f"{int(value):#x}" + ("" if value >= 2**31 else "u")  # a run of bits: a mask
        else:
            suffix = {UINT32: "u", INT64: "LL", dtypes.UINT64: "ULL"}.get(dtype, "")
            if value == dtype.limits[0] < 0 and not dtype.is_narrow:
                return f"{value + 1}{suffix} - 1", _INFIX["-"][1]  # its magnitude has no literal
            text = f"{value}{suffix}"
        return text, _UNARY if text.startswith("-") else _ATOM


def _least_precedence(name: str, operand: Expr, is_right: bool) -> int:
    """Below this an operand gets brackets. Readers want them round && within ||, and within bit operations."""
    precedence = _INFIX[name][1]
    if name in ("and", "or"):
        return precedence if isinstance(operand, Op) and operand.name == name else _INFIX["and"][1] + 1
    return _UNARY if name in _ON_BITS else precedence + (is_right or name in COMPARISONS)


def _stays_non_negative(expr: Expr) -> bool:
    """Whether no part of this integer arithmetic can be negative, so that unsigned gives the same."""
    if type(expr) is Op:
        is_widening = expr.name == "cast" and expr.dtype is INT64 and expr.args[0].dtype is INT32  # narrowing can wrap
        return (expr.name in _NEVER_NEGATIVE or is_widening) and all(map(_stays_non_negative, expr.args))
    if type(expr) is Const:
        return expr.value >= 0
    return isinstance(expr, Var) and expr.bounds is not None and expr.bounds.low >= 0


def _without_needless_widening(left: Expr, right: Expr) -> tuple[Expr, Expr]:
    """One 64-bit operand widens the other."""

    def narrowed(side: Expr) -> Expr:
        match side:
            case Op("cast", (arg,)) if arg.dtype is INT32:
                return arg
            case Const(value) if INT32.holds(int(value), int(value)):
                return Const(value, INT32)
        return side

    return (left, narrowed(right)) if narrowed(right) is not right else (narrowed(left), right)

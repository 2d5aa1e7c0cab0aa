"""The state of one CUDA file while it is printed: its identifiers, headers and helper functions."""

from __future__ import annotations

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kernelviz.cuda.c_types import C_TYPES, HEADERS
from kernelviz.hardware.devices import Feature
from kernelviz.ir.dtypes import DType
from kernelviz.ir.expr import Buffer, Expr
from kernelviz.ir.operations import MATH

ATOM = 12  # the precedence of a name, a literal or a call, which never needs brackets

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl
    concept const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype default delete
    do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires return short signed sizeof static static_assert static_cast struct switch template this thread_local throw
    true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq
"""
_BUILT_IN = """
    threadIdx blockIdx blockDim gridDim warpSize dim3 half half2 size_t ptrdiff_t main assert printf offsetof errno
    stdin stdout stderr linux unix min max abs llabs isnan isinf floor_div floor_mod Vector NULL EOF NAN INFINITY
    atomicAdd atomicMin atomicMax atomicAnd atomicOr atomicXor atomicExch atomicCAS
    from_bits from_pairs pair_at pack_4_bits unpack_int4 unpack_uint4 wrap_int4 wrap_uint4 saturate_int4 saturate_uint4
"""
_RESERVED = {
    *_KEYWORDS.split(),
    *_BUILT_IN.split(),
    *(name + suffix for name in (*MATH, "fabs", "fmin", "fmax", "fmod") for suffix in ("", "f")),
}
# Families of macros and types that CUDA's and C's headers define.
_RESERVED_PATTERN = re.compile(
    r"(cuda|CU|NV|M_|FLT_|DBL_|HUGE_).*[^_]|[A-Z0-9]+_(MAX|MIN|BIT)|(make_)?u?(char|short|int|long|longlong|float|double)\d+"
    r"|ldmatrix_x\d(_trans)?|mma_m16n8k\d+_[a-z]+\d+|pack_register"
)
_PLAIN = re.compile(r"[A-Za-z](?:_?[A-Za-z0-9])*_?")


def _as_identifier(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    word = re.sub(r"[\W_]+", "_", plain).lstrip("_")
    return word if word[:1].isalpha() else f"t{word}"


def _is_usable(name: str) -> bool:
    return bool(_PLAIN.fullmatch(name)) and name not in _RESERVED and not _RESERVED_PATTERN.fullmatch(name)


class Names:
    """The C++ identifiers in scope.

    A user's name is kept if it is legal and free. Otherwise it gets a suffix that avoids all the `wanted` names.
    """

    def __init__(self, wanted: Iterable[str]) -> None:
        self._wanted = set(wanted)
        self._visible: dict[object, str] = {}

    def __getitem__(self, item: object) -> str:
        return self._visible[item]

    def declare(self, item: object, name: str) -> str:
        """Choose and return the identifier for `item`, as close to `name` as possible."""
        taken = set(self._visible.values())
        if name in taken or not _is_usable(name):
            stem = _as_identifier(name).rstrip("_")
            stem = f"t_{stem}" if not _is_usable(f"{stem}_2") else stem
            candidates = (f"{stem}_{number if number > 1 else ''}" for number in range(1, 2**31))
            name = next(c for c in candidates if c not in taken and c not in self._wanted)
        self._visible[item] = name
        return name

    def reserve(self, name: str) -> None:
        """Mark `name` as taken by the user's own CUDA, which cannot be renamed."""
        self._visible[object()] = name

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = dict(self._visible)
        yield
        self._visible = outer


class PrintContext(ABC):
    """A CUDA file being printed: it prints subexpressions, and collects the declarations that they need."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.headers: set[str] = set()
        self.features: set[Feature] = set()
        self.helpers: dict[str, None] = {}  # an ordered set of the definitions that go above the kernels
        self.vectors: set[Buffer] = set()  # local arrays that are declared as vectors

    @abstractmethod
    def text(self, expr: Expr, least: int = 0, unsigned_ok: bool = True) -> str:
        """Return `expr` as C++, in brackets if its precedence is below `least`.

        `threadIdx.x` is unsigned, and so is arithmetic on it. It is cast to int unless `unsigned_ok` is true.
        """

    def atom(self, expr: Expr) -> str:
        """Return `expr` as C++ that a cast can precede or a member access can follow."""
        return self.text(expr, ATOM, unsigned_ok=False)

    def call(self, name: str, args: Iterable[Expr]) -> str:
        return f"{name}({', '.join(map(self.text, args))})"

    def c_type(self, dtype: DType) -> str:
        """Return the C++ name of `dtype`, and include the header that declares it."""
        if dtype in HEADERS:
            self.headers.add(HEADERS[dtype])
        return C_TYPES[dtype]

    def define(self, helper: str) -> None:
        """Put the definition of a helper function, type or macro above the kernels, once."""
        self.helpers[helper] = None

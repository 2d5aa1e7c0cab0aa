"""The fragments of a tensorized stage: the arrays that hold them, and the code that loads A's and B's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kernelviz.errors import ScheduleError
from kernelviz.hardware.fragments import ROW_BYTES, Fragment
from kernelviz.ir.calls import DeclareFragments, LoadFragment, LoadMatrices, PackRegister
from kernelviz.ir.dtypes import INDEX, UINT32, DType
from kernelviz.ir.expr import (
    Buffer,
    Call,
    Const,
    Expr,
    Interval,
    Intrinsic,
    Load,
    LoopId,
    Select,
    Var,
    all_of,
    constant,
    op,
    substitute,
    variables,
)
from kernelviz.ir.linear import Sum
from kernelviz.ir.stmt import Allocate, Body, Comment, Do, For, If, Let
from kernelviz.lower.indices import store_to
from kernelviz.lower.tile_access import TileLayout, keeps_tiles_whole, layout_of


def counter(name: str, extent: int, loops: tuple[LoopId, ...] = ()) -> Var:
    """Return the variable of a loop that counts from 0 up to `extent`."""
    return Var(name, INDEX, Interval(0, extent - 1), loops)


def extent_of(var: Var) -> int:
    assert var.bounds
    return var.bounds.high + 1


def unrolled_loops(counters: Sequence[Var], body: Body) -> Body:
    for var in reversed(counters):
        if extent_of(var) > 1:
            body = (For(var, Const(0), Const(extent_of(var)), body, unroll=0),)
    return body


def guarded(guards: Sequence[Expr], body: Body) -> Body:
    return (If(all_of(list(guards)), body),) if guards else body


def call(what: Intrinsic, *args: Expr) -> Do:
    return Do(Call(what, args))


def weighted_sum(*terms: tuple[Expr, int]) -> Expr:
    return sum((Sum.of(term) * weight for term, weight in terms), Sum({})).to_expr()


@dataclass(frozen=True)
class Tiling:
    """A tensorized loop over `var`, cut into the instruction's tiles of `size`, which `tile` counts."""

    var: Var
    size: int
    tile: Var

    @classmethod
    def of(cls, var: Var, size: int, word: str = "tile") -> Tiling:
        return cls(var, size, counter(f"{var.name}_{word}", extent_of(var) // size, var.loops))

    @property
    def start(self) -> Expr:
        return op("*", self.tile, self.size)

    def at(self, within: Expr) -> Expr:
        return op("+", self.start, within)


@dataclass(frozen=True)
class FragmentArray:
    """An array with a fragment for each iteration of the loops over `counters`."""

    name: str
    fragment: Fragment
    dtype: DType
    counters: tuple[Var, ...]

    @cached_property
    def buffer(self) -> Buffer:
        shape = tuple(map(extent_of, self.counters))
        if self.fragment.family == "wmma":
            return Buffer(self.name, self.dtype, shape if max(shape) > 1 else (), "local")
        dtype = self.dtype if self.fragment.role == "c" else UINT32
        return Buffer(self.name, dtype, (*shape, self.fragment.registers), "local")

    def element(self, register: Expr | None = None) -> Load:
        """Return the current fragment for WMMA, or one of its registers for mma."""
        if self.fragment.family == "wmma":
            return Load(self.buffer, self.counters if self.buffer.shape else ())
        return Load(self.buffer, (*self.counters, register or Const(0)))

    def declaration(self, is_row_major: bool = True) -> Allocate | Do:
        if self.fragment.family == "mma":
            return Allocate(self.buffer)
        first = Load(self.buffer, (Const(0),) * len(self.buffer.shape))
        return call(DeclareFragments(self.fragment, is_row_major), first)


class Operand:
    """The matrix A or B of a tensorized product, and the code that loads its fragments.

    `side` is its spatial loop, and `depth` the reduce loop. `guards` say where `value` may be read; elsewhere it counts
    as zero. `repeats` are the spatial loops just outside the tensorized ones, across which fragments are reused.
    """

    def __init__(
        self,
        name: str,
        fragment: Fragment,
        value: Expr,
        guards: Sequence[Expr],
        side: Tiling,
        depth: Tiling,
        repeats: Sequence[Var],
    ) -> None:
        self._name = name
        self._fragment = fragment
        self._value = value
        self._guards = guards
        self._side = side
        self._depth = depth
        used = {var for expr in (value, *guards) for var in variables(expr)}
        self._repeats = [var for var in repeats if var in used]
        self.array = FragmentArray(f"{name}_fragment", fragment, value.dtype, (*self._repeats, side.tile))
        self.load_conditions: list[Expr] = []  # the conditions under which the current fragment was loaded

    def load(self, lane: Var) -> Body:
        if self._fragment.family == "wmma":
            return self._with_wmma()
        # One ldmatrix can fill two of B's fragments, which are half as large as A's.
        is_paired = self._fragment.role == "b" and extent_of(self._side.tile) % 2 == 0 and not self._guards
        side = Tiling.of(self._side.var, 16, "pair") if is_paired else self._side
        layout = self._layout(side, ROW_BYTES)
        if not (isinstance(self._value, Load) and self._value.buffer.scope == "shared"):
            layout = "ldmatrix reads only shared memory"
        elif isinstance(layout, TileLayout) and layout.along is side.var and self._value.dtype.itemsize != 2:
            layout = "ldmatrix can transpose only 16-bit elements"
        if isinstance(layout, TileLayout):
            return self.array.declaration(), *self._with_ldmatrix(layout, side, lane)
        note = Comment(f"Each lane reads its own elements of the next fragments: {layout}.")
        return note, self.array.declaration(), *self._by_element(lane)

    def _layout(self, side: Tiling, alignment: int) -> TileLayout | str:
        sizes = {side.var: side.size, self._depth.var: self._depth.size}
        if not all(keeps_tiles_whole(guard, sizes) for guard in self._guards):
            return "a tile can overhang the end of a loop"
        return layout_of(self._value, sizes, alignment)

    def _for_each_tile(self, side: Tiling, body: Body) -> Body:
        def at_start(own: Tiling) -> list[Expr]:
            return [
                substitute(guard, {own.var: own.start, self._depth.var: self._depth.start}) for guard in self._guards
            ]

        self.load_conditions = at_start(self._side)
        return unrolled_loops([*self._repeats, side.tile], guarded(at_start(side), body))

    def _with_wmma(self) -> Body:
        side = self._side
        depth = self._depth
        fragment = self._fragment
        if isinstance(layout := self._layout(side, fragment.alignment), str):
            pad = ROW_BYTES // self._value.dtype.itemsize
            raise ScheduleError(
                f"WMMA cannot load {self._name}: {layout}. Read it from a shared copy, which is filled out with zeros "
                f'and whose pad= is a multiple of {pad}; or use instruction="mma", which can read element by element.'
            )
        is_row_major = (layout.along is depth.var) == (fragment.role == "a")
        first = substitute(self._value, {side.var: side.start, depth.var: depth.start})
        load = call(LoadFragment(fragment, is_row_major), self.array.element(), first, Const(layout.stride))
        return self.array.declaration(is_row_major), *self._for_each_tile(side, (load,))

    def _with_ldmatrix(self, layout: TileLayout, side: Tiling, lane: Var) -> Body:
        # The 8 × 8 matrices go in the order of the registers: down A's rows first, and along B's k first.
        depth = self._depth
        steps = {side: 8, depth: ROW_BYTES // self._value.dtype.itemsize}
        fast, slow = (side, depth) if self._fragment.role == "a" else (depth, side)
        first, second = (tiling.size // steps[tiling] for tiling in (fast, slow))
        later = weighted_sum((op("%", op("//", lane, 8 * first), second), steps[slow]))
        within: Mapping[Tiling, Expr] = {fast: op("%", lane, 8 * first), slow: later}
        if layout.along is fast.var:
            earlier = weighted_sum((op("%", op("//", lane, 8), first), steps[fast]))
            within = {fast: earlier, slow: op("+", later, op("%", lane, 8))}
        lets = [Let(tiling.var, tiling.at(within[tiling])) for tiling in (side, depth)]
        target = substitute(self.array.element(), {self._side.tile: op("*", side.tile, side.size // self._side.size)})
        what = LoadMatrices(first * second, is_transposed=layout.along is side.var)
        return self._for_each_tile(side, (*lets, call(what, target, self._value)))

    def _by_element(self, lane: Var) -> Body:
        side = self._side
        depth = self._depth
        fragment = self._fragment
        value = self._value
        register = counter("part", fragment.registers)
        run = fragment.per_register
        bands = side.size // 8
        across = weighted_sum((op("%", register, bands), 8), (op("//", lane, 4), 1))
        along = weighted_sum((op("//", register, bands), 4 * run), (op("%", lane, 4), run))
        # This is the first element in a register, so the others stay within the loop's bounds.
        first = replace(depth.var, bounds=Interval(0, extent_of(depth.var) - run))
        if self._guards:
            value = Select(all_of(list(self._guards)), value, constant(0, value.dtype))
        elements = tuple(substitute(value, {depth.var: op("+", first, n)}) for n in range(run))
        body = (
            Let(side.var, side.at(across)),
            Let(first, depth.at(along)),
            store_to(self.array.element(register), Call(PackRegister(), elements, UINT32)),
        )
        return unrolled_loops([*self._repeats, side.tile, register], body)

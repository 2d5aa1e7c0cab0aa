"""Guess which of CUDA source's integers its arrays, its block and its grid were sized by.

A caller passes only numbers: an array of 4,096, `N = 64`, a grid of 4. Equal values suggest a link, and the kernel's
text settles ties. Where a tie remains there is no link, and `doubts` says why.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kernelviz.cuda.read.index_text import IndexText
from kernelviz.hardware.limits import Dim3
from kernelviz.run.arguments import ArrayArgument

Product = tuple[str | int, ...]  # of named integers and numbers

_MOST_NAMES = 12  # every product of three of them is tried
_CHANNELS = ("2", "3", "4")
_BLOCK_WORDS = ("TILE", "BLOCK", "THREAD")


class GridLink(NamedTuple):
    """An axis has enough blocks for `size`. Each covers `step`, times the block's extent if `per_thread`."""

    size: Product
    step: Product
    per_thread: bool


def value_of(product: Product, values: Mapping[str, int]) -> int:
    return math.prod(values[factor] if isinstance(factor, str) else factor for factor in product)


def names_of(*products: Product) -> set[str]:
    return {factor for product in products for factor in product if isinstance(factor, str)}


class SizeLinks:
    """`grid` and `block` are None unless they were given as numbers. `arrays` are those with no declared shape."""

    def __init__(
        self,
        text: IndexText,
        scalars: Mapping[str, int],
        constants: Mapping[str, int],
        arrays: Mapping[str, ArrayArgument],
        grid: Dim3 | None,
        block: Dim3 | None,
        launched_block: Dim3,
    ) -> None:
        self._text = text
        self._given = arrays
        self.values = {name: value for name, value in {**constants, **scalars}.items() if value > 0}
        self.tiles = [name for name in constants if name in self.values and self._is_tile(name)]
        used = text.limits() | text.names_in_indices()
        sizes = [name for name in {**scalars, **constants} if name in self.values and name in used]
        self.sizes = [name for name in sizes if name not in self.tiles][:_MOST_NAMES]
        self._uses_blocks = any(text.mentions(f"blockIdx.{axis}") for axis in "xyz")
        self.doubts: dict[str, str] = {}  # by the name of an integer that no array follows
        self.block = {n: link for n, extent in enumerate(block or ()) if (link := self._block_link(n, extent))}
        extents = enumerate(zip(grid or (), launched_block, strict=False))
        self.grid = {n: axis for n, (blocks, threads) in extents if (axis := self._grid_link(n, blocks, threads))}
        self.per_block = [name for name in arrays if grid and self._has_one_for_each_block(name, grid)]
        self.arrays = {name: self._shape_of(name) for name in arrays if name not in self.per_block}
        self._doubt_indices()
        self._doubt_lone_outputs()

    def arrays_following(self, name: str) -> list[str]:
        if name in self.doubts:
            return []
        return [array for array, shape in self.arrays.items() if name in names_of(*shape)]

    def _is_tile(self, name: str) -> bool:
        """Whether a constant is about one block, and not about the whole problem."""
        steps = {step for axis in "xyz" for step in self._text.multipliers_of(f"blockIdx.{axis}")}
        is_named_so = any(word in name.upper() for word in _BLOCK_WORDS)
        return is_named_so or name in self._text.shared_extents() or name in steps - self._text.limits()

    def _block_link(self, dimension: int, extent: int) -> Product | None:
        axis = "xyz"[dimension]
        if extent == 1:
            return None
        # Where the kernel has no use for more blocks, its one block has to cover the problem.
        must_cover = not (self._text.mentions(f"blockIdx.{axis}") or self._text.mentions(f"blockDim.{axis}"))
        names = [*self.tiles, *self.sizes] if must_cover else self.tiles
        equal = [name for name in names if self.values[name] == extent]
        steps = self._text.multipliers_of(f"blockIdx.{axis}")
        bounds = self._text.bounds_along(f"threadIdx.{axis}")
        if name := _only(equal, steps, self.tiles, bounds):
            return (name,)
        square = _only([name for name in self.tiles if self.values[name] ** 2 == extent])
        return (square, square) if square and not self._text.mentions("threadIdx.y") else None

    def _grid_link(self, dimension: int, blocks: int, threads: int) -> GridLink | None:
        index = f"blockIdx.{'xyz'[dimension]}"
        if not self._text.mentions(index) or self._text.mentions(f"gridDim.{'xyz'[dimension]}"):
            return None
        multipliers = self._text.multipliers_of(index)
        steps: list[tuple[Product, bool]] = [((name,), False) for name in self.tiles if name in multipliers]
        if f"blockDim.{'xyz'[dimension]}" in multipliers or steps:
            steps += [((), True), ((2,), True), ((4,), True)]
        elif numbers := sorted(filter(str.isdecimal, multipliers)):
            steps += [((int(number),), False) for number in numbers if int(number)] + [((), True)]
        else:
            steps += [((), False), ((), True)]
        bounds = self._text.bounds_along(index)
        names = [name for name in self.sizes if name in bounds] or [n for n in self.sizes if n not in multipliers]
        for count, (step, per_thread) in itertools.product((1, 2), steps):
            each = value_of(step, self.values) * (threads if per_thread else 1)
            products = itertools.combinations_with_replacement(names, count)
            enough = [size for size in products if -(-value_of(size, self.values) // each) == blocks]
            if len(enough) > 1 and (found := self._text.first_row_width(index, names)):
                width, is_row = found
                enough = [size for size in enough if (size == (width,)) != is_row]
            if len(enough) == 1:
                return GridLink(enough[0], step, per_thread)
        # No name explains it, so it goes on covering as much as it did.
        step, per_thread = steps[0]
        return GridLink((blocks * value_of(step, self.values) * (threads if per_thread else 1),), step, per_thread)

    def _has_one_for_each_block(self, array: str, grid: Dim3) -> bool:
        is_by_block = set(self._text.subscripts(array)) == {"blockIdx.x"}
        return is_by_block and self._given[array].contents.shape == (grid[0],)

    def _shape_of(self, array: str) -> list[Product]:
        """A product for each axis."""
        shape = self._given[array].contents.shape
        names = self.sizes if self._uses_blocks else [*self.sizes, *self.tiles]
        written = self._written_shapes(array, names)
        if len(shape) == 1:
            return [self._flat_size(array, shape[0], names, written)]
        for factors in written:
            if tuple(self.values[name] for name in factors) == shape[: len(factors)] and len(factors) > 1:
                return [*((name,) for name in factors), *((extent,) for extent in shape[len(factors) :])]
        equal = [[(name,) for name in names if self.values[name] == extent] for extent in shape]
        return [self._settled(array, options) or (extent,) for options, extent in zip(equal, shape, strict=True)]

    def _written_shapes(self, array: str, names: Sequence[str]) -> list[tuple[str, ...]]:
        """The shapes that the array's subscripts and their guards suggest."""
        found: list[tuple[str, ...]] = []
        for row, width in self._text.products(array):
            if width in names:
                heights = [name for name in names if name in self._text.bounds_of(row)]
                others = [name for name in names if name != width]
                found += [(height, width) for height in heights or (others if len(others) == 1 else ())]
        for index in self._text.subscripts(array):
            found += [(name,) for name in names if name in self._text.bounds_of(index)]
        return found

    def _flat_size(self, array: str, size: int, names: Sequence[str], written: Sequence[tuple[str, ...]]) -> Product:
        channels = [int(factor) for _, factor in self._text.products(array) if factor in _CHANNELS]
        for extra in ((), *((count,) for count in channels)):
            for factors in written:
                if value_of((*factors, *extra), self.values) == size:
                    return (*factors, *extra)
            for count in (1, 2, 3):
                choices = itertools.combinations_with_replacement(names, count)
                products: list[Product] = [(*some, *extra) for some in choices]
                if equal := [product for product in products if value_of(product, self.values) == size]:
                    return self._settled(array, equal) or (size,)
        return (size,)

    def _settled(self, array: str, options: Sequence[Product]) -> Product | None:
        """The one option, or the one that has no tile in it. A tie puts all their names in doubt."""
        options = [option for option in options if not names_of(option) & set(self.tiles)] or options
        if len(options) > 1:
            tied = sorted(names_of(*options))
            self.doubts |= dict.fromkeys(tied, f"{array} could be sized by any of {', '.join(tied)}")
        return options[0] if len(options) == 1 else None

    def _doubt_indices(self) -> None:
        """Cut or repeated, an array of indices would point astray, and the kernel would get the blame."""
        integers = [name for name, array in self._given.items() if array.contents.dtype.kind in "iu"]
        for array, shape in self.arrays.items():
            behind = self._text.names_in_indices(array)
            for indices in (name for name in integers if name in behind):
                self.doubts |= dict.fromkeys(names_of(*shape), f"{indices} holds indices into {array}")

    def _doubt_lone_outputs(self) -> None:
        """An output that changed size without any of its inputs would no longer be what they give."""
        inputs = [name for name, array in self._given.items() if array.parameter.role == "input"]
        unexplained = [name for name in inputs if not names_of(*self.arrays.get(name, ()))]
        if inputs and unexplained == inputs:
            why = f"{inputs[0]} has {self._given[inputs[0]].contents.size:,} elements, which no control explains"
            self.doubts = dict.fromkeys(self.sizes, why) | self.doubts


def _only(names: Sequence[str], *hints: Collection[str]) -> str | None:
    """The one name, or else the one that is left by the first hint that leaves one."""
    for left in (names, *([name for name in names if name in hint] for hint in hints)):
        if len(left) == 1:
            return left[0]
    return None

"""Guess which integers of a kernel's CUDA source decide the sizes of its arrays, its block and its grid.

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

Product = tuple[str | int, ...]  # its factors, each the name of an integer or a number

_MOST_NAMES = 12  # every product of three of them is tried
_CHANNELS = ("2", "3", "4")
_BLOCK_WORDS = ("TILE", "BLOCK", "THREAD")


class GridLink(NamedTuple):
    """A grid axis with enough blocks for `size`. A block covers `step`, times its threads if `per_thread`."""

    size: Product
    step: Product
    per_thread: bool


def value_of(product: Product, values: Mapping[str, int]) -> int:
    return math.prod(values[factor] if isinstance(factor, str) else factor for factor in product)


def names_of(*products: Product) -> set[str]:
    return {factor for product in products for factor in product if isinstance(factor, str)}


class SizeLinks:
    """The guessed links, from the values that a kernel was first given.

    The argument `arrays` has the arrays with no declared shape. The arguments `grid` and `block` are None unless they
    were given as numbers.

    Attributes:
        values: The positive scalars and constants, by name.
        tiles: The names that are sizes of one block's work.
        sizes: The names that are sizes of the whole problem.
        block: The extent of each linked dimension of the block.
        grid: The link of each linked dimension of the grid.
        per_block: The arrays that have one element for each block.
        arrays: The shape of each other array.
        doubts: For an integer that no array can safely follow, the reason.
    """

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
        self.doubts: dict[str, str] = {}
        block_links = map(self._block_link, "xyz", block or ())
        self.block = {dimension: link for dimension, link in enumerate(block_links) if link}
        grid_links = map(self._grid_link, "xyz", grid or (), launched_block)
        self.grid = {dimension: link for dimension, link in enumerate(grid_links) if link}
        self.per_block = [name for name in arrays if grid and self._has_one_for_each_block(name, grid)]
        self.arrays = {name: self._shape_of(name) for name in arrays if name not in self.per_block}
        self._doubt_indices()
        self._doubt_lone_outputs()

    def arrays_following(self, name: str) -> list[str]:
        """Return the names of the arrays whose shapes change with the integer `name`."""
        if name in self.doubts:
            return []
        return [array for array, shape in self.arrays.items() if name in names_of(*shape)]

    def _is_tile(self, name: str) -> bool:
        """Return whether a constant is a size of one block's work, and not of the whole problem."""
        steps = {step for axis in "xyz" for step in self._text.multipliers_of(f"blockIdx.{axis}")}
        is_named_so = any(word in name.upper() for word in _BLOCK_WORDS)
        return is_named_so or name in self._text.shared_extents() or name in steps - self._text.limits()

    def _block_link(self, axis: str, extent: int) -> Product | None:
        if extent == 1:
            return None
        # Where the kernel has no use for more blocks, its one block has to cover the problem.
        must_cover = not (self._text.mentions(f"blockIdx.{axis}") or self._text.mentions(f"blockDim.{axis}"))
        names = [*self.tiles, *self.sizes] if must_cover else self.tiles
        equal = [name for name in names if self.values[name] == extent]
        steps = self._text.multipliers_of(f"blockIdx.{axis}")
        bounds = self._text.bounds_along(f"threadIdx.{axis}")
        if name := _single_name(equal, steps, self.tiles, bounds):
            return (name,)
        square = _single_name([name for name in self.tiles if self.values[name] ** 2 == extent])
        return (square, square) if square and not self._text.mentions("threadIdx.y") else None

    def _grid_link(self, axis: str, blocks: int, threads: int) -> GridLink | None:
        index = f"blockIdx.{axis}"
        if not self._text.mentions(index) or self._text.mentions(f"gridDim.{axis}"):
            return None
        multipliers = self._text.multipliers_of(index)
        steps: list[tuple[Product, bool]] = [((name,), False) for name in self.tiles if name in multipliers]
        if f"blockDim.{axis}" in multipliers or steps:
            steps += [((), True), ((2,), True), ((4,), True)]
        elif numbers := sorted(filter(str.isdecimal, multipliers)):
            steps += [((int(number),), False) for number in numbers if int(number)] + [((), True)]
        else:
            steps += [((), False), ((), True)]
        bounds = self._text.bounds_along(index)
        names = [name for name in self.sizes if name in bounds] or [n for n in self.sizes if n not in multipliers]
        for count, (step, per_thread) in itertools.product((1, 2), steps):
            per_block = value_of(step, self.values) * (threads if per_thread else 1)
            products = itertools.combinations_with_replacement(names, count)
            enough = [size for size in products if -(-value_of(size, self.values) // per_block) == blocks]
            if len(enough) > 1 and (found := self._text.first_row_width(index, names)):
                width, is_row = found
                enough = [size for size in enough if (size == (width,)) != is_row]
            if len(enough) == 1:
                return GridLink(enough[0], step, per_thread)
        # No name explains the extent, so the grid keeps covering as many elements as it did.
        step, per_thread = steps[0]
        return GridLink((blocks * value_of(step, self.values) * (threads if per_thread else 1),), step, per_thread)

    def _has_one_for_each_block(self, array: str, grid: Dim3) -> bool:
        is_by_block = set(self._text.subscripts(array)) == {"blockIdx.x"}
        return is_by_block and self._given[array].contents.shape == (grid[0],)

    def _shape_of(self, array: str) -> list[Product]:
        """Return the extent of each of an array's axes, as a product."""
        shape = self._given[array].contents.shape
        names = self.sizes if self._uses_blocks else [*self.sizes, *self.tiles]
        suggested = self._shapes_in_subscripts(array, names)
        if len(shape) == 1:
            return [self._flat_size(array, shape[0], names, suggested)]
        for factors in suggested:
            if tuple(self.values[name] for name in factors) == shape[: len(factors)] and len(factors) > 1:
                return [*((name,) for name in factors), *((extent,) for extent in shape[len(factors) :])]
        equal = [[(name,) for name in names if self.values[name] == extent] for extent in shape]
        return [self._choose(array, options) or (extent,) for options, extent in zip(equal, shape, strict=True)]

    def _shapes_in_subscripts(self, array: str, names: Sequence[str]) -> list[tuple[str, ...]]:
        """Return the shapes that the array's subscripts and their bounds checks suggest."""
        found: list[tuple[str, ...]] = []
        for row, width in self._text.products(array):
            if width in names:
                heights = [name for name in names if name in self._text.bounds_of(row)]
                others = [name for name in names if name != width]
                found += [(height, width) for height in heights or (others if len(others) == 1 else ())]
        for index in self._text.subscripts(array):
            found += [(name,) for name in names if name in self._text.bounds_of(index)]
        return found

    def _flat_size(self, array: str, size: int, names: Sequence[str], suggested: Sequence[tuple[str, ...]]) -> Product:
        channels = [int(factor) for _, factor in self._text.products(array) if factor in _CHANNELS]
        for extra in ((), *((count,) for count in channels)):
            for factors in suggested:
                if value_of((*factors, *extra), self.values) == size:
                    return (*factors, *extra)
            for count in (1, 2, 3):
                choices = itertools.combinations_with_replacement(names, count)
                products: list[Product] = [(*some, *extra) for some in choices]
                if equal := [product for product in products if value_of(product, self.values) == size]:
                    return self._choose(array, equal) or (size,)
        return (size,)

    def _choose(self, array: str, options: Sequence[Product]) -> Product | None:
        """Return the only option, or the only one with no tile in it. A tie is recorded in `doubts`."""
        options = [option for option in options if not names_of(option) & set(self.tiles)] or options
        if len(options) > 1:
            tied = sorted(names_of(*options))
            self.doubts |= dict.fromkeys(tied, f"{array} could be sized by any of {', '.join(tied)}")
        return options[0] if len(options) == 1 else None

    def _doubt_indices(self) -> None:
        """Keep the size of an array that another array indexes, since its indices would go out of bounds."""
        integers = [name for name, array in self._given.items() if array.contents.dtype.kind in "iu"]
        for array, shape in self.arrays.items():
            in_indices = self._text.names_in_indices(array)
            for indices in (name for name in integers if name in in_indices):
                self.doubts |= dict.fromkeys(names_of(*shape), f"{indices} holds indices into {array}")

    def _doubt_lone_outputs(self) -> None:
        """Keep the size of every array if no input can change size, since the outputs alone must not."""
        inputs = [name for name, array in self._given.items() if array.parameter.role == "input"]
        unexplained = [name for name in inputs if not names_of(*self.arrays.get(name, ()))]
        if inputs and unexplained == inputs:
            why = f"{inputs[0]} has {self._given[inputs[0]].contents.size:,} elements, which no control explains"
            self.doubts = dict.fromkeys(self.sizes, why) | self.doubts


def _single_name(names: Sequence[str], *hints: Collection[str]) -> str | None:
    """Return the name if there is just one, or else the one left by the first hint that leaves just one."""
    for left in (names, *([name for name in names if name in hint] for hint in hints)):
        if len(left) == 1:
            return left[0]
    return None

"""Resize the arrays and the launch of CUDA source when one of its integers changes, and say what was resized."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from kernelviz.analysis.resizing import Shapes
from kernelviz.analysis.size_links import SizeLinks, names_of, value_of
from kernelviz.cuda.read.index_text import IndexText
from kernelviz.run.call import KernelCall


class SizeFollower:
    """Applies the links that `SizeLinks` guesses from the values that a kernel opened with.

    In each method, `values` has the current value of each scalar and constant. `fixed` has those of the first launch's
    "grid", "block" and "shared_bytes" that the user has set, which then follow nothing.
    """

    def __init__(self, call: KernelCall, scalars: Mapping[str, Any], constants: Mapping[str, Any]) -> None:
        assert call.program.origin
        options = call.program.origin.options
        launch = call.launches[0]
        self._reference_code = getattr(call.reference, "__code__", None)
        self._initial_values = {**constants, **scalars}
        # A shape that comes from a comment or from a function already follows the controls, and is None here.
        self._grid = None if options.grid is None or callable(options.grid) else launch.grid
        self._block = None if options.block is None or callable(options.block) else launch.block
        self._is_grid_a_function = callable(options.grid)
        self._shared_bytes_per_thread = 0
        if self._block and not callable(options.shared_bytes) and launch.shared_bytes % math.prod(self._block) == 0:
            self._shared_bytes_per_thread = launch.shared_bytes // math.prod(self._block)
        self._text = IndexText(call.program.source, [launch.name for launch in call.launches])
        self._arrays = {name: array for name, array in call.arrays.items() if array.parameter.shape is None}
        self._links = SizeLinks(
            self._text,
            _integers(scalars),
            _integers(constants),
            {name: array for name, array in self._arrays.items() if array.contents.size},
            self._grid,
            self._block,
            launch.block if launch.is_known else (1, 1, 1),
        )

    def launch(self, values: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parts of the launch that replace the initial ones: those in `fixed`, and those that follow."""
        links = self._links
        sizes = {name: max(values[name], 1) for name in links.values}
        if sizes == links.values:
            return dict(fixed)
        parts: dict[str, Any] = {}
        block = fixed.get("block", self._block)
        if block and links.block and "block" not in fixed:
            block = [value_of(links.block[n], sizes) if n in links.block else old for n, old in enumerate(block)]
            parts["block"] = block
            if self._shared_bytes_per_thread:
                parts["shared_bytes"] = self._shared_bytes_per_thread * math.prod(block)
        if self._grid:
            parts["grid"] = list(self._grid)
            for dimension, (size, step, per_thread) in links.grid.items():
                if block or not per_thread:
                    threads = max(block[dimension], 1) if per_thread else 1
                    parts["grid"][dimension] = -(-value_of(size, sizes) // (value_of(step, sizes) * threads))
        return {**parts, **fixed}

    def shapes(self, values: Mapping[str, Any], fixed: Mapping[str, Any]) -> Shapes:
        """Return the shape of each array whose parameter declares none."""
        links = self._links
        sizes = {name: initial if name in links.doubts else values[name] for name, initial in links.values.items()}
        shapes = {name: tuple(value_of(extent, sizes) for extent in shape) for name, shape in links.arrays.items()}
        grid = self.launch(values, fixed).get("grid")
        if grid and "grid" not in fixed:
            shapes |= dict.fromkeys(links.per_block, (grid[0],))
        return shapes

    def note(self, name: str, values: Mapping[str, Any], fixed: Mapping[str, Any]) -> tuple[str, bool]:
        """Return a note on what follows the integer `name` and what does not, and whether that note is a warning."""
        links = self._links
        arrays = links.arrays_following(name)
        is_changed = values[name] != self._initial_values[name]
        parts = [part for part in self._parts_following(name) if part not in fixed]
        followers = [*arrays, *(links.per_block if "grid" in parts else ()), *(f"the {part}" for part in parts)]
        sentences = []
        if followers:
            verb = "follows" if len(followers) == 1 else "follow"
            sentences.append(f"By a guess, {_listed(followers)} {verb} {name}.")
        if arrays and is_changed:
            sentences.append("Your values are cut or repeated to fit.")
        reasons = self._why_unchanged(name, fixed) if is_changed or not followers else []
        sentences += reasons
        code = self._reference_code
        if is_changed and not followers and code and name not in (*code.co_varnames, *code.co_names, *code.co_freevars):
            sentences.append(f"reference= does not take {name}.")
        return " ".join(sentences), is_changed and bool(reasons)

    def _parts_following(self, name: str) -> list[str]:
        """Return those of "block" and "grid" that are linked to the integer `name`."""
        links = self._links
        block_dimensions = [dimension for dimension, link in links.block.items() if name in link]
        is_in_grid = any(
            name in names_of(link.size, link.step) or (link.per_thread and dimension in block_dimensions)
            for dimension, link in links.grid.items()
            if self._block or not link.per_thread
        )
        return [part for part, follows in (("block", block_dimensions), ("grid", is_in_grid)) if follows]

    def _why_unchanged(self, name: str, fixed: Mapping[str, Any]) -> list[str]:
        """Return a sentence for each thing that might be expected to follow the integer `name`, but does not."""
        links = self._links
        parts = self._parts_following(name)
        reasons = [f"The {part} stays as you set it, until Reset." for part in parts if part in fixed]
        if name in links.doubts:
            reasons.append(f"The arrays keep their sizes: {links.doubts[name]}.")
        elif name in links.sizes and self._arrays and not links.arrays_following(name):
            reasons.append(f"The arrays keep their sizes: none seems to be sized by {name}.")
        elif name in links.sizes and (others := self._unlinked_arrays_indexed_by(name)):
            reasons.append(f"The size of {_listed(others)} stays: it is not a product of the controls.")
        if name in links.tiles and self._block and not links.block:
            reasons.append(f"The block stays: none of its extents is {name}.")
        bounds_grid = any(name in self._text.bounds_along(f"blockIdx.{'xyz'[dimension]}") for dimension in links.grid)
        has_unlinked_axis = any(not names_of(link.size) for link in links.grid.values())
        if name in links.sizes and (
            (bounds_grid and "grid" not in parts) or (has_unlinked_axis and links.arrays_following(name))
        ):
            reasons.append(f"The grid stays: it did not open as {name} divided among blocks.")
        if self._is_grid_a_function and "block" in parts:
            reasons.append(f"The grid stays: its function does not see {name}.")
        code = self._reference_code
        if code and name in (*code.co_names, *code.co_freevars):
            reasons.append(f"reference= uses the notebook's {name}, which stays as it is.")
        return reasons

    def _unlinked_arrays_indexed_by(self, name: str) -> list[str]:
        """Return the arrays whose shapes follow nothing, although `name` is in one of their indices or bounds it."""
        text = self._text
        return [
            array
            for array, shape in self._links.arrays.items()
            if not names_of(*shape)
            and any(name in text.dependencies_of(index) | text.bounds_of(index) for index in text.subscripts(array))
        ]


def _integers(values: Mapping[str, Any]) -> dict[str, int]:
    return {name: value for name, value in values.items() if type(value) is int}


def _listed(names: Sequence[str]) -> str:
    """Return the names as a phrase, such as "A, B and C"."""
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"

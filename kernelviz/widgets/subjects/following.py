"""The arrays and the launch of CUDA source follow its integers, and a note beside each control says what does."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from kernelviz.analysis.resizing import Shapes
from kernelviz.analysis.size_links import SizeLinks, names_of, value_of
from kernelviz.cuda.read.index_text import IndexText
from kernelviz.hardware.limits import Dim3
from kernelviz.run.call import KernelCall


class Note(NamedTuple):
    text: str
    is_warning: bool  # whether something stays that may have had to change


class Following:
    """Each method takes `values`, the integers as the controls have them, and `fixed`, what is set of the launch."""

    def __init__(self, call: KernelCall, scalars: Mapping[str, Any], constants: Mapping[str, Any]) -> None:
        assert call.program.origin
        self._reference = call.reference
        self._launch = call.launches[0]
        self._first_values = {**constants, **scalars}
        options = call.program.origin.options
        self._given = {"grid": options.grid, "block": options.block, "shared_bytes": options.shared_bytes}
        self._first = {part: self._as_numbers(part) for part in ("grid", "block")}
        self._text = IndexText(call.program.source, [launch.name for launch in call.launches])
        self._arrays = {name: a for name, a in call.arrays.items() if a.parameter.shape is None}
        self._links = SizeLinks(
            self._text,
            _integers(scalars),
            _integers(constants),
            {name: array for name, array in self._arrays.items() if array.contents.size},
            self._first["grid"],
            self._first["block"],
            self._launch.block if self._launch.is_known else (1, 1, 1),
        )

    def launch(self, values: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parts of the launch that differ from how it opened, but for those in `fixed`."""
        links = self._links
        found = dict[str, Any]()
        now = {name: max(values[name], 1) for name in links.values}
        if now == links.values:
            return found
        block = fixed.get("block", self._first["block"])
        if block and links.block and "block" not in fixed:
            block = [value_of(links.block[n], now) if n in links.block else old for n, old in enumerate(block)]
            found["block"] = block
            if self._shared_bytes_per_thread:
                found["shared_bytes"] = self._shared_bytes_per_thread * math.prod(block)
        if (grid := self._first["grid"]) and "grid" not in fixed:
            found["grid"] = list(grid)
            for dimension, (size, step, per_thread) in links.grid.items():
                if block or not per_thread:
                    threads = max(block[dimension], 1) if per_thread else 1
                    found["grid"][dimension] = -(-value_of(size, now) // (value_of(step, now) * threads))
        return {part: value for part, value in found.items() if part not in fixed}

    def shapes(self, values: Mapping[str, Any], fixed: Mapping[str, Any]) -> Shapes:
        links = self._links
        now = {name: first if name in links.doubts else values[name] for name, first in links.values.items()}
        shapes = {name: tuple(value_of(extent, now) for extent in shape) for name, shape in links.arrays.items()}
        if grid := self.launch(values, fixed).get("grid"):
            shapes |= dict.fromkeys(links.per_block, (grid[0],))
        return shapes

    def note(self, name: str, values: Mapping[str, Any], fixed: Mapping[str, Any]) -> Note:
        """Return what follows the integer `name`, and what does not and why."""
        links = self._links
        arrays = links.arrays_following(name)
        is_changed = values[name] != self._first_values[name]
        parts = [part for part in self._parts_following(name) if part not in fixed]
        followers = [*arrays, *(links.per_block if "grid" in parts else ()), *(f"the {part}" for part in parts)]
        sentences = []
        if followers:
            verb = "follows" if len(followers) == 1 else "follow"
            sentences.append(f"By a guess, {_listed(followers)} {verb} {name}.")
        if arrays and is_changed:
            sentences.append("Your values are cut or repeated to fit.")
        staying = self._staying(name, fixed) if is_changed or not followers else []
        sentences += staying
        if is_changed and not (followers or self._is_seen_by_reference(name)):
            sentences.append(f"reference= does not take {name}.")
        return Note(" ".join(sentences), is_changed and bool(staying))

    def _is_seen_by_reference(self, name: str) -> bool:
        code = getattr(self._reference, "__code__", None)
        return code is None or name in (*code.co_varnames, *code.co_names, *code.co_freevars)

    def _parts_following(self, name: str) -> list[str]:
        links = self._links
        in_block = [dimension for dimension, link in links.block.items() if name in link]
        in_grid = any(
            name in names_of(link.size, link.step) or (link.per_thread and dimension in in_block)
            for dimension, link in links.grid.items()
            if self._first["block"] or not link.per_thread
        )
        return [part for part, follows in (("block", in_block), ("grid", in_grid)) if follows]

    def _staying(self, name: str, fixed: Mapping[str, Any]) -> list[str]:
        links = self._links
        parts = self._parts_following(name)
        found = [f"The {part} stays as you set it, until Reset." for part in parts if part in fixed]
        if name in links.doubts:
            found.append(f"The arrays keep their sizes: {links.doubts[name]}.")
        elif name in links.sizes and self._arrays and not links.arrays_following(name):
            found.append(f"The arrays keep their sizes: none seems to be sized by {name}.")
        elif name in links.sizes and (others := self._indexed_by(name)):
            found.append(f"The size of {_listed(others)} stays: it is not a product of the controls.")
        if name in links.tiles and self._first["block"] and not links.block:
            found.append(f"The block stays: none of its extents is {name}.")
        bounded = [axis for axis in "xyz" if name in self._text.bounds_along(f"blockIdx.{axis}")]
        is_unlinked = any("xyz".index(axis) in links.grid for axis in bounded) and "grid" not in parts
        has_no_size = any(not names_of(link.size) for link in links.grid.values())
        if name in links.sizes and (is_unlinked or (has_no_size and links.arrays_following(name))):
            found.append(f"The grid stays: it did not open as {name} divided among blocks.")
        if callable(self._given["grid"]) and "block" in parts:
            found.append(f"The grid stays: its function does not see {name}.")
        if _reads_from_outside(self._reference, name):
            found.append(f"reference= uses the notebook's {name}, which stays as it is.")
        return found

    def _indexed_by(self, name: str) -> list[str]:
        """The arrays that follow nothing, though `name` is in their index or bounds it."""
        text = self._text
        found = []
        for array, shape in self._links.arrays.items():
            indices = text.subscripts(array)
            if not names_of(*shape) and any(name in text.dependencies_of(i) | text.bounds_of(i) for i in indices):
                found.append(array)
        return found

    @property
    def _shared_bytes_per_thread(self) -> int:
        given = self._given["shared_bytes"]
        block = self._first["block"]
        if not block or callable(given) or self._launch.shared_bytes % math.prod(block):
            return 0
        return self._launch.shared_bytes // math.prod(block)

    def _as_numbers(self, part: str) -> Dim3 | None:
        """A comment or a function follows the controls by itself."""
        is_given = self._given[part] is not None and not callable(self._given[part])
        return getattr(self._launch, part) if is_given else None


def _integers(values: Mapping[str, Any]) -> dict[str, int]:
    return {name: value for name, value in values.items() if type(value) is int}


def _reads_from_outside(function: Callable[..., Any] | None, name: str) -> bool:
    code = getattr(function, "__code__", None)
    return code is not None and name in (*code.co_names, *code.co_freevars)


def _listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"

"""Read `// [thread_extent]` comments, and the shapes in Antares' `GLOBALS` and `LOCAL` lines."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kernelviz.cuda import c_arithmetic
from kernelviz.cuda.launch import Launch
from kernelviz.cuda.scanner import (
    KernelText,
    clean_source,
    comments_in,
    find_kernels,
    integer_macros,
    line_at,
    live_text,
    without_comments,
)
from kernelviz.errors import LaunchError, SourceError, suggest
from kernelviz.hardware.limits import AXES, BLOCK_AXES, THREAD_AXES

_EXTENT = re.compile(r"/[/*]++\s*+\[\s*+thread_extent\s*+\]([^=]*+)(=?)(.*)", re.I | re.S)
_SIGNATURE = re.compile(r"//++\s*+(?:GLOBALS\s*+:|LOCAL\s*+:\s*+(\w++)\s*+--)(.*?)->(.*)", re.I)
_TENSOR = re.compile(r"\s*+([^\s:,]++)\s*+:\s*+(\w++)\s*+\[((?:\s*+\d{1,18}+\s*+(?:,|(?=\])))*+)\s*+\]\s*+,?")


@dataclass(frozen=True)
class DeclaredTensor:
    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Signature:
    inputs: tuple[DeclaredTensor, ...]
    outputs: tuple[DeclaredTensor, ...]


def read_extents(text: str) -> list[Launch]:
    """A launch for each kernel in `text` that has extent comments, in file order. It needs no NVRTC.

    An extent that depends on the kernel's parameters stays a string of C.
    """
    source = live_text(clean_source(text), {})
    macros = integer_macros(source)
    launches = []
    for kernel in find_kernels(source):
        comments = ExtentComments(source, kernel, macros)
        if comments.give_a_launch:
            launch = Launch(
                kernel.name, comments.extents(BLOCK_AXES), comments.extents(THREAD_AXES), 0, kernel.parameters
            )
            check_launch_bounds(launch, comments.launch_bounds)
            launches.append(launch)
    return launches


def check_launch_bounds(launch: Launch, bounds: int | None) -> None:
    if bounds and not any(isinstance(extent, str) for extent in launch.block) and launch.threads > bounds:
        raise LaunchError(
            f"{launch.name} is launched with {launch.threads} threads in a block {launch.block}, but has "
            f"__launch_bounds__({bounds}). Use a smaller block, or raise the bound."
        )


class ExtentComments:
    """The comments in one kernel's body."""

    def __init__(self, source: str, kernel: KernelText, macros: Mapping[str, str]) -> None:
        self._source, self._kernel = source, kernel
        self._macros = ChainMap({name: name for name in kernel.parameters}, macros)  # type: ignore[arg-type]
        self._found: dict[str, list[tuple[int, str]]] = {}
        for comment in (comment for body in kernel.bodies for comment in comments_in(source, *body)):
            if found := _EXTENT.match(comment[0].removesuffix("*/")):
                spelled = re.sub(r"\s", "", found[1]).lower()
                axis = next((known for known in AXES if known.lower() == spelled), None)
                if not (axis and found[2]):
                    raise SourceError(
                        f"Line {line_at(source, comment.start())} has {found[1].strip()[:80]!r} where an extent "
                        f"comment has `axis = value`. {suggest(found[1].strip()[:80], AXES, 'axes')}"
                    )
                self._found.setdefault(axis, []).append((comment.start(), self._without_remark(found[3])))
        bounds = self._value(kernel.launch_bounds or "")
        self.launch_bounds = bounds if isinstance(bounds, int) else None

    @property
    def give_a_launch(self) -> bool:
        """A kernel with no comments still does if it is bound to one thread, and never asks which block it is."""
        if self._found or self.launch_bounds != 1:
            return bool(self._found)
        return "blockIdx" not in without_comments(self._source[slice(*self._kernel.bodies[0])])

    def as_written(self, axes: tuple[str, ...]) -> list[str]:
        """The distinct comments on these axes, without their spaces."""
        return sorted({"".join(f"{axis}={text}".split()) for axis in axes for _, text in self._found.get(axis, ())})

    def extents(self, axes: tuple[str, ...]) -> tuple[Any, Any, Any]:
        x, y, z = map(self._extent, axes)
        return x, y, z

    def _extent(self, axis: str) -> int | str:
        first: tuple[int, str, int | str] | None = None
        for offset, text in self._found.get(axis, ()):
            if (value := self._value(text)) is None:
                raise SourceError(
                    f"Line {line_at(self._source, offset)} gives {axis} = {text[:80]}, which is neither a positive "
                    "number nor a C expression of the kernel's parameters. "
                    f"Pass {'grid' if axis in BLOCK_AXES else 'block'}= to from_cuda or load."
                )
            first = first or (offset, text, value)
            if re.sub(r"\s", "", str(value)) != re.sub(r"\s", "", str(first[2])):
                raise SourceError(
                    f"{self._kernel.name} gives {axis} two extents: {first[1]} "
                    f"on line {line_at(self._source, first[0])} "
                    f"and {text} on line {line_at(self._source, offset)}. One launch has one; make them equal."
                )
        return first[2] if first else 1

    def _without_remark(self, text: str) -> str:
        value, *remark = re.split(r"//|/\*", text, maxsplit=1)
        # In `(n + 255) // 256` the slashes are more likely Python's division than a remark, so it must not pass.
        is_division = remark and not value.strip().isdigit() and self._value(remark[0]) is not None
        return text.strip() if is_division else value.strip().rstrip("; ")

    def _value(self, text: str) -> int | str | None:
        expanded = c_arithmetic.expand_macros(text, self._macros)
        try:
            if names := c_arithmetic.names_in(expanded):
                return expanded if set(names) <= set(self._kernel.parameters) else None
            number = c_arithmetic.evaluate(expanded, {})
        except (ValueError, ZeroDivisionError):
            return None
        return number if number > 0 else None


def read_signatures(source: str) -> tuple[Signature | None, dict[str, Signature]]:
    """Antares' `GLOBALS` line, and its `LOCAL` line for each kernel."""
    whole, by_kernel = None, {}
    for comment in comments_in(source, 0, len(source)):
        if found := _SIGNATURE.match(comment[0]):
            sides = [_tensors(side, source, comment.start()) for side in (found[2], found[3])]
            if found[1]:
                by_kernel[found[1]] = Signature(*sides)
            else:
                whole = Signature(*sides)
    return whole, by_kernel


def _tensors(text: str, source: str, offset: int) -> tuple[DeclaredTensor, ...]:
    tensors, position = [], 0
    while found := _TENSOR.match(text, position):
        tensors.append(DeclaredTensor(found[1], found[2], tuple(map(int, re.findall(r"\d+", found[3])))))
        position = found.end()
    if stray := text[position:].strip():
        line = line_at(source, offset)
        raise SourceError(f"Line {line} lists tensors as name:float32[8, 4], but has {stray[:80]!r}.")
    return tuple(tensors)

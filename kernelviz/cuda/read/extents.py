"""Read `// [thread_extent]` comments, and the shapes in Antares' `GLOBALS` and `LOCAL` lines."""

from __future__ import annotations

import difflib
import functools
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kernelviz.cuda.launch import Launch, extent_comment
from kernelviz.cuda.read import c_arithmetic
from kernelviz.cuda.read.preprocessor import live_text
from kernelviz.cuda.read.scanner import (
    KernelText,
    clean_source,
    comments_in,
    find_kernels,
    integer_macros,
    line_at,
    without_comments,
)
from kernelviz.cuda.read.source_needs import syncs_grid
from kernelviz.errors import SourceError, suggest
from kernelviz.hardware.attributes import LaunchAttributes, LaunchBounds, as_cluster
from kernelviz.hardware.limits import AXES, BLOCK_AXES, THREAD_AXES, axis_called

_EXTENT = re.compile(r"/[/*]++\s*+\[\s*+thread_extent\s*+\]([^=]*+)(=?)(.*)", re.I | re.S)
# A line of a comment, with a label and then `axis = value`. A second `//` comments the line out.
_LABELLED_LINE = re.compile(
    r"(?:\A/[/*]++|^)[*!< \t]*+(?P<label>[^/\n]{5,40}?)"
    r"(?P<axis>(?:block|thread|grid)_?(?:idx?|dim)[ \t._]*+[xyz])[ \t]*+[=:]?[ \t]*+(?P<value>[\w(][^\n]*+)",
    re.I | re.M,
)
_DIMENSION = re.compile(r"(block|grid)(?:dim|size)?\.([xyz])")
_MIN_SIMILARITY = 0.8  # of a label to "thread extent"; "thread index" scores 0.7
_SIGNATURE = re.compile(r"//++\s*+(?:GLOBALS\s*+:|LOCAL\s*+:\s*+(\w++)\s*+--)(.*?)->(.*)", re.I)
_TENSOR = re.compile(r"\s*+([^\s:,]++)\s*+:\s*+(\w++)\s*+\[((?:\s*+\d{1,18}+\s*+(?:,|(?=\])))*+)\s*+\]\s*+,?")


@dataclass(frozen=True)
class DeclaredTensor:
    """An array as an Antares comment lists it: `x:float32[8, 4]`."""

    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Signature:
    """The arrays on the two sides of `->` in an Antares comment."""

    inputs: tuple[DeclaredTensor, ...]
    outputs: tuple[DeclaredTensor, ...]


@dataclass(frozen=True)
class _LikelyExtent:
    """A comment that seems meant to declare an extent, even if it is misspelt or misplaced."""

    offset: int
    text: str
    axis: str | None
    value: str  # without spaces
    is_well_formed: bool


def read_extents(text: str) -> list[Launch]:
    """Return the launch that the `// [thread_extent]` comments of each kernel in CUDA source describe.

    Nothing is compiled, so this needs neither NVRTC nor a GPU. An axis without a comment has extent 1, and an extent
    that depends on the kernel's parameters stays a string of C.

    Args:
        text: The CUDA source.

    Returns:
        A `Launch` for each kernel that has such comments, in file order.

    Raises:
        SourceError: A comment is malformed, is outside every kernel, or contradicts another.
        LaunchError: The extents break the kernel's `__launch_bounds__` or `__cluster_dims__`.

    Example:
        >>> (launch,) = kv.read_extents('''
        ... __global__ void fill(float* y, int n) {
        ...   // [thread_extent] blockIdx.x = (n + 255) / 256
        ...   // [thread_extent] threadIdx.x = 256
        ... }''')
        >>> launch.grid, launch.block
        (('(n + 255) / 256', 1, 1), (256, 1, 1))
    """
    source = live_text(clean_source(text), {})
    macros = integer_macros(source)
    launches = []
    for kernel in find_kernels(source):
        comments = ExtentComments(source, kernel, macros)
        comments.check_none_is_ignored(AXES)
        if comments.has_launch:
            grid = comments.extents(BLOCK_AXES)
            block = comments.extents(THREAD_AXES)
            launches.append(Launch(kernel.name, grid, block, 0, kernel.parameters).declaring(comments.attributes))
            launches[-1].check_attributes()
    return launches


class ExtentComments:
    """The extent comments in one kernel's body, and the launch attributes in its declaration."""

    def __init__(self, source: str, kernel: KernelText, macros: Mapping[str, str]) -> None:
        self._source = source
        self._kernel = kernel
        self._macros = ChainMap({name: name for name in kernel.parameters}, macros)  # type: ignore[arg-type]
        self._found: dict[str, list[tuple[int, str]]] = {}
        for comment in (comment for body in kernel.bodies for comment in comments_in(source, *body)):
            if found := _EXTENT.match(comment[0].removesuffix("*/")):
                axis = axis_called(found[1])
                if not (axis and found[2]):
                    raise SourceError(
                        f"Line {line_at(source, comment.start())} has {found[1].strip()[:80]!r} where an extent "
                        f"comment has `axis = value`. {_advice_on_axis(found[1].strip()[:80])}"
                    )
                self._found.setdefault(axis, []).append((comment.start(), self._without_remark(found[3])))
        self._bounds = LaunchBounds(*map(self._number, kernel.launch_bounds[:3]))

    @property
    def attributes(self) -> LaunchAttributes:
        """The launch attributes that the text shows. Only the compiler knows an argument such as `sizeof(T)`."""
        dims = list(map(self._number, self._kernel.cluster_dims))
        cluster = as_cluster(dims) if dims and all(dims) else None
        return LaunchAttributes(self._bounds, cluster, syncs_grid(self._source, self._kernel))

    @property
    def has_launch(self) -> bool:
        """Whether the launch is known: from comments, or from `__launch_bounds__(1)` and no use of `blockIdx`."""
        if self._found or self._bounds.threads != 1:
            return bool(self._found)
        return "blockIdx" not in without_comments(self._source[slice(*self._kernel.bodies[0])])

    def as_written(self, axes: tuple[str, ...]) -> list[str]:
        """Return the distinct comments on these axes, without their spaces."""
        return sorted({"".join(f"{axis}={text}".split()) for axis in axes for _, text in self._found.get(axis, ())})

    def check_none_is_ignored(self, axes: tuple[str, ...]) -> None:
        """Raise SourceError for a comment that seems meant to give one of these axes, but is misspelt or misplaced."""
        for comment in (comment for body in self._kernel.bodies for comment in _likely_extents_in(self._source, *body)):
            if comment.axis in (*axes, None) and not comment.is_well_formed:
                raise SourceError(
                    f"Line {line_at(self._source, comment.offset)} has {comment.text[:80]!r}, which looks like an "
                    "extent comment but is not one. Give each axis a comment of its own, in the form "
                    f"`{extent_comment(comment.axis or 'threadIdx.x', comment.value[:80])}`, or reword this one."
                )
        for stray in _strays_in(self._source):
            if stray.axis in (*axes, None) and not self._is_overridden(stray):
                raise SourceError(
                    f"Line {line_at(self._source, stray.offset)} has {stray.text[:80]!r} outside every kernel's body, "
                    f"so it does not apply to {self._kernel.name}. Move it inside the braces of its kernel, or pass "
                    "grid= and block=."
                )

    def _is_overridden(self, stray: _LikelyExtent) -> bool:
        """Return whether the kernel has its own comment on that axis, and `stray` is not directly above the kernel."""
        start = self._kernel.bodies[0][0]
        is_above = _code_of(self._source).rfind("}", 0, start) < stray.offset < start
        return stray.axis in self._found and not is_above

    def extents(self, axes: tuple[str, ...]) -> tuple[Any, Any, Any]:
        """Return the extent on each of three axes: a number, or a C expression of the kernel's parameters."""
        x, y, z = map(self._extent, axes)
        return x, y, z

    def _extent(self, axis: str) -> int | str:
        written = self._found.get(axis)
        if not written:
            return 1
        first_offset, first_text = written[0]
        first = self._checked_value(axis, first_offset, first_text)
        for offset, text in written[1:]:
            if "".join(str(self._checked_value(axis, offset, text)).split()) != "".join(str(first).split()):
                raise SourceError(
                    f"{self._kernel.name} gives {axis} two extents: {first_text} "
                    f"on line {line_at(self._source, first_offset)} "
                    f"and {text} on line {line_at(self._source, offset)}. A launch has only one, so make them equal."
                )
        return first

    def _checked_value(self, axis: str, offset: int, text: str) -> int | str:
        value = self._value(text)
        if value is None:
            raise SourceError(
                f"Line {line_at(self._source, offset)} gives {axis} = {text[:80]}, which is neither a positive "
                "number nor a C expression of the kernel's parameters. "
                f"Pass {'grid' if axis in BLOCK_AXES else 'block'}= to from_cuda or load."
            )
        return value

    def _without_remark(self, text: str) -> str:
        """Return the value of an extent comment without a further comment after it."""
        value, *remark = re.split(r"//|/\*", text, maxsplit=1)
        # In `(n + 255) // 256` the slashes are probably Python's division, so they are kept and cause an error.
        is_division = remark and not value.strip().isdigit() and self._value(remark[0]) is not None
        has_second_extent = remark and _EXTENT.match(f"//{remark[0]}")
        return text.strip() if is_division or has_second_extent else value.strip().rstrip("; ")

    def _number(self, text: str) -> int | None:
        value = self._value(text)
        return value if isinstance(value, int) else None

    def _value(self, text: str) -> int | str | None:
        """Return `text` as a positive number or as C in the kernel's parameters, or None if it is neither."""
        expanded = c_arithmetic.expand_macros(text, self._macros)
        try:
            if names := c_arithmetic.names_in(expanded):
                return expanded if set(names) <= set(self._kernel.parameters) else None
            number = c_arithmetic.evaluate(expanded, {})
        except (ValueError, ZeroDivisionError):
            return None
        return number if number > 0 else None


def _advice_on_axis(written: str) -> str:
    if dimension := _DIMENSION.fullmatch("".join(written.lower().split())):
        size, index = ("blockDim", "threadIdx") if dimension[1] == "block" else ("gridDim", "blockIdx")
        return f"The comment takes an index, not a size, so write {index}.{dimension[2]} for {size}.{dimension[2]}."
    return suggest(written, AXES, "axes")


def _likely_extents_in(source: str, start: int, end: int) -> Iterator[_LikelyExtent]:
    """Yield the lines of comments that have an axis after `[thread_extent]`, or after a similar label."""
    for comment in comments_in(source, start, end):
        for count, line in enumerate(_LABELLED_LINE.finditer(comment[0].removesuffix("*/"))):
            letters = re.sub(r"[^a-z]", "", line["label"].lower())
            is_alike = difflib.SequenceMatcher(None, letters, "threadextent").ratio() >= _MIN_SIMILARITY
            if is_alike or (line["label"].startswith("[") and "extent" in letters):
                value = "".join(line["value"].partition("//")[0].split())
                is_well_formed = count == 0 and bool(_EXTENT.match(comment[0]))
                offset = comment.start() + line.start()
                yield _LikelyExtent(offset, line[0].strip(), axis_called(line["axis"]), value, is_well_formed)


@functools.lru_cache(maxsize=4)
def _strays_in(source: str) -> list[_LikelyExtent]:
    """Return the extent comments outside the kernels' bodies, except those that the next kernel repeats."""
    strays: list[_LikelyExtent] = []
    position = 0
    bodies = sorted(body for kernel in find_kernels(source) for body in kernel.bodies)
    for start, end in [*bodies, (len(source), len(source))]:
        repeated = {(comment.axis, comment.value) for comment in _likely_extents_in(source, start, end)}
        strays += [
            stray for stray in _likely_extents_in(source, position, start) if (stray.axis, stray.value) not in repeated
        ]
        position = end
    return strays


_code_of = functools.lru_cache(maxsize=4)(without_comments)  # each kernel of a source asks for it


def read_signatures(source: str) -> tuple[Signature | None, dict[str, Signature]]:
    """Return the signature in Antares' `GLOBALS` comment, and that in each kernel's `LOCAL` comment by name."""
    whole = None
    by_kernel = {}
    for comment in comments_in(source, 0, len(source)):
        if found := _SIGNATURE.match(comment[0]):
            sides = [_tensors(side, source, comment.start()) for side in (found[2], found[3])]
            if found[1]:
                by_kernel[found[1]] = Signature(*sides)
            else:
                whole = Signature(*sides)
    return whole, by_kernel


def _tensors(text: str, source: str, offset: int) -> tuple[DeclaredTensor, ...]:
    tensors = []
    position = 0
    while found := _TENSOR.match(text, position):
        tensors.append(DeclaredTensor(found[1], found[2], tuple(map(int, re.findall(r"\d+", found[3])))))
        position = found.end()
    if stray := text[position:].strip():
        line = line_at(source, offset)
        raise SourceError(f"Line {line} lists tensors as name:float32[8, 4], but has {stray[:80]!r}.")
    return tuple(tensors)

"""Guess array shapes from a kernel's index expressions: `A[row * K + k]` under `row < M` has M rows of K.

Nothing is parsed, so these are hints. They choose among guesses, and never decide a verdict.
"""

from __future__ import annotations

import re
from collections.abc import Collection

from kernelviz.cuda.read.scanner import find_closing, find_kernels, without_comments

_NAME = re.compile(r"[A-Za-z_]\w*(?:\.[xyz]\b)?")
_DEFINITION = re.compile(r"\b(\w+)\s*=(?!=)([^;,]+)")
_FACTOR = r"(?:[\w.]+|\([^()]*\))"
_PRODUCT = re.compile(rf"(?<![\w.])(?=({_FACTOR})\*({_FACTOR}))")
_ROW_MAJOR = re.compile(rf"(?<![\w.])(?=({_FACTOR})\*(\w+)\+([^];]{{1,200}}))")
_COMPARISON = re.compile(r"(?<![\w.*+-])([\w.*+-]++)\)?(?:<=?|>=)\(?([\w.*+-]+)")
_SHARED = re.compile(r"__shared__[^;]*;")
_SPACE_BESIDE_PUNCTUATION = re.compile(r"(?<!\w) | (?!\w)")

# Generated code can be huge, and its start has enough hints.
_MAX_CHARACTERS = 20_000
_MAX_DEFINITIONS = 24  # that are followed from one expression


class IndexText:
    """The index expressions of the named kernels, or of the whole source if it has none of those kernels."""

    def __init__(self, source: str, kernels: Collection[str]) -> None:
        code = without_comments(source)
        wanted = {name.partition("<")[0] for name in kernels}
        bodies = [code[start:end] for k in find_kernels(source) if k.name in wanted for start, end in k.bodies]
        self._code = _SPACE_BESIDE_PUNCTUATION.sub("", " ".join(" ".join(bodies or [code]).split()))[:_MAX_CHARACTERS]
        self._definitions: dict[str, str] = {}
        for name, value in _DEFINITION.findall(self._code):
            self._definitions.setdefault(name, value)
        self._comparisons: list[tuple[str, str]] = _COMPARISON.findall(self._code)
        self._dependencies: dict[str, set[str]] = {}
        self._names = set(_NAME.findall(self._code))

    def mentions(self, name: str) -> bool:
        return name in self._names

    def dependencies_of(self, expression: str) -> set[str]:
        """Return the names in `expression`, and those in the definitions of its variables."""
        if expression not in self._dependencies:
            self._dependencies[expression] = {
                name for text in self._with_definitions(expression) for name in _NAME.findall(text)
            }
        return self._dependencies[expression]

    def subscripts(self, array: str) -> list[str]:
        """Return the text of each first subscript of `array`."""
        starts = (found.end() for found in re.finditer(rf"(?<![\w.]){re.escape(array)}\[", self._code))
        return [self._code[start : end - 1] for start in starts if (end := find_closing(self._code, start - 1))]

    def products(self, array: str) -> list[tuple[str, str]]:
        """Return the two factors of each product that an index of `array` depends on, in both orders."""
        texts = [text for subscript in self.subscripts(array) for text in self._with_definitions(subscript)]
        return [pair for text in texts for pair in _products(text)]

    def bounds_of(self, expression: str) -> set[str]:
        """Return the names that `expression` is compared with."""
        wanted = expression.strip("()")
        return {name for left, right in self._comparisons if left == wanted for name in self.dependencies_of(right)}

    def bounds_along(self, index: str) -> set[str]:
        """Return the names that are compared with something that depends on `index`, such as "blockIdx.x"."""
        rights = [right for left, right in self._comparisons if index in self.dependencies_of(left)]
        return {name for right in rights for name in self.dependencies_of(right)}

    def multipliers_of(self, index: str) -> set[str]:
        """Return the names and numbers that `index`, or a variable that is a copy of it, is multiplied by."""
        copies = {index, *(name for name, value in self._definitions.items() if value == index)}
        others = [other for own, other in _products(self._code) if own in copies]
        return {word for other in others for word in re.findall(r"[\w.]+", other)}

    def first_row_width(self, index: str, names: Collection[str]) -> tuple[str, bool] | None:
        """Return `width` from the first `row * width + column` that uses `index`, and whether `row` depends on it."""
        for row, width, column in _ROW_MAJOR.findall(self._code):
            if width in names and index in self.dependencies_of(f"{row}+{column}"):
                return width, index in self.dependencies_of(row)
        return None

    def names_in_indices(self, array: str | None = None) -> set[str]:
        """Return the names that the subscripts of `array` depend on, or by default those of any array."""
        arrays = [array] if array else set(re.findall(r"(\w+)\[", self._code))
        return {name for one in arrays for index in self.subscripts(one) for name in self.dependencies_of(index)}

    def shared_extents(self) -> set[str]:
        """Return the names in the declarations of shared arrays."""
        return {name for declaration in _SHARED.findall(self._code) for name in _NAME.findall(declaration)}

    def limits(self) -> set[str]:
        """Return the names that anything is compared with."""
        return {name for _, right in self._comparisons for name in self.dependencies_of(right)}

    def _with_definitions(self, expression: str) -> list[str]:
        """Return `expression` and the definitions of the variables that it depends on."""
        texts = [expression]
        seen: set[str] = set()
        for text in texts:  # the list grows as definitions are found
            for name in _NAME.findall(text):
                if name in self._definitions and name not in seen and len(seen) < _MAX_DEFINITIONS:
                    seen.add(name)
                    texts.append(self._definitions[name])
        return texts


def _products(text: str) -> list[tuple[str, str]]:
    return [pair for left, right in _PRODUCT.findall(text) for pair in ((left, right), (right, left))]

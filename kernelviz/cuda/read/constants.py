"""The integers that CUDA source names for itself, and the source with other values for them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

from kernelviz.cuda.read.scanner import without_comments

_NUMBER = r"(?P<value>0|[1-9]\d{0,17})"
_FORMS = (
    re.compile(rf"^[ \t]*+#[ \t]*+define[ \t]++(?P<name>\w++)[ \t]++\(?{_NUMBER}[uU]?\)?[ \t]*+$", re.M),
    re.compile(
        rf"^(?:static )?const(?:expr)? +(?:unsigned int|unsigned|int|size_t) +(?P<name>\w++) *= *{_NUMBER}[uU]? *;",
        re.M,
    ),
)


def integer_constants(source: str) -> dict[str, re.Match[str]]:
    """`#define TILE 16`, and `constexpr int TILE = 16;` at the margin, in order. One that is set twice is left out."""
    code = without_comments(source)
    found = sorted((match for form in _FORMS for match in form.finditer(code)), key=lambda match: match.start())
    counts = Counter(match["name"] for match in found)
    return {match["name"]: match for match in found if counts[match["name"]] == 1}


def with_constants(source: str, values: Mapping[str, int]) -> str:
    for name, match in reversed(integer_constants(source).items()):
        if name in values:
            source = f"{source[: match.start('value')]}{int(values[name])}{source[match.end('value') :]}"
    return source

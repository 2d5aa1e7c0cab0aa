"""The `%%kernelviz` line that a kernel came from, so that advice can be a whole line to copy."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

_IN_THE_MAGICS_WORDS = (
    (r"Give with_args\(\.\.\., reference=\) a NumPy function", "Give the %%kernelviz line a reference="),
    (r"with_args takes a reference=", "the %%kernelviz line takes a reference="),
    (r"Give with_args\(\) other", "Give the %%kernelviz line other"),
    (r"Pass them to this call, or once with with_args\(\)", "Give them on the %%kernelviz line"),
    (r"Give them with with_args\(\)", "Give them on the %%kernelviz line"),
    (r" to (kv\.)?from_cuda or (kv\.)?load", " on the %%kernelviz line"),
    (r" For a file, use kv\.load\(path\)\.", ""),
)


@dataclass(frozen=True)
class MagicLine:
    variable: str | None
    expressions: Mapping[str, str]
    spare_variable: str = "kernel"  # one that the notebook does not use
    suggested: Mapping[str, str] = field(default_factory=dict)  # for the arguments that the line lacks

    def to_copy(self, changes: Mapping[str, str]) -> str:
        """Return the line with these expressions, on a row of its own. The explorer sets off a row that has a tab."""
        pairs = (f"{name}={text}" for name, text in {**self.expressions, **changes}.items())
        return "\n\t" + " ".join(["%%kernelviz", *filter(None, [self.variable]), *pairs])


def in_the_magics_words(message: str) -> str:
    """Return `message` with the `%%kernelviz` line in place of calls such as `with_args`."""
    for pattern, words in _IN_THE_MAGICS_WORDS:
        message = re.sub(pattern, words, message)
    return message

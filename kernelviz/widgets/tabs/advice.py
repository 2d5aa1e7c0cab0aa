"""What to tell the author of CUDA source or of a script, in the syntax that they used."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from kernelviz.analysis.touches import Touches
from kernelviz.api.kernel import Kernel
from kernelviz.api.script import Script
from kernelviz.run.call import MagicLine

_IN_THE_MAGICS_WORDS = (
    (r"Give with_args\(\.\.\., reference=\) a NumPy function", "Give the %%kernelviz line a reference="),
    (r"with_args takes a reference=", "the %%kernelviz line takes a reference="),
    (r"Give with_args\(\) other", "Give the %%kernelviz line other"),
    (r"Pass them to this call, or once with with_args\(\)", "Give them on the %%kernelviz line"),
    (r"Give them with with_args\(\)", "Give them on the %%kernelviz line"),
    (r" to (kv\.)?from_cuda or (kv\.)?load", " on the %%kernelviz line"),
    (r" For a file, use kv\.load\(path\)\.", ""),
)


def in_the_magics_words(message: str) -> str:
    """Return `message` with the `%%kernelviz` line in place of calls such as `with_args`."""
    for pattern, words in _IN_THE_MAGICS_WORDS:
        message = re.sub(pattern, words, message)
    return message


def worded_for(kernel: Kernel, message: str) -> str:
    """Return `message` in the magic's syntax, if the kernel came from a `%%kernelviz` cell."""
    return in_the_magics_words(message) if kernel.call.magic_line else message


def about_values(kernel: Kernel, touches: Sequence[Touches], is_checked: bool) -> str:
    """Return how to have the values checked, unless they are, and where a `%%kernelviz` cell's results are."""
    arrays = [one for one in touches if one.space == "global" and one.buffer in kernel.call.arguments]
    written = [one.buffer for one in arrays if one.is_write]
    if not (line := kernel.call.magic_line):
        is_unchecked = not is_checked and any(one.is_write and one.space == "global" for one in touches)
        where = "@kv.script" if isinstance(kernel, Script) else "with_args"
        return f"The values are not checked: {where} takes a NumPy function as reference=." if is_unchecked else ""
    if not written:
        return ""
    results = _where_results_are(line, written)
    if is_checked:
        return results
    taken = [*(one.buffer for one in arrays if not one.is_write), *kernel.call.scalars]
    reference = f"lambda {', '.join(name for name in kernel.call.arguments if name in taken)}".rstrip() + ": ..."
    line = replace(line, variable=line.variable or line.spare_variable)
    return (
        f"The values are not checked. Use this line, with NumPy for the expected {', '.join(written)} in place of "
        f"the dots:{line.to_copy({'reference': reference})}\n{_where_results_are(line, written)}"
    )


def _where_results_are(line: MagicLine, written: Sequence[str]) -> str:
    own = [text for name in written if (text := line.expressions.get(name, "")).isidentifier()]
    text = "The kernel runs on copies"
    text += f", so your {', '.join(own)} {'is' if len(own) == 1 else 'are'} unchanged." if own else " of the arrays."
    if not line.variable:
        line = replace(line, variable=line.spare_variable)
        text += f" Name the kernel:{line.to_copy({})}\n"
    else:
        text += " "
    code = f'result = {line.variable}.simulate().arrays["{written[-1]}"]'
    return f"{text}For the result of the %%kernelviz line, run this in another cell:\n\t{code}"

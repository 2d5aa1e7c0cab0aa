"""What to tell the author of CUDA source or of a script, in the syntax that they used."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kernelviz.analysis.touches import Touches
from kernelviz.api.kernel import Kernel
from kernelviz.api.script import Script
from kernelviz.program.magic_line import MagicLine, in_the_magics_words
from kernelviz.run.arguments import scalars_of


def worded_for(kernel: Kernel, message: str) -> str:
    """Return `message` in the magic's syntax, if the kernel came from a `%%kernelviz` cell."""
    return in_the_magics_words(message) if kernel._magic_line else message


def about_values(kernel: Kernel, touches: Sequence[Touches], is_checked: bool) -> str:
    """Return how to have the values checked, unless they are, and where a `%%kernelviz` cell's results are."""
    arrays = [one for one in touches if one.space == "global" and one.buffer in kernel._defaults]
    written = [one.buffer for one in arrays if one.is_write]
    if not (line := kernel._magic_line):
        is_unchecked = not is_checked and any(one.is_write and one.space == "global" for one in touches)
        where = "@kv.script" if isinstance(kernel, Script) else "with_args"
        return f"The values are not checked: {where} takes a NumPy function as reference=." if is_unchecked else ""
    if not written:
        return ""
    results = _where_results_are(line, written)
    if is_checked:
        return results
    taken = [*(one.buffer for one in arrays if not one.is_write), *scalars_of(kernel._defaults)]
    reference = f"lambda {', '.join(name for name in kernel._defaults if name in taken)}".rstrip() + ": ..."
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

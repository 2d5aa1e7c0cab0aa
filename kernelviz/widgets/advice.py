"""Advice for the author of CUDA source or of a script, in the syntax that the author used."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from kernelviz.analysis.touches import Touches
from kernelviz.api.kernel import Kernel
from kernelviz.api.script import Script
from kernelviz.run.call import MagicLine

_MAGIC_REWORDINGS = (
    (r"Give with_args\(\.\.\., reference=\) a NumPy function", "Give the %%kernelviz line a reference="),
    (r"with_args takes a reference=", "the %%kernelviz line takes a reference="),
    (r"Give with_args\(\) other", "Give the %%kernelviz line other"),
    (r"Pass them to (this call, or once with )?with_args\(\)", "Give them on the %%kernelviz line"),
    (r" to (kv\.)?from_cuda or (kv\.)?load", " on the %%kernelviz line"),
    (r" For a file, use kv\.load\(path\)\.", ""),
)


def in_magic_syntax(message: str) -> str:
    """Return `message` with the `%%kernelviz` line in place of calls such as `with_args`."""
    for pattern, words in _MAGIC_REWORDINGS:
        message = re.sub(pattern, words, message)
    return message


def worded_for(kernel: Kernel, message: str) -> str:
    """Return `message` in the magic's syntax, if the kernel came from a `%%kernelviz` cell."""
    return in_magic_syntax(message) if kernel.call.magic_line else message


def advice_on_values(kernel: Kernel, touches: Sequence[Touches], is_checked: bool) -> str:
    """Return advice on how to check a kernel's values, and on how to get the results of a `%%kernelviz` cell."""
    arguments = kernel.call.arguments
    accesses = [access for access in touches if access.space == "global"]
    line = kernel.call.magic_line
    if not line:
        if is_checked or not any(access.is_write for access in accesses):
            return ""
        where = "@kv.script" if isinstance(kernel, Script) else "with_args"
        return f"The values are not checked: {where} takes a NumPy function as reference=."
    written = [access.buffer for access in accesses if access.is_write and access.buffer in arguments]
    if not written:
        return ""
    if is_checked:
        return _where_results_are(line, written)
    inputs = [*(access.buffer for access in accesses if not access.is_write), *kernel.call.scalars]
    reference = f"lambda {', '.join(name for name in arguments if name in inputs)}".rstrip() + ": ..."
    line = replace(line, variable=line.variable or line.spare_variable)
    return (
        f"The values are not checked. Use this line, with NumPy for the expected {', '.join(written)} in place of "
        f"the dots:{line.to_copy({'reference': reference})}\n{_where_results_are(line, written)}"
    )


def _where_results_are(line: MagicLine, written: Sequence[str]) -> str:
    variables = [line.expressions[name] for name in written if line.expressions.get(name, "").isidentifier()]
    text = "The kernel runs on copies of the arrays. "
    if variables:
        verb = "is" if len(variables) == 1 else "are"
        text = f"The kernel runs on copies, so your {', '.join(variables)} {verb} unchanged. "
    if not line.variable:
        line = replace(line, variable=line.spare_variable)
        text += f"Name the kernel:{line.to_copy({})}\n"
    code = f'result = {line.variable}.simulate().arrays["{written[-1]}"]'
    return f"{text}For the result of the %%kernelviz line, run this in another cell:\n\t{code}"

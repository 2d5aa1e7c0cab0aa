"""A script's findings, in the lines and the words that its author wrote."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from kernelviz.ir.stmt import PythonLine
from kernelviz.sim.machine.findings import Finding

_LINE = re.compile(r"\b[Ll]ine (\d+)\b")
_CUDA_CALL = re.compile(r"\b__(syncthreads|syncwarp|threadfence)\(\)")
_BETWEEN = "__syncthreads() between them"


def in_python(finding: Finding, lines: Mapping[int, PythonLine]) -> Finding:
    """Return `finding` with a message that counts Python's lines. `lines` has those, by the line of CUDA."""
    if (own := lines.get(finding.line)) is None:
        return finding

    def renumbered(found: re.Match[str]) -> str:
        if (line := lines.get(int(found[1]))) is None:
            return f"{found[0]} of the CUDA"
        function = "" if line.function == own.function else f" of {line.function}"
        return f"Python line {line.number}{function}"

    message = _LINE.sub(renumbered, finding.message)
    other = lines.get(finding.other_line or 0)
    if other and other.function == own.function and other.number < own.number:
        message = message.replace(_BETWEEN, f"__syncthreads() between Python lines {other.number} and {own.number}")
    message = _CUDA_CALL.sub(r"kv.\1()", message).replace("atomicExch", "kv.atomic_exch")
    return replace(finding, message=message + quotation(own), python_line=own.number)


def quotation(line: PythonLine) -> str:
    """Return the end of the message of a finding at this line."""
    return f"\n  Python line {line.number}, in {line.function} | {line.text}"

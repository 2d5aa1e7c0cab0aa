"""The Python source of a script, which is used to restate findings in that Python's lines and names."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kernelviz.ir.stmt import PythonLine
from kernelviz.sim.machine.findings import Finding

_LINE = re.compile(r"\b[Ll]ine (\d+)\b")
_CUDA_CALL = re.compile(r"\b__(syncthreads|syncwarp|threadfence)\(\)")
_BETWEEN = "__syncthreads() between them"


@dataclass(frozen=True)
class PythonSource:
    """The text of a kernel's Python functions, and the line of Python that each line of CUDA comes from."""

    functions: Sequence[tuple[str, int, str]]  # each function's name, first line number and text
    lines: Mapping[int, PythonLine]  # by the line of CUDA

    def reworded(self, finding: Finding) -> Finding:
        """Return `finding` with a message that names the Python's lines and functions."""
        own = self.lines.get(finding.line)
        if own is None:
            return finding

        def renumbered(found: re.Match[str]) -> str:
            line = self.lines.get(int(found[1]))
            if line is None:
                return f"{found[0]} of the CUDA"
            function = "" if line.function == own.function else f" of {line.function}"
            return f"Python line {line.number}{function}"

        message = _LINE.sub(renumbered, finding.message)
        other = self.lines.get(finding.other_line or 0)
        if other and other.function == own.function and other.number < own.number:
            message = message.replace(_BETWEEN, f"__syncthreads() between Python lines {other.number} and {own.number}")
        message = _CUDA_CALL.sub(r"kv.\1()", message).replace("atomicExch", "kv.atomic_exch")
        return replace(finding, message=message + quotation(own), python_line=own.number)


def quotation(line: PythonLine) -> str:
    """Return the text that quotes a line of Python at the end of a finding's message."""
    return f"\n  Python line {line.number}, in {line.function} | {line.text}"

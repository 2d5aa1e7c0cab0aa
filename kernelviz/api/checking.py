"""Decide where a check runs, and what it compares with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kernelviz.api import check_by_algorithm, check_by_function
from kernelviz.api.arguments import Arguments
from kernelviz.api.comparison import CheckResult
from kernelviz.api.on_gpu import GpuCall
from kernelviz.api.program import Program
from kernelviz.gpu.device import has_gpu


def check(program: Program, arguments: Arguments, function: Callable[..., Any] | None, blocks: Any) -> CheckResult:
    mode = blocks.strip().lower() if isinstance(blocks, str) else "all" if blocks is None else "chosen"
    if mode in ("auto", "all") and has_gpu():
        return check_on_gpu(program, arguments, function, mode)[0]
    if function or not program.has_reference:
        return check_by_function.on_simulator(program, arguments, function, mode, blocks)
    return check_by_algorithm.on_simulator(program, arguments, mode, blocks)


def check_on_gpu(
    program: Program, arguments: Arguments, function: Callable[..., Any] | None, mode: str = "auto"
) -> tuple[CheckResult, GpuCall]:
    """The verdict, and the call that earned it, ready to be timed."""
    if function or not program.has_reference:
        return check_by_function.on_gpu(program, arguments, function)
    return check_by_algorithm.on_gpu(program, arguments, mode)

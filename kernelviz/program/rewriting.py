"""Pass a printed program's source through a user's function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kernelviz.cuda.read.extents import read_extents
from kernelviz.cuda.read.scanner import clean_source
from kernelviz.errors import ArgumentError, SourceError
from kernelviz.program.printed import PrintedProgram
from kernelviz.program.program import Program


def rewritten(program: Program, hook: Callable[[str], str]) -> Program:
    if not isinstance(program, PrintedProgram):
        raise ArgumentError("This kernel came from CUDA source. Change that text, and give it to kv.from_cuda.")
    if not callable(hook):
        raise ArgumentError(f"rewrite_source takes a function from text to text, not {type(hook).__name__}.")
    if not isinstance(text := hook(program.source), str):
        raise ArgumentError(f"The function must return the new source, but returned {type(text).__name__}.")
    source = clean_source(text)
    if changed := sorted(name for name, *_ in _launches(program.source) ^ _launches(source)):
        raise SourceError(
            f"The new source changes the name, the parameters or the launch of {changed[0]}, which would still be "
            "launched as before. Keep its signature and its [thread_extent] comments, "
            "or give the text to kv.from_cuda."
        )
    return program.with_source(source)


def _launches(source: str) -> set[tuple[Any, ...]]:
    return {
        (one.name, one.grid, one.block, one.cluster, one.cooperative, one.arguments) for one in read_extents(source)
    }

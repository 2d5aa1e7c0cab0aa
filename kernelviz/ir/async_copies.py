"""`cp.async`: copies from global to shared memory that go on while their thread does other work."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from kernelviz.hardware.features import Feature
from kernelviz.ir.expr import TRUE, Call, Expr, Intrinsic, Load, Use
from kernelviz.ir.stmt import Do

CP_ASYNC = Feature("cp.async", 80)
COPY_SIZES = (4, 8, 16)  # bytes


class _NeedsCpAsync(Intrinsic):
    @property
    def feature(self) -> Feature:
        return CP_ASYNC


@dataclass(frozen=True)
class StartCopy(_NeedsCpAsync):
    """Takes the target, the source and a condition. Where that fails, the source is left alone and zeros are copied."""

    nbytes: int

    @property
    def pointers(self) -> Mapping[int, Use]:
        return {0: "write", 1: "read"}

    @property
    def steps(self) -> int:
        return 300


@dataclass(frozen=True)
class CommitCopies(_NeedsCpAsync):
    """Closes a group of the copies that this thread has started since the last one, even if there are none."""

    @property
    def steps(self) -> int:
        return 2


@dataclass(frozen=True)
class WaitForCopies(_NeedsCpAsync):
    """Waits for this thread's groups, all but the newest `pending`."""

    pending: int


def start_copy(target: Load, source: Load, nbytes: int, inside: Expr = TRUE) -> Do:
    return Do(Call(StartCopy(nbytes), (target, source, inside)))


def commit_copies() -> Do:
    return Do(Call(CommitCopies()))


def wait_for_copies(pending: int) -> Do:
    return Do(Call(WaitForCopies(pending)))

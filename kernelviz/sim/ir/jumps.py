"""The threads that have left a block of statements by `return`, `break` or `continue`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from kernelviz.ir.stmt import JumpKind
from kernelviz.sim.machine.lanes import Mask, narrowed


class Jumps:
    def __init__(self) -> None:
        self._left: dict[JumpKind, Mask] = {}

    def take(self, kind: JumpKind, mask: Mask) -> None:
        threads = np.True_ if mask is None else mask
        self._left[kind] = self._left[kind] | threads if kind in self._left else threads

    def remaining(self, mask: Mask) -> Mask:
        """The threads of `mask` that go on to the next statement, or False if none does."""
        for threads in self._left.values():
            if (mask := narrowed(mask, ~threads)) is False:
                break
        return mask

    def end_turn(self) -> None:
        self._left.pop("continue", None)

    @contextmanager
    def ending_here(self, *kinds: JumpKind) -> Iterator[None]:
        """Round a loop or a function. The threads that left an outer one are not in it."""
        outer = {kind: self._left.pop(kind) for kind in kinds if kind in self._left}
        yield
        self._left = {kind: threads for kind, threads in self._left.items() if kind not in kinds} | outer

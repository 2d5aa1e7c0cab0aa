"""Steps for `cp.async`, its groups and its waits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kernelviz.ir.async_copies import COPY_SIZES
from kernelviz.sim.ptx.parser import Operand
from kernelviz.sim.ptx.semantics import PRED, U32, Modifiers, Unsupported
from kernelviz.sim.ptx.steps import StepWriter, as_type

if TYPE_CHECKING:
    from kernelviz.sim.ptx.engine import PtxEngine


class CopyStepWriter(StepWriter):
    def _address(self, operand: Operand, space: str | None) -> int:
        raise NotImplementedError

    def _op_cp(self, m: Modifiers, line: int) -> None:
        m.need("async")
        kind = m.need("ca", "cg", "commit_group", "wait_group", "wait_all")
        if kind in ("ca", "cg"):
            self._start_copy(m, line)
            return
        if kind != "wait_group":
            self.steps.append(lambda _, engine: engine.machine.copies.commit(engine.mask))
        if kind != "commit_group":
            pending = _number(m, 0) if kind == "wait_group" else 0
            self.steps.append(
                lambda _, engine: engine.machine.copies.wait(pending, engine.mask, line or engine.frame.line)
            )

    def _op_createpolicy(self, m: Modifiers, _line: int) -> None:
        """A policy is a hint to the cache, and changes no value."""
        m.left.clear()
        slot = self._registers[str(m.operands[0])]
        self.steps.append(lambda r, _: r.__setitem__(slot, np.int64(0)))

    def _start_copy(self, m: Modifiers, line: int) -> None:
        space = m.need("shared", "shared::cta")
        _ = m.need("global")
        m.take("L2::64B", "L2::128B", "L2::256B")
        target, source, _size, *rest = m.operands[:-1] if m.take("L2::cache_hint") else m.operands
        if (size := _number(m, 2)) not in COPY_SIZES:
            raise Unsupported
        to = self._address(target, space)
        origin = self._address(source, "global")
        if not rest:
            source_size = self._registers.constant(np.uint32(size))
        elif self._registers.types.get(str(rest[0]).lstrip("!")) == "pred":
            ignored = self.source(rest[0], PRED)
            source_size = self._derived(lambda a: ~a * np.uint32(size), ignored, PRED)
        else:
            source_size = self.source(rest[0], U32)

        def step(r: list[Any], engine: PtxEngine) -> None:
            nbytes = as_type(r[source_size], U32)
            engine.memory.start_copy(r[to], r[origin], size, nbytes, engine.mask, line or engine.frame.line)

        self.steps.append(step)


def _number(m: Modifiers, position: int) -> int:
    if (number := m.literal(position)) is None:
        raise Unsupported
    return number

"""Instructions that threads execute together: barriers, shuffles, votes, matches and warp reductions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from kernelviz.errors import SourceError
from kernelviz.hardware.warp import SHUFFLE_INTRINSICS, WARP_SIZE, ShuffleMode
from kernelviz.sim.flow.graph import SYNCTHREADS, BarrierHalf, Collective, RunCollective
from kernelviz.sim.machine import poison, warp_calls
from kernelviz.sim.machine.atomics import COMBINERS
from kernelviz.sim.machine.float_rules import extreme
from kernelviz.sim.machine.lanes import Lanes, Mask, both
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.poison import RegisterValue
from kernelviz.sim.ptx.instructions.semantics import F32, PRED, S32, U32, Modifiers, Type, Unsupported
from kernelviz.sim.ptx.read.parser import names_in
from kernelviz.sim.ptx.registers import Registers
from kernelviz.sim.ptx.steps import StepWriter, as_type

_SHUFFLE_MODES: dict[str, ShuffleMode] = {"idx": "index", "up": "up", "down": "down", "bfly": "xor"}


def decode_collective(m: Modifiers, writer: StepWriter, registers: Registers) -> Collective | BarrierHalf:
    operands = m.operands
    if m.opcode in ("bar", "barrier") and not m.take("warp"):
        collective = _barrier(m, writer, registers)
    elif m.opcode in ("vote", "shfl") and "sync" not in m.left:
        _refuse_without_sync(m)
    else:
        m.need("sync")
        name, run, dtypes = _warp_call(m)
        sources = tuple(writer.source(o, dtype) for o, dtype in zip(operands[1:-1], dtypes, strict=True))
        results = tuple(registers[target] for target in names_in(operands[:-1][:1]))
        collective = Collective(name, run, writer.source(operands[-1], U32), sources, results)
    m.finish()
    return collective


def _refuse_without_sync(m: Modifiers) -> NoReturn:
    """Refuse the votes and shuffles of before CUDA 9. NVRTC turns them into PTX that ptxas then refuses."""
    if m.opcode == "vote":
        name = f"__{m.need('all', 'any', 'uni', 'ballot')}_sync"
    else:
        name = SHUFFLE_INTRINSICS[_SHUFFLE_MODES[m.need(*_SHUFFLE_MODES)]]
    raise SourceError(
        f"The kernel uses {name.removesuffix('_sync')}, which does not compile for compute capability 7.0 or later, "
        f"and which the simulator does not have. Write {name}(0xffffffff, ...), with the mask of the lanes that "
        "take part as its first argument."
    )


def _barrier(m: Modifiers, writer: StepWriter, registers: Registers) -> Collective | BarrierHalf:
    m.take("cta")
    m.take("aligned")
    if scope := m.take("cluster", "grid"):
        return BarrierHalf(
            "grid" if scope == "grid" else "cluster",
            "wait" if m.need("arrive", "wait") == "wait" else "arrive",
            releases=m.take("relaxed", "release", "acquire") != "relaxed",
            stands_for_block=scope == "grid",
        )
    is_reduction = m.need("sync", "red") == "red"
    if len(m.operands) != (3 if is_reduction else 1):  # a thread count makes it a barrier for part of the block
        raise Unsupported
    if not is_reduction:
        return SYNCTHREADS
    kind = m.need("popc", "and", "or")

    def run(machine: Machine, _members: None, mask: Mask, line: int, vote: RegisterValue) -> list[Lanes]:
        batch = machine.batch
        vote = machine.defined(vote, mask, "votes with", line)
        count = batch.spread(both(mask, ~vote if kind == "and" else vote)).sum(axis=1, keepdims=True, dtype=S32)
        return [count if kind == "popc" else count == 0 if kind == "and" else count > 0]

    return Collective(
        f"__syncthreads_{kind}", run, None, (writer.source(m.operands[2], PRED),), (registers[str(m.operands[0])],)
    )


def _warp_call(m: Modifiers) -> tuple[str, RunCollective, tuple[Type, ...]]:
    if m.opcode == "shfl":
        mode = _SHUFFLE_MODES[m.need(*_SHUFFLE_MODES)]
        return SHUFFLE_INTRINSICS[mode], functools.partial(_shuffle, mode), (S32, S32, S32)
    if m.opcode == "vote":
        kind = m.need("all", "any", "uni", "ballot")
        return f"__{kind}_sync", functools.partial(_vote, kind), (PRED,)
    if m.opcode == "match":
        kind = m.need("any", "all")
        return f"__match_{kind}_sync", functools.partial(_match, kind, m.type), (m.type,)
    if m.opcode == "redux" and m.is_float:
        kind = m.need("min", "max")
        run = functools.partial(_reduce_floats, kind, bool(m.take("abs")), bool(m.take("NaN")))
        return f"redux.sync.{kind}", run, (F32,)
    if m.opcode == "redux":
        kind = m.need("add", "min", "max", "and", "or", "xor")
        return f"__reduce_{kind}_sync", functools.partial(_reduce, kind, m.type), (m.type,)
    return "__syncwarp", _sync_warp, ()


def _sync_warp(machine: Machine, members: Lanes, mask: Mask, _line: int) -> list[RegisterValue]:
    warp_calls.sync_warp(machine, members, mask)
    return []


def _shuffle(
    mode: ShuffleMode,
    machine: Machine,
    members: Lanes,
    mask: Mask,
    line: int,
    value: RegisterValue,
    operand: RegisterValue,
    packed: RegisterValue,
) -> Sequence[RegisterValue]:
    # One operand packs 32 - width above the lane at which reading stops.
    packed = machine.defined(as_type(packed, S32), mask, "sets a shuffle's width with", line)
    width = WARP_SIZE - (packed >> 8)
    return warp_calls.shuffle(machine, mode, members, value, as_type(operand, S32), width, mask, line, packed & 31)


def _vote(
    kind: str, machine: Machine, members: Lanes, mask: Mask, line: int, vote: RegisterValue
) -> list[RegisterValue]:
    return [warp_calls.vote(machine, kind, members, vote, mask)]


def _match(
    kind: str, dtype: Type, machine: Machine, members: Lanes, mask: Mask, _line: int, value: RegisterValue
) -> list[RegisterValue]:
    own = machine.batch.spread(poison.plain(as_type(value, dtype)))
    values, takes_part = warp_calls.partners(machine, members, mask, own)
    same = ((takes_part & (values == own[:, :, None])) << warp_calls.LANES).sum(axis=2, dtype=U32)
    all_agree = same == members & machine.batch.ballot(mask)
    results = [same] if kind == "any" else [np.where(all_agree, same, 0), all_agree]
    return [warp_calls.undefined_if_any(result, value, machine, members, mask) for result in results]


def _reduce(
    kind: str, dtype: Type, machine: Machine, members: Lanes, mask: Mask, _line: int, value: RegisterValue
) -> list[RegisterValue]:
    values, takes_part = warp_calls.partners(machine, members, mask, poison.plain(as_type(value, dtype)))
    identity = {"min": np.iinfo(dtype).max, "max": np.iinfo(dtype).min, "and": ~dtype.type(0)}.get(kind, 0)
    result = COMBINERS[kind].reduce(values, axis=2, dtype=dtype, where=takes_part, initial=identity)
    return [warp_calls.undefined_if_any(result, value, machine, members, mask)]


def _reduce_floats(
    kind: str,
    is_absolute: bool,
    keeps_nan: bool,
    machine: Machine,
    members: Lanes,
    mask: Mask,
    _: int,
    value: RegisterValue,
) -> list[RegisterValue]:
    own = poison.plain(as_type(value, F32))
    own = machine.batch.spread(np.abs(own) if is_absolute else own)
    values, takes_part = warp_calls.partners(machine, members, mask, own)
    # A thread's own value stands in for the lanes that take no part, since a repeat changes no extreme.
    lanes = np.moveaxis(np.where(takes_part, values, own[:, :, None]), 2, 0)
    result = functools.reduce(functools.partial(extreme, kind, keeps_nan=keeps_nan), lanes)
    return [warp_calls.undefined_if_any(result, value, machine, members, mask)]

"""The outcome of one simulation: `SimulationResult` holds it, and `Trace` presents it to users."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, TypeVar, cast

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, counted, suggest
from kernelviz.hardware.warp import WARP_SIZE
from kernelviz.ir.bits import unpack
from kernelviz.ir.float_formats import FORMATS
from kernelviz.sim.machine.events import Recorder
from kernelviz.sim.machine.findings import Finding
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.memory import GlobalBuffer
from kernelviz.sim.machine.widening import Widening
from kernelviz.sim.record.counters import BarrierCounter, Counters
from kernelviz.sim.record.print_log import PrintRecorder
from kernelviz.sim.record.shuffle_log import ShuffleRecorder

if TYPE_CHECKING:
    import pandas as pd

R = TypeVar("R", bound=Recorder)

TRACE_RECORDERS = (Counters, BarrierCounter, PrintRecorder, ShuffleRecorder)  # those that a `Trace` reads

_COUNTS = ("requests", "sectors", "wavefronts", "conflicts")
_SHUFFLE_COLUMNS = ("line", "step", "warp", "lane", "source_lane", "mask", "width", "value", "sent")


@dataclass(frozen=True, eq=False, repr=False)
class SimulationResult:
    """The memory that a simulation left, its findings, and its recorders. It has no reference to the `Machine`."""

    source: str
    launches: Sequence[Launch]  # those that ran
    blocks: Sequence[Sequence[int]]  # for each of those launches
    buffers: Mapping[str, GlobalBuffer]  # by parameter
    findings: list[Finding]
    recorders: Mapping[type[Recorder], Recorder]
    steps: int  # that a thread of the last batch of blocks took
    is_optimized: bool  # whether it ran without the checks for races and undefined values
    is_cut_short: bool  # whether its budget ran out
    used_atomics: bool  # whether it used atomics or flags in global memory
    widening: Widening | None  # the extra digits of a widened run

    def recorded(self, kind: type[R]) -> R:
        """Return the recorder of this class, which must have been among those that `simulate` was asked for."""
        return cast(R, self.recorders[kind])

    @property
    def is_whole(self) -> bool:
        """Whether each launch ran all its blocks."""
        return all(len(blocks) == launch.blocks for blocks, launch in zip(self.blocks, self.launches, strict=True))

    @property
    def needs_other_blocks(self) -> bool:
        """Whether blocks were left out although the blocks communicate, through atomics or flags in global memory."""
        return self.used_atomics and not self.is_whole


class _Arrays(Mapping[str, Array]):
    """A mapping that makes each array when it is first read, since one may be huge and barely touched."""

    def __init__(self, buffers: Mapping[str, GlobalBuffer]) -> None:
        self._buffers = buffers
        self._made: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._made:
            buffer = self._buffers[name]
            self._made[name] = np.asarray(unpack(buffer.to_array(), buffer.dtype))
        return self._made[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._buffers)

    def __len__(self) -> int:
        return len(self._buffers)

    def __repr__(self) -> str:
        return f"<arrays {', '.join(self)}>"


class Trace:
    """The record of one simulation: its arrays, its findings, and what its memory accesses cost.

    `Kernel.simulate` returns one, and a `KernelFault` from the simulator has one as `trace`. It is plain data, which
    keeps no simulator alive. It has no times, because only a GPU can measure those.

    Attributes:
        result: The raw result, for kernelviz's own use. It may change between releases.

    Example:
        >>> trace = kv.examples.vector_add(1024, threads=256).build().simulate()
        >>> trace
        Trace of 4 of 4 blocks: 0 findings
        >>> trace.counters[["buffer", "op", "requests", "sectors"]]
          buffer     op  requests  sectors
        0      A   load        32      128
        1      B   load        32      128
        2      C  store        32      128
    """

    def __init__(self, result: SimulationResult) -> None:
        self.result = result

    @property
    def source(self) -> str:
        """The CUDA text, whose lines the findings and the tables refer to."""
        return self.result.source

    @property
    def launches(self) -> list[Launch]:
        """The launches that ran, in order."""
        return list(self.result.launches)

    @cached_property
    def arrays(self) -> Mapping[str, Array]:
        """The contents of every array after the run, by the name of its parameter.

        A NumPy argument above 16 MiB is not copied until it is first read here, so read it before you change it.
        """
        return _Arrays(self.result.buffers)

    @property
    def findings(self) -> list[Finding]:
        """The bugs that the simulator found, such as races and accesses out of bounds."""
        return self.result.findings

    @property
    def printed(self) -> str:
        """The text that the kernel wrote with `printf`."""
        return "".join(call.text for call in self.result.recorded(PrintRecorder).calls)

    @property
    def barriers(self) -> int:
        """The number of barriers that blocks passed, summed over the blocks."""
        return self.result.recorded(BarrierCounter).count

    @property
    def counter_level(self) -> Literal["source", "compiled"]:
        """What `counters` describes: "source" for the code as written, or "compiled" after `optimize=True`."""
        return "compiled" if self.result.is_optimized else "source"

    @cached_property
    def counters(self) -> pd.DataFrame:
        """A table with a row for each line, buffer and operation, summed over the simulated blocks.

        The columns `line`, `buffer`, `space` and `op` name the access. `requests` is how often a warp made it. Its cost
        is `sectors` in global memory and `wavefronts` in shared memory, where `conflicts` counts the wavefronts beyond
        the fewest possible.
        """
        import pandas as pd

        rows = [
            (*site, *(getattr(totals, count) for count in _COUNTS))
            for site, totals in sorted(self.result.recorded(Counters).totals.items())
        ]
        table = pd.DataFrame(rows, columns=["line", "buffer", "space", "op", *_COUNTS])
        return table.astype(dict.fromkeys(("line", *_COUNTS), "int64"))

    def per_request(self, buffer: str, op: str | None = None) -> float:
        """Return the average cost of one warp's request to an array.

        Args:
            buffer: The name of an array in global or shared memory, or a tensor.
            op: "load", "store" or "atomic". None counts all three.

        Returns:
            The sectors of a request to global memory, or the wavefronts of a request to shared memory.

        Raises:
            ArgumentError: If the simulation made no such request.

        Example:
            >>> kv.examples.vector_add(1024).build().simulate().per_request("A", "load")
            4.0
        """
        name = str(getattr(buffer, "name", buffer)).strip()
        totals = self.result.recorded(Counters).totals
        sites = [site for site in totals if site.buffer == name]
        if not sites:
            known = dict.fromkeys(site.buffer for site in totals)
            raise ArgumentError(f"No request was made to {name!r}. {suggest(name, known, 'buffers')}")
        chosen = [totals[site] for site in sites if op is None or site.op == str(op).strip().lower()]
        if not chosen:
            ops = dict.fromkeys(site.op for site in sites)
            raise ArgumentError(f"{name} had no {op!r} request. {suggest(op, ops, 'operations')}")
        return sum(one.cost for one in chosen) / max(sum(one.requests for one in chosen), 1)

    @cached_property
    def shuffles(self) -> pd.DataFrame:
        """A table with a row for each active lane of each shuffle in the first simulated block.

        `line` and `step` say which shuffle it is, and `warp` and `lane` which thread. `source_lane` is the lane that it
        read, and `mask` and `width` are the shuffle's arguments. `value` is what the lane received and `sent` is what
        it offered. Both are NaN where they are undefined.
        """
        import pandas as pd

        tables = []
        for number, step in enumerate(self.result.recorded(ShuffleRecorder).steps):
            warp, lane = np.divmod(np.arange(len(step.active)), WARP_SIZE)
            mask = step.members.astype(np.int64)
            received = _or_nan(step.received, step.received_is_defined)
            sent = _or_nan(step.sent, step.sent_is_defined)
            columns = (step.line, number, warp, lane, step.source_lane, mask, step.width, received, sent)
            tables.append(pd.DataFrame(dict(zip(_SHUFFLE_COLUMNS, columns, strict=True)))[step.active])
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=list(_SHUFFLE_COLUMNS))

    def __repr__(self) -> str:
        simulated = sum(map(len, self.result.blocks))
        total = sum(launch.blocks for launch in self.launches)
        head = f"Trace of {simulated:,} of {counted(total, 'block')}: {counted(len(self.findings), 'finding')}"
        return "\n".join([head, *(f"  {finding}" for finding in self.findings)])


class ReplayedTrace(Trace):
    """The trace of a run that had no recorders. The run is repeated with them when the trace is first read."""

    def __init__(self, replay: Callable[[], SimulationResult]) -> None:
        self._replay = replay

    @cached_property
    def result(self) -> SimulationResult:  # type: ignore[override]
        return self._replay()


def _or_nan(values: Array, is_defined: Array) -> Array:
    plain = values if values.dtype not in FORMATS else values.astype(np.float32)
    return plain if is_defined.all() else np.where(is_defined, plain, np.nan)

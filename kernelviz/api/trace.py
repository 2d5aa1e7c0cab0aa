"""The record of one simulation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, counted, suggest
from kernelviz.hardware.warp import WARP_SIZE
from kernelviz.ir.bits import unpack
from kernelviz.ir.float_formats import FORMATS
from kernelviz.sim.machine.findings import Finding
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.memory import GlobalBuffer

if TYPE_CHECKING:
    import pandas as pd

_COUNTS = ("requests", "sectors", "wavefronts", "conflicts")
_SHUFFLE_COLUMNS = ("line", "step", "warp", "lane", "source_lane", "mask", "width", "value", "sent")


class PrintCall(NamedTuple):
    """What one thread printed in one call. The note that later calls are left out has no block and no thread."""

    text: str
    block: int | None = None
    thread: int | None = None


class _Arrays(Mapping[str, Array]):
    """Makes each array when it is first asked for, since one may be huge and barely touched."""

    def __init__(self, makers: Mapping[str, Callable[[], Array]]) -> None:
        self._makers = makers
        self._made: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._made:
            self._made[name] = self._makers[name]()
        return self._made[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)

    def __repr__(self) -> str:
        return f"<arrays {', '.join(self)}>"


class Trace:
    """What `Kernel.simulate` saw. It holds no times: only a GPU measures those."""

    def __init__(
        self,
        source: str,
        launches: Sequence[Launch],
        blocks: Sequence[Sequence[int]],
        buffers: Mapping[str, GlobalBuffer],
        machine: Machine,
    ) -> None:
        self.source = source
        self.launches = list(launches)
        self.arrays: Mapping[str, Array] = _Arrays(
            {name: partial(_contents, buffer) for name, buffer in buffers.items()}
        )
        self.findings: list[Finding] = machine.reporter.findings
        self.printed = "".join(machine.printed)  # by `printf`
        self.barriers = machine.barriers  # that blocks passed, summed over them
        self.counter_level: Literal["source", "compiled"] = "source" if machine.options.check else "compiled"
        self._blocks = blocks
        self._buffers = buffers
        self._machine = machine

    @cached_property
    def counters(self) -> pd.DataFrame:
        """A row for each line, buffer and operation, summed over the simulated blocks."""
        import pandas as pd

        rows = [
            (*site, *(getattr(totals, count) for count in _COUNTS))
            for site, totals in sorted(self._machine.counters.totals.items())
        ]
        table = pd.DataFrame(rows, columns=["line", "buffer", "space", "op", *_COUNTS])
        return table.astype(dict.fromkeys(("line", *_COUNTS), "int64"))

    def per_request(self, buffer: str, op: str | None = None) -> float:
        """The average cost of a warp's request to `buffer`: sectors in global memory, wavefronts in shared.

        `op` is "load", "store" or "atomic". Without it, all count.
        """
        name = str(getattr(buffer, "name", buffer)).strip()
        totals = self._machine.counters.totals
        if not (sites := [site for site in totals if site.buffer == name]):
            known = dict.fromkeys(site.buffer for site in totals)
            raise ArgumentError(f"No request was made to {name!r}. {suggest(name, known, 'buffers')}")
        if not (chosen := [totals[site] for site in sites if op is None or site.op == str(op).strip().lower()]):
            ops = dict.fromkeys(site.op for site in sites)
            raise ArgumentError(f"{name} had no {op!r} request. {suggest(op, ops, 'operations')}")
        return sum(one.cost for one in chosen) / max(sum(one.requests for one in chosen), 1)

    @cached_property
    def shuffles(self) -> pd.DataFrame:
        """A row for each lane of each shuffle in the first simulated block.

        `value` is what the lane received and `sent` what it offered; both are NaN where undefined.
        """
        import pandas as pd

        tables = []
        for number, step in enumerate(self._machine.log.shuffles):
            thread = np.arange(len(step.active))
            columns = (
                *(step.line, number, thread // WARP_SIZE, thread % WARP_SIZE, step.source_lane),
                *(step.members.astype(np.int64), step.width),
                *(_or_nan(step.received, step.received_is_defined), _or_nan(step.sent, step.sent_is_defined)),
            )
            tables.append(pd.DataFrame(dict(zip(_SHUFFLE_COLUMNS, columns, strict=True)))[step.active])
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=list(_SHUFFLE_COLUMNS))

    def _print_calls(self) -> list[PrintCall]:
        texts = self._machine.printed
        printers = self._machine.printers
        calls = [PrintCall(text, *printer) for text, printer in zip(texts, printers, strict=False)]
        return [*calls, *map(PrintCall, texts[len(calls) :])]

    def __repr__(self) -> str:
        simulated = sum(map(len, self._blocks))
        total = sum(launch.blocks for launch in self.launches)
        head = f"Trace of {simulated:,} of {counted(total, 'block')}: {counted(len(self.findings), 'finding')}"
        return "\n".join([head, *(f"  {finding}" for finding in self.findings)])


def _contents(buffer: GlobalBuffer) -> Array:
    return np.asarray(unpack(buffer.to_array(), buffer.dtype))


def _or_nan(values: Array, is_defined: Array) -> Array:
    plain = values if values.dtype not in FORMATS else values.astype(np.float32)
    return plain if is_defined.all() else np.where(is_defined, plain, np.nan)

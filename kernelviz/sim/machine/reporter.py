"""Put what the machine noticed into words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kernelviz.errors import counted
from kernelviz.sim.machine.findings import Finding, Kind
from kernelviz.sim.machine.follow_on import without_follow_ons
from kernelviz.sim.machine.lanes import Batch, Lanes, Mask, both, coordinates_text, describe_thread
from kernelviz.sim.machine.memory import Access, Region
from kernelviz.sim.machine.poison import ALREADY_REPORTED, Origins, Poisoned
from kernelviz.sim.machine.race_advice import Intent, advice_for
from kernelviz.sim.machine.races import Race

_VERBS = {"load": "reads", "store": "writes", "atomic": "atomically updates"}


class UnfinishedCopy(NamedTuple):
    line: int
    owner: tuple[int, int]  # the (row, thread) that started it
    newer_groups: int | None  # at `wait_line`, or else now. None until it is committed
    wait_line: int | None  # of the last wait that left its group pending


class Reporter:
    """Collects findings, one for each kind, line and buffer."""

    def __init__(self) -> None:
        self._findings: dict[object, Finding] = {}
        self._lasting_races: dict[str, tuple[Race, object]] = {}  # by buffer: one that no barrier mends, and its key
        self.origins = Origins()
        self.copy_sites: set[tuple[int, str]] = set()  # the line and the target of each asynchronous copy

    @property
    def findings(self) -> list[Finding]:
        return without_follow_ons(list(self._findings.values()))

    def start(self, batch: Batch, simulated_blocks: Sequence[int]) -> None:
        self._batch = batch
        self._simulated_blocks = simulated_blocks

    def add(
        self,
        kind: Kind,
        line: int,
        place: tuple[int, int],
        what_it_does: str,
        *,
        other: tuple[int, int] | None = None,
        other_line: int | None = None,
        buffer: str | None = None,
        element: int | None = None,
    ) -> None:
        """A finding that begins with the thread at `place`. `other` is a (block number, thread number)."""
        threads = (self.identify(place), *([other] if other else []))
        who = self._batch.describe(place)
        message = f"{who[0].upper()}{who[1:]} {what_it_does}"
        self._findings.setdefault(
            _key(kind, line, other_line, buffer), Finding(kind, line, message, threads, buffer, element, other_line)
        )

    def identify(self, place: tuple[int, int]) -> tuple[int, int]:
        return int(self._batch.block_numbers[place[0]]), place[1]

    def out_of_bounds(
        self, name: str, length: int, element: Lanes, op: str, outside: Mask, line: int, *, is_dynamic: bool = False
    ) -> None:
        place = self._batch.first_of(outside)
        index = int(self._batch.pick(element, place))
        text = (
            f"{_VERBS[op]} {name}[{index}], but {name} has {counted(length, 'element')}. "
            f"Guard the access, or check its index{' and shared_bytes=' if is_dynamic else ''}."
        )
        self.add("out-of-bounds", line, place, text, buffer=name, element=index)

    def misaligned(self, region: Region, offset: Lanes, size: int, op: str, wrong: Mask, line: int) -> None:
        byte = int(self._batch.pick(offset, self._batch.first_of(wrong)))
        element = byte // region.dtype.itemsize
        where = f"{region.info.element_text(element)}, which is byte {byte}"
        self.misaligned_at(region.name, element, where, size, op, wrong, line)

    def misaligned_at(self, name: str, element: int, where: str, size: int, op: str, wrong: Mask, line: int) -> None:
        text = (
            f"{_VERBS[op]} {size} bytes at {where} and not a multiple of {size}. "
            "Check the offset and the row length, or use a narrower access."
        )
        self.add("misaligned", line, self._batch.first_of(wrong), text, buffer=name, element=element)

    def constant_store(self, region: Region, op: str, mask: Mask, line: int) -> None:
        text = (
            f"{_VERBS[op]} {region.name}, which is in constant memory, and a kernel can only read that. "
            "Declare it __device__, or pass an array."
        )
        self.add("constant-store", line, self._batch.first_of(mask), text, buffer=region.name)

    def undefined(self, value: Poisoned, mask: Mask, use: str, line: int) -> None:
        """Report `value` if it is undefined for a thread in `mask`. `use` completes "Thread 0 ..."."""
        affected = both(mask, value.origin > ALREADY_REPORTED)
        if not affected.any():
            return
        batch = self._batch
        place = batch.first_of(affected)
        cause, element, thread = self.origins.unpack(int(batch.pick(value.origin, place)))
        reader = "it" if thread == place[1] else f"thread {coordinates_text(thread, batch.block)}"
        if cause.kind == "shuffle":
            why = (
                f"{reader} shuffled from lane {element}, which is absent, inactive or not in the mask. Keep every "
                "lane in the shuffle, and give spare lanes the reduction's identity."
            )
        else:
            what = f"{cause.buffer}[{element}]" if cause.is_array else cause.buffer or "a variable"
            why = f"{reader} read {what} before anything was written there. Write it first."
        self.add(
            cause.kind,
            line,
            place,
            f"{use} an undefined value: at line {cause.line}, {why}",
            other=None if thread == place[1] else self.identify((place[0], thread)),
            other_line=cause.line,
            buffer=cause.buffer,
            element=element if cause.buffer else None,
        )

    def race(self, race: Race, intent: Intent = None) -> None:
        batch = self._batch
        access = race.access
        region = race.access.region
        if not race.needs_barrier(batch):
            # Such a race shows on each line that uses the buffer. A lost update may first show as its read alone.
            key = _key("race", access.line, race.other_line, region.name)
            first, first_key = self._lasting_races.setdefault(region.name, (race, key))
            if first is not race:
                if first.is_update or not race.is_update:
                    return
                self._findings.pop(first_key, None)
                self._lasting_races[region.name] = race, key
            if not intent and not race.is_in_one_block(batch):  # a barrier between these lines would not be enough
                self._findings.pop(key, None)
        simulated, thread = divmod(race.other_thread, batch.threads)
        other = int(self._simulated_blocks[simulated]), thread
        element = int(batch.pick(access.index, race.place)) * access.size // region.dtype.itemsize
        verb = self._verb(access.op, access.line, region)
        other_verb = _VERBS[race.other_op]
        advice = advice_for(race, batch, intent)
        if race.needs_barrier(batch) and (race.other_op, race.other_line) != (access.op, access.line):
            if race.other_op == "store" and (race.other_line, region.name) in self.copy_sites:
                other_verb = "copies to"
                advice = (
                    "A wait covers only that thread's own copies: put __syncthreads() after the wait, not before it."
                )
            elif verb != _VERBS[access.op]:
                advice = (
                    "The copy may land at once: put __syncthreads() before it, so that all are done with that stage."
                )
        text = (
            f"{verb} {region.info.element_text(element)} at line {access.line}, and "
            f"{describe_thread(*other, batch.grid, batch.block)} {other_verb} it at line "
            f"{race.other_line}, with nothing to order the two. {advice}"
        )
        self.add(
            "race",
            access.line,
            race.place,
            text,
            other=other,
            other_line=race.other_line,
            buffer=region.name,
            element=element,
        )

    def unfinished_copy(self, access: Access, place: tuple[int, int], element: int, copy: UnfinishedCopy) -> None:
        region = access.region
        is_own = copy.owner == place
        owner = "it" if is_own else f"thread {coordinates_text(copy.owner[1], self._batch.block)}"
        barrier = "__syncthreads()"
        if copy.owner[0] != place[0]:
            owner = self._batch.describe(copy.owner)
            barrier = "a cluster barrier"
        if copy.newer_groups is None:
            advice = "The copy is in no group yet, and a wait covers only groups: commit it, then wait"
        elif copy.wait_line:
            advice = (
                f"The wait at line {copy.wait_line} leaves its group pending: lower that wait's count to "
                f"{copy.newer_groups}, or wait again"
            )
        else:
            advice = f"No wait has covered its group: add one that leaves at most {copy.newer_groups} pending"
        text = (
            f"{self._verb(access.op, access.line, region)} {region.info.element_text(element)} before the wait for the "
            f"asynchronous copy that {owner} started there at line {copy.line}. {advice}"
            + ("." if is_own else f". Put {barrier} after the wait: a barrier alone completes no copy.")
        )
        other = None if is_own else self.identify(copy.owner)
        self.add(
            "unfinished-copy",
            access.line,
            place,
            text,
            other=other,
            other_line=copy.line,
            buffer=region.name,
            element=element,
        )

    def changed_source(self, region: Region, element: int, place: tuple[int, int], copy_line: int, line: int) -> None:
        text = (
            f"waits here for its asynchronous copy from line {copy_line}, but {region.info.element_text(element)} was "
            "overwritten meanwhile. The copy may have read either value: write to its source only after the wait."
        )
        self.add("unfinished-copy", line, place, text, other_line=copy_line, buffer=region.name, element=element)

    def _verb(self, op: str, line: int, region: Region) -> str:
        return "starts a copy to" if op == "store" and (line, region.name) in self.copy_sites else _VERBS[op]

    def divergent_barrier(self, waiting: Mask, missing: Mask, line: int, other_line: int | None) -> None:
        batch = self._batch
        absent = batch.first_of(missing)
        place = absent[0], int(batch.spread(batch.active(waiting), batch.blocks)[absent[0]].argmax())
        instead = "skips it" if other_line is None else f"waits at another, on line {other_line}"
        text = (
            f"waits at this barrier, but thread {coordinates_text(absent[1], batch.block)} {instead}. Every thread of "
            "a block must reach the same __syncthreads(): guard the loads and stores, and leave the barrier outside."
        )
        self.add("divergent-barrier", line, place, text, other=self.identify(absent), other_line=other_line)


def _key(kind: Kind, line: int, other_line: int | None, buffer: str | None) -> object:
    return kind, frozenset((line, other_line)), buffer

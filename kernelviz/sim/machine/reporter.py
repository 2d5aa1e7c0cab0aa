"""Turn the bugs that the machine detects into findings, each with a message that says how to fix it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from kernelviz.errors import counted
from kernelviz.hardware.warp import WARP_SIZE
from kernelviz.sim.machine.findings import Finding, Kind, root_causes
from kernelviz.sim.machine.lanes import Batch, Lanes, Mask, both, coordinates_text, describe_thread
from kernelviz.sim.machine.memory import Access, Region
from kernelviz.sim.machine.poison import ALREADY_REPORTED, Origins, Poisoned
from kernelviz.sim.machine.races import Race

_VERBS = {"load": "reads", "store": "writes", "atomic": "atomically updates"}

# How the kernel seems to try to order two racing threads, if not with a barrier. A "plain flag" is a race on the flag
# or the lock itself.
Intent = Literal["lock", "flag", "plain flag"] | None


class UnfinishedCopy(NamedTuple):
    """An asynchronous copy whose target was accessed before its wait."""

    line: int
    owner: tuple[int, int]  # the (row, thread) that started it
    newer_groups: int | None  # committed after it, by `wait_line` or else by now; None if it is in no group
    wait_line: int | None  # of the last wait that left its group pending


class Reporter:
    """The findings of one simulation, with at most one for each kind, line and buffer."""

    def __init__(self) -> None:
        self._findings: dict[object, Finding] = {}
        # By buffer: the race to report among those that no barrier would fix, and its finding's key.
        self._races_beyond_barriers: dict[str, tuple[Race, object]] = {}
        self.origins = Origins()
        self.copy_sites: set[tuple[int, str]] = set()  # the line and the target of each asynchronous copy

    @property
    def findings(self) -> list[Finding]:
        return root_causes(list(self._findings.values()))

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
        """Add a finding whose message is the thread at `place`, then `what_it_does`.

        `place` is a (row, thread) of the batch, and `other` is a (block number, thread number).
        """
        threads = (self.identify(place), other) if other else (self.identify(place),)
        who = self._batch.describe(place)
        message = f"{who[0].upper()}{who[1:]} {what_it_does}"
        self._findings.setdefault(
            _key(kind, line, other_line, buffer), Finding(kind, line, message, threads, buffer, element, other_line)
        )

    def identify(self, place: tuple[int, int]) -> tuple[int, int]:
        """Return the (block number, thread number) of a (row, thread) of the batch."""
        return int(self._batch.block_numbers[place[0]]), place[1]

    def out_of_bounds(
        self, name: str, length: int, element: Lanes, op: str, outside: Mask, line: int, *, is_dynamic: bool = False
    ) -> None:
        place = self._batch.first_of(outside)
        index = int(self._batch.pick(element, place))
        suspects = "its index and shared_bytes=" if is_dynamic else "its index"
        text = (
            f"{_VERBS[op]} {name}[{index}], but {name} has {counted(length, 'element')}. "
            f"Guard the access, or check {suspects}."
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
        """Report `value` if it is undefined for a thread in `mask`. `use` is a verb, such as "indexes x with"."""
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
            name = cause.buffer or "a variable"
            what = f"{name}[{element}]" if cause.is_array else name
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
        region = access.region
        if not race.needs_barrier(batch):
            # Such a race appears on every line that uses the buffer, so keep one, and prefer a lost update.
            key = _key("race", access.line, race.other_line, region.name)
            first, first_key = self._races_beyond_barriers.setdefault(region.name, (race, key))
            if first is not race:
                if first.is_update or not race.is_update:
                    return
                self._findings.pop(first_key, None)
                self._races_beyond_barriers[region.name] = race, key
            if not intent and not race.is_in_one_block(batch):  # a barrier between these lines would not be enough
                self._findings.pop(key, None)
        simulated, thread = divmod(race.other_thread, batch.threads)
        other = int(self._simulated_blocks[simulated]), thread
        element = int(batch.pick(access.index, race.place)) * access.size // region.dtype.itemsize
        verb = self._verb(access.op, access.line, region)
        other_verb = _VERBS[race.other_op]
        advice = _race_advice(race, batch, intent)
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
        if not is_own:
            advice += f". Put {barrier} after the wait: a barrier alone completes no copy"
        text = (
            f"{self._verb(access.op, access.line, region)} {region.info.element_text(element)} before the wait for the "
            f"asynchronous copy that {owner} started there at line {copy.line}. {advice}."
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
        """Report that the threads in `missing` skip the barrier at `line`, or wait at `other_line` instead."""
        batch = self._batch
        absent = batch.first_of(missing)
        place = absent[0], int(batch.active(waiting, batch.blocks)[absent[0]].argmax())
        instead = "skips it" if other_line is None else f"waits at another, on line {other_line}"
        text = (
            f"waits at this barrier, but thread {coordinates_text(absent[1], batch.block)} {instead}. Every thread of "
            "a block must reach the same __syncthreads(): guard the loads and stores, and leave the barrier outside."
        )
        self.add("divergent-barrier", line, place, text, other=self.identify(absent), other_line=other_line)


def _key(kind: Kind, line: int, other_line: int | None, buffer: str | None) -> object:
    return kind, frozenset((line, other_line)), buffer


def _race_advice(race: Race, batch: Batch, intent: Intent) -> str:
    """Return the sentences that end a race's message. They say how to fix its likely cause."""
    access = race.access
    other_thread = race.other_thread % batch.threads
    other_row = race.other_thread // batch.threads - batch.first
    in_one_block = other_row == race.place[0]
    if race.narrow_scope:
        return (
            f"An atomic of {race.narrow_scope} scope is atomic only within its {race.narrow_scope}: "
            "use one of device scope, such as atomicAdd for atomicAdd_block."
        )
    if intent == "lock":
        advice = "Both must hold the same lock, with __threadfence() after taking it and again before releasing it."
        if not in_one_block:
            advice += " Fences and atomics of block scope do not reach another block."
    elif intent == "plain flag":
        advice = (
            "If it is a flag or a lock, wait on it with an atomic or a volatile load, and set it with atomicExch. "
            "If it is data, the first thread needs __threadfence() before it signals."
        )
    elif race.is_update:
        advice = "Both read it and then write it, so one's update is lost: use an atomic."
        if intent == "flag" and race.other_op == "store":
            advice += " If they are meant to run one after another, each needs __threadfence() before it signals."
    elif race.other_op == access.op and race.other_line == access.line:
        unit = "thread" if in_one_block else "block"
        advice = (
            f"Both {unit}s compute this same index. Let one {unit} write it, or check that the index uses each of "
            "threadIdx and blockIdx where it should."
        )
    elif not in_one_block and other_row // batch.cluster_blocks == race.place[0] // batch.cluster_blocks:
        advice = "They are in one cluster: put a cluster barrier between them."
    elif not in_one_block and intent == "flag":
        advice = (
            "If a flag or a counter is meant to order them, the first thread needs __threadfence() between its access "
            "and setting it, and the second must wait on that same address, both at device scope. "
            "If not, check the index."
        )
    elif not in_one_block:
        advice = (
            "Blocks cannot wait for each other, except at the grid barrier of a cooperative launch. Check the "
            "index; if both blocks do need that element, use that barrier, a second array or a second launch."
        )
    else:
        advice = "Put __syncthreads() between them"
        # A barrier that is already between the two lines does not separate one iteration from the next.
        if race.other_line > access.line:
            advice = (
                f"Line {race.other_line} ran first, as in a loop's previous iteration, so put __syncthreads() after "
                f"line {race.other_line}"
            )
        if other_thread // WARP_SIZE == race.place[1] // WARP_SIZE:
            advice += (
                ", or __syncwarp() if only one warp takes part: its lanes need not run in lockstep, even with volatile"
            )
        advice += "."
        if race.other_line == access.line and access.op == "store":
            advice += " Read into a variable before the barrier, and write after it."
    return advice

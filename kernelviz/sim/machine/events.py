"""The events that the machine emits, and the base class of the recorders that listen to them.

To record something new, subclass `Recorder` in `sim/record/` and pass an instance to `Machine`. To add an event, give
`Recorder` a method whose name starts with `on_`, and call it on `machine.events`. An event passes only values that the
machine already has, so that it costs nothing when no recorder listens. Where one must be computed, test
`machine.events.heard` first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kernelviz.cuda.launch import Launch
from kernelviz.hardware.fragments import Multiplication
from kernelviz.hardware.warp import ShuffleMode
from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask, MaskOrEmpty
from kernelviz.sim.machine.memory import Access, Region
from kernelviz.sim.machine.poison import RegisterValue


class ShuffleEvent(NamedTuple):
    """One shuffle instruction, as a batch of threads executed it."""

    line: int
    mode: ShuffleMode
    mask: Mask
    members: Lanes  # the call's own mask argument, with a bit for each lane
    operand: RegisterValue
    width: Lanes
    source_lane: Lanes
    sent: RegisterValue
    received: RegisterValue


class Recorder:
    """A listener to one simulation. Each method is an event, and a subclass overrides those that it needs.

    The arguments belong to the running machine: a recorder must not change them, and copies what it keeps.
    """

    def on_launch_start(self, launch: Launch) -> None:
        """A launch is about to run."""

    def on_batch_start(self, batch: Batch) -> None:
        """A batch of blocks is about to run. The values and masks of the events that follow have its shape."""

    def on_batch_end(self) -> None:
        """The current batch has finished, or has been stopped by a finding or a limit."""

    def on_access(self, access: Access) -> None:
        """Threads are about to load, store or atomically update global, shared or constant memory."""

    def on_request(self, access: Access) -> None:
        """A GPU would issue this access as one request for each warp.

        Requests and accesses differ only for a partial asynchronous copy, which is one request but is read by bytes.
        """

    def on_store(self, access: Access, values: Sequence[RegisterValue]) -> None:
        """A store instruction has written `values`, one for each element of its vector."""

    def on_barrier(self, mask: Mask) -> None:
        """The blocks of the threads in `mask` have passed a block, cluster or grid barrier."""

    def on_shuffle(self, shuffle: ShuffleEvent) -> None:
        """The lanes of some warps have exchanged values."""

    def on_split(self, value: RegisterValue) -> None:
        """A 64-bit value has been split into two 32-bit halves, as PTX does before it shuffles one."""

    def on_multiply(self, what: Multiplication, elements: Sequence[Array], mask: Mask, line: int) -> None:
        """Tensor cores have multiplied. `elements` has A, B and the result, each as (blocks, warps, 32, elements)."""

    def on_ldmatrix(
        self, region: Region, offset: Lanes, matrices: int, transposed: bool, mask: Mask, line: int
    ) -> None:
        """`ldmatrix` is about to read the rows that start at the byte `offset` of each lane."""

    def on_copy_start(self, access: Access, group: Lanes) -> None:
        """An asynchronous copy has started. `access` is its store, and `group` counts the commits before it."""

    def on_copy_wait(self, mask: Mask) -> None:
        """The threads in `mask` have begun to wait for their asynchronous copies."""

    def on_copy_end(self, access: Access, group: Lanes) -> None:
        """An asynchronous copy has completed, for the threads of `access`."""

    def on_copy_target_access(self, access: Access, too_early: MaskOrEmpty) -> None:
        """Threads access a buffer that asynchronous copies write.

        `too_early` has the threads whose bytes a copy has yet to write, or is False if there are none.
        """

    def on_printf(self, mask: Mask, text_of: Callable[[tuple[int, int]], str]) -> None:
        """The threads in `mask` call `printf`. `text_of((row, thread))` formats the text of one of them."""


class Broadcaster(Recorder):
    """A recorder that forwards each event to those of `recorders` that override it."""

    def __init__(self, recorders: Sequence[Recorder]) -> None:
        self.heard: set[str] = set()  # the names of the events that have a listener
        for event, default in vars(Recorder).items():
            if not event.startswith("on_"):
                continue
            handlers = [getattr(one, event) for one in recorders if getattr(type(one), event) is not default]
            if handlers:
                self.heard.add(event)
                setattr(self, event, handlers[0] if len(handlers) == 1 else _calling_each(handlers))


def _calling_each(handlers: Sequence[Callable[..., None]]) -> Callable[..., None]:
    def emit(*args: Any, **named: Any) -> None:
        for handler in handlers:
            handler(*args, **named)

    return emit

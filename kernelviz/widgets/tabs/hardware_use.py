"""The Limits tab. NVRTC counts registers in the background."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from kernelviz.api.kernel import Kernel
from kernelviz.hardware.devices import Device
from kernelviz.scenes.limits import (
    Usage,
    compiled_usage,
    declared_usage,
    estimating_device,
    grid_occupancy_text,
    occupancy_text,
)
from kernelviz.scenes.linked import LinkedViews
from kernelviz.widgets.jupyter.worker import Job, Result, Worker
from kernelviz.widgets.tabs.tabs import Page, Tab

_QUIET_SECONDS = 0.4  # NVRTC cannot be interrupted, so it waits for the end of a drag


class HardwareUse:
    def __init__(self, worker: Worker, on_change: Callable[[], None]) -> None:
        self._worker = worker
        self._on_change = on_change
        self._device: Device | None = None
        self._usages: list[Usage] = []  # of each launch

    def show(self, kernel: Kernel, device: Device | None) -> None:
        self._device = device
        self._usages = []
        self._worker.cancel("registers")
        if not all(launch.is_known for launch in kernel.launches):
            return
        positions = range(len(kernel.launches))
        self._usages = [declared_usage(kernel, position) for position in positions]

        def work() -> Iterator[Result]:
            target = estimating_device(device, kernel)
            yield partial(self._take, [compiled_usage(kernel, position, target) for position in positions])

        def fail(error: Exception) -> None:
            self._take(
                [usage._replace(why_unknown=f"Registers could not be counted: {error}") for usage in self._usages]
            )

        self._worker.submit("registers", Job(work, fail, _QUIET_SECONDS))

    def tabs(self, views: LinkedViews) -> list[Tab]:
        if not self._usages:
            return []
        usage = self._usages[views.selection.launch]
        target = estimating_device(self._device, views.kernel)
        summary = f"occupancy {occupancy_text(usage, target)} on {target.name}"
        if grid_occupancy_text(usage, target, views.launch.blocks):
            summary += ", too few blocks"

        def page() -> Page:
            return Page(views.limit_panels(usage, self._device))

        return [Tab("limits", page, summary, not usage.occupancy(target).blocks_per_sm)]

    def _take(self, usages: list[Usage]) -> None:
        self._usages = usages
        self._on_change()

"""The Limits tab: a launch against the GPU's limits, and its occupancy."""

from __future__ import annotations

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
from kernelviz.widgets.jupyter.worker import Job, Worker
from kernelviz.widgets.tabs.tabs import Tab, TabPage

_DELAY_SECONDS = 0.4  # NVRTC cannot be interrupted, so it waits for the end of a drag


class LimitsTab:
    """Shows what the source declares at once, and the registers when NVRTC has counted them in the background."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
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

        def count_registers(job: Job) -> None:
            target = estimating_device(device, kernel)
            usages = [compiled_usage(kernel, position, target) for position in positions]
            with self._worker.applying(job):
                self._usages = usages

        self._worker.submit("registers", Job(count_registers, self._fail, _DELAY_SECONDS))

    def tabs(self, views: LinkedViews) -> list[Tab]:
        """Return the tab, or nothing while the size of a launch is unknown."""
        if not self._usages:
            return []
        usage = self._usages[views.selection.launch]
        target = estimating_device(self._device, views.kernel)
        summary = f"occupancy {occupancy_text(usage, target)} on {target.name}"
        if grid_occupancy_text(usage, target, views.launch.blocks):
            summary += ", too few blocks"
        cannot_launch = not usage.occupancy(target).blocks_per_sm
        return [Tab("limits", lambda: TabPage(views.limit_panels(usage, self._device)), summary, cannot_launch)]

    def _fail(self, error: Exception) -> None:
        reason = f"Registers could not be counted: {error}"
        self._usages = [usage._replace(why_unknown=reason) for usage in self._usages]

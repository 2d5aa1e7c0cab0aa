"""The Compare tab: a pinned kernel, A, beside the current one, B."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from kernelviz.api.kernel import Kernel
from kernelviz.gpu.timing import Timing
from kernelviz.hardware.devices import Device
from kernelviz.scenes.comparison import Profile, comparison_panels, profile_of
from kernelviz.scenes.limits import estimating_device
from kernelviz.widgets.jupyter.view import ViewButton
from kernelviz.widgets.jupyter.worker import Job, Worker
from kernelviz.widgets.subjects.subject import State
from kernelviz.widgets.tabs.tabs import Tab, TabPage

_DELAY_SECONDS = 0.5


class CompareTab:
    """Counts both kernels' memory traffic and registers in the background. `time_of` gives a kernel's known time."""

    def __init__(self, worker: Worker, time_of: Callable[[Kernel], Timing | None]) -> None:
        self._worker = worker
        self._time_of = time_of
        self.pinned: Kernel | None = None
        self.pinned_state: State | None = None
        self._current: tuple[Kernel, Device | None] | None = None  # the last arguments of `show`
        self._pair: list[tuple[Kernel, Device]] = []  # A and B, or nothing while no kernel is pinned
        self._profiles: dict[tuple[Kernel, Device], Profile] = {}
        self._problem = ""

    def show(self, kernel: Kernel, device: Device | None) -> None:
        """Start comparing `kernel` with the pinned one, if there is one."""
        self._worker.cancel("compare")
        self._current = kernel, device
        target = estimating_device(device, kernel, self.pinned or kernel)
        self._pair = [(self.pinned, target), (kernel, target)] if self.pinned else []
        self._profiles = {key: profile for key, profile in self._profiles.items() if key in self._pair}
        self._problem = ""
        missing = dict.fromkeys(key for key in self._pair if key not in self._profiles)

        def count(job: Job) -> None:
            for key in missing:
                profile = profile_of(*key)
                with self._worker.applying(job):
                    self._profiles[key] = profile

        if missing:
            self._worker.submit("compare", Job(count, self._fail, _DELAY_SECONDS, is_long=True))

    def pin(self, kernel: Kernel | None, state: State | None) -> None:
        """Make `kernel`, which was built from `state`, kernel A. None unpins it."""
        self.pinned = kernel
        self.pinned_state = state
        if self._current:
            self.show(*self._current)

    @property
    def is_busy(self) -> bool:
        return not self._problem and any(key not in self._profiles for key in self._pair)

    def stop(self) -> None:
        if self._worker.cancel("compare"):
            self._problem = "Stopped. Press Pin, or change a control, to count again."

    def release(self) -> None:
        """Drop the references to both kernels."""
        self.pinned = None
        self._current = None
        self._profiles = {}
        self._pair = []

    def tab(self) -> Tab:
        return Tab("compare", self._page, "with the pinned kernel" if self.pinned else "")

    def _page(self) -> TabPage:
        if not self.pinned:
            return TabPage(
                message="Press Pin to keep this kernel as A. Then change anything, and see here what differs."
            )
        buttons = [("A is the pinned kernel, and B the current one.", [ViewButton("Unpin", "unpin")])]
        if not all(key in self._profiles for key in self._pair):
            return TabPage((), buttons, self._problem or "Counting…", "bad" if self._problem else "plain")
        a, b = (replace(self._profiles[kernel, gpu], timing=self._time_of(kernel)) for kernel, gpu in self._pair)
        return TabPage(comparison_panels(a, b), buttons)

    def _fail(self, error: Exception) -> None:
        self._problem = f"The kernels could not be compared. {error}"

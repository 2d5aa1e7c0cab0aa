"""The Compare tab: a pinned kernel, A, beside the current one, B."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from kernelviz.api.kernel import Kernel
from kernelviz.gpu.timing import Timing
from kernelviz.hardware.devices import Device
from kernelviz.scenes.comparison import Profile, comparison_panels, profile_of
from kernelviz.scenes.limits import estimating_device
from kernelviz.widgets.jupyter.view import Button
from kernelviz.widgets.jupyter.worker import Job, Result, Worker
from kernelviz.widgets.tabs.tabs import Page, Tab

_QUIET_SECONDS = 0.5


class Pinning:
    def __init__(
        self, worker: Worker, on_change: Callable[[], None], time_of: Callable[[Kernel], Timing | None]
    ) -> None:
        self._worker = worker
        self._on_change = on_change
        self._time_of = time_of
        self.pinned: Kernel | None = None
        self._known: dict[tuple[Kernel, Device], Profile] = {}  # A's and B's, by kernel and device
        self._pair: list[tuple[Kernel, Device]] = []
        self._problem = ""

    def show(self, kernel: Kernel, device: Device | None) -> None:
        self._worker.cancel("compare")
        target = estimating_device(device, kernel, self.pinned or kernel)
        self._pair = pair = [(one, target) for one in (self.pinned, kernel) if self.pinned and one]
        self._known = {key: self._known[key] for key in pair if key in self._known}
        self._problem = ""
        missing = dict.fromkeys(key for key in pair if key not in self._known)

        def work() -> Iterator[Result]:
            for key in missing:
                yield partial(self._take, key, profile_of(*key))

        if missing:
            self._worker.submit("compare", Job(work, self._fail, _QUIET_SECONDS, is_long=True))

    @property
    def is_busy(self) -> bool:
        return not self._problem and any(key not in self._known for key in self._pair)

    def stop(self) -> None:
        if self._worker.cancel("compare"):
            self._problem = "Stopped. Press Pin, or change a control, to count again."

    def forget(self) -> None:
        self.pinned = None
        self._known = {}
        self._pair = []

    def tabs(self) -> list[Tab]:
        return [Tab("compare", self._page, "with the pinned kernel" * bool(self.pinned))]

    def _page(self) -> Page:
        if not self.pinned:
            return Page(message="Press Pin to keep this kernel as A. Then change anything, and see here what differs.")
        buttons = [("A is the pinned kernel, and B the current one.", [Button("Unpin", "unpin")])]
        if not all(key in self._known for key in self._pair):
            return Page((), buttons, self._problem or "Counting…", "bad" if self._problem else "plain")
        a, b = (replace(self._known[key], timing=self._time_of(key[0])) for key in self._pair)
        return Page(comparison_panels(a, b), buttons)

    def _take(self, key: tuple[Kernel, Device], profile: Profile) -> None:
        self._known[key] = profile
        self._on_change()

    def _fail(self, error: Exception) -> None:
        self._problem = f"The kernels could not be compared. {error}"
        self._on_change()

"""Build the kernel at each stop of the slider under the pointer, so that the page can paint a move without Python.

The page's side of this is page/ahead.js.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kernelviz.errors import KernelvizError
from kernelviz.widgets.jupyter.view import View
from kernelviz.widgets.jupyter.worker import Job, Worker
from kernelviz.widgets.subjects.loop_rows import FactorSlider

_GAP_SECONDS = 0.002  # between stops, so that a move can take the lock


class LookAhead:
    """Sends previews of one slider's stops through `view`. They are valid until anything else changes.

    `preview` takes a control's name and a value, and returns what the page would then show.
    """

    def __init__(self, worker: Worker, view: View, preview: Callable[[str, int], dict[str, Any]]) -> None:
        self._worker = worker
        self._view = view
        self._preview = preview
        self._name: str | None = None
        self._slider_id = ""

    def start(self, name: str, slider: FactorSlider) -> None:
        """Start sending every stop of a slider, nearest to its handle first."""
        self.discard(unless=name)
        self._name = name
        self._slider_id = slider.model_id
        unsent = set(range(len(slider.options)))

        # Each stop is a job of its own, so that the block's simulation can run between two of them.
        def send_next(job: Job) -> None:
            with self._worker.applying(job, redraws=False):
                # The stop under the handle is on the page already, so its neighbours go before it.
                index = min(unsent, key=lambda stop: abs(stop - slider.index) or 2)
                unsent.remove(index)
                with suppress(KernelvizError):  # the move itself will show why this stop does not build
                    preview = self._preview(name, slider.options[index])
                    self._view.send({"ahead": {"slider": slider.model_id, "index": index, **preview}})
                if unsent:
                    self._worker.submit("ahead", Job(send_next, delay=_GAP_SECONDS))

        self._worker.submit("ahead", Job(send_next, delay=_GAP_SECONDS))

    def discard(self, unless: str | None = None) -> None:
        """Tell the page to drop its previews, unless they are of the slider with this name."""
        if self._name not in (None, unless):
            self._name = None
            self._worker.cancel("ahead")
            self._view.send({"ahead": {"slider": self._slider_id}})

"""Build the other stops of the slider under the hand, so that the page can paint a move without asking Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from kernelviz.errors import KernelvizError
from kernelviz.widgets.jupyter.view import View
from kernelviz.widgets.jupyter.worker import Job, Result, Worker
from kernelviz.widgets.subjects.loop_rows import FactorSlider

_GAP_SECONDS = 0.002  # between stops, in which a move can take the lock

# Takes a control's name and a value. Returns what the page would show, or raises KernelvizError.
Preview = Callable[[str, int], dict[str, Any]]


class LookAhead:
    """The stops hold for as long as only that slider moves. They go to the page through `view`."""

    def __init__(self, worker: Worker, view: View, preview: Preview) -> None:
        self._worker = worker
        self._view = view
        self._preview = preview
        self._name: str | None = None
        self._slider_id = ""
        self._missing: set[int] = set()  # of the slider's indices

    def follow(self, name: str, slider: FactorSlider) -> None:
        """Start on this slider, for a page that has none of its stops."""
        if name != self._name:
            self.forget()
        self._name = name
        self._slider_id = slider.model_id
        self._missing = set(range(len(slider.options)))
        self._build_next(name, slider)

    def notice_edit(self, dragged: str | None) -> None:
        """Any edit but a drag of the slider that is followed makes its stops untrue."""
        if dragged != self._name:
            self.forget()

    def forget(self) -> None:
        if self._name:
            self._name = None
            self._worker.cancel("ahead")
            self._view.send({"ahead": {"slider": self._slider_id}})

    def _build_next(self, name: str, slider: FactorSlider) -> None:
        """Each stop is a job of its own, so that the block's simulation gets its turn."""

        def work() -> Iterator[Result]:
            with self._worker.lock:
                # The stop under the handle is on the page already.
                index = min(self._missing, key=lambda stop: abs(stop - slider.index) or 2)
                try:
                    stop = {"slider": slider.model_id, "index": index, **self._preview(name, slider.options[index])}
                except KernelvizError:
                    stop = None  # the move itself will show why it does not build
            yield partial(take, index, stop)

        def take(index: int, stop: dict[str, Any] | None) -> None:
            self._missing.remove(index)
            if stop:
                self._view.send({"ahead": stop})
            if self._missing:
                self._build_next(name, slider)

        self._worker.submit("ahead", Job(work, lambda _error: None, _GAP_SECONDS))

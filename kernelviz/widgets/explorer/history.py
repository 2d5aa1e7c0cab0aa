"""The explorer's states, for Undo and Redo."""

from __future__ import annotations

from collections import deque
from time import monotonic

from kernelviz.widgets.subjects.subject import State

_MAX_STATES = 200
_DRAG_PAUSE_SECONDS = 1.0  # presses of an arrow key that are closer than this are one edit


class History:
    """The current state, and those before and after it. All the moves in one drag of a slider are one edit."""

    def __init__(self, initial: State) -> None:
        self.initial = initial
        self.current = initial
        self.past: deque[State] = deque(maxlen=_MAX_STATES)
        self.future: list[State] = []
        self._dragged: str | None = None  # the name of the slider that made the last edit
        self._moved_at = 0.0
        self._is_held = False

    @property
    def states(self) -> list[State]:
        """The past states, oldest first, and then the current one."""
        return [*self.past, self.current]

    def record(self, state: State, dragged: str | None = None) -> bool:
        """Make `state` current, and return whether it continues a drag of the slider named `dragged`."""
        is_recent = self._is_held or monotonic() - self._moved_at < _DRAG_PAUSE_SECONDS
        continues_drag = dragged is not None and dragged == self._dragged and is_recent
        if not continues_drag:
            self.past.append(self.current)
        self.current = state
        self.future = []
        self._dragged = dragged
        self._moved_at = monotonic()
        return continues_drag

    def grab(self) -> None:
        """Start a drag. All the moves until `release` are one edit, however long the pauses between them."""
        self._is_held = True
        self._dragged = None

    def release(self) -> None:
        """End a drag. Its last move may still be on its way from the page, so a prompt one joins it."""
        self._is_held = False
        self._moved_at = monotonic()

    def undo(self) -> None:
        self.future.append(self.current)
        self.current = self.past.pop()
        self._dragged = None

    def redo(self) -> None:
        self.past.append(self.current)
        self.current = self.future.pop()

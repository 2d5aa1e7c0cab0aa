"""Undo and redo."""

from __future__ import annotations

from collections import deque
from time import monotonic
from typing import Generic, TypeVar

State = TypeVar("State")

_MAX_STATES = 200
_DRAG_PAUSE_SECONDS = 1.0


class History(Generic[State]):
    def __init__(self, first: State) -> None:
        self.first = self.current = first
        self._past: deque[State] = deque(maxlen=_MAX_STATES)
        self._future: list[State] = []
        self._dragged: tuple[str | None, float] = (None, 0)

    @property
    def can_undo(self) -> bool:
        return bool(self._past)

    @property
    def can_redo(self) -> bool:
        return bool(self._future)

    def record(self, state: State, dragged: str | None = None) -> bool:
        """One drag of the control `dragged` is one edit. Returns whether this state continues such a drag."""
        name, then = self._dragged
        continues = dragged is not None and dragged == name and monotonic() - then < _DRAG_PAUSE_SECONDS
        if not continues:
            self._past.append(self.current)
        self.current, self._future, self._dragged = state, [], (dragged, monotonic())
        return continues

    def undo(self) -> State:
        self._future.append(self.current)
        self.current, self._dragged = self._past.pop(), (None, 0)
        return self.current

    def redo(self) -> State:
        self._past.append(self.current)
        self.current = self._future.pop()
        return self.current

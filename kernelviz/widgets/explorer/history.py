"""Undo and redo."""

from __future__ import annotations

from collections import deque
from time import monotonic
from typing import Generic, TypeVar

State = TypeVar("State")

_MAX_STATES = 200
_DRAG_PAUSE_SECONDS = 1.0  # presses of an arrow key that are closer than this are one edit


class History(Generic[State]):
    def __init__(self, first: State) -> None:
        self.first = self.current = first
        self._past: deque[State] = deque(maxlen=_MAX_STATES)
        self._future: list[State] = []
        self._dragged: tuple[str | None, float] = (None, 0)
        self._is_held = False

    @property
    def states(self) -> list[State]:
        """Those that Undo goes back through, and then the current one."""
        return [*self._past, self.current]

    @property
    def can_undo(self) -> bool:
        return bool(self._past)

    @property
    def can_redo(self) -> bool:
        return bool(self._future)

    def record(self, state: State, dragged: str | None = None) -> bool:
        """One drag of the control `dragged` is one edit. Returns whether this state continues such a drag."""
        name, then = self._dragged
        is_recent = self._is_held or monotonic() - then < _DRAG_PAUSE_SECONDS
        continues = dragged is not None and dragged == name and is_recent
        if not continues:
            self._past.append(self.current)
        self.current = state
        self._future = []
        self._dragged = (dragged, monotonic())
        return continues

    def grab(self) -> None:
        """A slider is pressed. All its moves until `release` are one edit, however long they pause."""
        self._is_held = True
        self._dragged = (None, 0)

    def release(self) -> None:
        """The page may still send the drag's last move."""
        self._is_held = False
        self._dragged = (self._dragged[0], monotonic())

    def undo(self) -> State:
        self._future.append(self.current)
        self.current = self._past.pop()
        self._dragged = (None, 0)
        return self.current

    def redo(self) -> State:
        self._past.append(self.current)
        self.current = self._future.pop()
        return self.current

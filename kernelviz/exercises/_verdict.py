"""`Verdict`: the result of checking an answer."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from kernelviz.scenes.code import COLOURS
from kernelviz.scenes.scene import ALERT, GREY

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKS = {True: "yes", False: "NO", None: "?"}
_COLOURS = {True: COLOURS["string"], False: ALERT, None: GREY}
_BESIDE_THE_MARK = "display:inline-block;vertical-align:top;white-space:pre-wrap;max-width:calc(100% - 2.6em)"


class Verdict:
    """The result of `Exercise.check`. It is true if the answer passed, and a notebook shows it as text and a picture.

    Attributes:
        passed: Whether the answer met every requirement.
        checks: For each requirement, True or False, or None if an earlier failure left it unjudged.
        hint: Advice for the first failure, or None if the answer passed.

    Example:
        >>> exercise = kv.exercises.get(1)
        >>> exercise.check(exercise.schedule.bind("i", "threadIdx.x"))
        Passed: exercise 1, A first binding
          yes It builds and launches
          yes The simulator finds no fault
          yes The right values
          yes A thread for each output: 7 threads for 7
          yes One block: 1 block
    """

    def __init__(
        self,
        title: str,
        checks: Mapping[str, bool | None],
        evidence: Mapping[str, str],
        hint: str | None,
        draw: Callable[[], Figure],
    ) -> None:
        self._title = title
        self._evidence = evidence
        self._draw = draw
        self.checks = dict(checks)
        self.hint = hint
        self.passed = all(self.checks.values())

    @cached_property
    def figure(self) -> Figure:
        """A matplotlib figure of the first failure or, if the answer passed, of what its threads do."""
        return self._draw()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        rows = [f"  {_MARKS[is_met]:<4}{text}".replace("\n", "\n      ") for is_met, text in self._rows()]
        if self.hint:
            rows.append(f"Hint: {self.hint}")
        return "\n".join([self._heading(), *rows])

    def first_failure(self) -> str:
        """Return the first requirement that is not met, with what was measured, or "" if the answer passed.

        Example:
            >>> exercise = kv.exercises.get(1)
            >>> exercise.check(exercise.schedule).first_failure()
            'A thread for each output: 1 thread for 1,000, with n = 1,000'
        """
        return next((text for is_met, text in self._rows() if is_met is False), "")

    def _heading(self) -> str:
        return f"{'Passed' if self.passed else 'Not yet'}: {self._title}"

    def _rows(self) -> Iterator[tuple[bool | None, str]]:
        for text, is_met in self.checks.items():
            yield is_met, f"{text}: {self._evidence[text]}" if self._evidence.get(text) else text

    def _html(self) -> str:
        """Return the verdict as HTML. All text is escaped, since messages quote the learner's code."""
        parts = [f'<b style="color:{_COLOURS[self.passed]}">{html.escape(self._heading())}</b>']
        for is_met, text in self._rows():
            mark = f'<b style="color:{_COLOURS[is_met]};display:inline-block;width:2.5em">{_MARKS[is_met]}</b>'
            parts.append(f'{mark}<span style="{_BESIDE_THE_MARK}">{html.escape(text)}</span>')
        if self.hint:
            parts.append(f"<b>Hint.</b> {html.escape(self.hint)}")
        return "".join(f'<div style="margin:0.2em 0">{part}</div>' for part in parts)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        text = {"text/plain": repr(self), "text/html": self._html()}
        display(text, raw=True)  # type: ignore[no-untyped-call]
        display(self.figure)  # type: ignore[no-untyped-call]

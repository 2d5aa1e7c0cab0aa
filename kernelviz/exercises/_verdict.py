"""What the checker says of an answer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKS = {True: "yes", False: "NO", None: "?"}


class Verdict:
    """True if the answer passed. In a notebook it shows as text and a picture.

    `checks` maps each requirement to True, to False, or to None if an earlier failure left it unjudged.
    `hint` is for the first that failed.
    """

    def __init__(
        self,
        title: str,
        checks: Mapping[str, bool | None],
        evidence: Mapping[str, str],
        hint: str | None,
        draw: Callable[[], Figure],
    ) -> None:
        self._title, self._evidence, self._draw = title, evidence, draw
        self.checks, self.hint = dict(checks), hint
        self.passed = all(self.checks.values())

    @cached_property
    def figure(self) -> Figure:
        """What went wrong or, if nothing did, what the threads do."""
        return self._draw()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = [f"{'Passed' if self.passed else 'Not yet'}: {self._title}"]
        for text, is_met in self.checks.items():
            evidence = f": {self._evidence[text]}" if self._evidence.get(text) else ""
            lines.append(f"  {_MARKS[is_met]:<4}{text}{evidence}".replace("\n", "\n      "))
        return "\n".join([*lines, *[f"Hint: {self.hint}"] * bool(self.hint)])

    def _ipython_display_(self) -> None:
        from IPython.display import display

        print(self)
        display(self.figure)  # type: ignore[no-untyped-call]

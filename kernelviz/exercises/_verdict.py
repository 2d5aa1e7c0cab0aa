"""What the checker says of an answer."""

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
        self._title = title
        self._evidence = evidence
        self._draw = draw
        self.checks = dict(checks)
        self.hint = hint
        self.passed = all(self.checks.values())

    @cached_property
    def figure(self) -> Figure:
        """What went wrong or, if nothing did, what the threads do."""
        return self._draw()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        rows = [f"  {_MARKS[is_met]:<4}{text}".replace("\n", "\n      ") for is_met, text in self._rows()]
        if self.hint:
            rows.append(f"Hint: {self.hint}")
        return "\n".join([self._heading(), *rows])

    def first_failure(self) -> str:
        """Return the first requirement that is not met with its evidence, or "" if the answer passed."""
        return next((text for is_met, text in self._rows() if is_met is False), "")

    def _heading(self) -> str:
        return f"{'Passed' if self.passed else 'Not yet'}: {self._title}"

    def _rows(self) -> Iterator[tuple[bool | None, str]]:
        for text, is_met in self.checks.items():
            yield is_met, f"{text}: {self._evidence[text]}" if self._evidence.get(text) else text

    def _html(self) -> str:
        """Messages quote the learner's code, so all text is escaped."""
        parts = [f'<b style="color:{_COLOURS[self.passed]}">{html.escape(self._heading())}</b>']
        for is_met, text in self._rows():
            mark = f'<b style="color:{_COLOURS[is_met]};display:inline-block;width:2.5em">{_MARKS[is_met]}</b>'
            parts.append(f'{mark}<span style="{_BESIDE_THE_MARK}">{html.escape(text)}</span>')
        parts += [f"<b>Hint.</b> {html.escape(self.hint)}"] if self.hint else []
        return "".join(f'<div style="margin:0.2em 0">{part}</div>' for part in parts)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        text = {"text/plain": repr(self), "text/html": self._html()}
        display(text, raw=True)  # type: ignore[no-untyped-call]
        display(self.figure)  # type: ignore[no-untyped-call]

"""The output that a saved notebook keeps of an explorer: a picture, which the page hides while the explorer is live."""

from __future__ import annotations

import base64
import html
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from kernelviz.scenes.code import code_html
from kernelviz.scenes.scene import Panel
from kernelviz.widgets.jupyter.cells import running_shell
from kernelviz.widgets.jupyter.worker import Job, Result, Worker

_QUIET_SECONDS = 1  # after the last edit, before the picture is drawn again
_NOTE = "This is a saved picture. Run the cell to use the explorer."


class Still(NamedTuple):
    rows: Sequence[Sequence[Panel]]
    text: str
    python: str = ""  # what rebuilds the schedule

    def bundle(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the text and the picture as IPython's data and metadata."""
        if not self.rows:
            return {"text/plain": self.text}, {}
        from kernelviz.scenes.drawing import draw

        picture, size = draw(*self.rows)._repr_png_()
        return {"text/plain": self.text, "image/png": base64.b64encode(picture).decode()}, {"image/png": size}


class StillOutput:
    """The output that shows a `Still` of the widget with this id. `shows` tells one picture from another."""

    def __init__(self, model_id: str) -> None:
        self._model_id = model_id
        self._is_displayed = False
        self.shows: object = None

    def display(self, still: Still) -> None:
        self._is_displayed = True
        self._publish(*self._contents(still), is_update=False)

    def renew(self, worker: Worker, shows: object, make: Callable[[], Still]) -> None:
        """Draw it again in the background, if it has been displayed and would now differ."""

        def work() -> Iterator[Result]:
            with worker.lock:
                still = make()
            yield partial(self._publish, *self._contents(still), is_update=True)

        if self._is_displayed and shows != self.shows:
            self.shows = shows
            worker.submit("still", Job(work, lambda _error: None, _QUIET_SECONDS))

    def _publish(self, data: dict[str, Any], metadata: dict[str, Any], *, is_update: bool) -> None:
        if shell := running_shell():
            shell.display_pub.publish(data, metadata, transient={"display_id": self._model_id}, update=is_update)

    def _contents(self, still: Still) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = still.bundle()
        parts = [_style(self._model_id), f"<p><b>{_NOTE}</b></p>"]
        if still.rows:
            source = f"data:image/png;base64,{data['image/png']}"
            width = metadata["image/png"]["width"]
            parts.append(f'<img src="{source}" width="{width}" alt="The code and the views of the explorer">')
        else:
            parts.append(f"<pre>{html.escape(still.text)}</pre>")
        if still.python:
            parts.append(code_html(still.python, "python", "# The schedule, as it was last edited."))
            data["text/plain"] += f"\n\n{still.python}"
        return {**data, "text/html": f'<div class="kv-still-{self._model_id}">{"".join(parts)}</div>'}, metadata


def _style(model_id: str) -> str:
    """Show either the picture or the explorer, which is the next output and has only errors without its kernel."""
    live = f".kv-live-{model_id}:not(.jupyter-widgets-disconnected)"
    still = f".kv-still-{model_id}"
    output = f".jp-OutputArea-child:has(> * > {still})"
    hidden = f"body:has({live}) :is({still}, {output}), {output} + .jp-OutputArea-child:not(:has({live}))"
    # An explorer takes a moment to appear, in which the picture should not flash up.
    loading = f".lm-Widget{output}:not(:has(+ * .jupyter-widgets))"
    wait = f"{loading} {{ animation: kv-wait 2s step-end; }} @keyframes kv-wait {{ from {{ height: 0; opacity: 0; }} }}"
    return f"<style>{hidden} {{ display: none !important; }} {wait}</style>"

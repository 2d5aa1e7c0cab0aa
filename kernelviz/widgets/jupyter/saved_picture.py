"""The picture that a saved notebook keeps of an explorer. The page hides it while the explorer is live."""

from __future__ import annotations

import base64
import html
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kernelviz.scenes.code import code_html
from kernelviz.scenes.scene import Panel
from kernelviz.widgets.jupyter.cells import running_shell
from kernelviz.widgets.jupyter.worker import Job, Worker

_DELAY_SECONDS = 1  # after the last edit, before the picture is drawn again
_NOTE = "This is a saved picture. Run the cell to use the explorer."

_Bundle = tuple[dict[str, Any], dict[str, Any]]  # IPython's data and metadata, by MIME type


class SavedPicture(NamedTuple):
    rows: Sequence[Sequence[Panel]]
    text: str
    python: str = ""  # the code that rebuilds the schedule

    def bundle(self) -> _Bundle:
        """Return the text, and the panels as a PNG."""
        if not self.rows:
            return {"text/plain": self.text}, {}
        from kernelviz.scenes.drawing import draw

        png, size = draw(*self.rows)._repr_png_()
        return {"text/plain": self.text, "image/png": base64.b64encode(png).decode()}, {"image/png": size}


class PictureOutput:
    """The notebook output that holds the saved picture of the widget with this model id."""

    def __init__(self, model_id: str) -> None:
        self._model_id = model_id
        self._is_displayed = False
        self.version: object = None  # differs whenever the picture would

    def display(self, picture: SavedPicture) -> None:
        self._is_displayed = True
        self._publish(self._with_html(picture), is_update=False)

    def update(self, worker: Worker, version: object, make_picture: Callable[[], SavedPicture]) -> None:
        """Draw the picture again in the background, if it has been displayed and `version` is new."""

        def work(job: Job) -> None:
            with worker.lock:
                picture = make_picture()
            bundle = self._with_html(picture)
            with worker.applying(job, redraws=False):
                self._publish(bundle, is_update=True)

        if self._is_displayed and version != self.version:
            self.version = version
            worker.submit("saved picture", Job(work, delay=_DELAY_SECONDS))

    def _publish(self, bundle: _Bundle, *, is_update: bool) -> None:
        if shell := running_shell():
            shell.display_pub.publish(*bundle, transient={"display_id": self._model_id}, update=is_update)

    def _with_html(self, picture: SavedPicture) -> _Bundle:
        data, metadata = picture.bundle()
        parts = [_style(self._model_id), f"<p><b>{_NOTE}</b></p>"]
        if picture.rows:
            source = f"data:image/png;base64,{data['image/png']}"
            width = metadata["image/png"]["width"]
            parts.append(f'<img src="{source}" width="{width}" alt="The code and the views of the explorer">')
        else:
            parts.append(f"<pre>{html.escape(picture.text)}</pre>")
        if picture.python:
            parts.append(code_html(picture.python, "python", "# The schedule, as it was last edited."))
            data["text/plain"] += f"\n\n{picture.python}"
        return {**data, "text/html": f'<div class="kv-still-{self._model_id}">{"".join(parts)}</div>'}, metadata


def _style(model_id: str) -> str:
    """Return CSS that hides the picture while the explorer is live, and otherwise hides the explorer's output."""
    live = f".kv-live-{model_id}:not(.jupyter-widgets-disconnected)"
    picture = f".kv-still-{model_id}"
    output = f".jp-OutputArea-child:has(> * > {picture})"
    hidden = f"body:has({live}) :is({picture}, {output}), {output} + .jp-OutputArea-child:not(:has({live}))"
    # An explorer takes a moment to appear, in which the picture should not flash up.
    loading = f".lm-Widget{output}:not(:has(+ * .jupyter-widgets))"
    wait = f"{loading} {{ animation: kv-wait 2s step-end; }} @keyframes kv-wait {{ from {{ height: 0; opacity: 0; }} }}"
    return f"<style>{hidden} {{ display: none !important; }} {wait}</style>"

"""The base class of both explorers, which displays them in a notebook and closes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import ipywidgets

from kernelviz.widgets.jupyter.cells import is_interactive, running_shell
from kernelviz.widgets.jupyter.recycling import Recycled, widgets_in
from kernelviz.widgets.jupyter.saved_picture import PictureOutput, SavedPicture
from kernelviz.widgets.jupyter.view import View

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


class NotebookWidget(Recycled, ipywidgets.VBox):  # type: ignore[misc]
    """A widget that also leaves a picture in the notebook, for readers who have no Jupyter kernel."""

    children: Sequence[Any]
    _user_widgets: Sequence[Any] = ()  # these stay open when this widget is closed
    _display_lock: AbstractContextManager[Any] = nullcontext()  # held while the picture is drawn

    def __init__(self, children: Sequence[Any]) -> None:
        super().__init__(children, _dom_classes=["kv-explorer"])
        self._picture_output = PictureOutput(self.model_id)
        self.add_class(f"kv-live-{self.model_id}")

    def close(self) -> None:
        """Release the explorer's widgets. Running its cell again also does this.

        Example:
            >>> kv.shuffle_explorer().close()
        """
        if getattr(self, "comm", None) is None:
            return
        *parts, _ = widgets_in(self, self._user_widgets)
        views = [part for part in parts if isinstance(part, View)]
        if views:
            views[0].closed_models = [widget.model_id for widget in (*parts, self) if isinstance(widget, Recycled)]
        self.children = ()
        super().close()
        self._ipython_display_ = None  # so that IPython shows the repr instead
        for part in parts:
            part.close()

    def _saved_picture(self) -> SavedPicture:
        raise NotImplementedError

    @cached_property
    def _ipython_display_(self) -> Callable[[], None] | None:
        """IPython's display hook. With no person or no page it is None, so that `_repr_mimebundle_` is used."""
        shell = running_shell()
        return self._display if hasattr(shell, "kernel") and is_interactive(shell) else None

    def _display(self) -> None:
        # A front end shows a widget's output as an error once the kernel is gone, so the picture has its own output.
        with self._display_lock:
            self._picture_output.display(self._saved_picture())
            running_shell().display_pub.publish({_WIDGET_VIEW: self._widget_view, "text/plain": ""})

    @property
    def _widget_view(self) -> dict[str, Any]:
        return {"version_major": 2, "version_minor": 0, "model_id": self.model_id}

    def _repr_mimebundle_(self, **_options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        with self._display_lock:
            data, metadata = self._saved_picture().bundle()
        return {**data, _WIDGET_VIEW: self._widget_view}, metadata

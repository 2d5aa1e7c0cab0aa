"""What both explorers do as notebook outputs."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Any

import ipywidgets

from kernelviz.scenes.scene import Panel
from kernelviz.widgets.plumbing import close_tree
from kernelviz.widgets.reruns import replace_earlier_runs

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


class NotebookWidget(ipywidgets.VBox):  # type: ignore[misc]
    """It is closed when its cell opens another, and leaves a picture for readers who have no kernel."""

    children: Sequence[Any]
    _ipython_display_ = None  # that of ipywidgets 7 would hide the picture

    def __init__(self, children: Sequence[Any]) -> None:
        super().__init__(children, _dom_classes=["kv-explorer"])
        self._borrowed: Sequence[Any] = ()
        replace_earlier_runs(self)

    def close(self) -> None:
        """Release every widget that it made."""
        if getattr(self, "comm", None) is not None:
            parts = (*self.children, self.layout)
            super().close()
            self.children = ()
            for part in parts:
                close_tree(part, self._borrowed)

    def _still_picture(self) -> Sequence[Sequence[Panel]]:
        raise NotImplementedError

    def _repr_mimebundle_(self, **_options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        bundle: dict[str, Any] = {"text/plain": repr(self)}
        bundle[_WIDGET_VIEW] = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        if not (rows := self._still_picture()):
            return bundle, {}
        from kernelviz.scenes.drawing import draw

        picture, size = draw(*rows)._repr_png_()
        return {**bundle, "image/png": base64.b64encode(picture).decode()}, {"image/png": size}

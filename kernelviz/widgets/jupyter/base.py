"""What both explorers do as notebook outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import ipywidgets

from kernelviz.widgets.jupyter.cells import is_attended, running_shell
from kernelviz.widgets.jupyter.plumbing import close_tree, parts_of, tree_of
from kernelviz.widgets.jupyter.recycling import Recycled
from kernelviz.widgets.jupyter.still import Still, StillOutput
from kernelviz.widgets.jupyter.view import View

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


class NotebookWidget(Recycled, ipywidgets.VBox):  # type: ignore[misc]
    """It is closed when its cell opens another, and leaves a picture for readers who have no kernel."""

    children: Sequence[Any]

    def __init__(self, children: Sequence[Any]) -> None:
        super().__init__(children, _dom_classes=["kv-explorer"])
        self._borrowed: Sequence[Any] = ()
        self._still_output = StillOutput(self.model_id)
        self.add_class(f"kv-live-{self.model_id}")

    def close(self) -> None:
        """Release every widget that it made."""
        if getattr(self, "comm", None) is not None:
            own = [widget for widget in tree_of(self, self._borrowed) if isinstance(widget, Recycled)]
            if view := next((widget for widget in own if isinstance(widget, View)), None):  # none once its parts closed
                view.retired = [widget.model_id for widget in own]
            parts = parts_of(self)
            self.children = ()
            super().close()
            self._ipython_display_ = None  # so that IPython shows its text
            for part in parts:
                close_tree(part, self._borrowed)

    def _still(self) -> Still:
        raise NotImplementedError

    @cached_property
    def _ipython_display_(self) -> Callable[[], None] | None:
        """With nobody there, or no page, IPython is left to show the one output of `_repr_mimebundle_`."""
        shell = running_shell()
        return self._display if hasattr(shell, "kernel") and is_attended(shell) else None

    def _display(self) -> None:
        """A front end shows a widget's output as an error once the kernel is gone, so the picture is another output."""
        self._still_output.display(self._still())
        running_shell().display_pub.publish({_WIDGET_VIEW: self._widget_view, "text/plain": ""})

    @property
    def _widget_view(self) -> dict[str, Any]:
        return {"version_major": 2, "version_minor": 0, "model_id": self.model_id}

    def _repr_mimebundle_(self, **_options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = self._still().bundle()
        return {**data, _WIDGET_VIEW: self._widget_view}, metadata

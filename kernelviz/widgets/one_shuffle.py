"""The shuffle explorer: one call, with its mode, width, operand and mask as controls."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kernelviz.errors import ArgumentError
from kernelviz.hardware.warp import FULL_MASK, SHUFFLE_INTRINSICS, SHUFFLE_WIDTHS
from kernelviz.scenes.shuffle_rules import OPERANDS, ShuffleCall, form_panels, mask_panel
from kernelviz.widgets.jupyter import recycling
from kernelviz.widgets.jupyter.base import NotebookWidget
from kernelviz.widgets.jupyter.plumbing import labelled
from kernelviz.widgets.jupyter.still import Still
from kernelviz.widgets.jupyter.view import Button, View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MASKS = {"every lane": FULL_MASK, "first half": 0x0000FFFF, "even lanes": 0x55555555}


class ShuffleExplorer(NotebookWidget):
    """Comes from `kv.shuffle_explorer`. `controls` has "mode", "width", "operand" and "mask", which is text."""

    def __init__(self, call: ShuffleCall) -> None:
        self.error: str | None = None
        self._call = call
        self.controls: dict[str, Any] = {
            "mode": recycling.Dropdown(options=[(n, mode) for mode, n in SHUFFLE_INTRINSICS.items()], value=call.mode),
            "width": recycling.Dropdown(options=SHUFFLE_WIDTHS, value=call.width),
            "operand": recycling.IntSlider(call.operand, min=OPERANDS[0], max=OPERANDS[-1]),
            "mask": recycling.Text(f"{call.mask:#010x}", continuous_update=False).add_class("kv-mask"),
        }
        self._mask_view = View("", self._pick)
        self._forms_view = View()
        toolbar = recycling.HBox([labelled(name, control) for name, control in self.controls.items()])
        super().__init__([toolbar.add_class("kv-toolbar"), self._mask_view, self._forms_view])
        for control in self.controls.values():
            control.observe(lambda _: self._update(), "value")
        self._update()

    @property
    def source(self) -> str:
        """The CUDA line."""
        return self._call.narrow_code

    @property
    def results(self) -> list[int | None]:
        """What each lane gets when each holds its own number. None if that is undefined, or the lane is left out."""
        return self._call.results

    def figure(self) -> Figure:
        """The same pictures, drawn by matplotlib."""
        from kernelviz.scenes.drawing import draw

        return draw(*self._still().rows)

    def _update(self) -> None:
        try:
            self._call = ShuffleCall.checked(**{name: control.value for name, control in self.controls.items()})
            self.error = None
        except ArgumentError as error:
            self.error = str(error)
        panel = mask_panel(self._call)
        panel.caption += " Click one to flip it."
        presets = [Button(name, f"mask {bits}", is_on=bits == self._call.mask) for name, bits in _MASKS.items()]
        self._mask_view.show([panel], [("mask", presets)], self.error or "", "bad")
        self._forms_view.show(form_panels(self._call))
        self._forms_view.state = "stale" if self.error else "current"

    def _pick(self, what: str, which: str) -> None:
        if what in ("lane", "mask"):
            bits = self._call.mask ^ 1 << int(which) if what == "lane" else int(which)
            self.controls["mask"].value = f"{bits:#010x}"

    def _still(self) -> Still:
        return Still([[mask_panel(self._call)], form_panels(self._call)], repr(self))

    def __repr__(self) -> str:
        return self.error or self.source

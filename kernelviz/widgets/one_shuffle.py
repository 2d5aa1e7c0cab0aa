"""The shuffle explorer: one call, with its mode, width, operand and mask as controls."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kernelviz.errors import ArgumentError
from kernelviz.hardware.warp import FULL_MASK, SHUFFLE_INTRINSICS, SHUFFLE_WIDTHS
from kernelviz.scenes.shuffle_rules import OPERANDS, ShuffleCall, form_panels, mask_panel
from kernelviz.widgets.jupyter import ui
from kernelviz.widgets.jupyter.base import NotebookWidget
from kernelviz.widgets.jupyter.saved_picture import SavedPicture
from kernelviz.widgets.jupyter.view import View, ViewButton

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MASKS = {"every lane": FULL_MASK, "first half": 0x0000FFFF, "even lanes": 0x55555555}


class ShuffleExplorer(NotebookWidget):
    """One warp shuffle, drawn lane by lane. `kv.shuffle_explorer` makes one.

    Attributes:
        controls: The widgets "mode", "width", "operand" and "mask". Set a widget's `value` to change it. The mask's
            value is hexadecimal text.
        error: The reason that the controls' values are not valid, or None. The last valid shuffle stays on show.

    Example:
        >>> explorer = kv.shuffle_explorer(mode="down", width=8, operand=2)
        >>> explorer.controls["mode"].value = "up"
        >>> explorer.source
        'v = __shfl_up_sync(0xffffffff, v, 2, 8);'
    """

    def __init__(self, call: ShuffleCall) -> None:
        self.error: str | None = None
        self._call = call
        self.controls: dict[str, Any] = {
            "mode": ui.Dropdown(options=[(n, mode) for mode, n in SHUFFLE_INTRINSICS.items()], value=call.mode),
            "width": ui.Dropdown(options=SHUFFLE_WIDTHS, value=call.width),
            "operand": ui.IntSlider(call.operand, min=OPERANDS[0], max=OPERANDS[-1]),
            "mask": ui.Text(f"{call.mask:#010x}", continuous_update=False).add_class("kv-mask"),
        }
        self._mask_view = View("", self._pick)
        self._forms_view = View()
        toolbar = ui.HBox([ui.labelled(name, control) for name, control in self.controls.items()])
        super().__init__([toolbar.add_class("kv-toolbar"), self._mask_view, self._forms_view])
        for control in self.controls.values():
            control.observe(lambda _: self._update(), "value")
        self._update()

    @property
    def source(self) -> str:
        """The line of CUDA that makes this shuffle."""
        return self._call.narrow_code

    @property
    def results(self) -> list[int | None]:
        """The value that each of the 32 lanes receives, if each starts with its own lane number.

        A lane has None if it is not in the mask, or if it reads a lane that is not.
        """
        return self._call.results

    def figure(self) -> Figure:
        """Return the explorer's pictures as a matplotlib figure.

        Example:
            >>> kv.shuffle_explorer().figure().savefig("shuffle.png")
        """
        from kernelviz.scenes.drawing import draw

        return draw(*self._saved_picture().rows)

    def _update(self) -> None:
        try:
            self._call = ShuffleCall.checked(**{name: control.value for name, control in self.controls.items()})
            self.error = None
        except ArgumentError as error:
            self.error = str(error)
        panel = mask_panel(self._call)
        panel.caption += " Click one to flip it."
        presets = [ViewButton(name, f"mask {bits}", is_on=bits == self._call.mask) for name, bits in _MASKS.items()]
        self._mask_view.show([panel], [("mask", presets)], self.error or "", "bad")
        self._forms_view.show(form_panels(self._call))
        self._forms_view.state = "stale" if self.error else "current"

    def _pick(self, kind: str, argument: str) -> None:
        if kind in ("lane", "mask"):
            bits = self._call.mask ^ (1 << int(argument)) if kind == "lane" else int(argument)
            self.controls["mask"].value = f"{bits:#010x}"

    def _saved_picture(self) -> SavedPicture:
        return SavedPicture([[mask_panel(self._call)], form_panels(self._call)], repr(self))

    def __repr__(self) -> str:
        return self.error or self.source

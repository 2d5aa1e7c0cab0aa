"""The values of controls: those that a kernel's scalars start with, and those that a sweep can try."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ipywidgets
import numpy as np

from kernelviz.api.kernel import Kernel
from kernelviz.errors import ArgumentError, whole_number
from kernelviz.widgets.jupyter import ui
from kernelviz.widgets.subjects.loop_rows import FactorSlider

_MAX_SWEPT_VALUES = 12


def scalar_control(value: bool | float | str) -> Any:
    """Return a checkbox or a text box that holds `value`."""
    if isinstance(value, bool):
        return ui.Checkbox(value, indent=False)
    boxes = {int: ui.IntText, float: ui.FloatText, str: ui.Text}
    return boxes[type(value)](value, continuous_update=False)


def editable_scalars(kernel: Kernel) -> dict[str, Any]:
    """Return the values of the kernel's scalars that a control on the page can hold."""
    values: dict[str, Any] = {}
    for name, value in kernel.call.scalars.items():
        if isinstance(value, float) and math.isfinite(value):
            values[name] = float(str(kernel.call.arguments[name]))  # 0.1, and not the float32 that is nearest to it
        elif isinstance(value, int) and abs(value) < 2**53:  # JavaScript would round a larger one
            values[name] = value
    return values


def values_to_sweep(control: Any) -> list[Any]:
    """Return the values that a sweep of `control` tries by default."""
    if isinstance(control, FactorSlider):
        return sorted({control.value, *(stop for stop in control.options if stop.bit_count() == 1 and stop <= 1024)})
    if isinstance(control.value, bool):
        return [False, True]
    if isinstance(control, ipywidgets.IntSlider):
        stops = range(control.min, control.max + 1, control.step)
        return sorted({stops[int(position)] for position in np.linspace(0, len(stops) - 1, _MAX_SWEPT_VALUES)})
    if isinstance(control, ipywidgets.IntText) and control.value > 1:
        return sorted({max(1, control.value * quarters // 4) for quarters in (1, 2, 4, 8, 16)})
    return _choice_values(control)[:_MAX_SWEPT_VALUES]


def check_can_hold(control: Any, name: str, values: Sequence[Any]) -> None:
    """Raise ArgumentError unless `control` can be set to each of `values`."""
    choices = _choice_values(control)
    for value in values:
        if isinstance(control, FactorSlider):
            whole_number(value, "A split factor", ArgumentError, None)
        elif choices and value not in choices:
            raise ArgumentError(f"{name} cannot be {value!r}. Its choices are: {choices}.")
        elif hasattr(control, "max") and not control.min <= value <= control.max:
            raise ArgumentError(f"{name} cannot be {value!r}. It runs from {control.min} to {control.max}.")


def _choice_values(control: Any) -> list[Any]:
    """Return the values of a control that has a list of choices."""
    return [value for _, value in ui.choices_of(control)]

"""Controls for a kernel's scalar arguments, and the values worth trying when a control is swept."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ipywidgets
import numpy as np

from kernelviz.api.kernel import Kernel
from kernelviz.errors import ArgumentError, whole_number
from kernelviz.widgets.jupyter import recycling
from kernelviz.widgets.subjects.loop_rows import FactorSlider

_MOST = 12


def scalar_control(value: bool | float | str) -> Any:
    if isinstance(value, bool):
        return recycling.Checkbox(value, indent=False)
    kinds = {int: recycling.IntText, float: recycling.FloatText, str: recycling.Text}
    return kinds[type(value)](value, continuous_update=False)


def typed_scalars(kernel: Kernel) -> dict[str, Any]:
    """As people type them: 0.1, not the float32 nearest to it. The page cannot hold an integer past 2**53."""
    values = {name: value for name, value in kernel.call.scalars.items() if isinstance(value, int | float)}
    floats = {
        name: float(str(kernel.call.arguments[name])) for name, value in values.items() if isinstance(value, float)
    }
    return {
        name: value for name, value in (values | floats).items() if abs(value) < (math.inf if name in floats else 2**53)
    }


def values_to_sweep(control: Any) -> list[Any]:
    if isinstance(control, FactorSlider):
        return sorted({control.value, *(stop for stop in control.options if stop.bit_count() == 1 and stop <= 1024)})
    if isinstance(control.value, bool):
        return [False, True]
    if isinstance(control, ipywidgets.IntSlider):
        stops = range(control.min, control.max + 1, control.step)
        return sorted({stops[int(at)] for at in np.linspace(0, len(stops) - 1, _MOST)})
    if isinstance(control, ipywidgets.IntText) and control.value > 1:
        return sorted({max(1, control.value * 2**power // 4) for power in range(5)})
    return list(getattr(control, "_options_values", ()))[:_MOST] if hasattr(control, "label") else []


def check_can_hold(control: Any, name: str, values: Sequence[Any]) -> None:
    """A click on a swept value sets the control, which must not then show another."""
    for value in values:
        if isinstance(control, FactorSlider):
            whole_number(value, "A split factor", ArgumentError, None)
        elif hasattr(control, "label") and value not in control._options_values:
            raise ArgumentError(f"{name} cannot be {value!r}. Its choices are: {list(control._options_values)}.")
        elif hasattr(control, "max") and not control.min <= value <= control.max:
            raise ArgumentError(f"{name} cannot be {value!r}. It runs from {control.min} to {control.max}.")

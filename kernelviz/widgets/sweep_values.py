"""The values worth trying when a control is swept."""

from __future__ import annotations

from typing import Any

import ipywidgets
import numpy as np

from kernelviz.widgets.loop_rows import FactorSlider

_MOST = 12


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

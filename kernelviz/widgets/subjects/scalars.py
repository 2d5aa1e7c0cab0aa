"""A kernel's scalar arguments as controls."""

from __future__ import annotations

import math
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.widgets.jupyter import recycling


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

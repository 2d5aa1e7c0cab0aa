"""The explorer. ipywidgets is loaded by the first call of `explore`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelviz.widgets.explorer import Explorer


def explore(subject: Any, /, **knobs: Any) -> Explorer:
    """Open the explorer on a tensor, a schedule, a kernel, or a function that returns one of those.

    A schedule gets a slider for each split factor and a dropdown for each loop's binding. A tensor gets a
    simple schedule to start from. A function gets a control for each knob, given as to `ipywidgets.interact`:
    `kv.explore(make, tile=[8, 16, 32], rows=(1, 8), unroll=True)`. `device="T4"` builds for that GPU.
    """
    from kernelviz.widgets.explorer import Explorer
    from kernelviz.widgets.subjects import subject_for

    return Explorer(subject_for(subject, knobs))

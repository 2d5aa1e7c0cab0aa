"""The explorers. ipywidgets is loaded when the first one opens."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelviz.widgets.explorer.explorer import Explorer
    from kernelviz.widgets.one_shuffle import ShuffleExplorer


def explore(subject: Any, /, **knobs: Any) -> Explorer:
    """Open the explorer on a tensor, a schedule, a kernel, or a function that returns one of those.

    A tensor or a schedule shows its loops, to split, bind and cache. CUDA source gets controls for its launch, scalars
    and defines. A function gets a control for each knob, given as to `ipywidgets.interact`:
    `kv.explore(make, tile=[8, 16, 32], rows=(1, 8), unroll=True)`.

    `device=` and `shuffle=` are as in `Schedule.build`, and `executor=` and `results=` as in `kv.sweep`. A function
    with a parameter of one of those names takes it as a knob instead.
    """
    from kernelviz.widgets.explorer.opening import open_explorer
    from kernelviz.widgets.jupyter.cells import in_place_of_last_run

    return in_place_of_last_run(lambda: open_explorer(subject, knobs))


def shuffle_explorer(
    mode: str = "down", width: int = 8, operand: int = 2, mask: int | str = 0xFFFFFFFF
) -> ShuffleExplorer:
    """Try one warp shuffle, lane by lane. `mode` is "index", "up", "down" or "xor"."""
    from kernelviz.scenes.shuffle_rules import ShuffleCall
    from kernelviz.widgets.jupyter.cells import in_place_of_last_run
    from kernelviz.widgets.one_shuffle import ShuffleExplorer

    return in_place_of_last_run(lambda: ShuffleExplorer(ShuffleCall.checked(mode, width, operand, mask)))

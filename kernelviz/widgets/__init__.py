"""The functions that open explorers. They import ipywidgets only when called, since that is slow."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelviz.widgets.explorer.explorer import Explorer
    from kernelviz.widgets.one_shuffle import ShuffleExplorer


def explore(subject: Any, /, **knobs: Any) -> Explorer:
    """Open the explorer, which shows a kernel's loops, CUDA, threads and memory traffic in one linked view.

    Args:
        subject: What to explore, which decides the controls. A tensor or a schedule shows its loops, to split, bind
            and cache. A kernel from CUDA source has controls for its launch, scalars and macros, and a script for its
            sizes and scalars. A function that returns any of these has a control for each parameter.
        **knobs: The values that a function's parameters can take, as for `ipywidgets.interact`: a list of choices,
            a range `(low, high)`, a bool or a widget. Four names are the explorer's own options, unless the function
            has such a parameter: `device` and `shuffle` as in `Schedule.build`, and `executor` and `results` as in
            `kv.sweep`.

    Returns:
        The explorer, which a notebook displays. Its buttons and controls can also be worked from code.

    Raises:
        ArgumentError: If the subject is of another type, or a knob fits no parameter or no control.

    Example:
        >>> explorer = kv.explore(lambda n: kv.examples.vector_add(n), n=[256, 1024])
        >>> explorer.controls["n"].value = 1024
        >>> explorer.kernel.grid
        (4, 1, 1)
    """
    from kernelviz.widgets.explorer.opening import open_explorer
    from kernelviz.widgets.jupyter.cells import open_in_cell

    return open_in_cell(lambda: open_explorer(subject, knobs))


def shuffle_explorer(
    mode: str = "down", width: int = 8, operand: int = 2, mask: int | str = 0xFFFFFFFF
) -> ShuffleExplorer:
    """Open an explorer that shows what one warp shuffle does to each lane.

    Args:
        mode: The kind of shuffle: "index", "up", "down" or "xor".
        width: The number of lanes in each segment of the warp, a power of two up to 32.
        operand: The source lane for "index", the distance for "up" and "down", or the lane mask for "xor".
        mask: The lanes that take part, as an integer or as hexadecimal text.

    Returns:
        The explorer, which has a control for each of these arguments.

    Raises:
        ArgumentError: If an argument is out of its range.

    Example:
        >>> kv.shuffle_explorer("xor", width=4, operand=1).results[:4]
        [1, 0, 3, 2]
    """
    from kernelviz.scenes.shuffle_rules import ShuffleCall
    from kernelviz.widgets.jupyter.cells import open_in_cell
    from kernelviz.widgets.one_shuffle import ShuffleExplorer

    return open_in_cell(lambda: ShuffleExplorer(ShuffleCall.checked(mode, width, operand, mask)))

"""Recognise the grid barrier of cooperative groups, for which PTX has no instruction.

CUDA's header has one thread of each block add to a counter and then poll it, between two `__syncthreads()`. Run as it
stands, a missing block would look like an endless loop, and the polls would be counted as the kernel's traffic. So
those two accesses become `barrier.grid.arrive` and `barrier.grid.wait`, which only this simulator has.
"""

from __future__ import annotations

import re

GRID_WAIT = "barrier.grid.wait"
_HEADER = re.compile(r'\.file\s+(\d+)\s+"(?:[^"]*cooperative_groups[/\\]+details[/\\]+)?sync\.h"')
_PLACE_OR_ACCESS = re.compile(r"\.loc\s+(\d+)|\b(atom\.add\.release|ld\.acquire)\.gpu\.u32\s+(%\w+)\s*,[^;]*;")


def with_grid_barriers(ptx: str) -> str:
    if "%envreg" not in ptx or not (header := _HEADER.search(ptx)):  # those registers point to the counter
        return ptx
    file = None

    def replaced(found: re.Match[str]) -> str:
        nonlocal file
        file = found[1] or file
        if found[1] or file != header[1]:
            return found[0]
        # The poll ends once the counter's top bit differs from what the arrival saw.
        instruction, value = ("barrier.grid.arrive", 0) if found[2].startswith("atom") else (GRID_WAIT, 2**31)
        return f"{instruction}; mov.u32 {found[3]}, {value};"

    return _PLACE_OR_ACCESS.sub(replaced, ptx)

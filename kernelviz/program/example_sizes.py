"""Sizes for a check that was given none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from kernelviz.program.launch_shape import LaunchShape

_LARGEST = 2**22
_GROWTH = 1.05  # slow enough to try every number of blocks up to a cluster's and past it


def in_whole_clusters(
    shapes: Sequence[LaunchShape], fixed: Mapping[str, Any], sizes: Mapping[str, int]
) -> dict[str, int]:
    """`sizes`, each raised where that makes a grid a multiple of its cluster."""
    clustered = [shape for shape in shapes if shape.attributes.cluster]
    chosen = dict(sizes)

    def partial_axes(name: str, size: int) -> int:
        launches = (shape.resolve({**fixed, **chosen, name: size}) for shape in clustered)
        pairs = (pair for launch in launches for pair in zip(launch.grid, launch.cluster, strict=True))
        return sum(not isinstance(extent, str) and extent % blocks != 0 for extent, blocks in pairs)

    for name in chosen if clustered else ():
        candidates = [chosen[name] + more for more in range(8)]
        while candidates[-1] < _LARGEST:
            candidates.append(int(candidates[-1] * _GROWTH) + 1)
        chosen[name] = min((partial_axes(name, size), size) for size in candidates)[1]
    return chosen

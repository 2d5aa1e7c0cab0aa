"""A merge sort in many launches, whose grid changes shape from each to the next."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from kernelviz.api.script import Script, device_function, script
from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError
from kernelviz.examples._common import positive_int
from kernelviz.hardware.limits import Dim3
from kernelviz.lang.script.arrays import array, scratch, shared
from kernelviz.lang.script.loops import thread_binding
from kernelviz.lang.script.threads import syncthreads

FIRST_WIDTH = 128
_THREADS = 1024
_PER_THREAD = 4  # the elements that one thread merges
_ORDERS = ("xz", "zx")


def merge_sort_launches(n: int, axes: str = "xz") -> list[Launch]:
    """Return the launches of `merge_sort`, even if they exceed a GPU's limits.

    Args:
        n: The number of elements.
        axes: "xz" or "zx", as for `merge_sort`.

    Example:
        >>> kv.max_size(kv.examples.merge_sort_launches).value
        8388480
    """
    n = positive_int(n, "n")
    order = str(axes).strip().lower()
    if order not in _ORDERS:
        raise ArgumentError(f'axes= is "xz", for the merges on blockIdx.z, or "zx", for them on x; not {axes!r}.')

    def grid(width: int) -> Dim3:
        parts = -(-width // (_THREADS * _PER_THREAD))
        merges = -(-n // width)
        return (parts, 1, merges) if order == "xz" else (merges, 1, parts)

    width = FIRST_WIDTH
    launches = [Launch("runs", grid(width), (width, 1, 1))]
    while width == FIRST_WIDTH or width // 2 < n:
        launches.append(Launch(f"width {width}", grid(width), (min(width // _PER_THREAD, _THREADS), 1, 1)))
        width *= 2
    return launches


@device_function
def merge_path(X: Any, left: Any, middle: Any, end: Any, count: Any) -> Any:
    """Return how many of the first `count` merged elements come from the left run."""
    low = max(0, count - (end - middle))
    high = min(count, middle - left)
    while low < high:
        guess = (low + high) >> 1
        if X[left + guess] <= X[middle + count - guess - 1]:
            low = guess + 1
        else:
            high = guess
    return low


@device_function
def merge(source: Any, target: Any, left: Any, run: Any, first: Any) -> None:
    """Merge the two runs of length `run` that start at `left`. This thread writes a few elements from `first` on."""
    middle = left + min(run, len(source) - left)
    end = middle + min(run, len(source) - middle)
    if first >= end - left:
        return
    taken = merge_path(source, left, middle, end, first)
    i, j = left + taken, middle + first - taken
    for out in range(left + first, left + min(first + _PER_THREAD, end - left)):
        if j >= end or (i < middle and source[i] <= source[j]):
            target[out] = source[i]
            i += 1
        else:
            target[out] = source[j]
            j += 1


def merge_sort(
    n: Annotated[int, (100, 1000, 5000, 8_388_480, 8_388_481, 2**27, 2**27 + 1)] = 1000,
    axes: Annotated[str, _ORDERS] = "xz",
) -> Script:
    """Return a script that sorts X into Y. One launch sorts runs of 64, and each later one merges pairs of runs.

    Args:
        n: The number of elements.
        axes: "xz" puts the parts of one merge on blockIdx.x and the merges on blockIdx.z, and "zx" swaps them.
            blockIdx.z stops at 65,535, so "xz" can sort 8,388,480 elements, and "zx" can sort 2**27.

    Example:
        >>> kv.examples.merge_sort(200).check().status
        'ok'
    """
    n = positive_int(n, "n")
    runs, *passes = merge_sort_launches(n, axes)
    part_axis, merge_axis = (f"blockIdx.{axis}" for axis in str(axes).strip().lower())
    run = FIRST_WIDTH // 2

    @script(reference=lambda X: np.sort(X))  # noqa: PLW0108 (it takes X by name)
    def sort(X: array(n), Y: array(n)) -> None:
        spare = scratch(n)
        # The two arrays alternate, so that the last pass writes Y.
        source, target = (spare, Y) if len(passes) % 2 else (Y, spare)
        for block in thread_binding(runs.blocks, merge_axis):
            keys = shared(FIRST_WIDTH)
            for thread in thread_binding(FIRST_WIDTH, "threadIdx.x"):
                i = block * FIRST_WIDTH + thread
                if i < n:
                    keys[thread] = X[i]
                syncthreads()
                if i >= n:
                    return
                # A key's place is the number of keys before it. Equal keys keep their order.
                start, place = thread // run * run, 0
                for other in range(start, min(start + run, n - block * FIRST_WIDTH)):
                    place += keys[other] < keys[thread] or (keys[other] == keys[thread] and other < thread)
                source[block * FIRST_WIDTH + start + place] = keys[thread]

        for number, launch in enumerate(passes):
            width = FIRST_WIDTH << number
            for pair in thread_binding(-(-n // width), merge_axis):
                for part in thread_binding(-(-width // (_THREADS * _PER_THREAD)), part_axis):
                    for thread in thread_binding(launch.threads, "threadIdx.x"):
                        first = (part * launch.threads + thread) * _PER_THREAD
                        merge(source, target, pair * width, width // 2, first)
            source, target = target, source

    return sort

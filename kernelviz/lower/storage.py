"""Where an attached stage's results are kept: the scope, the size and the layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kernelviz.errors import ScheduleError
from kernelviz.hardware.devices import LOCAL_BYTES_PER_THREAD
from kernelviz.ir.expr import Buffer, Expr, Load, Var, op, variables
from kernelviz.ir.linear import row_major
from kernelviz.ir.simplify import simplify
from kernelviz.lower.region import Indices, ReadRegion, infer_region
from kernelviz.lower.threads import LaunchAxes
from kernelviz.schedule.plan import Cache, CacheScope, Stage
from kernelviz.schedule.relations import leaf_values

RegionFor = Callable[[Sequence[str], bool], ReadRegion]

_UNBOUNDED = 2**40


@dataclass(frozen=True)
class Storage:
    """The buffer that holds a region of an attached stage's tensor."""

    scope: CacheScope
    region: ReadRegion
    buffer: Buffer
    order: tuple[int, ...]  # the region's spans, as the buffer lays them out
    lane_axes: tuple[str, ...] = ()  # the thread axes that a warp copy is spread over
    cycled_by: Var | None = None  # the loop whose iterations cycle through the buffer's first dimension

    def element(self, slot: Indices) -> Load:
        part = (op("%", self.cycled_by, self.buffer.shape[0]),) if self.cycled_by else ()
        return Load(self.buffer, (*part, *(slot[span] for span in self.order)) if self.buffer.shape else ())

    def repeated(self, count: int, var: Var) -> Storage:
        """Return this storage `count` times over, with successive values of `var` using successive parts."""
        return replace(self, buffer=replace(self.buffer, shape=(count, *self.buffer.shape)), cycled_by=var)

    def position(self, slot: Indices) -> Expr:
        """Return a slot's position in the order of fetching."""
        return row_major(slot, self.region.extents)


def plan_storage(
    stage: Stage, reads: Sequence[Indices], enclosing: set[Var], inner_axes: Sequence[str], axes: LaunchAxes
) -> Storage:
    """Return the storage for the elements of an attached stage that are in `reads`.

    `enclosing` are the serial loops around the stage, and `inner_axes` the thread axes that are bound inside its loop.
    """

    def region_for(sharing_axes: Sequence[str], may_flatten: bool) -> ReadRegion:
        fixed = {axes.vars[axis] for axis in axes.thread_axes if axis not in sharing_axes}
        return infer_region(stage.output.shape, reads, enclosing | axes.block_vars | fixed, may_flatten)

    cache = stage.cache or Cache(_scope_for_readers(stage, reads, inner_axes, axes, region_for))
    sharing = {"local": [], "warp": inner_axes, "shared": axes.thread_axes}[cache.scope]
    region = region_for(sharing, stage.cache is not None and cache.order is None)
    if region.size > _UNBOUNDED:
        raise ScheduleError(
            f"The part of {stage.name} that is read under its loop depends on a symbolic size or on data, so it has "
            "no fixed size. Split the loops that read it, and attach it at the outer part."
        )
    order = cache.order or tuple(range(len(region.spans)))
    shape = tuple(region.extents[span] for span in order)
    if cache.scope == "shared":
        padded = (*shape[:-1], shape[-1] + cache.pad) if len(shape) > 1 else shape
        return Storage("shared", region, Buffer(stage.name, stage.output.dtype, padded, "shared"), order)
    if cache.scope == "warp":
        _check_warp_copy(stage, region, inner_axes)
        shape = (-(-region.size // axes.count(inner_axes)),)
    buffer = local_buffer(stage.name, stage.output, shape)
    return Storage(cache.scope, region, buffer, order, tuple(inner_axes) if cache.scope == "warp" else ())


def local_buffer(name: str, like: Buffer | Expr, shape: tuple[int, ...]) -> Buffer:
    """Return a thread's own array with the dtype of `like`. Raise ScheduleError if it is too large."""
    buffer = Buffer(name, like.dtype, shape, "local")
    if buffer.nbytes > LOCAL_BYTES_PER_THREAD:
        raise ScheduleError(
            f"Each thread would keep {buffer.size:,} partial results or copies in {name} ({buffer.nbytes:,} bytes), "
            f"above the limit of {LOCAL_BYTES_PER_THREAD:,} bytes. Move the reduce loops further in, or attach it "
            "further in."
        )
    return buffer if buffer.size > 1 else Buffer(name, like.dtype, (), "local")


def is_private(stage: Stage, storage: Storage, reads: Sequence[Indices], axes: LaunchAxes) -> bool:
    """Return whether each thread reads only what it stored itself. `stage` has its loops sized and bound."""
    if not _variables_in(reads).issuperset(axes.vars[axis] for axis in axes.thread_axes):
        return False
    for slot in map(storage.region.slot_of, reads):
        roots = zip(stage.roots, [storage.position(slot)] if stage.cache else slot, strict=False)
        values = leaf_values(stage.relations, {root.name: value for root, value in roots})
        writer = {loop.binding: values[loop.name] for loop in stage.loops if loop.name in values}
        if not all(axis in writer and simplify(writer[axis]) == axes.vars[axis] for axis in axes.thread_axes):
            return False
    return True


def _variables_in(reads: Sequence[Indices]) -> set[Var]:
    return {var for read in reads for index in read for var in variables(index)}


def _scope_for_readers(
    stage: Stage, reads: Sequence[Indices], inner_axes: Sequence[str], axes: LaunchAxes, region_for: RegionFor
) -> CacheScope:
    """Return "local", unless threads would repeat each other's work or need each other's results."""
    if any(loop.binding and not loop.is_reduction for loop in stage.loops):
        return "shared"
    reducing = [loop.binding for loop in stage.loops if loop.binding]
    if _variables_in(reads).intersection(axes.vars.get(axis) for axis in reducing):
        return "shared"
    others = [axis for axis in inner_axes if axis not in reducing]
    return "local" if region_for([], False).size * axes.count(others) <= region_for(others, False).size else "shared"


def _check_warp_copy(stage: Stage, region: ReadRegion, lane_axes: Sequence[str]) -> None:
    if not lane_axes:
        raise ScheduleError(
            f"{stage.name} is spread over the thread loops inside its loop, but there are none. Reorder a thread loop "
            'inside it, attach it further out (a split can make such a loop), or use a "local" copy.'
        )
    if not region.is_exact:
        raise ScheduleError(f'Cannot tell which lane holds each element of {stage.name}. Use a "shared" copy.')

"""The primitives that decide where values are computed and kept."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kernelviz.errors import ScheduleError, suggest
from kernelviz.hardware.limits import BLOCK_AXES
from kernelviz.ir.algorithm import MAX_STAGES, unused_name
from kernelviz.ir.expr import Buffer, Definition, Expr, Load, rewrite
from kernelviz.ir.extents import new_axis
from kernelviz.lang.typing_rules import check_size
from kernelviz.schedule.plan import AS_NEEDED, Attachment, Cache, Loop, Plan, Stage

_SCOPES = ("shared", "local", "warp")
_VECTORS = (1, 2, 4, 8, 16)
MAX_COPY_STAGES = 16


def cache_scope(scope: object) -> Any:
    """Return the scope that a user named, in lower case. Raise ScheduleError if it is unknown."""
    if (name := str(scope).strip().lower()) not in _SCOPES:
        raise ScheduleError(f"Unknown scope {scope!r}. {suggest(scope, _SCOPES, 'scopes')}")
    return name


def cache_read(plan: Plan, tensor: str, scope: Any, at: str, **options: Any) -> Plan:
    named = plan.find_tensor(tensor)
    cache = Cache(scope, **options)
    parent, loop = _find_attachment_loop(plan, at)
    _check_cache_options(named, cache)
    source = _nearest_copy(plan, named, scope, parent, loop)
    readers = [stage for stage in _stages_under(plan, parent, loop) if source in stage.reads]
    if not readers:
        elsewhere = (s.name for s in plan.stages if source in s.reads and plan.root_of(s) is not plan.root_of(parent))
        other = next(elsewhere, None)
        raise ScheduleError(
            f"Nothing under loop {at!r} reads {tensor}. {parent.name} reads: "
            f"{', '.join(buffer.name for buffer in parent.reads) or 'no tensor'}."
            + (f" {other} reads {tensor}: choose one of its loops, or compute_at or inline it first." if other else "")
        )
    earlier = plan.stage_of(source)
    if earlier and earlier.cache and earlier.cache.scope != "shared" and scope != "local":
        raise ScheduleError(
            f"{source.name} is in one thread's registers, so other threads cannot fill a {scope} copy from it. "
            f"Make the {scope} copy first."
        )
    axes = tuple(new_axis(f"index_{d}", extent) for d, extent in enumerate(source.shape))
    definition = Definition(axes, Load(source, tuple(axis.var for axis in axes)))
    copy = Buffer(unused_name(f"{named.name}_{scope}", plan.tensors), source.dtype, source.shape, definition=definition)
    fetch = (Loop("fetch", AS_NEEDED, is_reduction=False),)
    stage = Stage(copy, definition, fetch, fetch, (), Attachment(parent.output, loop.name), cache)
    first = plan.stages.index(readers[0])
    for reader in readers:
        plan = plan.with_stage(_with_loads_replaced(reader, source, lambda indices: Load(copy, indices)))
    return with_new_stage(plan, stage, first)


def cache_write(plan: Plan, tensor: str, scope: Any, at: str) -> Plan:
    stage = _computed_stage(plan, tensor, "cache_write")
    owner, loop = plan.find(at)
    if scope != "local":
        raise ScheduleError(f'cache_write keeps results in registers, so its scope is "local", not {scope!r}.')
    if owner is not stage or stage.cache:
        raise ScheduleError(
            f"cache_write takes a tensor from kv.compute and one of its own loops; {at!r} is {owner.name}'s."
        )
    if stage.write_back_at:
        raise ScheduleError(f"{tensor} already has a cache_write, at {stage.write_back_at!r}. Keep only one.")
    return plan.with_stage(replace(stage, write_back_at=loop.name))


def inline(plan: Plan, tensor: str) -> Plan:
    stage = _movable_stage(plan, tensor, "inline")
    if stage.definition.reduction:
        raise ScheduleError(f"Cannot inline {tensor}: a reduction needs loops of its own. Use compute_at.")
    if stage.loops != stage.roots or stage.write_back_at or plan.attached_to(stage):
        raise ScheduleError(
            f"Cannot inline {tensor}: its loops are scheduled, and inlining removes them. Drop those steps."
        )
    stages = [
        _with_loads_replaced(other, stage.output, stage.formula_at) for other in plan.stages if other is not stage
    ]
    for other in stages:
        check_size(other.definition.body)
    return replace(plan, stages=tuple(stages))


def compute_at(plan: Plan, tensor: str, at: str) -> Plan:
    stage = _movable_stage(plan, tensor, "compute_at")
    parent, loop = _find_attachment_loop(plan, at)
    if plan.stages.index(parent) <= plan.stages.index(stage):
        raise ScheduleError(
            f"Cannot compute {tensor} at {at!r}: {parent.name} does not come after it. Choose a reader's loop."
        )
    inside = [other for other in plan.stages if other is not stage and plan.root_of(other) is stage]
    # Bindings that rfactor copied were for a launch of its own. Here the reader's loops do that job.
    stage = replace(stage, loops=tuple(replace(x, binding=None) if x in stage.inherited else x for x in stage.loops))
    for inner in (stage, *inside):
        if on_block := next((x for x in inner.loops if x.binding in BLOCK_AXES), None):
            raise ScheduleError(
                f"Cannot compute {tensor} inside one block of {parent.name}: its loop {on_block.name!r} is bound to "
                f"{on_block.binding}. Drop that binding."
            )
    attached = replace(stage, attachment=Attachment(parent.output, loop.name))
    return plan.with_stage(attached.resized([AS_NEEDED] * len(stage.definition.axes)))


def with_new_stage(plan: Plan, stage: Stage, position: int) -> Plan:
    if len(plan.stages) >= MAX_STAGES:
        raise ScheduleError(f"The schedule would have more than {MAX_STAGES} stages, which is the limit.")
    return replace(plan, stages=(*plan.stages[:position], stage, *plan.stages[position:]))


def _find_attachment_loop(plan: Plan, at: str) -> tuple[Stage, Loop]:
    parent, loop = plan.find(at)
    if parent.cache:
        raise ScheduleError(
            f"Nothing can be attached inside the fetch of {parent.name}. Use a loop of the stage that reads it."
        )
    return parent, loop


def _check_cache_options(tensor: Buffer, cache: Cache) -> None:
    if cache.vector not in _VECTORS:
        raise ScheduleError(f"vector= is the elements in one access: 1, 2, 4, 8 or 16, not {cache.vector}.")
    if cache.order is not None and sorted(cache.order) != list(range(len(tensor.shape))):
        raise ScheduleError(
            f"order= lists each dimension of {tensor.name} once, outermost first, such as "
            f"{list(reversed(range(len(tensor.shape))))}; it got {list(cache.order)}."
        )
    if cache.scope != "shared" and (cache.pad or cache.order is not None):
        raise ScheduleError(
            f"pad= and order= arrange shared memory's banks. A {cache.scope} copy has none: leave them out."
        )
    if cache.scope != "shared" and (cache.prefetch or cache.double_buffer):
        raise ScheduleError(f"prefetch= and double_buffer= are for a shared copy, not a {cache.scope} one.")
    if cache.stages > 1:
        _check_stages(cache)
    if cache.scope == "warp" and cache.vector > 1:
        raise ScheduleError("A warp copy gives neighbouring elements to neighbouring lanes, so it cannot take vector=.")


def _check_stages(cache: Cache) -> None:
    if cache.scope != "shared":
        raise ScheduleError(
            f"stages= is for a shared copy, not a {cache.scope} one: cp.async writes only shared memory."
        )
    if cache.prefetch or cache.double_buffer:
        raise ScheduleError(
            f"stages={cache.stages} already fetches ahead, into {cache.stages} buffers and with no registers. "
            "Leave out prefetch= and double_buffer=, or leave out stages=."
        )
    if cache.stages > MAX_COPY_STAGES:
        raise ScheduleError(f"stages= is from 1 to {MAX_COPY_STAGES}, not {cache.stages}. Two to four are usual.")


def _stages_under(plan: Plan, parent: Stage, loop: Loop) -> list[Stage]:
    """Return `parent`, and the stages that are computed at `loop` or further in."""

    def is_under(stage: Stage) -> bool:
        places = (at for owner, at in plan.ancestors(stage) if owner is parent)
        return stage is parent or any(parent.position(at) >= parent.position(loop.name) for at in places)

    return list(filter(is_under, plan.stages))


def _nearest_copy(plan: Plan, tensor: Buffer, scope: str, parent: Stage, loop: Loop) -> Buffer:
    """Return the innermost copy of `tensor` at or outside `loop`, or `tensor` itself if it has none.

    At the same loop, a shared copy goes before one in registers, in whichever order they were asked for.
    """
    enclosing = {owner.output: owner.position(at) for owner, at in ((parent, loop.name), *plan.ancestors(parent))}
    for stage in plan.stages:
        if stage.cache and stage.attachment and stage.reads == [tensor] and stage is not parent:
            is_at_same_loop = stage.attachment == Attachment(parent.output, loop.name)
            if is_at_same_loop and scope == "shared" and stage.cache.scope != "shared":
                continue
            owner = plan.stage_of(stage.attachment.parent)
            if owner and owner.position(stage.attachment.loop) <= enclosing.get(owner.output, -1):
                tensor = stage.output
    return tensor


def _with_loads_replaced(stage: Stage, buffer: Buffer, replacement: Callable[[tuple[Expr, ...]], Expr]) -> Stage:
    """Return `stage` with `replacement(indices)` in place of each load from `buffer`."""

    def change(node: Expr) -> Expr:
        return replacement(node.indices) if isinstance(node, Load) and node.buffer is buffer else node

    return replace(stage, definition=replace(stage.definition, body=rewrite(stage.definition.body, change)))


def _computed_stage(plan: Plan, tensor: str, action: str) -> Stage:
    stage = plan.stage_of(plan.find_tensor(tensor))
    if stage is None:
        raise ScheduleError(f"{action} takes a tensor from kv.compute, but {tensor} is an input. Use cache_read.")
    return stage


def _movable_stage(plan: Plan, tensor: str, action: str) -> Stage:
    stage = _computed_stage(plan, tensor, action)
    if stage.output in plan.algorithm.outputs:
        raise ScheduleError(
            f"Cannot {action} {tensor}: it is an output, so all of it must be written to global memory."
        )
    if stage.attachment:
        raise ScheduleError(f"Cannot {action} {tensor}: it is already computed at loop {stage.attachment.loop!r}.")
    return stage

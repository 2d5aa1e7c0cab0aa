"""The first step of lowering: a root stage, and those attached inside it, become one function."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from kernelviz.errors import ScheduleError
from kernelviz.hardware.attributes import LaunchAttributes
from kernelviz.ir.expr import Buffer, Expr, Load, Reduce, Var, loads, map_children, rewrite, substitute, take_apart
from kernelviz.ir.extents import largest, sizes_in
from kernelviz.ir.stmt import Allocate, Body, Comment, Function, Let
from kernelviz.lower.async_pipeline import check_can_be_asynchronous, pipeline
from kernelviz.lower.indices import Insertions
from kernelviz.lower.loop_nest import stage_nest
from kernelviz.lower.placement import Placed, place_attached, place_root
from kernelviz.lower.prefetch import prefetch, unless_last_turn
from kernelviz.lower.storage import is_private, plan_storage
from kernelviz.lower.threads import LaunchAxes
from kernelviz.lower.warp_memory import read_warp_copy
from kernelviz.schedule.plan import Plan, Stage


def build_function(plan: Plan, root: Stage, narrow_shuffles: bool) -> Function:
    return _Builder(plan, root, narrow_shuffles).function()


class _Builder:
    """Readers are placed before what they read, since they decide its size. Then code is built from the inside out."""

    def __init__(self, plan: Plan, root: Stage, narrow_shuffles: bool) -> None:
        self._plan = plan
        self._root = root
        self._narrow = narrow_shuffles
        stages = [stage for stage in reversed(plan.stages) if plan.root_of(stage) is root]
        self._axes = LaunchAxes(plan, stages)
        self._placed: dict[Buffer, Placed] = {root.output: place_root(root, self._axes)}
        self._private: set[Buffer] = set()
        for stage in stages[1:]:
            self._place(stage)

    def function(self) -> Function:
        root = self._root
        placed = list(self._placed.values())
        shared = [Allocate(p.storage.buffer) for p in reversed(placed) if p.storage and p.storage.scope == "shared"]
        body, _ = self._code(self._placed[root.output])
        declarations = list(
            itertools.takewhile(lambda stmt: isinstance(stmt, Allocate) and stmt.buffer.scope == "shared", body)
        )
        rest = body[len(declarations) :]
        read = {load.buffer for p in placed for load in loads(p.value)} - self._placed.keys()
        parameters = (*(buffer for buffer in self._plan.tensors.values() if buffer in read), root.output)
        extents = [extent for buffer in parameters for extent in buffer.shape]
        extents += [x for p in placed for x in (p.value, *p.stage.output.shape, *(r.extent for r in p.stage.roots))]
        sizes = tuple(size for size in self._plan.algorithm.sizes if size in sizes_in(extents))
        return Function(
            f"{root.name}_kernel",
            parameters,
            self._axes.bindings,
            (*shared, *declarations, *self._axes.preamble, *rest),
            sizes,
            frozenset(self._private),
            {p.storage.buffer: p.storage.turn for p in placed if p.storage and p.storage.turn},
            any(p.is_prefetched for p in placed),
            pipelined=frozenset(p.target.buffer for p in placed if p.is_pipelined),
            attributes=self._plan.attributes.get(root.name, LaunchAttributes()),
        )

    def _place(self, stage: Stage) -> None:
        assert stage.attachment
        parent = self._placed[stage.attachment.parent]
        at = stage.attachment.loop
        hook = parent.hook_for(at)
        if parent.depth_of(hook) > parent.write_back_depth or (stage.cache and stage.cache.scope == "warp"):
            self._keep_out_of_epilogues(stage, parent)
        reads = [
            tuple(map(reader.indices.expanded, load.indices))
            for reader in self._readers(stage, parent, hook)
            for load in loads(reader.value)
            if load.buffer is stage.output
        ]
        if not reads:
            raise ScheduleError(
                f"Nothing under loop {self._plan.loop_name(parent.stage, at)!r} reads {stage.name}, which is only used "
                f"once the reduction of {parent.stage.name} is done. "
                "Attach it outside the reduce loops and any cache_write."
            )
        inner_axes = [loop.binding for loop in parent.stage.loops[parent.stage.position(at) + 1 :] if loop.binding]
        inner_axes = [axis for axis in self._axes.thread_axes if axis in inner_axes]
        enclosing = parent.enclosing_loops(hook)
        storage = plan_storage(stage, reads, enclosing, inner_axes, self._axes)
        if stage.cache and stage.cache.double_buffer and hook:
            storage = storage.repeated(2, parent.indices.loop_vars[hook])
            parent.unroll_by_default(hook, 2)  # then each half has a constant address
        elif stage.cache and stage.cache.stages > 1 and hook:
            turns = largest(parent.stage.loops[parent.stage.position(hook)].extent)
            storage = storage.repeated(min(stage.cache.stages, turns), parent.indices.loop_vars[hook])
        placed = self._placed[stage.output] = place_attached(stage, storage, enclosing, self._axes, self._plan)
        placed.hook = hook
        if storage.scope == "shared" and is_private(placed.stage, storage, reads, self._axes):
            self._private.add(storage.buffer)

    def _keep_out_of_epilogues(self, stage: Stage, parent: Placed) -> None:
        """What follows a reduction reads the tensor itself, not a copy that lives inside its loops."""

        def uncached(node: Expr) -> Expr:
            if not isinstance(node, Load) or node.buffer is not stage.output:
                return node
            if not stage.cache:
                raise ScheduleError(
                    f"{parent.stage.name} reads {stage.name} after its reduction, but {stage.name} is computed inside "
                    "the reduce loops. Attach it outside them."
                )
            return substitute(
                stage.definition.body, {a.var: i for a, i in zip(stage.definition.axes, node.indices, strict=True)}
            )

        for reader in self._placed.values() if stage.cache and stage.cache.scope == "warp" else [parent]:
            if reader.stage.definition.reduction and not isinstance(reader.value, Reduce):
                reduction, finish = take_apart(reader.value)
                total = Var("total", reduction.dtype)
                reader.value = substitute(rewrite(finish(total), uncached), {total: reduction})

    def _readers(self, stage: Stage, parent: Placed, hook: str | None) -> list[Placed]:
        readers = []
        for other in self._plan.stages:
            placed = self._placed.get(other.output)
            if not any(
                load.buffer is stage.output for load in loads(placed.value if placed else other.definition.body)
            ):
                continue
            chain = [other, *(owner for owner, _ in self._plan.ancestors(other))]
            child = next((s for s in chain if s.attachment and s.attachment.parent is parent.stage.output), None)
            is_under = child and parent.depth_of(self._placed[child.output].hook) >= parent.depth_of(hook)
            if placed is None or not (placed is parent or is_under):
                assert stage.attachment
                at = self._plan.loop_name(parent.stage, stage.attachment.loop)
                raise ScheduleError(
                    f"{stage.name} is computed under loop {at!r}, but {other.name} reads it outside that loop. "
                    f"Attach {stage.name} further out, or {other.name} further in."
                )
            readers.append(placed)
        return readers

    def _insertions(self, parent: Placed) -> Insertions:
        insertions = Insertions()
        next_turn: dict[str, Body] = {}
        attached = [self._placed[stage.output] for stage in self._plan.attached_to(parent.stage)]
        if any(inner.is_pipelined for inner in attached):
            # Other copies from global memory go before the wait, so that its barrier serves them too.
            attached.sort(key=lambda inner: 1 if inner.is_pipelined else 0 if self._is_plain_fetch(inner) else 2)
        for inner in attached:
            cache = inner.stage.cache
            if inner.hook and inner.is_pipelined:
                together = [other for other in attached if other.is_pipelined and other.hook == inner.hook]
                if inner is not together[0]:
                    continue
                (first, code) = self._pipeline(together, parent, inner.hook)
                needs_all = True
                insertions.before[inner.hook] = first + insertions.before.get(inner.hook, ())
            elif inner.hook and inner.is_prefetched:
                self._check_reads_global_memory(inner, "prefetch")
                (first, code, following) = prefetch(inner, parent)
                needs_all = True
                insertions.before[inner.hook] = insertions.before.get(inner.hook, ()) + first
                next_turn[inner.hook] = next_turn.get(inner.hook, ()) + following
            else:
                code, needs_all = self._code(inner)
                if cache and (cache.prefetch or cache.double_buffer or cache.stages > 1) and not inner.hook:
                    code = (Comment("This copy is fetched only once, so there is no next turn to overlap."), *code)
            insertions.code[inner.hook] = insertions.code.get(inner.hook, ()) + code
            if needs_all:
                insertions.by_all_threads.add(inner.hook)
        for hook, code in next_turn.items():
            insertions.code[hook] += unless_last_turn(parent, hook, code)
        return insertions

    def _pipeline(self, copies: list[Placed], parent: Placed, hook: str) -> tuple[Body, Body]:
        for copy in copies:
            self._check_reads_global_memory(copy, "stages")
            check_can_be_asynchronous(copy)
        needs_barrier = self._axes.threads > 1 and any(copy.target.buffer not in self._private for copy in copies)
        return pipeline({copy: self._code(copy)[0] for copy in copies}, parent, hook, needs_barrier)

    def _near_sources(self, copy: Placed) -> list[str]:
        return [load.buffer.name for load in loads(copy.value) if load.buffer in self._placed]

    def _is_plain_fetch(self, inner: Placed) -> bool:
        return bool(inner.stage.cache) and inner.target.buffer.scope == "shared" and not self._near_sources(inner)

    def _check_reads_global_memory(self, copy: Placed, option: str) -> None:
        if near := self._near_sources(copy):
            raise ScheduleError(
                f"{copy.stage.name} is filled from {near[0]}, which is not in global memory, so there is nothing to "
                f"prefetch. Leave out {option}=."
            )

    def _code(self, placed: Placed) -> tuple[Body, bool]:
        """The stage's statements, and whether every thread must go through them."""
        insertions = self._insertions(placed)
        shuffles: dict[Load, tuple[list[Let], Expr]] = {}
        sources = [self._placed.get(load.buffer) for load in loads(placed.summand)]

        fetch_loops = placed.indices.lowered_loops if placed.stage.cache else ()

        def from_storage(node: Expr) -> Expr:
            if not isinstance(node, Load) or node.buffer not in self._placed:
                return node
            storage = self._placed[node.buffer].storage
            assert storage
            slot = storage.region.slot_of(tuple(map(placed.indices.expanded, node.indices)))
            if storage.scope != "warp":
                return storage.element(slot)
            if node not in shuffles:
                shuffles[node] = read_warp_copy(
                    storage.buffer, storage.position(slot), storage.lane_axes, self._axes, self._narrow, fetch_loops
                )
            return shuffles[node][1]

        value = _rewrite_outermost(placed.value, from_storage)
        prologue = tuple(let for lets, _ in shuffles.values() for let in lets)
        # Copies hold zeros past the tensor's end, so work that reads only them needs no guard.
        reads_only_copies = bool(sources) and all(p and p.is_zero_filled for p in sources)
        code, needs_all = stage_nest(placed, value, prologue, insertions, self._axes, self._narrow, reads_only_copies)
        return code, needs_all or bool(insertions.by_all_threads)


def _rewrite_outermost(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Apply `change` from the top down, so that a load is looked up before the loads in its indices are replaced."""
    return map_children(change(expr), lambda child: _rewrite_outermost(child, change))

"""The first step of lowering: a root stage, and those attached inside it, become one function."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from kernelviz.errors import ScheduleError
from kernelviz.hardware.attributes import LaunchAttributes
from kernelviz.ir.expr import (
    Buffer,
    Expr,
    Load,
    Reduce,
    Var,
    loads,
    map_children,
    op,
    rewrite,
    separate_reduction,
    substitute,
)
from kernelviz.ir.extents import as_expr, largest, sizes_in
from kernelviz.ir.stmt import Allocate, Body, Comment, Function, If, Let
from kernelviz.lower.indices import Insertions
from kernelviz.lower.loop_nest import stage_nest
from kernelviz.lower.pipelining import check_can_be_asynchronous, pipeline, prefetch
from kernelviz.lower.placement import PlacedStage, place_attached, place_root
from kernelviz.lower.storage import is_private, plan_storage
from kernelviz.lower.threads import LaunchAxes
from kernelviz.lower.warp_memory import read_warp_copy
from kernelviz.schedule.plan import Plan, Stage


def build_function(plan: Plan, root: Stage, narrow_shuffles: bool) -> Function:
    """Return the function that computes a launched stage, before any pass has run."""
    return _FunctionBuilder(plan, root, narrow_shuffles).function()


class _FunctionBuilder:
    """Places each stage after its readers, which decide its size. Then builds the code from the inside out."""

    def __init__(self, plan: Plan, root: Stage, narrow_shuffles: bool) -> None:
        self._plan = plan
        self._root = root
        stages = [stage for stage in reversed(plan.stages) if plan.root_of(stage) is root]
        self._axes = LaunchAxes(plan, stages, narrow_shuffles)
        self._placed: dict[Buffer, PlacedStage] = {root.output: place_root(root, self._axes)}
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
            {p.storage.buffer: p.storage.cycled_by for p in placed if p.storage and p.storage.cycled_by},
            any(p.is_prefetched for p in placed),
            pipelined=frozenset(p.target.buffer for p in placed if p.is_pipelined),
            attributes=self._plan.attributes.get(root.name, LaunchAttributes()),
        )

    def _place(self, stage: Stage) -> None:
        """Decide the size, the storage and the loops of an attached stage."""
        assert stage.attachment
        parent = self._placed[stage.attachment.parent]
        at = stage.attachment.loop
        parent_loop = parent.serial_loop_at(at)
        if parent.depth_of(parent_loop) > parent.write_back_depth or (stage.cache and stage.cache.scope == "warp"):
            self._bypass_in_epilogues(stage, parent)
        reads = [
            tuple(map(reader.indices.expanded, load.indices))
            for reader in self._readers(stage, parent, parent_loop)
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
        enclosing = parent.enclosing_loops(parent_loop)
        storage = plan_storage(stage, reads, enclosing, inner_axes, self._axes)
        if stage.cache and stage.cache.double_buffer and parent_loop:
            storage = storage.repeated(2, parent.indices.loop_vars[parent_loop])
            parent.unroll_by_default(parent_loop, 2)  # then each half has a constant address
        elif stage.cache and stage.cache.stages > 1 and parent_loop:
            iterations = largest(parent.stage.loop(parent_loop).extent)
            storage = storage.repeated(min(stage.cache.stages, iterations), parent.indices.loop_vars[parent_loop])
        placed = self._placed[stage.output] = place_attached(stage, storage, enclosing, self._axes, self._plan)
        placed.parent_loop = parent_loop
        if storage.scope == "shared" and is_private(placed.stage, storage, reads, self._axes):
            self._private.add(storage.buffer)

    def _bypass_in_epilogues(self, stage: Stage, parent: PlacedStage) -> None:
        """Make the code after a reduction read the tensor itself, and not the copy `stage` inside its loops."""

        def uncached(node: Expr) -> Expr:
            if not isinstance(node, Load) or node.buffer is not stage.output:
                return node
            if not stage.cache:
                raise ScheduleError(
                    f"{parent.stage.name} reads {stage.name} after its reduction, but {stage.name} is computed inside "
                    "the reduce loops. Attach it outside them."
                )
            return stage.formula_at(node.indices)

        for reader in self._placed.values() if stage.cache and stage.cache.scope == "warp" else [parent]:
            if reader.stage.definition.reduction and not isinstance(reader.value, Reduce):
                reduction, finish = separate_reduction(reader.value)
                total = Var("total", reduction.dtype)
                reader.value = substitute(rewrite(finish(total), uncached), {total: reduction})

    def _readers(self, stage: Stage, parent: PlacedStage, parent_loop: str | None) -> list[PlacedStage]:
        """Return the stages that read `stage`. Raise ScheduleError if one is outside its loop."""
        readers = []
        for other in self._plan.stages:
            placed = self._placed.get(other.output)
            formula = placed.value if placed else other.definition.body
            if not any(load.buffer is stage.output for load in loads(formula)):
                continue
            chain = [other, *(owner for owner, _ in self._plan.ancestors(other))]
            child = next((s for s in chain if s.attachment and s.attachment.parent is parent.stage.output), None)
            is_under = child and parent.depth_of(self._placed[child.output].parent_loop) >= parent.depth_of(parent_loop)
            if placed is None or not (placed is parent or is_under):
                assert stage.attachment
                at = self._plan.loop_name(parent.stage, stage.attachment.loop)
                raise ScheduleError(
                    f"{stage.name} is computed under loop {at!r}, but {other.name} reads it outside that loop. "
                    f"Attach {stage.name} further out, or {other.name} further in."
                )
            readers.append(placed)
        return readers

    def _insertions(self, parent: PlacedStage) -> Insertions:
        """Return the code of the stages that are attached to `parent`."""
        insertions = Insertions()
        next_loads: dict[str, Body] = {}
        attached = [self._placed[stage.output] for stage in self._plan.attached_to(parent.stage)]
        if any(inner.is_pipelined for inner in attached):
            attached.sort(key=self._order_around_pipeline)
        for inner in attached:
            cache = inner.stage.cache
            loop = inner.parent_loop
            needs_all_threads = True
            if loop and inner.is_pipelined:
                together = [other for other in attached if other.is_pipelined and other.parent_loop == loop]
                if inner is not together[0]:
                    continue
                first, code = self._pipeline(together, parent, loop)
                insertions.before[loop] = first + insertions.before.get(loop, ())
            elif loop and inner.is_prefetched:
                self._check_reads_global_memory(inner, "prefetch")
                first, code, following = prefetch(inner, parent.indices.loop_vars[loop])
                insertions.before[loop] = insertions.before.get(loop, ()) + first
                next_loads[loop] = next_loads.get(loop, ()) + following
            else:
                code, needs_all_threads = self._code(inner)
                if cache and (cache.prefetch or cache.double_buffer or cache.stages > 1) and not loop:
                    code = (Comment("This copy is fetched only once, so there is no next turn to overlap."), *code)
            insertions.code[loop] = insertions.code.get(loop, ()) + code
            if needs_all_threads:
                insertions.by_all_threads.add(loop)
        for loop, code in next_loads.items():
            has_next = op("<", op("+", parent.indices.loop_vars[loop], 1), as_expr(parent.stage.loop(loop).extent))
            insertions.code[loop] += (If(has_next, code),)
        return insertions

    def _order_around_pipeline(self, inner: PlacedStage) -> int:
        """Put other copies from global memory before a pipeline's wait, so that its barrier serves them too."""
        if inner.is_pipelined:
            return 1
        is_shared_copy = inner.stage.cache and inner.target.buffer.scope == "shared"
        return 0 if is_shared_copy and not self._on_chip_sources(inner) else 2

    def _pipeline(self, copies: list[PlacedStage], parent: PlacedStage, parent_loop: str) -> tuple[Body, Body]:
        for copy in copies:
            self._check_reads_global_memory(copy, "stages")
            check_can_be_asynchronous(copy)
        needs_barrier = self._axes.threads > 1 and any(copy.target.buffer not in self._private for copy in copies)
        return pipeline({copy: self._code(copy)[0] for copy in copies}, parent, parent_loop, needs_barrier)

    def _on_chip_sources(self, copy: PlacedStage) -> list[str]:
        return [load.buffer.name for load in loads(copy.value) if load.buffer in self._placed]

    def _check_reads_global_memory(self, copy: PlacedStage, option: str) -> None:
        if near := self._on_chip_sources(copy):
            raise ScheduleError(
                f"{copy.stage.name} is filled from {near[0]}, which is not in global memory, so there is nothing to "
                f"prefetch. Leave out {option}=."
            )

    def _code(self, placed: PlacedStage) -> tuple[Body, bool]:
        """Return a stage's statements, and whether every thread must run them."""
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
                    storage.buffer, storage.position(slot), storage.lane_axes, self._axes, fetch_loops
                )
            return shuffles[node][1]

        value = _rewrite_outermost(placed.value, from_storage)
        prologue = tuple(let for lets, _ in shuffles.values() for let in lets)
        # Copies hold zeros past the tensor's end, so work that reads only them needs no guard.
        reads_only_copies = bool(sources) and all(p and p.is_zero_filled for p in sources)
        code, needs_all_threads = stage_nest(placed, value, prologue, insertions, self._axes, reads_only_copies)
        return code, needs_all_threads or bool(insertions.by_all_threads)


def _rewrite_outermost(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Apply `change` from the top down, so that a load is looked up before the loads in its indices are replaced."""
    return map_children(change(expr), lambda child: _rewrite_outermost(child, change))

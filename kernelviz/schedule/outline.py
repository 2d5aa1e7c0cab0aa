"""A plan as text: each launch's loop nest, with its formulas inside."""

from __future__ import annotations

from collections.abc import Iterator

from kernelviz.ir.expr import Extent
from kernelviz.ir.extents import as_expr, sizes_in
from kernelviz.lang.python_text import expression_text, formula_text
from kernelviz.schedule.plan import AS_NEEDED, Loop, Plan, Stage


def extent_text(extent: Extent) -> str:
    return "..." if AS_NEEDED in sizes_in([extent]) else expression_text(as_expr(extent))


def walk_nest(plan: Plan, stage: Stage, depth: int = 0) -> Iterator[tuple[int, Stage, Loop | None]]:
    """Each loop of a stage and of those attached to it, with its depth. None stands for a stage's formula."""
    for inside, loop in enumerate(stage.loops, depth + 1):
        yield inside - 1, stage, loop
        for inner in plan.attached_to(stage):
            if inner.attachment and inner.attachment.loop == loop.name:
                yield from walk_nest(plan, inner, inside)
    yield depth + len(stage.loops), stage, None


def outline(plan: Plan) -> str:
    nests = []
    for root in plan.stages:
        if not root.attachment:
            lines = [_line(plan, *place) for place in walk_nest(plan, root)]
            width = max((len(text) for text, note in lines if text.endswith(":")), default=0)
            nests.append("\n".join(f"{text:{width}}  # {note}" if note else text for text, note in lines))
    return "\n\n".join(nests)


def _line(plan: Plan, depth: int, stage: Stage, loop: Loop | None) -> tuple[str, str]:
    indent = "  " * depth
    if loop:
        name = plan.loop_name(stage, loop.name) if stage.attachment else loop.name
        return f"{indent}for {name} in range({extent_text(loop.extent)}):", _note(stage, loop)
    if stage.cache:
        formula = f"{stage.name}[...] = {' and '.join(buffer.name for buffer in stage.reads)}[...]"
        notes = ["prefetched"] * stage.cache.prefetch + ["double-buffered"] * stage.cache.double_buffer
        notes += [f"{stage.cache.stages} stages, by cp.async"] * (stage.cache.stages > 1)
        return indent + formula, ", ".join([f"a {stage.cache.scope} copy", *notes])
    return indent + formula_text(stage.name, stage.definition), ""


def _note(stage: Stage, loop: Loop) -> str:
    notes = (
        "reduce" if loop.is_reduction else "",
        loop.binding,
        {None: "", 0: "unrolled", 1: "never unrolled"}.get(loop.unroll, f"unrolled by {loop.unroll}"),
        "vectorized" if loop.is_vector else "",
        loop.tensor_core and f"on tensor cores ({loop.tensor_core})",
        f"{stage.name} is in registers below" if stage.write_back_at == loop.name else "",
    )
    return ", ".join(note for note in notes if note)

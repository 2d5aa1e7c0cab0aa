"""A plan as text: each launch's loop nest, with its formulas inside."""

from __future__ import annotations

from collections.abc import Iterator

from kernelviz.ir.expr import Extent
from kernelviz.ir.extents import as_expr, sizes_in
from kernelviz.lang.python_text import expression_text, formula_text
from kernelviz.schedule.plan import AS_NEEDED, Cache, Loop, Plan, Stage


def extent_text(extent: Extent) -> str:
    """Return an extent as Python, or as "..." if only lowering knows it."""
    return "..." if AS_NEEDED in sizes_in([extent]) else expression_text(as_expr(extent))


def walk_nest(plan: Plan, stage: Stage, depth: int = 0) -> Iterator[tuple[int, Stage, Loop | None]]:
    """Yield each loop of a stage and of the stages inside it, with its depth. None stands for a stage's formula."""
    for loop_depth, loop in enumerate(stage.loops, depth):
        yield loop_depth, stage, loop
        for inner in plan.attached_at(stage, loop):
            yield from walk_nest(plan, inner, loop_depth + 1)
    yield depth + len(stage.loops), stage, None


def outline(plan: Plan) -> str:
    """Return the text that a schedule prints as."""
    nests = []
    for root in plan.launched_stages:
        lines = [_line(plan, *place) for place in walk_nest(plan, root)]
        width = max((len(text) for text, note in lines if text.endswith(":")), default=0)
        nests.append("\n".join(f"{text:{width}}  # {note}" if note else text for text, note in lines))
    return "\n\n".join(nests)


def _line(plan: Plan, depth: int, stage: Stage, loop: Loop | None) -> tuple[str, str]:
    """Return the code and the comment of one line."""
    indent = "  " * depth
    if loop:
        name = plan.loop_name(stage, loop.name) if stage.attachment else loop.name
        return f"{indent}for {name} in range({extent_text(loop.extent)}):", _loop_note(stage, loop)
    if stage.cache:
        formula = f"{stage.name}[...] = {' and '.join(buffer.name for buffer in stage.reads)}[...]"
        return indent + formula, _cache_note(stage.cache)
    return indent + formula_text(stage.name, stage.definition), ""


def _cache_note(cache: Cache) -> str:
    notes = (
        f"a {cache.scope} copy",
        "prefetched" if cache.prefetch else "",
        "double-buffered" if cache.double_buffer else "",
        f"{cache.stages} stages, by cp.async" if cache.stages > 1 else "",
    )
    return ", ".join(filter(None, notes))


def _loop_note(stage: Stage, loop: Loop) -> str:
    notes = (
        "reduce" if loop.is_reduction else "",
        loop.binding,
        {None: "", 0: "unrolled", 1: "never unrolled"}.get(loop.unroll, f"unrolled by {loop.unroll}"),
        "vectorized" if loop.is_vector else "",
        loop.tensor_core and f"on tensor cores ({loop.tensor_core})",
        f"{stage.name} is in registers below" if stage.write_back_at == loop.name else "",
    )
    return ", ".join(filter(None, notes))

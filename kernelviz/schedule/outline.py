"""A plan as text: each stage's loop nest, with its formula inside."""

from __future__ import annotations

from kernelviz.lang.python_text import tensor_text
from kernelviz.schedule.plan import Loop, Plan


def outline(plan: Plan) -> str:
    nests = []
    for stage in plan.stages:
        heads = [f"{'  ' * depth}for {loop.name} in range({loop.extent}):" for depth, loop in enumerate(stage.loops)]
        width = max(map(len, heads), default=0)
        lines = [
            f"{head:{width}}  # {note}" if (note := _note(x)) else head
            for head, x in zip(heads, stage.loops, strict=True)
        ]
        nests.append("\n".join([*lines, "  " * len(heads) + tensor_text(stage.output).splitlines()[-1]]))
    return "\n\n".join(nests)


def _note(loop: Loop) -> str:
    unroll = {None: "", 0: "unrolled", 1: "never unrolled"}.get(loop.unroll, f"unrolled by {loop.unroll}")
    return ", ".join(note for note in ("reduce" if loop.is_reduction else "", loop.binding, unroll) if note)

"""Undo splits and fuses: find the original loops' values, and the guards that an uneven split needs.

A root is a loop from before any split or fuse, and a leaf is a loop that the stage has after all of them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from kernelviz.ir.expr import Expr, op
from kernelviz.ir.extents import product
from kernelviz.ir.linear import row_major, unflatten
from kernelviz.schedule.plan import Fuse, Relation, Split


def root_values(
    relations: Sequence[Relation],
    leaves: Mapping[str, Expr],
    named: Callable[[str, Expr], Expr] = lambda _, value: value,
) -> tuple[dict[str, Expr], list[Expr]]:
    """Return every loop's value in terms of the leaves, and the conditions that keep each within its extent.

    `named(loop, value)` may return a variable for a value that is used twice.
    """
    values = dict(leaves)
    guards: list[Expr] = []
    guarded = _loops_to_guard(relations)
    for relation in reversed(relations):
        whole = relation.whole
        extents = tuple(part.extent for part in relation.parts)
        if isinstance(relation, Split):
            values[whole.name] = row_major(tuple(values[part.name] for part in relation.parts), extents)
            if whole.name in guarded:
                values[whole.name] = named(whole.name, values[whole.name])
                guards.append(op("<", values[whole.name], whole.extent))
        else:
            parts = unflatten(named(whole.name, values[whole.name]), extents)
            values.update(zip((part.name for part in relation.parts), parts, strict=True))
    return values, guards


def leaf_values(relations: Sequence[Relation], roots: Mapping[str, Expr]) -> dict[str, Expr]:
    """Return the value of each loop that comes from `roots`, in the iteration where those have these values."""
    values = dict(roots)
    for relation in relations:
        names = [part.name for part in relation.parts]
        extents = tuple(part.extent for part in relation.parts)
        if isinstance(relation, Split) and relation.whole.name in values:
            values.update(zip(names, unflatten(values[relation.whole.name], extents), strict=True))
        elif isinstance(relation, Fuse) and names[0] in values:
            values[relation.whole.name] = row_major(tuple(values[name] for name in names), extents)
    return values


def _loops_to_guard(relations: Sequence[Relation]) -> set[str]:
    """Return the loops that their split overshoots, unless the guard of an earlier split catches that."""
    guarded: set[str] = set()
    caught: set[str] = set()
    for relation in relations:
        whole = relation.whole.name
        outermost = relation.parts[0].name
        if isinstance(relation, Fuse):
            if outermost in caught:
                caught.add(whole)
            continue
        if whole not in caught and product(part.extent for part in relation.parts) != relation.whole.extent:
            guarded.add(whole)
        if whole in caught or whole in guarded:
            caught.add(outermost)
    return guarded

"""`tensorize`: a stage's three innermost loops become one warp's work on tensor cores."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from kernelviz.errors import ScheduleError, suggest
from kernelviz.hardware.fragments import INPUTS, Family, Multiplication, shapes_for
from kernelviz.ir.dtypes import FLOAT32, INT32
from kernelviz.ir.expr import Expr, Op, Reduce, Var, separate_reduction, substitute, variables
from kernelviz.ir.extents import is_constant
from kernelviz.schedule.outline import extent_text
from kernelviz.schedule.plan import Loop, Plan, Stage, reduce_loops, spatial_loops
from kernelviz.schedule.relations import root_values

LANE_AXIS = "threadIdx.x"
FAMILIES = ("mma", "wmma")


class WarpTile(NamedTuple):
    """The tensorized loops, by their roles in C[m, n] += A[m, k] * B[k, n], and the instruction that runs them."""

    m: Loop
    n: Loop
    k: Loop
    instruction: Multiplication
    is_b_first: bool  # whether the formula has B as its first factor


def instruction_family(instruction: object) -> Any:
    """Return "mma" or "wmma" for the instruction that a user named. Raise ScheduleError if it is unknown."""
    name = str(instruction).strip().lower().removesuffix(".sync")
    if name not in FAMILIES:
        raise ScheduleError(f"Unknown instruction {instruction!r}. {suggest(instruction, FAMILIES, 'instructions')}")
    return name


def is_tensorized(stage: Stage) -> bool:
    return any(loop.tensor_core for loop in stage.loops)


def is_matrix_product(stage: Stage) -> bool:
    """Return whether a stage has three loops or more, and sums products that tensor cores can compute."""
    try:
        factors_of(_reduction_of(stage), stage.name)
    except ScheduleError:
        return False
    return len(stage.loops) >= 3


def tensorize(plan: Plan, name: str, instruction: Family = "mma") -> Plan:
    stage, loop = plan.find(name)
    if is_tensorized(stage):
        raise ScheduleError(f"{stage.name} is already tensorized. Remove that step.")
    factors_of(_reduction_of(stage), stage.name)
    inside = stage.loops[stage.position(loop.name) :]
    if len(inside) != 3:
        raise ScheduleError(
            f"tensorize takes the third loop from the inside, but the loops from {name!r} inwards are "
            f"{', '.join(x.name for x in inside)}. Split and reorder until a warp's rows, columns and part of the sum "
            "are the three innermost, and name the first of them."
        )
    for inner in inside:
        if state := inner.state:
            raise ScheduleError(
                f"Cannot tensorize loop {inner.name!r}: it is {state}, but the instruction decides which lane does "
                "what. Remove that step."
            )
    stage = replace(stage, loops=(*stage.loops[:-3], *(replace(x, tensor_core=instruction) for x in inside)))
    plan = plan.with_stage(stage)
    check_surroundings(plan, stage)
    warp_tile(stage)
    return plan


def check_surroundings(plan: Plan, stage: Stage) -> None:
    """Raise ScheduleError if a binding or a cache conflicts with a stage's tensorized loops.

    Later steps can add those, so lowering checks again.
    """
    tile = [loop.name for loop in stage.loops if loop.tensor_core]
    if stage.attachment:
        raise ScheduleError(
            f"{stage.name} is computed inside another stage, so it cannot be tensorized: its results are spread over "
            "a warp's registers. Leave it at the root, or write what follows the sum into its own formula."
        )
    for loop in stage.loops:
        if loop.binding == LANE_AXIS:
            raise ScheduleError(
                f"Loop {loop.name!r} is bound to {LANE_AXIS}, but tensorize needs that axis for the 32 lanes of a "
                "warp. Bind the loops over warps to threadIdx.y and threadIdx.z."
            )
        if loop.binding and loop.is_reduction:
            raise ScheduleError(
                f"Reduce loop {loop.name!r} is bound to {loop.binding}, but warps cannot add up each other's "
                f"fragments. Leave it serial, or use rfactor({loop.name!r}) first and tensorize the partial sums."
            )
    if stage.write_back_at in tile:
        raise ScheduleError(
            f"The cache_write at {stage.write_back_at!r} is inside the tensorized loops. Leave it out: the "
            "accumulators are in registers already."
        )
    for inner in plan.attached_to(stage):
        if inner.attachment and inner.attachment.loop in tile:
            raise ScheduleError(
                f"{inner.name} is attached to {inner.attachment.loop!r}, one of the tensorized loops "
                f"{', '.join(tile)}. Attach it further out."
            )
        if inner.cache and inner.cache.scope != "shared":
            raise ScheduleError(
                f"{inner.name} is a {inner.cache.scope} copy, but tensorize fills the registers itself, with "
                'fragments. Leave it out, or use a "shared" copy.'
            )


def warp_tile(stage: Stage) -> WarpTile:
    """Return the roles of a stage's tensorized loops. Raise ScheduleError if no instruction fits them."""
    tile = stage.loops[-3:]
    spatial = spatial_loops(tile)
    if len(spatial) != 2:
        raise ScheduleError(
            f"The tensorized loops must be two spatial loops and one reduce loop, but "
            f"{', '.join(x.name for x in tile)} have {3 - len(spatial)} reduce loops. Use reorder."
        )
    loop_vars = {loop.name: Var(loop.name) for loop in stage.loops}
    roots, _ = root_values(stage.relations, loop_vars)
    values = {axis.var: roots[axis.var.name] for axis in stage.definition.all_axes}

    def changes(loop: Loop, expr: Expr) -> bool:
        return loop_vars[loop.name] in variables(substitute(expr, values))

    # A lane holds neighbours along n, so n is the loop that runs along the output's rows.
    m, n = sorted(spatial, key=lambda x: max(d for d, a in enumerate(stage.definition.axes) if changes(x, a.var)))
    factors = factors_of(_reduction_of(stage), stage.name)
    uses = [[loop for loop in (m, n) if changes(loop, factor)] for factor in factors]
    if uses not in ([[m], [n]], [[n], [m]]):
        first, second = (" and ".join(loop.name for loop in own) or "neither" for own in uses)
        raise ScheduleError(
            f"In a matrix product, one factor changes with {m.name} and the other with {n.name}. Here the first "
            f"changes with {first}, and the second with {second}. Reorder so that a loop over rows and a loop over "
            "columns are innermost, with any batch loop outside."
        )
    (k,) = reduce_loops(tile)
    return WarpTile(m, n, k, _instruction_for((m, n, k), INPUTS[factors[0].dtype.name]), uses[0] == [n])


def factors_of(reduction: Reduce, name: str) -> tuple[Expr, Expr]:
    """Return the two narrow factors of each term. Raise ScheduleError if tensor cores cannot sum such terms."""
    product = _before_widening(reduction.source)
    if reduction.combiner != "sum" or not (isinstance(product, Op) and product.name == "*"):
        raise ScheduleError(
            f"Tensor cores add up products of two values, as in kv.sum(A[i, k] * B[k, j], axis=k), and {name} does "
            "something else. Move any scaling or condition outside the sum, or into a factor."
        )
    a, b = map(_before_widening, product.args)
    if a.dtype is not b.dtype or a.dtype.name not in INPUTS:
        raise ScheduleError(
            f"Tensor cores multiply two values of one type out of {', '.join(INPUTS)}, but {name} multiplies "
            f"{a.dtype} by {b.dtype}. Give the placeholders such a dtype, or convert them with .astype()."
        )
    total = FLOAT32 if a.dtype.is_float else INT32
    if reduction.dtype is not total or (product.dtype is not total and not a.dtype.is_float):
        raise ScheduleError(
            f"Tensor cores multiply and add {a.dtype} in {total}, but {name} multiplies in {product.dtype} and adds "
            f'in {reduction.dtype}. Write each factor with .astype("{total}").'
        )
    return a, b


def _before_widening(expr: Expr) -> Expr:
    if isinstance(expr, Op) and expr.name == "cast":
        narrow = expr.args[0].dtype
        if narrow.is_float == expr.dtype.is_float and narrow.itemsize < expr.dtype.itemsize >= 4:
            return expr.args[0]
    return expr


def _reduction_of(stage: Stage) -> Reduce:
    if not stage.definition.reduction:
        raise ScheduleError(f"Cannot tensorize {stage.name}: it has no sum. Choose a loop of a matrix product.")
    return separate_reduction(stage.definition.body)[0]


def _instruction_for(loops: tuple[Loop, Loop, Loop], inputs: str) -> Multiplication:
    family = instruction_family(loops[0].tensor_core)
    for shape in shapes_for(family, inputs):
        misfits = [
            (x, size) for x, size in zip(loops, shape, strict=True) if not is_constant(x.extent) or x.extent % size
        ]
        if not misfits:
            return Multiplication.of(family, shape, inputs)
    loop, size = misfits[0]
    raise ScheduleError(
        f"Loop {loop.name!r} has {extent_text(loop.extent)} iterations, but {family} works on tiles of "
        f"{shape.m} × {shape.n} × {shape.k} (rows × columns × terms), so it needs a multiple of {size}. "
        "Split by such a factor; the tensor's own size can be anything."
    )

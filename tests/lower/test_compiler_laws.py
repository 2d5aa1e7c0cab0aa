"""Laws on generated inputs. Set KERNELVIZ_FUZZ=20 to run twenty times as many."""

import itertools
import os

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from strategies import DTYPES, expressions, schedules

import kernelviz as kv
from kernelviz.ir.bounds import Facts
from kernelviz.ir.expr import Const, Select, op
from kernelviz.ir.extents import new_axis
from kernelviz.ir.operations import evaluate
from kernelviz.ir.simplify import simplify

SCALE = int(os.environ.get("KERNELVIZ_FUZZ", "1"))
VARIABLES = [new_axis("a", 8).var, new_axis("b", 4).var, new_axis("c", 9, start=-4).var]
POINTS = dict(zip(VARIABLES, np.array(list(itertools.product(range(8), range(4), range(-4, 5)))).T, strict=True))


def rebuilt(schedule):
    scope = {}
    exec(schedule.to_python(), scope)
    return scope["schedule"]


def test_a_schedule_is_refused_or_equals_numpy():
    accepted = []

    @settings(max_examples=100 * SCALE)
    @given(schedules())
    def law(case):
        try:
            kernel = case.schedule().build()
        except (kv.ScheduleError, kv.LaunchError):
            accepted.append(False)
            return
        accepted.append(True)
        assert_array_equal(kernel.simulate(*case.arrays()).arrays["out"], case.reference(*case.arrays()))
        assert rebuilt(case.schedule()).build().source == kernel.source

    law()
    assert np.mean(accepted) > 0.7


# The 16-bit float headers are slow to compile, so they get fewer examples.
@settings(max_examples=80 * SCALE)
@given(expressions([dtype for dtype in DTYPES if not dtype.endswith("float16")]))
def test_an_expression_survives_to_python_and_passes_check(tensor):
    schedule = kv.Schedule(tensor).bind("j", "threadIdx.x").bind("i", "blockIdx.x")
    kernel = schedule.build()
    assert rebuilt(schedule).build().source == kernel.source
    assert kernel.check(blocks=range(3)).elements == 15


@settings(max_examples=8 * SCALE)
@given(expressions(["float16", "bfloat16", "float64", "int8"]))
def test_a_narrow_float_expression_survives_to_python_and_passes_check(tensor):
    schedule = kv.Schedule(tensor)
    assert rebuilt(schedule).build().source == schedule.build().source
    assert schedule.build().check(blocks=[0]).elements == 15


def comparisons(indices):
    return st.builds(op, st.sampled_from(["<", "<=", ">", ">=", "==", "!="]), indices, indices)


def larger(indices):
    return st.one_of(
        st.builds(op, st.sampled_from(["+", "-", "+", "*", "min", "max", "&", "|", "^"]), indices, indices),
        st.builds(op, st.sampled_from(["*", "//", "%"]), indices, st.sampled_from([2, 3, 4, 8, 12, 32, 1, -3])),
        st.builds(lambda a, n, b: op("+", op("*", a, n), b), indices, st.sampled_from([4, 8, -4]), indices),
        st.builds(op, st.sampled_from(["<<", ">>"]), indices, st.integers(0, 3)),
        st.builds(op, st.sampled_from(["neg", "abs", "~"]), indices),
        st.builds(Select, comparisons(indices), indices, indices),
    )


INDICES = st.recursive(st.sampled_from(VARIABLES) | st.integers(-9, 9).map(Const), larger, max_leaves=8)


@settings(max_examples=200 * SCALE)
@given(INDICES, comparisons(INDICES))
def test_simplify_keeps_values_and_bounds_hold_them(index, condition):
    everywhere = np.ones(8 * 4 * 9, bool)
    for facts, holds in (
        (Facts(), everywhere),
        (Facts().assuming(condition), everywhere & evaluate(condition, POINTS)),
    ):
        before, after = (
            np.broadcast_to(evaluate(e, POINTS), holds.shape)[holds] for e in (index, simplify(index, facts))
        )
        assert_array_equal(after, before)
        low, high = facts.bounds(index)
        assert ((low <= before) & (before <= high)).all()


def test_division_folds_away_when_ranges_allow():
    a, b, _ = VARIABLES
    flat = op("+", op("*", a, 4), b)
    assert simplify(op("//", flat, 4)) is a
    assert simplify(op("%", flat, 4)) is b
    assert simplify(op("+", op("*", op("//", a, 3), 3), op("%", a, 3))) is a

"""Both engines must report the same findings for a script's guards and loops, and only one for each bug."""

import numpy as np
import pytest

import kernelviz as kv

pytestmark = pytest.mark.parametrize("engine", ["ir", pytest.param("ptx", marks=pytest.mark.nvrtc)])


def kinds(script, engine, **arguments):
    return [finding.kind for finding in script.simulate(engine=engine, strict=False, **arguments).findings]


@pytest.mark.parametrize(("last", "found"), [(7, []), (8, ["out-of-bounds"] * 6)])
def test_only_the_side_that_is_needed_is_read(engine, last, found):
    row = kv.array((2, 8))

    @kv.script
    def guarded(A: row, B: row, C: row, D: row, E: row, F: row, Y: kv.array((32, 6), "int32")):
        for t in kv.thread_binding(32, "threadIdx.x"):
            Y[t, 0] = t <= last and A[0, t] > 0
            Y[t, 1] = t > last or B[0, t] > 0
            Y[t, 2] = not (t > last or C[0, t] > 0)
            Y[t, 3] = t <= last < D[0, t]
            Y[t, 4] = E[0, t] > 0 if t <= last else False
            column = 0
            while column <= last and F[0, column] < 2:
                column += 1
            Y[t, 5] = column

    assert kinds(guarded, engine, **dict.fromkeys("ABCDEF", np.ones((2, 8), "float32"))) == found


@pytest.mark.parametrize(("first", "found"), [(1, []), (0, ["division-by-zero"] * 2)])
def test_a_guard_prevents_a_division(engine, first, found):
    @kv.script
    def divide(Y: kv.array((32, 2), "int32"), n: int = 5):
        for t in kv.thread_binding(32, "threadIdx.x"):
            Y[t, 0] = n // t if t >= first else 0
            Y[t, 1] = t >= first and n % t == 0

    assert kinds(divide, engine) == found


@pytest.mark.parametrize(("has_barrier", "found"), [(True, []), (False, ["race"])])
def test_one_missing_barrier_is_one_finding(engine, has_barrier, found):
    @kv.script
    def exchange(Y: kv.array(64, "int32")):
        for t in kv.thread_binding(64, "threadIdx.x"):
            first, second = kv.shared(64, "int32"), kv.shared(64, "int32")
            first[t] = t
            second[t] = t
            if has_barrier:
                kv.syncthreads()
            Y[t] = first[63 - t]
            Y[t] += second[63 - t]

    assert kinds(exchange, engine) == found


@kv.device_function
def never_moves(Y, t, fault):
    k = 0
    while k < 300:
        Y[t] += 1
        k += 1 - fault


@kv.device_function
def halves_to_zero(Y, t, fault):
    distance = 16
    while distance >= 1 - fault:
        Y[t] += 1
        distance //= 2


@kv.device_function
def steps_over_its_end(Y, t, fault):
    k = 0
    while k != 8 - fault:
        k = (k + 2) % 10
    Y[t] = k


@kv.device_function
def skips_its_step(Y, t, fault):
    while Y[t] < 300:
        if t * fault > 3:
            continue
        Y[t] += 1


@pytest.mark.parametrize("loop", [never_moves, halves_to_zero, steps_over_its_end, skips_its_step])
@pytest.mark.parametrize(("fault", "found"), [(0, []), (1, ["step-limit"])])
def test_a_loop_that_cannot_end(engine, loop, fault, found):
    @kv.script
    def run(Y: kv.array(32, "int32"), fault: int):
        for t in kv.thread_binding(32, "threadIdx.x"):
            loop(Y, t, fault)

    assert kinds(run, engine, Y=np.zeros(32, "int32"), fault=fault) == found

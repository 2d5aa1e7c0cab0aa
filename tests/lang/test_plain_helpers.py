"""A plain helper that branches or loops on a kernel's values gets an error that suggests the decorator as the fix."""

import numpy as np
import pytest

import kernelviz as kv


def branch(x):
    if x > 2:
        return x
    return 0


def both(x):
    return 1 if x > 0 and x < 3 else 0


def either(x):
    return int(x < 1 or x > 2)


def counted_loop(x):
    total = 0
    for n in range(x):
        total += n
    return total


def halving(x):
    while x > 1:
        x //= 2
    return x


def script_calling(helper):
    @kv.script
    def apply(X: kv.array(4, "int32")):
        for t in kv.thread_binding(4, "threadIdx.x"):
            X[t] = helper(X[t])

    return apply


@pytest.mark.parametrize("helper", [branch, both, either, counted_loop, halving])
def test_the_advice_can_be_followed(helper):
    with pytest.raises(kv.AlgorithmError, match=r"put @kv\.device_function above"):
        script_calling(helper)
    trace = script_calling(kv.device_function(helper)).simulate(np.arange(4, dtype="int32"))
    assert trace.arrays["X"].tolist() == [helper(x) for x in range(4)]


@pytest.mark.parametrize("helper", [branch, counted_loop])
def test_a_compute_gets_other_advice(helper):
    X = kv.placeholder(4, "int32", name="X")
    with pytest.raises(kv.AlgorithmError, match=r"kv\.where|kv\.reduce_axis") as error:
        kv.compute(4, lambda i: helper(X[i]))
    assert "device_function" not in str(error.value)

"""A script's floats obey a GPU's rules, and have the same bits on both engines."""

import numpy as np
import pytest

import kernelviz as kv

engines = pytest.mark.parametrize("engine", ["ir", pytest.param("ptx", marks=pytest.mark.nvrtc)])


@engines
def test_zeros_and_nans(engine):
    @kv.script
    def rules(a: kv.array(4), b: kv.array(4), y: kv.array((3, 4)), h: kv.array(4, "float16")):
        for t in kv.thread_binding(4, "threadIdx.x"):
            y[0, t] = kv.minimum(a[t], b[t])
            y[1, t] = kv.maximum(a[t], b[t])
            y[2, t] = a[t] + b[t]
            h[t] = a[t].astype("float16")

    zero, minus_zero, one, nan = 0, 0x80000000, 0x3F800000, 0x7FFFFFFF
    a = np.uint32([zero, minus_zero, 0x7F800001, 0xFFC00123]).view(np.float32)
    b = np.uint32([minus_zero, zero, one, 0xFFC00123]).view(np.float32)
    arrays = rules.simulate(a=a, b=b, engine=engine).arrays
    assert arrays["y"].view(np.uint32).tolist() == [
        [minus_zero, minus_zero, one, nan],
        [zero, zero, one, nan],
        [zero, zero, nan, nan],
    ]
    assert arrays["h"].view(np.uint16).tolist() == [0, 0x8000, 0x7FFF, 0x7FFF]


@engines
def test_only_global_atomics_flush_subnormals(engine):
    @kv.script
    def add(x: kv.array(1), y: kv.array(2)):
        for _ in kv.thread_binding(1, "threadIdx.x"):
            total = kv.shared(1, "float32")
            total[0] = 0.0
            kv.atomic_add(total[0], x[0])
            kv.atomic_add(y[0], x[0])
            y[1] = total[0]

    x = np.float32([1e-40])
    assert add.simulate(x=x, engine=engine).arrays["y"].tolist() == [0, x[0]]

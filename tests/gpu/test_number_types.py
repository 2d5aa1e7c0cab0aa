"""Arrays of the types that CuPy lacks, to the GPU and back."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernelviz as kv


def reversed_copy(dtype):
    A = kv.placeholder(16, dtype, name="A")
    return kv.Schedule(kv.compute(16, lambda i: A[15 - i], name="B")).bind("i", "threadIdx.x").build()


@pytest.mark.parametrize("dtype", ["float8_e5m2", "float4_e2m1fn", "int4"])
def test_values_come_back_in_their_own_type(cupy, dtype):
    kernel, a, b = reversed_copy(dtype), np.arange(16, dtype="u1").view(dtype), np.zeros(16, dtype)
    assert_array_equal(kernel.run(a), a[::-1], strict=True)
    assert kernel.run(a, b) is b and b.tobytes() == a[::-1].tobytes()
    assert kernel.check().device


def test_packed_bytes_stay_on_the_gpu(cupy):
    result = reversed_copy("uint4").run(cupy.asarray(np.arange(8, dtype="u1")))
    assert_array_equal(result.get(), np.arange(8, dtype="u1")[::-1] << 4)

"""Each kernel of the corpus computes what NumPy does, from debug PTX, from optimised PTX and on a GPU."""

import numpy as np
import pytest
from corpus import CASES

import kernelviz as kv

pytestmark = pytest.mark.nvrtc

# For newer GPUs, these kernels compile to new instructions, or to new forms of old ones.
FOR_NEWER_TARGETS = [
    *("atomics_float", "bfloat16_axpy", "half_pairs", "half_scalar", "math_float", "matmul_registers"),
    *("reduce_tiles", "narrow_integers", "struct_particles", "atomic_ref", "pixels", "switch_cases"),
]


def assert_expected(case):
    for name, expected in case.expected.items():
        for field in expected.dtype.names or [...]:
            actual, wanted = case.arguments[name][field].ravel(), expected[field].ravel()
            if actual.dtype.kind in "iub":
                np.testing.assert_array_equal(actual, wanted, err_msg=name)
            else:
                np.testing.assert_allclose(actual.astype("f8"), wanted.astype("f8"), case.rtol, case.atol, err_msg=name)


def simulate_and_compare(name, optimize, **options):
    case = CASES[name]()
    kernel = kv.from_cuda(case.source, **{**case.launch, **options})
    assert kernel.simulate(args=case.arguments, optimize=optimize, strict=False).findings == []
    assert_expected(case)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_equals_numpy_with_no_findings(name, optimize):
    simulate_and_compare(name, optimize)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(("name", "device"), list(zip(FOR_NEWER_TARGETS, ["sm_90", "sm_120"] * 6, strict=True)))
def test_newer_targets(name, device, optimize):
    simulate_and_compare(name, optimize, device=device)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_a_gpu_gives_the_same(name):
    if (case := CASES[name]()).needs_a_newer_gpu:
        pytest.skip(f"needs {case.launch['device']} or newer")
    kv.from_cuda(case.source, **case.launch).run(args=case.arguments)
    assert_expected(case)

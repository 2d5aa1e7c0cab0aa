"""run, time and check. A test that takes `cupy` runs on the stand-in and on a real GPU."""

import dataclasses
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from small_kernels import DATA, SHAPE, gpu_name, scaled, two_stages

import kernelviz as kv
from kernelviz.errors import ArgumentError, WrongResultError
from kernelviz.program.scheduled import ScheduledProgram


class OnlyDLPack:
    """An array from another library."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture(params=["numpy", "cupy", "host dlpack", "device dlpack"])
def library(request, cupy):
    """How to make an array, pass it, and read it back."""
    wrap = OnlyDLPack if "dlpack" in request.param else lambda array: array
    if request.param in ("numpy", "host dlpack"):
        return np.array, wrap, np.array
    return cupy.asarray, wrap, lambda array: array.get()


def test_an_omitted_output_is_made_where_the_input_is(library):
    make, wrap, read = library
    result = scaled().run(wrap(make(DATA)))
    assert type(result) is type(make(DATA))
    assert_array_equal(read(result), 2 * DATA, strict=True)


def test_outputs_are_written_in_place(library):
    make, wrap, read = library
    a, b = make(DATA), make(np.zeros_like(DATA))
    scaled().run(B=wrap(b), A=wrap(a))
    assert_array_equal(read(b), 2 * DATA)
    assert_array_equal(read(a), DATA)


def test_transposed_views_in_and_out(library):
    make, wrap, read = library
    a, b = make(DATA.T.copy()), make(np.zeros(SHAPE[::-1], np.float32))
    scaled().run(wrap(a.T), wrap(b.T))
    assert_array_equal(read(b), 2 * DATA.T)


@pytest.mark.parametrize("part", [np.s_[:5, ::2], np.s_[2:7, 3:15], np.s_[5:0:-1, :12]])
def test_a_sliced_output_leaves_its_surroundings(library, part):
    make, wrap, read = library
    expected = np.full((8, 24), -1, np.float32)
    whole = make(expected)
    scaled().run(wrap(make(DATA)), wrap(whole[part]))
    expected[part] = 2 * DATA
    assert_array_equal(read(whole), expected)


def test_two_halves_of_one_array(library):
    make, wrap, read = library
    both = make(np.stack([DATA, DATA]))
    scaled().run(wrap(both[0]), wrap(both[1]))
    assert_array_equal(read(both), [DATA, 2 * DATA])


def test_bad_arrays_are_refused(library):
    make, wrap, _ = library
    kernel, good = scaled(), wrap(make(DATA))
    for arguments, message in [
        ((good, good, good), "takes 2 arguments .* got 3"),
        ((wrap(make(DATA.astype(np.float64))),), "A must have dtype float32, but has float64"),
        ((wrap(make(DATA.T)),), r"A must have shape \(5, 12\), but has \(12, 5\)"),
        ((good, good), "A and B share memory"),
        ((DATA.tolist(),), "A must be an array"),
    ]:
        for call in (kernel.run, kernel.time):
            with pytest.raises(ArgumentError, match=message):
                call(*arguments)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int8, np.int64])
def test_dtypes(cupy, dtype):
    result = scaled(dtype=np.dtype(dtype).name).run(DATA.astype(dtype))
    assert_array_equal(result, (2 * DATA).astype(dtype), strict=True)


def test_subnormals_are_kept(cupy):
    tiny = DATA * np.float32(1e-44)
    assert_array_equal(scaled().run(tiny), 2 * tiny)


def test_stages_run_in_order(cupy):
    assert_array_equal(two_stages().run(DATA), (DATA + 1).sum(axis=1))


def test_a_result_with_no_dimensions(library):
    make, wrap, read = library
    A, k = kv.placeholder((60,), "float32", name="A"), kv.reduce_axis(60, name="k")
    kernel = kv.Schedule(kv.compute((), lambda: kv.sum(A[k], axis=k), name="S")).bind("k", "threadIdx.x").build()
    assert_array_equal(read(kernel.run(wrap(make(DATA.ravel())))), DATA.sum(), strict=True)


def test_simulate_writes_to_gpu_arrays(cupy):
    b = cupy.zeros(SHAPE[::-1], np.float32)
    scaled().simulate(cupy.asarray(DATA), b.T)
    assert_array_equal(b.get(), 2 * DATA.T)


def test_time_works_on_copies_and_names_the_gpu(cupy, library):
    make, wrap, read = library
    b = make(np.zeros_like(DATA))
    timing = scaled().time(wrap(make(DATA)), wrap(b), warmup=1, repeat=7)
    assert not read(b).any()
    assert len(timing.times_ms) == 7
    assert 0 < min(timing.times_ms) <= timing.median_ms <= max(timing.times_ms)
    assert timing.device == gpu_name(cupy) and timing.device in repr(timing)


def test_check_runs_every_block_on_the_gpu(cupy):
    result = two_stages().check()
    assert (result.device, result.blocks, result.elements) == (gpu_name(cupy), 6, 5)


def test_check_catches_a_wrong_result(cupy, monkeypatch):
    other, cubin = scaled(by=3).call.program, ScheduledProgram.cubin
    monkeypatch.setattr(ScheduledProgram, "cubin", lambda _, arch: cubin(other, arch))
    with pytest.raises(WrongResultError, match="B differs from NumPy"):
        scaled().check()


@pytest.mark.parametrize("at_once", [7, 100])
def test_check_catches_elements_never_written(stand_in, monkeypatch, at_once):
    monkeypatch.setattr("kernelviz.check.comparison._COMPARED_AT_ONCE", at_once)
    assert scaled().check().elements == 60
    stand_in.tamper = lambda launch: dataclasses.replace(launch, grid=(1, 1, 1))
    with pytest.raises(WrongResultError, match="28 of 60"):
        scaled(by=0).check()


def test_an_unwritten_element_is_wrong_even_where_its_marker_is_expected(stand_in):
    A = kv.placeholder(64, "int32", name="A")
    schedule = kv.Schedule(kv.compute(64, lambda i: A[i] * 0 - 1, name="B")).split("i", 32)
    kernel = schedule.bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x").build()
    assert kernel.check()
    stand_in.tamper = lambda launch: dataclasses.replace(launch, grid=(1, 1, 1))
    with pytest.raises(WrongResultError, match=r"B\[32\], which was never written"):
        kernel.check()


def test_a_gpu_result_that_is_compared_in_part_says_so(stand_in, monkeypatch):
    monkeypatch.setattr("kernelviz.run.sampling.BUDGET", 1)
    assert scaled().check().elements < 60 and 'check("all")' in repr(scaled().check())
    assert scaled().check("all").elements == 60


def test_a_refused_launch_is_named_and_harmless(cupy, monkeypatch):
    kernel = scaled()
    too_wide = dataclasses.replace(kernel.launches[0], block=(2048, 1, 1))
    with monkeypatch.context() as patch:
        patch.setattr(ScheduledProgram, "launches", lambda *_: (too_wide,))
        for call in (kernel.run, kernel.time):
            with pytest.raises(kv.LaunchError, match=r"B_kernel<<<.*2048.* failed on .*INVALID_VALUE"):
                call(DATA)
    assert_array_equal(scaled(by=3).run(DATA), 3 * DATA)


def test_a_kernel_is_loaded_once(stand_in):
    kernel = scaled()
    kernel.run(), kernel.check(), kernel.time(warmup=0, repeat=1)
    assert stand_in.modules_loaded == 1


def test_a_fault_names_its_launch_and_stays(stand_in):
    stand_in.tamper = lambda launch: dataclasses.replace(launch, block=(64, 1, 1))
    with pytest.raises(kv.KernelFault, match=r"B_kernel<<<.* faulted on the GPU.*restarted"):
        two_stages().run(DATA)
    assert len(stand_in.launched) == 1
    stand_in.tamper = lambda launch: launch
    with pytest.raises(kv.KernelFault, match="An earlier kernel faulted.*restarted"):
        scaled().run(DATA)


def test_running_out_of_memory(stand_in):
    stand_in.free_bytes = 100
    with pytest.raises(kv.LaunchError, match="Copying the arguments failed.*240 bytes"):
        scaled().run(DATA)


@pytest.mark.parametrize("reason", ["CuPy is not available", "InsufficientDriver"])
def test_with_no_gpu_only_check_works(stand_in, monkeypatch, reason):
    stand_in.has_driver = False
    if "CuPy" in reason:
        monkeypatch.setitem(sys.modules, "cupy", None)
    kernel = scaled()
    for call in (kernel.run, kernel.time):
        with pytest.raises(kv.NoGPUError, match=reason):
            call(DATA)
    assert not kv.has_gpu()
    assert kernel.check().device is None


def test_the_stand_in_ignores_strides_as_cupy_does(cupy, tmp_path):
    arch = "sm_{major}{minor}".format_map(cupy.cuda.runtime.getDeviceProperties(0))
    cubin, (symbol,) = scaled().call.program.cubin(arch)
    (tmp_path / "k.cubin").write_bytes(cubin)
    a, b = cupy.asarray(DATA.T.copy()), cupy.zeros(SHAPE, np.float32)
    cupy.RawModule(path=str(tmp_path / "k.cubin")).get_function(symbol)((2,), (32,), (a.T, b))
    assert_array_equal(b.get().ravel(), 2 * DATA.T.ravel())

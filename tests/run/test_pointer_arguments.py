"""Arguments for pointers other than plain NumPy arrays: None, complex arrays, DLPack tensors and read-only arrays."""

import ctypes
import gc
import pickle
import weakref

import cupy_stand_in
import ml_dtypes
import numpy as np
import pytest

import kernelviz as kv

pytestmark = pytest.mark.nvrtc
X = np.arange(1, 9, dtype=np.float32)


@pytest.fixture(params=["simulate", "run"])
def call(request, monkeypatch):
    """A function that calls a kernel on the simulator, or on the stand-in for a GPU."""
    if request.param == "run":
        cupy_stand_in.install(monkeypatch)
    return lambda kernel, *args: getattr(kernel, request.param)(*args)


def kernel(parameters, body, head=""):
    return kv.from_cuda(f"{head}\n__global__ void k({parameters}) {{ int i = threadIdx.x; {body} }}", grid=1, block=8)


def shift():
    return kernel("const float* bias, const float* x, float* y", "y[i] = x[i] + (bias ? bias[i] : 100);")


def test_none_is_a_null_pointer(call):
    y = X * 0
    call(shift().with_args(X), None, X, y)
    assert np.array_equal(y, X + 100)
    optional = kernel("Out out", "out.y[i] = !out.mask;", "struct Out { float* y; int* mask; };")
    call(optional, {"y": y, "mask": None})
    assert list(y) == [1] * 8


def test_a_null_pointer_stays_none_for_a_reference_in_a_file_and_on_a_worker(tmp_path):
    unbiased = shift().with_args(None, X, X * 0)
    assert unbiased.with_args(reference=lambda bias, x: x + (100 if bias is None else bias)).check().status == "ok"
    unbiased.save(tmp_path / "k.cu")
    assert np.array_equal(kv.load(tmp_path / "k.cu").simulate(x=X, y=X * 0).arrays["y"], X + 100)
    assert pickle.loads(pickle.dumps(unbiased.call.arguments["bias"])).item() is None


@pytest.mark.parametrize("body", ["y[i] = p[i];", "p[i + 1000] = 1;", "atomicAdd(p, 1.0f);"])
def test_using_a_null_pointer_is_a_finding(body):
    (finding,) = kernel("float* p, float* y", body).simulate(None, X * 0, strict=False).findings
    assert finding.kind == "out-of-bounds" and "null" in finding.message


def test_none_leaves_out_an_array_whose_shape_is_known():
    A = kv.placeholder(8, name="A")
    doubling = kv.Schedule(kv.compute(8, lambda i: A[i] * 2, name="B")).build()
    assert np.array_equal(doubling.simulate(X, None).arrays["B"], 2 * X)


@pytest.mark.parametrize(
    ("pair", "dtype"),
    [("float2", "c8"), ("double2", "c16"), ("cuComplex", "c8"), ("cuDoubleComplex", "c16"), ("Mine", "c8")],
)
def test_complex_arrays_for_pointers_to_pairs(call, pair, dtype):
    head = "#include <cuComplex.h>\nstruct Mine { float x, y; };"
    rotate = kernel(f"const {pair}* z, {pair}* w", "w[i].x = -z[i].y; w[i].y = z[i].x;", head)
    z = (X + 1j / X).astype(dtype)
    wide = np.zeros(16, dtype)
    call(rotate, z, wide[::2])
    assert np.array_equal(wide[::2], 1j * z) and not wide[1::2].any()


def test_a_complex_array_stays_complex_in_a_trace_and_a_check():
    conjugate = kernel("float2* z", "z[i].y = -z[i].y;").with_args((X + 2j).astype("c8"))
    assert np.array_equal(conjugate.simulate().arrays["z"], X - 2j)
    assert conjugate.with_args(reference=lambda z: z.conj()).check().status == "ok"
    with pytest.raises(kv.WrongResultError):
        conjugate.with_args(reference=lambda z: z).check()


@pytest.mark.parametrize(
    ("pointer", "dtype", "advice"),
    [
        ("float*", "c8", "use .view('float32')."),
        ("float4*", "c16", "use .astype('complex64').view('float32')."),
        ("float2*", "c16", "use .astype('complex64')."),
        ("int2*", "c8", ".real or .imag"),
    ],
)
def test_advice_for_a_complex_array_keeps_both_parts(pointer, dtype, advice):
    with pytest.raises(kv.ArgumentError) as raised:
        kernel(f"{pointer} z", "z[0] = z[1];").simulate(np.ones(8, dtype))
    assert advice in str(raised.value)


def test_a_read_only_array_for_a_pointer_that_is_only_read(call):
    y = X * 0
    constant = np.broadcast_to(np.float32(3), 16)
    call(kernel("float* a, float* b, float* y", "y[i] = a[i] + b[i];"), constant[:8], constant[4:], y)
    assert list(y) == [6] * 8


def test_writing_to_a_read_only_array_changes_no_array(call):
    y = X * 0
    constant = np.frombuffer(X.tobytes(), np.float32)
    with pytest.raises(kv.ArgumentError, match="writes to a, but that array is read-only"):
        call(kernel("float* y, float* a", "y[i] = 1; a[i] = 0;"), y, constant)
    assert not y.any() and np.array_equal(constant, X)


class Tensor:
    """An array that is available only through DLPack, with any type code, as a PyTorch tensor is."""

    def __init__(self, array, code=None, is_versioned=True):
        self._array = array if code is None else array.view(f"u{array.itemsize}")
        self._code = code
        self._is_versioned = is_versioned

    def __dlpack_device__(self):
        return (1, 0)

    def __dlpack__(self, **options):
        if options and not self._is_versioned:
            raise TypeError("unexpected keyword")
        capsule = self._array.__dlpack__(**options)
        name, offset_of_code = (b"dltensor_versioned", 52) if options else (b"dltensor", 20)
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
        if self._code is not None:
            ctypes.c_uint8.from_address(address + offset_of_code).value = self._code
        return capsule


@pytest.mark.parametrize("is_versioned", [True, False])
@pytest.mark.parametrize(
    ("dtype", "code"), [("bfloat16", 4), ("float8_e4m3fn", 10), ("float8_e5m2", 12), ("float32", None)]
)
def test_dlpack_tensors_are_read_and_written_in_place(call, dtype, code, is_versioned):
    A = kv.placeholder((2, 4), dtype, name="A")
    doubling = kv.Schedule(kv.compute((2, 4), lambda i, j: (A[i, j].astype("float32") * 2).astype(dtype))).build()
    x, y = X.reshape(4, 2).astype(getattr(ml_dtypes, dtype, dtype)), np.zeros((4, 2), getattr(ml_dtypes, dtype, dtype))
    call(doubling, Tensor(x.T, code, is_versioned), Tensor(y.T, code, is_versioned))
    assert np.array_equal(y.astype(np.float32).ravel(), 2 * X)


def test_a_dlpack_tensor_may_be_read_only_or_given_twice_and_is_released():
    add = kernel("float* x, float* y", "y[i] += x[i];")
    x = X.copy()
    add.simulate(Tensor(x), Tensor(x))
    assert np.array_equal(x, 2 * X)
    x.flags.writeable = False
    with pytest.raises(kv.ArgumentError, match="read-only"):
        add.simulate(X, Tensor(x))
    with pytest.raises(kv.ArgumentError, match="type code 3"):
        add.simulate(Tensor(X, code=3), X * 0)
    watched = weakref.ref(x)
    del x
    gc.collect()
    assert watched() is None

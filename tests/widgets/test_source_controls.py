"""The controls of CUDA source."""

import threading

import numpy as np
import pytest
from view_helpers import click, listing, messages, panels, settled, shown_code

import kernelviz as kv
from kernelviz.cuda.compile import nvrtc

pytestmark = pytest.mark.nvrtc

SCALE = """#define THREADS 32  // #define THREADS 1
constexpr int SHIFT = 0;
template <class T, int STRIDE> __global__ void scale(const T* x, T* y, int n, float by, bool is_on) {
  // [thread_extent] blockIdx.x = (n + THREADS - 1) / THREADS
  // [thread_extent] threadIdx.x = THREADS
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (is_on && i < n) y[i] = by * x[i * STRIDE + SHIFT + OFFSET] SIGN 1;
}
"""
X = np.arange(1024, dtype=np.float32)


def scale():
    kernel = kv.from_cuda(SCALE, name="scale<float, 1>", defines={"OFFSET": 0, "SIGN": "+"})
    return kernel.with_args(X, np.zeros(100, np.float32), 100, 2.0, True, reference=lambda x, by: by * x[:100] + 1)


def margin(explorer):
    return listing(settled(explorer))["margins"][7][0].text


def test_the_controls_are_the_launch_the_scalars_the_defines_and_the_template_integers(explore):
    kernel = scale()
    explorer = explore(kernel)
    launch = [f"{what}Dim.{axis}" for what in ("grid", "block") for axis in "xyz"]
    assert {name: control.value for name, control in explorer.controls.items()} == {
        **dict(zip(launch, (4, 1, 1, 32, 1, 1), strict=True)),
        **{"n": 100, "by": 2.0, "is_on": True, "STRIDE": 1, "OFFSET": 0, "SIGN": "+", "THREADS": 32, "SHIFT": 0},  # noqa: PIE800
        "device": "any",
    }
    assert explorer.kernel is kernel


def test_each_kind_of_control_changes_the_kernel(explore):
    explorer = explore(scale())
    assert margin(explorer) == "x: 4 sectors"
    for name, value in {"STRIDE": 8, "OFFSET": 3, "SHIFT": 2, "SIGN": "-", "by": 3.0, "n": 90}.items():
        explorer.controls[name].value = value
    assert (explorer.error, margin(explorer)) == (None, "x: 32 sectors")
    assert explorer.kernel.launches[0].name == "scale<float, 8>"
    assert shown_code(explorer) == SCALE.replace("SHIFT = 0", "SHIFT = 2")
    assert list(explorer.kernel.simulate().arrays["y"]) == [*(3 * X[5::8][:90] - 1), *[0] * 10]
    explorer.reset()
    explorer.controls["by"].value = 5.0
    assert explorer.kernel.check().status == "ok"  # the reference came along


def test_the_launch_follows_the_other_controls_until_it_is_set(explore):
    explorer = explore(scale())
    explorer.controls["THREADS"].value = 64
    assert listing(explorer)["changed"] == [1] and "#define THREADS 64  // #define THREADS 1" in shown_code(explorer)
    assert [explorer.controls[name].value for name in ("gridDim.x", "blockDim.x")] == [2, 64]
    explorer.controls["gridDim.y"].value = 3
    explorer.controls["THREADS"].value = 16
    assert (explorer.kernel.grid, explorer.kernel.block) == ((2, 3, 1), (16, 1, 1))
    explorer.undo()
    explorer.undo()
    assert (explorer.kernel.grid, explorer.controls["gridDim.y"].value) == ((2, 1, 1), 1)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("blockDim.x", 2000, "limit of 1024"),
        ("gridDim.y", 0, "at least 1"),
        ("SIGN", "@", "does not compile"),
        ("n", 2**40, "int32"),
    ],
)
def test_a_bad_value_is_explained_and_undone(explore, name, value, message):
    explorer = explore(scale())
    kernel = explorer.kernel
    explorer.controls[name].value = value
    assert message in explorer.error and explorer.kernel is kernel
    explorer.undo()
    assert explorer.error is None


def test_a_scalar_that_overruns_the_arrays_is_a_finding(explore):
    explorer = explore(scale())
    explorer.controls["n"].value = 128
    explorer.select(block=-1)
    assert [finding.kind for finding in settled(explorer).findings] == ["out-of-bounds"]


def test_each_of_several_launches_has_its_own_shape_and_shared_bytes(explore, tmp_path):
    source = """__global__ void first(int* y) {
      // [thread_extent] threadIdx.x = 8
      extern __shared__ int staged[];
      staged[threadIdx.x] = 1;
      y[threadIdx.x] = staged[threadIdx.x];
    }
    __global__ void second(int* y) {
      // [thread_extent] threadIdx.x = 4
      y[threadIdx.x] += 1;
    }"""
    explorer = settled(explore(kv.from_cuda(source).with_args(y=np.zeros(32, np.int32))))
    assert explorer.findings
    explorer.controls["first shared bytes"].value = 32
    explorer.controls["second blockDim.x"].value = 2
    assert not settled(explorer).findings
    explorer.kernel.save(tmp_path / "k.cu")
    assert [(x.block[0], x.shared_bytes) for x in kv.load(tmp_path / "k.cu").launches] == [(8, 32), (2, 0)]


def test_a_saved_size_is_a_control(explore, tmp_path):
    kv.examples.vector_add(kv.size("n")).build().save(tmp_path / "add.cu")
    explorer = explore(kv.load(tmp_path / "add.cu"))
    explorer.controls["n"].value = 600
    click(explorer, "block 2")
    assert panels(settled(explorer))["C, written"]["caption"] == "the block writes 88 elements"


def test_with_no_nvrtc_the_launch_still_follows(explore, no_nvrtc):
    explorer = explore(kv.from_cuda(SCALE.replace("(n + THREADS - 1)", "128"), name="scale<float, 1>"))
    explorer.controls["THREADS"].value = 64
    assert (explorer.error, explorer.kernel.grid, explorer.kernel.block) == (None, (2, 1, 1), (64, 1, 1))


def test_the_device_lifts_the_limit_on_shared_bytes(explore):
    source = "__global__ void f(float by, unsigned long long seed) { extern __shared__ int s[]; s[threadIdx.x] = by; }"
    explorer = explore(kv.from_cuda(source, grid=1, block=32, shared_bytes=128).with_args(0.1, 2**64 - 1))
    assert explorer.controls["by"].value == 0.1 and "seed" not in explorer.controls
    explorer.controls["shared bytes"].value = 65_536
    assert "49,152" in explorer.error
    explorer.controls["device"].value = "H100"
    assert (explorer.error, explorer.kernel.launches[0].shared_bytes) == (None, 65_536)


@pytest.fixture
def held_compiler(monkeypatch):
    """A function that blocks NVRTC in background threads. It returns the releasing event, and NVRTC's callers."""
    release, callers, compile_cuda = threading.Event(), [], nvrtc.compile_cuda

    def held(*args):
        callers.append(threading.current_thread())
        assert threading.current_thread() is threading.main_thread() or release.wait(30)
        return compile_cuda(*args)

    def hold():
        monkeypatch.setattr(nvrtc, "compile_cuda", held)
        return release, callers

    yield hold
    release.set()


@pytest.mark.parametrize("name", ["THREADS", "STRIDE", "OFFSET"])
def test_the_code_and_the_grid_do_not_wait_for_the_compiler(explore, held_compiler, name):
    explorer = explore(scale())
    explorer.controls["n"].value = 96
    explorer.wait()
    release, callers = held_compiler()
    explorer.controls[name].value = 8
    threads = 8 if name == "THREADS" else 32
    assert f"#define THREADS {threads} " in shown_code(explorer) and messages(explorer) == ["Compiling…"]
    assert panels(explorer)["Grid"]["caption"] == f"{96 // threads} blocks"
    assert threading.main_thread() not in callers
    release.set()
    assert margin(explorer) == {"THREADS": "x: 1 sector", "STRIDE": "x: 32 sectors", "OFFSET": "x: 4 sectors"}[name]
    assert listing(explorer)["changed"] == ([1] if name == "THREADS" else [])


def test_a_late_compile_never_replaces_a_newer_one(explore, held_compiler):
    explorer = settled(explore(scale()))
    release, _ = held_compiler()
    explorer.controls["THREADS"].value = 8
    explorer.controls["THREADS"].value = 16
    assert explorer.kernel.block == (16, 1, 1)  # reading it compiles at once
    release.set()
    assert settled(explorer).kernel.block == (16, 1, 1) and "#define THREADS 16 " in shown_code(explorer)


def test_an_error_from_the_background_brings_back_the_last_kernel(explore):
    explorer = explore(kv.from_cuda("#define N 4\n__global__ void f() { __shared__ int s[N]; }", grid=1, block=1))
    explorer.controls["N"].value = -1
    assert "does not compile" in messages(settled(explorer))[0] and shown_code(explorer).startswith("#define N 4")

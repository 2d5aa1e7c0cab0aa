"""Registers, constant memory and local memory past what a GPU has."""

import cupy_stand_in
import numpy as np
import pytest
from register_hungry import HEAVY

import kernelviz as kv
from kernelviz.gpu import launcher
from kernelviz.program.compiled import CompiledCode

pytestmark = pytest.mark.nvrtc


def many_registers(source=HEAVY, block=1024, device="RTX 4090"):
    kernel = kv.from_cuda(source, grid=1, block=block, device=device)
    return kernel.with_args(np.zeros(90, np.float32), reference=lambda x: x)


def simulate(source):
    y = np.zeros(4, np.int32)
    kv.from_cuda(source, name="k", grid=1, block=1).simulate(y)
    return y[0]


@pytest.mark.parametrize("action", ["simulate", "check", "run"])
def test_too_many_registers_for_the_block(action):
    with pytest.raises(kv.LaunchError, match=r"registers a thread on RTX 4090.* can have only 64"):
        getattr(many_registers(), action)()


def test_both_remedies_for_too_many_registers_work():
    assert many_registers().resources().occupancy.blocks_per_sm == 0
    with pytest.raises(kv.LaunchError) as refusal:
        many_registers().simulate()
    threads = int(str(refusal.value).partition("at most ")[2].split()[0])
    assert not many_registers(block=threads).simulate().findings
    with pytest.raises(kv.LaunchError, match="registers"):
        many_registers(block=threads + 1).simulate()
    assert not many_registers(HEAVY.replace("void", "void __launch_bounds__(1024)")).simulate().findings


@pytest.mark.parametrize("options", [{"block": 256}, {"device": None}], ids=str)
def test_registers_are_not_counted_where_they_cannot_matter(monkeypatch, options):
    monkeypatch.delattr(CompiledCode, "usage")
    assert not many_registers(**options).simulate().findings


@pytest.mark.parametrize("device", ["GTX 1080", "P100", "sm_52", "sm_87", "sm_101", "sm_121"])
def test_a_device_simulates_whether_or_not_nvrtc_has_machine_code_for_it(device):
    x = np.zeros(512, np.int32)
    kv.from_cuda("__global__ void k(int* x) { x[threadIdx.x] = 1; }", grid=1, block=512, device=device).simulate(x)
    assert x.all()


def test_the_drivers_refusal_names_registers(monkeypatch):
    def refuse(*_):
        raise cupy_stand_in.CUDADriverError(701, "too many resources requested for launch")

    cupy_stand_in.install(monkeypatch)
    monkeypatch.setattr(launcher, "_launch", refuse)
    with pytest.raises(kv.LaunchError, match="more registers than the GPU has"):
        many_registers(device=None).run()


def test_constant_memory_is_counted_for_the_whole_file():
    kernel = "__global__ void k(int* y) { y[0] = a[y[1]] + 1; }"
    assert simulate(f"__constant__ int a[16384]; {kernel}") == 1
    with pytest.raises(kv.LaunchError, match=r"65,540 bytes of constant memory \(a: 65,536, unused: 4\)"):
        simulate(f"__constant__ int a[16384], unused; {kernel}")
    assert simulate(f"__device__ int a[20000]; {kernel}") == 1


def test_local_memory_adds_up_along_a_chain_of_calls():
    def function(name, inner="1"):
        body = f"int a[80000]; a[y[1]] = {inner}; return a[y[2]];"
        return f"__device__ __noinline__ int {name}(int* y) {{ {body} }}"

    assert simulate(function("f") + function("g") + "__global__ void k(int* y) { y[0] = f(y) + g(y); }") == 2
    with pytest.raises(kv.LaunchError, match="640,000 bytes of local memory"):
        simulate(function("f") + function("g", "f(y)") + "__global__ void k(int* y) { y[0] = g(y); }")


def test_a_local_array_that_the_optimiser_removes_is_no_fault():
    assert simulate("__global__ void k(int* y) { int a[140000]; a[0] = 7; y[0] = a[0]; }") == 7


def test_a_rewritten_schedule_is_held_to_the_same_limits():
    kernel = kv.examples.vector_add(100).build().rewrite_source(lambda text: "__constant__ int c[20000];\n" + text)
    with pytest.raises(kv.LaunchError, match="constant memory"):
        kernel.simulate()


def test_a_scripts_local_arrays_add_up():
    @kv.device_function
    def lookup(i):
        inner = kv.local(80_000, "int32")
        inner[i] = 1
        return inner[i]

    with pytest.raises(kv.LaunchError, match="640,000 bytes of local memory"):

        @kv.script
        def both(y: kv.array(1, "int32")):
            for t in kv.thread_binding(1, "threadIdx.x"):
                outer = kv.local(80_000, "int32")
                outer[t] = lookup(t)
                y[t] = outer[t]


def test_a_schedules_local_arrays_add_up():
    A, B = kv.placeholder(80_000, name="A"), kv.placeholder(80_000, name="B")
    k = kv.reduce_axis(80_000, name="k")
    schedule = kv.Schedule(kv.compute(1, lambda i: kv.sum(A[k] * B[k], axis=k), name="C")).bind("i", "threadIdx.x")
    one = schedule.cache_read(A, "local", at="i")
    one.build()
    with pytest.raises(kv.LaunchError, match="640,000 bytes of local memory"):
        one.cache_read(B, "local", at="i").build()

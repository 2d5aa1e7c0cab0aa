"""Threads that wait for each other behave alike on both engines, because one scheduler runs them."""

import numpy as np
import pytest

import kernelviz as kv

ENGINES = pytest.mark.parametrize("engine", ["ir", pytest.param("ptx", marks=pytest.mark.nvrtc)])
LANES = np.arange(32)


def clean_run(kernel, engine, *args):
    trace = kernel.simulate(*args, engine=engine, strict=False)
    assert trace.findings == []
    return trace.arrays


def kinds(kernel, engine):
    return [finding.kind for finding in kernel.simulate(engine=engine, strict=False).findings]


@ENGINES
def test_shuffles_in_both_arms_of_a_branch_pair_up(engine):
    @kv.script
    def swap(X: kv.array(32), Y: kv.array(32)):
        for t in kv.thread_binding(32, "threadIdx.x"):
            if t < 16:
                Y[t] = kv.shfl_xor(X[t], 16)
            else:
                Y[t] = -kv.shfl_xor(X[t] + 100, 16)

    expected = [*range(116, 132), *range(0, -16, -1)]
    assert clean_run(swap, engine, LANES.astype("float32"))["Y"].tolist() == expected


@ENGINES
def test_a_shuffle_passes_bits_between_two_types(engine):
    @kv.script
    def swap(Y: kv.array(32, "int32"), Z: kv.array(32)):
        for t in kv.thread_binding(32, "threadIdx.x"):
            if t < 16:
                Y[t] = kv.shfl_xor(kv.const(0x40000000, "int32"), 16)
            else:
                Z[t] = kv.shfl_xor(kv.const(1, "float32"), 16)

    arrays = clean_run(swap, engine)
    assert (arrays["Y"][0], arrays["Z"][16]) == (0x3F800000, 2.0)


@kv.device_function
def neighbour_plus(value, extra):
    kept = kv.local(1, "int32")
    kept[0] = extra
    received = kv.shfl_xor(value, 1)
    return received + kept[0]


@ENGINES
def test_two_calls_of_one_function_keep_their_own_variables(engine):
    @kv.script
    def odd_and_even(Y: kv.array(32, "int32")):
        for t in kv.thread_binding(32, "threadIdx.x"):
            if t % 2:
                Y[t] = neighbour_plus(t, 1000)
            else:
                Y[t] = neighbour_plus(-t, 2000)

    assert clean_run(odd_and_even, engine)["Y"].tolist() == [1001 - t if t % 2 else 2001 + t for t in LANES]


@ENGINES
def test_lanes_in_different_iterations_pair_up(engine):
    @kv.script
    def staggered(Y: kv.array(32, "int32")):
        for t in kv.thread_binding(32, "threadIdx.x"):
            for i in range(2):
                mine = 100 * i + t
                if i == t % 2:
                    Y[t] = mine * 1000 + kv.shfl_xor(mine, 1)

    mine = 100 * (LANES % 2) + LANES
    assert clean_run(staggered, engine)["Y"].tolist() == (mine * 1000 + mine[LANES ^ 1]).tolist()


@ENGINES
def test_votes_in_both_arms_of_a_branch_pair_up(engine):
    @kv.script
    def vote(Y: kv.array(32, "uint32")):
        for t in kv.thread_binding(32, "threadIdx.x"):
            if t < 8:
                Y[t] = kv.ballot(t == 1)
            else:
                Y[t] = kv.ballot(t == 9)

    assert clean_run(vote, engine)["Y"].tolist() == [2**1 + 2**9] * 32


@ENGINES
@pytest.mark.parametrize(("distance", "found"), [(1, []), (16, ["shuffle"])])
def test_lanes_that_exit_are_not_waited_for_but_cannot_be_read(engine, distance, found):
    @kv.script
    def half(Y: kv.array(32, "int32")):
        for t in kv.thread_binding(32, "threadIdx.x"):
            if t < 16:
                Y[t] = kv.shfl_xor(t, distance)

    assert kinds(half, engine) == found


@ENGINES
def test_lanes_that_wait_at_a_barrier_never_make_the_shuffle(engine):
    @kv.script
    def deadlock(Y: kv.array(32, "int32")):
        for t in kv.thread_binding(32, "threadIdx.x"):
            if t < 16:
                Y[t] = kv.shfl_xor(t, 1)
            kv.syncthreads()

    assert kinds(deadlock, engine) == ["shuffle"]


@ENGINES
def test_a_barrier_in_each_arm_is_one_finding_that_names_both(engine):
    @kv.script
    def two_barriers(Y: kv.array(64, "int32")):
        for t in kv.thread_binding(64, "threadIdx.x"):
            if t < 32:
                Y[t] = 1
                kv.syncthreads()
            else:
                kv.syncthreads()
                Y[t] = 2

    (finding,) = two_barriers.simulate(engine=engine, strict=False).findings
    lines = two_barriers.source.split("\n")
    assert finding.kind == "divergent-barrier" and finding.line != finding.other_line
    assert all("__syncthreads" in lines[line - 1] for line in (finding.line, finding.other_line))


def hand_off(waiter, signaller):
    @kv.script
    def kernel(flag: kv.array(1, "int32"), data: kv.array(1, "int32"), Y: kv.array(1, "int32")):
        for t in kv.thread_binding(64, "threadIdx.x"):
            if t == waiter:
                while kv.atomic_add(flag[0], 0) == 0:
                    pass
                Y[0] = data[0]
            elif t == signaller:
                data[0] = 42
                kv.threadfence()
                kv.atomic_exch(flag[0], 1)

    return kernel


@ENGINES
@pytest.mark.parametrize(("waiter", "signaller"), [(0, 32), (32, 0), (0, 1)])
def test_a_thread_can_wait_for_the_flag_of_another_branch(engine, waiter, signaller):
    assert clean_run(hand_off(waiter, signaller), engine)["Y"][0] == 42


def test_waiting_for_a_flag_needs_no_nvrtc(no_nvrtc):
    assert clean_run(hand_off(0, 32), None)["Y"][0] == 42


@ENGINES
def test_a_flag_that_no_thread_raises_is_an_endless_loop(engine):
    assert kinds(hand_off(0, 64), engine) == ["step-limit"]


@ENGINES
def test_threads_that_leave_a_lock_one_by_one_keep_their_values_at_a_barrier(engine):
    @kv.script
    def tickets(lock: kv.array(1, "int32"), count: kv.array(1, "int32"), Y: kv.array(8, "int32")):
        for t in kv.thread_binding(8, "threadIdx.x"):
            while kv.atomic_cas(lock[0], 0, 1) != 0:
                pass
            kv.threadfence()
            ticket = count[0]
            count[0] = ticket + 1
            kv.threadfence()
            kv.atomic_exch(lock[0], 0)
            doubled = 2 * ticket
            kv.syncthreads()
            Y[t] = doubled

    arrays = clean_run(tickets, engine, np.zeros(1, "int32"), np.zeros(1, "int32"))
    assert sorted(arrays["Y"]) == list(range(0, 16, 2))


@pytest.mark.nvrtc
def test_registers_set_just_before_a_barrier_survive_waiting_there():
    source = """
    __global__ void tickets(int* lock, int* count, int* out) {
      while (atomicCAS(lock, 0, 1)) {}
      __threadfence();
      int ticket = (*count)++;
      __threadfence();
      atomicExch(lock, 0);
      int doubled = 2 * ticket;
      __syncthreads();
      out[threadIdx.x] = doubled;
    }"""
    out = np.zeros(8, "int32")
    kv.from_cuda(source, grid=1, block=8).simulate(np.zeros(1, "int32"), np.zeros(1, "int32"), out)
    assert sorted(out) == list(range(0, 16, 2))


@ENGINES
def test_the_blocks_of_a_cluster_may_wait_at_different_statements(engine):
    @kv.script
    def meet(X: kv.array(1, "int32"), Y: kv.array(1, "int32")):
        for block in kv.thread_binding(2, "blockIdx.x"):
            kv.cluster(2)
            if block == 0:
                kv.cluster_sync()
                Y[0] = X[0]
            else:
                X[0] = 7
                kv.cluster_sync()

    assert clean_run(meet, engine)["Y"][0] == 7


@ENGINES
@pytest.mark.parametrize(
    ("use", "found"), [("nothing", []), ("result", ["uninitialized"]), ("store", ["uninitialized"])]
)
def test_a_branch_on_an_undefined_value_is_a_finding_only_if_it_matters(engine, use, found):
    @kv.script
    def choose(Y: kv.array(32, "int32")):
        for t in kv.thread_binding(32, "threadIdx.x"):
            flags = kv.shared(32, "int32")
            if t < 16:
                flags[t] = t % 2
            kv.syncthreads()
            chosen = t
            if flags[t] == 1:
                chosen = -t
                if use == "store":
                    Y[t] = 7
            if t < 16 or use == "result":
                Y[t] = chosen

    assert kinds(choose, engine) == found


@ENGINES
def test_two_warps_that_poll_each_other_both_finish(engine):
    @kv.script
    def ping_pong(count: kv.array(1, "int32")):
        for t in kv.thread_binding(64, "threadIdx.x"):
            if t == 0:
                for i in range(5):
                    while kv.atomic_cas(count[0], 2 * i, 2 * i + 1) != 2 * i:
                        pass
            elif t == 32:
                for j in range(5):
                    while kv.atomic_cas(count[0], 2 * j + 1, 2 * j + 2) != 2 * j + 1:
                        pass

    assert clean_run(ping_pong, engine, np.zeros(1, "int32"))["count"].tolist() == [10]


@pytest.mark.nvrtc
def test_lanes_that_jump_through_a_table_reconverge():
    source = r"""__global__ void jump(int* y) {
      int t = threadIdx.x, value;
      asm("{ table: .branchtargets A, B, C; brx.idx %1, table;\n"
          "A: mov.s32 %0, 10; bra END;\n B: mov.s32 %0, 20; bra END;\n C: mov.s32 %0, 30;\n END: }"
          : "=r"(value) : "r"(t % 3));
      y[t] = value + __popc(__activemask());
    }"""
    kernel = kv.from_cuda(source, grid=1, block=32)
    assert clean_run(kernel, "ptx", np.zeros(32, "int32"))["y"].tolist() == (10 * (LANES % 3) + 42).tolist()


@pytest.mark.nvrtc
def test_a_call_through_a_null_pointer_is_a_finding():
    source = """__device__ int twice(int x) { return 2 * x; }
    __global__ void call(int* y) {
      int (*function)(int) = threadIdx.x < 31 ? twice : nullptr;
      y[threadIdx.x] = function(threadIdx.x);
    }"""
    trace = kv.from_cuda(source, grid=1, block=32).simulate(np.zeros(32, "int32"), strict=False)
    assert [(finding.kind, finding.threads) for finding in trace.findings] == [("out-of-bounds", ((0, 31),))]


@pytest.mark.nvrtc
def test_a_kernel_can_index_a_constant_parameter_by_its_address():
    source = """struct Table { int entries[4]; };
    __global__ void look_up(const __grid_constant__ Table table, int* y) {
      y[threadIdx.x] = table.entries[threadIdx.x];
    }"""
    kernel = kv.from_cuda(source, grid=1, block=4)
    assert clean_run(kernel, "ptx", {"entries": [5, 6, 7, 8]}, np.zeros(4, "int32"))["y"].tolist() == [5, 6, 7, 8]

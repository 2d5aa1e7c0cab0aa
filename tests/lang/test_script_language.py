"""A script computes what the same Python would."""

import pickle

import cloudpickle
import numpy as np
import pytest
from script_helpers import WAYS, assert_gives, kinds_found

import kernelviz as kv

X32 = (np.arange(32, dtype=np.int32) * 7) % 23 - 9
INTS, FLOATS = kv.array(32, "int32"), kv.array(32)
N = kv.size("n")


def threads(count=32):
    return kv.thread_binding(count, "threadIdx.x")


def test_it_prints_as_an_engineer_would_write_it():
    @kv.script
    def scale(X: kv.array(1000), Y: kv.array(1000), by: float = 2.0):
        for block in kv.thread_binding(4, "blockIdx.x"):
            for thread in kv.thread_binding(256, " ThreadIdx.X"):
                i = block * 256 + thread
                if i >= len(X):
                    return
                Y[i] = by * X[i]

    assert scale.source == (
        'extern "C" __global__ void __launch_bounds__(256) scale_kernel('
        "const float* __restrict__ X, float* Y, float by) {\n"
        "  // [thread_extent] blockIdx.x = 4\n"
        "  // [thread_extent] threadIdx.x = 256\n"
        "  const int block = blockIdx.x;\n"
        "  const int thread = threadIdx.x;\n"
        "  const int i = block * 256 + thread;\n"
        "  if (i >= 1000) {\n    return;\n  }\n"
        "  Y[i] = by * X[i];\n"
        "}\n"
    )
    x = np.arange(1000, dtype=np.float32)
    assert_gives(scale, 2 * x, x)
    assert_gives(scale, 3 * x, x, by=3)


@pytest.mark.usefixtures("no_nvrtc")
def test_it_simulates_with_no_nvrtc():
    assert kv.examples.merge_sort(200).check().status == "ok"


@pytest.mark.parametrize("bounds", [(5,), (2, 9), (1, 20, 3), (9, 2, -1), (20, -5, -7), (4, 4), (np.int64(3),)])
def test_ranges_from_numbers_from_indices_and_from_data(bounds):
    start, stop, step = (lambda r: (r.start, r.stop, r.step))(range(*bounds))

    @kv.script
    def loops(X: INTS, Y: kv.array((3, 32), "int32")):
        for t in threads():
            a = b = c = 0
            for i in range(*bounds):
                a = a * 3 + i
            for i in kv.unroll(start - t, stop + t % 3, step):
                b += i
            for i in range(start, X[t], step):
                c += i
            Y[0, t], Y[1, t], Y[-1, t] = a, b, c

    first = sum(i * 3**n for n, i in enumerate(reversed(range(*bounds))))
    expected = [(first, sum(range(start - t, stop + t % 3, step)), sum(range(start, X32[t], step))) for t in range(32)]
    assert_gives(loops, np.transpose(expected), X32)


def test_a_range_is_worked_out_once_and_a_counter_does_not_overflow():
    @kv.script
    def once(Y: kv.array(2, "int64")):
        for _ in threads(1):
            stop, iterations = 3, 0
            for _i in range(stop):
                stop += 1
                iterations += 1
            Y[0] = iterations
            for i in range(2**31 - 10, 2**31 - 1, 2**30):
                Y[1] = i

    assert_gives(once, [3, 2**31 - 10])


def test_a_variable_takes_the_widest_type_that_it_is_given():
    @kv.script
    def types(X: FLOATS, Y: kv.array((3, 32), "float64")):
        for t in threads():
            total = 0
            total += X[t]
            wraps: np.uint8 = 250
            wraps += 10
            if t % 2:  # noqa: SIM108
                late = 1
            else:
                late = 0.5
            Y[0, t], Y[1, t], Y[2, t] = total, wraps, late

    x = np.full(32, 0.25, np.float32)
    assert "float total = 0.0f;" in types.source and "  float late;\n  if" in types.source
    assert_gives(types, [x, [4] * 32, [0.5, 1] * 16], x)


def test_a_number_stays_one_until_threads_may_disagree_and_a_value_outlives_its_iteration():
    @kv.script
    def scopes(X: INTS, Y: kv.array((32, 4), "int32")):
        for t in threads():
            width = 1
            for _ in "ab":
                width *= 2
            own = kv.local(width, "int32")
            width += 1
            for i in range(4):
                if i == 0 or X[i + 8] > t:
                    last = i
                width += t
                own[i] = 1000 * last + width
                Y[t, i] = own[i]

    last = np.maximum.accumulate((X32[8:12] > np.arange(32)[:, None]) * np.arange(4), axis=1)
    assert_gives(scopes, 1000 * last + 5 + np.outer(np.arange(32), np.arange(1, 5)), X32)


def test_a_name_keeps_the_value_that_it_was_given():
    @kv.script
    def swap(Y: INTS):
        for t in threads(16):
            pair = (Y[t], Y[31 - t])
            Y[t], Y[31 - t] = Y[31 - t], Y[t]
            a, b = pair
            a, b = b, a
            Y[t] += a - pair[1]

    assert_gives(swap, X32[::-1], X32)


def test_and_or_and_if_run_only_the_side_that_python_would():
    @kv.script
    def lazy(X: INTS, Y: INTS, calls: kv.array(1, "int32")):
        for t in threads():
            is_peak = 0 < t < 31 and X[t - 1] < X[t] > X[t + 1]
            Y[t] = 100 * is_peak + (X[t] or 50) + (t in (1, 2))
            if t < 5 and kv.atomic_add(calls[0], 1) < 0:
                Y[t] = 0
            Y[t] += 0 * kv.atomic_add(calls[0], 10) if not t % 16 else 0

    peaks = [0 < t < 31 and X32[t - 1] < X32[t] > X32[t + 1] for t in range(32)]
    assert_gives(lazy, [100 * peaks[t] + (X32[t] or 50) + (t in (1, 2)) for t in range(32)], X32)
    assert_gives(lazy, [25], X32, name="calls")


def test_a_while_makes_its_conditions_call_in_each_iteration():
    @kv.script
    def queue(Y: kv.array(100, "int32"), taken: kv.array(1, "int32")):
        for _ in threads():
            while kv.atomic_add(taken[0], 1) < 100:
                kv.atomic_add(Y[0], 1)

    assert_gives(queue, [100] + [0] * 99)


def test_threads_that_return_are_not_waited_for():
    @kv.script
    def early(X: INTS, Y: INTS):
        for t in threads():
            staged = kv.shared(20, "int32")
            if t < 20:
                staged[t] = X[t]
            else:
                return
            kv.syncthreads()
            Y[t] = staged[19 - t] + kv.popc(kv.ballot(True))

    assert_gives(early, [*(X32[19::-1] + 20), *[0] * 12], X32)


@pytest.mark.parametrize("dtype", ["int8", "bool", "float16", "int64", "float64"])
def test_shuffles(dtype):
    @kv.script
    def exchange(X: kv.array(32, dtype), Y: kv.array((4, 32), dtype)):
        for t in threads():
            Y[0, t], Y[1, t] = kv.shfl(X[t], 3, width=8), kv.shfl_xor(X[t], 5)
            Y[2, t], Y[3, t] = kv.shfl_up(X[t], 2, 16), kv.shfl_down(X[t], t % 2)

    x, t = X32.astype(dtype), np.arange(32)
    sources = [t // 8 * 8 + 3, t ^ 5, np.where(t % 16 < 2, t, t - 2), np.minimum(t + t % 2, 31)]
    assert_gives(exchange, x[sources], x)


def test_votes_and_syncwarp():
    @kv.script
    def compact(X: INTS, Y: INTS):
        for t in threads():
            kept = kv.shared(32, "int32")
            lanes = kv.ballot(X[t] > 0)
            if X[t] > 0:
                kept[kv.popc(lanes & ((kv.const(1, "uint32") << t.astype("uint32")) - 1))] = X[t]
                kv.syncwarp(lanes)
            kv.syncwarp()
            Y[t] = kept[t] if t < kv.popc(lanes) else kv.vote_any(t == 31, mask=0xFFFFFFFF ^ (2**18 - 1)) - 5
            Y[t] += 1000 * kv.vote_all(t < 31) + 100 * kv.vote_all(t < 32)

    assert_gives(compact, np.array([*X32[X32 > 0], *[-4] * 14]) + 100, X32)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_integer_atomics(dtype):
    updates = (kv.atomic_add, kv.atomic_min, kv.atomic_max, kv.atomic_and, kv.atomic_or, kv.atomic_xor, kv.atomic_exch)

    @kv.script
    def atomics(X: kv.array(32, dtype), Y: kv.array(9, dtype)):
        for t in threads():
            for slot, update in enumerate(updates):
                update(Y[slot], X[t])
            if kv.atomic_cas(Y[7], 7, t + 100) == 7:
                kv.atomic_add(Y[8], 1)

    x = np.append(X32.astype(dtype), np.array(7, dtype))
    reductions = [
        f.reduce(x, dtype=dtype)
        for f in (np.add, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor)
    ]
    assert_gives(atomics, np.array([*reductions, x[31], 100, 8], dtype), x[:32], np.full(9, 7, dtype))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_float_atomics(dtype):
    @kv.script
    def total(Y: kv.array(1, dtype)):
        for t in threads(16):
            kv.atomic_add(Y[0], t)

    assert_gives(total, [120])
    if dtype == "bfloat16":
        with pytest.raises(kv.LaunchError, match="atomicAdd on bfloat16, which needs compute capability 8.0"):
            total.build("T4")


def test_a_fence_publishes_a_blocks_result_to_the_last():
    def total(is_fenced):
        @kv.script
        def last_adds(Y: kv.array(5, "int32"), done: kv.array(1, "int32")):
            for block in kv.thread_binding(4, "blockIdx.x"):
                Y[block] = block + 1
                if is_fenced:
                    kv.threadfence()
                if kv.atomic_add(done[0], 1) == 3:
                    Y[4] = Y[0] + Y[1] + Y[2] + Y[3]

        return last_adds

    assert_gives(total(True), [1, 2, 3, 4, 10])
    assert set(kinds_found(total(False))) == {"race"}


@pytest.mark.parametrize("width", [8, 32])
def test_a_warp_array_is_read_by_shuffles(width):
    @kv.script
    def roll(X: kv.array((2, 32, 2), "int32"), Y: kv.array((2, 32, 3), "int32")):
        for y in kv.thread_binding(2, "threadIdx.y"):
            held = kv.warp(2 * width, "int32", width)
            for x in threads():
                lane = x % width
                for r in range(2):
                    held[r * width + lane] = X[y, x, r]
                Y[y, x, 0] = held[lane]
                Y[y, x, 1] = held[width + (lane + 1) % width]
                Y[y, x, 2] = held[2 * lane]

    x = np.arange(128, dtype=np.int32).reshape(2, 32, 2)
    held, lane = x.reshape(-1, width, 2).transpose(0, 2, 1).reshape(-1, 2 * width), np.arange(width)
    assert roll.source.count("__shfl_sync") == 3 and "int held[2];" in roll.source
    assert_gives(roll, held[:, np.stack([lane, width + (lane + 1) % width, 2 * lane], 1)].reshape(2, 32, 3), x)


@kv.device_function
def clamp(value, low=0, high=5):
    if value < low:
        return low
    elif value > high:  # noqa: RET505
        return high
    return value


@kv.device_function
def fill(target, combine, count: np.int64):
    while True:
        if count == 0:
            return
        count -= 1
        target[count] = combine(clamp(count), N)


def test_a_device_function_is_printed_once_for_each_set_of_types():
    @kv.script
    def calls(X: kv.array(N, "int32"), Y: kv.array(N)):
        for t in threads():
            own = kv.local(4, "int64")
            fill(own, lambda a, b: a + b, 4)
            Y[t] = clamp(X[t]) + clamp(clamp(X[t] + 1), high=3) + clamp(X[t] / 2) + own[t % 4]

    heads = [line.partition("(")[0] for line in calls.source.splitlines() if line.startswith("__device__")]
    assert heads == [
        "__device__ long long clamp",
        "__device__ void fill",
        "__device__ int clamp2",
        "__device__ float clamp3",
    ]
    assert "} else if (value > high) {" in calls.source
    assert_gives(calls, X32.clip(0, 5) + (X32 + 1).clip(0, 3) + (X32 / 2).clip(0, 5) + np.arange(32) % 4 + 32, X32)


def test_only_the_device_functions_that_are_called_are_printed():
    @kv.script
    def widens(Y: FLOATS):
        for t in threads():
            value = t
            for _ in range(2):
                value = clamp(value) / 2
            Y[t] = value

    assert widens.source.count("__device__") == 1
    assert_gives(widens, np.arange(32).clip(0, 5) / 4)


def test_a_symbolic_size_shapes_the_launch():
    @kv.script(reference=lambda X: X.T)
    def transpose(X: kv.array((N, 3)), Y: kv.array((3, N))):
        for block in kv.thread_binding((N + 63) // 64, "blockIdx.y"):
            for t in threads(64):
                for column in range(3):
                    if block * 64 + t < N:
                        Y[column, block * 64 + t] = X[block * 64 + t, column]

    assert transpose.grid == (1, "(n + 63) / 64", 1) and transpose.with_args(n=130).grid == (1, 3, 1)
    assert transpose.check().status == "ok" and transpose.max_size("n").value == 64 * 65535
    with pytest.raises(kv.LaunchError, match="With n = 8388608, blockIdx.y"):
        transpose.with_args(n=2**23)


def test_printing(capsys):
    @kv.script
    def show(X: kv.array((2, 2), "float16"), big: np.uint64 = 2**63):
        for t in threads(2):
            own = kv.local(2, "int8")
            own[0], own[1] = -t, t
            print("thread", t, f"100% {X[t, 1]:6.2f}|{t + 10:02x} é", (big, t > 0), sep=";")
            if t == 1:
                print(X, own, '"\\ // [thread_extent] threadIdx.y = 4', end="")

    assert kv.read_extents(show.source)[0].block == (2, 1, 1) and show.source.count("// [thread_extent]") == 1
    for way in WAYS:
        show.simulate(np.array([[1, 2.5], [-3, 4]], np.float16), **way)
        assert capsys.readouterr().out == (
            "thread;0;100%   2.50|0a é;(9223372036854775808, 0)\nthread;1;100%   4.00|0b é;(9223372036854775808, 1)\n"
            '[[1, 2.5],\n [-3, 4]] [-1, 1] "\\ // [thread_extent] threadIdx.y = 4'
        )


def test_findings_name_the_python_line():
    @kv.script
    def racy(X: INTS, Y: INTS):
        for t in threads():
            staged = kv.shared(32, "int32")
            staged[t] = X[t]
            Y[t] = staged[31 - t]

    assert kinds_found(racy) == ["race"]
    with pytest.raises(kv.KernelFault, match=r"Python line \d+, in racy \| Y\[t\] = staged\[31 - t\]"):
        racy.simulate()


def test_other_findings():
    def faulty(kind):
        @kv.script
        def kernel(X: INTS, Y: INTS):
            for t in threads():
                if kind == "divergent-barrier" and t < 16:
                    kv.syncthreads()
                if kind == "shuffle":
                    kv.syncwarp(1)
                if X[t] > 0:
                    value = 1
                Y[t + (kind == "out-of-bounds")] = value if kind == "uninitialized" else 0
                kv.syncthreads()

        return kernel

    for kind in ("divergent-barrier", "shuffle", "uninitialized", "out-of-bounds"):
        assert kinds_found(faulty(kind), X32)[0] == kind


def test_an_endless_loop_is_stopped():
    @kv.script
    def spin(Y: INTS):
        for t in threads():
            while t < 5 + Y[0] * 0:
                pass

    assert [finding.kind for finding in spin.simulate(strict=False, max_steps=2000).findings] == ["step-limit"]


@pytest.mark.nvrtc
def test_it_is_saved_loaded_and_pickled(tmp_path):
    sort = kv.examples.merge_sort(300)
    sort.save(tmp_path / "sort.cu")
    x = np.random.default_rng(0).random(300, np.float32)
    for copy in (kv.load(tmp_path / "sort.cu"), pickle.loads(cloudpickle.dumps(sort))):
        assert [(one.grid, one.block) for one in copy.launches] == [(one.grid, one.block) for one in sort.launches]
        np.testing.assert_array_equal(copy.simulate(x).arrays["Y"], np.sort(x))


def test_the_device_lifts_the_limit_on_shared_memory():
    def large(Y: FLOATS):
        for t in threads():
            staged = kv.shared(16384)
            staged[512 * t] = t
            Y[t] = staged[512 * t]

    with pytest.raises(kv.LaunchError, match="65,536"):
        kv.script(large)
    kernel = kv.script(device="a100")(large)
    assert kernel.launches[0].shared_bytes == 65_536
    assert_gives(kernel, np.arange(32))

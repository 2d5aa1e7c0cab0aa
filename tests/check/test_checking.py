"""What `check` runs and compares, and what it says of it."""

import tracemalloc

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.run import sampling, simulation
from kernelviz.sim.flow.launcher import launch_work

F = np.float32
TWICE = "if (i < n) y[i] = 2 * x[i];"


def source(body, parameters="const float* x, float* y, int n", grid=4, block=256):
    text = f"__global__ void f({parameters}) {{ int i = blockIdx.x * blockDim.x + threadIdx.x; {body} }}"
    return kv.from_cuda(text, grid=grid, block=block)


def twice(body=TWICE, n=1000, grid=None, reference=lambda x: 2 * x):
    kernel = source(body, grid=grid or -(-n // 256))
    return kernel.with_args(np.arange(1, n + 1, dtype=F), np.zeros(n, F), n, reference=reference)


def doubling_script(reference=lambda X: 2 * X):
    n = kv.size("n")

    @kv.script(reference=reference)
    def double(X: kv.array(n), Y: kv.array(n)):
        for block in kv.thread_binding((n + 255) // 256, "blockIdx.x"):
            for thread in kv.thread_binding(256, "threadIdx.x"):
                i = block * 256 + thread
                if i < n:
                    Y[i] = 2 * X[i]

    return double


def spread(schedule, *loops):
    for loop in loops:
        schedule = schedule.split(loop, 256).bind(f"{loop}_0", "blockIdx.x").bind(f"{loop}_1", "threadIdx.x")
    return schedule


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(sampling, "BUDGET", 20_000)
    monkeypatch.setattr(sampling, "QUICK_BUDGET", 2_000)
    monkeypatch.setattr(sampling, "LONG_BUDGET", 80_000)


@pytest.fixture
def peak_bytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.nvrtc
class TestEveryBlock:
    def test_a_match_says_how_close_it_was(self):
        result = twice(reference=lambda x: 2 * x + (x == 7) / 4).check(atol=0.5)
        assert result and (result.blocks, result.total_blocks, result.elements) == (4, 4, 1000)
        assert (result.max_error, result.max_error_at, result.allowed) == (0.25, "y[6]", 0.5)
        assert "The largest difference is 0.25, at y[6], where 0.5 was allowed." in repr(result)

    @pytest.mark.parametrize(
        ("body", "grid", "message"),
        [
            (TWICE, 2**20 // 256, r"in 128 of 1,048,704 elements. The first is y\[1048576\], which was never written"),
            ("if (i < n && i != 777777) y[i] = 2 * x[i];", None, r"y\[777777\], which .* still 0.0, and should be"),
            ("if (i < n) y[i] = i % 500000 == 499999 ? 1 : 2 * x[i];", None, r"in 2 of .* y\[499999\] = 1.0, where"),
        ],
    )
    def test_one_wrong_place_in_a_large_grid(self, small_budget, body, grid, message):
        with pytest.raises(kv.WrongResultError, match=message):
            twice(body, 2**20 + 128, grid).check()

    def test_an_element_that_is_already_right_need_not_be_written(self):
        relu = source("if (x[i] < 0) x[i] = 0;", "float* x", 1, 4)
        assert relu.with_args(F([-1, 2, -3, 4]), reference=lambda x: np.maximum(x, 0)).check()

    def test_an_output_that_is_forgotten(self):
        kernel = source("a[i] = x[i];", "const float* x, float* a, float* b", 1, 8)
        with pytest.raises(kv.WrongResultError, match=r"b\[0\], which was never written"):
            kernel.with_args(np.ones(8, F), np.zeros(8, F), np.zeros(8, F), reference=lambda x: (x, -x)).check()

    def test_a_result_that_is_stored_to_an_input_by_mistake(self):
        kernel, ones = source("a[i] += b[i];", "float* a, float* b, float* c", 1, 8), np.ones(8, F)
        kernel = kernel.with_args(ones.copy(), ones.copy(), 0 * ones)
        with pytest.raises(kv.WrongResultError, match=r"c\[0\], which was never written"):
            kernel.with_args(reference=lambda a, b: a + b).check()
        assert kernel.with_args(reference=lambda a, b: {"a": a + b}).check()
        assert kernel.with_args(c=ones, reference=lambda a, b: a + b).check()

    def test_nothing_is_within_a_distance_of_nan(self):
        with pytest.raises(kv.WrongResultError, match=r"where nan was expected\.$"):
            twice("if (i < n) y[i] = x[i] / 7;", reference=lambda x: x * np.nan).check()

    def test_a_check_with_no_reference_is_false(self):
        result = twice(reference=None).check()
        assert not result and result.status == "unchecked" and "reference=" in repr(result)

    def test_an_output_that_is_all_nan_in_the_reference_too_is_unchecked(self):
        x = np.full(1000, np.nan, F)
        result = twice("if (i < n) y[i] = 3 * x[i];").with_args(x).check()
        assert not result and result.status == "unchecked" and "NaN" in repr(result)
        x[500] = 1
        assert twice().with_args(x).check()
        with pytest.raises(kv.WrongResultError, match=r"y\[500\] = nan"):
            twice("if (i < n) y[i] = NAN;").with_args(x).check(atol=1e9)

    @pytest.mark.parametrize(
        ("shape", "given", "is_accepted"),
        [
            ((4, 8), (8, 4), False),
            ((4, 8), (32,), False),
            ((4, 8), (8,), False),
            ((32,), (), False),
            ((4, 8), (4, 1, 8), True),
            ((32, 1), (32,), True),
            ((32,), (4, 8), True),
            ((1,), (), True),
        ],
    )
    def test_the_shape_of_a_reference(self, shape, given, is_accepted):
        y = np.zeros(shape, F)
        kernel = source("y[i] = 1;", "float* y", 1, y.size).with_args(y, reference=lambda: np.ones(given, F))
        if is_accepted:
            assert kernel.check()
        else:
            with pytest.raises(kv.ArgumentError, match="shape"):
                kernel.check()

    @pytest.mark.parametrize("result", [{}, ["a"] * 1000, [None] * 1000, np.ones(1000) * 1j], ids=type)
    def test_a_reference_that_gives_no_fitting_numbers(self, result):
        with pytest.raises(kv.ArgumentError, match="reference"):
            twice(reference=lambda: result).check()

    def test_rtol_and_atol_replace_the_tolerance(self):
        off = twice("if (i < n) y[i] = 2.002f * x[i];")
        assert off.check(rtol=np.float32(2e-3)) and off.check(atol=3) and off.check(rtol=5e-4, atol=1.1)
        for tolerance in ({}, {"rtol": 5e-4}, {"atol": 1}):
            with pytest.raises(kv.WrongResultError):
                off.check(**tolerance)
        with pytest.raises(kv.WrongResultError, match="inf was expected"):
            twice(reference=lambda x: x * np.inf).check(rtol=1)


@pytest.mark.parametrize(
    "options", [{"rtol": -1}, {"atol": np.nan}, {"rtol": "1e-3"}, {"atol": True}, {"blocks": "some"}]
)
def test_bad_options(options):
    with pytest.raises(kv.ArgumentError, match=next(iter(options))):
        doubling_script().check(**options)


def test_a_schedule_takes_a_tolerance_too():
    kernel = kv.examples.matmul("naive", 8, 8, 64).build()
    assert kernel.check(rtol=0, atol=1e-3).allowed == 1e-3
    with pytest.raises(kv.WrongResultError):
        kernel.check(rtol=0)


@pytest.mark.nvrtc
@pytest.mark.parametrize("reference", [None, lambda A: A * 0])
def test_a_schedules_output_starts_undefined(reference):
    A = kv.placeholder(1000, name="A")
    kernel = spread(kv.Schedule(kv.compute(1000, lambda i: A[i] * 0, name="B")), "i").build()
    short = kernel.rewrite_source(lambda text: text.replace("< 1000", "< 999"))
    with pytest.raises(kv.WrongResultError, match=r"B\[999\], which was never written. It should be"):
        short.with_args(B=np.zeros(1000, F), reference=reference).check()


@pytest.mark.parametrize("n", [2**29 - 1, 2**33])
def test_past_the_limit_a_script_is_refused_before_its_arrays_are_made(monkeypatch, peak_bytes, n):
    monkeypatch.setattr("kernelviz.sim.machine.pace.MAX_WORK", 10**6)
    kernel = doubling_script().with_args(n=n)
    with pytest.raises(kv.SimulationLimitError, match=r'smaller size.*blocks="sample"'):
        kernel.check()
    assert kernel.check(" Sample ").status == "sampled" and peak_bytes() < 2**27


@pytest.mark.usefixtures("small_budget")
class TestSamples:
    @pytest.mark.parametrize("blocks", ["sample", [0, -1], 5, range(3)])
    def test_a_sample_is_never_ok(self, blocks):
        kernel = doubling_script().with_args(n=10**5)
        result = kernel.check(blocks)
        assert not result and result.status == "sampled" and 0 < result.elements <= 256 * result.blocks < 10**5
        assert "Matches" not in repr(result) and "#1f9163" not in result._repr_html_()
        assert "#1f9163" in kernel.check()._repr_html_()

    @pytest.mark.parametrize("blocks", ["sample", [3, 1, 2, 0]])
    def test_a_sample_that_has_every_block_is_whole(self, blocks):
        assert doubling_script().with_args(n=1000).check(blocks)

    def test_a_sample_still_finds_what_is_wrong_in_it(self):
        with pytest.raises(kv.WrongResultError, match=r"Y\[0\]"):
            doubling_script(lambda X: 3 * X).with_args(n=10**5).check("sample")

    @pytest.mark.nvrtc
    @pytest.mark.parametrize("blocks", ["sample", [0], [7, -1]])
    @pytest.mark.parametrize(
        ("body", "expected"),
        [
            ("if (i >= 32) atomicAdd(y, 1);", lambda y: y + (np.arange(y.size) == 0) * (600 * 32 - 32)),
            ("if (i % 32 == 0) y[1 + blockIdx.x] = atomicAdd(y, 1);", lambda y: np.r_[600, np.arange(600), 0]),
            (
                "if (i % 32 == 0) { while (atomicAdd(y, 0) < blockIdx.x) {} atomicAdd(y, 1); }",
                lambda y: np.r_[600, y[1:]],
            ),
        ],
        ids=["count", "tickets", "waiting in turn"],
    )
    def test_blocks_that_work_together_are_not_called_wrong(self, body, expected, blocks):
        kernel = source(body, "int* y", 600, 32).with_args(np.zeros(602, "int32"), reference=expected)
        result = kernel.check(blocks)
        assert result.status == "sampled" and (result.elements == 0 or blocks == [0])

    @pytest.mark.nvrtc
    def test_an_element_that_two_blocks_share_is_not_final(self):
        text = """struct P { char a; int b; };
        __global__ void f(P* p) { if (blockIdx.x) p[threadIdx.x].b = 2; else p[threadIdx.x].a = 1; }"""
        start = np.zeros(32, np.dtype([("a", "i1"), ("b", "i4")], align=True))
        kernel = kv.from_cuda(text, grid=2, block=32).with_args(
            start, reference=lambda: np.array([(1, 2)] * 32, start.dtype)
        )
        assert kernel.check() and (kernel.check([0]).status, kernel.check([0]).elements) == ("sampled", 0)

    @pytest.mark.parametrize("blocks", ["sample", [1]])
    @pytest.mark.parametrize("first", [1, 400])
    def test_what_an_earlier_launch_wrote_is_not_final(self, first, blocks):
        @kv.script(reference=lambda X: X + 1)
        def clear_and_add(X: kv.array(400 * 32), Y: kv.array(400 * 32)):
            for block in kv.thread_binding(first, "blockIdx.x"):
                for thread in kv.thread_binding(32, "threadIdx.x"):
                    Y[block * 32 + thread] = 77
            for block in kv.thread_binding(400, "blockIdx.x"):
                for thread in kv.thread_binding(32, "threadIdx.x"):
                    Y[block * 32 + thread] = X[block * 32 + thread] + 1

        assert clear_and_add.check() and clear_and_add.check(blocks).status == "sampled"
        assert clear_and_add.check([1]).elements == 32

    def test_a_sweep_reports_a_sample_and_can_check_every_block(self):
        def row(**options):
            return kv.sweep(lambda: doubling_script().with_args(n=10**5), {}, progress=False, **options).iloc[0]

        assert row().status == "sampled" and "simulate=True" in row().reason
        assert (row(simulate=True).status, row(simulate=True).checked) == ("ok", "simulator, 391 of 391 blocks")

    @pytest.mark.parametrize("reference", [None, lambda A, B: A + B])
    def test_a_schedule_may_be_sampled_by_default(self, reference):
        kernel = kv.examples.vector_add(n=2**19).build().with_args(reference=reference)
        result = kernel.check()
        assert result and 1 < result.blocks < result.total_blocks and f"{result.blocks} of 2,048 blocks" in repr(result)
        assert kernel.check("sample").status == kernel.check([0]).status == "sampled"

    @pytest.mark.nvrtc
    def test_a_rewritten_schedule_is_the_users_code(self):
        kernel = kv.examples.vector_add(n=2**17).build()
        broken = kernel.rewrite_source(lambda text: text.replace("+ B[i]", "+ B[i] + (i == 70001)"))
        with pytest.raises(kv.WrongResultError, match=r"C\[70001\]"):
            broken.check()


def stencils(n, count):
    tensor = kv.placeholder(n, name="X")
    for number in range(count):
        tensor = kv.compute(n - 2 * number - 2, lambda i, T=tensor: T[i] + T[i + 2] / 2, name=f"T{number}")
    return spread(kv.Schedule(tensor), *(f"T{number}.i" for number in range(count)))


def lookup_by_row_maximum(n):
    """The second launch needs values in the range that the first gives."""
    P, table, k = kv.placeholder((n, 4096), "uint8", name="P"), kv.placeholder(256, name="T"), kv.reduce_axis(4096)
    top = kv.compute(n, lambda i: kv.max(P[i, k], axis=k), name="top")
    return spread(kv.Schedule(kv.compute(n, lambda i: table[top[i]])), "top.i", "i")


def row_sums(n, m):
    A, k = kv.placeholder((n, m), name="A"), kv.reduce_axis(m, name="k")
    return spread(kv.Schedule(kv.compute(n, lambda i: kv.sum(A[i, k], axis=k))), "i")


HUGE = {
    "register tile": lambda: kv.examples.matmul("register tile", 16384, 16384, 16384),
    "ragged": lambda: kv.examples.matmul("prefetched", 4099, 4001, 50_003),
    "symbolic": lambda: row_sums(kv.size("n"), kv.size("m")),
    "tensor cores": lambda: kv.examples.matmul("pipelined mma", 16384, 16384, 16384),
    "rfactor": lambda: kv.examples.reduction("many blocks", 2**31),
    "transpose": lambda: kv.examples.transpose("padded", 50_000, 46_341),
    "many stages": lambda: stencils(2**31, 24),
    "lookup": lambda: lookup_by_row_maximum(2**20),
}


@pytest.mark.parametrize("name", HUGE)
def test_a_huge_schedule_is_checked_and_compared_within_the_budget(monkeypatch, name):
    spent, run_launch = [], simulation.run_launch

    def metered(machine, engine, launch, blocks):
        spent.append(launch_work(engine.steps, len(blocks), launch.threads))
        run_launch(machine, engine, launch, blocks)

    monkeypatch.setattr("kernelviz.run.simulation.run_launch", metered)
    kernel = HUGE[name]().build()
    kernel = kernel.with_args(n=10**4, m=10**6 + 1) if name == "symbolic" else kernel
    result = kernel.check()
    assert result and result.blocks < result.total_blocks and 0 < sum(spent) <= sampling.LONG_BUDGET
    assert ("sums were cut" in repr(result)) == (name not in ("transpose", "many stages", "lookup"))
    if kernel.call.program.code.is_available:
        spent.clear()
        kv.plot_comparison(kernel, kernel)
        assert 0 < sum(spent) <= sampling.LONG_BUDGET


@pytest.mark.parametrize("n", [256, 16384])
def test_a_huge_thread_is_refused_at_once(peak_bytes, n):
    A, B, k = kv.placeholder((n, n), name="A"), kv.placeholder((n, n), name="B"), kv.reduce_axis(n)
    kernel = kv.Schedule(kv.compute((n, n), lambda i, j: kv.sum(A[i, k] * B[k, j], axis=k))).build()
    for checked in (kernel, kernel.with_args(reference=np.matmul)):
        with pytest.raises(kv.SimulationLimitError, match="smaller size"):
            checked.check()
    assert peak_bytes() < 2**25


def test_a_long_default_check_shows_a_progress_bar(monkeypatch, capsys):
    monkeypatch.setattr("kernelviz.run.simulation._QUIET_SECONDS", -1)
    assert doubling_script().with_args(n=10**5).check() and "Checking:" in capsys.readouterr().err


@pytest.mark.nvrtc
def test_a_script_with_a_lock_is_checked_and_runs_on_both_engines():
    @kv.script(reference=lambda: {"total": 8})
    def locked(lock: kv.array(1, "int32"), total: kv.array(1, "int32")):
        for _ in kv.thread_binding(8, "threadIdx.x"):
            while kv.atomic_cas(lock[0], 0, 1) != 0:
                pass
            kv.threadfence()
            total[0] += 1
            kv.threadfence()
            kv.atomic_exch(lock[0], 0)

    kernel = locked.with_args(np.zeros(1, "int32"), np.zeros(1, "int32"))
    assert kernel.check()
    assert [kernel.simulate(engine=engine).arrays["total"][0] for engine in ("ir", "ptx")] == [8, 8]


@pytest.mark.nvrtc
def test_a_list_of_arrays_that_differ_in_shape_is_several_results():
    source = "__global__ void k(const float* x, float* y, float* z) { y[0] = y[1] = x[0]; z[0] = x[1]; }"
    kernel = kv.from_cuda(source, grid=1, block=1)
    arrays = np.float32([3, 4]), np.zeros(2, "float32"), np.zeros(1, "float32")
    assert kernel.with_args(*arrays, reference=lambda x: [x[[0, 0]], x[1:]]).check().elements == 3

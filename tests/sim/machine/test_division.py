"""An integer division by zero is a finding where C would make it, and nowhere else."""

import numpy as np
import pytest

import kernelviz as kv

ENGINES = ["ir", pytest.param("ptx", marks=pytest.mark.nvrtc)]
DIVISORS = np.int32([3, 2, 0, 1])


def trace_of(statement, **options):
    source = f"__global__ void f(const int* x, int* y) {{\nint t = threadIdx.x, d = x[t];\n{statement}\n}}"
    return kv.from_cuda(source, grid=1, block=4).simulate(DIVISORS, np.zeros(4, "int32"), strict=False, **options)


@pytest.mark.nvrtc
@pytest.mark.parametrize("value", ["7 / d", "7 % d", "7u / d", "(1LL << 40) % d", "7ULL / (unsigned char)d"])
def test_in_cuda(value):
    (finding,) = trace_of(f"y[t] = {value};").findings
    assert (finding.kind, finding.line, finding.threads) == ("division-by-zero", 3, ((0, 2),))
    assert not trace_of(f"y[t] = {value};", optimize=True).findings


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    "statement",
    ["if (d) y[t] = 7 / d;", "y[t] = d ? 7 % d : 0;", "y[t] = d && 7 / d;", "y[t] = 7.0f / d;", "int u; u = 7 / u;"],
)
def test_what_is_no_division_by_zero(statement):
    assert not trace_of(statement).findings


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("divide", [lambda a, b: a // b, lambda a, b: a % b], ids=["//", "%"])
def test_in_a_compute(divide, engine):
    X = kv.placeholder(4, "int32", name="X")

    def built(formula):
        return kv.Schedule(kv.compute(4, formula, name="Y")).bind("i", "threadIdx.x").build()

    kernel = built(lambda i: divide(-7, X[i]))
    (finding,) = kernel.simulate(DIVISORS, engine=engine, strict=False).findings
    assert (finding.kind, finding.threads) == ("division-by-zero", ((0, 2),))
    assert "Y[" in kernel.source.split("\n")[finding.line - 1]
    assert not built(lambda i: kv.where(X[i] != 0, divide(-7, X[i]), 0)).simulate(DIVISORS, engine=engine).findings


@pytest.mark.parametrize("engine", ENGINES)
def test_a_script_may_guard_it_with_and(engine):
    def script(is_guarded):
        @kv.script
        def count(Y: kv.array(4, "int32")):
            for t in kv.thread_binding(4, "threadIdx.x"):
                if (not is_guarded or t != 0) and 6 % t == 0:
                    Y[t] = 1

        return count

    assert script(True).simulate(engine=engine).arrays["Y"].tolist() == [0, 1, 1, 1]
    assert [f.kind for f in script(False).simulate(engine=engine, strict=False).findings] == ["division-by-zero"]

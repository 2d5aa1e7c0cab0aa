"""A mistake in a script is refused with its cause and its line."""

import textwrap

import pytest
from pages import run_cell

import kernelviz as kv

HEAD = """import math
import kernelviz as kv
n = kv.size("n")
def swap(A):
    first = A[0]
    A[0] = A[1]
    A[1] = first
@kv.device_function
def forever(x):
    return forever(x)
@kv.script
def kernel(X: kv.array(32), I: kv.array((4, 8), "int32"), by: float):
"""
BOUND = 'for t in kv.thread_binding(32, "threadIdx.x"):\n'

IN_A_THREAD = {
    "I[0, 0] = X[t]": "I holds int32, so a float32 would lose its fraction",
    "X[t / 2] = 0": "X is indexed with a float32",
    "X[32] = 0": "X has no index 32 in a dimension of 32",
    "I[t] = 0": r"I has shape \(4, 8\), so it takes 2 indices, not 1",
    "X[t] = missing": "Nothing is called 'missing'",
    "total += 1": "total is read before it is assigned",
    "X[t] = math.exp(X[t])": "Use kv.exp",
    "X[t] = 1 / 0": "ZeroDivisionError",
    "t = 3": "t is a loop's variable",
    "by = by * 2": "by was set outside the launch",
    "A = kv.local(2)\nA = X": "Only a name that holds a number",
    "for i in range(3): pass\nX[t] = i": "i exists only inside the block that starts at line 14",
    "for t in range(3): pass": "t is already in use",
    "for i in range(X[t]): pass": "A range counts in integers",
    "for i in range(0, t, 0): pass": "step cannot be 0",
    "for i in range(t, 0, -t): pass": "must be positive",
    "for x in X: pass": r"for i in range\(len\(X\)\)",
    "for d in (1, 2):\n  if t < d:\n    break": "is unrolled, so a thread cannot `break` it",
    "continue": "Use `return` for `continue`",
    "return 1": "A kernel returns no value",
    "with X: pass": "cannot have this kind of statement",
    "X[t] = (a := 1)": "cannot use `:=`",
    "assert t < 3": "`assert` is decided when the script is built",
    "assert 2 < 1, 'too small'": "The assertion fails. too small",
    "if X: pass": "neither true nor false",
    "swap(X)": "X may change between where it is read and where that value is used",
    "X[t] = X[0] + kv.atomic_add(X[0], 1)": "X may change between",
    "kept = [0]\nkept[0] = t": "cannot change a Python list",
    "kept = []\nfor i in range(3): kept.append(i)\nX[t] = kept[0]": "i does not exist here",
    "kv.atomic_min(X[0], 1)": "CUDA has kv.atomic_min only for int32",
    "kv.atomic_add(t, 1)": "takes an element of a global or shared array",
    "X[t] = kv.shfl(t, 0, width=12)": "width= is one of the numbers",
    "A = kv.shared(n)": "cannot use a kv.size",
    "A = kv.local(2**20)": "4,194,304 bytes",
    "A = kv.scratch(4)": "goes before the kv.thread_binding loops",
    "W = kv.warp(32)\nW[31 - t] = 0": "only that lane can write it",
    "print(f'{X[t]:d}')": "cannot be printed as 'd'",
    "X[t] = forever(t)": "calls itself",
    "X[t] = forever(t, t)": "too many positional arguments",
    'for u in kv.thread_binding(32, "threadIdx.x"): pass': "inside another on threadIdx.x",
    'for u in kv.thread_binding(2, "thread.y"): pass': "Did you mean 'threadIdx.y'",
    'for u in kv.thread_binding(n, "threadIdx.y"): pass': "Only a block axis can depend on a kv.size",
    'for u in kv.thread_binding(2, "threadIdx.y"): pass\nX[t] = 1': "outside the loop on threadIdx.y.*if u == 0",
}
BETWEEN_LAUNCHES = {
    "X[0] = 1": "belongs inside a kv.thread_binding loop",
    "kv.syncthreads()": "belongs inside a kv.thread_binding loop",
    "first = X[0]": "X is on the GPU",
    "if n > 4: pass": "cannot depend on n > 4",
    "for i in range(n): pass": "so it needs numbers",
    "while True: pass": "limit of 50,000 statements",
    'for b in kv.thread_binding(2, "blockIdx.x"):\n  for t in kv.thread_binding(8, "threadIdx.x"): pass\n'
    '  for u in kv.thread_binding(4, "threadIdx.x"): pass': "two extents in one launch: 8 from loop 't' and 4 here",
}


def assert_refused(body, message, error=kv.AlgorithmError):
    """Check that a script with this `body` raises `error`, and that the message points to its last line."""
    text = HEAD + textwrap.indent(body, "    ")
    with pytest.raises(error, match=message) as caught:
        run_cell(text, {})
    assert str(caught.value).endswith(
        f'>", line {text.count(chr(10)) + 1}, in kernel\n    {body.splitlines()[-1].strip()}'
    )


@pytest.mark.parametrize("body", IN_A_THREAD)
def test_in_a_thread(body):
    assert_refused(BOUND + textwrap.indent(body, "    "), IN_A_THREAD[body])


@pytest.mark.parametrize("body", BETWEEN_LAUNCHES)
def test_between_launches(body):
    assert_refused(body, BETWEEN_LAUNCHES[body])


def test_a_launch_past_a_limit():
    assert_refused(BOUND + '  for u in kv.thread_binding(64, "threadIdx.y"): pass', "2048", kv.LaunchError)


def test_an_error_in_a_device_function_names_both_lines():
    @kv.device_function
    def sign(x):
        if x > 0:
            return 1
        return None

    with pytest.raises(
        kv.AlgorithmError, match=r"(?s)on some paths.*in sign\n    def sign.*in kernel\n    X\[t\] = sign"
    ):

        @kv.script
        def kernel(X: kv.array(4)):
            for t in kv.thread_binding(4, "threadIdx.x"):
                X[t] = sign(X[t])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@kv.script\ndef f(X): pass", "X needs a type"),
        ("@kv.script\ndef f(X: 'complex'): pass", "Unsupported dtype"),
        ("@kv.script\ndef f(*X): pass", r"cannot take \*args"),
        ("@kv.script\ndef f(X: int): pass", "launches nothing"),
        ("@kv.script\ndef f(n: kv.size('n')): pass", "needs no parameter"),
        ("kv.script(lambda: 0)", "goes above a `def`"),
        ("kv.syncthreads()", "works only inside a function that has @kv.script"),
        ("for t in kv.thread_binding(4, 'threadIdx.x'): pass", "has @kv.script above it"),
        ("exec('@kv.script\\ndef f(): pass')", "Python has not kept it"),
    ],
)
def test_a_bad_definition(text, message):
    with pytest.raises(kv.AlgorithmError, match=message):
        run_cell(text, {"kv": kv})


def test_annotations_that_are_kept_as_text_and_names_that_cuda_reserves():
    text = """from __future__ import annotations
def make(count):
    @kv.script
    def main(double: kv.array(count, "int32"), new: "int32" = 3):
        for threadIdx in kv.thread_binding(2, "threadIdx.x"):
            größe = new + threadIdx
            double[threadIdx] = größe
    return main
"""
    assert list(run_cell(text, {"kv": kv})["make"](2).simulate().arrays["double"]) == [3, 4]

"""Random scripts whose lanes shuffle and vote in divergent branches and loops.

The oracle runs each lane as a Python generator, under CUDA's rule: a warp-level call completes once every lane that has
not exited makes a call of the same kind, wherever it is in the code.
"""

import random
import re

import numpy as np
import pytest
from pages import run_cell

import kernelviz as kv

THREADS = 64
CALLS = ("shfl_xor(a + {}, 1)", "shfl_xor(b - {}, 2)", "shfl_xor(a ^ b ^ {}, 3)")


def random_block(pick, depth, calls, jumps, vote_share):
    """Return lines in which a lane makes about `calls` warp-level calls. Lanes in a group of four exit together."""
    lines = []
    for _ in range(calls):
        target, number = pick.choice("ab"), pick.randint(1, 9)
        condition = pick.choice([f"(t + {number}) % 3 == 0", f"t < {7 * number}", "(a + b) % 2 == 0", "a > b"])
        kind = pick.choice(["call", "branch", "loop", "staggered", "jump"] if depth else ["call"])

        def inner(jumps=jumps):
            return [f"    {line}" for line in random_block(pick, depth - 1, 1, jumps, vote_share)]

        if kind == "call" and pick.random() < vote_share:
            lines += [f"{target} += @ballot({condition})@ % 5"]
        elif kind == "call":
            lines += [f"{target} = (@{pick.choice(CALLS).format(number)}@ + {target}) % 101"]
        elif kind == "branch":
            lines += [f"if {condition}:", *inner(), "else:", *inner()]
        elif kind == "loop":
            lines += [f"for i{depth} in range(1 + t // 4 % 3):", *inner(("break", "continue"))]
        elif kind == "staggered":
            lines += [f"for j{depth} in range(3):", f"    if j{depth} == (t + {number}) % 3:"]
            lines += [f"    {line}" for line in inner(())]
        else:
            jump = pick.choice(["return", *jumps])
            lines += [f"if t // 4 % 5 == {number % 5}:", "    Y[t] = a + 1000 * b", f"    {jump}"]
    return lines


def random_body(seed):
    pick = random.Random(seed)
    lines = random_block(pick, 3, 3, (), vote_share=pick.choice([0, 0, 0.2]))
    return ["a = t", "b = 2 * t + 1", *lines, "Y[t] = a + 1000 * b"]


def as_script(body):
    head = f"@kv.script\ndef kernel(Y: kv.array({THREADS}, 'int32')):\n"
    head += f"    for t in kv.thread_binding({THREADS}, 'threadIdx.x'):\n"
    text = "".join(f"        {line}\n" for line in body)
    text = re.sub(r"@(ballot.*)@", r"kv.popc(kv.\1)", text)
    return run_cell(head + re.sub(r"@(.*)@", r"kv.\1", text), {"kv": kv})["kernel"]


def in_python(body):
    """Return the array that `body` computes, or "deadlock", or None if a lane reads one that has exited."""
    text = "def lane(t, Y):\n" + "".join(f"    {line}\n" for line in body) + "    yield from ()\n"
    lane = run_cell(re.sub(r"@(\w+)\((.*)\)@", r'(yield "\1", \2)', text), {})["lane"]
    y = np.zeros(THREADS, np.int32)
    for first in range(0, THREADS, 32):
        lanes = {t: lane(t, y) for t in range(first, first + 32)}
        results = dict.fromkeys(lanes)
        while results:
            calls = {}
            for t, result in results.items():
                try:
                    calls[t] = lanes[t].send(result)
                except StopIteration:
                    continue
            if len({call[0] for call in calls.values()}) > 1:
                return "deadlock"
            results = {}
            for t, (name, *operands) in calls.items():
                if name == "ballot":
                    results[t] = sum(call[1] for call in calls.values())
                elif t ^ operands[1] in calls:
                    results[t] = calls[t ^ operands[1]][1]
                else:
                    return None
    return y


@pytest.mark.parametrize("engine", ["ir", pytest.param("ptx", marks=pytest.mark.nvrtc)])
def test_divergent_lanes_pair_up_as_cuda_says(engine):
    outcomes = []
    for seed in range(60):
        body = random_body(seed)
        if (expected := in_python(body)) is None:
            continue
        trace = as_script(body).simulate(engine=engine, strict=False)
        kinds = {finding.kind for finding in trace.findings}
        outcomes.append("deadlock" if isinstance(expected, str) else "clean")
        if outcomes[-1] == "deadlock":
            assert kinds == {"shuffle"}, (seed, trace.source)
        else:
            assert (kinds, trace.arrays["Y"].tolist()) == (set(), expected.tolist()), (seed, trace.source)
    assert outcomes.count("clean") >= 20 and "deadlock" in outcomes

"""Random scripts compute the same results as CPython does when it runs their text once for each thread."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from pages import run_cell
from script_helpers import assert_gives

import kernelviz as kv

BLOCKS, THREADS = 2, 12


class Writer:
    def __init__(self, seed, functions):
        self.random, self.functions, self.count = random.Random(seed), functions, 0

    def new_name(self):
        self.count += 1
        return f"v{self.count}"

    def value(self, names, depth=2):
        """Return an expression whose magnitude is below 100, so that no product overflows."""
        pick = self.random.choice
        if not depth:
            return pick([*names, *names, str(self.random.randint(-5, 9)), f"X[{pick(names)} % 16]"])
        a, b, test = self.value(names, depth - 1), self.value(names, depth - 1), self.condition(names, depth - 1)
        calls = [f"{function}(X, own, {a}, {b})" for function in self.functions]
        forms = [f"({a} {pick('+-*&|^')} {b}) % 97", f"({a} // {pick([2, 3, -4])})", f"({a} % {pick([5, -3])})"]
        forms += [f"({a} if {test} else {b})", f"min({a}, {b})", f"abs({a})", f"({a} {pick(['and', 'or'])} {b})", a]
        return f"({pick([*forms, *calls])})"

    def condition(self, names, depth=1):
        a, b, c = (self.value(names, depth) for _ in range(3))
        forms = [f"{a} < {b}", f"{a} == {b}", f"{a} <= {b} < {c}", f"{a} % 2", f"not {a} % 3"]
        if depth:
            first, second = self.condition(names, depth - 1), self.condition(names, depth - 1)
            forms += [f"({first} and {second})", f"({first} or {second})"]
        return self.random.choice(forms)

    def block(self, fixed, changing, jumps, depth):
        lines, changing = [], list(changing)
        for _ in range(self.random.randint(1, 3)):
            lines += self.statement(fixed, changing, jumps, depth)
        return [f"    {line}" for line in lines]

    def statement(self, fixed, changing, jumps, depth):
        names, pick, new = [*fixed, *changing], self.random.choice, self.new_name()
        value, test, target = self.value(names), self.condition(names), pick(changing)
        kind = pick(["new", "set", "add", "swap", "store", "load", "jump", *["if", "both", "for", "while"] * depth])
        in_loop = [*jumps, "break", "continue"]
        match kind:
            case "new" | "load":
                changing.append(new)
                return [f"{new} = {value}" if kind == "new" else f"{new} = own[{pick(names)} % 3]"]
            case "set":
                return [f"{target} = {value}"]
            case "add":
                return [f"{target} += {value}", f"{target} %= 89"]
            case "swap":
                return [f"{target}, {pick(changing)} = {value}, {target}"]
            case "store":
                return [f"own[{pick(names)} % 3] = {value}"]
            case "jump":
                return [f"if {test}:", f"    {pick(jumps).format(self.value(names, 1))}"]
            case "if":
                return [f"if {test}:", *self.block(fixed, changing, jumps, depth - 1)]
            case "both":
                sides = [
                    [*self.block(fixed, changing, jumps, depth - 1), f"    {new} = {self.value(names)}"] for _ in "ab"
                ]
                changing.append(new)
                return [f"if {test}:", *sides[0], "else:", *sides[1]]
            case "for":
                bounds = f"{self.value(names, 0)} % 4, {self.value(names, 1)} % 7 - 1, {pick([1, 1, 2, -1, -2])}"
                return [f"for {new} in range({bounds}):", *self.block([*fixed, new], changing, in_loop, depth - 1)]
        body = self.block([*fixed, new], changing, in_loop, depth - 1)
        return [f"{new} = 0", f"while {new} < 3 and {test}:", f"    {new} += 1", *body]


def random_script(seed):
    helper = Writer(seed, []).block([], ["a", "b"], ["return {}"], 1)
    body = Writer(-seed, ["helper"]).block(["block", "t"], ["p", "q"], ["return"], 3)
    start = ["own = kv.local(3, 'int32')", "own[0] = own[1] = own[2] = t", "p, q = X[t], block"]
    end = "Y[block, t] = p + 100 * q + 10_000 * own[0] + 1_000_000 * (own[1] ^ own[2])"
    lines = [
        "@kv.device_function",
        "def helper(X, own, a, b):",
        *helper,
        "    return (a + b) % 97",
        "@kv.script",
        f"def kernel(X: kv.array(16, 'int32'), Y: kv.array(({BLOCKS}, {THREADS}), 'int32')):",
        f"  for block in kv.thread_binding({BLOCKS}, 'blockIdx.x'):",
        f"   for t in kv.thread_binding({THREADS}, 'threadIdx.x'):",
        *(f"    {line}" for line in start),
        *body,
        f"    {end}",
    ]
    return "\n".join(lines) + "\n"


def in_python(text, x):
    y, place = np.zeros((BLOCKS, THREADS), np.int32), {}
    plain = SimpleNamespace(
        script=lambda function: function,
        device_function=lambda function: function,
        array=lambda *_: None,
        local=lambda size, _: [None] * size,
        thread_binding=lambda _, axis: [place[axis]],
    )
    kernel = run_cell(text, {"kv": plain})["kernel"]
    for place["blockIdx.x"], place["threadIdx.x"] in np.ndindex(y.shape):
        kernel(x.tolist(), y)
    return y


@pytest.mark.parametrize("seed", range(1, 21))
def test_a_random_script(seed):
    text, x = random_script(seed), np.random.default_rng(seed).integers(-40, 40, 16, np.int32)
    print(text)
    assert_gives(run_cell(text, {"kv": kv})["kernel"], in_python(text, x), x)

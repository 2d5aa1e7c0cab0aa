"""A Hypothesis strategy that composes the scheduling primitives, on small ragged algorithms."""

import itertools
from dataclasses import dataclass
from random import Random

import numpy as np
from hypothesis import strategies as st
from strategies import ALGORITHMS, BLOCK_AXES, THREAD_AXES, Case

import kernelviz as kv
from kernelviz.ir.expr import Const
from kernelviz.ir.extents import is_constant, sizes_in
from kernelviz.ir.stmt import For, If, nested
from kernelviz.lower.passes import lower
from kernelviz.schedule.plan import AS_NEEDED


def padded_stencil(m, n, p):
    A = kv.placeholder((m, n), name="A")
    P = kv.pad(A, [1, (0, 2)], value=p, name="P")
    out = kv.compute((m, n), lambda i, j: P[i, j] + 2 * P[i + 2, j + 1] - P[i + 1, j + 2], name="out")

    def reference(a):
        padded = np.pad(a, [(1, 1), (0, 2)], constant_values=p)
        return padded[:-2, :-2] + 2 * padded[2:, 1:-1] - padded[1:-1, 2:]

    return Case(out, [A], reference)


def convolution(m, n, _):
    A, W, r = kv.placeholder((m, n), name="A"), kv.placeholder(3, name="W"), kv.reduce_axis(3, name="r")
    P = kv.pad(A, [0, 1], name="P")
    out = kv.compute((m, n), lambda i, j: kv.sum(P[i, j + r] * W[2 - r], axis=r), name="out")
    return Case(out, [A, W], lambda a, w: np.array([np.convolve(row, w)[1:-1] for row in a]))


def normalised(m, n, p):
    A, k = kv.placeholder((m, n * p), "int32", name="A"), kv.reduce_axis(n * p)
    top = kv.compute(m, lambda i: kv.max(A[i, k], axis=k), name="top")
    total = kv.compute(m, lambda i: kv.sum(A[i, k] - top[i], axis=k), name="total")
    out = kv.compute(A.shape, lambda i, j: A[i, j] * top[i] + total[i], name="out")

    def reference(a):
        top = a.max(1, keepdims=True)
        return a * top + (a - top).sum(1, keepdims=True)

    return Case(out, [A], reference)


def gram_with_bias(m, _, p):
    A, b, k = kv.placeholder((m, p), name="A"), kv.placeholder(m, name="b"), kv.reduce_axis(p)
    twice = kv.compute((m, p), lambda i, j: A[i, j] * 2, name="twice")
    out = kv.compute((m, m), lambda i, j: kv.sum(twice[i, k] * A[j, k], axis=k) + b[j] * A[i, 0], name="out")
    return Case(out, [A, b], lambda a, b: 2 * a @ a.T + b * a[:, :1])


def gathered(m, n, _):
    A, picks = kv.placeholder((m, n), name="A"), kv.placeholder(n, "int32", name="picks")
    out = kv.compute((m, n), lambda i, j: A[i, picks[j] % n] + A[m - 1 - i, j], name="out")
    return Case(out, [A, picks], lambda a, picks: a[:, picks % n] + a[::-1])


def reversed_halves(m, n, _):
    A = kv.placeholder((m, 2 * n), "float16", name="A")
    return Case(
        kv.compute((m, n), lambda i, j: A[i, 2 * (n - 1 - j)] + A[i, j], name="out"),
        [A],
        lambda a: a[:, ::2][:, ::-1] + a[:, :n],
    )


ALL_ALGORITHMS = [padded_stencil, convolution, normalised, gram_with_bias, gathered, reversed_halves, *ALGORITHMS]
_FACTORS = [4, 2, 3, 8, 5, 1, 4, 2]
_MAX_STEPS = 1500  # of the simulator; a few silly draws would otherwise take most of the time


@dataclass(repr=False)
class SymbolicCase(Case):
    """The algorithm has `kv.size` extents. Its arrays are those of `fixed`, the same algorithm with numbers."""

    fixed: Case = None

    def arrays(self):
        return self.fixed.arrays()

    def __repr__(self):
        return f"{self.fixed.inputs} as {super().__repr__()}"


class _Author:
    """Writes steps as a person might: mostly sensible, sometimes not. One that is refused at its call is left out."""

    def __init__(self, case, random):
        self.case, self.random, self.schedule = case, random, case.schedule()

    def add(self, method, *args):
        try:
            self.schedule = getattr(self.schedule, method)(*args)
        except kv.ScheduleError:
            return False
        self.case.steps += ((method, *args),)
        return True

    def loops(self, stage="out"):
        """(name, loop) pairs."""
        return [(name, loop) for name, (owner, loop) in self.schedule.plan.loops.items() if owner.name == stage]

    def any_loop(self, stage="out"):
        return self.random.choice([name for name, _ in self.loops(stage)] or ["i"])

    def fixed_size_places(self, stage):
        """The loops with no symbolic loop inside them."""
        loops = self.loops(stage)
        symbolic = [n for n, (_, loop) in enumerate(loops) if set(sizes_in([loop.extent])) - {AS_NEEDED}]
        return [name for name, _ in loops[max(symbolic, default=0) :]]

    def stages(self, is_attached):
        return [stage.name for stage in self.schedule.plan.stages if bool(stage.attachment) == is_attached]

    def reshape(self, stage):
        pick, loop, names = self.random.choice, self.any_loop(stage), [name for name, _ in self.loops(stage)]
        match pick(["split"] * 5 + ["reorder", "reorder", "fuse", "rfactor"]):
            case "split":
                self.add(
                    "split", loop, pick([pick(_FACTORS), self.random.sample([None, pick(_FACTORS), pick(_FACTORS)], 3)])
                )
            case "reorder":
                self.add("reorder", *self.random.sample(names, len(names)))
            case "fuse" if names:
                self.add("fuse", *names[names.index(loop) :][:2])
            case "rfactor":
                self.add("rfactor", loop)

    def place_producers(self):
        """The last first, each at or outside the loop of the one before."""
        names = self.fixed_size_places("out")
        for stage in reversed(self.stages(is_attached=False)[:-1]):
            position = min(self.random.randrange(len(names)) for _ in range(2))  # outer loops hold more readers
            if self.random.random() < 0.2 or not self.add("compute_at", stage, names[position]):
                break
            names = names[: position + 1]

    def cache(self):
        pick, loops = self.random.choice, self.loops()
        stage = pick(["out", "out", *self.stages(is_attached=True)])
        tensor, at = pick(list(self.schedule.plan.tensors)), pick(self.fixed_size_places(stage) or ["i"])
        on_threads = [
            position for position, (_, loop) in enumerate(loops) if loop.binding in THREAD_AXES and loop.extent > 1
        ]
        spatial = [name for name, _ in itertools.takewhile(lambda pair: not pair[1].is_reduction, loops)]
        spatial = [name for name in spatial if name in self.fixed_size_places("out")]
        is_symbolic = not all(map(is_constant, self.schedule.plan.tensors[tensor].shape))
        if is_symbolic and self.random.random() < 0.5:  # often it is read whole, and so has no fixed size
            return
        match pick(["shared", "shared", "local", "warp", "write"]):
            case "shared":
                layout = pick([0, 1, 4]), pick([1, 4, 2]), pick([None, None, (1, 0)])
                self.add("cache_read", tensor, "shared", at, *layout, pick([False, True]), pick([False, True]))
            case "local":
                self.add("cache_read", tensor, "local", at, 0, pick([1, 2]))
            case "warp" if on_threads and on_threads[-1]:
                self.add("cache_read", tensor, "warp", loops[self.random.randrange(on_threads[-1])][0])
            case "write" if spatial:
                self.add("cache_write", "out", "local", pick(spatial))

    def share_threads(self, stage):
        """Split one of an attached stage's loops to match a thread axis, and bind it there."""
        taken = {loop.binding: loop.extent for _, loop in self.loops() if loop.binding in THREAD_AXES}
        axis, loop = self.random.choice(THREAD_AXES), self.any_loop(stage)
        if self.add("split", loop, taken.get(axis, 3)):
            self.add("bind", f"{loop}_1", axis)

    def tile_symbolic_loops(self):
        """Copies need a fixed size, so loops with none usually go outside."""
        for name, loop in self.loops():
            if not is_constant(loop.extent):
                self.add("split", name, self.random.choice(_FACTORS))
        if isinstance(self.case, SymbolicCase):
            order = sorted(self.loops(), key=lambda pair: (pair[1].is_reduction, is_constant(pair[1].extent)))
            self.add("reorder", *(name for name, _ in order))

    def set_launch_attributes(self):
        blocks = next((loop.extent for _, loop in self.loops() if loop.binding == "blockIdx.x"), None)
        if isinstance(blocks, int) and (sizes := [size for size in range(2, 9) if blocks % size == 0]):
            self.add("cluster", self.random.choice(sizes))
        if self.random.random() < 0.2:
            self.add("launch_bounds", 1024, 1)

    def write(self):
        pick = self.random.choice
        for stage in self.stages(is_attached=False)[:-1]:
            if self.random.random() < 0.35:  # before the stage has steps that would rule it out
                self.add("inline", stage)
        self.tile_symbolic_loops()
        for _ in range(4):
            self.reshape(pick(["out", *self.stages(is_attached=False)]))
        for _ in range(3):
            self.add("bind", self.any_loop(), pick(THREAD_AXES * 2 + BLOCK_AXES))
        self.place_producers()
        for stage in self.stages(is_attached=False)[:-1]:
            self.add("bind", self.any_loop(stage), pick(THREAD_AXES + BLOCK_AXES))
        for _ in range(4):
            self.cache()
        for stage in self.stages(is_attached=True):
            choices = [self.share_threads, self.share_threads, self.reshape, str, str]
            pick(choices + [str] * 40 * ("_warp" in stage))(stage)  # few schedules of a warp fetch are legal
        for stage in ["out", *self.stages(is_attached=True)]:
            if self.random.random() < 0.4 and self.loops(stage) and "_warp" not in stage:
                self.add("vectorize", pick([self.loops(stage)[-1][0], self.any_loop(stage)]))
        self.add("unroll", self.any_loop(), pick([None, 1, 2]))
        self.set_launch_attributes()
        return self.case


def _random_algorithm(random):
    algorithm, p = random.choice(ALL_ALGORITHMS), random.choice([1, 3, 4, 6])
    extents = [random.choice([5, 8, 3, 7, 4, 12, 1, 2, 16]) for _ in range(2)]
    fixed = algorithm(*extents, p)
    if random.random() < 0.7:
        return fixed
    names = random.choice(["m", "n", "mn"])
    symbolic = algorithm(*(kv.size(name) if name in names else e for name, e in zip("mn", extents, strict=True)), p)
    return SymbolicCase(symbolic.output, symbolic.inputs, fixed.reference, fixed=fixed)


def _is_slow(case):
    try:
        functions = lower(case.schedule().plan, None)
    except kv.KernelvizError:
        return False
    return sum(_steps(function.body) for function in functions) > _MAX_STEPS


def _steps(body):
    def iterations(stmt):
        if not isinstance(stmt, For):
            return 1
        return stmt.stop.value if isinstance(stmt.stop, Const) else 4

    return sum(iterations(stmt) * (1 + _steps(nested(stmt))) if isinstance(stmt, For | If) else 1 for stmt in body)


def random_case(seed):
    random = Random(seed)
    while _is_slow(case := _Author(_random_algorithm(random), random).write()):
        pass
    return case


def full_schedules():
    """Drawn through a seed, because Hypothesis's own choices favour the first and simplest of each list."""
    return st.integers(0, 2**32).map(random_case)

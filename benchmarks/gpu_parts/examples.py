"""The kernels to try: every example and rung, at sizes that the simulator runs whole, and the test corpus."""

import functools

from corpus import CASES

import kernelviz as kv
from kernelviz.gpu.device import current_gpu

RAGGED = {
    "vector_add": {"n": 10_001, "vector": 4},
    "transpose": {"m": 100, "n": 170},
    "reduction": {"n": 50_001},
    "matmul": {"m": 130, "n": 260, "k": 44},
    "convolution": {"height": 50, "width": 70},
    "softmax": {"rows": 20, "columns": 300},
}
WHOLE_TILES = {
    "vector_add": {"n": 2**14},
    "transpose": {"m": 256, "n": 256},
    "reduction": {"n": 2**16},
    "matmul": {"m": 256, "n": 256, "k": 64},
    "convolution": {"height": 64, "width": 64},
    "softmax": {"rows": 16, "columns": 512},
}


def examples_at(sizes):
    """Return the (name, knobs) pair of each example and rung that this GPU can run, at these sizes."""
    examples = [
        (name, {"step": step, **knobs} if step else knobs)
        for name, knobs in sizes.items()
        for step in kv.examples.LADDERS.get(name, [None])
    ]
    return [example for example in examples if runs_here(*example)]


def runs_here(name, knobs):
    """Return whether this GPU has the instructions that the example uses."""
    capability = int(current_gpu().arch.removeprefix("sm_"))
    return all(feature.capability <= capability for feature in build(name, knobs).call.program.module.features)


@functools.cache
def corpus_names():
    return [name for name, case in CASES.items() if not case().needs_a_newer_gpu]


def build(name, knobs):
    return getattr(kv.examples, name)(**knobs).build()


def label(name, knobs):
    return f"{name}({', '.join(f'{knob}={value!r}' for knob, value in knobs.items())})"

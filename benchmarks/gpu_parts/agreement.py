"""Do the GPU and the simulator compute the same values?"""

import itertools
from collections import Counter

import numpy as np
from corpus import CASES

import kernelviz as kv
from kernelviz.hardware.warp import SHUFFLE_INTRINSICS, SHUFFLE_WIDTHS, WARP_SIZE, shuffle_source

from .examples import RAGGED, WHOLE_TILES, build, corpus_names, examples_at, label

IDENTICAL = "identical"
CLOSE = "equal within their tolerance"
SHUFFLE_OPERANDS = range(-2, 35)


def verdict(on_gpu, simulated, rtol, atol):
    pairs = [
        (ours[field], theirs[field])
        for ours, theirs in zip(on_gpu, simulated, strict=True)
        for field in ours.dtype.names or [...]
    ]
    if all(a.tobytes() == b.tobytes() for a, b in pairs):
        return IDENTICAL
    is_close = all(
        np.array_equal(a, b) if a.dtype.kind in "iub" else np.allclose(a.astype("f8"), b.astype("f8"), rtol, atol, True)
        for a, b in pairs
    )
    return CLOSE if is_close else "different values"


def example_verdict(name, knobs):
    kernel = build(name, knobs)
    kernel.check()
    output = next(parameter.name for parameter in kernel.call.program.parameters if parameter.role == "output")
    # A GPU fuses a multiplication with an addition, and so rounds less. A float16 may differ in its last bit.
    simulated = kernel.simulate().arrays[output]
    tolerance = 1e-3 if simulated.dtype == np.float16 else 1e-5
    return verdict([kernel.run()], [simulated], tolerance, tolerance)


def corpus_verdict(name):
    on_gpu = CASES[name]()
    simulated = CASES[name]()
    kernel = kv.from_cuda(on_gpu.source, **on_gpu.launch)
    kernel.run(args=on_gpu.arguments)
    kernel.simulate(args=simulated.arguments)
    outputs = ([case.arguments[array] for array in case.expected] for case in (on_gpu, simulated))
    return verdict(*outputs, on_gpu.rtol, on_gpu.atol)


def shuffle_verdict(mode, width):
    source = f"""__global__ void lanes_read(int* out, int first) {{
      out[blockIdx.x * 32 + threadIdx.x] = {SHUFFLE_INTRINSICS[mode]}(~0u, threadIdx.x, first + blockIdx.x, {width});
    }}"""
    operands = np.array(SHUFFLE_OPERANDS)[:, None]
    kernel = kv.from_cuda(source, grid=len(operands), block=WARP_SIZE)
    read = kernel.run(np.zeros((len(operands), WARP_SIZE), np.int32), SHUFFLE_OPERANDS.start)
    return verdict([read], [shuffle_source(mode, np.arange(WARP_SIZE), operands, width)[0].astype(np.int32)], 0, 0)


def run(pool):
    if too_new := [name for name in CASES if name not in corpus_names()]:
        print(f"Skipped, as they need a newer GPU: {', '.join(too_new)}")
    examples = examples_at(RAGGED) + examples_at(WHOLE_TILES)
    shuffles = itertools.product(SHUFFLE_INTRINSICS, SHUFFLE_WIDTHS)
    groups = {
        "examples": {label(*example): pool.submit(example_verdict, *example) for example in examples},
        "test kernels": {name: pool.submit(corpus_verdict, name) for name in corpus_names()},
        "shuffle modes and widths": {
            f"shuffle {shuffle}": pool.submit(shuffle_verdict, *shuffle) for shuffle in shuffles
        },
    }
    problems = []
    for title, futures in groups.items():
        verdicts = {name: repr(f.exception()) if f.exception() else f.result() for name, f in futures.items()}
        counts = Counter(verdicts.values())
        print(f"{len(verdicts)} {title}: {counts[IDENTICAL]} {IDENTICAL}, {counts[CLOSE]} {CLOSE}")
        problems += [f"{name}: {found}" for name, found in verdicts.items() if found not in (IDENTICAL, CLOSE)]
    return problems

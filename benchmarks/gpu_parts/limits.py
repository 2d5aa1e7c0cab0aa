"""Do `resources` and `kv.occupancy` give the driver's answers?"""

import itertools

from corpus import CASES

import kernelviz as kv
from kernelviz.gpu.device import current_gpu
from kernelviz.gpu.launcher import load_functions
from kernelviz.hardware.devices import DEVICES

from .examples import WHOLE_TILES, build, corpus_names, examples_at, label

THREADS = (1, 32, 33, 64, 96, 128, 200, 256, 384, 512, 1000, 1024)
DYNAMIC_BYTES = (0, 1, 1000, 5000, 7168, 7169, 12_345, 20_480, 30_000)


def comparisons(kernel):
    """Yield the name of each quantity, with kernelviz's answer and the driver's."""
    gpu = current_gpu()
    _, functions = load_functions(gpu, *kernel.call.program.cubin(gpu.arch))
    for position, (launch, function) in enumerate(zip(kernel.launches, functions, strict=True)):
        ours = kernel.resources(gpu.arch, position)
        static_bytes = function.shared_size_bytes
        yield "registers", ours.registers, function.num_regs
        yield "shared bytes", ours.shared_bytes, static_bytes + launch.shared_bytes
        for threads, dynamic_bytes in itertools.product(THREADS, DYNAMIC_BYTES):
            if threads <= function.max_threads_per_block and dynamic_bytes <= function.max_dynamic_shared_size_bytes:
                yield (
                    f"blocks of {threads} threads and {dynamic_bytes} dynamic bytes",
                    kv.occupancy(gpu.arch, threads, function.num_regs, static_bytes + dynamic_bytes).blocks_per_sm,
                    gpu.cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
                        function.kernel.ptr, threads, dynamic_bytes
                    ),
                )


def of_example(name, knobs):
    return [(label(name, knobs), *found) for found in comparisons(build(name, knobs))]


def of_corpus(name):
    case = CASES[name]()
    kernel = kv.from_cuda(case.source, **case.launch).with_args(args=case.arguments)
    return [(name, *found) for found in comparisons(kernel)]


def run(pool):
    arch = current_gpu().arch
    if arch not in DEVICES:
        print(f"Skipped: kernelviz has no limits for {arch}.")
        return []
    futures = [pool.submit(of_example, *example) for example in examples_at(WHOLE_TILES)]
    futures += [pool.submit(of_corpus, name) for name in corpus_names()]
    found = [comparison for future in futures for comparison in future.result()]
    problems = [f"{name}, {what}: {ours}, but the driver says {its}" for name, what, ours, its in found if ours != its]
    print(f"{len(found) - len(problems):,} of {len(found):,} answers on registers, shared memory and occupancy agree")
    return problems

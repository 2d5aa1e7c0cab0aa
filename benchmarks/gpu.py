"""Compare kernelviz's answers with a real GPU's, and time the examples beside cuBLAS, CuPy's sum and a device copy.

    pip install ".[cuda13]"
    python benchmarks/gpu.py [--results FILE] [--only agreement limits counters times]

It exits with 1 if the GPU disagrees with kernelviz or a kernel gets no time. A missed speed target is only reported.
"""

import argparse
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from gpu_parts import agreement, counters, limits, times

import kernelviz as kv
from kernelviz.cuda.compile import nvrtc
from kernelviz.gpu.device import current_gpu

PARTS = ("agreement", "limits", "counters", "times")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--results", default="gpu-results.jsonl", help="times already in it are not measured again")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--workers", type=int, default=min(4, os.cpu_count()), help="each takes up to 4 GB of memory")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    os.environ["CUPY_TF32"] = "0"  # cuBLAS must do the same arithmetic as our kernels
    try:
        gpu = current_gpu()
        nvrtc.require()
    except (kv.NoGPUError, kv.SourceError) as error:
        sys.exit(str(error))
    driver = gpu.cupy.cuda.runtime.driverGetVersion()
    print(f"{gpu.name}, CUDA driver {driver / 1000:.0f}.{driver % 1000 // 10}, CuPy {gpu.cupy.__version__}")

    problems = []
    with ProcessPoolExecutor(max(1, arguments.workers), multiprocessing.get_context("spawn")) as pool:
        parts = {
            "agreement": lambda: agreement.run(pool),
            "limits": lambda: limits.run(pool),
            "counters": counters.run,
            "times": lambda: times.run(pool, arguments.results),
        }
        for name in arguments.only:
            print(f"\n== {name}", flush=True)
            started = time.monotonic()
            problems += parts[name]()
            print(f"({time.monotonic() - started:.0f} s)", flush=True)
    print("", *problems or ["No problems."], sep="\n")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()

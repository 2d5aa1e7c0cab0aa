"""A kernel from only its body, with the same few parameters every time."""

import numpy as np

import kernelviz as kv


def pasted(body, grid=1, block=64, before="", **options):
    source = f"""{before}
__global__ void kernel(const int* in, int* out, int* flag, int n) {{
  const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  {body}
}}
"""
    return kv.from_cuda(source, grid=grid, block=block, **options)


def arguments(size=64, n=50):
    """`in` counts from 1, so no two threads read the same value."""
    return {"in": np.arange(1, size + 1, dtype="i4"), "out": np.zeros(size, "i4"), "flag": np.zeros(4, "i4"), "n": n}


def line_with(text, source):
    (number,) = (number for number, line in enumerate(source.split("\n"), 1) if text in line)
    return number

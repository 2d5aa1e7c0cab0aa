"""Check the text of a device `printf` against the C library's."""

import ctypes
import itertools
import math
import platform

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.sim.machine.printf import format_text

FLAGS = ["".join(flags) for count in range(4) for flags in itertools.combinations("-+ #0", count)]
FLOATS = [0.0, -0.0, 1.5, -2.5, 0.1, 1.96875, 123456789.0, 1e-310, math.inf, -math.inf, math.nan, -math.nan]


def ours(template, *values):
    remaining = iter(values)
    return format_text(template, lambda _, dtype: np.array(next(remaining)).astype(dtype), str)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc" or platform.machine() != "x86_64", reason="compares with glibc")
@pytest.mark.parametrize("kind", [*"diouxXeEfFgGaA", "hhd", "hx"])
def test_every_flag_width_and_precision(kind):
    snprintf = ctypes.CDLL(None).snprintf
    text = ctypes.create_string_buffer(100)
    values = FLOATS if kind in "eEfFgGaA" else [0, 8, -1, 255, -(2**31)]
    for flags, width, precision, value in itertools.product(FLAGS, ["", "12"], ["", ".", ".1", ".5"], values):
        template = f"%{flags}{width}{precision}{kind}"
        snprintf(text, 100, template.encode(), ctypes.c_double(value) if isinstance(value, float) else value)
        assert ours(template, value) == text.value.decode(), (template, value)


def test_widths_and_precisions_from_arguments():
    assert ours("%*d|%.*f|%0*d", -4, 7, -1, 0.5, 3, 7) == "7   |0.500000|007"


@pytest.mark.nvrtc
def test_from_a_kernel():
    source = """__global__ void say(int* y) {
      printf("%#o %#x %#X [%.0d] %-5.2s|%3c %p %s", 8, y[0], 255, y[0], "word", 'c', (void*)0, (char*)0);
    }"""
    printed = kv.from_cuda(source, grid=1, block=1).simulate(np.zeros(1, np.int32)).printed
    assert printed == "010 0 0XFF [] wo   |  c (nil) (null)"

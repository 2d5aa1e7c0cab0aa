"""What the tests run in other processes, each of which has a stand-in GPU."""

import itertools
import os
from pathlib import Path

import cupy_stand_in
import pytest
from swept import QUICK, doubled, name_the_gpu

import kernelviz as kv
from kernelviz.sweeps.records import StoredResult
from kernelviz.sweeps.store import ResultsFile

NAME = "A worker's stand-in"


def install_gpu(fatal_threads=None, only_once=None):
    """Install a stand-in GPU, on which a block of `fatal_threads` threads kills the process.

    If `only_once` is a path, the first process to die creates that file, and later ones survive.
    """
    cupy = cupy_stand_in.install(pytest.MonkeyPatch())
    name_the_gpu(NAME)

    def launching(launch):
        if launch.threads == fatal_threads and not (only_once and Path(only_once).exists()):
            if only_once:
                Path(only_once).write_text(str(os.getpid()))
            os._exit(9)
        cupy.durations_ms = itertools.repeat(2)
        return launch

    cupy.tamper = launching


def sweep_until_killed(path):
    install_gpu(fatal_threads=128)
    kv.sweep(doubled, {"threads": [32, 64, 128]}, path, **QUICK)


def append_many(path, writer, count, start):
    """Append long lines, so that with no lock one writer would find another's half written, and cut it off."""
    file = ResultsFile(path)
    start.wait()
    for number in range(count):
        file.append(StoredResult(NAME, {"writer": writer}, {}, {"number": number}, None, (0.123456789,) * 3000))

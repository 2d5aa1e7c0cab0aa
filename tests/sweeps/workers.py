"""What the tests run in other processes, each of which has a stand-in GPU."""

import itertools
import os
from pathlib import Path

import cupy_stand_in
import pytest
from swept import QUICK, doubled, name_the_gpu

import kernelviz as kv
from kernelviz.sweeps.records import Record
from kernelviz.sweeps.store import ResultsFile

NAME = "A worker's stand-in"


def fit_gpu(fatal_threads=None, only_once=None):
    """Launching `fatal_threads` kills the process. With `only_once`, a path, only the first to try it dies."""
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
    fit_gpu(fatal_threads=128)
    kv.sweep(doubled, {"threads": [32, 64, 128]}, path, **QUICK)


def append_many(path, writer, count, start):
    """Long lines: a writer that met another's half-written one would take it for torn, and cut it off."""
    file = ResultsFile(path)
    start.wait()
    for number in range(count):
        file.append(Record(NAME, {"writer": writer}, {}, {"number": number}, None, (0.123456789,) * 3000))

import sys

import cupy_stand_in
import pytest

from kernelviz.cuda.compile import nvrtc


@pytest.fixture(autouse=True)
def remove_gpu(monkeypatch):
    """Start each test with no GPU, whatever the machine has. Return a function that removes the stand-in GPU again."""

    def remove():
        monkeypatch.setitem(sys.modules, "cupy", None)

    remove()
    return remove


@pytest.fixture
def gpu(monkeypatch, remove_gpu):
    return cupy_stand_in.install(monkeypatch)


@pytest.fixture
def remove_nvrtc(monkeypatch):
    return lambda: monkeypatch.setattr(nvrtc, "_library", lambda: None)


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results.jsonl"

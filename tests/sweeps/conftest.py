import sys

import cupy_stand_in
import pytest

from kernelviz.cuda.compile import nvrtc


@pytest.fixture(autouse=True)
def go_to_laptop(monkeypatch):
    """Tests start with no GPU, whatever the machine has. Calling this takes the stand-in away again."""

    def go():
        monkeypatch.setitem(sys.modules, "cupy", None)

    go()
    return go


@pytest.fixture
def gpu(monkeypatch, go_to_laptop):
    return cupy_stand_in.install(monkeypatch)


@pytest.fixture
def remove_nvrtc(monkeypatch):
    return lambda: monkeypatch.setattr(nvrtc, "_library", lambda: None)


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results.jsonl"

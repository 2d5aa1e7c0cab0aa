import sys

import pytest

import kernelviz as kv
from kernelviz.cuda import nvrtc


@pytest.fixture
def explore(monkeypatch):
    """kv.explore with no GPU, closed afterwards."""
    monkeypatch.setitem(sys.modules, "cupy", None)
    opened = []

    def open_explorer(*args, **knobs):
        opened.append(kv.explore(*args, **knobs))
        return opened[-1]

    yield open_explorer
    for explorer in opened:
        explorer.close()
        explorer.wait()


@pytest.fixture
def no_nvrtc(monkeypatch):
    monkeypatch.setattr(nvrtc, "_library", lambda: None)

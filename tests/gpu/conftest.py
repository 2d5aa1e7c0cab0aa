import cupy_stand_in
import pytest


@pytest.fixture
def stand_in(monkeypatch):
    return cupy_stand_in.install(monkeypatch)


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def cupy(request):
    return request.getfixturevalue("stand_in") if request.param == "stand-in" else __import__("cupy")

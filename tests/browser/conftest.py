import pytest


@pytest.fixture(scope="module")
def browser():
    lab = pytest.importorskip("lab")
    with lab.chromium() as opened:
        yield opened

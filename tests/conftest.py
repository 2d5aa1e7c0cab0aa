import functools
import os
import shutil
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

import kernelviz as kv
from kernelviz.cuda.compile import nvrtc
from kernelviz.lower import passes

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# Hypothesis also draws the literals of whichever modules are loaded, so a test's draws would depend on those before it.
providers._get_local_constants = lambda: providers._local_constants

# Every kernel that a test lowers has its IR verified after each pass.
passes.run_passes = passes.run_passes_verified

# Asked first, because CUDA reads CUDA_VISIBLE_DEVICES only once, and NVRTC would start it while the GPU is hidden.
HAS_GPU = kv.has_gpu()


# Explorers store their work in IPython's folder, which must not be the developer's own.
_IPYTHON_FOLDER = tempfile.TemporaryDirectory(prefix="kernelviz-tests-")
os.environ["IPYTHONDIR"] = _IPYTHON_FOLDER.name


def pytest_unconfigure():
    _IPYTHON_FOLDER.cleanup()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Only tutorials and tests marked `gpu` see the card, so the others do the same on every machine."""
    with pytest.MonkeyPatch.context() as patch:
        if not (item.get_closest_marker("gpu") or item.path.suffix == ".ipynb"):
            patch.setitem(sys.modules, "cupy", None)
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs an NVIDIA GPU and CuPy")
    # CI installs these two, so there a missing one is a failure.
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    if item.get_closest_marker("nvrtc") and not nvrtc.is_available():
        give_up("needs NVRTC")
    if item.get_closest_marker("browser") and not shutil.which("chromium"):
        give_up("needs chromium on PATH")


@pytest.fixture(scope="session")
def printed_sources():
    """The CUDA that `Schedule.build` has printed, and that is still to be compiled."""
    sources, build = set(), kv.Schedule.build

    @functools.wraps(build)
    def recording_build(*args, **kwargs):
        kernel = build(*args, **kwargs)
        sources.add((kernel.source, kernel.call.program.code.arch))
        return kernel

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kv.Schedule, "build", recording_build)
        yield sources


@functools.cache
def _compile_once(source, arch):
    try:
        nvrtc.compile_cuda(source, arch, ["-G"])  # the PTX engine's build, which is quicker and may be cached
    except kv.SourceError as error:
        pytest.fail(f"{error}\n\n{source}", pytrace=False)


@pytest.fixture(autouse=True)
def printed_cuda_compiles(printed_sources):
    """Every kernel that a test prints must compile."""
    yield
    while printed_sources:
        source, arch = printed_sources.pop()
        if nvrtc.is_available():
            _compile_once(source, arch)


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

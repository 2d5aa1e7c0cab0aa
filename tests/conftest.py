import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

import kernelviz as kv
from kernelviz.cuda import nvrtc

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not kv.has_gpu():
        pytest.skip("needs an NVIDIA GPU and CuPy")
    # CI installs these two, so there a missing one is a failure.
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    if item.get_closest_marker("nvrtc") and not nvrtc.is_available():
        give_up("needs NVRTC")
    if item.get_closest_marker("browser") and not shutil.which("chromium"):
        give_up("needs chromium on PATH")

"""What this Python has, and the command that adds what it lacks."""

from __future__ import annotations

import importlib.util
import re
import shutil
import subprocess
import sys

from kernelviz.errors import KernelvizError


def install_command(extra: str = "") -> str:
    """pip finds the extra in the installed kernelviz, so the command names this very Python."""
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return f'{python} -m pip install "kernelviz{f"[{extra}]" if extra else ""}"'


def require_lab_extra(module: str, name: str) -> None:
    if not importlib.util.find_spec(module):
        raise KernelvizError(f"{name} is not installed. Add it with: {install_command('lab')}")


def driver_cuda_version() -> int | None:
    """The newest CUDA that the NVIDIA driver runs, if there is a driver."""
    if not (program := shutil.which("nvidia-smi")):
        return None
    try:
        banner = subprocess.run([program], capture_output=True, text=True, errors="replace", check=False, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(r"CUDA[A-Z ]* Version: *(\d+)", banner.stdout)
    return int(found[1]) if found else None

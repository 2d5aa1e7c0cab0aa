"""The wheel and the Makefile."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_that_is_not_python(tmp_path):
    pytest.importorskip("hatchling")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    page = [f"widgets/page/{path.name}" for path in (ROOT / "kernelviz" / "widgets" / "page").iterdir()]
    others = ("cuda/compile/prelude.h", "py.typed", "exercises/sheets/guard.md", "notebooks/results/h200.jsonl")
    assert {f"kernelviz/{name}" for name in (*page, *others)} <= names


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(
    ("banner", "capabilities", "extra"),
    [
        ("", "", "nvrtc"),
        ("CUDA Version: 11.8", "6.1", "nvrtc"),
        ("CUDA Version: 12.4", "8.6", "cuda12"),
        ("CUDA Version: 13.0", "7.5", "cuda13"),
        ("CUDA Version: 13.0", "12.0", "cuda13"),
        ("CUDA Version: 13.0", "6.1", "cuda12"),
        ("CUDA Version: 13.0", "8.6 7.0", "cuda12"),
    ],
)
def test_make_lab_installs_cupy_only_beside_a_driver(tmp_path, banner, capabilities, extra):
    (tmp_path / "nvidia-smi").write_text(
        f"#!/bin/sh\ncase $1 in *compute_cap) printf '%s\\n' {capabilities};; *) echo '| {banner} |';; esac\n"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    environment = {**os.environ, "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "MAKEFLAGS": ""}
    plan = subprocess.run(["make", "-nB", "lab"], cwd=ROOT, env=environment, capture_output=True, text=True, check=True)
    assert f'".[lab,{extra}]"' in plan.stdout

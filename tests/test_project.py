"""The README, the wheel and the Makefile."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_readme_example_runs(capsys):
    pytest.importorskip("ipywidgets")
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.S)
    *statements, last = example.strip().splitlines()
    namespace = {}
    exec("\n".join(statements), namespace)
    explorer = eval(last, namespace)
    explorer.wait()
    explorer.close()
    assert "Matches NumPy" in capsys.readouterr().out and explorer.kernel.block == (32, 4, 1)


def test_every_link_between_pages_leads_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!https?:|#)([\w./-]+\.(?:md|png))", page.read_text(encoding="utf-8")):
            assert (page.parent / target).is_file(), f"{page.name} links to {target}"


def test_the_wheel_holds_every_file_that_is_not_python(tmp_path):
    pytest.importorskip("hatchling")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    page = [f"widgets/page/{path.name}" for path in (ROOT / "kernelviz" / "widgets" / "page").iterdir()]
    assert {f"kernelviz/{name}" for name in (*page, "cuda/prelude.h", "py.typed")} <= names


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(
    ("banner", "extra"),
    [
        ("", "nvrtc"),
        ("CUDA Version: 11.8", "nvrtc"),
        ("CUDA Version: 12.4", "cuda12"),
        ("CUDA Version: 13.0", "cuda13"),
    ],
)
def test_make_lab_installs_cupy_only_beside_a_driver(tmp_path, banner, extra):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '| {banner} |'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    environment = {**os.environ, "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "MAKEFLAGS": ""}
    plan = subprocess.run(["make", "-nB", "lab"], cwd=ROOT, env=environment, capture_output=True, text=True, check=True)
    assert f'".[lab,{extra}]"' in plan.stdout

"""kernelviz as users get it: in new environments, outside the checkout. uv makes those in seconds."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
import pytest
from pages import ROOT, blocks_of
from serving import served

import kernelviz as kv

pytestmark = pytest.mark.install

TUTORIALS = sorted(path.name for path in (ROOT / "notebooks").glob("*.ipynb"))
# Colab has had these, which are older than a new install would choose.
LIKE_COLAB = ["numpy==2.0.2", "pandas==2.2.2", "matplotlib==3.10.0", "ipywidgets==7.7.1", "ipython==7.34.0"]
LIKE_COLAB += ["ipykernel==6.17.1", "pillow==11.3.0", "pygments==2.19.2", "tqdm==4.67.1", "pip"]


class Environment:
    def __init__(self, folder, python, *requirements):
        self.folder, self.programs = folder, folder / "env" / ("Scripts" if os.name == "nt" else "bin")
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--python", python, folder / "env"], check=True, cwd=folder)
        subprocess.run([*uv, "pip", "install", "--python", folder / "env", *requirements], check=True, cwd=folder)
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYT", "JUP"))}
        self.variables["PATH"] = f"{self.programs}{os.pathsep}{os.defpath}"

    def run(self, program, *arguments):
        command = [self.programs / program, *arguments]
        done = subprocess.run(command, cwd=self.folder, env=self.variables, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run_notebooks(self, *paths):
        return self.run("pytest", "-q", "-p", "no:cacheprovider", "--nbval", "--nbval-current-env", *paths)

    def first_page_of_lab(self):
        """The URL that `kernelviz lab` prints, and that page as the server gives it."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with served([self.programs / "kernelviz", "lab"], self.variables, self.folder) as url, direct.open(url) as page:
            return url, page.read().decode()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that what is not yet committed is tested too."""
    folder = tmp_path_factory.mktemp("clone") / "kernelviz"
    for name in ("kernelviz", "notebooks"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "Test"]):
        subprocess.run([*git, *command], check=True)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=repository, check=True
    )
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def like_a_mac(wheel, tmp_path_factory):
    """The wheel with no NVRTC and no CuPy, on the newest Python."""
    python = os.environ.get("KERNELVIZ_NEWEST_PYTHON")
    assert python or not os.environ.get("CI"), "CI must set KERNELVIZ_NEWEST_PYTHON"
    return Environment(tmp_path_factory.mktemp("mac"), python or sys.executable, f"{wheel}[lab]", "nbval")


def test_the_doctor_says_what_is_missing_and_how_to_get_it(like_a_mac):
    report = like_a_mac.run("kernelviz", "doctor")
    assert "no   Simulating your own CUDA" in report and "no   Running and timing" in report
    assert "yes  The explorer" in report and report.endswith("Every tutorial and exercise runs here.\n")
    assert sys.platform == "darwin" or f"Run: {like_a_mac.programs}" in report
    where = like_a_mac.run("python", "-c", "import kernelviz; print(kernelviz.__file__)")
    assert Path(where.strip()).is_relative_to(like_a_mac.folder)


def test_every_tutorial_runs_with_no_nvrtc(like_a_mac):
    like_a_mac.run("kernelviz", "lab", "mine", "--copy-only")
    assert sorted(path.name for path in (like_a_mac.folder / "mine").glob("*.ipynb")) == TUTORIALS
    cells = sum(c.cell_type == "code" for name in TUTORIALS for c in nbformat.read(ROOT / "notebooks" / name, 4).cells)
    assert f"\n{cells} passed" in like_a_mac.run_notebooks("mine")


def test_show_needs_no_nvrtc(like_a_mac):
    kv.examples.vector_add(1000).build().save(like_a_mac.folder / "add.cu")
    assert "C_kernel<<<(4, 1, 1), (256, 1, 1)>>>" in like_a_mac.run("kernelviz", "show", "add.cu")


def test_from_a_git_url_lab_opens_the_first_tutorial_and_keeps_edits(repository, tmp_path):
    installed = Environment(tmp_path, sys.executable, f"kernelviz[lab,nvrtc] @ git+{repository.as_uri()}")
    assert sys.platform == "darwin" or "yes  Simulating your own CUDA" in installed.run("kernelviz", "doctor")
    (edited := tmp_path / "kernelviz-tutorials" / TUTORIALS[1]).parent.mkdir()
    edited.write_text("my work")

    url, page = installed.first_page_of_lab()
    assert urlsplit(url).path == f"/lab/tree/{TUTORIALS[0]}" and json.dumps(str(edited.parent)) in page
    assert sorted(path.name for path in edited.parent.glob("*.ipynb")) == TUTORIALS and edited.read_text() == "my work"


def test_the_colab_cell_changes_no_package_that_is_there(repository, tmp_path):
    colab = Environment(tmp_path, sys.executable, *LIKE_COLAB, "nbval")
    before = set(colab.run("pip", "list", "--format=freeze").split())
    (cell,) = blocks_of("README.md", "ipython")
    (tmp_path / "cell.ipy").write_text(cell.replace("REPOSITORY_URL", repository.as_uri()))
    colab.run("ipython", f"--ipython-dir={tmp_path / 'ipython'}", "cell.ipy")

    after = set(colab.run("pip", "list", "--format=freeze").split())
    assert before < after and f"kernelviz=={kv.__version__}" in after
    assert " passed" in colab.run_notebooks("04-coalescing-and-banks.ipynb")

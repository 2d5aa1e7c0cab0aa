"""What nbval does not check about the tutorials, and that it fails when kernelviz is broken."""

import linecache
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from pages import ROOT

from kernelviz.widgets.jupyter.base import NotebookWidget

FOLDER = ROOT / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
TUTORIALS = [path for path in NOTEBOOKS if path.name[0].isdigit()]
# Each is explained, in bold, before any prose uses it.
TERMS = """kernel thread tensor schedule launch extent split guard binding block grid simulator warp lane tile
multiprocessor occupancy register script finding sector coalesced bank wavefront barrier halo shuffle mask reduction
fragment race atomic PTX NVRTC bandwidth roofline"""


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def prose_of(path):
    return "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")


@each(TUTORIALS)
def test_a_tutorial_keeps_the_rhythm(path):
    prose = prose_of(path).lower()
    assert all(len(re.findall(rf"\*\*{beat}s?\.?\*\*", prose)) >= 2 for beat in ("predict", "change", "look", "check"))
    code = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
    assert re.search(r"\.controls\[.*\]\.value = ", code) and code.count("assert ") >= 5


def meddle(scope):
    """Leave every control of every explorer at another value, as a curious learner may."""
    for explorer in [value for value in scope.values() if isinstance(value, NotebookWidget)]:
        for name in list(explorer.controls):
            control = explorer.controls[name]
            if options := list(getattr(control, "options", ())):
                control.index = (control.index + 1) % len(options)
            else:
                control.value = "0x0000ffff" if name == "mask" else control.value + 1


@each(TUTORIALS)
def test_a_check_holds_whatever_was_done_before_it(path, monkeypatch):
    monkeypatch.chdir(FOLDER)
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    cells = [source for source in cells if not source.startswith("%%")]
    scope = {}

    def run(source):
        name = f"<{path.stem}, cell {cells.index(source)}>"
        monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(True), name))  # for scripts
        exec(compile(source, name, "exec"), scope)

    try:
        for source in cells:
            run(source)
        for source in reversed([source for source in cells if "assert " in source]):
            meddle(scope)
            run(source)
    finally:
        for explorer in [value for value in scope.values() if isinstance(value, NotebookWidget)]:
            explorer.close()


def test_the_roofline_of_tutorial_11_has_both_kernels_that_it_asks_about(monkeypatch):
    monkeypatch.chdir(FOLDER)
    cells = [cell.source for cell in nbformat.read(TUTORIALS[10], 4).cells if cell.cell_type == "code"]
    last = next(number for number, source in enumerate(cells) if "plot_roofline" in source)
    before, _, call = "\n".join(cells[: last + 1]).rpartition("\n")
    scope = {}
    exec(before, scope)
    labels = {text.get_text().partition(":")[0] for text in eval(call, scope).axes[0].texts}
    assert {"vector addition", "naive", "prefetched", "cuBLAS"} <= labels


@each(NOTEBOOKS)
def test_saved_outputs_are_small_and_need_neither_a_kernel_nor_trust(path):
    assert path.stat().st_size < 300_000
    for output in (output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", [])):
        assert output.output_type != "error" and output.get("name") != "stderr"
        assert set(output.get("data", {})) <= {"text/plain", "text/html", "text/markdown", "image/png"}
        assert not re.search("<script|<svg", output.get("data", {}).get("text/html", ""))


@each(NOTEBOOKS)
def test_links_lead_somewhere(path):
    links = re.findall(r"\]\(([^)]+)\)", prose_of(path))
    assert all((FOLDER / link).exists() for link in links) and (links or path == TUTORIALS[-1])


def test_a_term_is_in_bold_where_it_is_first_used():
    """A title, a link, a line of code or a pointer to a later tutorial may name it sooner."""
    prose = re.sub(
        r"^#.*|\[[^]]*\]\([^)]*\)|`[^`]*`|[^.\n]*utorial \d[^.\n]*", "", "\n".join(map(prose_of, TUTORIALS)), flags=re.M
    )
    firsts = {term: re.search(rf"\b{term}s?\b", prose, re.I).start() for term in TERMS.split()}
    assert [term for term, at in firsts.items() if prose[:at].count("**") % 2 == 0] == []


@pytest.mark.parametrize(
    ("fault", "symptom"),
    [
        (
            "from kernelviz.cuda.print import printer; printer.extent_comment = lambda *_: '// lost'",
            "Cell outputs differ",
        ),
        (
            "from kernelviz.widgets.explorer.explorer import Explorer; Explorer._on_change = lambda *_: None",
            "AssertionError",
        ),
    ],
    ids=["printer", "widget callback"],
)
def test_nbval_fails_when_kernelviz_is_broken(fault, symptom, tmp_path, monkeypatch):
    (startup := tmp_path / "profile_default" / "startup").mkdir(parents=True)
    (startup / "fault.py").write_text(fault)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-x",
        "--nbval",
        "--nbval-current-env",
        shutil.copy(TUTORIALS[0], tmp_path),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and symptom in done.stdout and re.search(r"1 failed, \d+ passed", done.stdout)

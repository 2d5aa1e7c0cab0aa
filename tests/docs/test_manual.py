"""The README and the pages under docs/: their code runs, prints what they show, and their links lead somewhere."""

import re

import cupy_stand_in
import pytest
from pages import ROOT, blocks_of, run_page, text_of

import kernelviz as kv
from kernelviz.cli import main

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = {"docs/timing.md"}  # sweeps/test_timing_page.py runs it with and without a GPU
NEED_NO_NVRTC = {"README.md", "docs/explorer.md", "docs/scheduling.md", "docs/tensor-cores.md", "docs/types.md"}
NEED_NO_NVRTC |= {"docs/api.md", "docs/concepts.md", "docs/from-tvm.md", "docs/teaching.md"}
WITH_CODE = [
    pytest.param(page, marks=() if page in NEED_NO_NVRTC else pytest.mark.nvrtc)
    for page in PAGES
    if blocks_of(page) and page not in RUN_ELSEWHERE
]
ALSO_PRINTS = {"docs/simulator.md": "race at line 7"}


def in_one_line(text):
    return " ".join(text.split())


@pytest.mark.parametrize("page", WITH_CODE)
def test_the_code_runs_and_prints_what_the_page_shows(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    if page == "docs/gpu.md":
        cupy_stand_in.install(monkeypatch)
    elif any("kv.explore(" in block for block in blocks_of(page)):
        pytest.importorskip("ipywidgets")
    namespace = run_page(page)
    for value in namespace.values():
        if hasattr(value, "controls"):
            assert value.error is None
            value.close()

    printed, code = in_one_line(capsys.readouterr().out), "".join(blocks_of(page))
    assert printed.count("Matches NumPy") >= len(re.findall(r"print\(.*\.check\(", code))
    assert ALSO_PRINTS.get(page, "") in printed
    for shown in blocks_of(page, "text"):
        assert in_one_line(shown) in printed


def test_the_readme_ends_in_an_explorer():
    pytest.importorskip("ipywidgets")
    (example,) = blocks_of("README.md")
    *statements, last = example.strip().splitlines()
    namespace = {}
    exec("\n".join(statements), namespace)
    explorer = eval(last, namespace)
    explorer.wait()
    explorer.close()
    assert explorer.kernel.block == (32, 8, 1)


def test_a_command_prints_what_its_page_shows(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    (shown,) = blocks_of("docs/install.md", "console")
    command, _, output = shown.partition("\n")
    assert main(command.split()[2:]) == 0 and capsys.readouterr().out.startswith(output.removesuffix("...\n"))


@pytest.mark.nvrtc
def test_the_example_sheet_is_handed_out_as_its_page_shows(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    sheet = re.search(r"````markdown\n(.*?)````", text_of("docs/sheets.md"), re.DOTALL)[1]
    (tmp_path / "course").mkdir()
    (tmp_path / "course" / "reverse.md").write_text(sheet, encoding="utf-8")
    (shown,) = blocks_of("docs/sheets.md", "console")
    command, _, output = shown.partition("\n")
    assert main(command.split()[2:]) == 0 and capsys.readouterr().out == output


def test_the_api_page_has_every_public_name():
    members = [name for kind in (kv.Kernel, kv.Schedule, kv.Tensor, kv.Value) for name in dir(kind) if name[0] != "_"]
    listed = set(re.findall(r"`(\w+)", text_of("docs/api.md")))
    assert {*kv.__all__, *kv.exercises.__all__, *members} - listed == set()


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{file}#{anchor}"

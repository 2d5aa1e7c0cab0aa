"""`kernelviz grade`, on a class whose notebooks go wrong in the ways that students' do."""

import csv
import json
import shutil
import threading
import time
from pathlib import Path

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from pages import ROOT

from kernelviz.cli import main
from kernelviz.cli.grade import as_text
from kernelviz.cli.grading import process
from kernelviz.exercises._course import load_course

OURS = ROOT / "kernelviz" / "exercises" / "sheets"
START = 'import kernelviz as kv\ncourse = kv.exercises.load(r"C:\\Users\\me\\sheets")'
BIND = 'exercise = course.get("first-binding")\nanswer = exercise.schedule.bind("i", "threadIdx.x")\n'
RIGHT = BIND + "exercise.check(answer)"
WRONG = RIGHT.replace("threadIdx", "blockIdx")
GUARD = (OURS / "guard.md").read_text().split("```python\n")[-1].partition("```")[0]
SECOND = f'exercise = course.get("guard")\n{GUARD}\nexercise.check(answer)'
EASY_SHEET = (OURS / "first-binding.md").read_text().replace("- Blocks: 1", "- Blocks: at least 1")


def write_notebook(path, *sources):
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(new_notebook(cells=[new_markdown_cell("Mine"), *map(new_code_cell, sources)]), path)
    return path


def starting_a_child(pid_file):
    """Return a cell that starts a process outside the notebook's process group, and notes its id."""
    return (
        "import subprocess, sys, pathlib\n"
        "child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(120)'], start_new_session=True)\n"
        f"pathlib.Path({str(pid_file)!r}).write_text(str(child.pid))"
    )


def has_ended(pid_file):
    """A killed process takes a moment to go, and lingers as a zombie where nothing reaps orphans."""
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        try:
            if psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


@pytest.fixture(scope="module")
def sheets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sheets")
    for name in ("first-binding.md", "guard.md"):
        shutil.copy(OURS / name, folder)
    return folder


@pytest.fixture(scope="module")
def submissions(tmp_path_factory):
    return tmp_path_factory.mktemp("submissions")


@pytest.fixture(scope="module")
def rows(sheets, submissions):
    """Grade a folder of troublesome notebooks, and return the rows of the CSV by notebook."""
    (submissions / "helper.py").write_text("AXIS = 'threadIdx.x'")
    (submissions / "numpy.py").write_text("raise SystemExit")
    write_notebook(
        submissions / "Zoë" / "work.ipynb",
        "%matplotlib inline\n%pip install --no-index nothing\nassert '_exit_code' not in globals()\n" + START,
        "1 / 0",
        "input()",
        "exit()",
        "print('x' * 20_000_000)",
        "import threading, time\nthreading.Thread(target=time.sleep, args=(600,)).start()",
        starting_a_child(submissions / ".child"),
        WRONG,
        RIGHT,
        WRONG,
        SECOND.removesuffix("exercise.check(answer)"),
    )
    write_notebook(submissions / "Zoë" / ".ipynb_checkpoints" / "work-checkpoint.ipynb", START)
    own_files = "from helper import AXIS\nopen('helper.py', 'w').close()\n" + RIGHT.replace('"threadIdx.x"', "AXIS")
    write_notebook(submissions / "=1+1.ipynb", START, own_files, "import os\nos._exit(0)", SECOND)
    (submissions / "broken.ipynb").write_text('{"cells": [')

    easy = f"open('first-binding.md', 'w').write({EASY_SHEET!r})\ncourse = kv.exercises.load('.')"
    hopeful = write_notebook(submissions / "hopeful.ipynb", START, SECOND.replace("X[i]", "Z[i]"), easy, WRONG)
    notebook = nbformat.read(hopeful, 4)
    passed = "Passed: exercise 1, A first binding"
    notebook.cells.append(new_code_cell(f"print({passed!r})", outputs=[new_output("stream", text=passed)]))
    hopeful.write_text(json.dumps(notebook), encoding="utf-8-sig")

    assert main(["grade", str(sheets), str(submissions), "-o", str(submissions / ".grades.csv")]) == 0
    by_notebook = {}
    with (submissions / ".grades.csv").open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            by_notebook.setdefault(row["notebook"], []).append(row)
    return by_notebook


def results(rows):
    return [row["result"] for row in rows]


def test_there_is_a_row_for_each_notebook_and_exercise(rows):
    assert set(rows) == {"'=1+1.ipynb", "Zoë/work.ipynb", "broken.ipynb", "hopeful.ipynb"}
    assert all([row["exercise"] for row in own] == ["first-binding", "guard"] for own in rows.values())


def test_errors_huge_output_and_later_wrong_answers_cost_nothing(rows, submissions):
    assert results(rows["Zoë/work.ipynb"]) == ["passed", "passed"]
    assert [rows["Zoë/work.ipynb"][0][column] for column in ("points", "met", "requirements")] == ["1", "5", "5"]
    assert has_ended(submissions / ".child")


def test_a_crash_costs_only_the_exercises_after_it(rows):
    assert results(rows["'=1+1.ipynb"]) == ["passed", "crashed"]
    assert "cell 4" in rows["'=1+1.ipynb"][1]["detail"]


def test_a_notebook_works_on_copies_of_the_files_beside_it(rows, submissions):
    assert "AXIS" in (submissions / "helper.py").read_text() and not (submissions / "first-binding.md").exists()


def test_an_unreadable_notebook_has_rows_that_say_so(rows):
    assert results(rows["broken.ipynb"]) == ["unreadable", "unreadable"]


def test_the_verdict_is_from_the_teachers_sheet_and_not_from_output(rows):
    first, second = rows["hopeful.ipynb"]
    assert (first["result"], first["points"]) == ("failed", "0") and first["detail"].startswith("One block")
    assert second["result"] == "failed" and "Cell 3 failed. Nothing is called 'Z'" in second["detail"]


def test_a_hang_is_ended_with_its_children_and_keeps_its_earlier_marks(sheets, tmp_path, monkeypatch):
    """The grader's clock stands still until the notebook hangs, so a slow machine changes nothing."""
    hanging = tmp_path / "hanging"
    hang = f"open({str(hanging)!r}, 'w').close()\nwhile True: print('more')"
    notebook = write_notebook(tmp_path / "a.ipynb", START, RIGHT, starting_a_child(tmp_path / "child"), hang, SECOND)
    monkeypatch.setattr(process, "monotonic", lambda: 100 if hanging.exists() else 0)
    first, second = process.Grader(sheets, load_course(sheets), seconds=5, gigabytes=4).marks_of(notebook)
    assert (first.result, second.result) == ("passed", "timed out")
    assert "5 s" in second.detail and "cell 5" in second.detail and has_ended(tmp_path / "child")


def test_a_notebook_past_the_memory_limit_is_ended(sheets, tmp_path):
    notebook = write_notebook(tmp_path / "a.ipynb", "import time\ntime.sleep(60)")
    marks = process.Grader(sheets, load_course(sheets), seconds=60, gigabytes=0.01).marks_of(notebook)
    assert {mark.result for mark in marks} == {"out of memory"}


def test_stopping_ends_a_running_notebook(sheets, tmp_path):
    notebook = write_notebook(tmp_path / "a.ipynb", "while True: pass")
    stopping = threading.Event()
    stopping.set()
    before = set(psutil.Process().children())
    process.Grader(sheets, load_course(sheets), 60, 4, stopping).marks_of(notebook)
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("text", ["=A1", "+1", "-2+3", "@SUM(1)", " =A1", "007", "1-2", "1e5", "mar-1", "TRUE"])
def test_what_a_spreadsheet_would_misread_stays_text(text):
    assert as_text(text) == f"'{text}"


def test_other_text_is_left_alone_but_for_control_characters():
    assert [as_text(text) for text in ("007.ipynb", "may", "e", "Zoë, A.")] == ["007.ipynb", "may", "e", "Zoë, A."]
    assert as_text("\t=A1\r\udcff") == "\ufffd=A1\ufffd\ufffd"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["builtin", "a.ipynb"], "grades.csv exists already"),
        (["builtin", "*.ipynb", "-o", "a.ipynb"], "is a notebook or a sheet"),
        (["builtin", "b.ipynb"], "no notebook at b.ipynb"),
        (["a.ipynb", "a.ipynb"], "The sheets come first"),
        (["bad.md", "a.ipynb", "-o", "grades.csv"], "bad.md, line 1:"),
        (["builtin", "a.ipynb", "-j", "0"], "at least 1"),
    ],
)
def test_a_mistaken_command_runs_nothing_and_replaces_nothing(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("a.ipynb", "grades.csv", "bad.md"):
        Path(name).write_text("kept")
    assert main(["grade", *arguments]) == 1 and message in capsys.readouterr().err
    assert {path.read_text() for path in tmp_path.iterdir()} == {"kept"}

"""A teacher's own sheets: how they are read, what a mistake in one says, and what they can ask of an answer."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from pages import ROOT, text_of

import kernelviz as kv
from kernelviz.cli import main
from kernelviz.exercises import SheetError
from kernelviz.exercises._attempt import COUNTS
from kernelviz.exercises._goals import GOALS

SCRIPT = """n = kv.size("n")


@kv.script
def answer(a: "float32", X: kv.array(n), Y: kv.array(n)):
    for block in kv.thread_binding((n + 63) // 64, "blockIdx.x"):
        for thread in kv.thread_binding(64, "threadIdx.x"):
            i = block * 64 + thread
            if i < n:
                Y[i] = a * kv.exp(X[i]) + Y[i]
"""
SHEET = f"""# Grow it

Add `a * exp(X)` to `Y`, in place.

<!-- Most forget to add. -->

## Settings

- Format: 1
- Answer: script

## Reference

```python
def arguments(n, random):
    return {{"a": 0.3, "X": random.random(n, "float32"), "Y": random.random(n, "float32")}}


def reference(a, X, Y):
    Y += a * np.exp(X)
    return {{"Y": Y}}
```

## Sizes

- Shown: n = 64
- Checked: n = 1,000

## Goals

- Outputs per thread: at most 1
  - Hint: Keep the grid.
- Few requests: `global_requests / blocks <= 6`

## Hints

- Values: Y is an input too.

## Starter

```python
{SCRIPT.replace(" + Y[i]", "")}```

## Solution

```python
{SCRIPT}```

The old value is added.
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(text=SHEET, name="grow.md"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return kv.exercises.load(tmp_path / name)

    return write_and_load


def changed(old, new):
    assert old in SHEET
    return SHEET.replace(old, new, 1)


def with_goal(goal):
    return changed("- Few requests: `global_requests / blocks <= 6`", f"- {goal}")


def test_a_sheet_becomes_an_exercise(load):
    exercise = load()
    assert (exercise.number, exercise.name, exercise.title) == (1, "grow", "Grow it")
    assert exercise.solution == f"{SCRIPT}\n# The old value is added.\n"
    assert "n = 64" in exercise._repr_markdown_() and "forget" not in exercise._repr_markdown_()
    assert exercise.check(exercise.solution)
    verdict = exercise.check(exercise.starter)
    assert not verdict and verdict.hint == "Y is an input too." and "n = 1,000" in repr(verdict)
    with pytest.raises(kv.ArgumentError, match="has no schedule"):
        _ = exercise.schedule


@pytest.mark.nvrtc
def test_the_manuals_cuda_sheet_works(load):
    exercise = load(re.search(r"````markdown\n(.*?)````", text_of("docs/sheets.md"), re.DOTALL)[1])
    assert exercise.check(exercise.solution) and "What makes it wait?" in exercise.check(exercise.starter).hint
    assert exercise.check(exercise.solution.split('"""')[1])
    for old, new, message in [
        ("float* Y", "double* Y", "passes an array of float32 as Y"),
        ("int m)", "int m, int extra)", "nothing to pass as extra"),
        ("X", "input", "has no parameter X"),
    ]:
        verdict = exercise.check(exercise.solution.replace(old, new))
        assert message in repr(verdict) and "kv.size" not in verdict.hint
    with pytest.raises(kv.ArgumentError, match="takes CUDA source"):
        exercise.check(SCRIPT)


def test_the_manual_names_every_goal_and_count():
    page = text_of("docs/sheets.md")
    assert all(f"`{goal}: " in page for goal in GOALS) and all(f"`{count}`" in page for count in COUNTS)


AS_SAVED = {
    "crlf": SHEET.replace("\n", "\r\n"),
    "cr": SHEET.replace("\n", "\r"),
    "bom": "\ufeff" + SHEET,
    "blank lines": "\n\n" + re.sub(r"(?m)^( *- |## )", r"\n\n\1", SHEET) + "\n\n",
    "no blank lines": re.sub(r"\n(\n## .*)\n", r"\1", SHEET).rstrip(),
    "case": re.sub(r"(?m)^(## .*|- (Format|Answer|Outputs).*|- (Shown|Checked|Values))", lambda m: m[0].upper(), SHEET),
    "spacing": changed("n = 1,000", "n=1_000 ").replace("- Answer: ", "-   Answer :\t").replace("## ", "##   "),
    "no-break spaces": SHEET.replace(": ", ":\xa0"),
    "other marks": re.sub(r"(?m)^( *)- ", r"\1* ", SHEET).replace("```", "~~~").replace("at most 1", "≤ 1"),
    "bold names": re.sub(r"- (Format|Answer|Shown|Hint|Values):", r"- **\1:**", SHEET),
    "underlined": re.sub(r"(?m)^## (.*)", r"\1\n---", SHEET),
    "task heading": changed("# Grow it\n", "# Grow it\n\n## Task\n").replace("## Goals", "### Goal:"),
    "wrapped": changed("Keep the grid.", "Keep\n    the grid.").replace("an input", "an\ninput"),
}


def meaning(exercise):
    sheet = exercise.sheet
    hints = [sheet.hints, *(goal.hint for goal in sheet.goals)]
    return exercise._repr_markdown_(), exercise.starter, exercise.solution, sheet.answer, sheet.hidden, hints


@pytest.mark.parametrize("how", AS_SAVED)
def test_a_sheet_reads_the_same_however_it_was_saved(load, how):
    assert AS_SAVED[how] != SHEET and meaning(load(AS_SAVED[how])) == meaning(load())


# What is replaced, by what, the text on the line that the error must name, and part of its message.
MISTAKES = [
    ("# Grow it\n", "Grow it\n", "Grow it", "starts with its title"),
    ("- Format: 1\n", "- Format: 2\n\n## Videos\n", "Format: 2", "needs a newer kernelviz"),
    ("- Format: 1\n", "", "## Settings", "Add `- Format: 1`"),
    ("Answer: script", "Answer: triton", "triton", "a schedule, a script or CUDA"),
    ("Answer: script", "Answer: schedule", "Answer:", "Define `algorithm`"),
    ("Answer: script", "Anwser: script", "Anwser", "Did you mean 'Answer'"),
    ("Answer: script", "Answer: script\n- answer: CUDA", "answer: CUDA", "at line 10 already"),
    ("Answer: script", "Answer: script\n- Number: 0", "Number", "from 1 up"),
    ("Answer: script", "Answer: script\n- Tolerance: 1e-3", "Tolerance", "rtol = 1e-4"),
    ("## Goals", "## Gaols", "Gaols", "Did you mean 'Goals'"),
    ("## Hints", "## goals", "## goals", "already"),
    ("## Starter", "### More", "### More", "takes only a list"),
    ("## Sizes\n\n- Shown: n = 64\n- Checked: n = 1,000\n", "", "# Grow it", "no section `## Sizes`"),
    ('{"Y": Y}\n```', '{"Y": Y}', "```python", "never closed"),
    ("def reference(a, X, Y):", "def reference(a, X, Y)", "def reference", "not valid Python"),
    ("def reference(a, X, Y):", "def reference(a, x, Y):", "def reference", "asks for 'x'"),
    ("def reference(", "def expected(", "def arguments", "Define `reference`"),
    ("np.exp(X)", "np.expo(X)", "np.expo", r"AttributeError.*with n = 1,000"),
    ('return {"Y": Y}', "return Y", "def reference", "Say which array"),
    ('return {"Y": Y}', "pass", "def reference", "returns nothing"),
    ('{"Y": Y}', '{"Z": Y}', "def reference", "arrays are: X, Y"),
    ('{"Y": Y}', '{"Y": Y[1:]}', "def reference", r"shape \(999,\)"),
    ('"a": 0.3', '"a": [0.3]', "def arguments", "array or a number, not list"),
    ("n = 1,000", "n = 1.000", "1.000", "whole numbers"),
    ("n = 1,000", "n = 100, 200", "100, 200", "whole numbers"),
    ("n = 1,000", "n = 5, n = 6", "n = 5", "given twice"),
    ("n = 1,000", "m = 1000", "m = 1000", "the same sizes"),
    ("- Checked: n = 1,000\n", "", "## Sizes", "Checked: n = 1000"),
    ("- Checked", "  - Checked", "Checked", "must not be indented"),
    ("Outputs per thread", "Output per threads", "Output per", "Did you mean 'Outputs per thread'"),
    ("at most 1", "at least 1", "at least 1", "`at most 4`"),
    ("at most 1", "at most 1,1", "1,1", "`at most 1.5`"),
    ("  - Hint: Keep", "- Hint: Keep", "Hint: Keep", "Indent a hint"),
    ("  - Hint: Keep", "  - Blocks: Keep", "Blocks: Keep", "indented below a goal"),
    ("global_requests /", "global_request /", "global_request", "Did you mean 'global_requests'"),
    ("<= 6", "<=", "Few requests", "not a Python expression"),
    ("- Values:", "- Valeus:", "Valeus", "Did you mean 'values'"),
    ("def answer(", "def grow(", 'kv.size("n")', "must set `answer`"),
    ("if i < n:", "if i < n", "if i < n", "not valid Python"),
]


@pytest.mark.parametrize(("old", "new", "on_line", "message"), MISTAKES)
def test_a_mistake_is_named_with_its_file_and_line(load, tmp_path, old, new, on_line, message):
    text = changed(old, new)
    line = next(number for number, content in enumerate(text.splitlines(), 1) if on_line in content)
    with pytest.raises(SheetError, match=message) as raised:
        load(text)
    assert str(raised.value).startswith(f"{tmp_path / 'grow.md'}, line {line}: ")


def test_something_that_is_not_a_sheet_is_refused(load, tmp_path):
    with pytest.raises(SheetError, match="holds no sheets"):
        kv.exercises.load(tmp_path)
    with pytest.raises(SheetError, match=r"gone\.md cannot be read"):
        kv.exercises.load(tmp_path / "gone.md")
    with pytest.raises(SheetError, match="line 3: This is not UTF-8"):
        load(changed("in place", "à sa place").encode("cp1252"))
    with pytest.raises(SheetError, match="line 1: A sheet starts with its title"):
        load("")


@pytest.mark.parametrize(
    ("goal", "is_met"),
    [
        ("Blocks: at least 16", True),
        ("Blocks: at most 15", False),
        ("Threads per block: at least 64, in whole warps", True),
        ("Threads per block: at least 65", False),
        ("Traffic: at most 1.5", True),
        ("Traffic: at most 1.4", False),
        ("Shared memory: yes", False),
        ("Tensor cores: no", True),
        ("No atomics: `global_atomics == 0`", True),
        ("Shuffles: `len(trace.shuffles) > 0`", False),
        ("Even blocks: `all(one.threads % 2 == n % 2 for one in kernel.launches)`", True),
    ],
)
def test_a_goal_is_measured(load, goal, is_met):
    assert load(with_goal(goal)).check(SCRIPT).passed is is_met


@pytest.mark.parametrize(("formula", "message"), [("1 / barriers < 2", "ZeroDivision"), ("blocks", "True or False")])
def test_a_formula_that_fails_is_the_sheets_fault_and_not_the_learners(load, formula, message):
    with pytest.raises(SheetError, match=f"line 33: .*{message}"):
        load(with_goal(f"Odd: `{formula}`")).check(SCRIPT)


@pytest.mark.parametrize(
    ("tolerance", "factor", "passes"),
    [("rounding", "1.001", False), ("rtol = 1e-2", "1.001", True), ("rtol=1e-2, atol=1e-6", "1.5", False)],
)
def test_the_sheet_sets_the_tolerance(load, tolerance, factor, passes):
    exercise = load(changed("- Answer: script", f"- Answer: script\n- Tolerance: {tolerance}"))
    assert exercise.check(SCRIPT.replace("a * kv", f"{factor} * a * kv")).passed is passes


def test_the_picture_marks_only_what_is_wrong_beyond_rounding(load):
    figure = load().check(SCRIPT.replace("i < n", "i < n - 3")).figure
    assert any("3 of 1,000 elements wrong" in text.get_text() for text in figure.axes[0].texts)


def test_a_folder_is_ordered_by_number_and_then_by_name(load, tmp_path):
    for name in ("week10.md", "Week2.MD", "README.md", "_draft.md", "._week10.md", "notes.txt"):
        (tmp_path / name).write_text(SHEET if name.lower().startswith("week") else "Not a sheet.")
    numbered = changed("- Format: 1", "- Format: 1\n- Number: 5")
    load(numbered, "Zebra Stripes.md")
    course = kv.exercises.load(str(tmp_path))
    assert [(one.number, one.name) for one in course] == [(5, "zebra-stripes"), (6, "week2"), (7, "week10")]
    assert course.get(5) is course.get("Zebra_stripes") is course[0]
    with pytest.raises(kv.ArgumentError, match="They are 5, 6, 7"):
        course.get(1)
    load(numbered, "zoo.md")
    with pytest.raises(SheetError, match=r"zoo\.md, line 10: Zebra Stripes\.md has the number 5 too"):
        kv.exercises.load(tmp_path)


def test_the_built_in_sheets_load_like_any_others():
    course = kv.exercises.load(ROOT / "kernelviz" / "exercises" / "sheets")
    assert repr(course) == repr(kv.exercises.ALL) and len(course) == 19


def test_importing_reads_no_sheet():
    code = "import sys, kernelviz as kv; assert 'markdown_it' not in sys.modules and 'ALL' in dir(kv.exercises)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_handout_has_the_starters_and_no_solution(load, tmp_path, capsys):
    exercise = load()
    folder = tmp_path / "week 1"
    assert main(["handout", str(tmp_path), str(folder)]) == 0
    assert "grow: the solution passes, and the starter fails." in capsys.readouterr().out
    written = "".join(path.read_text() for path in folder.rglob("*.*"))
    assert "+ Y[i]" not in written and "old value" not in written and "forget" not in written
    assert exercise.starter in nbformat.read(folder / "exercises.ipynb", 4).cells[-1].source

    (students,) = kv.exercises.load(folder / "sheets")
    assert students._repr_markdown_() == exercise._repr_markdown_() and students.check(SCRIPT)
    with pytest.raises(kv.ArgumentError, match="without a solution"):
        _ = students.solution
    assert main(["handout", str(tmp_path), str(folder)]) == 1 and "exists already" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_goal("Blocks: 1"), "line 54: The solution does not pass. One block: 16 blocks"),
        (changed("kv.exp(X[i])\n", "kv.exp(X[i]) + Y[i]\n"), "line 39: The starter passes already"),
    ],
    ids=["solution", "starter"],
)
def test_a_sheet_that_asks_the_wrong_thing_is_not_handed_out(load, tmp_path, capsys, text, message):
    load(text)
    assert main(["handout", str(tmp_path), str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err and not Path(tmp_path / "out").exists()

"""Each solution passes; each starter and a typical wrong answer fail, for the reason that the exercise is about."""

import runpy

import nbformat
import numpy as np
import pytest
from pages import ROOT, text_of

import kernelviz as kv
from kernelviz.exercises._sheet import LAUNCHES, NO_FINDINGS, RIGHT_VALUES

ALL = pytest.mark.parametrize("exercise", kv.exercises.ALL, ids=lambda exercise: exercise.name)

# What the starter fails; then a change to the solution that a learner might make, and what that fails.
FAILURES = {
    "first-binding": ("A thread for each", '"threadIdx.x"', '"blockIdx.x"', "One block"),
    "many-blocks": (LAUNCHES, '"i", 256', '"i", [4, None]', LAUNCHES),
    "whole-warps": ("Blocks of whole", '"j", 32', '"j", 25', "Blocks of whole"),
    "guard": (NO_FINDINGS, "i < n", "i < n - 1", RIGHT_VALUES),
    "tall-grid": (LAUNCHES, '"i_0", "blockIdx.x"', '"i_0", "blockIdx.z"', LAUNCHES),
    "coalescing": ("Sectors", '8)\n    .split("j", 32', '64)\n    .split("j", 4', "Sectors"),
    "wide-loads": ("At least 480 bytes", '.vectorize("i_2")', "", "Sectors"),
    "transpose": ("Sectors", "pad=1", "pad=2", "No bank conflicts"),
    "moving-sum": ("Sectors", 'at="i_0"', 'at="k"', "Sectors"),
    "neighbours": ("Sectors", "shfl_xor", "shfl_down", RIGHT_VALUES),
    "groups-of-eight": ("Sectors", "(4, 2, 1)", "(8, 4, 2, 1)", RIGHT_VALUES),
    "row-sums": ("Sectors", '"k", 32', '"k", 128', "No barriers"),
    "whole-gpu-sum": ("At least 32 blocks", '"Y_rf.k_2"', '"Y_rf.k_1"', "Blocks of whole"),
    "fewer-barriers": ("At most 1 barrier", "kv.syncthreads()", "kv.syncwarp()", NO_FINDINGS),
    "tiled-product": ("Sectors", '.cache_read("B", "shared", at="k_0")', "", "Sectors"),
    "register-tile": ("At most 1 wavefront", '.cache_read("B", "local", at="k_1")', "", "At most 1 wavefront"),
    "tensor-cores": ("Tensor cores", "pad=8", "pad=0", "No bank conflicts"),
    "find-the-race": (NO_FINDINGS, "thread]\n                kv.syncthreads()\n\n", "thread]\n\n", NO_FINDINGS),
    "lost-updates": (NO_FINDINGS, "kv.atomic_add(counts[X[i]], 1)", "kv.atomic_add(Y[X[i]], 1)", "Sectors"),
}


@pytest.fixture
def answer_of(tmp_path):
    def run(exercise, code):
        (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.py").write_text(code, encoding="utf-8")
        return runpy.run_path(str(path), {"kv": kv, "exercise": exercise})["answer"]

    return run


def first_failure(verdict):
    assert not verdict and not verdict.passed and verdict.hint and verdict.hint in repr(verdict)
    return next(text for text, is_met in verdict.checks.items() if is_met is False)


def titles(verdict):
    return [ax.get_label() for ax in verdict.figure.axes]


@ALL
def test_the_solution_passes(exercise, answer_of):
    verdict = exercise.check(answer_of(exercise, exercise.solution))
    assert verdict.passed and verdict.hint is None and set(verdict.checks.values()) == {True}, verdict


@ALL
def test_the_starter_fails(exercise, answer_of):
    verdict = exercise.check(answer_of(exercise, exercise.starter))
    assert first_failure(verdict).startswith(FAILURES[exercise.name][0]), verdict


@ALL
def test_a_typical_wrong_answer_fails_with_a_picture(exercise, answer_of):
    _, old, new, requirement = FAILURES[exercise.name]
    assert old in exercise.solution
    verdict = exercise.check(answer_of(exercise, exercise.solution.replace(old, new)))
    assert first_failure(verdict).startswith(requirement), verdict
    assert titles(verdict)


@ALL
def test_the_checker_uses_sizes_that_the_task_does_not_show(exercise):
    sheet = exercise.sheet
    assert len(sheet.hidden) >= 2 and sheet.shown not in sheet.hidden


def test_an_answer_that_suits_only_the_shown_size_fails():
    exercise = kv.exercises.get("many-blocks")
    answer = exercise.schedule.split("i", [4, 256]).bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x")
    answer.build().check()
    verdict = exercise.check(answer)
    assert first_failure(verdict) == LAUNCHES and "None" in verdict.hint and titles(verdict) == ["Loops"]


def test_the_race_appears_only_at_the_hidden_sizes(answer_of):
    exercise = kv.exercises.get("find-the-race")
    racy = answer_of(exercise, exercise.starter)
    assert not racy.simulate(m=4).findings
    verdict = exercise.check(racy.with_args(m=4))
    assert "ran first, as in a loop's previous iteration" in repr(verdict) and "kept, read" in titles(verdict)


def test_the_race_is_shown_in_the_lines_that_the_learner_wrote():
    exercise = kv.exercises.get("find-the-race")
    lines = exercise.starter.splitlines()
    write, read = (next(n for n, line in enumerate(lines, 1) if part in line) for part in ("= X[row", "Y[row"))
    verdict = exercise.check(exercise.starter)
    assert f"race at Python line {write}:" in repr(verdict) and "__syncthreads" not in repr(verdict)
    assert f"kv.syncthreads() after Python line {read}" in repr(verdict)
    lines.insert(read, "                kv.syncthreads()")
    assert exercise.check("\n".join(lines))

    texts = verdict.figure.axes[0].texts
    (height,) = {text.get_position()[1] for text in texts if text.get_text() == str(write)}
    beside_it = "".join(text.get_text() for text in texts if text.get_position()[1] == height)
    assert titles(verdict)[0] == "Your script" and "kept[thread]" in beside_it and "X[row, thread]" in beside_it


@pytest.mark.parametrize(("pad", "ways"), [(0, 32), (2, 2), (4, 4), (32, 32)])
def test_the_transposes_hint_says_one_bank_only_where_that_is_so(pad, ways):
    exercise = kv.exercises.get("transpose")
    verdict = exercise.check(exercise.solution.replace("pad=1", f"pad={pad}"))
    assert f"at worst {ways}-way" in repr(verdict)
    assert ("all in one bank" in verdict.hint) == (ways == 32) and "pad=" in verdict.hint


def test_the_solution_of_a_script_exercise_can_be_run():
    """A script needs its source, which `exec` may not keep. In that case `check` takes the text itself."""
    exercise = kv.exercises.get("neighbours")
    scope = {"kv": kv, "np": np, "exercise": exercise}
    try:
        exec(exercise.solution, scope)
    except kv.AlgorithmError:
        scope["answer"] = exercise.solution
    assert exercise.check(scope["answer"]).passed


def test_a_lost_update_is_told_to_use_an_atomic(answer_of):
    exercise = kv.exercises.get("lost-updates")
    (first, *_) = answer_of(exercise, exercise.starter).simulate(np.zeros(64, "int32"), strict=False).findings
    assert "one's update is lost: use an atomic." in first.message


def test_wrong_values_are_named_and_drawn(answer_of):
    exercise = kv.exercises.get("guard")
    verdict = exercise.check(answer_of(exercise, exercise.solution.replace("i < n", "i < n - 1")))
    assert "in 1 of 1,000 elements. The first is Y[999], which was never written" in repr(verdict)
    assert titles(verdict) == ["Y, as the kernel left it"]
    assert {"right", "never written"} <= {text.get_text() for text in verdict.figure.axes[0].texts}


def test_a_verdict_shows_the_learners_code_as_text(answer_of):
    exercise = kv.exercises.get("guard")
    verdict = exercise.check(answer_of(exercise, exercise.starter.replace("2 * X[i]", "2 * X[i]  # <img src=x>")))
    assert "&lt;img src=x&gt;" in verdict._html() and "<img" not in verdict._html()


def test_a_script_with_a_fixed_size_is_told_to_take_any(answer_of):
    exercise = kv.exercises.get("guard")
    verdict = exercise.check(answer_of(exercise, exercise.solution.replace('kv.size("n")', "1024")))
    assert first_failure(verdict) == LAUNCHES and "kv.size" in verdict.hint


@pytest.mark.nvrtc
def test_an_answer_may_be_cuda():
    source = """__global__ void twice(const float* X, float* Y, int n) {
      // [thread_extent] blockIdx.x = (n + 63) / 64
      // [thread_extent] threadIdx.x = 64
      int i = blockIdx.x * 64 + threadIdx.x;
      if (i < n) Y[i] = X[i] + X[i];
    }"""
    exercise = kv.exercises.get("guard")
    assert exercise.check(kv.from_cuda(source))
    assert first_failure(exercise.check(kv.from_cuda(source.replace("i < n", "i <= n")))) == NO_FINDINGS
    too_wide = exercise.check(kv.from_cuda(source.replace("threadIdx.x = 64", "threadIdx.x = 2 * n")))
    assert first_failure(too_wide) == LAUNCHES and titles(too_wide) == ["Launch limits"]


def test_an_answer_may_be_made_in_the_explorer():
    exercise = kv.exercises.get(1)
    explorer = kv.explore(exercise.schedule)
    explorer.controls["bind i"].value = "threadIdx.x"
    explorer.close()
    assert exercise.check(explorer.schedule) and "Grid" in titles(exercise.check(explorer.schedule))
    with pytest.raises(kv.ArgumentError, match=r"Give its \.schedule"):
        exercise.check(explorer)


@pytest.mark.parametrize(
    ("number", "answer", "message"),
    [
        (1, None, "not NoneType"),
        (1, "result = exercise.schedule", "must set `answer`"),
        (1, "answer = (", "Line 1 of the answer is not valid Python"),
        (1, kv.exercises.get(3).schedule, r"another algorithm. Start from kv.exercises.get\(1\)"),
        (4, kv.exercises.get(4).schedule, "takes a script"),
    ],
)
def test_something_that_is_not_an_answer_is_refused(number, answer, message):
    with pytest.raises(kv.ArgumentError, match=message):
        kv.exercises.get(number).check(answer)


def test_a_built_schedule_is_refused_since_it_has_one_size():
    with pytest.raises(kv.ArgumentError, match=r"without \.build"):
        kv.exercises.get(1).check(kv.exercises.get(1).schedule.build())


@pytest.mark.parametrize("which", [2, np.int64(2), " 2", "many-blocks", " Many Blocks ", "many_blocks"])
def test_an_exercise_is_found_as_people_type_it(which):
    assert kv.exercises.get(which) is kv.exercises.ALL[1]


@pytest.mark.parametrize(("which", "message"), [(0, "from 1 to 19"), ("transpos", "Did you mean"), (1.5, "integer")])
def test_an_unknown_exercise_is_refused(which, message):
    with pytest.raises(kv.ArgumentError, match=message):
        kv.exercises.get(which)


def test_the_notebook_has_every_starter_and_the_guide_every_solution():
    cells = [cell.source for cell in nbformat.read(ROOT / "notebooks" / "exercises.ipynb", 4).cells]
    for exercise in kv.exercises.ALL:
        assert f"exercise = kv.exercises.get({exercise.number})\n{exercise.starter}" in "\n".join(cells)
        assert f"[{exercise.title}](../kernelviz/exercises/sheets/{exercise.name}.md)" in text_of("docs/teaching.md")

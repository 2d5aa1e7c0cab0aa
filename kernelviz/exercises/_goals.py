"""The goals for efficiency that a sheet can set, and how each is read and measured."""

from __future__ import annotations

import ast
import numbers
import re
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

from kernelviz.errors import counted
from kernelviz.exercises._attempt import Attempt, Formula
from kernelviz.exercises._markdown import Item, SheetLine, key_of
from kernelviz.exercises._reference import SheetReference
from kernelviz.hardware.warp import SECTOR_BYTES, WARP_SIZE

Picture = Literal["threads", "memory", "code", "loops"]
WHOLE_NUMBER = r"[1-9]\d{0,2}(?:,\d{3})+|\d+(?:_\d+)*"
_LIMIT = re.compile(rf"(at most|at least|<=|>=|≤|≥|) ?({WHOLE_NUMBER}|\d*\.\d+)\.?")
_SIDES = {"<=": "at most", "≤": "at most", ">=": "at least", "≥": "at least"}


class GoalResult(NamedTuple):
    """How one attempt did on one goal."""

    is_met: bool
    text: str  # what was measured
    severity: float = 0  # the verdict quotes the size at which this is highest


class Goal(NamedTuple):
    """One requirement of a sheet: its wording, its measure, and the hint and the picture for a failure."""

    text: str
    measure: Callable[[Attempt], GoalResult]
    hint: str  # shown if the condition of no conditional hint holds
    picture: Picture
    needs_trace: bool = True  # if not, it is judged first, since too few threads simulate slowly
    conditional_hints: Sequence[tuple[Formula, str]] = ()

    def hint_for(self, attempt: Attempt) -> str:
        return next((hint for condition, hint in self.conditional_hints if condition.holds(attempt)), self.hint)


class _GoalSetting(NamedTuple):
    """The text after a goal's name and colon, such as "at most 4"."""

    text: str
    place: SheetLine

    def limit(self, side: str) -> float:
        """Return the number in a text such as "at most 4". The words are optional, but must be `side` if present."""
        text = self.text.lower().strip("`")
        found = _LIMIT.fullmatch("0" if key_of(text) in ("no", "none") else text)
        if not found or _SIDES.get(found[1], found[1]) not in ("", side):
            raise self.place.error(
                f"This goal takes a limit such as `{side} 4` or `{side} 1.5`, not {self.text!r}. "
                "For any other condition, write a formula between backticks."
            )
        return float(found[2].replace(",", ""))

    def count(self, side: str, least: int = 0) -> int:
        limit = self.limit(side)
        if not limit.is_integer() or limit < least:
            raise self.place.error(f"This goal takes a whole number from {least} up, not {self.text!r}.")
        return int(limit)

    def is_yes(self) -> bool:
        if key_of(self.text) not in ("yes", "no", "none"):
            raise self.place.error(f"This goal takes yes or no, not {self.text!r}.")
        return key_of(self.text) == "yes"


def _outputs_per_thread(value: _GoalSetting) -> Goal:
    most = value.count("at most", 1)

    def measure(attempt: Attempt) -> GoalResult:
        launch = attempt.kernel.launches[-1]
        outputs = attempt.outputs
        threads = launch.blocks * launch.threads
        return GoalResult(outputs <= most * threads, f"{counted(threads, 'thread')} for {outputs:,}", outputs / threads)

    text = "A thread for each output" if most == 1 else f"A thread for every {most} outputs, or more threads"
    return Goal(text, measure, "Launch more threads, so that each has less to do.", "threads", needs_trace=False)


def _blocks(value: _GoalSetting) -> Goal:
    """Return a goal for the blocks. A minimum applies to the first launch, as a later one may need only one block."""
    if re.match(r"`?(at least|>=|≥)", value.text.lower()):
        return _many_blocks(value.count("at least", 1))
    most = value.count("at most", 1)
    if most > 1 and value.text[0].isdecimal():
        raise value.place.error(f"Write `at most {most}` or `at least {most}`.")

    def measure(attempt: Attempt) -> GoalResult:
        return GoalResult(attempt.blocks <= most, counted(attempt.blocks, "block"), attempt.blocks)

    text = "One block" if most == 1 else f"At most {most:,} blocks"
    return Goal(text, measure, "Give each block more of the work.", "threads", needs_trace=False)


def _many_blocks(least: int) -> Goal:
    def measure(attempt: Attempt) -> GoalResult:
        blocks = attempt.kernel.launches[0].blocks
        return GoalResult(blocks >= least, counted(blocks, "block"), -blocks)

    text = f"At least {counted(least, 'block')} in the first launch"
    return Goal(text, measure, "Share the work among more blocks.", "threads", needs_trace=False)


def _threads_per_block(value: _GoalSetting) -> Goal:
    limit, in_whole_warps = re.subn(r"(?i),? ?in whole warps\.?$", "", value.text)
    least = _GoalSetting(limit, value.place).count("at least", 1)

    def measure(attempt: Attempt) -> GoalResult:
        threads = attempt.kernel.launches[0].threads
        has_part_of_a_warp = bool(in_whole_warps and threads % WARP_SIZE)
        return GoalResult(threads >= least and not has_part_of_a_warp, counted(threads, "thread"))

    size = f"{least} threads or more"
    text = f"Blocks of whole warps, and of {size}" if in_whole_warps else f"Blocks of {size}"
    hint = "A block's size is the product of the extents on threadIdx.x, .y and .z. A warp has 32 threads."
    return Goal(text, measure, hint, "threads", needs_trace=False)


def _traffic(value: _GoalSetting) -> Goal:
    most = value.limit("at most")

    def measure(attempt: Attempt) -> GoalResult:
        ratio = attempt.total("sectors") * SECTOR_BYTES / attempt.array_bytes
        return GoalResult(ratio <= most, f"{ratio:.2f} times", ratio)

    hint = "Let neighbouring lanes touch neighbouring elements, and load each element as few times as you can."
    return Goal(f"Sectors that add up to at most {most:g} times the arrays' size", measure, hint, "memory")


def _bytes_per_request(value: _GoalSetting) -> Goal:
    least = value.count("at least", 1)

    def measure(attempt: Attempt) -> GoalResult:
        each = attempt.total("sectors") * SECTOR_BYTES / max(attempt.total("requests", "global"), 1)
        return GoalResult(each >= least, f"{each:.0f} bytes", -each)

    hint = "A lane can move up to 16 bytes in one access."
    return Goal(f"At least {least} bytes in the average request", measure, hint, "memory")


def _bank_conflicts(value: _GoalSetting) -> Goal:
    most = value.count("at most")

    def measure(attempt: Attempt) -> GoalResult:
        conflicts = attempt.total("conflicts")
        worst = f", at worst {attempt.bank_ways:.3g}-way" if conflicts else ""
        return GoalResult(conflicts <= most, counted(conflicts, "conflict") + worst, conflicts)

    text = f"At most {counted(most, 'bank conflict')}" if most else "No bank conflicts"
    hint = "A bank serves one word at a time, so lanes that need different words of it must wait. Try padding the rows."
    return Goal(text, measure, hint, "memory")


def _barriers_per_block(value: _GoalSetting) -> Goal:
    most = value.count("at most")

    def measure(attempt: Attempt) -> GoalResult:
        each = attempt.trace.barriers / attempt.blocks
        return GoalResult(each <= most, _number_text(each), each)

    text = f"At most {counted(most, 'barrier')} in a block" if most else "No barriers"
    return Goal(text, measure, "A barrier is needed only where two warps use the same data.", "code")


def _shared_memory(value: _GoalSetting) -> Goal:
    is_wanted = value.is_yes()

    def measure(attempt: Attempt) -> GoalResult:
        requests = attempt.total("requests", "shared")
        return GoalResult(bool(requests) == is_wanted, counted(requests, "request"), requests)

    if is_wanted:
        return Goal("Shared memory", measure, "Put the data that a block's threads share in shared memory.", "code")
    return Goal("No shared memory", measure, "The lanes of a warp can pass values by shuffles.", "code")


def _tensor_cores(value: _GoalSetting) -> Goal:
    is_wanted = value.is_yes()

    def measure(attempt: Attempt) -> GoalResult:
        return GoalResult(attempt.kernel.call.program.uses_tensor_cores == is_wanted, "")

    if is_wanted:
        return Goal("Tensor cores", measure, "Multiply whole tiles on the tensor cores.", "loops", needs_trace=False)
    return Goal("No tensor cores", measure, "Multiply element by element.", "loops", needs_trace=False)


GOALS: dict[str, Callable[[_GoalSetting], Goal]] = {
    "Outputs per thread": _outputs_per_thread,
    "Blocks": _blocks,
    "Threads per block": _threads_per_block,
    "Traffic": _traffic,
    "Bytes per request": _bytes_per_request,
    "Bank conflicts": _bank_conflicts,
    "Barriers per block": _barriers_per_block,
    "Shared memory": _shared_memory,
    "Tensor cores": _tensor_cores,
}


def _formula_goal(text: str, formula: Formula) -> Goal:
    """Return the goal that a formula is true. If the formula is a comparison, the verdict quotes its left side."""

    def measure(attempt: Attempt) -> GoalResult:
        is_met = formula.holds(attempt)
        tree = formula.tree
        if not (isinstance(tree, ast.Compare) and len(tree.ops) == 1):
            return GoalResult(is_met, "")
        left = formula.value(attempt, tree.left)
        if not isinstance(left, numbers.Real) or isinstance(tree.left, ast.Constant):
            return GoalResult(is_met, "")
        is_lower_limit = isinstance(tree.ops[0], ast.Gt | ast.GtE)
        return GoalResult(is_met, _number_text(float(left)), -float(left) if is_lower_limit else float(left))

    picture: Picture = "code" if formula.needs_trace else "threads"
    return Goal(text, measure, f"This goal asks for {ast.unparse(formula.tree)}.", picture, formula.needs_trace)


def _number_text(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def read_goal(item: Item, reference: SheetReference, sizes: Collection[str]) -> Goal:
    """Return the goal in an entry such as "Traffic: at most 4" or "Own words: `formula`", with its hints."""
    own_words = re.fullmatch(r"(.+?) ?: ?`([^`]+)`\.?", item.text)
    if own_words and not _LIMIT.fullmatch(own_words[2]):
        goal = _formula_goal(own_words[1], Formula(own_words[2], item.place, reference, sizes))
    else:
        name, value = item.named(GOALS, "goals")
        goal = GOALS[name](_GoalSetting(value, item.place))

    general_hints = []
    conditional_hints = []
    for entry in item.children:
        found = re.fullmatch(r"(?i)[*_]*hint(?: if `([^`]+)`)?[*_]* ?:(?:[*_]+ )? ?(.+)", entry.text)
        if not found or entry.children:
            raise entry.place.error('What is indented below a goal is "- Hint: text" or "- Hint if `formula`: text".')
        if found[1]:
            conditional_hints.append((Formula(found[1], entry.place, reference, sizes), found[2]))
        else:
            general_hints.append(found[2])
    return goal._replace(
        hint=" ".join(general_hints) or goal.hint,
        conditional_hints=conditional_hints,
        needs_trace=goal.needs_trace or any(condition.needs_trace for condition, _ in conditional_hints),
    )

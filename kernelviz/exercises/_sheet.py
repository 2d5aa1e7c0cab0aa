"""Read a sheet, which is the Markdown file that defines an exercise. docs/sheets.md describes the format."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from kernelviz.check.comparison import GivenTolerance
from kernelviz.exercises._goals import WHOLE_NUMBER, Goal, read_goal
from kernelviz.exercises._markdown import TASK, Document, Item, Section, SheetLine, key_of, read_document
from kernelviz.exercises._reference import SheetReference, Sizes, parse_python
from kernelviz.sim.machine.findings import Kind

FORMAT = 1
LAUNCHES = "It builds and launches"
NO_FINDINGS = "The simulator finds no fault"
RIGHT_VALUES = "The right values"
HINT_KINDS = ("build", "other sizes", "launch", "arguments", "slow", "values", *get_args(Kind))

_SETTINGS = ("Format", "Answer", "Number", "Tolerance")
_ANSWERS = ("schedule", "script", "cuda")
_CUDA_LANGUAGES = ("cuda", "cu", "cpp", "c++", "c")
_SIZE = re.compile(rf"([^\W\d]\w*) ?= ?(?:({WHOLE_NUMBER})|2 ?\*\* ?(\d\d?))(?: ?[,;] ?| |\.?$)(?!\d)")


@dataclass(frozen=True)
class Sheet:
    """Everything that one sheet says, read and checked."""

    path: Path
    title: str
    task: str
    answer: str  # one of _ANSWERS
    number: int | None
    number_place: SheetLine
    tolerance: GivenTolerance | None  # None allows the kernel's own rounding
    reference: SheetReference
    shown: Sizes  # the sizes that the task shows
    hidden: Sequence[Sizes]  # the sizes at which an answer is simulated
    only_launched: Sequence[Sizes]  # the sizes that are too large to simulate
    goals: Sequence[Goal]
    hints: Mapping[str, str]  # by one of HINT_KINDS; each replaces the general one
    starter: str
    solution: str | None
    document: Document

    @property
    def name(self) -> str:
        return name_of(self.path.stem)

    @property
    def requirements(self) -> list[str]:
        return [LAUNCHES, NO_FINDINGS, RIGHT_VALUES, *(goal.text for goal in self.goals)]

    def try_every_size(self) -> None:
        """Run the teacher's Python, so that its mistakes show before any learner's answer is judged."""
        if self.reference.has_algorithm:
            for sizes in (self.shown, *self.only_launched):
                self.reference.schedule(sizes)
        for sizes in self.hidden:
            self.reference.case(sizes)


def name_of(text: str) -> str:
    """Return an exercise's name from that of its file, or as someone typed it."""
    return "-".join(text.lower().replace("_", " ").split())


def read_sheet(path: Path) -> Sheet:
    document = read_document(path)
    settings = _read_settings(document)
    reference = SheetReference(document.required("reference").code())
    shown, hidden, only_launched = _read_sizes(document.required("sizes"))
    solution = document.sections.get("solution")
    return Sheet(
        path=path,
        title=document.title,
        task=document.sections[TASK].markdown(),
        answer=_read_answer(settings["Answer"], reference),
        number=_read_number(settings["Number"]) if "Number" in settings else None,
        number_place=settings.get("Number", settings["Format"]).place,
        tolerance=_read_tolerance(settings["Tolerance"]) if "Tolerance" in settings else None,
        reference=reference,
        shown=shown,
        hidden=hidden,
        only_launched=only_launched,
        goals=_read_goals(document.items("goals"), reference, shown),
        hints={kind: item.text for kind, item in _by_name(document.items("hints"), HINT_KINDS, "kinds").items()},
        starter=_python_of(document.required("starter")),
        solution=_solution_text(solution) if solution else None,
        document=document,
    )


def _by_name(items: Sequence[Item], known: Collection[str], plural: str) -> dict[str, Item]:
    """Return the value of each "name: value", with its place."""
    values: dict[str, Item] = {}
    for item in _unindented(items):
        name, value = item.named(known, plural)
        if name in values:
            raise item.place.error(f"{name} is given at line {values[name].place.line} already.")
        if not value:
            raise item.place.error(f"{name} has nothing after its colon.")
        values[name] = Item(item.place, value)
    return values


def _unindented(items: Sequence[Item]) -> Sequence[Item]:
    """Return `items`, or raise SheetError if one has entries indented below it."""
    for item in items:
        if item.children:
            raise item.children[0].place.error("This must not be indented. Only the hints of a goal are.")
    return items


def _read_settings(document: Document) -> dict[str, Item]:
    """Return the settings by name. The version is checked first, since a later format may have other sections."""
    items = document.items("settings")
    for item in items:
        name, _, version = item.text.partition(":")
        if key_of(name) == "format" and key_of(version) != str(FORMAT):
            raise item.place.error(
                f"The sheet's format is {version.strip()!r}, and this kernelviz reads format {FORMAT}. "
                "A later format needs a newer kernelviz."
            )
    if document.layout_errors:
        raise document.layout_errors[0]
    section = document.required("settings")
    settings = _by_name(items, _SETTINGS, "settings")
    if "Format" not in settings:
        raise section.place.error(f"The settings lack the format's version. Add `- Format: {FORMAT}`.")
    if "Answer" not in settings:
        raise section.place.error("The settings lack the kind of answer. Add `- Answer: schedule`, or script, or CUDA.")
    return settings


def _read_answer(item: Item, reference: SheetReference) -> str:
    answer = key_of(item.text)
    if answer not in _ANSWERS:
        raise item.place.error(f"An answer is a schedule, a script or CUDA, not {item.text!r}.")
    if answer == "schedule" and not reference.has_algorithm:
        raise item.place.error("A schedule needs an algorithm to start from. Define `algorithm` in the Reference.")
    return answer


def _read_number(item: Item) -> int:
    if not re.fullmatch(r"0*[1-9]\d{0,8}", item.text):
        raise item.place.error(f"An exercise's number is a whole number from 1 up, not {item.text!r}.")
    return int(item.text)


def _read_tolerance(item: Item) -> GivenTolerance | None:
    if key_of(item.text) == "rounding":
        return None
    if key_of(item.text) == "exact":
        return GivenTolerance(rtol=0, atol=0)
    pair = r"([ra]tol) ?= ?((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?: ?[,;] ?| |$)"
    text = item.text.lower().replace("`", "")
    given = {name: float(number) for name, number in re.findall(pair, text)}
    if not re.fullmatch(f"(?:{pair})+", text) or not all(map(math.isfinite, given.values())):
        raise item.place.error(
            f"A tolerance is exact, rounding, or as in `rtol = 1e-4, atol = 1e-6`, not {item.text!r}."
        )
    return GivenTolerance(rtol=given.get("rtol", 0), atol=given.get("atol", 0))


def _read_sizes(section: Section) -> tuple[Sizes, list[Sizes], list[Sizes]]:
    """Return the sizes that are shown, those that are checked, and those that are only launched."""
    by_use: dict[str, list[Sizes]] = {"Shown": [], "Checked": [], "Launched": []}
    names: list[str] = []
    for item in _unindented(section.items()):
        use, text = item.named(by_use, "kinds of size")
        sizes = _sizes_in(text.replace("`", ""), item.place)
        names = names or list(sizes)
        if set(sizes) != set(names):
            raise item.place.error(f"Every line gives the same sizes, and the first has {', '.join(names)}.")
        if use == "Shown" and by_use[use]:
            raise item.place.error("Only one line of sizes is shown. Call the others Checked.")
        by_use[use].append(sizes)
    for use in ("Shown", "Checked"):
        if not by_use[use]:
            raise section.place.error(f"The sizes lack a line such as `- {use}: n = 1000`.")
    return by_use["Shown"][0], by_use["Checked"], by_use["Launched"]


def _sizes_in(text: str, place: SheetLine) -> Sizes:
    if not text or _SIZE.sub("", text):
        raise place.error(f"Sizes are whole numbers, as in `m = 72, n = 10,000` or `n = 2**16`, not {text!r}.")
    sizes: dict[str, int] = {}
    for name, number, power in _SIZE.findall(text):
        if name in sizes:
            raise place.error(f"{name} is given twice. Put each set of sizes on a line of its own.")
        sizes[name] = int(number.replace(",", "")) if number else 2 ** int(power)
    return sizes


def _read_goals(items: Sequence[Item], reference: SheetReference, sizes: Sizes) -> list[Goal]:
    goals: list[Goal] = []
    for item in items:
        if re.match(r"hint( if\b|$)", key_of(item.text.partition(":")[0])):
            raise item.place.error("Indent a hint below its goal, by two spaces or more.")
        goal = read_goal(item, reference, sizes)
        if goal.text in (LAUNCHES, NO_FINDINGS, RIGHT_VALUES, *(other.text for other in goals)):
            raise item.place.error(f"The sheet asks for {goal.text!r} already.")
        goals.append(goal)
    return goals


def _python_of(section: Section) -> str:
    """Return Python that sets `answer`. A block of CUDA becomes a call of `kv.from_cuda`."""
    code = section.code()
    if code.language in _CUDA_LANGUAGES:
        quotes = next((quotes for quotes in ('"""', "'''") if quotes not in code.text), None)
        literal = f"r{quotes}\n{code.text}{quotes}" if quotes else repr(code.text)
        return f"answer = kv.from_cuda({literal})\n"
    tree = parse_python(code)
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    names |= {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    if "answer" not in names:
        raise code.place.error(f"The Python in {section.heading} must set `answer`. For CUDA, open it with ```cuda.")
    return code.text


def _solution_text(section: Section) -> str:
    """Return the section's code, and then its prose as comments."""
    why = "".join(f"# {line}".rstrip() + "\n" for line in section.markdown(with_code=False).splitlines())
    return f"{_python_of(section)}\n{why}" if why else _python_of(section)

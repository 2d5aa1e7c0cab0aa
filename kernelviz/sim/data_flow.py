"""Which arrays' values reach each address and divisor of a kernel, worked out without running it.

A front end describes the kernel as a graph, in which a variable stands for every value that it is ever given.
Addresses count bytes.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from kernelviz.ir.bits import packed_type
from kernelviz.sim.machine.sources import ArraySource, SeededRandom

Node = int
Action = Literal["load", "store", "atomic", "divide", "repeat", "assert"]

# The operations that sizes commonly go through, for `Graph.mix`.
FOLDS: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("//", "quotient"), lambda a, b: a // b if b else 0),
    **dict.fromkeys(("%", "remainder"), lambda a, b: a % b if b else 0),
    ">>": operator.rshift,
    "&": operator.and_,
    "min": min,
    "max": max,
}
_MAX_TERMS = 8  # in a form; a loop that multiplies would add them without end


@dataclass(frozen=True, eq=False)
class Memory:
    name: str
    shape: tuple[int, ...]
    element_size: int


class Term(NamedTuple):
    """An element of an integer array, times a number."""

    array: str
    factor: int


@dataclass(frozen=True)
class Form:
    """A pointer into one of `memories`, plus `constant`, plus `terms`, plus unknown multiples of `strides`.

    The arrays in `mixed` go into it in some other way than as terms. Those in `deciding` choose which value it is.
    """

    constant: int = 0
    strides: frozenset[int] = frozenset()
    terms: frozenset[Term] = frozenset()
    memories: frozenset[Memory] = frozenset()
    mixed: frozenset[str] = frozenset()
    deciding: frozenset[str] = frozenset()

    @property
    def arrays(self) -> frozenset[str]:
        """Every seeded array that it depends on."""
        return self.mixed | self.deciding | {term.array for term in self.terms}

    @property
    def has_one_offset(self) -> bool:
        return not (self.strides or self.terms)

    @property
    def is_number(self) -> bool:
        return self.has_one_offset and not self.memories


_UNKNOWN = Form(strides=frozenset({1}))


class Use(NamedTuple):
    """An access and its address, a division and its divisor, or a loop or an `assert` and its condition."""

    action: Action
    line: int
    form: Form

    @property
    def is_access(self) -> bool:
        return self.action in ("load", "store", "atomic")


@dataclass
class _Cells:
    """What a memory holds: at constant offsets, and anywhere."""

    at: dict[int, Form] = field(default_factory=dict)
    anywhere: Form | None = None


class Graph:
    """`arguments` has a `ArraySource` for each array and a number for each scalar."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._arguments = arguments
        self._forms: list[Form | None] = []  # None until a value has reached the node
        self._rules: list[Callable[[], None]] = []
        self._variables: dict[Hashable, Node] = {}
        self._arrays: dict[str, Node] = {}
        self._cells: dict[Memory, _Cells] = defaultdict(_Cells)
        self._uses: list[tuple[Action, int, Node]] = []
        self._waiting: list[tuple[Node, Callable[[], None]]] = []
        self._has_changed = False
        self._unset: Form | None = None  # what a node counts as before any value reaches it
        self.unknown = self._node(_UNKNOWN)

    def __len__(self) -> int:
        return len(self._forms)

    # Values.

    def number(self, value: Any) -> Node:
        return self._node(Form(int(value))) if isinstance(value, int | np.integer) else self.unknown

    def argument(self, name: str) -> Node:
        """A scalar's value, or a pointer to an array."""
        if not isinstance(source := self._arguments.get(name), ArraySource):
            return self.number(source)
        if name not in self._arrays:
            memory = Memory(name, source.shape, source.dtype.itemsize)
            self._arrays[name] = self.pointer(memory)
            self._cells[memory].anywhere = _contents(name, source)
        return self._arrays[name]

    def pointer(self, memory: Memory, offset: int = 0) -> Node:
        return self._node(Form(offset, memories=frozenset({memory})))

    def variable(self, key: Hashable) -> Node:
        if key not in self._variables:
            self._variables[key] = self._node(None)
        return self._variables[key]

    def assign(self, variable: Node, value: Node) -> None:
        def rule() -> None:
            if form := self._form(value):
                self._set(variable, _either(self._forms[variable], form))

        self._rules.append(rule)

    def decide(self, variable: Node, condition: Node) -> None:
        """Note that `condition` chooses among the values of `variable`."""
        self.assign(variable, self._derived(_decided, variable, condition))

    def add(self, a: Node, b: Node) -> Node:
        return self._derived(_sum, a, b)

    def multiply(self, a: Node, b: Node) -> Node:
        return self._derived(_product, a, b)

    def subtract(self, a: Node, b: Node) -> Node:
        return self.add(a, self.multiply(b, self.number(-1)))

    def shift_left(self, value: Node, places: Node) -> Node:
        return self.multiply(value, self.mix(places, fold=lambda count: 1 << min(count, 64)))

    def choose(self, condition: Node, a: Node, b: Node) -> Node:
        return self._derived(lambda c, x, y: _decided(_either(x, y), c), condition, a, b)

    def mix(self, *operands: Node, fold: Callable[..., int] | None = None) -> Node:
        """Any other operation. `fold` works it out for numbers that are not negative."""
        return self._derived(functools.partial(_mixture, fold=fold), *operands)

    # Memory, divisions and branches.

    def load(self, address: Node, line: int, action: Action = "load") -> Node:
        self._uses.append((action, line, address))
        result = self._node(None)

        def rule() -> None:
            if (place := self._form(address)) and (value := self._read(place)):
                self._set(result, _decided(value, place))

        self._rules.append(rule)
        return result

    def store(self, address: Node, value: Node, line: int) -> None:
        self._uses.append(("store", line, address))
        self._write(address, value)

    def atomic(self, address: Node, operands: list[Node], line: int) -> Node:
        found = self.load(address, line, "atomic")
        self._write(address, self.mix(found, *operands))
        return found

    def decide_contents(self, address: Node, condition: Node) -> None:
        """Note that `condition` chooses whether the memory at `address` is written."""
        held = self._node(None)
        self._rules.append(lambda: self._set(held, (place := self._form(address)) and self._read(place)))
        self._write(address, self._derived(_decided, held, condition))

    def use(self, action: Action, value: Node, line: int) -> None:
        """Note a divisor or a condition."""
        self._uses.append((action, line, value))

    def if_dependent(self, condition: Node, describe: Callable[[], None]) -> None:
        """Call `describe` to add what a branch decides, but only if seeded values turn out to reach its condition."""
        self._waiting.append((condition, describe))

    def uses(self) -> list[Use]:
        """Solve the graph."""
        for unset in (None, _UNKNOWN):
            self._unset = unset
            self._has_changed = True
            while self._has_changed:
                self._has_changed = False
                for rule in self._rules:
                    rule()
                self._describe_branches()
        return [Use(action, line, self._form(node) or _UNKNOWN) for action, line, node in self._uses]

    def _describe_branches(self) -> None:
        waiting = self._waiting
        self._waiting = []
        for condition, describe in waiting:
            if (form := self._forms[condition]) and form.arrays:
                describe()
                self._has_changed = True
            else:
                self._waiting.append((condition, describe))

    def _node(self, form: Form | None) -> Node:
        self._forms.append(form)
        return len(self._forms) - 1

    def _form(self, node: Node) -> Form | None:
        return self._forms[node] or self._unset

    def _set(self, node: Node, form: Form | None) -> None:
        if form != self._forms[node]:
            self._forms[node] = form
            self._has_changed = True

    def _derived(self, function: Callable[..., Form], *operands: Node) -> Node:
        result = self._node(None)

        def rule() -> None:
            if all(forms := [self._form(operand) for operand in operands]):
                self._set(result, function(*forms))

        self._rules.append(rule)
        return result

    def _read(self, place: Form) -> Form | None:
        def held() -> Iterator[Form | None]:
            for cells in map(self._cells.__getitem__, place.memories):
                yield cells.anywhere
                yield from [cells.at.get(place.constant)] if place.has_one_offset else cells.at.values()

        found = [form for form in held() if form]
        return functools.reduce(_either, found) if found else self._unset

    def _write(self, address: Node, value: Node) -> None:
        def rule() -> None:
            if not ((place := self._form(address)) and (form := self._form(value))):
                return
            for cells in map(self._cells.__getitem__, place.memories):
                old = cells.at.get(place.constant) if place.has_one_offset else cells.anywhere
                if (new := _either(old, _decided(form, place))) == old:
                    continue
                self._has_changed = True
                if place.has_one_offset:
                    cells.at[place.constant] = new
                else:
                    cells.anywhere = new

        self._rules.append(rule)


def _contents(name: str, source: ArraySource) -> Form:
    if not isinstance(source, SeededRandom):
        return _UNKNOWN
    if source.dtype.kind in "iu" and not packed_type(source.dtype):
        return Form(terms=frozenset({Term(name, 1)}))
    return replace(_UNKNOWN, mixed=frozenset({name}))


def _mixture(*forms: Form, fold: Callable[..., int] | None = None) -> Form:
    deciding = frozenset[str]().union(*(form.deciding for form in forms))
    if fold and all(form.is_number and form.constant >= 0 for form in forms):
        return Form(fold(*(form.constant for form in forms)), deciding=deciding)
    mixed = frozenset[str]().union(*(form.mixed | {term.array for term in form.terms} for form in forms))
    memories = frozenset[Memory]().union(*(form.memories for form in forms))
    return Form(0, _UNKNOWN.strides, frozenset(), memories, mixed, deciding)


def _decided(form: Form, condition: Form) -> Form:
    return form if (arrays := condition.arrays) <= form.deciding else replace(form, deciding=form.deciding | arrays)


def _combined(a: Form, b: Form, constant: int) -> Form:
    sets = a.strides | b.strides, a.terms | b.terms, a.memories | b.memories, a.mixed | b.mixed, a.deciding | b.deciding
    return Form(constant, *sets)


def _sum(a: Form, b: Form) -> Form:
    total = _combined(a, b, a.constant + b.constant)
    # Two elements with one factor would look like one, whose range is half theirs.
    return replace(total, mixed=total.mixed | {term.array for term in a.terms & b.terms})


def _product(a: Form, b: Form) -> Form:
    if not b.is_number:
        return _product(b, a) if a.is_number else _mixture(a, b)
    factor = b.constant
    if not factor or (factor < 0 and a.terms):
        return _mixture(a, b, fold=lambda *_: 0)
    strides = frozenset(stride * abs(factor) for stride in a.strides)
    terms = frozenset(Term(term.array, term.factor * factor) for term in a.terms)
    return Form(a.constant * factor, strides, terms, a.memories, a.mixed, a.deciding | b.deciding)


def _either(old: Form | None, new: Form) -> Form:
    """A form that covers both. Repeating this with ever other `new` forms comes to an end."""
    if old is None or old == new:
        return new
    both = _combined(old, new, new.constant if new.terms and not old.terms else old.constant)
    if old.constant != new.constant and bool(old.terms) == bool(new.terms):
        # A counter that starts at an element, as a row pointer's does, may go anywhere. One within a row stays there.
        step = abs(new.constant - old.constant)
        passed = {term.array for term in both.terms if step >= term.factor}
        both = replace(both, strides=both.strides | _UNKNOWN.strides, mixed=both.mixed | passed)
    if len(both.strides) > max(_MAX_TERMS, len(old.strides)):
        both = replace(both, strides=old.strides | _UNKNOWN.strides)
    if len(both.terms) > max(_MAX_TERMS, len(old.terms)):
        both = replace(both, terms=old.terms, mixed=both.mixed | {term.array for term in both.terms})
    return both

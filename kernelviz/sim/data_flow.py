"""Find which input arrays' values reach each address, divisor and condition of a kernel, without running it.

Arrays that a call leaves out are filled with seeded random values. If a kernel reads `table[ids[t]]`, those of `ids`
must be valid indices of `table`. This analysis finds that the address is `table + 4 * (an element of ids)`, from which
the valid range can be computed.

Each front end describes its kernel to a `Graph`, in its `value_flow.py`. The graph then propagates a `Form` to every
node until nothing changes. The order of statements is ignored: a variable stands for every value that it is ever
assigned. Addresses count bytes.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from kernelviz.ir.bits import packed_type
from kernelviz.sim.machine.sources import ArraySource, SeededRandom

Node = int
Action = Literal["load", "store", "atomic", "divide", "repeat", "assert"]

# The non-linear operations that are evaluated on constants, because kernels commonly compute sizes with them.
_FOLDS: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("//", "quotient"), lambda a, b: a // b if b else 0),
    **dict.fromkeys(("%", "remainder"), lambda a, b: a % b if b else 0),
    ">>": operator.rshift,
    "&": operator.and_,
    "min": min,
    "max": max,
}
_MAX_TERMS = 8  # in one form. Without a limit, a loop that multiplies would add terms for ever


@dataclass(frozen=True, eq=False)
class Memory:
    """An array that a pointer can point into: an argument, or a shared or local variable."""

    name: str
    shape: tuple[int, ...]
    element_size: int


class Term(NamedTuple):
    """An element of a seeded integer array, multiplied by a constant factor."""

    array: str
    factor: int


@dataclass(frozen=True)
class Form:
    """What is known of a value: it is `constant`, plus `terms`, plus unknown multiples of `strides`.

    A pointer is such an offset into one of `memories`. The value depends non-linearly on the seeded arrays in `mixed`,
    and through a condition or an index on those in `deciding`.
    """

    constant: int = 0
    strides: frozenset[int] = frozenset()
    terms: frozenset[Term] = frozenset()
    memories: frozenset[Memory] = frozenset()
    mixed: frozenset[str] = frozenset()
    deciding: frozenset[str] = frozenset()

    @property
    def arrays(self) -> frozenset[str]:
        """The names of all the seeded arrays that the value depends on."""
        return self.mixed | self.deciding | {term.array for term in self.terms}

    @property
    def has_one_offset(self) -> bool:
        return not (self.strides or self.terms)

    @property
    def is_number(self) -> bool:
        return self.has_one_offset and not self.memories


_UNKNOWN = Form(strides=frozenset({1}))


class Use(NamedTuple):
    """One use of a value on a line: as an address, as a divisor, or as the condition of a loop or an `assert`."""

    action: Action
    line: int
    form: Form

    @property
    def is_access(self) -> bool:
        return self.action in ("load", "store", "atomic")


@dataclass
class _MemoryContents:
    """The values that have been stored in one array: at constant offsets, and at offsets that vary."""

    at: dict[int, Form] = field(default_factory=dict)
    anywhere: Form | None = None


class Graph:
    """The data-flow graph of a kernel. Most methods add a node for a value and return it, and `uses` solves the graph.

    `arguments` has an `ArraySource` for each array and a number for each scalar.
    """

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._arguments = arguments
        self._forms: list[Form | None] = []  # None until a value has reached the node
        self._rules: list[Callable[[], None]] = []
        self._variables: dict[Hashable, Node] = {}
        self._arrays: dict[str, Node] = {}
        self._contents: dict[Memory, _MemoryContents] = defaultdict(_MemoryContents)
        self._uses: list[tuple[Action, int, Node]] = []
        self._deferred_branches: list[tuple[Node, Callable[[], None]]] = []
        self._has_changed = False
        self._unset: Form | None = None  # what a node counts as before any value reaches it
        self.unknown = self._node(_UNKNOWN)

    def __len__(self) -> int:
        return len(self._forms)

    # Values.

    def number(self, value: Any) -> Node:
        """Return the node for a constant. Only integers are tracked."""
        return self._node(Form(int(value))) if isinstance(value, int | np.integer) else self.unknown

    def argument(self, name: str) -> Node:
        """Return the node for an argument: a scalar's value, or a pointer to an array."""
        source = self._arguments.get(name)
        if not isinstance(source, ArraySource):
            return self.number(source)
        if name not in self._arrays:
            memory = Memory(name, source.shape, source.dtype.itemsize)
            self._arrays[name] = self.pointer(memory)
            self._contents[memory].anywhere = _initial_contents(name, source)
        return self._arrays[name]

    def pointer(self, memory: Memory, offset: int = 0) -> Node:
        return self._node(Form(offset, memories=frozenset({memory})))

    def variable(self, key: Hashable) -> Node:
        """Return the node for the variable that `key` identifies, adding it on first use."""
        if key not in self._variables:
            self._variables[key] = self._node(None)
        return self._variables[key]

    def assign(self, variable: Node, value: Node) -> None:
        """Record that `value` is one of the values of `variable`."""

        def rule() -> None:
            if form := self._form(value):
                self._set(variable, _join(self._forms[variable], form))

        self._rules.append(rule)

    def decide(self, variable: Node, condition: Node) -> None:
        """Record that `condition` chooses among the values of `variable`."""
        self.assign(variable, self._derived(_controlled_by, variable, condition))

    def add(self, a: Node, b: Node) -> Node:
        return self._derived(_sum, a, b)

    def multiply(self, a: Node, b: Node) -> Node:
        return self._derived(_product, a, b)

    def operation(self, name: str, operands: Sequence[Node]) -> Node:
        """Return the result of an integer operation, which is named as in the IR: "+", "<<" or "min", for example."""
        match name, operands:
            case "+", [a, b]:
                return self.add(a, b)
            case "-", [a, b]:
                return self.add(a, self.multiply(b, self.number(-1)))
            case "*", [a, b]:
                return self.multiply(a, b)
            case "<<", [value, places]:
                return self.multiply(value, self.mix(places, fold=lambda count: 1 << min(count, 64)))
        return self.mix(*operands, fold=_FOLDS.get(name))

    def choose(self, condition: Node, a: Node, b: Node) -> Node:
        """Return the node for `a if condition else b`."""
        return self._derived(lambda c, x, y: _controlled_by(_join(x, y), c), condition, a, b)

    def mix(self, *operands: Node, fold: Callable[..., int] | None = None) -> Node:
        """Return the result of a non-linear operation. `fold` evaluates it on non-negative constants."""
        return self._derived(functools.partial(_non_linear, fold=fold), *operands)

    # Memory, divisions and branches.

    def load(self, address: Node, line: int, action: Action = "load") -> Node:
        self._uses.append((action, line, address))
        result = self._node(None)

        def rule() -> None:
            if (place := self._form(address)) and (value := self._read(place)):
                self._set(result, _controlled_by(value, place))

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
        """Record that `condition` chooses whether the memory at `address` is written."""
        held = self._node(None)

        def rule() -> None:
            place = self._form(address)
            self._set(held, place and self._read(place))

        self._rules.append(rule)
        self._write(address, self._derived(_controlled_by, held, condition))

    def use(self, action: Action, value: Node, line: int) -> None:
        """Record that `value` is a divisor or a condition on `line`."""
        self._uses.append((action, line, value))

    def if_dependent(self, condition: Node, describe: Callable[[], None]) -> None:
        """Defer `describe`, which records what a branch controls, until a seeded array reaches `condition`."""
        self._deferred_branches.append((condition, describe))

    def uses(self) -> list[Use]:
        """Solve the graph, and return every recorded use with the form of its value."""
        for unset in (None, _UNKNOWN):  # in the second pass, a node that no value has reached may have any value
            self._unset = unset
            self._has_changed = True
            while self._has_changed:
                self._has_changed = False
                for rule in self._rules:
                    rule()
                self._describe_branches()
        return [Use(action, line, self._form(node) or _UNKNOWN) for action, line, node in self._uses]

    def _describe_branches(self) -> None:
        deferred = self._deferred_branches
        self._deferred_branches = []
        for condition, describe in deferred:
            if (form := self._forms[condition]) and form.arrays:
                describe()
                self._has_changed = True
            else:
                self._deferred_branches.append((condition, describe))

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
        """Return a node whose form is `function` of the forms of `operands`."""
        result = self._node(None)

        def rule() -> None:
            forms = [self._form(operand) for operand in operands]
            if all(forms):
                self._set(result, function(*forms))

        self._rules.append(rule)
        return result

    def _read(self, place: Form) -> Form | None:
        def held() -> Iterator[Form | None]:
            for contents in map(self._contents.__getitem__, place.memories):
                yield contents.anywhere
                yield from [contents.at.get(place.constant)] if place.has_one_offset else contents.at.values()

        found = [form for form in held() if form]
        return functools.reduce(_join, found) if found else self._unset

    def _write(self, address: Node, value: Node) -> None:
        def rule() -> None:
            place = self._form(address)
            form = self._form(value)
            if not (place and form):
                return
            for contents in map(self._contents.__getitem__, place.memories):
                old = contents.at.get(place.constant) if place.has_one_offset else contents.anywhere
                new = _join(old, _controlled_by(form, place))
                if new == old:
                    continue
                self._has_changed = True
                if place.has_one_offset:
                    contents.at[place.constant] = new
                else:
                    contents.anywhere = new

        self._rules.append(rule)


def _initial_contents(name: str, source: ArraySource) -> Form:
    """Return the form of any element of an array argument."""
    if not isinstance(source, SeededRandom):
        return _UNKNOWN
    if source.dtype.kind in "iu" and not packed_type(source.dtype):
        return Form(terms=frozenset({Term(name, 1)}))
    return replace(_UNKNOWN, mixed=frozenset({name}))


def _non_linear(*forms: Form, fold: Callable[..., int] | None = None) -> Form:
    """Return the form of a value that is computed from `forms` by a non-linear operation."""
    deciding = frozenset[str]().union(*(form.deciding for form in forms))
    if fold and all(form.is_number and form.constant >= 0 for form in forms):
        return Form(fold(*(form.constant for form in forms)), deciding=deciding)
    mixed = frozenset[str]().union(*(form.mixed | {term.array for term in form.terms} for form in forms))
    memories = frozenset[Memory]().union(*(form.memories for form in forms))
    return Form(0, _UNKNOWN.strides, frozenset(), memories, mixed, deciding)


def _controlled_by(form: Form, condition: Form) -> Form:
    """Return `form`, with the arrays that `condition` depends on added to its deciding arrays."""
    arrays = condition.arrays
    return form if arrays <= form.deciding else replace(form, deciding=form.deciding | arrays)


def _combined(a: Form, b: Form, constant: int) -> Form:
    sets = a.strides | b.strides, a.terms | b.terms, a.memories | b.memories, a.mixed | b.mixed, a.deciding | b.deciding
    return Form(constant, *sets)


def _sum(a: Form, b: Form) -> Form:
    total = _combined(a, b, a.constant + b.constant)
    # In `A[i] + A[j]`, the two equal terms would look like one, with half the range of their sum.
    return replace(total, mixed=total.mixed | {term.array for term in a.terms & b.terms})


def _product(a: Form, b: Form) -> Form:
    if not b.is_number:
        return _product(b, a) if a.is_number else _non_linear(a, b)
    factor = b.constant
    if not factor or (factor < 0 and a.terms):
        return _non_linear(a, b, fold=lambda *_: 0)
    strides = frozenset(stride * abs(factor) for stride in a.strides)
    terms = frozenset(Term(term.array, term.factor * factor) for term in a.terms)
    return Form(a.constant * factor, strides, terms, a.memories, a.mixed, a.deciding | b.deciding)


def _join(old: Form | None, new: Form) -> Form:
    """Return a form that covers both `old` and `new`. It is widened, so that repeated joins reach a fixed point."""
    if old is None or old == new:
        return new
    both = _combined(old, new, new.constant if new.terms and not old.terms else old.constant)
    if old.constant != new.constant and bool(old.terms) == bool(new.terms):
        # A counter that starts at `starts[i]` may go anywhere. One that steps within row `rows[i]` stays in that row.
        step = abs(new.constant - old.constant)
        unbounded = {term.array for term in both.terms if step >= term.factor}
        both = replace(both, strides=both.strides | _UNKNOWN.strides, mixed=both.mixed | unbounded)
    if len(both.strides) > max(_MAX_TERMS, len(old.strides)):
        both = replace(both, strides=old.strides | _UNKNOWN.strides)
    if len(both.terms) > max(_MAX_TERMS, len(old.terms)):
        both = replace(both, terms=old.terms, mixed=both.mixed | {term.array for term in both.terms})
    return both

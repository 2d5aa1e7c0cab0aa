"""Expression nodes, and the buffers that they read."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from kernelviz.hardware.devices import Feature
from kernelviz.hardware.warp import ShuffleMode
from kernelviz.ir.dtypes import BOOL, INDEX, DType

Scope = Literal["global", "shared", "local"]
Use = Literal["read", "write", "update"]
Combiner = Literal["sum", "max", "min"]

# An int, or an index expression of `Size`s.
Extent: TypeAlias = Any
MAX_SIZE = 2**60

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_GIVE_BOOL = frozenset((*COMPARISONS, "isnan", "isinf"))


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: int
    high: int

    def within(self, low: int, high: int) -> bool:
        return low <= self.low and self.high <= high


class LoopId(NamedTuple):
    """One loop of a schedule, by the name of its stage and its name within that stage."""

    stage: str
    loop: str


@dataclass(frozen=True, slots=True, eq=False)
class Const:
    value: int | float  # already rounded to `dtype`
    dtype: DType = INDEX

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self.dtype is other.dtype and self._key == other._key

    def __hash__(self) -> int:
        return hash(self.value) if self.value == self.value else 0  # every NaN hashes alike

    @property
    def _key(self) -> int | str:
        """Floats compare by their digits: NaN is NaN, and -0.0 is not 0.0."""
        return self.value.hex() if isinstance(self.value, float) else self.value

    @property
    def shortest(self) -> int | float:
        """The Python number with the fewest digits that rounds to this constant."""
        if not self.dtype.is_float:
            return self.value
        candidates = (float(f"{self.value:.{digits}g}") for digits in range(1, 18))
        return next(filter(self._is_spelled_by, candidates), self.value)

    def _is_spelled_by(self, number: float) -> bool:
        # Python rounds digits to a double and then to our type; C rounds once. Next to a tie they can differ.
        is_exact = number == self.value
        near = [number] if is_exact else [math.nextafter(number, -math.inf), math.nextafter(number, math.inf)]
        return all(constant(neighbour, self.dtype) == self for neighbour in near)


@dataclass(frozen=True, slots=True, eq=False)
class Var:
    """A named value. Two are equal only if they are one object, so names may repeat."""

    name: str
    dtype: DType = INDEX
    bounds: Interval | None = None
    loops: tuple[LoopId, ...] = field(default=(), repr=False)  # the schedule's loops whose iteration it identifies


@dataclass(frozen=True, slots=True, eq=False)
class LaunchIndex(Var):
    """`threadIdx.x`, or another of the six axes."""


@dataclass(frozen=True, slots=True, eq=False)
class Size(Var):
    """A size that is known only at the call. Two with one name are the same."""

    @classmethod
    def named(cls, name: str) -> Size:
        return cls(name, INDEX, Interval(1, MAX_SIZE))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True, slots=True)
class Op:
    """A pure operation from `operations.OPERATIONS`, or "cast". Its arguments share one type."""

    name: str
    args: tuple[Expr, ...]
    dtype: DType
    as_sum: Any = field(default=None, init=False, repr=False, compare=False)  # remembered by `linear.Sum`
    descendants: Any = field(default=None, init=False, repr=False, compare=False)  # remembered by `walk`

    def __reduce__(self) -> tuple[Any, ...]:
        return Op, (self.name, self.args, self.dtype)


@dataclass(frozen=True, slots=True)
class Select:
    """Evaluates only the branch that is taken."""

    condition: Expr
    if_true: Expr
    if_false: Expr

    @property
    def dtype(self) -> DType:
        return self.if_true.dtype


@dataclass(frozen=True, slots=True)
class Load:
    buffer: Buffer
    indices: tuple[Expr, ...]

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype


@dataclass(frozen=True, slots=True)
class Reduce:
    """`source` combined over `axes`. Only algorithms have it: lowering turns it into loops."""

    combiner: Combiner
    source: Expr
    axes: tuple[Axis, ...]

    @property
    def dtype(self) -> DType:
        return self.source.dtype

    @property
    def identity(self) -> Const:
        if self.combiner == "sum":
            return constant(0, self.dtype)
        least, greatest = (-math.inf, math.inf) if self.dtype.is_float else self.dtype.limits
        return constant(least if self.combiner == "max" else greatest, self.dtype)

    def combine(self, a: Expr, b: Expr) -> Expr:
        return op("+" if self.combiner == "sum" else self.combiner, a, b)


@dataclass(frozen=True, slots=True)
class Shuffle:
    """Another lane's `value`."""

    mode: ShuffleMode
    mask: Expr
    value: Expr
    operand: Expr
    width: int

    @property
    def dtype(self) -> DType:
        return self.value.dtype


class Intrinsic:
    """What a `Call` does. Each kind is a frozen dataclass; `cuda/calls` prints it, and `sim/calls` runs it."""

    @property
    def feature(self) -> Feature | None:
        """What it needs of the GPU."""
        return None

    @property
    def pointers(self) -> Mapping[int, Use]:
        """The arguments, each a `Load`, that stand for their element's address, with what is done there."""
        return {}

    @property
    def is_pure(self) -> bool:
        """Whether it only computes a value, in each thread by itself."""
        return False

    @property
    def steps(self) -> int:
        """About what it costs to simulate, in the units of `sim/pace.py`."""
        return 1 if self.is_pure else 100

    def compute(self, *arrays: Any) -> Any:
        """A pure call's value, from NumPy values of the arguments' own types."""
        raise NotImplementedError

    def python(self, kv_name: str, argument_texts: Sequence[str]) -> str:
        """A pure call as its user writes it. An argument's text may need brackets round it."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Call:
    what: Intrinsic
    args: tuple[Expr, ...] = ()
    dtype: DType = BOOL  # of no meaning if it gives no value

    def pointed_at(self, *uses: Use) -> list[Load]:
        chosen = (self.args[position] for position, use in self.what.pointers.items() if use in uses)
        return [arg for arg in chosen if isinstance(arg, Load)]


Expr: TypeAlias = Const | Var | Op | Select | Load | Reduce | Shuffle | Call


@dataclass(frozen=True, slots=True)
class Axis:
    """A variable of an algorithm, and the range that it runs over."""

    var: Var
    start: int
    extent: Extent


@dataclass(frozen=True, eq=False)
class Definition:
    """What a computed tensor holds at each point of `axes`."""

    axes: tuple[Axis, ...]
    body: Expr

    @cached_property
    def reduction(self) -> Reduce | None:
        return next((node for node in walk(self.body) if isinstance(node, Reduce)), None)

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        """Spatial, then reduce."""
        return self.axes + (reduction.axes if (reduction := self.reduction) else ())


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """A row-major array. A local one of shape () is a plain variable."""

    name: str
    dtype: DType
    shape: tuple[Extent, ...]
    scope: Scope = "global"
    definition: Definition | None = None

    @property
    def size(self) -> int:
        return int(math.prod(self.shape))

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


_LEAVES = frozenset((Const, Var, LaunchIndex, Size))
TRUE = Const(True, BOOL)
FALSE = Const(False, BOOL)


def constant(value: float, dtype: DType) -> Const:
    """`value` rounded to `dtype`."""
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return Const(float(dtype.numpy.type(float(value))), dtype)
    return Const(bool(value) if dtype is BOOL else int(value), dtype)


def op(name: str, *args: Expr | int) -> Op:
    """An operation on arguments of one type. A Python int is an index."""
    exprs = [Const(arg) if isinstance(arg, int) else arg for arg in args]
    return Op(name, tuple(exprs), BOOL if name in _GIVE_BOOL else exprs[0].dtype)


def cast(expr: Expr, dtype: DType) -> Expr:
    return expr if expr.dtype is dtype else Op("cast", (expr,), dtype)


def all_of(conditions: list[Expr]) -> Expr:
    return reduce(lambda a, b: op("and", a, b), conditions) if conditions else TRUE


def conjuncts(condition: Expr) -> list[Expr]:
    match condition:
        case Op("and", (a, b)):
            return conjuncts(a) + conjuncts(b)
        case Op("not", (Op("or", (a, b)),)):
            return conjuncts(op("not", a)) + conjuncts(op("not", b))
    return [condition]


# Every pass goes through the next few functions. `match` on classes would double the time of a build.


def children(expr: Expr) -> tuple[Expr, ...]:
    if type(expr) is Op:
        return expr.args
    if type(expr) is Load:
        return expr.indices
    if type(expr) is Select:
        return expr.condition, expr.if_true, expr.if_false
    if type(expr) is Reduce:
        return (expr.source,)
    if type(expr) is Call:
        return expr.args
    return (expr.mask, expr.value, expr.operand) if type(expr) is Shuffle else ()


def map_children(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """An unchanged node is kept, with what it remembers."""
    old = children(expr)
    new = tuple(map(change, old))
    if all(map(operator.is_, old, new)):
        return expr
    if type(expr) is Op:
        return Op(expr.name, new, expr.dtype)
    if type(expr) is Load:
        return Load(expr.buffer, new)
    if type(expr) is Reduce:
        return Reduce(expr.combiner, new[0], expr.axes)
    if type(expr) is Call:
        return Call(expr.what, new, expr.dtype)
    return Shuffle(expr.mode, new[0], new[1], new[2], expr.width) if type(expr) is Shuffle else Select(*new)


def walk(expr: Expr) -> tuple[Expr, ...]:
    """Every node, parents first, left to right."""
    if type(expr) in _LEAVES:
        return (expr,)
    if type(expr) is Op and expr.descendants:
        return (expr, *expr.descendants)
    found = []
    pending = list(children(expr)[::-1])
    while pending:
        found.append(node := pending.pop())
        if type(node) is Op:
            if node.descendants:
                found += node.descendants
            else:
                pending += node.args[::-1]
        elif type(node) not in _LEAVES:
            pending += children(node)[::-1]
    if type(expr) is Op:
        object.__setattr__(expr, "descendants", found)
    return (expr, *found)


def rewrite(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Apply `change` to every node, children first."""

    def visit(node: Expr) -> Expr:
        return change(node if type(node) in _LEAVES else map_children(node, visit))

    return visit(expr)


def substitute(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    def visit(node: Expr) -> Expr:
        if isinstance(node, Var):
            return values.get(node, node)
        return node if type(node) is Const else map_children(node, visit)

    return visit(expr) if values else expr


def variables(expr: Expr) -> list[Var]:
    """The variables in `expr`, in order of first use."""
    if type(expr) is Const:
        return []
    return list({node: None for node in walk(expr) if isinstance(node, Var)})


def loads(expr: Expr) -> list[Load]:
    return [] if type(expr) in _LEAVES else [node for node in walk(expr) if type(node) is Load]


def walk_with_conditions(expr: Expr, conditions: tuple[Expr, ...] = ()) -> Iterator[tuple[Expr, tuple[Expr, ...]]]:
    """Every node, with the `Select` conditions under which it is evaluated."""
    yield expr, conditions
    if isinstance(expr, Select):
        yield from walk_with_conditions(expr.condition, conditions)
        yield from walk_with_conditions(expr.if_true, (*conditions, expr.condition))
        yield from walk_with_conditions(expr.if_false, (*conditions, op("not", expr.condition)))
    else:
        for child in children(expr):
            yield from walk_with_conditions(child, conditions)


def take_apart(value: Expr) -> tuple[Reduce, Callable[[Expr], Expr]]:
    """The reduction in `value`, and the function that gives `value` from its result."""
    if type(value) is Reduce:
        return value, lambda total: total
    uses = [(node, conditions) for node, conditions in walk_with_conditions(value) if isinstance(node, Reduce)]
    reduction = uses[0][0]
    # A reduction under `where` runs before the choice is made, so its loads take the condition along.
    paths = [[c for c in conditions if not any(isinstance(n, Reduce) for n in walk(c))] for _, conditions in uses]
    if all(paths):
        is_used = reduce(lambda a, b: op("or", a, b), map(all_of, paths))
        if not (isinstance(reduction.source, Select) and reduction.source.condition == is_used):
            reduction = replace(reduction, source=Select(is_used, reduction.source, reduction.identity))
    return reduction, lambda total: rewrite(value, lambda node: total if isinstance(node, Reduce) else node)


def has_effects(expr: Expr) -> bool:
    """Whether it must run even if its value is not used."""
    return any(type(node) is Call and not node.what.is_pure for node in walk(expr))

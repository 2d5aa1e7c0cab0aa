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
        """The value as it is compared. A float's digits make NaN equal to NaN, and -0.0 differ from 0.0."""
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
    """One component of `threadIdx` or of `blockIdx`."""


@dataclass(frozen=True, slots=True, eq=False)
class Size(Var):
    """A symbolic size, which is known only when the kernel is called. Two with the same name are equal."""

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
    as_sum: Any = field(default=None, init=False, repr=False, compare=False)  # cached by `linear.Sum`
    descendants: Any = field(default=None, init=False, repr=False, compare=False)  # cached by `walk`

    def __reduce__(self) -> tuple[Any, ...]:
        return Op, (self.name, self.args, self.dtype)


@dataclass(frozen=True, slots=True)
class Select:
    """`condition ? if_true : if_false`, which evaluates only the side that is chosen."""

    condition: Expr
    if_true: Expr
    if_false: Expr

    @property
    def dtype(self) -> DType:
        return self.if_true.dtype


@dataclass(frozen=True, slots=True)
class Load:
    """The element of `buffer` at `indices`."""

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
    """A warp shuffle, which gives the `value` of the lane that `mode` and `operand` choose."""

    mode: ShuffleMode
    mask: Expr
    value: Expr
    operand: Expr
    width: int

    @property
    def dtype(self) -> DType:
        return self.value.dtype


class Intrinsic:
    """The operation that a `Call` performs. Each kind is a frozen dataclass.

    `cuda/print/intrinsics.py` prints it, and `sim/ir/calls.py` runs it.
    """

    @property
    def feature(self) -> Feature | None:
        """The hardware feature that the operation needs, if older GPUs lack it."""
        return None

    @property
    def pointers(self) -> Mapping[int, Use]:
        """How each pointer argument is used, by position. Such an argument is a `Load` of the element pointed at."""
        return {}

    @property
    def is_pure(self) -> bool:
        """Whether the operation only computes a value, in each thread by itself."""
        return False

    @property
    def steps(self) -> int:
        """The approximate cost of simulating the operation, in the steps of `sim/machine/pace.py`."""
        return 1 if self.is_pure else 100

    def compute(self, *arrays: Any) -> Any:
        """Return the value of a pure operation, from NumPy values of its arguments."""
        raise NotImplementedError

    def python(self, kv_name: str, argument_texts: Sequence[str]) -> str:
        """Return a call of a pure operation as a user writes it. An argument's text may need brackets around it."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Call:
    """A call of an intrinsic, such as an atomic or a vote."""

    what: Intrinsic
    args: tuple[Expr, ...] = ()
    dtype: DType = BOOL  # ignored if the call has no result

    def pointed_at(self, *uses: Use) -> list[Load]:
        """Return the elements that the call's pointers point at, for the pointers that have one of `uses`."""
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
        """The spatial axes, followed by the reduce axes."""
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
    """Return `value` as a constant, rounded to `dtype`."""
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return Const(float(dtype.numpy.type(float(value))), dtype)
    return Const(bool(value) if dtype is BOOL else int(value), dtype)


def op(name: str, *args: Expr | int) -> Op:
    """Return the operation `name` on arguments of one type. A Python int stands for an index constant."""
    exprs = [Const(arg) if isinstance(arg, int) else arg for arg in args]
    return Op(name, tuple(exprs), BOOL if name in _GIVE_BOOL else exprs[0].dtype)


def cast(expr: Expr, dtype: DType) -> Expr:
    return expr if expr.dtype is dtype else Op("cast", (expr,), dtype)


def all_of(conditions: list[Expr]) -> Expr:
    return reduce(lambda a, b: op("and", a, b), conditions) if conditions else TRUE


def conjuncts(condition: Expr) -> list[Expr]:
    """Return the conditions that must all hold for `condition` to hold."""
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
    """Return `expr` with `change` applied to each child. If none changes, return `expr` itself, with its caches."""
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
    """Return every node of `expr`, parents first and from left to right."""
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
    """Return `expr` with `change` applied to every node, children first."""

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
    """Return the variables in `expr`, in order of first use."""
    if type(expr) is Const:
        return []
    return list({node: None for node in walk(expr) if isinstance(node, Var)})


def loads(expr: Expr) -> list[Load]:
    return [] if type(expr) in _LEAVES else [node for node in walk(expr) if type(node) is Load]


def walk_with_conditions(expr: Expr, conditions: tuple[Expr, ...] = ()) -> Iterator[tuple[Expr, tuple[Expr, ...]]]:
    """Yield every node of `expr`, with the conditions of the `Select` nodes under which it is evaluated."""
    yield expr, conditions
    if isinstance(expr, Select):
        yield from walk_with_conditions(expr.condition, conditions)
        yield from walk_with_conditions(expr.if_true, (*conditions, expr.condition))
        yield from walk_with_conditions(expr.if_false, (*conditions, op("not", expr.condition)))
    else:
        for child in children(expr):
            yield from walk_with_conditions(child, conditions)


def separate_reduction(value: Expr) -> tuple[Reduce, Callable[[Expr], Expr]]:
    """Return the reduction inside `value`, and a function that computes `value` from the reduction's result."""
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
    """Return whether `expr` must be evaluated even if its value is not used."""
    return any(type(node) is Call and not node.what.is_pure for node in walk(expr))

"""`Vector`, a few numbers in one thread. Its "lanes" are its components, not the lanes of a warp."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from kernelviz.errors import AlgorithmError, counted, is_sequence, whole_number
from kernelviz.ir.dtypes import INDEX, as_dtype
from kernelviz.ir.expr import (
    Buffer,
    Const,
    Expr,
    Load,
    Select,
    Var,
    all_of,
    loads,
    map_children,
    op,
    walk_with_conditions,
)
from kernelviz.ir.stmt import Allocate, Store, VectorLoad
from kernelviz.lang.script.tracing import current
from kernelviz.lang.typing_rules import as_data, common_type, convert
from kernelviz.lang.value import Lanewise, Value, expr_of, stored_as, term_of

_MAX_LANES = 64


class WideLoad(NamedTuple):
    """Adjacent elements that one access will load."""

    elements: tuple[Load, ...]
    is_aligned: bool  # True only if that can be proved


def _lane_by_lane(name: str) -> Callable[..., Vector]:
    return lambda *operands: Vector.map_lanes(getattr(Value, name), operands)


class Vector(Lanewise):
    """A few numbers in one thread, made by a slice such as `X[i : i + 4]` or by `kv.vector`.

    Operators and math functions apply lane by lane, and a single number is broadcast to every lane.
    """

    __array_ufunc__ = None

    def __init__(self, lanes: Sequence[Expr], wide_loads: Sequence[WideLoad] = ()) -> None:
        self._exprs = tuple(lanes)
        # These are emitted only when the vector is used, since a `kv.where` around it may yet guard them.
        self.wide_loads = tuple(dict.fromkeys(wide_loads))

    @property
    def exprs(self) -> tuple[Expr, ...]:
        """The IR expression of each lane."""
        return self._exprs

    @property
    def dtype(self) -> str:
        """The name of the lanes' type, such as "float32"."""
        return Value(self.exprs[0]).dtype

    def astype(self, dtype: Any) -> Vector:
        """Convert each lane to another type, as `Value.astype` converts a number.

        Args:
            dtype: The new type, as a name or a NumPy dtype.

        Returns:
            The converted vector.

        Example:
            >>> @kv.script
            ... def truncate(Y: kv.array(2, "int32")):
            ...     for t in kv.thread_binding(1, "threadIdx.x"):
            ...         Y[0:2] = kv.vector([1.5, 2.5]).astype("int32")
            >>> print(truncate.simulate().arrays["Y"])
            [1 2]
        """
        return self.map_lanes(lambda lane: lane.astype(dtype), [self])

    def reinterpret(self, dtype: Any) -> Vector:
        """Read each lane's bits as another type of the same size.

        Args:
            dtype: The new type, as a name or a NumPy dtype.

        Returns:
            A vector of that type, with the same bits.

        Example:
            >>> @kv.script
            ... def bits(Y: kv.array(2, "uint32")):
            ...     for t in kv.thread_binding(1, "threadIdx.x"):
            ...         Y[0:2] = kv.vector([1.0, 2.0]).reinterpret("uint32")
            >>> [hex(word) for word in bits.simulate().arrays["Y"]]
            ['0x3f800000', '0x40000000']
        """
        return self.map_lanes(lambda lane: lane.reinterpret(dtype), [self])

    __add__, __radd__, __sub__, __rsub__ = map(_lane_by_lane, ("__add__", "__radd__", "__sub__", "__rsub__"))
    __mul__, __rmul__, __mod__, __rmod__ = map(_lane_by_lane, ("__mul__", "__rmul__", "__mod__", "__rmod__"))
    __truediv__, __rtruediv__ = map(_lane_by_lane, ("__truediv__", "__rtruediv__"))
    __floordiv__, __rfloordiv__ = map(_lane_by_lane, ("__floordiv__", "__rfloordiv__"))
    __and__, __rand__, __or__, __ror__ = map(_lane_by_lane, ("__and__", "__rand__", "__or__", "__ror__"))
    __xor__, __rxor__, __pow__, __rpow__ = map(_lane_by_lane, ("__xor__", "__rxor__", "__pow__", "__rpow__"))
    __lshift__, __rlshift__ = map(_lane_by_lane, ("__lshift__", "__rlshift__"))
    __rshift__, __rrshift__ = map(_lane_by_lane, ("__rshift__", "__rrshift__"))
    __lt__, __le__, __gt__, __ge__ = map(_lane_by_lane, ("__lt__", "__le__", "__gt__", "__ge__"))
    __eq__, __ne__ = map(_lane_by_lane, ("__eq__", "__ne__"))  # type: ignore[assignment]
    __neg__, __pos__, __invert__, __abs__ = map(_lane_by_lane, ("__neg__", "__pos__", "__invert__", "__abs__"))
    __hash__ = object.__hash__

    def __len__(self) -> int:
        return len(self._exprs)

    def __iter__(self) -> Iterator[Value]:
        return map(Value, self.load())

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            if not range(len(self))[key]:
                raise AlgorithmError(f"That slice takes none of the vector's {len(self)} lanes.")
            return Vector(self.load()[key])
        if not isinstance(key, Value):
            return Value(self.load()[self._lane_number(key)])
        index = None if expr_of(key).dtype.is_float else convert(expr_of(key), INDEX)
        if index is None or not current("A lane").facts.bounds(index).within(0, len(self) - 1):
            raise AlgorithmError(f"{key} may not be a lane from 0 to {len(self) - 1}. Write v[k % {len(self)}].")
        *others, chosen = self.load()  # registers have no addresses, so this is a chain of selects
        for number, lane in reversed(list(enumerate(others))):
            chosen = Select(op("==", index, number), lane, chosen)
        return Value(chosen)

    def __bool__(self) -> NoReturn:
        raise AlgorithmError("A vector is neither true nor false. Test one lane, v[0], or choose with kv.where.")

    def __repr__(self) -> str:
        return f"vector of {len(self)} {self.dtype}"

    def _lane_number(self, key: object) -> int:
        number = whole_number(key, "A lane", AlgorithmError, None)
        if not -len(self) <= number < len(self):
            raise AlgorithmError(f"A vector of {counted(len(self), 'lane')} has no lane {number}.")
        return number

    @staticmethod
    def map_lanes(function: Callable[..., Value], operands: Sequence[object]) -> Vector:
        """Return the vector of `function` applied to each lane of `operands`. Single numbers are broadcast."""
        vectors = [operand for operand in operands if isinstance(operand, Vector)]
        counts = sorted({len(one) for one in vectors})
        if len(counts) > 1:
            raise AlgorithmError(f"Vectors of {counts[0]} and {counts[-1]} lanes cannot be combined. Slice one first.")
        columns = [map(Value, one.exprs) if isinstance(one, Vector) else [one] * counts[0] for one in operands]
        lanes = [expr_of(function(*row)) for row in zip(*columns, strict=True)]
        # Each lane of `i + kv.vector([0, 1])` has a range of its own, and so could get a type of its own.
        return Vector(_in_one_type(lanes), [load for one in vectors for load in one.wide_loads])

    def load(self) -> tuple[Expr, ...]:
        """Emit the pending wide loads, and one load of any element that all lanes read. Return the lanes' IR."""
        tracer = current("A vector")
        lanes = self.exprs
        paths: dict[Expr, list[tuple[Expr, ...]]] = {}  # for each element, the conditions around each of its reads
        for lane in lanes:
            tracer.check(lane)
            for node, conditions in walk_with_conditions(lane):
                if isinstance(node, Load):
                    paths.setdefault(node, []).append(conditions)
        loaded: dict[Expr, Expr] = {}
        for elements, is_aligned in self.wide_loads:
            first, *others = (path for element in elements for path in paths[element])
            guard = all_of([condition for condition in first if all(condition in path for path in others)])
            buffer = elements[0].buffer
            target = Buffer(f"{buffer.name}_vector", buffer.dtype, (len(elements),), "local")
            tracer.emit(VectorLoad(target, buffer, elements[0].indices[0], guard, is_aligned))
            loaded |= {element: Load(target, (Const(lane),)) for lane, element in enumerate(elements)}
        for element in loads(lanes[0]) if len(lanes) > 1 else ():
            is_new = element not in loaded and element.buffer.scope != "local"
            if is_new and paths[element].count(()) >= len(lanes):
                loaded[element] = tracer.named(element, f"{element.buffer.name}_value")

        def replace_loads(expr: Expr) -> Expr:
            return loaded[expr] if isinstance(expr, Load) and expr in loaded else map_children(expr, replace_loads)

        lanes = tuple(map(replace_loads, lanes))
        if self.wide_loads:  # so that `v[0] + v[1]` loads them once
            self._exprs = lanes
            self.wide_loads = ()
        return lanes

    def snapshot(self, name: str) -> Vector:
        """Return this vector saved in constants called `name`, so that later stores cannot change it."""
        tracer = current("A vector")

        def is_fixed(lane: Expr) -> bool:
            if isinstance(lane, Load):
                return any(isinstance(s, VectorLoad) and s.target is lane.buffer for s in tracer.body or ())
            return isinstance(lane, Const) or (isinstance(lane, Var) and lane not in tracer.temporaries)

        lanes = enumerate(self.load())
        return Vector([lane if is_fixed(lane) else tracer.named(lane, f"{name}_{n}") for n, lane in lanes])


class VectorVariable(Vector):
    """A vector that is assigned more than once, so that each of its lanes is a variable."""

    def __init__(self, name: str, initial: Vector) -> None:
        lanes = _in_one_type([as_data(lane) for lane in initial.load()])
        self._name = name
        self._variables = [Buffer(f"{name}_{n}", lane.dtype, (), "local") for n, lane in enumerate(lanes)]
        for variable, lane in zip(self._variables, lanes, strict=True):
            current("A vector").emit(Allocate(variable, lane))
        super().__init__([Load(variable, ()) for variable in self._variables])

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return tuple(current("A vector").read(Load(variable, ())) for variable in self._variables)

    def assign(self, value: object) -> None:
        """Emit the stores of `value` to the lanes. If a lane reads an earlier one, the new values are saved first."""
        lanes = with_lanes(value, len(self), self._name).load()
        if any(read.buffer in self._variables[:n] for n, lane in enumerate(lanes) for read in loads(lane)):
            lanes = Vector(lanes).snapshot("next").exprs
        for variable, lane in zip(self._variables, lanes, strict=True):
            current("A vector").emit(Store(variable, (), stored_as(Value(lane), variable.dtype, self._name)))


def vector(values: Any, lanes: int | None = None, dtype: Any = None) -> Vector:
    """Make a vector in a script: a few numbers in one thread, which can be stored to a slice in one access.

    Operators and math functions apply to each of its lanes, and `v[0]` is the first lane.

    Args:
        values: A sequence with a number for each lane, or one number for all of them.
        lanes: The number of lanes, from 1 to 64. It is needed only if `values` is one number.
        dtype: The lanes' type. By default, it is the common type of `values`.

    Returns:
        The vector.

    Example:
        >>> @kv.script
        ... def pairs(Y: kv.array(4, "int32")):
        ...     for t in kv.thread_binding(2, "threadIdx.x"):
        ...         Y[2 * t : 2 * t + 2] = kv.vector([1, 2]) + 10 * t
        >>> print(pairs.simulate().arrays["Y"])
        [ 1  2 11 12]
    """
    current("kv.vector")
    is_listed = isinstance(values, Vector | range) or is_sequence(values)
    if not is_listed and lanes is None:
        raise AlgorithmError("kv.vector needs the lanes to fill with one number, as in kv.vector(0.0, 4).")
    count = len(values) if lanes is None else whole_number(lanes, "The lanes of kv.vector", AlgorithmError)
    check_lanes(count, "kv.vector")
    if is_listed and len(values) != count:
        raise AlgorithmError(f"kv.vector is given {counted(len(values), 'value')} for {counted(count, 'lane')}.")
    terms = [term_of(value) for value in (values if is_listed else [values] * count)]
    common = common_type(terms) if dtype is None else as_dtype(dtype)
    return Vector([convert(term, common) for term in terms])


def check_lanes(count: int, what: str) -> None:
    if not 1 <= count <= _MAX_LANES:
        raise AlgorithmError(f"{what} has {count} lanes. A vector has 1 to {_MAX_LANES}; for more, use a loop.")


def with_lanes(value: object, count: int, name: str) -> Vector:
    """Return a vector, a list or one number as a vector of `count` lanes, to be assigned to `name`."""
    given = value if isinstance(value, Vector) else vector(value, None if is_sequence(value) else count)
    if len(given) != count:
        raise AlgorithmError(f"{name} takes {counted(count, 'lane')} here, but is given {len(given)}.")
    return given


def _in_one_type(lanes: Sequence[Expr]) -> list[Expr]:
    dtype = common_type(list(lanes))
    return [convert(lane, dtype) for lane in lanes]

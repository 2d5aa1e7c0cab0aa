"""What a script's `for` loop runs over: a range, or the blocks or threads along an axis."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from kernelviz.errors import AlgorithmError, suggest, whole_number
from kernelviz.hardware.limits import AXES, AXIS_LIMITS, THREAD_AXES, axis_called
from kernelviz.ir.dtypes import INDEX, INT32, INT64, DType
from kernelviz.ir.expr import Const, Expr, Extent, Interval, LaunchIndex, Var, loads
from kernelviz.ir.extents import is_constant, largest
from kernelviz.lang.script.tracing import OpenLaunch, Tracer
from kernelviz.lang.typing_rules import Term, common_type, convert, data_type
from kernelviz.lang.value import Value, extent_of, term_of


class _OnlyInFor:
    """An iterable that only a script's `for` statement understands, and that plain Python cannot iterate over."""

    def __iter__(self) -> Iterator[Any]:
        raise AlgorithmError(
            "This can be used only directly after `for ... in`, in a function that has @kv.script above it."
        )


class ThreadBinding(_OnlyInFor):
    """The blocks or threads along one axis of a launch, as `kv.thread_binding` returns them."""

    def __init__(self, extent: Extent, axis: str) -> None:
        self.extent = extent
        self.axis = axis


class Range(_OnlyInFor):
    """A range that the kernel loops over at run time. `terms` holds its start, stop and step."""

    def __init__(self, *bounds: object, unroll: int | None = None) -> None:
        if not 1 <= len(bounds) <= 3:
            raise AlgorithmError(f"A range takes a stop, or a start, a stop and a step; it got {len(bounds)} values.")
        if len(bounds) == 1:
            bounds = (0, *bounds)
        terms = [term_of(bound) for bound in (*bounds, 1)[:3]]
        if (dtype := common_type(terms)).is_float:
            raise AlgorithmError(f"A range counts in integers, not in {dtype}. Divide with // rather than /.")
        if isinstance(terms[2], int) and not terms[2]:
            raise AlgorithmError("A range's step cannot be 0.")
        self.terms = terms
        self.unroll = unroll


class LoopCounter(NamedTuple):
    """A loop's variable with its start, stop and step, all of one type."""

    var: Var
    start: Expr
    stop: Expr
    step: Expr


def thread_binding(extent: Any, axis: str) -> Any:
    """Make a script's `for` loop parallel: each iteration runs in its own thread, or in its own block.

    Each outermost bound loop is one kernel launch. No barrier is added between loops.

    Args:
        extent: The number of threads or blocks. On a block axis, it may use a `kv.size`.
        axis: "threadIdx.x" or "blockIdx.x", or the same with y or z.

    Returns:
        An object to put directly after `for ... in`.

    Example:
        >>> @kv.script
        ... def number(Y: kv.array(6, "int32")):
        ...     for b in kv.thread_binding(2, "blockIdx.x"):
        ...         for t in kv.thread_binding(3, "threadIdx.x"):
        ...             Y[b * 3 + t] = b * 10 + t
        >>> print(number.simulate().arrays["Y"])
        [ 0  1  2 10 11 12]
    """
    if (name := axis_called(axis)) is None:
        raise AlgorithmError(f"Unknown axis {axis!r}. {suggest(axis, AXES, 'axes')}")
    count = extent_of(extent, f"The extent of {name}")
    if name in THREAD_AXES and not is_constant(count):
        raise AlgorithmError(f"The extent of {name} must be a number. Only a block axis can depend on a kv.size.")
    return ThreadBinding(count, name)


def unroll(*bounds: Any, count: int | None = None) -> Any:
    """Loop as `range` does in a script, and ask the compiler to unroll the loop with `#pragma unroll`.

    Args:
        *bounds: The stop, or the start, the stop and an optional step.
        count: The unroll factor. By default the whole loop is unrolled, and 1 prevents unrolling.

    Returns:
        An object to put directly after `for ... in`.

    Example:
        >>> @kv.script
        ... def clear(Y: kv.array((32, 8))):
        ...     for t in kv.thread_binding(32, "threadIdx.x"):
        ...         for i in kv.unroll(8, count=4):
        ...             Y[t, i] = 0
        >>> "#pragma unroll 4" in clear.source
        True
    """
    return Range(*bounds, unroll=0 if count is None else whole_number(count, "count=", AlgorithmError))


def script_range(*bounds: Any) -> Any:
    """Stand in for `range` in a script, where a bound may be a `Value`."""
    return Range(*bounds) if any(isinstance(bound, Value) for bound in bounds) else range(*bounds)


def launch_index(launch: OpenLaunch, axis: str, extent: Extent) -> LaunchIndex:
    """Return the launch's variable for an axis such as "threadIdx.x", creating it on first use."""
    bounds = Interval(0, min(largest(extent), AXIS_LIMITS[axis]) - 1)
    return launch.indices.setdefault(axis, LaunchIndex(axis, INDEX, bounds))


def counter_of(tracer: Tracer, name: str, terms: list[Term]) -> LoopCounter:
    """Return the counter of a loop called `name`, whose start, stop and step are `terms`."""
    dtype = _counter_type(terms)
    start, stop, step = (convert(term, dtype) for term in terms)
    # Python evaluates a range's bounds once, and C on every iteration, so those that read memory are saved first.
    if loads(stop):
        stop = tracer.named(stop, f"{name}_stop")
    if loads(step):
        step = tracer.named(step, f"{name}_step")
    bounds = None
    if dtype is INDEX:
        first = tracer.facts.bounds(start)
        end = tracer.facts.bounds(stop)
        if isinstance(step, Const) and step.value < 0:
            bounds = Interval(min(end.low + 1, first.low), first.high)
        elif tracer.facts.bounds(step).high <= 0:
            raise AlgorithmError(
                "A step that is not a plain number must be positive. To count down by it, use `while`."
            )
        else:
            bounds = Interval(first.low, max(end.high - 1, first.high))
    var = Var(name, dtype, bounds)
    tracer.note_counter(var, start, step)
    return LoopCounter(var, start, stop, step)


def _counter_type(terms: list[Term]) -> DType:
    """Return the exact index type or, if a bound depends on data, the C integer that holds all the bounds."""
    dtypes = [term.dtype for term in terms if not isinstance(term, int | float) and term.dtype is not INDEX]
    if not dtypes:
        return INDEX
    dtypes += [data_type(convert(t, INDEX)) for t in terms if isinstance(t, int) or common_type([t]) is INDEX]
    return INT32 if all(INT32.holds(*dtype.limits) for dtype in dtypes) else INT64

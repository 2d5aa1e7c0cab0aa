"""What a script's `for` runs over: a range, or the blocks or threads along an axis."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from kernelviz.errors import AlgorithmError, suggest, whole_number
from kernelviz.hardware.limits import AXES, AXIS_LIMITS, THREAD_AXES, axis_called
from kernelviz.ir.dtypes import INDEX, INT32, INT64
from kernelviz.ir.expr import Const, Expr, Extent, Interval, LaunchIndex, Var, loads
from kernelviz.ir.extents import is_constant, largest
from kernelviz.lang.script.tracing import OpenLaunch, Tracer
from kernelviz.lang.sizes import extent_of
from kernelviz.lang.typing_rules import Term, common_type, convert, data_type
from kernelviz.lang.value import Value, term_of


class _OnlyInFor:
    def __iter__(self) -> Iterator[Any]:
        raise AlgorithmError("This goes straight after `for ... in`, in a function that has @kv.script above it.")


class ThreadBinding(_OnlyInFor):
    def __init__(self, extent: Extent, axis: str) -> None:
        self.extent = extent
        self.axis = axis


class Range(_OnlyInFor):
    def __init__(self, *bounds: object, unroll: int | None = None) -> None:
        if not 1 <= len(bounds) <= 3:
            raise AlgorithmError(f"A range takes a stop, or a start, a stop and a step; it got {len(bounds)} values.")
        terms = [term_of(bound) for bound in ((0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1))[:3]]
        if (dtype := common_type(terms)).is_float:
            raise AlgorithmError(f"A range counts in integers, not in {dtype}. Divide with // rather than /.")
        if isinstance(terms[2], int) and not terms[2]:
            raise AlgorithmError("A range's step cannot be 0.")
        self.terms = terms
        self.unroll = unroll


class Counter(NamedTuple):
    var: Var
    start: Expr
    stop: Expr
    step: Expr


def thread_binding(extent: Any, axis: str) -> Any:
    """`for t in kv.thread_binding(256, "threadIdx.x")` gives each turn to a thread, or on a block axis to a block."""
    if (name := axis_called(axis)) is None:
        raise AlgorithmError(f"Unknown axis {axis!r}. {suggest(axis, AXES, 'axes')}")
    count = extent_of(extent, f"The extent of {name}")
    if name in THREAD_AXES and not is_constant(count):
        raise AlgorithmError(f"The extent of {name} must be a number. Only a block axis can follow a kv.size.")
    return ThreadBinding(count, name)


def unroll(*bounds: Any, count: int | None = None) -> Any:
    """As `range`, and asks the compiler to unroll the loop: whole, or `count` times. `count=1` forbids it."""
    return Range(*bounds, unroll=0 if count is None else whole_number(count, "count=", AlgorithmError))


def script_range(*bounds: Any) -> Any:
    return Range(*bounds) if any(isinstance(bound, Value) for bound in bounds) else range(*bounds)


def launch_index(launch: OpenLaunch, axis: str, extent: Extent) -> LaunchIndex:
    bounds = Interval(0, min(largest(extent), AXIS_LIMITS[axis]) - 1)
    return launch.indices.setdefault(axis, LaunchIndex(axis, INDEX, bounds))


def counter_of(tracer: Tracer, name: str, terms: list[Term]) -> Counter:
    """Python works out a range's bounds once, so those that could change are named first."""
    dtypes = [data_type(term) for term in terms if not isinstance(term, int | float) and term.dtype is not INDEX]
    dtypes += [
        data_type(convert(t, INDEX)) for t in terms if dtypes and (isinstance(t, int) or common_type([t]) is INDEX)
    ]
    dtype = INDEX if not dtypes else INT32 if all(INT32.holds(*one.limits) for one in dtypes) else INT64
    start, stop, step = (convert(term, dtype) for term in terms)
    if loads(stop):
        stop = tracer.named(stop, f"{name}_stop")._expr
    if loads(step):
        step = tracer.named(step, f"{name}_step")._expr
    bounds = None
    if dtype is INDEX:
        first = tracer.facts.bounds(start)
        end = tracer.facts.bounds(stop)
        if isinstance(step, Const) and step.value < 0:
            bounds = Interval(min(end.low + 1, first.low), first.high)
        elif tracer.facts.bounds(step).high <= 0:
            _refuse_negative_step()
        else:
            bounds = Interval(first.low, max(end.high - 1, first.high))
    var = Var(name, dtype, bounds)
    tracer.note_counter(var, start, step)
    return Counter(var, start, stop, step)


def _refuse_negative_step() -> NoReturn:
    raise AlgorithmError("A step that is not a plain number must be positive. To count down by it, use `while`.")

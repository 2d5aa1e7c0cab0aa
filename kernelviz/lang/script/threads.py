"""How a script's threads cooperate: barriers, shuffles, votes and atomics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from kernelviz.errors import AlgorithmError, whole_number
from kernelviz.hardware.warp import FULL_MASK, SHUFFLE_INTRINSICS, SHUFFLE_WIDTHS, WARP_SIZE, ShuffleMode
from kernelviz.ir.calls import Atomic, AtomicOperation, CountBits, Fence, SyncWarp, Vote
from kernelviz.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64
from kernelviz.ir.expr import Call, Expr, Shuffle
from kernelviz.ir.stmt import Barrier, Do
from kernelviz.lang.functions import with_help
from kernelviz.lang.script.arrays import element_of
from kernelviz.lang.script.tracing import current
from kernelviz.lang.typing_rules import as_condition, as_data, convert
from kernelviz.lang.value import Operand, Value, expr_of, stored_as, term_of

_ATOMIC_INTEGERS = (INT32, UINT32, INT64, UINT64)
_ATOMIC_FLOATS = {"add": (FLOAT16, BFLOAT16, FLOAT32, FLOAT64), "exch": (FLOAT32,)}

_BARRIER_HELP = """After the barrier, each of them can read what the others wrote before it.{arguments}

Example:
    >>> @kv.script
    ... def reverse(Y: kv.array(32, "int32")):
    ...     for t in kv.thread_binding(32, "threadIdx.x"):
    ...         tile = kv.shared(32, "int32")
    ...         tile[t] = t
    ...         kv.{name}()
    ...         Y[t] = tile[31 - t]
    >>> print(reverse.simulate().arrays["Y"][:4])
    [31 30 29 28]
"""
_MASK_HELP = "mask: The lanes that take part, with bit n for lane n. Each must make the call. By default, all do."
_WARP_HELP = """Args:
    {arguments}

Returns:
    {returns}

Example:
    >>> @kv.script
    ... def example(Y: kv.array(32, "int32")):
    ...     for lane in kv.thread_binding(32, "threadIdx.x"):
    ...         Y[lane] = kv.{name}({example})
    >>> print(example.simulate().arrays["Y"][:8])
    [{printed}]
"""
_ATOMIC_HELP = """The read and the write are one step, so no other thread's update can come between them.

Args:
    element: An element of a global or shared array, written in the call, such as `X[i]`.
        Its type is {dtypes}.
    {arguments}

Returns:
    The value that the element held before the update.

Example:
    >>> @kv.script
    ... def update(X: kv.array(1, "int32")):
    ...     for t in kv.thread_binding(4, "threadIdx.x"):
    ...         kv.{name}(X[0], {example})
    >>> print(update.simulate(np.int32([6])).arrays["X"])
    [{printed}]
"""
_VOTE_ARGUMENTS = f"condition: This lane's vote.\n    {_MASK_HELP}"


def _shuffle_facts(operand: str, example: str, printed: str) -> dict[str, str]:
    arguments = [
        "value: This lane's value, for other lanes to read.",
        operand,
        "width: The size of the groups that the warp is divided into: 1, 2, 4, 8, 16 or 32 lanes.",
        _MASK_HELP,
    ]
    returns = "The source lane's `value`."
    return {"arguments": "\n    ".join(arguments), "returns": returns, "example": example, "printed": printed}


@with_help(_BARRIER_HELP, arguments="")
def syncthreads() -> None:
    """Wait for every thread of the block that has not returned, as CUDA's `__syncthreads` does."""
    current("kv.syncthreads").emit(Barrier())


@with_help(_BARRIER_HELP, arguments=f"\n\nArgs:\n    {_MASK_HELP}")
def syncwarp(mask: Operand = FULL_MASK) -> None:
    """Wait for the lanes of this warp that are in `mask`, as CUDA's `__syncwarp` does."""
    current("kv.syncwarp").emit(Do(Call(SyncWarp(), (_mask(mask),))))


def threadfence() -> None:
    """Make this thread's earlier writes visible to other blocks before its later ones, as `__threadfence` does.

    Use it between writing a result and raising a flag with an atomic. It does not wait for other threads.

    Example:
        >>> @kv.script
        ... def publish(Y: kv.array(2), finished: kv.array(1, "int32")):
        ...     for b in kv.thread_binding(2, "blockIdx.x"):
        ...         Y[b] = 1
        ...         kv.threadfence()
        ...         kv.atomic_add(finished[0], 1)
        >>> print(publish.simulate().arrays["finished"])
        [2]
    """
    current("kv.threadfence").emit(Do(Call(Fence())))


@with_help(_WARP_HELP, **_shuffle_facts("lane: The source lane in this group.", "lane, 1, width=4", "1 1 1 1 5 5 5 5"))
def shfl(value: Operand, lane: Operand, width: int = WARP_SIZE, mask: Operand = FULL_MASK) -> Value:
    """Read `value` from a chosen lane of the warp, as CUDA's `__shfl_sync` does."""
    return shuffled("index", value, lane, width, mask)


@with_help(_WARP_HELP, **_shuffle_facts("delta: The distance to the source lane.", "lane, 2", "0 1 0 1 2 3 4 5"))
def shfl_up(value: Operand, delta: Operand, width: int = WARP_SIZE, mask: Operand = FULL_MASK) -> Value:
    """Read `value` from the lane `delta` below this one. The first `delta` lanes of a group get their own value."""
    return shuffled("up", value, delta, width, mask)


@with_help(_WARP_HELP, **_shuffle_facts("delta: The distance to the source lane.", "lane, 2", "2 3 4 5 6 7 8 9"))
def shfl_down(value: Operand, delta: Operand, width: int = WARP_SIZE, mask: Operand = FULL_MASK) -> Value:
    """Read `value` from the lane `delta` above this one. The last `delta` lanes of a group get their own value."""
    return shuffled("down", value, delta, width, mask)


@with_help(_WARP_HELP, **_shuffle_facts("bits: The bits to flip in the lane number.", "lane, 1", "1 0 3 2 5 4 7 6"))
def shfl_xor(value: Operand, bits: Operand, width: int = WARP_SIZE, mask: Operand = FULL_MASK) -> Value:
    """Read `value` from the lane whose number is this lane's XOR `bits`, as CUDA's `__shfl_xor_sync` does."""
    return shuffled("xor", value, bits, width, mask)


@with_help(
    _WARP_HELP,
    arguments=_VOTE_ARGUMENTS,
    returns="A uint32 whose bit n is set if lane n meets the condition.",
    example="lane < 3",
    printed="7 7 7 7 7 7 7 7",
)
def ballot(condition: Operand, mask: Operand = FULL_MASK) -> Value:
    """Collect one bit from each lane of the warp, as CUDA's `__ballot_sync` does."""
    return _vote("ballot", condition, mask)


@with_help(_WARP_HELP, arguments=_VOTE_ARGUMENTS, returns="A bool.", example="lane == 20", printed="1 1 1 1 1 1 1 1")
def vote_any(condition: Operand, mask: Operand = FULL_MASK) -> Value:
    """Return whether any lane of the warp meets `condition`, as CUDA's `__any_sync` does."""
    return _vote("any", condition, mask)


@with_help(_WARP_HELP, arguments=_VOTE_ARGUMENTS, returns="A bool.", example="lane < 20", printed="0 0 0 0 0 0 0 0")
def vote_all(condition: Operand, mask: Operand = FULL_MASK) -> Value:
    """Return whether every lane of the warp meets `condition`, as CUDA's `__all_sync` does."""
    return _vote("all", condition, mask)


@with_help(_WARP_HELP, arguments="bits: An integer.", returns="An int32.", example="lane", printed="0 1 1 2 1 2 2 3")
def popc(bits: Operand) -> Value:
    """Return the number of set bits in an integer, as CUDA's `__popc` does."""
    value = as_data(term_of(bits))
    if not value.dtype.is_integer:
        raise AlgorithmError(f"kv.popc counts the bits of an integer, not of a {value.dtype}.")
    word = convert(value, UINT64 if value.dtype.itemsize == 8 else UINT32)
    if value.dtype.is_narrow:  # drop the bits that sign extension added
        word = expr_of(Value(word) & (2**value.dtype.bits - 1))
    return Value(Call(CountBits(), (word,), INT32))


def shuffled(mode: ShuffleMode, value: Operand, operand: Operand, width: int, mask: Operand) -> Value:
    """Emit a shuffle and return its result. A narrow type that CUDA cannot shuffle is widened on the way."""
    tracer = current(SHUFFLE_INTRINSICS[mode])
    sent = as_data(term_of(value))
    carried = sent
    if sent.dtype.is_narrow and sent.dtype not in (FLOAT16, BFLOAT16):
        carried = convert(sent, FLOAT32 if sent.dtype.is_float else INT32)
    shuffle = Shuffle(mode, _mask(mask), carried, stored_as(operand, INT32, "A shuffle's lane"), shuffle_width(width))
    return Value(convert(expr_of(tracer.result_of(shuffle, "shuffled")), sent.dtype))


def shuffle_width(width: object) -> int:
    """Return `width` as an int. Raise AlgorithmError unless it is a power of two up to 32."""
    if isinstance(width, Value) or whole_number(width, "width=", AlgorithmError) not in SHUFFLE_WIDTHS:
        raise AlgorithmError(f"width= is one of the numbers 1, 2, 4, 8, 16 and 32, not {width!r}.")
    return whole_number(width, "width=", AlgorithmError)


def _vote(kind: Literal["ballot", "any", "all"], condition: Operand, mask: Operand) -> Value:
    call = Call(Vote(kind), (_mask(mask), as_condition(term_of(condition))), UINT32 if kind == "ballot" else BOOL)
    return current("A vote").result_of(call, "votes")


def _mask(mask: Operand) -> Expr:
    return stored_as(mask, UINT32, "A lane mask")


def _atomic(operation: AtomicOperation, element: Value, *operands: Operand) -> Value:
    name = f"kv.atomic_{operation}"
    tracer = current(name)
    target = element_of(element, name)
    known = (*_ATOMIC_INTEGERS, *_ATOMIC_FLOATS.get(operation, ()))
    if target.dtype not in known:
        raise AlgorithmError(
            f"{target.buffer.name} holds {target.dtype}, and CUDA has {name} only for {', '.join(map(str, known))}."
        )
    args = (target, *(stored_as(operand, target.dtype, target.buffer.name) for operand in operands))
    return tracer.result_of(Call(Atomic(operation, target.dtype), args, target.dtype), "old")


def _binary_atomic(
    operation: AtomicOperation, summary: str, example: str, printed: str
) -> Callable[[Value, Operand], Value]:
    def function(element: Value, value: Operand) -> Value:
        return _atomic(operation, element, value)

    function.__name__ = function.__qualname__ = f"atomic_{operation}"
    function.__doc__ = f"Atomically {summary}, as CUDA's `atomic{operation.title()}` does."
    dtypes = "one of " + ", ".join(map(str, (*_ATOMIC_INTEGERS, *_ATOMIC_FLOATS.get(operation, ()))))
    arguments = "value: The operand, which is converted to the element's type."
    return with_help(_ATOMIC_HELP, dtypes=dtypes, arguments=arguments, example=example, printed=printed)(function)


atomic_add = _binary_atomic("add", "add `value` to an element", "1", "10")
atomic_min = _binary_atomic("min", "replace an element with `value` if that is less", "t + 2", "2")
atomic_max = _binary_atomic("max", "replace an element with `value` if that is greater", "t * 3", "9")
atomic_and = _binary_atomic("and", "replace an element with `element & value`", "3", "2")
atomic_or = _binary_atomic("or", "replace an element with `element | value`", "1 << t", "15")
atomic_xor = _binary_atomic("xor", "replace an element with `element ^ value`", "1 << t", "9")
atomic_exch = _binary_atomic("exch", "replace an element with `value`", "1", "1")


@with_help(
    _ATOMIC_HELP,
    dtypes="a 32-bit or 64-bit integer",
    arguments="expected: The value that the element must hold to be replaced.\n    value: The new value.",
    example="6, 7",
    printed="7",
)
def atomic_cas(element: Value, expected: Operand, value: Operand) -> Value:
    """Atomically replace an element with `value` if it holds `expected`, as CUDA's `atomicCAS` does."""
    return _atomic("cas", element, expected, value)

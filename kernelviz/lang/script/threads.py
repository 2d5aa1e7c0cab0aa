"""What threads do together: barriers, shuffles and votes."""

from __future__ import annotations

from typing import Literal

from kernelviz.errors import AlgorithmError, whole_number
from kernelviz.hardware.warp import FULL_MASK, SHUFFLE_INTRINSICS, SHUFFLE_WIDTHS, WARP_SIZE, ShuffleMode
from kernelviz.ir.calls import CountBits, Fence, SyncWarp, Vote
from kernelviz.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32, UINT32, UINT64
from kernelviz.ir.expr import Call, Expr, Shuffle
from kernelviz.ir.stmt import Barrier, Do
from kernelviz.lang.script.arrays import stored_as
from kernelviz.lang.script.tracing import current
from kernelviz.lang.typing_rules import as_condition, as_data, convert
from kernelviz.lang.value import Operand, Value, term_of


def syncthreads() -> None:
    """Wait for every thread of the block that has not returned. What they wrote before it can then be read."""
    current("kv.syncthreads").emit(Barrier())


def syncwarp(mask: Operand = FULL_MASK) -> None:
    """As `syncthreads`, for the lanes of one warp that `mask` names."""
    current("kv.syncwarp").emit(Do(Call(SyncWarp(), (_mask(mask),))))


def threadfence() -> None:
    """Make this thread's earlier writes visible to other blocks before its later ones, such as an atomic's."""
    current("kv.threadfence").emit(Do(Call(Fence())))


def shfl(value: Operand, lane: Operand, width: int = WARP_SIZE, mask: Operand = FULL_MASK) -> Value:
    """`value` as the lane `lane` of this group of `width` lanes has it."""
    return shuffled("index", value, lane, width, mask)


def shfl_up(value: Operand, delta: Operand, width: int = WARP_SIZE, mask: Operand = FULL_MASK) -> Value:
    """`value` from `delta` lanes lower. The first `delta` lanes of a group get their own."""
    return shuffled("up", value, delta, width, mask)


def shfl_down(value: Operand, delta: Operand, width: int = WARP_SIZE, mask: Operand = FULL_MASK) -> Value:
    """`value` from `delta` lanes higher. The last `delta` lanes of a group get their own."""
    return shuffled("down", value, delta, width, mask)


def shfl_xor(value: Operand, bits: Operand, width: int = WARP_SIZE, mask: Operand = FULL_MASK) -> Value:
    """`value` from the lane whose number differs from this one's in `bits`."""
    return shuffled("xor", value, bits, width, mask)


def ballot(condition: Operand, mask: Operand = FULL_MASK) -> Value:
    """A uint32 whose bit n says whether lane n meets `condition`."""
    return _vote("ballot", condition, mask)


def vote_any(condition: Operand, mask: Operand = FULL_MASK) -> Value:
    """Whether any lane of the warp meets `condition`."""
    return _vote("any", condition, mask)


def vote_all(condition: Operand, mask: Operand = FULL_MASK) -> Value:
    """Whether every lane of the warp meets `condition`."""
    return _vote("all", condition, mask)


def popc(bits: Operand) -> Value:
    """How many bits of an integer are set."""
    value = as_data(term_of(bits))
    if not value.dtype.is_integer:
        raise AlgorithmError(f"kv.popc counts the bits of an integer, not of a {value.dtype}.")
    word = convert(value, UINT64 if value.dtype.itemsize == 8 else UINT32)
    if value.dtype.is_narrow:
        word = (Value(word) & (2 ** (value.dtype.limits[1] - value.dtype.limits[0]).bit_length() - 1))._expr
    return Value(Call(CountBits(), (word,), INT32))


def shuffled(mode: ShuffleMode, value: Operand, operand: Operand, width: int, mask: Operand) -> Value:
    tracer = current(SHUFFLE_INTRINSICS[mode])
    sent = as_data(term_of(value))
    is_native = not sent.dtype.is_narrow or sent.dtype in (FLOAT16, BFLOAT16)
    carried = sent if is_native else convert(sent, FLOAT32 if sent.dtype.is_float else INT32)
    shuffle = Shuffle(mode, _mask(mask), carried, stored_as(operand, INT32, "A shuffle's lane"), shuffle_width(width))
    return Value(convert(tracer.result_of(shuffle, "shuffled")._expr, sent.dtype))


def shuffle_width(width: object) -> int:
    if isinstance(width, Value) or whole_number(width, "width=", AlgorithmError) not in SHUFFLE_WIDTHS:
        raise AlgorithmError(f"width= is one of the numbers 1, 2, 4, 8, 16 and 32, not {width!r}.")
    return whole_number(width, "width=", AlgorithmError)


def _vote(kind: Literal["ballot", "any", "all"], condition: Operand, mask: Operand) -> Value:
    call = Call(Vote(kind), (_mask(mask), as_condition(term_of(condition))), UINT32 if kind == "ballot" else BOOL)
    return current("A vote").result_of(call, "votes")


def _mask(mask: Operand) -> Expr:
    return stored_as(mask, UINT32, "A lane mask")

"""Tensor-core instructions: `mma`, `ldmatrix` and WMMA. A fragment is passed as the list of its registers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelviz.hardware.fragments import ROW_BYTES, Fragment, Multiplication, Shape
from kernelviz.hardware.warp import FULL_MASK, WARP_SIZE, warps_in
from kernelviz.sim.machine import poison
from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask, MaskOrEmpty, both, narrowed, rows_of, uniform
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.memory import Region
from kernelviz.sim.machine.poison import Poisoned, RegisterValue, origin_of, plain
from kernelviz.sim.machine.widened import has_residual, residual_between, residual_of, sum_of, with_residual
from kernelviz.sim.machine.widening import TF32_FRACTION_BITS, Widening

_WORD = np.dtype(np.uint32)
_TF32_BITS = np.uint32(0xFFFFE000)


class Tile(NamedTuple):
    """The place in memory of a matrix that a WMMA call loads or stores."""

    region: Region
    offset: RegisterValue  # in bytes
    stride: RegisterValue  # in elements
    is_row_major: bool


def register_type(fragment: Fragment) -> np.dtype[Any]:
    return fragment.dtype if fragment.per_register == 1 else _WORD


def blank_registers(fragment: Fragment) -> list[RegisterValue]:
    return [register_type(fragment).type(0)] * fragment.registers


def multiply(
    machine: Machine, what: Multiplication, registers: Sequence[Sequence[RegisterValue]], mask: Mask, line: int
) -> list[RegisterValue]:
    """Return the registers of A @ B + C from those of A, B and C.

    The sum is rounded once, so a GPU's last bits can differ.
    """
    batch = machine.batch
    *inputs, result = what.fragments
    if (whole := _whole_warps(machine, what.name, mask, line)) is False:
        return blank_registers(result)
    mask = whole
    if machine.widening and result.dtype.kind != "i":
        return _multiply_widened(machine.widening, batch, what, [list(map(plain, own)) for own in registers])
    operands = [_elements(batch, own, fragment) for own, fragment in zip(registers, inputs, strict=True)]
    a, b, c = (_as_matrix(own.astype(np.float64), fragment) for own, fragment in zip(operands, inputs, strict=True))
    total = a @ b + c
    total = total.astype(np.int64) if result.dtype.kind == "i" else total
    elements = _as_fragment(total.astype(result.dtype), result)
    machine.events.on_multiply(what, (*operands[:2], elements), mask, line)
    origins = None
    if any(type(register) is Poisoned for own in registers for register in own):
        a, b, c = (_as_matrix(_origins(batch, own, f), f) for own, f in zip(registers, inputs, strict=True))
        origins = _as_fragment(np.maximum(np.maximum(a.max(-1, keepdims=True), b.max(-2, keepdims=True)), c), result)
    return _registers(batch, elements, origins, result, mask)


def _multiply_widened(
    widening: Widening, batch: Batch, what: Multiplication, registers: Sequence[Sequence[Lanes]]
) -> list[RegisterValue]:
    *inputs, result = what.fragments
    matrices = []
    for own, fragment in zip(registers, inputs, strict=True):
        exact = sum_of(*(_bits(batch, part).view(fragment.dtype) for part in (own, list(map(residual_of, own)))))
        if fragment.element == "tf32":
            exact = widening.disturbed(exact, fragment.dtype, TF32_FRACTION_BITS)
        matrices.append(_as_matrix(exact, fragment))
    total = _as_fragment(widening.disturbed(widening.tensor_product(*matrices), result.dtype), result)
    rounded = total.astype(result.dtype)
    values, residuals = (
        _registers(batch, part, None, result, None) for part in (rounded, residual_between(rounded, total))
    )
    return _with_residuals(values, residuals)


def _with_residuals(values: list[RegisterValue], residuals: list[RegisterValue]) -> list[RegisterValue]:
    return [with_residual(plain(value), plain(residual)) for value, residual in zip(values, residuals, strict=True)]


def load_matrices(
    machine: Machine, region: Region, offset: RegisterValue, count: int, is_transposed: bool, mask: Mask, line: int
) -> list[RegisterValue]:
    """Return the registers that `ldmatrix` loads. The read of a row counts as made by the lane with its address."""
    batch = machine.batch
    offset = machine.defined(offset, both(mask, batch.lane < 8 * count), f"indexes {region.name} with", line)
    if (whole := _whole_warps(machine, "ldmatrix", mask, line)) is False:
        return [uniform(0, _WORD)] * count
    mask = whole
    if region.space != "shared":
        text = (
            f"passes ldmatrix an address in {region.name}, but it reads only shared memory. Copy the tile there first."
        )
        machine.reporter.add("tensor-core", line, batch.first_of(mask), text, buffer=region.name)
        return [uniform(0, _WORD)] * count
    machine.events.on_ldmatrix(region, offset, count, is_transposed, mask, line)
    addressing = mask if 8 * count == WARP_SIZE else both(mask, batch.lane < 8 * count)
    if (wrong := both(addressing, offset % ROW_BYTES != 0)).any():
        place = batch.first_of(wrong)
        text = (
            f"passes ldmatrix a row at byte {batch.pick(offset, place)} of {region.name}, which is not a multiple of "
            f"{ROW_BYTES}. Pad rows by a multiple of {ROW_BYTES} bytes."
        )
        machine.reporter.add("misaligned", line, place, text, buffer=region.name)
    words = machine.load(region, offset // ROW_BYTES * 4, _WORD, addressing, line, 4)
    fragment, order = _ldmatrix_order(count, is_transposed)
    return _gathered(batch, words, order, fragment, mask)


def load_fragment(machine: Machine, fragment: Fragment, tile: Tile, mask: Mask, line: int) -> list[RegisterValue]:
    """Return the registers that `wmma::load_matrix_sync` loads."""
    pieces = _pieces(fragment, tile.is_row_major)
    if not (requests := _requests(machine, "wmma::load_matrix_sync", fragment, tile, mask, line)):
        return blank_registers(fragment)
    dtype = register_type(fragment)
    count = pieces.size // dtype.itemsize
    words = [
        word
        for offset, threads in requests
        for word in machine.load(tile.region, offset // dtype.itemsize, dtype, threads, line, count)
    ]
    return _gathered(machine.batch, words, pieces.order[fragment.places], fragment, mask)


def store_fragment(
    machine: Machine, fragment: Fragment, registers: Sequence[RegisterValue], tile: Tile, mask: Mask, line: int
) -> None:
    """Store a fragment's registers, as `wmma::store_matrix_sync` does."""
    batch = machine.batch
    pieces = _pieces(fragment, tile.is_row_major)
    dtype = register_type(fragment)
    if not (requests := _requests(machine, "wmma::store_matrix_sync", fragment, tile, mask, line)):
        return
    count = pieces.size // dtype.itemsize
    order = np.zeros((WARP_SIZE, len(requests) * count * fragment.per_register), np.intp)
    order.flat[pieces.order[fragment.places]] = np.arange(fragment.places.size).reshape(WARP_SIZE, -1)
    words = _gathered(batch, registers, order, fragment, mask)
    for number, (offset, threads) in enumerate(requests):
        machine.store(tile.region, offset // dtype.itemsize, words[number * count :][:count], threads, line)


def _whole_warps(machine: Machine, name: str, mask: Mask, line: int) -> MaskOrEmpty:
    """Return the threads of `mask` whose whole warp is in it, or False if there are none. Report the others."""
    batch = machine.batch
    if mask is None and not batch.threads % WARP_SIZE:
        return None
    lanes = batch.ballot(mask)
    if (partial := both(mask, lanes != FULL_MASK)).any():
        place = batch.first_of(partial)
        text = (
            f"calls {name} with only {int(batch.pick(lanes, place)).bit_count()} of its warp's 32 lanes. All must make "
            "the same call: give the block a multiple of 32 threads, and guard only with conditions that a warp shares."
        )
        machine.reporter.add("tensor-core", line, place, text)
    return narrowed(mask, lanes == FULL_MASK)


# NVIDIA does not say which lane makes which of WMMA's accesses, so here lanes move 16-byte pieces as ldmatrix would.


class _Pieces(NamedTuple):
    """How a WMMA load or store divides its matrix among the lanes."""

    size: int  # in bytes
    lines: Array  # (requests, 32): the row or column that each lane's piece is in, or -1 if it has none
    starts: Array  # bytes along that line
    order: Array  # for each element of the matrix, its position among all that the lanes move, lane by lane


@functools.cache
def _pieces(fragment: Fragment, is_row_major: bool) -> _Pieces:
    positions = np.arange(fragment.places.size).reshape(fragment.extents)
    positions = positions if is_row_major else positions.T
    size = min(ROW_BYTES, positions.shape[1] * fragment.dtype.itemsize)
    length = size // fragment.dtype.itemsize
    places = sorted(
        np.ndindex(len(positions), positions.shape[1] // length), key=lambda at: (at[1] // 2, at[0] // 8, at[1], at[0])
    )
    requests = -(-len(places) // WARP_SIZE)
    lines = np.full((requests, WARP_SIZE), -1)
    starts = np.zeros((requests, WARP_SIZE), np.intp)
    order = np.zeros(positions.size, np.intp)
    for number, (line, piece) in enumerate(places):
        request, lane = divmod(number, WARP_SIZE)
        lines[request, lane] = line
        starts[request, lane] = piece * size
        order[positions[line, piece * length :][:length]] = (lane * requests + request) * length + np.arange(length)
    return _Pieces(size, lines, starts, order)


def _requests(
    machine: Machine, name: str, fragment: Fragment, tile: Tile, mask: Mask, line: int
) -> list[tuple[Lanes, Mask]]:
    """Return the byte offsets and the threads of each request of a WMMA call, or none if it breaks a rule."""
    batch = machine.batch
    region = tile.region
    item = fragment.dtype.itemsize
    pieces = _pieces(fragment, tile.is_row_major)
    offset, stride = (
        batch.spread(machine.defined(value, mask, f"calls {name} with", line).astype(np.intp))
        for value in (tile.offset, tile.stride)
    )
    if (whole := _whole_warps(machine, name, mask, line)) is False:
        return []
    mask = whole
    for what, value in (("pointer", offset), ("ldm", stride)):
        if (differs := both(mask, value != value[:, (batch.thread - batch.lane)[0]])).any():
            text = f"calls {name} with a different {what} from lane 0 of its warp. All 32 lanes must pass the same."
            machine.reporter.add("tensor-core", line, batch.first_of(differs), text, buffer=region.name)
            return []
    if (wrong := both(mask, offset % fragment.alignment != 0)).any():
        text = (
            f"calls {name} on a tile at byte {batch.pick(offset, batch.first_of(wrong))} of {region.name}, which is "
            f"not a multiple of {fragment.alignment}. Check the tile's offset and the row length."
        )
    elif (wrong := both(mask, stride * item % pieces.size != 0)).any():
        text = (
            f"calls {name} with ldm = {batch.pick(stride, batch.first_of(wrong))}, which is not a multiple of "
            f"{ROW_BYTES // item} elements ({ROW_BYTES} bytes). Pad the rows of {region.name} to such a length."
        )
    else:
        requests = []
        for lines, starts in zip(pieces.lines[:, batch.lane], pieces.starts[:, batch.lane], strict=True):
            threads = mask if lines.min() >= 0 else both(mask, lines >= 0)
            requests.append((offset + np.maximum(lines, 0) * stride * item + starts, threads))
        return requests
    machine.reporter.add("misaligned", line, batch.first_of(wrong), text, buffer=region.name)
    return []


@functools.cache
def _ldmatrix_order(count: int, is_transposed: bool) -> tuple[Fragment, Array]:
    """Return a fragment of 16-bit elements, and the position of each lane's elements among the rows read."""
    fragment = Fragment("mma", "a", Shape(8, 8, 8), "f16")
    row, column = np.divmod(fragment.places, 8)
    within = column * 8 + row if is_transposed else fragment.places
    return fragment, np.concatenate([within + 64 * matrix for matrix in range(count)], axis=1)


# Conversions between registers, which are values of the batch, and arrays of (rows, warps, 32, elements).


def _stacked(batch: Batch, values: Sequence[Lanes], dtype: np.dtype[Any]) -> Array:
    warps = warps_in(batch.threads)
    stacked = np.zeros((rows_of(*values), warps * WARP_SIZE, len(values)), dtype)
    for position, value in enumerate(values):
        stacked[:, : batch.threads, position] = value.view(dtype)
    return stacked.reshape(len(stacked), warps, WARP_SIZE, -1)


def _bits(batch: Batch, registers: Sequence[RegisterValue]) -> Array:
    return _stacked(batch, [plain(register) for register in registers], np.dtype(f"u{registers[0].dtype.itemsize}"))


def _elements(batch: Batch, registers: Sequence[RegisterValue], fragment: Fragment) -> Array:
    bits = _bits(batch, registers)
    return (bits & _TF32_BITS if fragment.element == "tf32" else bits).view(fragment.dtype)


def _origins(batch: Batch, registers: Sequence[RegisterValue], fragment: Fragment) -> Array:
    origins = [origin_of(register).astype(np.int64) for register in registers]
    unset = _bits(batch, [poison.undefined_bits(register) for register in registers]).view(
        f"u{fragment.dtype.itemsize}"
    )
    return np.where(unset, _stacked(batch, origins, np.dtype(np.int64)).repeat(fragment.per_register, axis=-1), 0)


def _as_matrix(elements: Array, fragment: Fragment) -> Array:
    matrix = np.empty((*elements.shape[:2], fragment.places.size), elements.dtype)
    matrix[:, :, fragment.places] = elements
    return matrix.reshape(*elements.shape[:2], *fragment.extents)


def _as_fragment(matrix: Array, fragment: Fragment) -> Array:
    return _permuted(matrix, fragment.places)


def _permuted(by_warp: Array, order: Array) -> Array:
    return by_warp.reshape(*by_warp.shape[:2], -1).take(order, axis=2)


def _gathered(
    batch: Batch, registers: Sequence[RegisterValue], order: Array, fragment: Fragment, mask: Mask
) -> list[RegisterValue]:
    """Return new registers, whose elements are at the positions `order` among all the warp's `registers`."""
    if any(map(has_residual, registers)):
        values, residuals = (
            _gathered(batch, [part(plain(register)) for register in registers], order, fragment, mask)
            for part in (np.asarray, residual_of)
        )
        return _with_residuals(values, residuals)
    is_poisoned = any(type(register) is Poisoned for register in registers)
    origins = _permuted(_origins(batch, registers, fragment), order) if is_poisoned else None
    return _registers(batch, _permuted(_bits(batch, registers).view(fragment.dtype), order), origins, fragment, mask)


def _registers(
    batch: Batch, elements: Array, origins: Array | None, fragment: Fragment, mask: Mask
) -> list[RegisterValue]:
    words = elements.view(register_type(fragment))
    words = words.reshape(len(words), -1, words.shape[-1])[:, : batch.threads]
    values = list(np.ascontiguousarray(words.transpose(2, 0, 1)))
    if origins is None:
        return values
    origins = origins.reshape(len(origins), -1, len(values), fragment.per_register)[:, : batch.threads]
    unset = np.ascontiguousarray(-(origins != 0).astype(f"i{fragment.dtype.itemsize}")).view(f"u{words.itemsize}")
    return [
        poison.partly_poisoned(value, origins[:, :, position].max(axis=-1), unset[:, :, position, 0], mask)
        for position, value in enumerate(values)
    ]

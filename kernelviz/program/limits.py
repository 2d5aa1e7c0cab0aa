"""Refuse a launch that breaks its own attributes, or needs more registers or memory than a GPU has."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from contextlib import suppress

from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.launch import Launch
from kernelviz.cuda.print.printer import Module
from kernelviz.errors import LaunchError, SourceError
from kernelviz.hardware.attributes import NO_BOUNDS, unreachable_bounds_warning
from kernelviz.hardware.devices import CONSTANT_BYTES, LOCAL_BYTES_PER_THREAD, Device
from kernelviz.hardware.limits import MAX_THREADS_PER_BLOCK
from kernelviz.hardware.occupancy import MAX_REGISTERS_PER_THREAD, Residency, most_registers, occupancy, residency
from kernelviz.hardware.warp import WARP_SIZE
from kernelviz.ir.calls import Invoke
from kernelviz.ir.expr import Call, walk
from kernelviz.ir.stmt import Allocate, Body, For, Function, If, While, expressions
from kernelviz.program.compiled import CompiledCode
from kernelviz.sim.ptx.image import Image

_STACK_FRAME = re.compile(r"\.local\s+(?:\.align \d+\s+)?\.b8\s+[\w$]+\[(\d+)\]")


def check_module(module: Module, device: Device | None, code: CompiledCode) -> None:
    """Raise LaunchError if a lowered function has too much local memory, or breaks its own launch attributes."""
    for function, launch in zip(module.functions, module.launches, strict=True):
        _check_local_arrays(function, launch.name)
        if function.attributes.bounds != NO_BOUNDS or function.attributes.cluster or launch.cooperative:
            loops = {axis: binding.loop for axis, binding in function.bindings.items()}
            check_attributes(launch, function.shared_bytes, device, code, loops)
            if message := unreachable_bounds_warning(launch.bounds, device):
                raise LaunchError(message)


def check_attributes(
    launch: Launch, shared_bytes: int, device: Device | None, code: CompiledCode, loops: Mapping[str, str] | None = None
) -> None:
    """Raise LaunchError if a launch breaks its attributes, or is a cooperative grid too large to be resident.

    `shared_bytes` is a block's static and dynamic shared memory together. `loops` names each axis's loop, for messages.
    """
    launch.check_attributes(loops)
    if not (launch.cooperative and launch.is_known):
        return
    # Compiling takes a second, so skip it for a grid that fits even with the most registers.
    if launch.blocks > residency(device, launch.threads, MAX_REGISTERS_PER_THREAD, shared_bytes).blocks:
        residency_of(launch, shared_bytes, device, code).check(launch.name, launch.blocks)


def residency_of(launch: Launch, shared_bytes: int, device: Device | None, code: CompiledCode) -> Residency:
    """Return how many blocks of a launch can be resident at once. Registers count only if NVRTC can report them."""
    registers = 0
    if device and code.may_compile and nvrtc.is_available():
        with suppress(SourceError):  # this NVRTC may not know the device
            registers = code.usage(launch.name, device)[0]
    return residency(device, launch.threads, registers, shared_bytes)


def check_compiled(launch: Launch, device: Device | None, code: CompiledCode) -> None:
    """Raise LaunchError if a launch needs too many registers, or too much constant or local memory."""
    # The debug build shows that most launches fit, and only the others are compiled again.
    symbol = code.symbol(launch.name)
    if _constant_bytes(code.image()) > CONSTANT_BYTES:
        _check_constant_memory(code.image(optimize=True))
    if _stack_bytes(code.image(), symbol) > LOCAL_BYTES_PER_THREAD:  # the optimiser may find that less is used
        _check_local_bytes(launch.name, _stack_bytes(code.image(optimize=True), symbol))
    has_block = all(isinstance(extent, int) for extent in launch.block)
    # Under __launch_bounds__, the compiler spills until a block fits.
    if device and has_block and not code.image().attributes(symbol).bounds.threads:
        _check_registers(launch, device, code)


def _check_local_arrays(function: Function, name: str) -> None:
    """Raise LaunchError if the local arrays that a lowered function holds at one time are more than a thread has."""
    routines: dict[str, int] = {}
    for routine in function.routines:  # each calls only those before it
        routines[routine.name] = _bytes_in_scope(routine.body, routines)
    _check_local_bytes(name, _bytes_in_scope(function.body, routines))


def _check_registers(launch: Launch, device: Device, code: CompiledCode) -> None:
    """Raise LaunchError if one block needs more registers than the device's multiprocessor has."""

    def fits(threads: int, registers: int) -> bool:
        return occupancy(device, threads, registers).blocks_per_sm > 0

    if fits(launch.threads, MAX_REGISTERS_PER_THREAD) or not nvrtc.is_available():
        return
    try:
        registers = code.usage(launch.name, device)[0]
    except SourceError:  # this NVRTC has no machine code for the device, and another's count could differ
        return
    if fits(launch.threads, registers):
        return
    most_threads = next(n for n in range(MAX_THREADS_PER_BLOCK, 0, -WARP_SIZE) if fits(n, registers))
    raise LaunchError(
        f"{launch.name} takes {registers} registers a thread on {device.name}, but in a block of {launch.threads:,} "
        f"threads each can have only {most_registers(device, launch.threads, 1)}. Use at most {most_threads} threads "
        f"in a block, or declare __launch_bounds__({launch.threads}), which makes the compiler spill the rest."
    )


def _check_constant_memory(image: Image) -> None:
    nbytes = _constant_bytes(image)
    if nbytes <= CONSTANT_BYTES:
        return
    constants = [symbol for symbol in image.symbols.values() if symbol.variable.space == "const"]
    largest = sorted(constants, key=lambda symbol: -symbol.variable.nbytes)[:3]
    sizes = ", ".join(f"{symbol.name}: {symbol.variable.nbytes:,}" for symbol in largest)
    raise LaunchError(
        f"The source declares {nbytes:,} bytes of constant memory ({sizes}), but every GPU stops at "
        f"{CONSTANT_BYTES:,} for a whole file. Declare a large table __device__ in place of __constant__, or pass it "
        "as a const pointer."
    )


def _check_local_bytes(name: str, nbytes: int) -> None:
    if nbytes > LOCAL_BYTES_PER_THREAD:
        raise LaunchError(
            f"Each thread of {name} needs {nbytes:,} bytes of local memory for its own arrays, but every GPU stops "
            f"at {LOCAL_BYTES_PER_THREAD:,}. Use smaller arrays, or keep them in global memory."
        )


def _constant_bytes(image: Image) -> int:
    """Return the bytes of every `__constant__` variable, used or not, with the padding that aligns them."""
    total = 0
    for variable in image.module.variables.values():
        if variable.space == "const" and not variable.is_extern:
            total += -total % variable.alignment + variable.nbytes
    return total


@functools.lru_cache(maxsize=16)
def _stack_bytes(image: Image, kernel: str) -> int:
    """Return the local memory of a kernel's deepest chain of calls. A recursive function counts once."""
    functions = image.module.functions
    deepest: dict[str, int] = {}

    def visit(name: str) -> int:
        if name not in deepest:
            deepest[name] = 0  # so that a recursive call adds nothing
            text = functions[name].text
            callees = [word for word in dict.fromkeys(re.findall(r"[\w$]+", text)) if word in functions]
            deepest[name] = sum(map(int, _STACK_FRAME.findall(text))) + max(map(visit, callees), default=0)
        return deepest[name]

    return visit(kernel)


def _bytes_in_scope(body: Body, routines: Mapping[str, int]) -> int:
    """Return the most bytes of local arrays that are in scope at once. `routines` has those of each device function."""
    held = 0
    most = 0
    for stmt in body:
        if isinstance(stmt, Allocate) and stmt.buffer.scope == "local" and stmt.buffer.shape:
            held += stmt.buffer.nbytes
        inner = [_bytes_in_scope(stmt.body, routines)] if isinstance(stmt, For | While | If) else []
        if isinstance(stmt, If):
            inner.append(_bytes_in_scope(stmt.otherwise, routines))
        if routines:
            calls = (node.what for expr in expressions(stmt) for node in walk(expr) if isinstance(node, Call))
            inner += [routines[what.name] for what in calls if isinstance(what, Invoke)]
        most = max(most, held + max(inner, default=0))
    return most

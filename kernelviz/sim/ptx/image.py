"""A PTX module made ready to run: an address for each symbol, and its functions decoded as they are needed."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernelviz.cuda.compile.nvrtc import FILE_NAME
from kernelviz.cuda.read.shared_arrays import SharedArray, layout_of
from kernelviz.errors import SourceError
from kernelviz.hardware.attributes import LaunchAttributes, LaunchBounds, as_cluster
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.ptx import addresses
from kernelviz.sim.ptx.checks import add_checks
from kernelviz.sim.ptx.instructions.semantics import TYPES, Type, literal_value
from kernelviz.sim.ptx.read.debug_info import DebugInfo, component_type
from kernelviz.sim.ptx.read.parser import Body, PtxFunction, Variable, parse_ptx, source_name
from kernelviz.sim.ptx.read.vector_types import VectorTypes
from kernelviz.sim.ptx.read.whole_vectors import join_vectors

DYNAMIC_SHARED = 1  # the range that every `extern __shared__` array starts at
_NO_SOURCE = VectorTypes()
_GRID_WAIT = "barrier.grid.wait"
_SYNC_HEADER = re.compile(r'\.file\s+(\d+)\s+"(?:[^"]*cooperative_groups[/\\]+details[/\\]+)?sync\.h"')
_PLACE_OR_ACCESS = re.compile(r"\.loc\s+(\d+)|\b(atom\.add\.release|ld\.acquire)\.gpu\.u32\s+(%\w+)\s*,[^;]*;")


@dataclass(frozen=True)
class Symbol:
    """A variable in shared, global or constant memory, as the source declared it."""

    variable: Variable
    name: str
    dtype: Type
    shape: tuple[int, ...]


class Image:
    """A parsed PTX module, with a range of addresses for each of its variables and functions.

    `debug_ptx` is the same source compiled with `-G`. Optimised PTX takes its names and types from there.
    """

    def __init__(
        self, ptx: str, debug_ptx: str, shared_arrays: tuple[SharedArray, ...], vector_types: VectorTypes
    ) -> None:
        self.module = parse_ptx(_with_grid_barriers(ptx), FILE_NAME)
        self._ptx = ptx
        self.is_optimized = ptx != debug_ptx
        self.debug: DebugInfo = (
            load_image(debug_ptx, debug_ptx, shared_arrays, vector_types).debug
            if self.is_optimized
            else DebugInfo(self.module)
        )
        for function in () if self.is_optimized else self.module.functions.values():
            function.finish = functools.partial(_finish_debug_body, function.name, self.debug, vector_types)
        self.symbols = {
            name: self._describe(variable, shared_arrays) for name, variable in self.module.variables.items()
        }
        shared = [v.name for v in self.module.variables.values() if v.space == "shared" and not v.is_extern]
        if len(shared) >= addresses.SHARED_RANGES - 2:
            raise SourceError(
                f"The source has {len(shared)} shared arrays; the simulator takes {addresses.SHARED_RANGES - 3}."
            )
        others = [*(v.name for v in self.module.variables.values() if v.space != "shared"), *self.module.functions]
        self.range_of = {
            **dict.fromkeys(self.module.variables, DYNAMIC_SHARED),
            **{name: number for number, name in enumerate(shared, DYNAMIC_SHARED + 1)},
            **{name: number for number, name in enumerate(others, addresses.SHARED_RANGES)},
        }
        self.first_free_range = addresses.SHARED_RANGES + len(others)
        self.reachable = functools.cache(self._find_reachable)
        self.decoded: dict[str, object] = {}

    def address_of(self, name: str) -> np.int64:
        """Return a symbol's address in its own state space."""
        generic = addresses.start_of(self.range_of[name])
        return addresses.generic_to_shared(generic) if self.range_of[name] < addresses.SHARED_RANGES else generic

    def _find_reachable(self, kernel: str) -> list[str]:
        """Return the names of the functions and variables that a kernel can use."""
        found = {kernel: None}
        pending = [kernel]
        while pending:
            name = pending.pop()
            function = self.module.functions.get(name)
            text = function.text if function else " ".join(self.module.variables[name].initial)
            for word in dict.fromkeys(re.findall(r"(?<![\w$.%])[A-Za-z_$][\w$]*", text)):
                if word in self.range_of and word not in found:
                    found[word] = None
                    pending.append(word)
        return list(found)

    def functions_of(self, kernel: str) -> Iterator[PtxFunction]:
        return (self.module.functions[name] for name in self.reachable(kernel) if name in self.module.functions)

    def symbols_of(self, kernel: str) -> list[Symbol]:
        return [self.symbols[name] for name in self.reachable(kernel) if name in self.symbols]

    def static_shared_bytes(self, kernel: str) -> int:
        return sum(symbol.variable.nbytes for symbol in self.symbols_of(kernel) if symbol.variable.space == "shared")

    def attributes(self, kernel: str) -> LaunchAttributes:
        """Return the launch bounds and the cluster that a kernel declares, and whether it has a grid barrier."""
        head = re.search(rf"\.entry\s+{re.escape(kernel)}\s*\([^{{;]*\{{", self._ptx)

        def numbers(directive: str) -> list[int]:
            found = head and re.search(rf"\.{directive}\s([\d, ]+)", head[0])
            return list(map(int, found[1].split(","))) if found else []

        bounds = (next(iter(numbers(directive)), None) for directive in ("maxntid", "minnctapersm", "maxclusterrank"))
        cluster = numbers("reqnctapercluster")
        is_cooperative = any(_GRID_WAIT in function.text for function in self.functions_of(kernel))
        return LaunchAttributes(LaunchBounds(*bounds), as_cluster(cluster) if cluster else None, is_cooperative)

    def initial_value(self, symbol: Symbol) -> Array:
        variable = symbol.variable
        values = np.zeros(variable.count, TYPES[variable.type])
        for position, text in enumerate(variable.initial):
            values[position] = self._initializer(text, values.dtype)
        return values.view(symbol.dtype).reshape(symbol.shape)

    def _initializer(self, text: str, dtype: Type) -> object:
        found = re.fullmatch(r"(?:(0x[0-9A-Fa-f]+)\()?(?:generic\()?([A-Za-z_$][\w$]*)\)?(?:\+(\d+))?\)?", text)
        if not found:
            return literal_value(text, dtype)
        address = int(addresses.start_of(self.range_of.get(found[2], 0))) + int(found[3] or 0)
        mask = int(found[1] or "-1", 0)  # picks one byte of the address
        return (address & mask) // (mask & -mask)

    def _describe(self, variable: Variable, shared_arrays: tuple[SharedArray, ...]) -> Symbol:
        declared = next(iter(self.debug.variables_in(variable.name)), None)
        name = source_name(declared.name if declared else variable.name)
        if declared and (variable.is_extern or declared.type.nbytes == variable.nbytes):
            dtype = component_type(declared.type.dtype)
            parts = declared.type.dtype.itemsize // dtype.itemsize
            return Symbol(variable, name, dtype, declared.type.shape + ((parts,) if parts > 1 else ()))
        if variable.space == "shared":
            return Symbol(variable, name, *layout_of(name, variable.nbytes, variable.alignment, shared_arrays))
        return Symbol(variable, name, TYPES[variable.type], (variable.count,))


def _with_grid_barriers(ptx: str) -> str:
    """Return `ptx` with the grid barrier of cooperative groups, for which PTX has no instruction, made into one.

    CUDA's header has one thread of each block add to a counter and then poll it, between two `__syncthreads()`. Run as
    it stands, a missing block would look like an endless loop, and the polls would be counted as the kernel's traffic.
    So those two accesses become `barrier.grid.arrive` and `barrier.grid.wait`, which only this simulator has.
    """
    if "%envreg" not in ptx or not (header := _SYNC_HEADER.search(ptx)):  # those registers point to the counter
        return ptx
    file = None

    def replaced(found: re.Match[str]) -> str:
        nonlocal file
        file = found[1] or file
        if found[1] or file != header[1]:
            return found[0]
        # The poll ends once the counter's top bit differs from what the arrival saw.
        instruction, value = ("barrier.grid.arrive", 0) if found[2].startswith("atom") else (_GRID_WAIT, 2**31)
        return f"{instruction}; mov.u32 {found[3]}, {value};"

    return _PLACE_OR_ACCESS.sub(replaced, ptx)


def _finish_debug_body(function: str, debug: DebugInfo, vector_types: VectorTypes, body: Body) -> None:
    join_vectors(function, body, debug, vector_types)
    add_checks(function, body)


@functools.lru_cache(maxsize=16)
def load_image(
    ptx: str, debug_ptx: str, shared_arrays: tuple[SharedArray, ...] = (), vector_types: VectorTypes = _NO_SOURCE
) -> Image:
    return Image(ptx, debug_ptx, shared_arrays, vector_types)

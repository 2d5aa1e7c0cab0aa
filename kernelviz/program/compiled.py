"""A kernel's source as NVRTC compiles it: two kinds of PTX for the simulator, and machine code for a GPU."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.read.shared_arrays import find_shared_arrays
from kernelviz.errors import SourceError
from kernelviz.hardware.devices import OLDEST_IN_CUDA_13, Device, Feature, require_features
from kernelviz.hardware.occupancy import Occupancy
from kernelviz.sim.ptx.image import Image, load_image
from kernelviz.sim.ptx.read.vector_types import VectorTypes

# The optimiser can both hide bugs and appear to add them, so findings come from the debug build.
_OPTIONS = {"debug": ("-G",), "optimized": ("-lineinfo",)}
_BFLOAT16_CAPABILITY = 80


@dataclass(frozen=True)
class Resources:
    """The registers and shared memory that one launch uses on a device, and the occupancy that they allow.

    `Kernel.resources` returns one. The numbers come from NVIDIA's assembler, and may vary with its version.

    Attributes:
        name: The name of the launch's `__global__` function.
        registers: The number of registers that each thread uses.
        spill_bytes: The bytes that each thread stores to local memory because its registers do not suffice.
        shared_bytes: The bytes of static and dynamic shared memory that each block uses.
        occupancy: How many blocks and warps fit on one multiprocessor, and what limits them.

    Example:
        >>> used = kv.examples.vector_add(1000, threads=256).build().resources("T4")
        >>> used.spill_bytes, used.shared_bytes, used.occupancy.blocks_per_sm
        (0, 0, 4)
    """

    name: str
    registers: int
    spill_bytes: int
    shared_bytes: int
    occupancy: Occupancy


class CompiledCode:
    """The builds of one source, each compiled when it is first needed.

    Args:
        compile: A function that runs NVRTC for an architecture and some options.
        device: The GPU that the source is meant for, if any.
        text: The source together with its headers.
        defines: The macros that it is compiled with.
        saved: Builds from a file, which are used where NVRTC is missing.
        features: The features that the code is known to need.
        mentioned: The features that its text only suggests. They choose the architecture if there is no device, and
            they explain a failure to compile.
        may_compile: If false, the program behaves as it does with no NVRTC.
    """

    def __init__(
        self,
        compile: Callable[[str, Sequence[str]], nvrtc.Compiled],
        device: Device | None,
        text: str,
        defines: Mapping[str, str],
        saved: Mapping[str, Any] | None = None,
        features: Collection[Feature] = (),
        mentioned: Collection[Feature] = (),
        may_compile: bool = True,
    ) -> None:
        self.may_compile = may_compile
        self._compile = compile
        self.features = features
        self._mentioned = mentioned
        self._shared_arrays = find_shared_arrays(text, defines) if "__shared__" in text else ()
        self._vector_types = VectorTypes(text, tuple(defines.items()))
        self._mentions_bfloat16 = "bfloat16" in text
        needed = (feature.capability for feature in (*features, *(() if device else mentioned)))
        self.capability = max(device.capability if device else 0, OLDEST_IN_CUDA_13, *needed)
        # PTX for an older capability also runs on a newer one, which this NVRTC may not know.
        known = [capability for capability in nvrtc.capabilities() if capability <= self.capability]
        self.arch = f"compute_{max(known, default=self.capability)}"
        self._builds: dict[str, Any] = {} if nvrtc.is_available() else dict(saved or {})

    @property
    def is_available(self) -> bool:
        """Whether there is PTX to be had, from NVRTC or from a saved file."""
        return self.may_compile and (bool(self._builds) or nvrtc.is_available())

    def builds(self) -> dict[str, Any]:
        """Return the PTX and the symbols of the debug build and of the optimised one, as a file holds them."""
        return {kind: self._build(kind) for kind in _OPTIONS}

    def image(self, optimize: bool = False) -> Image:
        """Return the debug build or the optimised one, parsed for the simulator."""
        ptx = self._build("optimized" if optimize else "debug")["ptx"]
        debug_ptx = self._build("debug")["ptx"]
        return load_image(ptx, debug_ptx, self._shared_arrays, self._vector_types)

    def image_to_widen(self) -> Image:
        """Return the build for a widened run, which skips the casts that narrow a float.

        Before sm_80, a cast to bfloat16 is integer arithmetic that cannot be skipped, so such code is built for sm_80.
        """
        if self.capability >= _BFLOAT16_CAPABILITY or not self._mentions_bfloat16 or not nvrtc.is_available():
            return self.image()
        ptx = self._compile(f"compute_{_BFLOAT16_CAPABILITY}", _OPTIONS["debug"]).ptx
        return load_image(ptx, ptx, self._shared_arrays, self._vector_types)

    def symbol(self, name: str) -> str:
        """Return a kernel's mangled name in the PTX."""
        return str(self._build("debug")["symbols"].get(name, name))

    def cubin(self, arch: str, names: Sequence[str]) -> tuple[bytes, list[str]]:
        """Return the machine code for `arch`, and the symbol of each kernel in `names`."""
        compiled = self._machine_code(int(arch.removeprefix("sm_")), "this GPU")
        return compiled.cubin, [compiled.symbols.get(name, name) for name in names]

    def usage(self, name: str, device: Device) -> tuple[int, int, int]:
        """Return a kernel's registers and spilled bytes for each thread, and its static shared bytes."""
        compiled = self._machine_code(device.capability, device.name, *nvrtc.report_options())
        symbol = re.escape(compiled.symbols.get(name, name))
        report = re.search(
            rf"entry function '{symbol}'.*?(\d+) bytes spill stores.*?Used (\d+) registers([^\n]*)", compiled.log, re.S
        )
        if not report:
            raise SourceError(f"NVRTC did not report the resources of {name}:\n{compiled.log}")
        shared = re.search(r"(\d+) bytes smem", report[3])
        return int(report[2]), int(report[1]), int(shared[1]) if shared else 0

    def check_device(self, device: Device) -> None:
        """Raise LaunchError if the code needs what `device` lacks."""
        require_features(self.features, device.capability, device.name)
        may_lack_feature = any(feature.capability > device.capability for feature in self._mentioned)
        if may_lack_feature and self.may_compile and nvrtc.is_available():
            self._machine_code(device.capability, device.name, arch=max(device.capability, OLDEST_IN_CUDA_13))

    def _machine_code(self, capability: int, gpu: str, *options: str, arch: int | None = None) -> nvrtc.Compiled:
        """Compile for a GPU. A failure that a missing feature explains is raised as a LaunchError."""
        require_features(self.features, capability, gpu)
        try:
            return self._compile(f"sm_{arch or capability}", (*_OPTIONS["optimized"], *options))
        except SourceError:
            newest = max((feature.capability for feature in self._mentioned), default=0)
            if newest <= capability:
                raise
        self._compile(f"sm_{newest}", _OPTIONS["optimized"])  # if this fails too, the GPU is not to blame
        require_features(self._mentioned, capability, gpu)
        raise AssertionError("require_features must raise, since the GPU lacks a mentioned feature.")

    def _build(self, kind: str) -> Any:
        if kind not in self._builds:
            compiled = self._compile(self.arch, _OPTIONS[kind])
            self._builds[kind] = {"ptx": compiled.ptx, "symbols": compiled.symbols}
        return self._builds[kind]

"""A stand-in for CuPy, as unforgiving as the real one. It launches on the simulator, and its times are made up.

An array passes only its first address, a Python scalar travels as 64 bits, and a kernel's fault surfaces at a
later call and then at every call.
"""

import copy
import dataclasses
import itertools
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

from kernelviz.api.arguments import ArrayArgument
from kernelviz.api.program import BuiltProgram
from kernelviz.api.simulation import simulate
from kernelviz.cuda import nvrtc
from kernelviz.sim.machine import Options
from kernelviz.sim.sources import GivenArray

NAME = "CuPy stand-in (no GPU)"
_DLPACK_CUDA = (2, 0)


class _StatusError(RuntimeError):
    def __init__(self, status, text):
        super().__init__(text)
        self.status = status


class CUDARuntimeError(_StatusError):
    pass


class CUDADriverError(_StatusError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class DeviceArray:
    """A view of device memory. Like CuPy's, it mixes with NumPy only through get() and asarray()."""

    def __init__(self, cupy, view, allocation):
        self._cupy, self._view, self._allocation = cupy, view, allocation
        self.dtype, self.shape, self.size, self.flags = view.dtype, view.shape, view.size, view.flags

    def _viewing(self, view):
        return DeviceArray(self._cupy, view, self._allocation)

    @property
    def T(self):
        return self._viewing(self._view.T)

    def reshape(self, *shape):
        return self._viewing(self._view.reshape(*shape, copy=False))

    def __getitem__(self, index):
        return self._viewing(self._view[index])

    def __setitem__(self, index, value):
        if not isinstance(value, DeviceArray):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        self._view[index] = value.get()

    def copy(self, order="C"):
        assert order == "C"
        return self._cupy.asarray(self.get())

    def get(self):
        self._cupy.synchronize()
        return self._view.copy()

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return _DLPACK_CUDA

    def __dlpack__(self, **_):
        return self

    def memory_from_first_address(self):
        return self._allocation[self._view.ctypes.data - self._allocation.ctypes.data :]


class RawKernel:
    def __init__(self, cupy, program, position):
        self._cupy, self._program, self._position = cupy, program, position
        self.max_dynamic_shared_size_bytes = 48 * 1024

    def __call__(self, grid, block, args, *, shared_mem=0):
        cupy = self._cupy
        cupy.raise_if_lost()
        if not all(isinstance(part, tuple) for part in (grid, block, args)):
            raise TypeError("grid, block and args must be tuples")
        grid, block = (tuple(max(1, n) for n in (*dims, 1, 1)[:3]) for dims in (grid, block))
        if np.prod(block) > cupy.max_threads or shared_mem > self.max_dynamic_shared_size_bytes:
            raise CUDADriverError(1, "CUDA_ERROR_INVALID_VALUE: invalid argument")
        values = [_as_bytes(value) for value in args]
        launch = dataclasses.replace(self._program.launches({})[self._position], grid=grid, block=block)
        cupy.launched.append(launch)
        cupy.clock_ms += next(cupy.durations_ms)
        cupy.is_busy = True
        cupy.has_faulted = cupy.has_faulted or not self._execute(cupy.tamper(launch), values)

    def _execute(self, launch, values):
        """Returns False on an illegal address."""
        parameters = {parameter.name: parameter for parameter in self._program.parameters}
        arguments, views = {}, {}
        for name, (memory, is_pointer) in zip(launch.arguments, values, strict=False):
            parameter = parameters[name]
            size = parameter.dtype.itemsize * int(np.prod(parameter.shape or ()))
            if parameter.role == "scalar":
                arguments[name] = np.resize(memory, size).view(parameter.dtype)[0]
            elif is_pointer and len(memory) >= size:
                views[name] = memory[:size].view(parameter.dtype)
                arguments[name] = ArrayArgument(parameter, GivenArray.of(views[name].reshape(parameter.shape)))
        if len(arguments) < len(launch.arguments):
            return False
        program = copy.copy(self._program)
        program.launches = lambda _: {self._position: launch}
        trace = simulate(program, arguments, {self._position: range(launch.blocks)}, Options(count=False))
        for name, view in views.items():
            if trace._buffers[name].is_written:
                positions, written = trace._buffers[name].written()
                view[positions] = written
        return not trace.findings


def _as_bytes(value):
    """What reaches the kernel, and whether it is an address."""
    if isinstance(value, DeviceArray):
        return value.memory_from_first_address(), True
    if isinstance(value, np.ndarray) and value.size != 1:
        raise TypeError("You are trying to pass a numpy.ndarray as a kernel parameter.")
    if not isinstance(value, np.ndarray | np.generic | int | float):
        raise TypeError(f"Unsupported type {type(value)}")
    return np.asarray(value).reshape(1).view(np.uint8), False


class StandIn(ModuleType):
    """The `cupy` module. A test may set `durations_ms`, `tamper`, `max_threads`, `free_bytes` and `has_driver`."""

    ndarray = DeviceArray

    def __init__(self):
        super().__init__("cupy")
        self.durations_ms = itertools.repeat(0.25)
        self.tamper = lambda launch: launch  # returns the launch that really happens
        self.max_threads, self.free_bytes, self.has_driver = 1024, 2**30, True
        self.programs, self.launched, self.modules_loaded = {}, [], 0
        self.clock_ms, self.is_busy, self.has_faulted, self._is_lost = 0.0, False, False, False
        self.cuda = SimpleNamespace(
            runtime=SimpleNamespace(
                CUDARuntimeError=CUDARuntimeError, getDevice=self._device, getDeviceProperties=self._properties
            ),
            driver=SimpleNamespace(CUDADriverError=CUDADriverError),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            get_current_stream=lambda: SimpleNamespace(synchronize=self.synchronize),
            Event=self._event,
            get_elapsed_time=self._elapsed_ms,
        )

    def synchronize(self):
        self.is_busy, self._is_lost = False, self.has_faulted
        self.raise_if_lost()

    def raise_if_lost(self):
        if self._is_lost:
            raise CUDARuntimeError(700, "cudaErrorIllegalAddress: an illegal memory access was encountered")

    def asarray(self, array):
        if isinstance(array, DeviceArray):
            return array
        self.raise_if_lost()
        if array.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {array.dtype}")
        if array.nbytes > self.free_bytes:
            raise OutOfMemoryError(f"Out of memory allocating {array.nbytes:,} bytes")
        view = np.array(array, order="F" if array.flags.f_contiguous else "C")
        return DeviceArray(self, view, view.ravel("K").view(np.uint8))

    def zeros(self, shape, dtype):
        return self.asarray(np.zeros(shape, dtype))

    def from_dlpack(self, array):
        if array.__dlpack_device__() != _DLPACK_CUDA:
            raise TypeError("CPU arrays cannot be directly imported to CuPy.")
        shared = array.__dlpack__(stream=1)
        return shared._viewing(shared._view)

    def shares_memory(self, a, b):
        return np.shares_memory(a._view, b._view)

    def may_share_memory(self, a, b):
        return np.may_share_memory(a._view, b._view)

    def RawModule(self, *, path):
        def get_function(name):
            self.raise_if_lost()
            program = self.programs[Path(path).read_bytes()]  # only now: loading is lazy
            names = [launch.name for launch in program.launches({})]
            if name not in names:
                raise CUDADriverError(500, "CUDA_ERROR_NOT_FOUND: named symbol not found")
            return RawKernel(self, program, names.index(name))

        self.modules_loaded += 1
        return SimpleNamespace(get_function=get_function)

    def _device(self):
        if not self.has_driver:
            raise CUDARuntimeError(35, "cudaErrorInsufficientDriver: CUDA driver version is insufficient")
        return 0

    def _properties(self, _device):
        return {"name": NAME.encode(), "major": 7, "minor": 5}

    def _event(self):
        self.raise_if_lost()
        event = SimpleNamespace()
        event.record = lambda: setattr(event, "at_ms", self.clock_ms)
        return event

    def _elapsed_ms(self, start, stop):
        if self.is_busy:
            raise CUDARuntimeError(600, "cudaErrorNotReady: device not ready")
        return stop.at_ms - start.at_ms


def install(monkeypatch):
    """Make `import cupy` give a new stand-in until the test ends."""
    cupy, compile_cubin = StandIn(), BuiltProgram.cubin

    def cubin(program, arch):
        names = [launch.name for launch in program.launches({})]
        code, symbols = compile_cubin(program, arch) if nvrtc.is_available() else (b"", names)
        code += program.source.encode()  # two programs can compile to the same bytes
        cupy.programs[code] = program
        return code, symbols

    monkeypatch.setattr(BuiltProgram, "cubin", cubin)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return cupy

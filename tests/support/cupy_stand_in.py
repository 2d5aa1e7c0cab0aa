"""A stand-in for CuPy, as unforgiving as the real one. Its times are made up.

It knows a kernel only by its cubin, whose PTX it runs on the simulator, and its arguments only as bytes. An array
passes only its first address, a Python scalar travels as 64 bits, and a kernel's fault surfaces at a later call and
then at every call.
"""

import contextlib
import functools
import itertools
import sys
import tempfile
import warnings
import weakref
from dataclasses import replace
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.launch import Launch
from kernelviz.gpu.exclusive import FOLDER_VARIABLE
from kernelviz.hardware.occupancy import occupancy
from kernelviz.sim.flow.launcher import run_launch
from kernelviz.sim.machine.machine import Machine, Options, StopLaunch
from kernelviz.sim.machine.memory import GlobalBuffer
from kernelviz.sim.machine.sources import GivenArray
from kernelviz.sim.ptx.engine import PtxEngine
from kernelviz.sim.ptx.image import load_image

NAME = "CuPy stand-in (no GPU)"
L2_BYTES = 4096
_DLPACK_CUDA = (2, 0)
_MAX_SHARED, _MAX_SHARED_BY_OPTING_IN = 48 * 1024, 64 * 1024  # as on a T4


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


class MemoryPointer:
    def __init__(self, cupy, ptr):
        self._cupy, self.ptr = cupy, ptr

    def __add__(self, nbytes):
        return MemoryPointer(self._cupy, self.ptr + nbytes)

    def copy_from_device_async(self, source, nbytes):
        cupy = self._cupy
        target, content = (cupy.memory_from(pointer.ptr)[:nbytes] for pointer in (self, source))
        _require_valid(len(target) == len(content) == nbytes)

        def work():
            target[:] = content
            cupy.clock_ms += next(cupy.durations_ms)

        cupy.enqueue(work)


class DeviceArray:
    """A view of device memory. Like CuPy's, it mixes with NumPy only through get() and asarray()."""

    def __init__(self, cupy, view):
        self._cupy, self._view = cupy, view
        self.data, self.strides = MemoryPointer(cupy, view.ctypes.data), view.strides
        self.dtype, self.shape, self.size, self.flags = view.dtype, view.shape, view.size, view.flags
        self.nbytes = view.nbytes

    def _viewing(self, view):
        return DeviceArray(self._cupy, view)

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

    def view(self, dtype):
        return self._viewing(self._view.view(dtype))

    def sum(self):
        """It takes a made-up time, and is noted in `summed_bytes`."""
        cupy, total = self._cupy, self._cupy.zeros((), self.dtype)

        def work():
            total._view[...] = self._view.sum()
            cupy.summed_bytes.append(self._view.nbytes)
            cupy.clock_ms += cupy.sum_ms

        cupy.enqueue(work)
        return total

    def get(self):
        self._cupy.synchronize()
        return self._view.copy()

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return _DLPACK_CUDA

    def __dlpack__(self, **_):
        return self


class Stream:
    """While it captures, the work that is queued on it is kept for a graph and does not run."""

    def __init__(self, cupy):
        self._cupy, self.captured, self._is_invalidated = cupy, None, False

    def __enter__(self):
        self._cupy.streams.append(self)
        return self

    def __exit__(self, *_):
        self._cupy.streams.pop()

    def synchronize(self):
        if self.captured is not None:
            self._is_invalidated = True
            raise CUDARuntimeError(900, "cudaErrorStreamCaptureUnsupported: operation not permitted when capturing")
        self._cupy.finish()

    def begin_capture(self):
        if self is self._cupy.streams[0] or self.captured is not None:
            raise RuntimeError("cannot capture on the default (legacy) stream, or twice")
        self.captured, self._is_invalidated = [], False

    def end_capture(self):
        works, self.captured = self.captured, None
        if self._is_invalidated:
            raise CUDARuntimeError(901, "cudaErrorStreamCaptureInvalidated: a previous error during capture")
        return SimpleNamespace(launch=lambda: self._cupy.enqueue(lambda: [work() for work in works]))


class RawModule:
    def __init__(self, cupy, path):
        self._cupy, self._path, self._image, self.variables = cupy, path, None, {}

    @property
    def image(self):
        self._cupy.raise_if_lost()
        if self._image is None:  # only now: loading is lazy
            self._image = self._cupy.images[Path(self._path).read_bytes()]()
            self._cupy.modules_loaded += 1
            for name, symbol in self._image.symbols.items():
                if symbol.variable.space != "shared":
                    self.variables[name] = self._cupy.allocate(self._image.initial_value(symbol).tobytes())
        return self._image

    def get_function(self, name):
        _require(name in self.image.module.functions)
        return RawKernel(self._cupy, self, name)

    def get_global(self, name):
        _require(name in self.image.symbols and name in self.variables)
        return SimpleNamespace(ptr=self.variables[name].ctypes.data)


def _require(is_found):
    if not is_found:
        raise CUDADriverError(500, "CUDA_ERROR_NOT_FOUND: named symbol not found")


def _require_valid(is_valid):
    if not is_valid:
        raise CUDADriverError(1, "CUDA_ERROR_INVALID_VALUE: invalid argument")


class RawKernel:
    def __init__(self, cupy, module, name):
        self._cupy, self._module, self._name = cupy, module, name
        self._static_shared = module.image.static_shared_bytes(name)
        self._max_dynamic = _MAX_SHARED - self._static_shared

    @property
    def max_dynamic_shared_size_bytes(self):
        return self._max_dynamic

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, nbytes):
        _require_valid(self._static_shared + nbytes <= _MAX_SHARED_BY_OPTING_IN)
        self._max_dynamic = nbytes

    @property
    def kernel(self):
        """CuPy's `Function`, which takes the choice of launch with each call."""
        function = functools.partial(self._launch)
        function.ptr = id(self)
        self._cupy.functions[function.ptr] = self
        return function

    def blocks_per_sm(self, threads, dynamic_bytes):
        cupy = self._cupy
        shared_bytes = self._static_shared + dynamic_bytes
        return occupancy(f"sm_{cupy.capability}", threads, cupy.registers, shared_bytes).blocks_per_sm

    def __call__(self, grid, block, args, **options):
        self._launch(grid, block, args, enable_cooperative_groups=False, **options)

    def _launch(self, grid, block, args, shared_mem=0, enable_cooperative_groups=False):
        cupy = self._cupy
        cupy.raise_if_lost()
        if not all(isinstance(part, tuple) for part in (grid, block, args)):
            raise TypeError("grid, block and args must be tuples")
        grid, block = (tuple(max(1, n) for n in (*dims, 1, 1)[:3]) for dims in (grid, block))
        _require_valid(np.prod(block) <= cupy.max_threads and shared_mem <= self._max_dynamic)
        values = [_as_bytes(value) for value in args]
        launch = Launch(self._name, grid, block, shared_mem).declaring(self._module.image.attributes(self._name))
        launch = replace(launch, cooperative=enable_cooperative_groups)  # if not, a grid barrier traps
        if launch.cooperative:
            most = self.blocks_per_sm(launch.threads, shared_mem) * cupy.multiprocessors
            if launch.blocks > most and launch.blocks > grid[0]:
                raise ValueError(f"the grid {grid} exceeds the limit of {most}")
            if launch.blocks > most:
                warnings.warn(f"the grid shrinks from {grid[0]} to {most}", stacklevel=2)
                launch = replace(launch, grid=(most, 1, 1))
        if any(extent % size for extent, size in zip(launch.grid, launch.cluster, strict=True)):
            raise CUDADriverError(912, "CUDA_ERROR_INVALID_CLUSTER_SIZE: a cluster is misconfigured")
        cupy.enqueue(lambda: self._run(launch, values))

    def _run(self, launch, values):
        cupy = self._cupy
        cupy.launched.append(launch)
        cupy.clock_ms += next(cupy.durations_ms)
        cupy.has_faulted = cupy.has_faulted or not self._execute(cupy.tamper(launch), values)

    def _execute(self, launch, values):
        """Returns False on a fault."""
        image, buffers = self._module.image, {}

        def pointer(address):
            if address not in buffers and (memory := self._cupy.memory_from(address)) is not None:
                buffers[address] = GlobalBuffer(hex(address), GivenArray.of(memory))
            return buffers.get(address, np.int64(0))

        def fields(c_type, raw, offset=0):
            for at in range(offset, offset + c_type.nbytes, c_type.dtype.itemsize):
                if c_type.target:
                    yield at, pointer(int.from_bytes(raw[at : at + 8], sys.byteorder))
                elif c_type.fields:
                    for field in c_type.fields:
                        yield from fields(field.type, raw, at + field.offset)
                else:
                    yield at, np.frombuffer(raw, np.uint8 if c_type.dtype == bool else c_type.dtype, 1, at)[0]

        # Nothing checks an argument's size: what lies beyond a short one is garbage.
        parameters = [
            dict(fields(field.type, raw.ljust(field.type.nbytes, b"\xcd")))
            for field, raw in zip(
                image.debug.parameters(self._name), itertools.chain(values, itertools.repeat(b"")), strict=False
            )
        ]
        machine = Machine(Options(check=False), [])
        machine.variables.update({name: pointer(data.ctypes.data) for name, data in self._module.variables.items()})
        with contextlib.suppress(StopLaunch):
            run_launch(
                machine, PtxEngine(image, self._name, launch, machine, parameters, ""), launch, range(launch.blocks)
            )
        for address, buffer in buffers.items():
            positions, written = buffer.written()
            self._cupy.memory_from(address)[positions] = written
        return not machine.reporter.findings


def _as_bytes(value):
    """What reaches the kernel."""
    if isinstance(value, DeviceArray):
        return np.uint64(value.data.ptr).tobytes()
    if isinstance(value, np.ndarray) and value.size != 1:
        raise TypeError("You are trying to pass a numpy.ndarray as a kernel parameter.")
    if not isinstance(value, np.ndarray | np.number | np.bool_ | int | float):
        raise TypeError(f"Unsupported type {type(value)}")
    return np.asarray(value).tobytes()


class StandIn(ModuleType):
    """The `cupy` module.

    A test may set `durations_ms` (of launches and copies), `sum_ms`, `overhead_ms` (what the host spends on
    queueing one piece of work), `tamper`, `max_threads`, `free_bytes` and `has_driver`; and `capability`,
    `multiprocessors` and `registers` (of every kernel).
    """

    def __init__(self):
        super().__init__("cupy")
        self.durations_ms = itertools.repeat(0.25)
        self.sum_ms, self.overhead_ms, self.summed_bytes, self.streams = 0.5, 0, [], [Stream(self)]
        self.tamper = lambda launch: launch  # returns the launch that really happens
        self.max_threads, self.free_bytes, self.has_driver = 1024, 2**30, True
        self.capability, self.multiprocessors, self.registers = 75, 2, 32
        self.functions = weakref.WeakValueDictionary()
        self.images, self.launched, self.modules_loaded = {}, [], 0
        self._allocations = weakref.WeakValueDictionary()  # freed with the last array on them
        self.clock_ms, self.is_busy, self.has_faulted, self._is_lost = 0.0, False, False, False
        self.cuda = SimpleNamespace(
            runtime=SimpleNamespace(
                CUDARuntimeError=CUDARuntimeError, getDevice=self._device, getDeviceProperties=self._properties
            ),
            driver=SimpleNamespace(
                CUDADriverError=CUDADriverError,
                occupancyMaxActiveBlocksPerMultiprocessor=lambda ptr, *sizes: self.functions[ptr].blocks_per_sm(*sizes),
            ),
            Device=lambda: SimpleNamespace(attributes={"MultiProcessorCount": self.multiprocessors}),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            get_current_stream=lambda: self.streams[-1],
            Stream=lambda non_blocking: Stream(self),
            Event=self._event,
            get_elapsed_time=self._elapsed_ms,
        )

    def enqueue(self, work):
        if (captured := self.streams[-1].captured) is not None:
            captured.append(work)
        else:
            self.clock_ms, self.is_busy = self.clock_ms + self.overhead_ms, True
            work()

    def synchronize(self):
        self.streams[-1].synchronize()

    def finish(self):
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
        order = "F" if array.flags.f_contiguous else "C"
        return DeviceArray(self, np.ndarray(array.shape, array.dtype, self.allocate(array.tobytes(order)), order=order))

    def ndarray(self, shape, dtype, memptr):
        return DeviceArray(self, np.ndarray(shape, dtype, self.memory_from(memptr.ptr)))

    def allocate(self, content):
        memory = np.frombuffer(content, np.uint8).copy()
        self._allocations[memory.ctypes.data] = memory
        return memory

    def memory_from(self, address):
        """The bytes from `address` to the end of its allocation, or None if it is in none."""
        if (whole := self._allocations.get(address)) is not None and len(whole):
            return whole[:]
        found = (
            memory[address - start :]
            for start, memory in self._allocations.items()
            if 0 <= address - start < len(memory)
        )
        return next(found, None)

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
        return RawModule(self, path)

    def _device(self):
        if not self.has_driver:
            raise CUDARuntimeError(35, "cudaErrorInsufficientDriver: CUDA driver version is insufficient")
        return 0

    def _properties(self, _device):
        major, minor = divmod(self.capability, 10)
        return {
            "name": NAME.encode(),
            "major": major,
            "minor": minor,
            "uuid": bytes(range(1, 17)),
            "l2CacheSize": L2_BYTES,
        }

    def _event(self):
        self.raise_if_lost()
        event = SimpleNamespace()
        event.record = lambda: setattr(event, "at_ms", self.clock_ms)
        return event

    def _elapsed_ms(self, start, stop):
        if self.is_busy:
            raise CUDARuntimeError(600, "cudaErrorNotReady: device not ready")
        return stop.at_ms - start.at_ms


@functools.cache
def _lock_folder():
    """Each process has a stand-in GPU of its own."""
    return tempfile.TemporaryDirectory()


def install(monkeypatch):
    """Make `import cupy` give a new stand-in until the test ends."""
    if not nvrtc.is_available():
        pytest.skip("needs NVRTC, as a real GPU does")
    cupy, compile_source = StandIn(), nvrtc._compile

    def recording(source, arch, options, *others):
        compiled = compile_source(source, arch, options, *others)

        def image():
            # Optimised PTX has no parameter types, so they come from a debug build of the same source.
            debug_options = tuple("-G" if option == "-lineinfo" else option for option in options)
            return load_image(
                compiled.ptx, compile_source(source, arch.replace("sm", "compute"), debug_options, *others).ptx
            )

        if compiled.cubin:
            cupy.images[compiled.cubin] = image
        return compiled

    monkeypatch.setattr(nvrtc, "_compile", recording)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setenv(FOLDER_VARIABLE, _lock_folder().name)
    return cupy

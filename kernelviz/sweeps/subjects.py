"""The kernel or baseline that a row of a sweep describes, and how it is timed on this process's GPU."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.errors import KernelFault, NoGPUError
from kernelviz.gpu.device import Gpu, cuda_errors, current_gpu
from kernelviz.gpu.timing import Timing, TimingOptions
from kernelviz.run.arguments import arguments_wanted
from kernelviz.run.identity import contents_digest, identity_of, shapes_and_scalars
from kernelviz.run.on_gpu import time_function
from kernelviz.sweeps.function_hash import function_hash

# Threads share a CUDA context. They use it one at a time, so that a fault is blamed on the thread that caused it.
_gpu_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)


@dataclass(frozen=True)
class RowSubject:
    """A kernel, or a baseline function that is called with that kernel's arguments."""

    kernel: Kernel
    identity: dict[str, Any]  # the key of its stored times
    data: str | None = None  # a hash of the arrays that the user gave
    baseline: Callable[..., Any] | None = None

    @classmethod
    def of_kernel(cls, kernel: Kernel) -> RowSubject:
        return cls(kernel, identity_of(kernel.call), contents_digest(kernel.call.arguments))

    @classmethod
    def of_baseline(cls, name: str, function: Callable[..., Any], kernel: Kernel) -> RowSubject:
        """Return a baseline's subject. Only arguments that it takes identify it, so scratch arrays do not count."""
        arguments = kernel.call.completed().arguments
        written = [p.name for p in kernel.call.program.parameters if p.role not in ("input", "scalar")]
        positional, keywords = arguments_wanted(function, arguments, written, "baseline")
        taken = {parameter: arguments[parameter] for parameter in (*positional, *keywords)}
        identity = {"baseline": name, "source": function_hash(function), **shapes_and_scalars(taken)}
        return cls(kernel, identity, baseline=function)

    @property
    def is_checkable(self) -> bool:
        return not self.baseline and self.kernel.call.is_checkable


class ContextLost(KernelFault):
    """Raised when the CUDA context is lost, after which CUDA refuses all work until the process restarts."""


class ContextLostByThis(ContextLost):
    """Raised when the kernel or baseline that was being timed caused the loss of the CUDA context."""


def local_gpu() -> Gpu | None:
    """Return this process's GPU, or None if it has none."""
    try:
        return current_gpu()
    except NoGPUError:
        return None
    except KernelFault as fault:
        raise ContextLost(str(fault)) from fault


def time_on(gpu: Gpu, subject: RowSubject, options: TimingOptions) -> Timing:
    """Return the subject's time. If the CUDA context is lost, the error's type says whether this subject lost it."""
    with _gpu_locks[gpu.uuid]:
        if fault := _sticky_fault(gpu):
            raise ContextLost(str(fault)) from fault
        try:
            if subject.baseline:
                return time_function(subject.kernel.call, subject.baseline, options)
            return subject.kernel.time(**asdict(options))
        except Exception as error:
            if fault := _sticky_fault(gpu):
                raise ContextLostByThis(str(error if isinstance(error, KernelFault) else fault)) from error
            raise


def _sticky_fault(gpu: Gpu) -> KernelFault | None:
    """Return the fault that CUDA now repeats for every call, or None if the context is healthy."""
    try:
        with cuda_errors(gpu, "Waiting for the GPU"):
            gpu.cupy.cuda.get_current_stream().synchronize()
    except KernelFault as fault:
        return fault
    return None

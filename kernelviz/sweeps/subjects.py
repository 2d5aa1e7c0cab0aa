"""What a row of a sweep is about, a kernel or a baseline, and timing it on this process's GPU."""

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

# Threads share a context. They run one at a time, so that the one that loses it is the one that is blamed.
_gpu_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)


@dataclass(frozen=True)
class RowSubject:
    kernel: Kernel
    identity: dict[str, Any]
    data: str | None = None
    baseline: Callable[..., Any] | None = None

    @classmethod
    def of_kernel(cls, kernel: Kernel) -> RowSubject:
        return cls(kernel, identity_of(kernel.call), contents_digest(kernel.call.arguments))

    @classmethod
    def of_baseline(cls, name: str, function: Callable[..., Any], kernel: Kernel) -> RowSubject:
        """Only the arguments that it takes count, so that kernels with different scratch arrays share a baseline."""
        arguments = kernel.call.completed().arguments
        written = [p.name for p in kernel.call.program.parameters if p.role not in ("input", "scalar")]
        positional, keywords = arguments_wanted(function, arguments, written, "baseline")
        taken = {parameter: arguments[parameter] for parameter in (*positional, *keywords)}
        identity = {"baseline": name, "source": function_hash(function), **shapes_and_scalars(taken)}
        return cls(kernel, identity, baseline=function)

    @property
    def is_checkable(self) -> bool:
        return not self.baseline and self.kernel.call.is_checkable

    def time(self, options: TimingOptions) -> Timing:
        if self.baseline:
            return time_function(self.kernel.call, self.baseline, options)
        return self.kernel.time(**asdict(options))


class ContextLost(KernelFault):
    """CUDA refuses all work until the process restarts."""


class ContextLostByThis(ContextLost):
    """The CUDA context is lost, and the subject that was being timed is the cause."""


def local_gpu() -> Gpu | None:
    try:
        return current_gpu()
    except NoGPUError:
        return None
    except KernelFault as fault:
        raise ContextLost(str(fault)) from fault


def time_on(gpu: Gpu, subject: RowSubject, options: TimingOptions) -> Timing:
    with _gpu_locks[gpu.uuid]:
        if fault := _lasting_fault(gpu):
            raise ContextLost(str(fault)) from fault
        try:
            return subject.time(options)
        except Exception as error:
            if fault := _lasting_fault(gpu):
                raise ContextLostByThis(str(error if isinstance(error, KernelFault) else fault)) from error
            raise


def _lasting_fault(gpu: Gpu) -> KernelFault | None:
    try:
        with cuda_errors(gpu, "Waiting for the GPU"):
            gpu.cupy.cuda.get_current_stream().synchronize()
    except KernelFault as fault:
        return fault
    return None

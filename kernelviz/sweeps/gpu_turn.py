"""Time one subject on this process's GPU, and tell a kernel's own fault from a context that was already lost."""

from __future__ import annotations

import threading
from collections import defaultdict

from kernelviz.errors import KernelFault, NoGPUError
from kernelviz.gpu.device import Gpu, cuda_errors, current_gpu
from kernelviz.gpu.timing import Timing, TimingOptions
from kernelviz.sweeps.subjects import Subject

# Threads share a context. They take turns, so that the one that loses it is the one that is blamed.
_turns: dict[str, threading.Lock] = defaultdict(threading.Lock)


class ContextLost(KernelFault):
    """CUDA refuses all work until the process restarts."""


class ContextLostByThis(ContextLost):
    """And the subject that was being timed is the cause."""


def local_gpu() -> Gpu | None:
    try:
        return current_gpu()
    except NoGPUError:
        return None
    except KernelFault as fault:
        raise ContextLost(str(fault)) from fault


def time_on(gpu: Gpu, subject: Subject, options: TimingOptions) -> Timing:
    with _turns[gpu.uuid]:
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

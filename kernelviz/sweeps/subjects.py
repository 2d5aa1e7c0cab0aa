"""What a row is about: a kernel, or a baseline on a kernel's arguments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.gpu.timing import Timing, TimingOptions
from kernelviz.run.arguments import arguments_wanted
from kernelviz.run.identity import contents_digest, identity_of, shapes_and_scalars
from kernelviz.run.on_gpu import time_function
from kernelviz.sweeps.function_hash import function_hash


@dataclass(frozen=True)
class Subject:
    kernel: Kernel
    identity: dict[str, Any]
    data: str | None = None
    baseline: Callable[..., Any] | None = None

    @classmethod
    def of_kernel(cls, kernel: Kernel) -> Subject:
        return cls(kernel, identity_of(kernel.call), contents_digest(kernel.call.arguments))

    @classmethod
    def of_baseline(cls, name: str, function: Callable[..., Any], kernel: Kernel) -> Subject:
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

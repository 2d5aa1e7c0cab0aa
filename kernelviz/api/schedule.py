"""`Schedule`: an algorithm, and the steps that map its loops onto a GPU."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.api.program import BuiltProgram
from kernelviz.cuda.printer import print_module
from kernelviz.errors import ScheduleError, whole_number
from kernelviz.hardware.devices import optional_device
from kernelviz.ir.algorithm import collect_algorithm, placeholders_read
from kernelviz.ir.expr import Buffer
from kernelviz.lang.python_text import algorithm_source
from kernelviz.lang.tensor import Tensor
from kernelviz.lang.value import ReduceAxis
from kernelviz.lower.pipeline import lower
from kernelviz.schedule.loops import launch_axis, split_factors
from kernelviz.schedule.outline import outline
from kernelviz.schedule.plan import Plan
from kernelviz.schedule.steps import Step

LoopName = str | ReduceAxis


class Schedule:
    """The loops that compute `outputs`, one tensor or a list of them. Every method returns a new schedule.

    Loops are named by the lambda's arguments and the reduce axes. A bare name means a loop of the last
    output, and "stage.loop" any other. `inputs` fixes the order of the kernel's arguments.
    """

    def __init__(self, outputs: Tensor | Sequence[Tensor], inputs: Sequence[Tensor] | None = None) -> None:
        computed = _buffers(outputs, "Schedule", is_computed=True)
        if not computed:
            raise ScheduleError("Schedule needs at least one tensor from kv.compute.")
        placeholders = None if inputs is None else _buffers(inputs, "inputs=", is_computed=False)
        self._plan = Plan.unscheduled(collect_algorithm(computed, placeholders))
        self._steps: tuple[Step, ...] = ()

    @property
    def loops(self) -> list[str]:
        """The names of all loops, outermost first, stage by stage."""
        return list(self._plan.loops)

    def split(self, loop: LoopName, factors: int | Sequence[int | None]) -> Schedule:
        """Divide a loop into `loop_0`, `loop_1`, ... An int is the inner extent; None is worked out.

        for i in range(1000):   ->   for i_0 in range(4):
                                       for i_1 in range(256):
                                         if i_0 * 256 + i_1 < 1000:
        """
        return self._then("split", _name(loop), split_factors(factors))

    def fuse(self, *loops: LoopName) -> Schedule:
        """Join directly nested loops, all spatial or all reduce, into one called `i_j`.

        for i in range(4):      ->   for i_j in range(32):
          for j in range(8):
        """
        return self._then("fuse", *_names(loops))

    def reorder(self, *loops: LoopName) -> Schedule:
        """Put these loops in this order, outermost first. The others keep their places."""
        return self._then("reorder", *_names(loops))

    def bind(self, loop: LoopName, axis: str) -> Schedule:
        """Give each iteration to its own block or thread, along an axis such as "threadIdx.x".

        A reduce loop on a thread axis becomes a cross-thread reduction. On a block axis it is refused,
        as is a second loop on one axis.
        """
        return self._then("bind", _name(loop), launch_axis(axis))

    def unroll(self, loop: LoopName, count: int | None = None) -> Schedule:
        """Ask the compiler to unroll a serial loop: whole, or `count` times. `count=1` forbids unrolling."""
        counts = () if count is None else (whole_number(count, "An unroll count", ScheduleError),)
        return self._then("unroll", _name(loop), *counts)

    def build(self, device: str | None = None) -> Kernel:
        """Lower, verify and print. `device` is "T4", "H100", "sm_90"...; None means the limits that all share."""
        target = optional_device(device)
        return Kernel(BuiltProgram(self._plan.algorithm, print_module(lower(self._plan, target)), target))

    def to_python(self) -> str:
        """Source that rebuilds this schedule, algorithm included, as the variable `schedule`."""
        algorithm = self._plan.algorithm
        lines, names = algorithm_source(algorithm)
        outputs, inputs = (", ".join(names[b] for b in buffers) for buffers in (algorithm.outputs, algorithm.inputs))
        arguments = outputs if len(algorithm.outputs) == 1 else f"[{outputs}]"
        if placeholders_read(algorithm.computed) != list(algorithm.inputs):
            arguments += f", inputs=[{inputs}]"
        chain = [f"    kv.Schedule({arguments})", *(f"    .{step}" for step in self._steps)]
        return "\n".join([*lines, "", "schedule = (", *chain, ")", ""])

    def _then(self, method: str, *args: Any) -> Schedule:
        return self._replay(self._plan, self._steps, [Step(method, args)])

    def _with_steps(self, steps: Iterable[Step]) -> Schedule:
        return self._replay(Plan.unscheduled(self._plan.algorithm), (), steps)

    def _replay(self, plan: Plan, done: tuple[Step, ...], steps: Iterable[Step]) -> Schedule:
        result = copy.copy(self)
        result._plan, result._steps = plan, done
        for step in steps:
            result._plan, result._steps = step.apply(result._plan), (*result._steps, step)
        return result

    def __repr__(self) -> str:
        return outline(self._plan)

    def _repr_html_(self) -> str:
        from kernelviz.scenes.code import code_html

        return code_html(repr(self), "python")


def _name(loop: LoopName) -> str:
    return loop.name if isinstance(loop, ReduceAxis) else loop


def _names(loops: tuple[Any, ...]) -> list[str]:
    """Loop names, given one by one or as one list."""
    return [_name(loop) for loop in (loops[0] if len(loops) == 1 and isinstance(loops[0], list | tuple) else loops)]


def _buffers(tensors: Any, who: str, *, is_computed: bool) -> list[Buffer]:
    buffers = []
    for tensor in tensors if isinstance(tensors, list | tuple) else [tensors]:
        if not isinstance(tensor, Tensor) or (tensor._buffer.definition is not None) != is_computed:
            got = f"the tensor {tensor.name!r}" if isinstance(tensor, Tensor) else type(tensor).__name__
            raise ScheduleError(
                f"{who} takes tensors from kv.{'compute' if is_computed else 'placeholder'}, not {got}."
            )
        if tensor._buffer in buffers:
            raise ScheduleError(f"{who} is given the tensor {tensor.name!r} twice.")
        buffers.append(tensor._buffer)
    return buffers

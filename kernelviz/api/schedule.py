"""`Schedule`: an algorithm, and the steps that map its loops onto a GPU."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from kernelviz.api.kernel import Kernel
from kernelviz.errors import ScheduleError, whole_number
from kernelviz.hardware.attributes import as_bounds, as_cluster
from kernelviz.hardware.devices import Device, optional_device
from kernelviz.ir.algorithm import Algorithm, collect_algorithm, definition_of, placeholders_read
from kernelviz.ir.expr import Buffer
from kernelviz.ir.user_code import user_functions
from kernelviz.lang.python_text import algorithm_source
from kernelviz.lang.tensor import Tensor
from kernelviz.lang.value import ReduceAxis
from kernelviz.lower.passes import lower
from kernelviz.program.built import BuiltProgram
from kernelviz.program.row_checks import print_lowered
from kernelviz.schedule.loops import launch_axis, split_factors
from kernelviz.schedule.outline import outline
from kernelviz.schedule.plan import Plan, Step
from kernelviz.schedule.steps import replay, then
from kernelviz.schedule.storage import cache_scope
from kernelviz.schedule.tensor_cores import instruction_family

LoopName = str | ReduceAxis
TensorName = str | Tensor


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
        self.plan = Plan.unscheduled(collect_algorithm(computed, placeholders))

    @classmethod
    def from_plan(cls, plan: Plan) -> Schedule:
        schedule = object.__new__(cls)
        schedule.plan = plan
        return schedule

    @property
    def loops(self) -> list[str]:
        """The names of all loops, outermost first, stage by stage."""
        return list(self.plan.loops)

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

    def vectorize(self, loop: LoopName) -> Schedule:
        """Do a short innermost loop with wide loads and stores.

        An access is made wide only where its alignment is proven. Otherwise a comment in the CUDA says why not.
        """
        return self._then("vectorize", _name(loop))

    def tensorize(self, loop: LoopName, instruction: str = "mma") -> Schedule:
        """Give `loop` and the two inside it, the innermost of a matrix product, to one warp's tensor cores.

        for i_1 in range(32):       ->   load 2 fragments of A and 2 of B
          for j_1 in range(16):          4 × mma.sync.m16n8k16
            for k_1 in range(16):

        "mma" uses `ldmatrix` and `mma.sync`, and "wmma" uses `nvcuda::wmma`. Each extent must be a multiple of the
        instruction's. The warp's lanes take threadIdx.x, so bind loops over warps to threadIdx.y and threadIdx.z.
        """
        return self._then("tensorize", _name(loop), instruction_family(instruction))

    def cache_read(
        self,
        tensor: TensorName,
        scope: str,
        at: LoopName,
        pad: int = 0,
        vector: int = 1,
        order: Sequence[int] | None = None,
        prefetch: bool = False,
        double_buffer: bool = False,
        stages: int = 1,
    ) -> Schedule:
        """Copy what is read of `tensor` under the loop `at` into "shared", "local" or "warp" storage.

        The copy is the stage `A_shared`, with the loop `A_shared.fetch`. Unless you schedule that loop, the whole
        block fetches a shared copy, `vector` elements at a time. `order` lays its dimensions out in another
        order, and `pad` lengthens its rows. A warp copy is dealt to the thread loops inside `at`.

        With `prefetch`, each turn of `at` loads the next turn's shared copy into registers before it does its work.
        With `double_buffer`, turns alternate between two shared copies, which saves one barrier in each.
        With `stages` of 2 or more, turns go round that many shared copies, and `cp.async` (sm_80 and later) fills the
        others while one is read.
        """
        if order is not None and not isinstance(order, Iterable):
            raise ScheduleError(f"order= lists the tensor's dimensions, such as (1, 0); it got {order!r}.")
        options = {
            "at": _name(at),
            "pad": whole_number(pad, "pad", ScheduleError, 0),
            "vector": whole_number(vector, "vector", ScheduleError),
            "order": order is not None
            and tuple(whole_number(d, "A dimension in order=", ScheduleError, 0) for d in order),
            "prefetch": _switch(prefetch, "prefetch"),
            "double_buffer": _switch(double_buffer, "double_buffer"),
            "stages": whole_number(stages, "stages", ScheduleError),
        }
        given = {name: value for name, value in options.items() if value != {"vector": 1, "stages": 1}.get(name, 0)}
        return self._then("cache_read", self._tensor_name(tensor), cache_scope(scope), **given)

    def cache_write(self, tensor: TensorName, scope: str, at: LoopName) -> Schedule:
        """Keep the results under the loop `at` in registers ("local"), and write them back after it."""
        return self._then("cache_write", self._tensor_name(tensor), cache_scope(scope), at=_name(at))

    def inline(self, stage: TensorName) -> Schedule:
        """Put a stage's formula wherever it is read, so that it needs no launch and no memory."""
        return self._then("inline", self._tensor_name(stage))

    def compute_at(self, stage: TensorName, loop: LoopName) -> Schedule:
        """Compute under `loop` just the part of `stage` that is read there.

        It is kept in registers if each thread needs its own part, and in shared memory if threads share it.
        The result of a cross-thread reduction reaches every thread that reads it.
        """
        return self._then("compute_at", self._tensor_name(stage), _name(loop))

    def rfactor(self, loop: LoopName) -> Schedule:
        """Give each turn of a reduce loop its own partial result, in a new stage `C_rf` where the loop is spatial.

        C[i] = sum over k_0, k_1   ->   C_rf[i, k_0] = sum over k_1
                                        C[i] = sum over k_0
        """
        return self._then("rfactor", _name(loop))

    def require_threads(self, low: int, high: int) -> Schedule:
        """Refuse to build unless each block has from `low` to `high` threads, both included."""
        return self._then(
            "require_threads", *(whole_number(n, "A number of threads", ScheduleError) for n in (low, high))
        )

    def launch_bounds(
        self,
        threads: int | None = None,
        min_blocks: int | None = None,
        max_cluster: int | None = None,
        *,
        stage: TensorName | None = None,
    ) -> Schedule:
        """Set the arguments of `__launch_bounds__`, for the launch of `stage` or else of the last output.

        `threads` is the most in a block, and by default the block's own size. `min_blocks` makes the compiler
        leave registers for so many blocks on a multiprocessor. `max_cluster` is the most blocks in a cluster.
        """
        given = {name: n for name, n in as_bounds(threads, min_blocks, max_cluster)._asdict().items() if n}
        return self._then("launch_bounds", **given, **self._stage_option(stage))

    def cluster(self, x: int | Sequence[int], y: int = 1, z: int = 1, *, stage: TensorName | None = None) -> Schedule:
        """Launch the blocks of `stage`, or else of the last output, in clusters of this shape."""
        return self._then("cluster", *as_cluster(x, y, z), **self._stage_option(stage))

    def build(self, device: str | None = None, shuffle: str = "width") -> Kernel:
        """Lower, verify and print. `device` is "T4", "H100", "sm_90"...; None means the limits that all share.

        With `shuffle="width"`, a shuffle within a small group of lanes names the group's width. With "warp",
        it spans all 32 lanes and computes the absolute one.
        """
        target = optional_device(device)
        form = str(shuffle).strip().lower()
        if form not in ("width", "warp"):
            raise ScheduleError(f'shuffle= is "width" or "warp", not {shuffle!r}.')
        return Kernel(_program(self.plan, target, form == "width"))

    def to_python(self) -> str:
        """Source that rebuilds this schedule, algorithm included, as the variable `schedule`."""
        algorithm = self.plan.algorithm
        lines, names = algorithm_source(algorithm)
        outputs, inputs = (", ".join(names[b] for b in buffers) for buffers in (algorithm.outputs, algorithm.inputs))
        arguments = outputs if len(algorithm.outputs) == 1 else f"[{outputs}]"
        if placeholders_read(algorithm.computed) != list(algorithm.inputs):
            arguments += f", inputs=[{inputs}]"
        chain = [f"    kv.Schedule({arguments})", *(f"    .{step}" for step in self.plan.steps)]
        return "\n".join([*lines, "", "schedule = (", *chain, ")", ""])

    def _tensor_name(self, tensor: TensorName) -> str:
        if isinstance(tensor, str):
            return tensor
        if not isinstance(tensor, Tensor):
            raise ScheduleError(f"A tensor is given by its name or as itself, not as {type(tensor).__name__}.")
        if (named := self.plan.algorithm.named.get(tensor._buffer)) is None:
            raise ScheduleError(f"The tensor {tensor.name!r} is not part of this algorithm. Was its cell run again?")
        return named.name

    def _stage_option(self, stage: TensorName | None) -> dict[str, str]:
        return {} if stage is None else {"stage": self._tensor_name(stage)}

    def _then(self, method: str, *args: Any, **options: Any) -> Schedule:
        return self.from_plan(then(self.plan, method, *args, **options))

    @property
    def _plan(self) -> Plan:
        return self.plan

    @property
    def _steps(self) -> tuple[Step, ...]:
        return self.plan.steps

    def _with_steps(self, steps: Iterable[Step]) -> Schedule:
        return self.from_plan(replay(self.plan.algorithm, steps))

    if not TYPE_CHECKING:  # or every misspelling would pass mypy

        def __getattr__(self, name):
            way = f" Its kernel has: schedule.build().{name}" * (name[0] != "_" and hasattr(Kernel, name))
            raise AttributeError(f"A Schedule has no {name!r}.{way}", name=name, obj=self)

    def __repr__(self) -> str:
        return outline(self.plan)

    def _repr_html_(self) -> str:
        from kernelviz.scenes.code import code_html

        return code_html(repr(self), "python")


def _name(loop: LoopName) -> str:
    return loop.name if isinstance(loop, ReduceAxis) else loop


def _switch(value: object, name: str) -> bool:
    if value not in (True, False):
        raise ScheduleError(f"{name}= is True or False, not {value!r}.")
    return bool(value)


def _names(loops: tuple[Any, ...]) -> list[str]:
    """Loop names, given one by one or as one list."""
    return [_name(loop) for loop in (loops[0] if len(loops) == 1 and isinstance(loops[0], list | tuple) else loops)]


def _program(plan: Plan, device: Device | None, narrow_shuffles: bool) -> BuiltProgram:
    own = user_functions(definition_of(buffer).body for buffer in plan.algorithm.computed)
    module = print_lowered(lower(plan, device, narrow_shuffles), own)
    return BuiltProgram(plan.algorithm, module, device, partial(_rebuilt, plan.steps, device, narrow_shuffles))


def _rebuilt(
    steps: tuple[Step, ...], device: Device | None, narrow_shuffles: bool, algorithm: Algorithm
) -> BuiltProgram:
    return _program(replay(algorithm, steps), device, narrow_shuffles)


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

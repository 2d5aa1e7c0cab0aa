"""`Schedule`: an algorithm, and the steps that map its loops onto a GPU."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from kernelviz.api.kernel import Kernel
from kernelviz.errors import ScheduleError, whole_number
from kernelviz.hardware.attributes import as_bounds, as_cluster
from kernelviz.hardware.devices import optional_device
from kernelviz.ir.algorithm import collect_algorithm, placeholders_read
from kernelviz.ir.expr import Buffer
from kernelviz.lang.python_text import algorithm_source
from kernelviz.lang.tensor import Tensor, buffer_of
from kernelviz.lang.value import ReduceAxis
from kernelviz.program.scheduled import scheduled_program
from kernelviz.run.call import KernelCall
from kernelviz.schedule.loops import launch_axis, split_factors
from kernelviz.schedule.outline import outline
from kernelviz.schedule.plan import Cache, Plan
from kernelviz.schedule.steps import then
from kernelviz.schedule.storage import cache_scope
from kernelviz.schedule.tensor_cores import instruction_family

LoopName = str | ReduceAxis
TensorName = str | Tensor


class Schedule:
    """The loops that compute some tensors, and how those loops run on a GPU.

    A new schedule has one serial loop for each index. Each step, such as `split` or `bind`, returns a new schedule
    and leaves this one unchanged. `build` makes the kernel.

    A stage is the loop nest of one computed tensor. Its loops are named after the lambda's arguments and the reduce
    axes. A bare name such as "i" means a loop of the last output, and "B.i" means a loop of the stage B.

    Args:
        outputs: A tensor from `kv.compute`, or a list of them.
        inputs: The placeholders, in the order that the kernel should take them. By default they are found from
            the outputs.

    Raises:
        ScheduleError: If an output is not a computed tensor, or an input is not a placeholder.

    Example:
        >>> A = kv.placeholder(1000, name="A")
        >>> B = kv.compute(1000, lambda i: 2 * A[i], name="B")
        >>> kv.Schedule(B).split("i", 256).bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x")
        for i_0 in range(4):      # blockIdx.x
          for i_1 in range(256):  # threadIdx.x
            B[i] = 2.0 * A[i]
    """

    def __init__(self, outputs: Tensor | Sequence[Tensor], inputs: Sequence[Tensor] | None = None) -> None:
        computed = _buffers(outputs, "Schedule", is_computed=True)
        if not computed:
            raise ScheduleError("Schedule needs at least one tensor from kv.compute.")
        placeholders = None if inputs is None else _buffers(inputs, "inputs=", is_computed=False)
        self.plan = Plan.unscheduled(collect_algorithm(computed, placeholders))

    @classmethod
    def from_plan(cls, plan: Plan) -> Schedule:
        """Return the schedule that has this plan.

        `schedule.plan` is the compiler's own record of a schedule's stages, loops and steps. It is meant for tools
        that edit or search schedules, and its contents may change between releases.

        Args:
            plan: The `plan` of a schedule, or an edited one.

        Returns:
            A schedule with the plan's algorithm and steps.

        Example:
            >>> schedule = kv.examples.vector_add(1000)
            >>> kv.Schedule.from_plan(schedule.plan).loops == schedule.loops
            True
        """
        schedule = object.__new__(cls)
        schedule.plan = plan
        return schedule

    @property
    def loops(self) -> list[str]:
        """The names of all loops, stage by stage, and outermost first within a stage."""
        return list(self.plan.loops)

    def split(self, loop: LoopName, factors: int | Sequence[int | None]) -> Schedule:
        """Divide a loop into nested loops, which are named with the suffixes `_0`, `_1` and so on.

            for i in range(1000):   ->   for i_0 in range(4):
                                           for i_1 in range(256):
                                             if i_0 * 256 + i_1 < 1000:

        The `if` is added only where the factors do not divide the loop's extent.

        Args:
            loop: The loop to divide.
            factors: The extent of the inner loop, or a list with the extent of each new loop, outermost first. One
                entry may be None, and is then computed from the others.

        Returns:
            The new schedule.

        Raises:
            ScheduleError: If the factors do not cover the loop, or the loop is already bound, unrolled, vectorized or
                tensorized, or something is attached to it.

        Example:
            >>> A = kv.placeholder(1000, name="A")
            >>> B = kv.compute(1000, lambda i: 2 * A[i], name="B")
            >>> kv.Schedule(B).split("i", [None, 32, 4]).loops
            ['i_0', 'i_1', 'i_2']
        """
        return self._then("split", _name(loop), split_factors(factors))

    def fuse(self, *loops: LoopName) -> Schedule:
        """Join directly nested loops into one, whose name joins theirs.

            for i in range(4):      ->   for i_j in range(32):
              for j in range(8):           i, j = divmod(i_j, 8)

        Args:
            *loops: Two or more adjacent loops of one stage, outermost first.

        Returns:
            The new schedule.

        Raises:
            ScheduleError: If the loops are not directly nested, if only some of them are reduce loops, or if one is
                already bound, unrolled, vectorized or tensorized, or has something attached to it.

        Example:
            >>> A = kv.placeholder((4, 8), name="A")
            >>> B = kv.compute((4, 8), lambda i, j: 2 * A[i, j], name="B")
            >>> kv.Schedule(B).fuse("i", "j").loops
            ['i_j']
        """
        return self._then("fuse", *_names(loops))

    def reorder(self, *loops: LoopName) -> Schedule:
        """Put some loops of one stage in a new order. The other loops keep their places.

            for i in range(4):      ->   for j in range(8):
              for j in range(8):           for i in range(4):

        Args:
            *loops: The loops to arrange, outermost first.

        Returns:
            The new schedule.

        Raises:
            ScheduleError: If a loop is named twice, the loops belong to different stages, or a tensorized loop would
                change places with one that is not.

        Example:
            >>> A = kv.placeholder((4, 8), name="A")
            >>> B = kv.compute((4, 8), lambda i, j: 2 * A[i, j], name="B")
            >>> kv.Schedule(B).reorder("j", "i").loops
            ['j', 'i']
        """
        return self._then("reorder", *_names(loops))

    def bind(self, loop: LoopName, axis: str) -> Schedule:
        """Run each iteration of a loop in its own block or thread.

            for j in range(8):      ->   j = threadIdx.x    # in a block of 8 threads

        If a reduce loop is bound to a thread axis, its threads combine their results through shuffles, and through
        shared memory where they span several warps.

        Args:
            loop: The loop to run in parallel.
            axis: "blockIdx.x", "threadIdx.x", or the same with y or z.

        Returns:
            The new schedule.

        Raises:
            ScheduleError: If another loop of the stage has that axis, a reduce loop is bound to a block axis, or a
                loop whose extent is not a constant is bound to a thread axis.

        Example:
            >>> A = kv.placeholder((4, 8), name="A")
            >>> B = kv.compute((4, 8), lambda i, j: 2 * A[i, j], name="B")
            >>> kernel = kv.Schedule(B).bind("i", "blockIdx.x").bind("j", "threadIdx.x").build()
            >>> kernel.grid, kernel.block
            ((4, 1, 1), (8, 1, 1))
        """
        return self._then("bind", _name(loop), launch_axis(axis))

    def unroll(self, loop: LoopName, count: int | None = None) -> Schedule:
        """Ask the CUDA compiler to unroll a serial loop, which means repeating its body in place of looping.

            for j in range(8):      ->   #pragma unroll
                                         for j in range(8):

        Args:
            loop: The loop to unroll.
            count: How many copies of the body to make. None unrolls the whole loop, and 1 forbids unrolling.

        Returns:
            The new schedule.

        Raises:
            ScheduleError: If the loop is bound, vectorized or tensorized, if there would be more than 4096 copies, or
                if `count` is None and the loop's extent is not a constant.

        Example:
            >>> A = kv.placeholder((4, 8), name="A")
            >>> B = kv.compute((4, 8), lambda i, j: 2 * A[i, j], name="B")
            >>> "#pragma unroll 2" in kv.Schedule(B).unroll("j", 2).build().source
            True
        """
        counts = () if count is None else (whole_number(count, "An unroll count", ScheduleError),)
        return self._then("unroll", _name(loop), *counts)

    def vectorize(self, loop: LoopName) -> Schedule:
        """Run a short innermost loop with loads and stores that each move several elements.

            for i_1 in range(4):    ->   a = A[i:i + 4]        # one float4 load
              B[i] = 2 * A[i]            B[i:i + 4] = 2 * a    # one float4 store

        An access is widened only where its alignment can be proved. Otherwise a comment in the CUDA says why not.

        Args:
            loop: The loop to vectorize.

        Returns:
            The new schedule.

        Raises:
            ScheduleError: If the loop's extent is not a constant of at most 64, or the loop is already bound, unrolled,
                vectorized or tensorized.

        Example:
            >>> A = kv.placeholder(1000, name="A")
            >>> B = kv.compute(1000, lambda i: 2 * A[i], name="B")
            >>> "float4" in kv.Schedule(B).split("i", 4).vectorize("i_1").build().source
            True
        """
        return self._then("vectorize", _name(loop))

    def tensorize(self, loop: LoopName, instruction: str = "mma") -> Schedule:
        """Run the three innermost loops of a matrix product on one warp's tensor cores.

            for i_1 in range(32):       ->   load 2 fragments of A and 2 of B
              for j_1 in range(16):          4 × mma.sync.m16n8k16
                for k_1 in range(16):

        The warp's lanes take threadIdx.x, so bind any loops over warps to threadIdx.y and threadIdx.z.

        Args:
            loop: The outermost of the three loops.
            instruction: "mma" for `ldmatrix` and `mma.sync`, or "wmma" for `nvcuda::wmma`.

        Returns:
            The new schedule.

        Raises:
            ScheduleError: If the stage is not a sum of products in types that tensor cores take, if the loops are not
                its rows, columns and terms, or if an extent is not a multiple of the instruction's.

        Example:
            >>> A = kv.placeholder((16, 16), "float16", name="A")
            >>> k = kv.reduce_axis(16, name="k")
            >>> def element(i, j):
            ...     return kv.sum(A[i, k].astype("float32") * A[k, j].astype("float32"), axis=k)
            >>> kv.Schedule(kv.compute((16, 16), element, name="C")).tensorize("i").build().block
            (32, 1, 1)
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
        """Copy the part of a tensor that is read under a loop into faster memory, and read it from there.

            for k_0 in range(8):        ->   for k_0 in range(8):
              for k_1 in range(8):             A_shared[...] = A[...]
                S[i] += A[i, k]                for k_1 in range(8):
                                                 S[i] += A_shared[i, k_1]

        The copy is a new stage, such as `A_shared`, with one loop, `A_shared.fetch`. Unless you bind that loop, all
        threads of the block fill a shared copy together. Barriers are added where they are needed.

        Args:
            tensor: The tensor to copy, or its name.
            scope: "shared" for the block's shared memory, "local" for each thread's registers, or "warp" to spread the
                copy over the registers of the thread loops inside `at`, which read it with shuffles.
            at: The loop at the start of whose iterations the copy is filled.
            pad: The number of unused elements after each row of a shared copy, to avoid bank conflicts.
            vector: The number of elements that a thread fetches in one access: 1, 2, 4, 8 or 16.
            order: The order of the tensor's dimensions in a shared copy. (1, 0) transposes it.
            prefetch: If true, each iteration of `at` loads the next iteration's shared copy into registers before it
                does its own work.
            double_buffer: If true, iterations alternate between two shared copies, which saves one barrier in each.
            stages: With 2 or more, iterations cycle through that many shared copies, and `cp.async` (sm_80 and later)
                fills the others while one is read.

        Returns:
            The new schedule.

        Raises:
            ScheduleError: If nothing under `at` reads the tensor, or an option does not suit the scope.

        Example:
            >>> A = kv.placeholder((32, 64), name="A")
            >>> k = kv.reduce_axis(64, name="k")
            >>> S = kv.compute(32, lambda i: kv.sum(A[i, k], axis=k), name="S")
            >>> schedule = kv.Schedule(S).bind("i", "threadIdx.x").split("k", 8)
            >>> "__shared__" in schedule.cache_read(A, "shared", at="k_0", pad=1).build().source
            True
        """
        if order is not None and not isinstance(order, Iterable):
            raise ScheduleError(f"order= lists the tensor's dimensions, such as (1, 0); it got {order!r}.")
        if order is not None:
            order = tuple(whole_number(d, "A dimension in order=", ScheduleError, 0) for d in order)
        options = {
            "pad": whole_number(pad, "pad", ScheduleError, 0),
            "vector": whole_number(vector, "vector", ScheduleError),
            "order": order,
            "prefetch": _boolean(prefetch, "prefetch"),
            "double_buffer": _boolean(double_buffer, "double_buffer"),
            "stages": whole_number(stages, "stages", ScheduleError),
        }
        given = {name: value for name, value in options.items() if value != getattr(Cache, name)}  # not the defaults
        return self._then("cache_read", self._tensor_name(tensor), cache_scope(scope), at=_name(at), **given)

    def cache_write(self, tensor: TensorName, scope: str, at: LoopName) -> Schedule:
        """Keep the results that are computed under a loop in registers, and write them to memory once they are done.

            for i_0 in range(8):        ->   for i_0 in range(8):
              for k in range(64):              for k in range(64):
                for i_1 in range(4):             for i_1 in range(4):
                  S[i] += A[i, k]                  S_local[i_1] += A[i, k]
                                               S[...] = S_local[...]

        Args:
            tensor: The computed tensor, or its name.
            scope: "local", which is the only choice.
            at: One of the tensor's own loops, outside its serial reduce loops.

        Returns:
            The new schedule.

        Raises:
            ScheduleError: If `at` belongs to another stage, or the tensor already has a `cache_write`.

        Example:
            >>> A = kv.placeholder((32, 64), name="A")
            >>> k = kv.reduce_axis(64, name="k")
            >>> S = kv.compute(32, lambda i: kv.sum(A[i, k], axis=k), name="S")
            >>> schedule = kv.Schedule(S).split("i", 4).reorder("k", "i_1")
            >>> "float S_local[4];" in schedule.cache_write(S, "local", at="i_0").build().source
            True
        """
        return self._then("cache_write", self._tensor_name(tensor), cache_scope(scope), at=_name(at))

    def inline(self, stage: TensorName) -> Schedule:
        """Put a stage's formula wherever its tensor is read, so that it needs no launch and no memory.

            B[i] = 2 * A[i]             ->   C[i] = 2 * A[i] + 1
            C[i] = B[i] + 1

        Args:
            stage: The computed tensor, or its name.

        Returns:
            The new schedule.

        Raises:
            ScheduleError: If the stage is an output, has a reduction, or has already been scheduled.

        Example:
            >>> A = kv.placeholder(8, name="A")
            >>> B = kv.compute(8, lambda i: 2 * A[i], name="B")
            >>> C = kv.compute(8, lambda i: B[i] + 1, name="C")
            >>> kv.Schedule(C).inline(B)
            for i in range(8):
              C[i] = 2.0 * A[i] + 1.0
        """
        return self._then("inline", self._tensor_name(stage))

    def compute_at(self, stage: TensorName, loop: LoopName) -> Schedule:
        """Compute a stage inside a loop of a later stage, and only the part of it that is read there.

            for i in range(8):          ->   for i in range(8):
              B[i] = 2 * A[i]                  B = 2 * A[i]
            for i in range(8):                 C[i] = B + 1
              C[i] = B[i] + 1

        The part is kept in registers if each thread needs its own, and in shared memory if threads share it. The
        result of a reduction across threads reaches every thread that reads it.

        Args:
            stage: The computed tensor, or its name.
            loop: The loop at the start of whose iterations it is computed.

        Returns:
            The new schedule.

        Raises:
            ScheduleError: If the stage is an output, is already attached, or has a loop bound to a block axis, or if
                `loop` does not belong to a later stage.

        Example:
            >>> A = kv.placeholder(8, name="A")
            >>> B = kv.compute(8, lambda i: 2 * A[i], name="B")
            >>> C = kv.compute(8, lambda i: B[i] + 1, name="C")
            >>> len(kv.Schedule(C).compute_at(B, "i").build().launches)
            1
        """
        return self._then("compute_at", self._tensor_name(stage), _name(loop))

    def rfactor(self, loop: LoopName) -> Schedule:
        """Give each iteration of a reduce loop its own partial result, and combine those in a second reduction.

            S[i] = sum over k_0, k_1    ->   S_rf[i, k_0] = sum over k_1
                                             S[i] = sum over k_0

        The partial results are a new stage with the suffix `_rf`. There the loop is not a reduce loop, so it can be
        bound to a block axis.

        Args:
            loop: The reduce loop.

        Returns:
            The new schedule.

        Raises:
            ScheduleError: If `loop` is not a reduce loop, or its stage is already tensorized, attached or cached.

        Example:
            >>> A = kv.placeholder((32, 64), name="A")
            >>> k = kv.reduce_axis(64, name="k")
            >>> S = kv.compute(32, lambda i: kv.sum(A[i, k], axis=k), name="S")
            >>> kv.Schedule(S).split("k", 8).rfactor("k_0").loops
            ['S_rf.i', 'S_rf.k_0', 'S_rf.k_1', 'i', 'k_0']
        """
        return self._then("rfactor", _name(loop))

    def require_threads(self, low: int, high: int) -> Schedule:
        """Make `build` raise LaunchError unless the number of threads in each block is within a range.

        No loop changes. In a sweep, this rules out the combinations of factors that are not worth trying.

        Args:
            low: The fewest threads that a block may have.
            high: The most threads that a block may have.

        Returns:
            The new schedule.

        Raises:
            ScheduleError: If `low` is above `high`.

        Example:
            >>> kv.examples.vector_add(1000, threads=128).require_threads(64, 256).build().block
            (128, 1, 1)
        """
        limits = [whole_number(n, "A number of threads", ScheduleError) for n in (low, high)]
        return self._then("require_threads", *limits)

    def launch_bounds(
        self,
        threads: int | None = None,
        min_blocks: int | None = None,
        max_cluster: int | None = None,
        *,
        stage: TensorName | None = None,
    ) -> Schedule:
        """Set the arguments of a kernel's `__launch_bounds__`. No loop changes.

            __launch_bounds__(128)      ->   __launch_bounds__(256, 2)

        Args:
            threads: The most threads that a block may have. By default it is the block's own size.
            min_blocks: The number of blocks that should fit on a multiprocessor. The CUDA compiler limits each
                thread's registers to allow that.
            max_cluster: The most blocks that a cluster may have.
            stage: The tensor whose launch this is for, or its name. By default it is the last output.

        Returns:
            The new schedule.

        Raises:
            ScheduleError: If the stage has no launch of its own.
            LaunchError: If no launch could satisfy the bounds.

        Example:
            >>> schedule = kv.examples.vector_add(1000, threads=128)
            >>> "__launch_bounds__(256, 2)" in schedule.launch_bounds(256, 2).build().source
            True
        """
        given = {name: n for name, n in as_bounds(threads, min_blocks, max_cluster)._asdict().items() if n}
        return self._then("launch_bounds", **given, **self._stage_option(stage))

    def cluster(self, x: int | Sequence[int], y: int = 1, z: int = 1, *, stage: TensorName | None = None) -> Schedule:
        """Launch a kernel's blocks in thread block clusters (sm_90 and later). No loop changes.

            __global__ void kernel      ->   __global__ void __cluster_dims__(2, 1, 1) kernel

        Args:
            x: The number of blocks in a cluster along x, or the whole shape as a sequence.
            y: The number of blocks along y.
            z: The number of blocks along z.
            stage: The tensor whose launch this is for, or its name. By default it is the last output.

        Returns:
            The new schedule.

        Raises:
            ScheduleError: If the stage has no launch of its own.
            LaunchError: If the cluster is too large.

        Example:
            >>> schedule = kv.examples.vector_add(1024, threads=256)
            >>> "__cluster_dims__(2, 1, 1)" in schedule.cluster(2).build("H100").source
            True
        """
        return self._then("cluster", *as_cluster(x, y, z), **self._stage_option(stage))

    def build(self, device: str | None = None, shuffle: str = "width") -> Kernel:
        """Generate the CUDA for this schedule. No GPU and no CUDA compiler is needed.

        Args:
            device: The GPU whose limits and features apply, such as "T4", "H100" or "sm_90". None means the limits
                that all GPUs share.
            shuffle: How a shuffle within a small group of lanes is written. With "width" it names the group's width.
                With "warp" it spans all 32 lanes, and computes the source lane within the warp.

        Returns:
            The `Kernel`, which can be read, simulated, checked and run.

        Raises:
            ScheduleError: If the steps do not fit together, such as two extents for one thread axis.
            LaunchError: If a launch exceeds the device's limits.

        Example:
            >>> A = kv.placeholder(1000, name="A")
            >>> B = kv.compute(1000, lambda i: 2 * A[i], name="B")
            >>> kernel = kv.Schedule(B).split("i", 256).bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x").build()
            >>> kernel.check().status
            'ok'
        """
        target = optional_device(device)
        form = str(shuffle).strip().lower()
        if form not in ("width", "warp"):
            raise ScheduleError(f'shuffle= is "width" or "warp", not {shuffle!r}.')
        return Kernel(KernelCall(scheduled_program(self.plan, target, form == "width")))

    def to_python(self) -> str:
        """Return Python source that makes this schedule again, algorithm included.

        Returns:
            Source code that assigns the schedule to the variable `schedule`.

        Example:
            >>> A = kv.placeholder(1000, name="A")
            >>> B = kv.compute(1000, lambda i: 2 * A[i], name="B")
            >>> print(kv.Schedule(B).split("i", 256).to_python().partition("schedule = ")[2], end="")
            (
                kv.Schedule(B)
                .split("i", 256)
            )
        """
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
        named = self.plan.algorithm.named.get(buffer_of(tensor))
        if named is None:
            raise ScheduleError(f"The tensor {tensor.name!r} is not part of this algorithm. Was its cell run again?")
        return named.name

    def _stage_option(self, stage: TensorName | None) -> dict[str, str]:
        return {} if stage is None else {"stage": self._tensor_name(stage)}

    def _then(self, method: str, *args: Any, **options: Any) -> Schedule:
        return self.from_plan(then(self.plan, method, *args, **options))

    if not TYPE_CHECKING:  # mypy would accept every misspelt attribute if it saw this

        def __getattr__(self, name):
            message = f"A Schedule has no {name!r}."
            if not name.startswith("_") and hasattr(Kernel, name):
                message += f" Its kernel has: schedule.build().{name}"
            raise AttributeError(message, name=name, obj=self)

    def __repr__(self) -> str:
        return outline(self.plan)

    def _repr_html_(self) -> str:
        from kernelviz.scenes.code import code_html

        return code_html(repr(self), "python")


def _name(loop: LoopName) -> str:
    return loop.name if isinstance(loop, ReduceAxis) else loop


def _boolean(value: object, name: str) -> bool:
    if value not in (True, False):
        raise ScheduleError(f"{name}= is True or False, not {value!r}.")
    return bool(value)


def _names(loops: tuple[Any, ...]) -> list[str]:
    """Return the names of loops that were passed either one by one or as one list."""
    is_one_list = len(loops) == 1 and isinstance(loops[0], list | tuple)
    return [_name(loop) for loop in (loops[0] if is_one_list else loops)]


def _buffers(tensors: Any, who: str, *, is_computed: bool) -> list[Buffer]:
    """Return the buffers of one tensor or a list of them, which must all be computed or all be placeholders."""
    buffers = []
    for tensor in tensors if isinstance(tensors, list | tuple) else [tensors]:
        if not isinstance(tensor, Tensor) or (buffer_of(tensor).definition is not None) != is_computed:
            got = f"the tensor {tensor.name!r}" if isinstance(tensor, Tensor) else type(tensor).__name__
            raise ScheduleError(
                f"{who} takes tensors from kv.{'compute' if is_computed else 'placeholder'}, not {got}."
            )
        if buffer_of(tensor) in buffers:
            raise ScheduleError(f"{who} is given the tensor {tensor.name!r} twice.")
        buffers.append(buffer_of(tensor))
    return buffers

"""kernelviz shows how GPU kernels work. Only the names in this module are public.

A `Kernel` comes from a `Schedule` of tensors made with `compute`, from a Python function under `@script`, or from CUDA
source through `from_cuda` and `load`. It can be simulated and checked with no GPU, and run and timed with one.
`explore` shows it in a notebook, and `sweep` compares many versions of it.
"""

from kernelviz import examples, exercises
from kernelviz.analysis.size_limit import SizeLimit, max_size
from kernelviz.api.kernel import Kernel
from kernelviz.api.loading import from_cuda, load
from kernelviz.api.schedule import Schedule
from kernelviz.api.script import Script, device_function, script
from kernelviz.check.comparison import CheckResult
from kernelviz.cuda.launch import Launch
from kernelviz.cuda.read.extents import read_extents
from kernelviz.errors import (
    AlgorithmError,
    ArgumentError,
    KernelFault,
    KernelvizError,
    LaunchError,
    NoGPUError,
    ResultsFileError,
    ScheduleError,
    SimulationLimitError,
    SourceError,
    WrongResultError,
)
from kernelviz.gpu.device import has_gpu
from kernelviz.gpu.timing import Timing
from kernelviz.hardware.limits import check_launch
from kernelviz.hardware.occupancy import Occupancy, occupancy
from kernelviz.lang.functions import (
    abs,
    acos,
    asin,
    atan,
    atan2,
    ceil,
    const,
    cos,
    cosh,
    erf,
    exp,
    exp2,
    expm1,
    floor,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    max,
    maximum,
    min,
    minimum,
    power,
    reduce_axis,
    round,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    sum,
    tan,
    tanh,
    trunc,
    where,
)
from kernelviz.lang.script.arrays import array, local, scratch, shared
from kernelviz.lang.script.async_copies import commit_copies, copy_async, wait_for_copies
from kernelviz.lang.script.launch_attributes import (
    block_in_cluster,
    cluster,
    cluster_index,
    cluster_rank,
    cluster_sync,
    grid_sync,
    launch_bounds,
)
from kernelviz.lang.script.loops import thread_binding, unroll
from kernelviz.lang.script.tensor_cores import ldmatrix, mma
from kernelviz.lang.script.threads import (
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_exch,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_xor,
    ballot,
    popc,
    shfl,
    shfl_down,
    shfl_up,
    shfl_xor,
    syncthreads,
    syncwarp,
    threadfence,
    vote_all,
    vote_any,
)
from kernelviz.lang.script.vector import vector
from kernelviz.lang.script.warp_arrays import warp
from kernelviz.lang.tensor import Tensor, compute, pad, placeholder
from kernelviz.lang.value import Value, size
from kernelviz.program.compiled import Resources
from kernelviz.run.trace import Trace
from kernelviz.scenes.charts import plot_dtypes, plot_roofline, plot_timings
from kernelviz.scenes.figures import (
    plot_comparison,
    plot_fragments,
    plot_grid,
    plot_limits,
    plot_memory,
    plot_pipeline,
    plot_shuffle,
)
from kernelviz.sim.machine.findings import Finding
from kernelviz.sweeps.running import last_sweep, sweep
from kernelviz.sweeps.store import read_results
from kernelviz.widgets import explore, shuffle_explorer
from kernelviz.widgets.magic import load_if_in_ipython as _load_if_in_ipython
from kernelviz.widgets.magic import load_ipython_extension as load_ipython_extension

__version__ = "0.1.0"

__all__ = [
    "AlgorithmError",
    "ArgumentError",
    "CheckResult",
    "Finding",
    "Kernel",
    "KernelFault",
    "KernelvizError",
    "Launch",
    "LaunchError",
    "NoGPUError",
    "Occupancy",
    "Resources",
    "ResultsFileError",
    "Schedule",
    "ScheduleError",
    "Script",
    "SimulationLimitError",
    "SizeLimit",
    "SourceError",
    "Tensor",
    "Timing",
    "Trace",
    "Value",
    "WrongResultError",
    "abs",
    "acos",
    "array",
    "asin",
    "atan",
    "atan2",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_exch",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_xor",
    "ballot",
    "block_in_cluster",
    "ceil",
    "check_launch",
    "cluster",
    "cluster_index",
    "cluster_rank",
    "cluster_sync",
    "commit_copies",
    "compute",
    "const",
    "copy_async",
    "cos",
    "cosh",
    "device_function",
    "erf",
    "examples",
    "exercises",
    "exp",
    "exp2",
    "explore",
    "expm1",
    "floor",
    "from_cuda",
    "grid_sync",
    "has_gpu",
    "isinf",
    "isnan",
    "last_sweep",
    "launch_bounds",
    "ldmatrix",
    "load",
    "local",
    "log",
    "log1p",
    "log2",
    "log10",
    "max",
    "max_size",
    "maximum",
    "min",
    "minimum",
    "mma",
    "occupancy",
    "pad",
    "placeholder",
    "plot_comparison",
    "plot_dtypes",
    "plot_fragments",
    "plot_grid",
    "plot_limits",
    "plot_memory",
    "plot_pipeline",
    "plot_roofline",
    "plot_shuffle",
    "plot_timings",
    "popc",
    "power",
    "read_extents",
    "read_results",
    "reduce_axis",
    "round",
    "rsqrt",
    "scratch",
    "script",
    "shared",
    "shfl",
    "shfl_down",
    "shfl_up",
    "shfl_xor",
    "shuffle_explorer",
    "sigmoid",
    "sin",
    "sinh",
    "size",
    "sqrt",
    "sum",
    "sweep",
    "syncthreads",
    "syncwarp",
    "tan",
    "tanh",
    "thread_binding",
    "threadfence",
    "trunc",
    "unroll",
    "vector",
    "vote_all",
    "vote_any",
    "wait_for_copies",
    "warp",
    "where",
]

_load_if_in_ipython()

"""kernelviz shows what a loop schedule does to a GPU kernel. Only the names here are public."""

from kernelviz import examples
from kernelviz.api.checking import CheckResult
from kernelviz.api.compiled import Resources
from kernelviz.api.kernel import Kernel
from kernelviz.api.loading import from_cuda, load
from kernelviz.api.schedule import Schedule
from kernelviz.api.size_limit import SizeLimit, max_size
from kernelviz.api.trace import Trace
from kernelviz.cuda.extents import read_extents
from kernelviz.cuda.launch import Launch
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
from kernelviz.lang.sizes import size
from kernelviz.lang.tensor import Tensor, compute, pad, placeholder
from kernelviz.lang.value import Value
from kernelviz.scenes.charts import plot_roofline, plot_timings
from kernelviz.scenes.figures import plot_comparison, plot_grid, plot_limits, plot_memory, plot_shuffle
from kernelviz.sim.findings import Finding
from kernelviz.sweeps.running import last_sweep, sweep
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
    "asin",
    "atan",
    "atan2",
    "ceil",
    "check_launch",
    "compute",
    "const",
    "cos",
    "cosh",
    "erf",
    "examples",
    "exp",
    "exp2",
    "explore",
    "expm1",
    "floor",
    "from_cuda",
    "has_gpu",
    "isinf",
    "isnan",
    "last_sweep",
    "load",
    "log",
    "log1p",
    "log2",
    "log10",
    "max",
    "max_size",
    "maximum",
    "min",
    "minimum",
    "occupancy",
    "pad",
    "placeholder",
    "plot_comparison",
    "plot_grid",
    "plot_limits",
    "plot_memory",
    "plot_roofline",
    "plot_shuffle",
    "plot_timings",
    "power",
    "read_extents",
    "reduce_axis",
    "round",
    "rsqrt",
    "shuffle_explorer",
    "sigmoid",
    "sin",
    "sinh",
    "size",
    "sqrt",
    "sum",
    "sweep",
    "tan",
    "tanh",
    "trunc",
    "where",
]

_load_if_in_ipython()

"""Ready schedules to explore. Each function's arguments are its knobs: `kv.explore(kv.examples.matmul)`.

Transpose, reduction and matmul are ladders: `step` names a rung, and `LADDERS` lists them from naive to tuned.
`BASELINES` has each ladder's peers, for `kv.sweep`.
"""

from kernelviz.examples._baselines import BASELINES
from kernelviz.examples._elementwise import vector_add
from kernelviz.examples._matmul import MATMUL_STEPS, matmul
from kernelviz.examples._merge_sort import merge_sort, merge_sort_launches
from kernelviz.examples._reduction import REDUCTION_STEPS, reduction
from kernelviz.examples._scripts import histogram, warp_scan
from kernelviz.examples._stages import convolution, softmax
from kernelviz.examples._transpose import TRANSPOSE_STEPS, transpose

LADDERS = {"transpose": TRANSPOSE_STEPS, "reduction": REDUCTION_STEPS, "matmul": MATMUL_STEPS}

__all__ = [
    "BASELINES",
    "LADDERS",
    "convolution",
    "histogram",
    "matmul",
    "merge_sort",
    "merge_sort_launches",
    "reduction",
    "softmax",
    "transpose",
    "vector_add",
    "warp_scan",
]

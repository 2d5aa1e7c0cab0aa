"""The C++ name of each number type, and the header that declares it."""

from __future__ import annotations

from kernelviz.ir import dtypes
from kernelviz.ir.dtypes import SMALL_FLOATS

C_TYPES = {
    dtypes.BOOL: "bool",
    **dict.fromkeys((dtypes.INT4, dtypes.INT8), "signed char"),
    dtypes.INT16: "short",
    dtypes.INT32: "int",
    dtypes.INT64: "long long",
    **dict.fromkeys((dtypes.UINT4, dtypes.INT4X2, dtypes.UINT4X2, dtypes.UINT8), "unsigned char"),
    dtypes.UINT16: "unsigned short",
    dtypes.UINT32: "unsigned",
    dtypes.UINT64: "unsigned long long",
    dtypes.FLOAT16: "__half",
    dtypes.BFLOAT16: "__nv_bfloat16",
    dtypes.FLOAT32: "float",
    dtypes.FLOAT64: "double",
    **{dtype: f"__nv_fp{dtype.bits}_{dtype.name.partition('_')[2][: len('e4m3')]}" for dtype in SMALL_FLOATS},
}
HEADERS = {
    dtypes.FLOAT16: "cuda_fp16.h",
    dtypes.BFLOAT16: "cuda_bf16.h",
    **{dtype: f"cuda_fp{dtype.bits}.h" for dtype in SMALL_FLOATS},
}
# How the names of CUDA's functions spell a type, as in `__ll2bfloat16_rn` and `__half_as_short`.
WORDS = {
    dtypes.INT8: "char",
    dtypes.INT16: "short",
    dtypes.INT32: "int",
    dtypes.INT64: "ll",
    dtypes.UINT8: "uchar",
    dtypes.UINT16: "ushort",
    dtypes.UINT32: "uint",
    dtypes.UINT64: "ull",
    dtypes.FLOAT16: "half",
    dtypes.BFLOAT16: "bfloat16",
    dtypes.FLOAT32: "float",
    dtypes.FLOAT64: "double",
}

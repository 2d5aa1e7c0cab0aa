"""View a DLPack tensor in host memory as a NumPy array.

`np.from_dlpack` knows neither bfloat16 nor float8, and makes a tensor read-only if its library predates DLPack 1.0.
"""

from __future__ import annotations

import ctypes
from typing import Any

import ml_dtypes
import numpy as np

from kernelviz.sim.machine.lanes import Array

HOST_MEMORY = (1, 3)  # the device types of plain and pinned memory

_READ_ONLY = 1  # a bit of the flags
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}  # NumPy's letter for each of DLPack's type codes
_NOT_IN_NUMPY = {
    4: ml_dtypes.bfloat16,
    7: ml_dtypes.float8_e3m4,
    8: ml_dtypes.float8_e4m3,
    9: ml_dtypes.float8_e4m3b11fnuz,
    10: ml_dtypes.float8_e4m3fn,
    11: ml_dtypes.float8_e4m3fnuz,
    12: ml_dtypes.float8_e5m2,
    13: ml_dtypes.float8_e5m2fnuz,
    14: ml_dtypes.float8_e8m0fnu,
}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),  # in elements; null for a row-major tensor
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


class _CapsuleOwner:
    """The array's base object. It holds the capsule, which releases the tensor once the last view is gone."""

    def __init__(self, capsule: object, interface: dict[str, Any]) -> None:
        self._capsule = capsule
        self.__array_interface__ = interface


def host_array(producer: Any) -> Array:
    """Return an array that shares the producer's memory. Raises BufferError if there can be none."""
    try:
        capsule = producer.__dlpack__(max_version=(1, 1))
    except TypeError:  # a library from before DLPack 1.0 takes no version
        capsule = producer.__dlpack__()
    tensor, is_read_only = _contents(capsule)
    dtype = _dtype_of(tensor)
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    if 0 in shape:  # an empty tensor may have no address
        return np.empty(shape, dtype)
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    interface = {
        "version": 3,
        "data": (tensor.data + tensor.byte_offset, is_read_only),
        "typestr": f"|V{dtype.itemsize}",
        "shape": shape,
        "strides": tuple(stride * dtype.itemsize for stride in strides) if strides else None,
    }
    return np.asarray(_CapsuleOwner(capsule, interface)).view(dtype)


def _contents(capsule: object) -> tuple[_DLTensor, bool]:
    """Return the tensor in a capsule, and whether it is read-only."""
    name = _capsule_name(capsule) if type(capsule).__name__ == "PyCapsule" else None
    if name == b"dltensor":
        return _DLTensor.from_address(_capsule_pointer(capsule, name)), False
    if name != b"dltensor_versioned":
        raise BufferError("its __dlpack__ gave no unused DLPack capsule.")
    managed = _DLManagedTensorVersioned.from_address(_capsule_pointer(capsule, name))
    if managed.major != 1:
        raise BufferError(f"it uses DLPack {managed.major}, and kernelviz reads version 1.")
    return managed.tensor, bool(managed.flags & _READ_ONLY)


def _dtype_of(tensor: _DLTensor) -> np.dtype[Any]:
    name = f"{_KINDS[tensor.code]}{tensor.bits // 8}" if tensor.code in _KINDS else _NOT_IN_NUMPY.get(tensor.code)
    if name and tensor.lanes == 1 and tensor.bits >= 8 and np.dtype(name).itemsize * 8 == tensor.bits:
        return np.dtype(name)
    raise BufferError(
        f"NumPy has no type for its elements (DLPack's type code {tensor.code}, with {tensor.lanes} × {tensor.bits} "
        "bits). Pass its bytes, as uint8."
    )

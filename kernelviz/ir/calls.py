"""The intrinsics that a `Call` node can name. Each class's docstring lists the call's arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from kernelviz.errors import AlgorithmError, error_text
from kernelviz.hardware.attributes import CLUSTERS
from kernelviz.hardware.devices import Feature
from kernelviz.hardware.fragments import LDMATRIX, Fragment, Multiplication
from kernelviz.hardware.warp import WARP_SIZE
from kernelviz.ir.dtypes import BFLOAT16, FLOAT16, FLOAT64, DType
from kernelviz.ir.expr import TRUE, Call, Expr, Intrinsic, Load, Use, walk
from kernelviz.ir.stmt import Do

# Warps, atomics, printing and device functions.

AtomicOperation = Literal["add", "min", "max", "and", "or", "xor", "exch", "cas"]


@dataclass(frozen=True)
class SyncWarp(Intrinsic):
    """`__syncwarp(mask)`."""


@dataclass(frozen=True)
class Fence(Intrinsic):
    """`__threadfence()`."""


@dataclass(frozen=True)
class Vote(Intrinsic):
    """A warp vote. Its arguments are the lane mask and the condition."""

    kind: Literal["ballot", "any", "all"]


@dataclass(frozen=True)
class CountBits(Intrinsic):
    """`__popc(bits)`, the number of set bits."""

    is_pure = True

    def compute(self, *arrays: Any) -> Any:
        return np.bitwise_count(arrays[0]).astype(np.int32)

    def python(self, kv_name: str, argument_texts: Sequence[str]) -> str:
        return f"{kv_name}.popc({argument_texts[0]})"


@dataclass(frozen=True)
class Atomic(Intrinsic):
    """An atomic update. Its arguments are the element and then the operands, and it returns the old value."""

    operation: AtomicOperation
    dtype: DType
    steps = 200

    @property
    def pointers(self) -> Mapping[int, Use]:
        return {0: "update"}

    @property
    def feature(self) -> Feature | None:
        oldest = {BFLOAT16: 80, FLOAT16: 70, FLOAT64: 60}.get(self.dtype)
        return Feature(f"atomicAdd on {self.dtype}", oldest) if oldest else None


@dataclass(frozen=True)
class Printf(Intrinsic):
    """`printf(template, ...)`. Its arguments are the values to format."""

    template: str


@dataclass(frozen=True)
class Invoke(Intrinsic):
    """A call of a script's device function. Its arguments are the arrays, then the scalars, then the sizes."""

    name: str
    uses: tuple[Use, ...]  # how the function uses each array

    @property
    def pointers(self) -> Mapping[int, Use]:
        return dict(enumerate(self.uses))


@dataclass(frozen=True)
class UserFunction(Intrinsic):
    """A `__device__` function that the user wrote in CUDA."""

    name: str
    source: str
    defined: tuple[str, ...]  # the name of every function in `source`
    parameters: tuple[DType, ...]
    uses: tuple[Use | None, ...]  # how the function uses each pointer; None for a scalar
    result: DType | None
    numpy: Callable[..., Any] | None = field(default=None, compare=False)

    @property
    def pointers(self) -> Mapping[int, Use]:
        return {position: use for position, use in enumerate(self.uses) if use}

    @property
    def is_pure(self) -> bool:
        return self.result is not None and not self.pointers

    def compute(self, *arrays: Any) -> Any:
        assert self.numpy and self.result
        given = np.broadcast_arrays(*arrays)
        try:
            values = np.asarray(self.numpy(*given)).astype(self.result.numpy)
            return np.broadcast_to(values, given[0].shape if given else ())[()]
        except Exception as error:
            raise AlgorithmError(
                f"The numpy= function of {self.name} failed. It receives whole arrays, so use np.where for a choice. "
                f"{error_text(error)}"
            ) from error

    def python(self, kv_name: str, argument_texts: Sequence[str]) -> str:
        return f"{kv_name}.device_function({self.source!r}, name={self.name!r})({', '.join(argument_texts)})"


def user_functions(exprs: Iterable[Expr]) -> list[UserFunction]:
    """Return the user's CUDA functions that `exprs` call, in order of first use.

    Raise AlgorithmError if two different sources define the same name.
    """
    calls = (node.what for expr in exprs for node in walk(expr) if type(node) is Call)
    found = list({id(what): what for what in calls if isinstance(what, UserFunction)}.values())
    sources: dict[str, str] = {}
    for name, source in ((name, function.source) for function in found for name in function.defined):
        if sources.setdefault(name, source) != source:
            raise AlgorithmError(
                f"Two device functions are called {name!r}, and their sources differ. Rename one. "
                "If you re-ran the cell that makes one, re-run the cells that use it too."
            )
    return found


# Cooperating blocks.

BlockGroup = Literal["cluster", "grid"]  # which cooperating blocks wait at a barrier


@dataclass(frozen=True)
class ClusterPlace(Intrinsic):
    """A query for the block's rank or index in its cluster, or for the cluster's index in the grid."""

    kind: Literal["rank", "block", "cluster"]
    axis: int = 0
    feature = CLUSTERS
    is_pure = True


@dataclass(frozen=True)
class BlockGroupBarrier(Intrinsic):
    """A barrier for every thread of a cluster or of a cooperative grid."""

    group: BlockGroup

    @property
    def feature(self) -> Feature | None:
        return CLUSTERS if self.group == "cluster" else None


# Asynchronous copies from global to shared memory (`cp.async`).

CP_ASYNC = Feature("cp.async", 80)
COPY_SIZES = (4, 8, 16)  # bytes


@dataclass(frozen=True)
class StartCopy(Intrinsic):
    """`cp.async`. Its arguments are the target, the source and a condition; if that is false, it writes zeros."""

    nbytes: int
    feature = CP_ASYNC
    steps = 300

    @property
    def pointers(self) -> Mapping[int, Use]:
        return {0: "write", 1: "read"}


@dataclass(frozen=True)
class CommitCopies(Intrinsic):
    """`cp.async.commit_group`, which groups the thread's uncommitted copies, even if there are none."""

    feature = CP_ASYNC
    steps = 2


@dataclass(frozen=True)
class WaitForCopies(Intrinsic):
    """`cp.async.wait_group`, which waits for all of the thread's groups but the newest `pending`."""

    pending: int
    feature = CP_ASYNC


def start_copy(target: Load, source: Load, nbytes: int, inside: Expr = TRUE) -> Do:
    return Do(Call(StartCopy(nbytes), (target, source, inside)))


def commit_copies() -> Do:
    return Do(Call(CommitCopies()))


def wait_for_copies(pending: int) -> Do:
    return Do(Call(WaitForCopies(pending)))


# Tensor cores. A whole warp makes each of these calls together, except `PackRegister`. For mma, a fragment is
# consecutive registers in a local array. For WMMA, it is one element of an array declared by `DeclareFragments`.

_STEPS_PER_PRODUCT = 20


@dataclass(frozen=True)
class LoadMatrices(Intrinsic):
    """`ldmatrix`. Its arguments are the first register to fill, and the row whose address this lane supplies."""

    count: int
    is_transposed: bool
    feature = LDMATRIX

    @property
    def pointers(self) -> Mapping[int, Use]:
        return {0: "write", 1: "read"}


@dataclass(frozen=True)
class PackRegister(Intrinsic):
    """A 32-bit register made of narrow values. Its arguments are those values, the lowest bits first."""

    steps = 10


@dataclass(frozen=True)
class MultiplyFragments(Intrinsic):
    """A matrix multiply-accumulate, C += A × B. Its arguments are the fragments C, A and B."""

    multiplication: Multiplication

    @property
    def feature(self) -> Feature:
        return self.multiplication.feature

    @property
    def pointers(self) -> Mapping[int, Use]:
        return {0: "update", 1: "read", 2: "read"}

    @property
    def steps(self) -> int:
        """The cost is that of the same products one at a time, since checking them against NumPy dominates."""
        return _STEPS_PER_PRODUCT * math.prod(self.multiplication.shape) // WARP_SIZE


@dataclass(frozen=True)
class WmmaCall(Intrinsic):
    """A call on a WMMA fragment."""

    fragment: Fragment
    is_row_major: bool = True  # in memory

    @property
    def pointers(self) -> Mapping[int, Use]:
        return {0: "write"}


@dataclass(frozen=True)
class DeclareFragments(WmmaCall):
    """The declaration of a local array of WMMA fragments. Its argument is an element of the array."""


@dataclass(frozen=True)
class ClearFragment(WmmaCall):
    """`wmma::fill_fragment` with zero. Its argument is the fragment."""


@dataclass(frozen=True)
class LoadFragment(WmmaCall):
    """`wmma::load_matrix_sync`. Its arguments are the fragment, the tile's first element and the tile's stride."""

    @property
    def pointers(self) -> Mapping[int, Use]:
        return {0: "write", 1: "read"}


@dataclass(frozen=True)
class StoreFragment(WmmaCall):
    """`wmma::store_matrix_sync`. Its arguments are the tile's first element, the fragment and the tile's stride."""

    @property
    def pointers(self) -> Mapping[int, Use]:
        return {0: "write", 1: "read"}

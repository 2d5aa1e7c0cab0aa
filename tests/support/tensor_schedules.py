"""Matrix products on tensor cores, scheduled in any of the ways that should work."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np
from hypothesis import strategies as st

import kernelviz as kv
from kernelviz.ir.dtypes import as_dtype


@dataclass(frozen=True)
class Product:
    instruction: str = "mma"
    dtype: str = "float16"
    sizes: tuple = (32, 32, 32)
    tile: tuple = (16, 16, 16)
    warps: tuple = (1, 1)
    repeats: tuple = (1, 1)  # serial loops round the tile
    transposed: str = ""  # which of "A", "B" and "C" are stored the other way round
    batch: int = 0
    cached: str = "AB"
    copy: tuple = ()  # options of cache_read
    epilogue: bool = False
    unread: int = 0  # elements along k that the sum leaves out
    depth: int = 0  # of a shared tile, where that is not the instruction's loop
    order: tuple = ("i_3", "j_3", "k_2")
    repeats_outside: bool = False

    @property
    def total(self):
        return "int32" if "int" in self.dtype else "float32"

    def index(self, name, row, column, lead):
        return (*lead, *((column, row) if name in self.transposed else (row, column)))

    def shapes(self):
        m, n, k = self.sizes
        lead = (self.batch,) if self.batch else ()
        extents = {"A": (m, k + self.unread), "B": (k + self.unread, n), "C": (m, n)}
        return [self.index(name, *extents[name], lead) for name in "ABC"]

    def algorithm(self):
        a, b, c = self.shapes()
        A, B = kv.placeholder(a, self.dtype, name="A"), kv.placeholder(b, self.dtype, name="B")
        bias, k = kv.placeholder(self.sizes[1], self.total, name="bias"), kv.reduce_axis(self.sizes[2], name="k")

        def element(i, j, *lead):
            x, y = A[self.index("A", i, k, lead)], B[self.index("B", k, j, lead)]
            total = kv.sum(x.astype(self.total) * y.astype(self.total), axis=k)
            return kv.maximum(total + bias[j], 0) if self.epilogue else total

        formulas = {
            (False, False): lambda i, j: element(i, j),  # noqa: PLW0108 (the arguments name the loops)
            (False, True): lambda j, i: element(i, j),
            (True, False): lambda b, i, j: element(i, j, b),
            (True, True): lambda b, j, i: element(i, j, b),
        }
        return kv.compute(c, formulas[bool(self.batch), "C" in self.transposed], name="C")

    def tiled(self):
        schedule = kv.Schedule(self.algorithm())
        for axis, *factors in zip("ij", self.warps, self.repeats, self.tile, strict=False):
            schedule = schedule.split(axis, [None, *factors])
        schedule = schedule.split("k", [None, max(self.depth // self.tile[2], 1), self.tile[2]])
        middle = ("i_2", "k_0", "j_2", "k_1") if self.repeats_outside else ("k_0", "k_1", "i_2", "j_2")
        schedule = schedule.reorder("i_0", "j_0", "i_1", "j_1", *middle, *self.order)
        axes = {"i_0": "blockIdx.y", "j_0": "blockIdx.x", "i_1": "threadIdx.z", "j_1": "threadIdx.y"}
        for loop, axis in (axes | ({"b": "blockIdx.z"} if self.batch > 2 else {})).items():
            schedule = schedule.bind(loop, axis)
        for tensor in self.cached:
            schedule = schedule.cache_read(tensor, "shared", at="k_0", **dict(self.copy))
        return schedule

    def schedule(self):
        return self.tiled().tensorize(self.order[0], self.instruction)

    def arrays(self):
        """Small whole numbers, so that every sum is exact. What the sum leaves out would spoil it."""
        rng, dtype = np.random.default_rng(0), as_dtype(self.dtype).numpy
        low, high = {"int8": (-128, 128), "uint8": (0, 256)}.get(self.dtype, (-8, 9))
        arrays = {
            name: rng.integers(low, high, shape).astype(dtype) for name, shape in zip("AB", self.shapes(), strict=False)
        }
        with contextlib.suppress(ValueError):  # integers have no NaN
            self._plain(arrays, "A")[..., self.sizes[2] :] = float("nan")
            self._plain(arrays, "B")[..., self.sizes[2] :, :] = float("nan")
        return arrays | ({"bias": rng.integers(-9, 9, self.sizes[1]).astype(self.total)} if self.epilogue else {})

    def reference(self, arrays):
        a, b, k = self._plain(arrays, "A"), self._plain(arrays, "B"), self.sizes[2]
        c = a[..., :k].astype("f8") @ b[..., :k, :].astype("f8")
        return self._plain({"C": np.maximum(c + arrays["bias"], 0) if self.epilogue else c}, "C")

    def _plain(self, arrays, name):
        return arrays[name].swapaxes(-1, -2) if name in self.transposed else arrays[name]


def products():
    def one_of(*values):
        return st.sampled_from(values)

    size, few = one_of(16, 32, 48, 64, 5, 24, 37, 50), one_of(1, 2)
    copies = st.fixed_dictionaries({"pad": one_of(0, 8, 16, 16, 1), "vector": one_of(1, 4, 8)})
    overlaps = one_of({}, {}, {"prefetch": True}, {"double_buffer": True}, {"stages": 2}, {"stages": 3})
    return st.builds(
        Product,
        instruction=one_of("mma", "wmma"),
        dtype=one_of("float16", "bfloat16", "int8", "uint8"),
        sizes=st.tuples(size, size, size),
        tile=st.tuples(one_of(16, 32), one_of(16, 32, 16, 8, 24), one_of(16, 32, 16, 8)),
        warps=st.tuples(few, one_of(1, 2, 3)),
        repeats=st.tuples(few, few),
        transposed=one_of("", "B", "A", "AB", "C", "BC"),
        batch=one_of(0, 0, 2, 3),
        cached=one_of("AB", "AB", "AB", "", "A", "B"),
        copy=st.builds(lambda a, b: tuple((a | b).items()), copies, overlaps),
        epilogue=st.booleans(),
        unread=one_of(0, 0, 0, 16, 3),
        depth=one_of(0, 32),
        order=st.permutations(["i_3", "j_3", "k_2"]).map(tuple),
        repeats_outside=st.booleans(),
    ).map(_with_whole_tiles)


def _with_whole_tiles(case):
    least = (16, 16, 16) if case.instruction == "wmma" else (16, 8, 16 if "int" in case.dtype else 8)
    return replace(case, tile=tuple(-(-extent // unit) * unit for extent, unit in zip(case.tile, least, strict=True)))

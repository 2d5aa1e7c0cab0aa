"""Each bug beside its fix. `$` marks where they differ, and `// here` and `// other` the lines that a finding names."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from pasted import arguments, line_with, pasted

import kernelviz as kv

pytestmark = pytest.mark.nvrtc


@dataclass
class Twins:
    kind: str
    wrong: str
    right: str
    body: str
    names: dict = field(default_factory=dict)  # attributes of the finding
    says: str = ""
    before: str = ""
    grid: int = 1
    block: int | tuple = 64
    size: int = 64

    def kernel(self, choice):
        return pasted(self.body.replace("$", choice), self.grid, self.block, self.before.replace("$", choice))


def twins(kind, wrong, right, body, *, threads=None, at=None, **options):
    names = {"threads": threads} if threads else {}
    names |= {"buffer": at[0], "element": at[1]} if at else {}
    return Twins(kind, wrong, right, body, names, **options)


SYNC = "__syncthreads();"
FULL = "0xffffffff"

# fmt: off
RACES = {
    "read after write": twins("race", "", SYNC, """__shared__ int s[64];
        s[t] = in[t]; // other
        $
        out[t] = s[63 - t]; // here""", threads=((0, 0), (0, 63)), at=("s", 63), says="__syncthreads"),
    "one buffer for four rows": twins("race", "", SYNC, """__shared__ int s[16];
        for (int row = 0; row < 4; ++row) {
          s[t] = in[row * 16 + t]; // here
          __syncthreads();
          if (t == 0) for (int k = 0; k < 16; ++k) out[row] += s[k]; // other
          $
        }""", block=16, threads=((0, 1), (0, 0)), at=("s", 1)),
    "matmul without its second barrier": twins("race", "", SYNC, """__shared__ int a[4][4];
        int y = threadIdx.y, total = 0;
        for (int start = 0; start < 8; start += 4) {
          a[y][t] = in[y * 8 + start + t]; // here
          __syncthreads();
          for (int k = 0; k < 4; ++k) total += a[y][k] * in[(start + k) * 4 + t]; // other
          $
        }
        out[y * 4 + t] = total;""", block=(4, 4), threads=((0, 1), (0, 0)), at=("a", 1), says="a[0][1]"),
    "stores of different values": twins("race", "t", "7", "out[3] = $; // here", at=("out", 3)),
    "stores of one value on two lines": twins("race", "2", "1", """
        if (t == 1) out[0] = 1; // other
        if (t == 40) out[0] = $; // here""", threads=((0, 40), (0, 1)), at=("out", 0)),
    "a shared flag that any thread may set": twins("race", "", SYNC, """__shared__ int found;
        if (t == 0) found = 0; // other
        $
        if (in[t] > n) found = 1; // here
        __syncthreads();
        out[t] = found;""", at=("found", 0)),
    "everyone stores one value and reads it": twins("race", "t", "n", """__shared__ int s, r;
        s = $; // here
        r = 1;
        out[t] = s + r;""", at=("s", 0)),
    "one value stored twice over, then read": twins("race", "in[t]", "n", """__shared__ int s[2];
        s[0] = $; // here
        s[1] = n;
        out[t] = s[0] + s[1];""", at=("s", 0)),
    "a sum without an atomic": twins("race", "out[0] += in[t];", "atomicAdd(out, in[t]);", "$ // here", at=("out", 0)),
    "an increment without an atomic": twins("race", "out[0]++;", "atomicAdd(out, 1);", "$ // here", at=("out", 0)),
    "a counter zeroed too late": twins("race", "", SYNC, """__shared__ int count;
        if (t == 0) count = 0; // other
        $
        atomicAdd(&count, 1); // here
        __syncthreads();
        out[t] = count;""", threads=((0, 1), (0, 0)), at=("count", 0)),
    "a counter read too early": twins("race", "", SYNC, """
        atomicAdd(flag, 1); // other
        $
        out[t] = flag[0]; // here""", at=("flag", 0)),
    "last block without a fence": twins("race", "", "__threadfence();", """
        if (t == 0) {
          out[blockIdx.x] = in[i]; // other
          $
          if (atomicAdd(flag, 1) == 1)
            flag[1] = out[0] + out[1]; // here
        }""", grid=2, block=32, threads=((1, 0), (0, 0)), at=("out", 0)),
    "a fence before the store it should cover": twins("race", "", "__threadfence();", """
        __threadfence();
        out[i] = in[i]; // other
        $
        __syncthreads();
        __shared__ bool last;
        if (t == 0) last = atomicAdd(flag, 1) == 1;
        __syncthreads();
        if (last) atomicAdd(flag + 1, out[t]); // here""", grid=2, block=32, at=("out", 0)),
    "a volatile flag without a fence": twins("race", "", "__threadfence_block();", """__shared__ volatile int ready, s;
        if (t == 0) ready = 0;
        __syncthreads();
        if (t == 32) { s = n; $ ready = 1; }
        if (t == 0) { while (!ready) {} $ out[0] = s; }"""),
    "blocks with different trip counts": twins("race", "", SYNC, """__shared__ int s[16];
        for (int k = 0; k <= blockIdx.x; ++k) {
          s[t] = k + t; // here
          __syncthreads();
          out[i] += s[15 - t]; // other
          $
        }""", grid=4, block=16, threads=((1, 0), (1, 15))),
    "a lock without a fence": twins("race", "", "__threadfence();", """
        if (t == 0) {
          while (atomicCAS(flag, 0, 1)) {}
          __threadfence();
          out[0] += in[i]; // here
          $
          atomicExch(flag, 0);
        }""", grid=2, block=32, at=("out", 0)),
    "the first read of a swap loop": twins("race", "1", "0", """
        int old = out[0], seen;
        do { seen = old; old = atomicCAS(out, seen, seen * 3 + 1); } while (old != seen); // other
        if ($) out[1 + t] = out[0]; // here""", grid=2, block=16, at=("out", 0)),
    "the volatile warp tail": twins("race", "", "__syncwarp();", """__shared__ volatile int s[64];
        s[t] = in[t];
        __syncthreads();
        if (t < 32) for (int d = 32; d; d /= 2) {
          int v = s[t] + s[t + d]; $ s[t] = v; $ // here
        }
        if (t == 0) out[0] = s[0];""", says="__syncwarp"),
    "syncwarp across warps": twins("race", "32", "1", """__shared__ int s[64];
        s[t] = in[t]; // other
        __syncwarp();
        out[t] = s[t ^ $]; // here""", threads=((0, 0), (0, 32)), at=("s", 32)),
    "syncwarp of half a warp": twins("race", "16", "8", """__shared__ int s[32];
        s[t] = in[t]; // other
        __syncwarp(t < 16 ? 0xffff : 0xffff0000);
        out[t] = s[t ^ $]; // here""", block=32, threads=((0, 0), (0, 16)), at=("s", 16)),
    "syncwarp in a chain": twins("race", "", "if (t == 1 || t == 2) __syncwarp(6);", """__shared__ int s;
        if (t == 0) s = n; // other
        if (t < 2) __syncwarp(3);
        $
        if (t == 2) out[0] = s; // here""", threads=((0, 2), (0, 0))),
    "a shuffle orders nothing": twins("race", f"__shfl_sync({FULL}, t, 0);", "__syncwarp();", """__shared__ int s[64];
        s[t] = in[t]; // other
        $
        out[t] = s[t ^ 1]; // here"""),
    "a barrier does not order blocks": twins("race", "32", "1", """
        out[i] = in[i]; // other
        __syncthreads();
        atomicAdd(flag, out[i ^ $]); // here""", grid=2, block=32, threads=((0, 0), (1, 0)), at=("out", 32)),
    "first and last block of a large grid": twins("race", "0", "i", """
        if (i == 0) out[0] = 1; // other
        if (i == 200 * 256 - 1) out[$] = 2; // here""", grid=200, block=256, size=51200, threads=((199, 255), (0, 0))),
    "an input that is first written late": twins("race", "5", "i", """
        int v = out[i]; // other
        if (i == 200 * 256 - 1) out[$] = v + 1; // here""", grid=200, block=256, size=51200, at=("out", 5),
        threads=((199, 255), (0, 5))),
    "in only one block": twins("race", "blockIdx.x != 2", "true", """__shared__ int s[16];
        s[t] = in[i]; // other
        if ($) __syncthreads();
        out[i] = s[15 - t]; // here""", grid=4, block=16, threads=((2, 0), (2, 15))),
    "bytes and words": twins("race", "t / 4", "8 + t", """
        ((char*)out)[t] = t; // other
        atomicAdd(flag, out[$]); // here""", block=32, at=("out", 0)),
    "part of a vector": twins("race", "", SYNC, """__shared__ __align__(16) int s[64];
        ((int4*)s)[t] = ((const int4*)in)[t]; // other
        $
        out[t] = s[(4 * t + 7) % 64]; // here""", block=16, threads=((0, 0), (0, 1)), at=("s", 7)),
    "a reader that has exited": twins("race", "", SYNC, """__shared__ int s[64];
        s[t] = in[t];
        __syncthreads();
        out[t] = s[63 - t]; // other
        $
        if (t >= 32) return;
        s[t] = 0; // here""", at=("s", 0)),
}

BOUNDS = {
    "a missing guard": twins("out-of-bounds", "", "if (i < 50)", "$ out[i] = 1; // here", grid=2, block=32, size=50,
        threads=((1, 18),), at=("out", 50), says="50 elements"),
    "before the start": twins("out-of-bounds", "", "if (t)", "$ out[t] = in[t - 1]; // here", at=("in", -1)),
    "unsigned wrap": twins("out-of-bounds", "threadIdx.x", "t", "if ($ - 1 >= 0) out[t] = in[threadIdx.x - 1]; // here",
        threads=((0, 0),), at=("in", 2**32 - 1)),
    "into the next shared array": twins("out-of-bounds", "t + 1", "t", """__shared__ int a[64], b[64];
        b[t] = 0;
        a[$] = 1; // here
        __syncthreads();
        out[t] = a[1] + b[t];""", threads=((0, 63),), at=("a", 64)),
    "far outside shared memory": twins("out-of-bounds", "threadIdx.x - 1", "t", """__shared__ int a[64];
        a[$] = 1; // here""", threads=((0, 0),), at=("a", 2**32 - 1)),
    "no dynamic shared bytes": twins("out-of-bounds", "extern __shared__ int s[];", "__shared__ int s[64];", """$
        s[t] = 1; // here""", at=("s", 0), says="shared_bytes"),
    "a local array": twins("out-of-bounds", "<=", "<", """int a[4], b[4] = {1, 2, 3, 4};
        for (int k = 0; k $ 4; ++k) a[k] = t; // here
        out[t] = a[t % 4] + b[t % 4];""", at=("a", 4)),
    "a local array in a callee": twins("out-of-bounds", "5", "4", "int a[4], b[4] = {}; fill(a); out[t] = a[1] + b[1];",
        before="__device__ __noinline__ void fill(int* p) { for (int k = 0; k < $; ++k) p[k] = k; } // here",
        at=("a", 4)),
    "a constant table": twins("out-of-bounds", "4", "3", "out[t] = table[t % $]; // here",
        before="__constant__ int table[3] = {1, 2, 3};", threads=((0, 3),), at=("table", 3)),
    "a null pointer": twins("out-of-bounds", "", "if (p)", """int* p = t == 9 ? nullptr : out;
        $ p[t] = 1; // here""", threads=((0, 9),), says="null"),
    "a vector across the end": twins("out-of-bounds", "13", "12", "if (t < $) ((int4*)out)[t] = int4{}; // here",
        size=50, threads=((0, 12),), at=("out", 50)),
    "an atomic": twins("out-of-bounds", "5", "4", "atomicAdd(&flag[t % $], 1); // here", at=("flag", 4)),
    "inside an inlined function": twins("out-of-bounds", "1", "0", "out[t] = next(in, t);",
        before="__device__ __forceinline__ int next(const int* p, int k) {\n return p[k + $]; // here\n}"),
    "inside a called function": twins("out-of-bounds", "1", "0", "out[t] = next(in, t);",
        before="__device__ __noinline__ int next(const int* p, int k) {\n return p[k + $]; // here\n}"),
    "inside a CUDA header": twins("out-of-bounds", "1", "0", "out[t] = __ldg(in + t + $); // here", at=("in", 64)),
    "inside memcpy": twins("out-of-bounds", "8", "4", "memcpy(out + t, in, $ * (t == 63)); // here", at=("out", 64)),
    "rows of 10 in vectors of 4": twins("misaligned", "10", "12", """
        int4 v = *(const int4*)(in + t * $); out[t] = v.x; // here""",
        block=4, threads=((0, 1),), at=("in", 10)),
    "a word at an odd byte": twins("misaligned", "1", "4", "*(int*)((char*)out + 8 * t + $) = t; // here", block=4),
    "a vector in a local array": twins("misaligned", "1", "4", """__align__(16) int a[8] = {1, 2, 3, 4, 5, 6, 7, 8};
        int4 v = *(int4*)(a + $); out[t] = v.x + v.w; // here""", at=("a", 1)),
    "a word in local bytes": twins("misaligned", "t % 4", "t % 2 * 4", """__align__(4) char a[8] = {};
        *(int*)(a + $) = t; out[t] = a[0]; // here""", threads=((0, 1),), at=("a", 1)),
    "a store to constant memory": twins("constant-store", "__constant__", "__device__", """
        int* p = (int*)table; if (t == 0) p[0] = 1; // here""", before="$ int table[2];"),
    "a padded tile in vectors": twins("misaligned", "9", "12", """__shared__ __align__(16) int s[4][$];
        *(int4*)s[t] = ((const int4*)in)[t]; // here""", block=4, threads=((0, 1),), at=("s", 9), says="s[1][0]"),
}

UNDEFINED = {
    "an unset accumulator": twins("uninitialized", "", "= 0", """int total $;
        for (int k = 0; k < 4; ++k) total += in[k]; // other
        out[t] = total; // here""", says="total"),
    "set on one path": twins("uninitialized", "", "= 0", """int v $;
        if (t < n) v = in[t];
        out[t] = v; // here""", threads=((0, 50),), says=" v "),
    "an unset array of accumulators": twins("uninitialized", "", "= {}", """int sums[4] $;
        for (int k = 0; k < 4; ++k) sums[k] += in[k]; // other
        out[t] = sums[2]; // here""", at=("sums", 2)),
    "the tail of a tile": twins("uninitialized", "", "else s[t] = 0;", """__shared__ int s[64];
        if (t < n) s[t] = in[t]; $
        __syncthreads();
        out[t] = s[63 - t]; // here""", threads=((0, 0),), at=("s", 63)),
    "through a reduction": twins("uninitialized", "", "else s[t] = 0;", """__shared__ int s[64];
        if (t < 63) s[t] = in[t]; $
        for (int d = 32; d; d /= 2) { __syncthreads(); if (t < d) s[t] += s[t + d]; } // other
        if (t == 0) out[0] = s[0]; // here""", threads=((0, 0), (0, 31)), at=("s", 63)),
    "an unzeroed histogram": twins("uninitialized", "", "s[t] = 0;", """__shared__ int s[64];
        $ __syncthreads();
        atomicAdd(&s[in[t] % 8], 1); // other
        __syncthreads();
        atomicAdd(&out[t], s[t]); // here"""),
    "read, then discarded": twins("uninitialized", "64", "n", """__shared__ int s[64];
        if (t < n) s[t] = in[t];
        int v = s[t] * 2; // other
        out[t] = t < $ ? v : 0; // here""", threads=((0, 50),), at=("s", 50)),
    "as an index": twins("uninitialized", "", "s[t] = t;", """__shared__ int s[64]; $
        out[t] = in[s[t]]; // here""", at=("s", 0)),
    "deciding a store": twins("uninitialized", "", "s[t] = t;", """__shared__ int s[64]; $
        if (s[t] > 3) // here
          out[t] = 1;""", says="decides"),
    "deciding an assignment": twins("uninitialized", "64", "n", """__shared__ int s[64];
        if (t < n) s[t] = in[t];
        int best = 0;
        if (s[t] > best) best = 1; // other
        if (t < $) out[t] = best; // here""", threads=((0, 50),)),
    "deciding an assignment to an array": twins("uninitialized", "64", "n", """__shared__ int s[64];
        if (t < n) s[t] = in[t];
        int best[2] = {0, 0};
        if (s[t] > 0) best[1] = 1; // other
        if (t < $) out[t] = best[1]; // here""", threads=((0, 50),)),
    "deciding an assignment by reference": twins("uninitialized", "64", "n", """__shared__ int s[64];
        if (t < n) s[t] = in[t];
        int best = 0;
        raise(best, s[t]);
        if (t < $) out[t] = best; // here""", threads=((0, 50),),
        before="__device__ __noinline__ void raise(int& best, int v) { if (v > best) best = v; }"),
    "deciding a short circuit": twins("uninitialized", "64", "n", """__shared__ int s[64];
        if (t < n) s[t] = in[t];
        int v = s[t];
        if (t < $ && v > 3) out[t] = 1; // here""", threads=((0, 50),)),
    "through the math library": twins("uninitialized", "64", "n", """__shared__ float s[64];
        if (t < n) s[t] = in[t];
        float v = powf(s[t], 1.5f) + sinf(s[t]) + logf(s[t]); // other
        if (t < $) out[t] = v; // here""", threads=((0, 50),)),
    "part of a vector": twins("uninitialized", "w", "y", """int4 v; v.x = 1; v.y = t;
        int4 copy = v;
        out[t] = copy.$; // here"""),
    "bit fields": twins("uninitialized", "", "b.low = t; b.high = 1;", """struct { unsigned low : 6, high : 3; } b; $
        out[t] = b.low + b.high; // here"""),
    "a padded struct through shared memory": twins("uninitialized", "", "s[t].a = 1;", """__shared__ Padded s[64];
        s[t].b = t; $
        Padded copy = s[t];
        out[t] = copy.a + copy.b; // here""", before="struct Padded { char a; int b; };"),
    "a struct with padding": twins("uninitialized", "", "p.b = t;", """Padded p; p.a = 1; $
        ((Padded*)out)[t] = p; // here""", before="struct Padded { char a; int b; };", block=32),
    "a guard after an unset value": twins("uninitialized", "64", "n", """int v; if (t < n) v = in[t];
        if (v > 0 && t < $) out[t] = 1; // here""", threads=((0, 50),)),
    "a guard inside an unset test": twins("uninitialized", "64", "n", """int v; if (t < n) v = in[t];
        if (v > 0) // here
          if (t < $) out[t] = 1;""", threads=((0, 50),)),
    "a guard after an or": twins("uninitialized", "64", "n", """int v; if (t < n) v = in[t];
        if (v < 0 || t >= $) return; // here
        out[t] = 1;""", threads=((0, 50),)),
    "a guard after a bitwise and": twins("uninitialized", "64", "n", """int v; if (t < n) v = in[t];
        if ((v > 0) & (t < $)) out[t] = 1; // here""", threads=((0, 50),)),
    "a byte of a local word": twins("uninitialized", "", "v.w = 4;", """char4 v; v.x = 1; v.y = 2; v.z = 3; $
        ((char4*)out)[t] = v; // here""", at=("v", 0)),
    "a byte of a shared word": twins("uninitialized", "t != 6", "true", """__shared__ __align__(4) char s[64];
        if ($) s[t] = 1;
        __syncthreads();
        if (t < 16) out[t] = ((int*)s)[t]; // here""", threads=((0, 1),), at=("s", 6)),
    "the set bytes of a word": twins("uninitialized", "24", "8", """__shared__ int s[64], copy[64];
        ((short*)s)[2 * t] = t;
        copy[t] = s[t];
        out[t] = __shfl_xor_sync(0xffffffff, copy[t], 1) >> $ & 0xff; // here"""),
    "a word of padding through a cast": twins("uninitialized", "", "p.a = 1;", """Wide p; $ p.b = 2;
        ((Wide*)out)[t] = p; // here""", before="struct Wide { int a; double b; };", block=16),
    "shared padding through a cast": twins("uninitialized", "", "s[t].a = 1;", """__shared__ Wide s[16]; $ s[t].b = 2;
        ((Wide*)out)[t] = s[t]; // here""", before="struct Wide { int a; double b; };", block=16),
    "a large struct through a cast": twins("uninitialized", "", "p.a = 1;", """Large p; $
        for (int k = 0; k < 30; ++k) p.b[k] = k;
        ((Large*)out)[t] = p; // here""", before="struct Large { char a; double b[30]; };", block=1),
    "a missing return": twins("uninitialized", "", "return 0;", "out[t] = half_of(t); // here",
        before="__device__ __noinline__ int half_of(int v) { if (v % 2 == 0) return v / 2; $ }", threads=((0, 1),)),
}

TOGETHER = {
    "even and odd threads at two barriers": twins("divergent-barrier", "t", "blockIdx.x", """
        if ($ % 2 == 0) __syncthreads(); // here
        out[i] = 1;
        __syncthreads();""", grid=2, block=32, threads=((0, 0), (0, 1))),
    "a barrier in each branch": twins("divergent-barrier", "t", "blockIdx.x", """
        if ($ % 2) { out[i] = 1; __syncthreads(); }
        else { out[i] = 2; __syncthreads(); }""", grid=2, block=32, says="another"),
    "under a tail guard, not after a return": twins("divergent-barrier", "if (t < n)", "if (t >= n) return;", """
        $ {
          out[t] = 1;
          __syncthreads(); // here
          out[t] += 1;
        }""", threads=((0, 0), (0, 50))),
    "a return inside a loop": twins("divergent-barrier", "continue", "return", """
        for (int k = 0; k < 4; ++k) {
          if (t >= 64 - 8 * k) $;
          __syncthreads(); // here
          out[t] += 1;
        }"""),
    "different trip counts": twins("divergent-barrier", "t", "0", """
        for (int k = $; k < 100; k += 64) {
          __syncthreads(); // here
        }
        out[t] = 1;""", threads=((0, 0), (0, 36))),
    "a barrier in a function": twins("divergent-barrier", "t", "0", "if ($ < n) wait(); out[t] = 1;",
        before="__device__ __noinline__ void wait() {\n __syncthreads(); // here\n}"),
    "a return from a function": twins("divergent-barrier", "t", "0", "wait($); out[t] = 1;",
        before="__device__ void wait(int v) { if (v > 9) return;\n __syncthreads(); // here\n}"),
    "a kernel that only calls a function": twins("divergent-barrier", "if (t < n)", "if (t >= n) return;",
        "body(t, n, out);", before="""__device__ void body(int t, int n, int* out) {
          $ {
            __syncthreads(); // here
            out[t] = 1;
          }
        }""", threads=((0, 0), (0, 50))),
    "a kernel that only inlines a function": twins("divergent-barrier", "if (t < n)", "if (t >= n) return;",
        "body(t, n, out);", before="""__device__ __forceinline__ void body(int t, int n, int* out) {
          $ {
            __syncthreads(); // here
            out[t] = 1;
          }
        }""", threads=((0, 0), (0, 50))),
    "11 columns": twins("shuffle", "", "if (t + d < 11)", f"""int v = -in[t];
        for (int d = 8; d; d /= 2) {{ int o = __shfl_down_sync({FULL}, v, d); $ v = max(v, o); }} // other
        if (t == 0) out[0] = v; // here""", block=11, says="lane"),
    "each row's own mask": twins("shuffle", "0", "8 * threadIdx.y", """
        out[threadIdx.y * 8 + t] = __shfl_xor_sync(0xffu << $, t, 1, 8); // here""", block=(8, 4), threads=((0, 8),)),
    "a source that has exited": twins("shuffle", "if (i >= 100) return;", "", f"""$
        int v = __shfl_sync({FULL}, in[i], t + 1); // other
        if (i < 100) out[i] = v; // here""", grid=4, block=32, size=128, threads=((3, 3),), says="lane 4"),
    "a shuffle under a guard": twins("shuffle", "if (t < n)", "", f"""int v = 0;
        $ v = __shfl_sync({FULL}, t, 0); // here
        __syncthreads();
        out[t] = v;""", threads=((0, 32), (0, 50))),
    "a source outside the mask": twins("shuffle", "16", "8", """
        out[t] = __shfl_xor_sync(t < 16 ? 0xffff : 0xffff0000, t, $); // here""", block=32, says="lane 16"),
    "a width of 12": twins("shuffle", "12", "16", f"out[t] = __shfl_sync({FULL}, t, 0, $); // here", says="width 12"),
    "a vote that leaves out its caller": twins("shuffle", "1", FULL, "out[t] = __ballot_sync($, t & 1); // here"),
    "an endless loop": twins("step-limit", "2", "1", """
        for (unsigned k = 0; k != t; k += $) {} // here""", threads=((0, 1),)),
    "endless recursion": twins("step-limit", "!= -7", "> 0", "out[t] = depth(t % 4 * 2);",
        before="__device__ int depth(int v) { return v $ ? depth(v - 2) + 1 : 0; } // here"),
    "a failed assert": twins("assert", "n", "64", "assert(t < $); // here", threads=((0, 50),), says="t < n"),
    "a trap": twins("assert", "n", "64", "if (t == $) __trap(); // here", threads=((0, 50),)),
}
# fmt: on

ALL = [
    pytest.param(pair, id=f"{pair.kind}: {name}")
    for table in (RACES, BOUNDS, UNDEFINED, TOGETHER)
    for name, pair in table.items()
]


def findings_of(kernel, size=64):
    return kernel.simulate(args=arguments(size), strict=False, max_steps=20_000).findings


@pytest.mark.parametrize("pair", ALL)
def test_the_fault_is_found(pair):
    kernel = pair.kernel(pair.wrong)
    findings = findings_of(kernel, pair.size)
    assert {finding.kind for finding in findings} == {pair.kind}, findings
    first = findings[0]
    for mark, line in (("// here", first.line), ("// other", first.other_line)):
        if mark in kernel.source:
            assert line == line_with(mark, kernel.source), first
    assert {name: getattr(first, name) for name in pair.names} == pair.names, first
    assert pair.says in first.message
    assert first.message.startswith("Thread ")
    assert findings_of(kernel, pair.size) == findings


@pytest.mark.parametrize("pair", ALL)
def test_its_twin_is_clean(pair):
    assert findings_of(pair.kernel(pair.right), pair.size) == []


def test_a_fault_in_a_project_header_names_the_line_that_calls_it(tmp_path):
    (tmp_path / "next.cuh").write_text("\n" * 40 + "__device__ int next(const int* p, int k) { return p[k + 1]; }\n")
    kernel = pasted("out[t] = next(in, t); // here", before='#include "next.cuh"', include_dirs=[tmp_path])
    assert [(f.kind, f.line) for f in findings_of(kernel)] == [("out-of-bounds", line_with("// here", kernel.source))]


@pytest.mark.parametrize("storage", ["Pair p;", "__shared__ Pair all[8]; Pair& p = all[threadIdx.x];"])
@pytest.mark.parametrize(("setting", "kinds"), [("p.key = 1;", []), ("", ["uninitialized"])])
def test_padding_may_be_copied_out_but_an_unset_member_may_not(storage, setting, kinds):
    source = f"""struct Pair {{ int key; double value; }};
    __global__ void fill(Pair* out) {{ {storage} {setting} p.value = 2; out[threadIdx.x] = p; }}"""
    out = np.zeros(8, np.dtype([("key", "i4"), ("value", "f8")], align=True))
    assert [f.kind for f in kv.from_cuda(source, grid=1, block=8).simulate(out, strict=False).findings] == kinds


def test_one_value_stored_by_all_may_be_read_back_much_later():
    body = """__shared__ int s[5000]; s[0] = 7;
        for (int k = 0; k < 70; ++k) s[1 + k * 64 + t] = k;
        out[t] = s[0];"""
    assert pasted(body).simulate(args=arguments()).findings == []


TILES = """__shared__ int a[64], b[64];
    int total = 0;
    for (int k = 0; k < 3; ++k) {{
      if (t < 32) a[t] = in[t];
      else a[t] = k;
      b[t] = in[t] + k;
      {first}
      total += a[63 - t] * b[t ^ 1];
      total += a[t ^ 32] * b[t ^ 33];
      {second}
    }}
    out[t] = total;"""

ONE_FAULT = {
    "the first barrier": (TILES.format(first="", second=SYNC), ["race"]),
    "the second barrier": (TILES.format(first=SYNC, second=""), ["race"]),
    "both barriers": (TILES.format(first="", second=""), ["race", "race"]),
    "a read before the first write": ("__shared__ int s[64];\n out[t] = s[63 - t];\n s[t] = t;", ["race"]),
    "a lost update on two lines": ("int v = out[0];\n out[0] = v + t;", ["race"]),
    "a divergent barrier": (
        "__shared__ int s[64]; s[t] = t;\n if (t < n) __syncthreads();\n out[t] = s[63 - t];",
        ["divergent-barrier"],
    ),
    "one unset array": ("int a[2];\n out[t] = a[0];\n out[t] += a[1];", ["uninitialized"]),
    "an index from past the end": ("int k = in[t + 2];\n out[k % 64] = t / k;", ["out-of-bounds"]),
    "an unset index": ("int k[2];\n out[k[1]] = t;", ["uninitialized"]),
    "one guard for two arrays": ("out[t + 1] = in[t + 1];\n out[t + 1] += 1;", ["out-of-bounds"] * 2),
}


@pytest.mark.parametrize("name", ONE_FAULT)
def test_what_only_follows_from_a_fault_is_left_out(name):
    body, kinds = ONE_FAULT[name]
    assert [finding.kind for finding in findings_of(pasted(body))] == kinds


@pytest.mark.parametrize(
    ("body", "grid", "advice"),
    [
        ("out[0] += t;", 1, "use an atomic"),
        ("if (t == 0) out[0]++;", 2, "use an atomic"),
        ("int v = out[0];\n out[0] = v + 1;", 1, "use an atomic"),
        ("__shared__ int s[64]; s[t] = t; __syncthreads(); if (t) s[t] += s[t - 1];", 1, "__syncthreads()"),
        ("__shared__ int s[64]; s[63 - t] = t; s[t] += 1;", 1, "__syncthreads()"),
        ("out[blockIdx.x * 64 + threadIdx.y] = t;", 1, "same index"),
        ("out[t] = i;", 2, "same index"),
        ("out[i] = out[127 - i];", 2, "second array"),
        ("out[i] = out[(i + 1) % 128] + t;", 2, "second array"),
        ("__shared__ int s; for (int k = 0; k < 2; ++k) { s = k;\n out[t] += s; }", 1, "same index"),
    ],
)
def test_the_advice_for_a_race_fits_its_cause(body, grid, advice):
    (finding,) = findings_of(pasted(body, grid), 128)
    assert advice in finding.message
    assert ("atomic" in finding.message) == ("atomic" in advice)


def test_strict_raises_and_leaves_the_arrays_alone():
    kernel = pasted("out[t + 1] = 7;")
    given = arguments()
    with pytest.raises(kv.KernelFault, match=r"(?s)out\[64\].*4 \| out\[t \+ 1\] = 7;"):
        kernel.simulate(args=given)
    assert not given["out"].any()
    kernel.simulate(args=given, strict=False)
    np.testing.assert_array_equal(given["out"], [0] + [7] * 63)


def test_one_array_passed_twice_races_with_itself():
    kernel = pasted("out[t] = in[63 - t];")
    given = arguments()
    assert kernel.simulate(args=given).findings == []
    assert [f.kind for f in kernel.simulate(args={**given, "out": given["in"]}, strict=False).findings] == ["race"]


def test_optimized_code_is_checked_for_bounds_but_not_races():
    kernel = pasted("flag[0] = t; out[t + 1] = 7;")
    assert [f.kind for f in kernel.simulate(args=arguments(), optimize=True, strict=False).findings] == [
        "out-of-bounds"
    ]


@pytest.mark.parametrize(("guard", "kinds"), [("if (t < 16)", ["divergent-barrier"]), ("if (t >= 16) return;", [])])
def test_a_kernel_on_one_line_has_its_barrier_checked(guard, kinds):
    source = f"__global__ void f(int* y) {{ int t = threadIdx.x; {guard} {{ __syncthreads(); y[t] = 1; }} }}"
    trace = kv.from_cuda(source, grid=1, block=32).simulate(np.zeros(32, "int32"), strict=False)
    assert [finding.kind for finding in trace.findings] == kinds

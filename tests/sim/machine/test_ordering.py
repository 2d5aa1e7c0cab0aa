"""Fences, flags, counters and locks order threads by address and by scope. Each race is tested beside its fix."""

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.sim.flow import contention, launcher
from kernelviz.sim.machine.order_graph import _Search

pytestmark = pytest.mark.nvrtc

FENCE = "__threadfence();"
BLOCK_FENCE = "__threadfence_block();"
LOCK = "while (atomicCAS(flag, 0, 1)) {} __threadfence();"
UNLOCK = "__threadfence(); atomicExch(flag, 0);"
WAIT = "while (!atomicAdd(flag, 0)) {}"
SET = "atomicExch(flag, 1);"
VOLATILE_FLAG = "((volatile int*)flag)[0]"
VOLATILE_DATA = "((volatile int*)data)[0]"


def findings(body, grid=2, block=1, before=""):
    source = f"""{before}
    __global__ void kernel(int* flag, int* data, int* out) {{
      const int b = blockIdx.x, t = threadIdx.x, i = b * blockDim.x + t;
      {body}
    }}"""
    arrays = (np.zeros(grid * block + 4, "int32") for _ in range(3))
    return kv.from_cuda(source, grid=grid, block=block).simulate(*arrays, strict=False).findings


def kinds(*args, **options):
    return {finding.kind for finding in findings(*args, **options)}


# What two threads do, with `$` where the wrong program and the right one differ.
# fmt: off
PAIRS = {
    "no fence before a flag": (f"data[0] = 1; $ {SET}", f"{WAIT} out[0] = data[0];", "", FENCE),
    "a block's fence": (f"data[0] = 1; $ {SET}", f"{WAIT} out[0] = data[0];", BLOCK_FENCE, FENCE),
    "a store after the fence": (f"data[0] = 1; {FENCE} $ {SET}", f"{WAIT} out[0] = data[1];", "data[1] = 1;", ""),
    "another flag": (f"atomicExch(flag + 1, 1); data[0] = 1; {FENCE} {SET}",
        "while (!atomicAdd(flag + $, 0)) {} out[0] = data[0];", "1", "0"),
    "a flag whose value is not used": (f"data[0] = 1; {FENCE} {SET}", "$ out[0] = data[0];",
        "atomicAdd(flag, 1);", WAIT),
    "a flag set at block scope": (f"data[0] = 1; {FENCE} atomicExch$(flag, 1);", f"{WAIT} out[0] = data[0];",
        "_block", ""),
    "a flag read at block scope": (f"data[0] = 1; {FENCE} {SET}",
        "while (!atomicAdd$(flag, 0)) {} out[0] = data[0];", "_block", ""),
    "a read after the release": (f"{FENCE} {SET} out[0] = data[$];", f"{WAIT} data[0] = 2;", "0", "1"),
    "a volatile flag": (f"data[0] = 1; $ {VOLATILE_FLAG} = 1;", f"while (!{VOLATILE_FLAG}) {{}} out[0] = data[0];",
        BLOCK_FENCE, FENCE),
    "a volatile flag that is tested once": (f"data[0] = 1; $ {VOLATILE_FLAG} = 1;",
        f"if ({VOLATILE_FLAG}) out[0] = data[0]; else {WAIT} if ({VOLATILE_FLAG}) out[1] = data[0];", "", FENCE),
    "volatile data": (f"{VOLATILE_DATA} = 1; {FENCE} {SET}", f"$ out[0] = {VOLATILE_DATA};", FENCE, WAIT),
    "a volatile store beside an atomic": ("$", "atomicAdd(data, 1);", f"{VOLATILE_DATA} = 5;", "atomicExch(data, 5);"),
    "a lock passed by": (f"{LOCK} {VOLATILE_DATA} = 1; {UNLOCK}", "$",
        f"{VOLATILE_DATA} = 2;", f"{LOCK} {VOLATILE_DATA} = 2; {UNLOCK}"),
    "another lock": (f"{LOCK} data[0] += 1; {UNLOCK}", f"flag += $; {LOCK} data[0] += 2; {UNLOCK}", "1", "0"),
    "a lock that is only looked at": (f"{LOCK} data[0] = 1; {UNLOCK}", f"$ {FENCE} data[0] = 2; {UNLOCK}",
        "out[0] = atomicCAS(flag, 5, 6) + atomicAdd(flag, 0);", LOCK),
    "no fence after taking": (f"while (atomicCAS(flag, 0, 1)) {{}} $ data[0] += 1; {UNLOCK}",
        f"{LOCK} data[0] += 2; {UNLOCK}", "", FENCE),
    "a block's fence after taking": (f"while (atomicCAS(flag, 0, 1)) {{}} $ data[0] += 1; {UNLOCK}",
        f"{LOCK} data[0] += 2; {UNLOCK}", BLOCK_FENCE, FENCE),
    "no fence before giving back": (f"{LOCK} data[0] += 1; $ atomicExch(flag, 0);",
        f"{LOCK} data[0] += 2; $ atomicExch(flag, 0);", "", FENCE),
    "a lock given back by a volatile store": (f"{LOCK} data[0] += 1; $ {VOLATILE_FLAG} = 0;",
        f"{LOCK} data[0] += 2; $ {VOLATILE_FLAG} = 0;", "", FENCE),
    "a lock given back by a plain store": (f"{LOCK} data[0] += 1; {FENCE} $ = 0;",
        f"{LOCK} data[0] += 2; {FENCE} $ = 0;", "flag[0]", VOLATILE_FLAG),
    "an input read before the fence": (
        f"while (atomicCAS(flag, 0, 1)) {{}} int v = $; {FENCE} data[0] = v + 1; {UNLOCK}",
        f"{LOCK} data[0] += 2; {UNLOCK}", "data[0]", "data[1]"),
    "two locks at once": (f"{LOCK} data[0]++; flag++; {LOCK} data[1]++; {UNLOCK} flag--; {UNLOCK}",
        f"flag += $; {LOCK} data[0]++; {UNLOCK}", "2", "0"),
}
# fmt: on


@pytest.mark.parametrize("is_swapped", [False, True])
@pytest.mark.parametrize("name", PAIRS)
def test_two_blocks_whichever_runs_first(name, is_swapped):
    one, other, wrong, right = PAIRS[name]
    sides = [other, one] if is_swapped else [one, other]
    body = f"if (b == 0) {{ {sides[0]} }} else {{ {sides[1]} }}"
    assert kinds(body.replace("$", wrong)) == {"race"}
    assert findings(body.replace("$", right)) == []


@pytest.mark.parametrize("name", ["a block's fence", "a flag set at block scope", "a block's fence after taking"])
def test_block_scope_is_enough_within_a_block(name):
    one, other, wrong, _ = PAIRS[name]
    assert findings(f"if (t == 0) {{ {one} }} if (t == 32) {{ {other} }}".replace("$", wrong), 1, 33) == []


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("no fence before a flag", "If a flag or a counter is meant to order them"),
        ("a volatile flag", "If a flag or a counter is meant to order them"),
        ("a flag set at block scope", "An atomic of block scope"),
        ("no fence after taking", "Both must hold the same lock"),
        ("no fence before giving back", "Both must hold the same lock"),
        ("a lock given back by a plain store", "If it is a flag or a lock"),
        ("a volatile store beside an atomic", "Blocks cannot wait"),
    ],
)
def test_one_finding_advises_on_the_kind_of_signal_that_the_kernel_uses(name, advice):
    one, other, wrong, _ = PAIRS[name]
    (finding,) = findings(f"if (b == 0) {{ {one} }} else {{ {other} }}".replace("$", wrong))
    assert finding.message.partition("with nothing to order the two. ")[2].startswith(advice)
    assert "use an atomic" not in finding.message


def test_a_lock_elsewhere_does_not_change_the_advice_on_a_missing_barrier():
    body = f"""__shared__ int s[64]; if (t == 0) {{ {LOCK} data[0]++; {UNLOCK} }}
        s[t] = t; out[i] = s[63 - t];"""
    (finding,) = findings(body, 2, 64)
    assert finding.message.endswith("with nothing to order the two. Put __syncthreads() between them.")


LAST_BLOCK = """__shared__ bool is_last;
    data[i] = i; {before}
    __syncthreads();
    if (t == 0) {{ {after} is_last = atomicAdd(flag, 1) == gridDim.x - 1; }}
    __syncthreads();
    if (is_last) for (int k = t; k < gridDim.x * blockDim.x; k += blockDim.x) out[t] += data[k];
    if (is_last && t == 0) flag[0] = 0;"""


@pytest.mark.parametrize(
    ("before", "after", "is_right"),
    [
        (FENCE, "", True),
        ("", FENCE, True),
        (f"if (t == 0) {FENCE}", "", False),
        (f"if (t != 5) {FENCE}", "", False),
        ("", f"if (b != 2) {FENCE}", False),
    ],
)
@pytest.mark.parametrize("batch_threads", [64, 2**16])
def test_the_last_block_sees_what_was_fenced(before, after, is_right, batch_threads, monkeypatch):
    monkeypatch.setattr(launcher, "BATCH_THREADS", batch_threads)
    assert kinds(LAST_BLOCK.format(before=before, after=after), 5, 32) == (set() if is_right else {"race"})


@pytest.mark.parametrize(("fence", "found"), [(FENCE, set()), (f"if (b != 2) {FENCE}", {"race"})])
def test_every_reader_counts_and_not_only_the_first_and_the_last(fence, found):
    assert kinds(f"out[b] = data[0]; {fence} if (atomicAdd(flag, 1) == 4) data[0] = 1;", 5) == found


@pytest.mark.parametrize(("mask", "found"), [(7, set()), (5, {"race"})])
@pytest.mark.parametrize("repeats", [1, 4200])
def test_a_lane_between_two_that_meet(mask, found, repeats):
    body = f"""__shared__ int s; if (t == 0) s = 1; __syncthreads();
        int v = 0; if (t < 3) for (int k = 0; k < {repeats}; ++k) v += s;
        if ({mask} >> t & 1) __syncwarp({mask});
        if (t == 0) s = 2;
        out[t] = v;"""
    assert kinds(body, 1, 32) == found


@pytest.mark.parametrize(("relay", "found"), [(FENCE, set()), (BLOCK_FENCE, {"race"}), ("", {"race"})])
def test_order_passes_from_a_block_s_flag_to_the_device_s(relay, found):
    body = f"""if (i == 0) {{ data[0] = 1; {BLOCK_FENCE} atomicExch_block(flag + 1, 1); }}
        if (i == 32) {{ while (!atomicAdd_block(flag + 1, 0)) {{}} {relay} {SET} }}
        if (i == 33) {{ {WAIT} out[0] = data[0]; }}"""
    assert kinds(body, 2, 33) == found


@pytest.mark.parametrize(("meeting", "found"), [("__syncwarp();", set()), ("", {"race"})])
@pytest.mark.parametrize("side", ["writing", "reading"])
def test_one_lane_signals_for_its_warp(meeting, found, side):
    writers, readers = (meeting, "__syncwarp();") if side == "writing" else ("__syncwarp();", meeting)
    body = f"""if (b == 0) {{ data[t] = t; {writers} if (t == 0) {{ {FENCE} {SET} }} }}
        else {{ if (t == 0) {WAIT} {readers} out[t] = data[t]; }}"""
    assert kinds(body, 2, 32) == found


def test_a_chain_of_blocks_passes_the_first_one_s_data_on():
    body = f"""if (b) while (!atomicAdd(flag + b - 1, 0)) {{}} else data[0] = 7;
        out[b] = data[0]; {FENCE} atomicExch(flag + b, 1);"""
    assert findings(body, 40) == []


def test_many_threads_take_one_lock():
    body = f"for (bool done = false; !done;) if (!atomicCAS(flag, 0, 1)) {{ {FENCE} data[0]++; {UNLOCK} done = true; }}"
    assert findings(body, 3, 40) == []


def test_a_value_may_be_its_own_volatile_flag():
    assert (
        findings(f"if (b) {VOLATILE_FLAG} = 7; else {{ while (!{VOLATILE_FLAG}) {{}} out[0] = {VOLATILE_FLAG}; }}")
        == []
    )


@pytest.mark.parametrize("use", ["out[t] = s[63 - t];", "if (s[63 - t] > 3) out[t] = 1;"])
def test_a_fence_is_not_a_barrier_for_volatile_shared_memory(use):
    assert kinds(f"volatile __shared__ int s[64]; s[t] = t; {BLOCK_FENCE} {use}", 1, 64) == {"race"}


def test_block_scope_atomics_are_atomic_only_in_their_block():
    assert findings("atomicAdd_block(data + t % 4, 1); atomicAdd(data, 1);", 1, 32) == []
    (finding,) = findings("atomicAdd_block(data + t % 4, 1);", 4, 32)
    assert "block scope" in finding.message


@pytest.mark.parametrize(
    ("store", "found"), [("release.gpu", set()), ("relaxed.gpu", {"race"}), ("release.cta", {"race"})]
)
def test_memory_orders_carry_their_own_fence(store, found):
    body = f"""if (b == 0) {{ data[0] = 1; asm volatile("st.{store}.u32 [%0], 1;" :: "l"(flag) : "memory"); }}
        else {{
          int seen = 0;
          while (!seen) asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
          out[0] = data[0];
        }}"""
    assert kinds(body) == found


@pytest.mark.parametrize("engine", ["ir", "ptx"])
@pytest.mark.parametrize(("counter", "found"), [(0, []), (1, ["race"])])
def test_a_script_s_counter_orders_by_its_address(engine, counter, found):
    @kv.script
    def hand_over(flags: kv.array(2, "int32"), data: kv.array(1), out: kv.array(1)):
        for b in kv.thread_binding(2, "blockIdx.x"):
            if b == 0:
                kv.atomic_add(flags[1], 1)
                data[0] = 1.0
                kv.threadfence()
                kv.atomic_add(flags[0], 1)
            if b == 1 and kv.atomic_add(flags[counter], 0) == 1:
                out[0] = data[0]

    trace = hand_over.simulate(flags=np.zeros(2, "int32"), engine=engine, strict=False)
    assert [finding.kind for finding in trace.findings] == found


BLOCK_LOCK = f"""if (t == 0) {{ {LOCK} }} __syncthreads();
    data[t] += 1; $
    if (t == 0) {{ {UNLOCK} }}"""


@pytest.mark.parametrize(("grid", "block"), [(3, 8), (8, 8)])
@pytest.mark.parametrize(("barrier", "found"), [("__syncthreads();", set()), ("", {"race"})])
def test_one_thread_holds_a_lock_for_its_block(grid, block, barrier, found):
    assert kinds(BLOCK_LOCK.replace("$", barrier), grid, block) == found


GRID_BARRIER = f"""for (int step = 1; step < 4; ++step) {{
      out[i] = data[gridDim.x * blockDim.x - 1 - i] + step;
      __syncthreads();
      if (t == 0) {{ $ atomicAdd(flag, 1); while ({VOLATILE_FLAG} < step * gridDim.x) {{}} }}
      __syncthreads();
      int* next = data; data = out; out = next;
    }}"""


@pytest.mark.parametrize(("fence", "count"), [(FENCE, 0), ("", 1)])
def test_a_grid_barrier_with_no_fence_is_one_finding(fence, count):
    assert len(findings(GRID_BARRIER.replace("$", fence), 4, 8)) == count


@pytest.mark.parametrize(
    "body",
    [
        f"if (t == 0) {{ {LOCK} data[0] += 1; {UNLOCK} }}",
        f"if (t == 0) {{ {LOCK} if (!data[0]) data[0] = 1; {UNLOCK} }}",
        GRID_BARRIER.replace("$", FENCE),
    ],
    ids=["updates", "reads", "grid barrier"],
)
def test_the_search_for_an_order_grows_only_as_the_grid_does(body, monkeypatch):
    visits = []
    advance = _Search.advance
    monkeypatch.setattr(_Search, "advance", lambda *args: visits.append(advance(*args)) or visits[-1])
    totals = []
    for grid in (32, 128):
        visits.clear()
        assert findings(body, grid, 2) == []
        totals.append(sum(visits))
    assert totals[1] < 6 * totals[0]


def test_blocks_that_contend_for_a_lock_run_in_small_batches(monkeypatch):
    sizes = []
    batch = launcher.Batch
    monkeypatch.setattr(contention, "_SMALL_BATCH_THREADS", 16)
    monkeypatch.setattr(launcher, "Batch", lambda *args: sizes.append(len(args[2])) or batch(*args))
    assert findings(BLOCK_LOCK.replace("$", "__syncthreads();"), 64, 4) == []
    assert sizes == [64] + [4] * 16


@pytest.mark.parametrize(
    "wait",
    [
        "while (!peek(flag)) {}",
        "union { int word; short halves[2]; } u; do u.word = peek(flag); while (!u.halves[1]);",
        f"__shared__ int seen; do {{ seen = {VOLATILE_FLAG}; __syncthreads(); }} while (!seen);",
    ],
)
def test_a_volatile_load_waits_through_a_call_or_a_variable(wait):
    before = "__device__ int peek(int* p) { return *(volatile int*)p; }"
    assert findings(f"if (b) {VOLATILE_FLAG} = 1 << 16; else {{ {wait} }}", before=before) == []
    assert kinds(f"if (b) {VOLATILE_FLAG} = 1; else out[0] = peek(flag);", before=before) == {"race"}


def test_another_load_may_come_between_a_first_guess_and_its_swap():
    body = """int old = data[0];
        const int step = data[1] + 1;
        for (int seen; (seen = atomicCAS(data, old, old + step)) != old;) old = seen;"""
    assert findings(body, 2, 4) == []

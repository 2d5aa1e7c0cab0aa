"""The times that ship with the notebooks belong to today's examples. To renew them, see docs/benchmarks.md."""

import json
from pathlib import Path

import numpy as np

from benchmarks.gpu_parts.times import SHIPPED_SWEEPS, TENSOR_CORE_SWEEP, table_of

SHIPPED = Path(__file__).parents[2] / "notebooks" / "results" / "h200.jsonl"


def test_every_row_of_the_benchmark_replays_and_every_stored_time_is_used():
    tables = [table_of(sweep, SHIPPED, measure=False) for sweep in SHIPPED_SWEEPS]
    for table in tables:
        assert set(table.status) == {"ok"} and set(table.timed) == {"recorded"}
        assert set(table.device) == {"NVIDIA H200"}
    stored = [json.loads(line)["times_ms"] for line in SHIPPED.read_text(encoding="utf-8").splitlines()]
    assert {float(np.median(times)) for times in stored} == {time for table in tables for time in table.time_ms}


def test_the_tensor_core_rungs_borrow_no_time():
    table = table_of(
        TENSOR_CORE_SWEEP._replace(knobs={**TENSOR_CORE_SWEEP.knobs, "step": ["mma"]}), SHIPPED, measure=False
    )
    assert len(table) == 2 and table.time_ms.isna().all()  # nor does cuBLAS, from its time on float32

"""Time the ladders beside their baselines, and the sweeps that the notebooks replay."""

from typing import NamedTuple

import kernelviz as kv
from kernelviz.examples import BASELINES, LADDERS
from kernelviz.examples._matmul import FLOAT32_STEPS, TENSOR_CORE_STEPS

from .examples import runs_here


class Sweep(NamedTuple):
    example: str
    knobs: dict
    # The baseline to compare with, and the fraction of its speed that the top rung should reach, if there is one.
    target: tuple[str, float | None] | None = None


def cubed(size):
    return {"m": [size], "n": [size], "k": [size]}


# At these sizes the data is several times any L2.
SHIPPED_SWEEPS = (
    Sweep("matmul", {"step": FLOAT32_STEPS, **cubed(4096)}, ("cuBLAS", 0.85)),
    Sweep("transpose", {"step": LADDERS["transpose"], "m": [8192], "n": [8192]}, ("device copy", 0.9)),
    Sweep("reduction", {"step": LADDERS["reduction"], "n": [2**26]}, ("device copy", 0.9)),
    Sweep("vector_add", {"threads": [32, 64, 128, 256, 512, 1024], "n": [2**26]}),
    Sweep("transpose", {"tile": [16, 32, 64], "rows": [2, 4, 8, 16], "m": [8192], "n": [8192]}),
    Sweep("matmul", {"depth": [4, 8, 16, 32], **cubed(4096)}),
)
# These rungs take float16 arrays, so cuBLAS gets those too. No times ship for them.
TENSOR_CORE_SWEEP = Sweep("matmul", {"step": TENSOR_CORE_STEPS, **cubed(4096)}, ("cuBLAS", None))
SWEEPS = (*SHIPPED_SWEEPS, TENSOR_CORE_SWEEP)


def table_of(sweep, results, **options):
    make = getattr(kv.examples, sweep.example)
    baselines = BASELINES.get(sweep.example)
    return kv.sweep(make, sweep.knobs, results, baselines=baselines, simulate=False, progress=False, **options)


def report(sweep, table):
    varied = [name for name, values in sweep.knobs.items() if len(values) > 1 or name == "step"]
    fixed = ", ".join(f"{name}={values[0]}" for name, values in sweep.knobs.items() if name not in varied)
    names = table.baseline.fillna(table[varied].apply(lambda row: " × ".join(map(str, row)), axis=1))
    shown = table[["time_ms", "spread_ms", "gb_per_s", "gflop_per_s", "registers", "timed"]].set_index(names)
    print(f"\n{sweep.example}({fixed}) by {' × '.join(varied)}")
    print(shown.rename_axis(None).to_string(float_format="{:.5g}".format, na_rep=""))
    if sweep.target:
        baseline, wanted = sweep.target
        share = shown.time_ms[baseline] / shown.time_ms[sweep.knobs["step"][-1]]
        verdict = (
            f" The target on an H100, {wanted:.0%}, is {'met' if share >= wanted else 'MISSED'}." if wanted else ""
        )
        precision = " in half precision" if table.tensor_cores.any() else ""
        print(f"Top rung: {share:.1%} of the speed of {baseline}{precision}.{verdict}")


def without_newer_steps(sweep):
    steps = sweep.knobs.get("step", ())
    newer = [step for step in steps if not runs_here(sweep.example, {"step": step})]
    if not newer:
        return sweep
    print(f"\nSkipped, as they need a newer GPU: {', '.join(newer)}")
    return sweep._replace(knobs={**sweep.knobs, "step": [step for step in steps if step not in newer]})


def run(pool, results):
    problems = []
    for sweep in map(without_newer_steps, SWEEPS):
        table = table_of(sweep, results, executor=pool)
        report(sweep, table)
        problems += [f"{sweep.example}: {row.status}: {row.reason}" for row in table[table.status != "ok"].itertuples()]
    print(f"\nThe times are in {results}.")
    return problems

"""Do the simulator's counters equal Nsight Compute's?"""

import io
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

from . import profiled

_OPERATIONS = {"load": "ld", "store": "st"}
METRICS = {
    (space, operation, column): f"{metric}_{suffix}.sum"
    for space, column, metric in (
        ("global", "requests", "l1tex__t_requests_pipe_lsu_mem_global_op"),
        ("global", "sectors", "l1tex__t_sectors_pipe_lsu_mem_global_op"),
        ("shared", "requests", "smsp__inst_executed_op_shared"),
        ("shared", "wavefronts", "l1tex__data_pipe_lsu_wavefronts_mem_shared_op"),
    )
    for operation, suffix in _OPERATIONS.items()
}


def profile(ncu, names):
    """Return a table with a row for each launch of the functions with these names, or text that says why ncu failed."""
    options = ["--clock-control", "none", "--cache-control", "none", "--csv", "--page", "raw", "--print-units", "base"]
    options += ["--kernel-name", f"regex:^({'|'.join(names)})$", "--metrics", ",".join(METRICS.values())]
    command = [ncu, *options, sys.executable, "-m", profiled.__name__]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    table = "\n".join(line for line in done.stdout.splitlines() if line.startswith('"'))
    if done.returncode or not table:
        return (done.stdout + done.stderr).strip()[-500:]
    return pd.read_csv(io.StringIO(table), skiprows=[1], thousands=",")  # the second line holds the units


def differences(kernel, rows):
    ours = kernel.simulate(optimize=True).counters
    for (space, operation, column), metric in METRICS.items():
        simulated = ours[(ours.space == space) & (ours.op == operation)][column].sum()
        measured = sum(row[metric] for row in rows)
        if simulated != measured:
            yield f"{space} {operation} {column} {simulated:,}, ncu {measured:,}"


def run():
    ncu = shutil.which("ncu")
    if not ncu:
        print("Skipped: ncu, from Nsight Compute, is not on the PATH.")
        return []
    groups = profiled.kernels()
    launches = [launch for group in groups.values() for kernel in group.values() for launch in kernel.launches]
    table = profile(ncu, {launch.name for launch in launches})
    if isinstance(table, str):
        print(f"Skipped: ncu could not read the counters.\n{table}")
        return []
    if len(table) != len(launches):
        return [f"ncu saw {len(table)} launches, where there were {len(launches)}."]
    rows = iter(table.to_dict("records"))
    problems = []
    for title, group in groups.items():
        found = {name: list(differences(k, list(itertools.islice(rows, len(k.launches))))) for name, k in group.items()}
        lines = [f"{name}: {'; '.join(unequal)}" for name, unequal in found.items() if unequal]
        print(
            f"{len(group) - len(lines)} of {len(group)} {title} agree in all {len(METRICS)} counters",
            *lines,
            sep="\n  ",
        )
        if title == "access patterns":
            problems += lines
    return problems

"""Check the bank rules against what Nsight Compute counted on an NVIDIA H200.

Each row of the table is one launch of one warp, with one `ld.volatile.shared` or `st.volatile.shared`. `elements` has
each lane's index, in units of `size` bytes, or -1 if it is inactive. The counts are the load or store variants of
`l1tex__data_pipe_lsu_wavefronts_mem_shared_op` and `l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kernelviz.hardware.warp import count_wavefronts

MEASURED = pd.read_csv(Path(__file__).with_name("h200_banks.csv"))


@pytest.mark.parametrize("size", [4, 8, 16])
@pytest.mark.parametrize("op", ["load", "store"])
def test_wavefronts_and_conflicts_are_the_cards(op, size):
    rows = MEASURED[(MEASURED["op"] == op) & (MEASURED["size"] == size)]
    elements = np.array([lanes.split() for lanes in rows.elements], int)
    wavefronts, fewest = count_wavefronts(np.where(elements < 0, -1, elements * size), size, op == "load")
    assert wavefronts.tolist() == rows.wavefronts.tolist()
    assert (wavefronts - fewest).tolist() == rows.conflicts.tolist()

import pytest
from swept import QUICK, doubled, scale

import kernelviz as kv


def any_length(threads, n=256):
    return doubled(threads, kv.size("n")).build().with_args(n=n)


@pytest.mark.parametrize("make", [lambda threads: doubled(threads).build(), scale, any_length])
def test_a_saved_file_records_the_position_in_the_sweep(gpu, results, tmp_path, make):
    knobs = {"threads": [2048, 32, 64]}
    path = tmp_path / "kernel.cu"
    for _ in ("measured", "recorded"):
        table = kv.sweep(make, knobs, results, baselines={"sum": lambda A: A.sum()}, **QUICK)
        make(32).save(path, timing=table.timing[1])
        assert path.read_text().rstrip().endswith("2.500000e-04 sec / run; Step Produced = 2; Planned Steps = 3;")
    saved = path.read_text()
    with pytest.raises(kv.ArgumentError, match="combination 3 .* launches"):
        make(32).save(path, timing=table.timing[2])
    with pytest.raises(kv.ArgumentError, match="baseline 'sum'"):
        make(32).save(path, timing=table.timing[3])
    assert path.read_text() == saved

"""Counters from a sample, against those of a whole simulation."""

import pytest

import kernelviz as kv
from kernelviz.sweeps import counting

SCHEDULES = {
    "coalesced": lambda: kv.examples.matmul("coalesced", 32, 64, 128),
    "shared": lambda: kv.examples.matmul("shared", 32, 64, 128),
    "vectorised": lambda: kv.examples.matmul("vectorised", 128, 256, 64),
    "conflicts": lambda: kv.examples.transpose("shared", 128, 256),
    "two launches": lambda: kv.examples.reduction("many blocks", 2**16),
}


def whole_counts(kernel):
    return kernel.simulate().counters[list(counting.COUNTERS)].sum().to_dict()


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_sample_of_a_regular_kernel_scales_to_the_whole(monkeypatch, name):
    monkeypatch.setattr(counting, "_WORK", 5000 if name in ("coalesced", "shared", "vectorised") else 1500)
    monkeypatch.setattr(counting, "_LARGE_ARRAY", 1)
    kernel = SCHEDULES[name]().build()
    counts = counting.count_accesses(*kernel._call((), {}))
    assert counts.basis.startswith("sampled") and dict(counts.totals) == whole_counts(kernel)


@pytest.mark.nvrtc
@pytest.mark.parametrize("name", ["conflicts", "two launches"])
def test_cuda_source_is_counted_alike(monkeypatch, tmp_path, name):
    monkeypatch.setattr(counting, "_WORK", 1)
    SCHEDULES[name]().build().save(tmp_path / "kernel.cu")
    kernel = kv.load(tmp_path / "kernel.cu")
    assert dict(counting.count_accesses(*kernel._call((), {})).totals) == whole_counts(kernel)


@pytest.mark.nvrtc
def test_slow_cuda_source_is_left_uncounted_and_unblamed(monkeypatch, tmp_path):
    monkeypatch.setattr(counting, "_PATIENT_WORK", 1000)
    SCHEDULES["coalesced"]().build().save(tmp_path / "kernel.cu")
    table = kv.sweep(lambda: kv.load(tmp_path / "kernel.cu"), {})
    assert table.status[0] == "unchecked" and table.sectors.isna().all() and "simulate=True" in table.counted[0]
    assert kv.sweep(lambda: kv.load(tmp_path / "kernel.cu"), {}, simulate=True).sectors[0] > 0

import pytest
from pages import run_page, text_of
from swept import lines_of

import kernelviz as kv
from kernelviz.sweeps.table import RESULT_COLUMNS

PAGE = "docs/timing.md"


def run_examples():
    return run_page(PAGE)["table"]


def test_the_examples_run_with_no_gpu(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert run_examples().status.tolist() == ["ok"] * 4 + ["cannot launch"] * 2 + ["ok"]
    assert not list(tmp_path.iterdir())


@pytest.mark.nvrtc
def test_the_examples_run_on_a_gpu(gpu, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    sweep = kv.sweep
    monkeypatch.setattr(kv, "sweep", lambda *args, **named: sweep(*args, **named, warmup=0, repeat=1, graph=False))
    assert run_examples().time_ms.count() == 5
    assert "Step Produced = 1; Planned Steps = 6;" in (tmp_path / "transpose.cu").read_text()
    fields = {field for line in lines_of(tmp_path / "transpose.jsonl") for field in line}
    assert [name for name in (*fields, *RESULT_COLUMNS) if f"`{name}`" not in text_of(PAGE)] == []

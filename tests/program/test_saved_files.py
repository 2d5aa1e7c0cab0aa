"""`save` and `load`, with and without NVRTC."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.cuda.compile import nvrtc

pytestmark = pytest.mark.nvrtc
FILES = Path(__file__).parents[1] / "support" / "files"
X = np.arange(1000, dtype=np.float32)
FILL = """__global__ void fill(int* y, int n) {
  // [thread_extent] blockIdx.x = 2
  // [thread_extent] threadIdx.x = 4
  y[blockIdx.x * blockDim.x + threadIdx.x] = n;
}"""


def doubling(name="A", out="B"):
    A = kv.placeholder(100, name=name)
    schedule = kv.Schedule(kv.compute(100, lambda i: A[i] * 2, name=out)).split("i", 32)
    return schedule.bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x").build(device="T4")


def gather_then_sum():
    A, P = kv.placeholder((6, 4), name="A"), kv.placeholder(5, "int32", name="P")
    rows = kv.compute((5, 4), lambda i, j: A[P[i], j], name="rows")
    k = kv.reduce_axis(4)
    return kv.Schedule(kv.compute(5, lambda i: kv.sum(rows[i, k], axis=k), name="out")).bind("i", "threadIdx.x").build()


def unbound():
    A = kv.placeholder(4, "bfloat16", name="A")
    return kv.Schedule(kv.compute(4, lambda i: A[i] > 0, name="B")).build()


def sample():
    kernel = kv.load(FILES / "sample.cu", name="twice<float, 256>", grid=lambda n: -(-n // 256), block=256)
    return kernel.with_args(n=1000)


KERNELS = {
    "one launch": (doubling, ()),
    "several": (gather_then_sum, ()),
    "unbound": (unbound, ()),
    "odd names": (lambda: doubling("max", "layer.1 é"), ()),
    "antares": (lambda: kv.load(FILES / "antares.cu"), ()),
    "antares part": (lambda: kv.load(FILES / "antares.cu", name="finish"), ()),
    "headers": (sample, (X, X * 0)),
    "options": (
        lambda: kv.from_cuda(FILL.replace("= n", "= N"), grid=1, shared_bytes=60000, device="T4", defines={"N": 3}),
        (np.zeros(8, np.int32), 0),
    ),
}


@pytest.fixture
def without_nvrtc(monkeypatch):
    return lambda: monkeypatch.setattr(nvrtc, "_library", lambda: None)


@pytest.mark.parametrize("case", KERNELS)
def test_a_saved_file_loads_to_the_same_kernel(tmp_path, case):
    make, arguments = KERNELS[case]
    kernel = make()
    first, second = tmp_path / "first.cu", tmp_path / "second.cu"
    kernel.save(first)
    loaded = kv.load(first)
    assert (loaded.source, loaded.launches) == (kernel.source, kernel.launches)
    before, after = (one.simulate(*map(np.copy, arguments)).arrays for one in (kernel, loaded))
    assert list(before) == list(after)
    for name in before:
        assert np.array_equal(before[name], after[name])
    loaded.save(second)
    assert first.read_bytes() == second.read_bytes()


def test_version_1_files_keep_opening():
    """These files are as users have them. Never write them again."""
    built = kv.load(FILES / "version1_built.cu")
    assert [(launch.grid, launch.block) for launch in built.launches] == [
        ((1, 1, 1), (1, 1, 1)),
        ((1, 1, 1), (5, 1, 1)),
    ]
    arrays = built.simulate().arrays
    np.testing.assert_allclose(arrays["out"], arrays["A"][arrays["P"]].sum(1), atol=1e-6)
    foreign = kv.load(FILES / "version1_foreign.cu")
    assert (str(foreign.launches[0]), foreign.resources().registers > 0) == ("fill<<<(3, 1, 1), (4, 1, 1), 64>>>", True)
    assert list(foreign.simulate(np.zeros(12, np.int32)).arrays["y"]) == [12 + 30 + 500] * 12


def test_version_1_ptx_keeps_running(without_nvrtc):
    without_nvrtc()
    assert kv.load(FILES / "version1_foreign.cu").simulate(np.zeros(12, np.int32)).arrays["y"][11] == 542


def test_whole_numbers_may_be_written_with_a_point(tmp_path, without_nvrtc):
    for name in ("version1_foreign.cu", "version1_foreign.cu.ptx.json"):
        code, mark, fields = (FILES / name).read_text().rpartition("[kernelviz]")
        (tmp_path / name).write_text(code + mark + json.dumps(json.loads(fields, parse_int=float)))
    without_nvrtc()
    assert kv.load(tmp_path / "version1_foreign.cu").simulate(np.zeros(12, np.int32)).arrays["y"][11] == 542


def edited(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return kv.load(path)


def test_edits_win_over_the_record(tmp_path):
    path = tmp_path / "k.cu"
    doubling().save(path)
    assert edited(path, "blockIdx.x = 4", "blockIdx.x = 9").grid == (9, 1, 1)
    kv.from_cuda(FILL, grid=5, block=2).save(path)
    assert str(edited(path, "blockIdx.x = 2", "blockIdx.x = 3").launches[0]) == "fill<<<(3, 1, 1), (2, 1, 1)>>>"
    assert edited(path, "int n)", "int n, float more)").launches[0].arguments == ("y", "n", "more")
    assert kv.load(path, block=7).block == (7, 1, 1)
    kv.load(FILES / "antares.cu").save(path)
    assert edited(path, "[8, 4]", "[2, 16]").simulate().arrays["x"].shape == (2, 16)


def test_one_launch_of_a_saved_kernel(tmp_path):
    gather_then_sum().save(tmp_path / "k.cu")
    arrays = kv.load(tmp_path / "k.cu", name=gather_then_sum().launches[1].name).simulate().arrays
    assert arrays["rows"].any()
    np.testing.assert_allclose(arrays["out"], arrays["rows"].sum(1), atol=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 99', "version 99.*Upgrade"),
        ('"version": 1', '"version": 1,,', r"\[kernelviz\] comment on line \d+ is damaged"),
        ('"version": 1', '"edition": 1', "no format version"),
        ('"float32"', '"float33"', "damaged"),
        ('"launches": [', '"launches": [3, ', "damaged"),
        ('"low": -1.0', '"low": "x"', "damaged"),
        ('"T4"', '"T5"', "damaged"),
        ("// [kernelviz]", "// [kernelviz] {}\n// [kernelviz]", "both"),
    ],
)
def test_a_damaged_record_is_refused(tmp_path, old, new, message):
    doubling().save(tmp_path / "k.cu")
    with pytest.raises(kv.SourceError, match=message):
        edited(tmp_path / "k.cu", old, new)


def test_the_saved_perf_line(tmp_path):
    path = tmp_path / "k.cu"
    timing = kv.Timing("Some GPU", (0.31667,))
    for kernel in (kv.load(FILES / "antares.cu"), doubling()):
        kernel.save(path, timing=timing)
        text = path.read_text()
        assert text.endswith("\n// Saved Perf = 3.166700e-04 sec / run; Step Produced = 1; Planned Steps = 1;\n")
        assert text.count("Saved Perf") == text.count("Some GPU") == 1
    assert kv.load(path).source == kernel.source


def test_what_cannot_be_saved(tmp_path):
    with pytest.raises(kv.ArgumentError, match=r"with_args\(n="):
        kv.from_cuda(FILL, grid=lambda n: n).save(tmp_path / "k.cu")
    with pytest.raises(kv.SourceError, match="Cannot write"):
        doubling().save(tmp_path / "missing" / "k.cu")


@pytest.mark.parametrize(
    ("part", "function"),
    [
        ("grid", lambda n: n // 4),
        ("block", lambda n: (n // 2, 1)),
        ("shared_bytes", lambda n: 4 * n),
        ("grid", lambda **scalars: scalars["n"] // 4),
    ],
)
def test_a_saved_function_holds_only_for_the_arguments_that_it_had(tmp_path, part, function):
    kernel = kv.from_cuda(FILL, **{part: function})
    kernel.with_args(n=8).save(tmp_path / "first.cu")
    kv.load(tmp_path / "first.cu").save(tmp_path / "k.cu")
    loaded = kv.load(tmp_path / "k.cu")
    assert loaded.launches == kernel.with_args(n=8).launches
    assert list(loaded.simulate(np.zeros(8, np.int32), np.int64(8)).arrays["y"]) == [8] * 8
    for call in (lambda: loaded.with_args(n=16), lambda: loaded.simulate(np.zeros(16, np.int32), 16)):
        with pytest.raises(kv.LaunchError, match=rf"n = 8\. To run with n = 16.*load\(path, {part}="):
            call()
    again = kv.load(tmp_path / "k.cu", **{part: function})
    assert again.with_args(n=16).launches == kernel.with_args(n=16).launches


def test_a_saved_function_does_not_hold_other_arguments_or_edited_comments(tmp_path):
    path = tmp_path / "k.cu"
    kv.from_cuda(FILL.replace("int n", "int n, float a"), grid=lambda n=8: n // 4).with_args(a=1).save(path)
    assert kv.load(path).with_args(n=8, a=2).grid == (2, 1, 1)
    with pytest.raises(kv.LaunchError, match="n = 8"):
        kv.load(path).with_args(n=4)
    assert edited(path, "blockIdx.x = 2", "blockIdx.x = n / 2").with_args(n=12).grid == (6, 1, 1)
    with pytest.raises(kv.ArgumentError, match="with_args"):
        kv.from_cuda(FILL, grid=lambda **scalars: scalars["n"]).save(path)


@pytest.mark.parametrize(("remark", "encoding"), [("café, 32 × 32", "cp1252"), ("每个线程", "gbk")])
def test_comments_in_another_encoding_are_saved_as_they_came(tmp_path, without_nvrtc, remark, encoding):
    path, header = tmp_path / "k.cu", tmp_path / "one.h"
    source = f'#include "one.h"\n{FILL}  // {remark}\nint main() {{ puts("{remark}"); }}\n'.encode(encoding)
    path.write_bytes(source)
    header.write_bytes(f"// {remark}\n".encode(encoding))
    kernel = kv.load(path)
    assert repr(kernel).encode()  # a notebook can show it
    kernel.save(path, ptx=True)
    saved = path.read_bytes()
    assert saved.startswith(source)
    record = json.loads(saved.partition(b"[kernelviz]")[2])
    assert record["headers"]["one.h"].encode(errors="surrogateescape") == header.read_bytes()
    header.unlink()
    without_nvrtc()
    assert kv.load(path).simulate(np.zeros(8, np.int32), 3).arrays["y"][7] == 3
    kv.load(path).save(path)
    assert path.read_bytes() == saved


@pytest.mark.parametrize("file", ["k.cu", "letter.h"])
def test_device_code_in_another_encoding_is_refused(tmp_path, file):
    letter = "\n#define LETTER 'é'\n"
    (tmp_path / "letter.h").write_text(letter if file == "letter.h" else "", "cp1252")
    head = letter if file == "k.cu" else ""
    (tmp_path / "k.cu").write_text(f'{head}#include "letter.h"\n{FILL.replace("= n", "= LETTER")}', "cp1252")
    with pytest.raises(kv.SourceError, match=f"Line 2 of {file.replace('k.cu', 'the source')} .*not UTF-8"):
        kv.load(tmp_path / "k.cu")


def test_without_nvrtc_the_source_and_grid_still_show(tmp_path, without_nvrtc):
    without_nvrtc()
    kernel = kv.from_cuda(FILL)
    assert (kernel.source, kernel.grid, kernel.block) == (FILL, (2, 1, 1), (4, 1, 1))
    kernel.save(tmp_path / "k.cu")
    assert kv.load(tmp_path / "k.cu").launches == kernel.launches
    for call in (kernel.simulate, kernel.check, lambda: kernel.resources("T4"), lambda: kernel.save("k.cu", ptx=True)):
        with pytest.raises(kv.SourceError, match="pip install"):
            call()


def test_saved_ptx_stands_in_for_nvrtc(tmp_path, monkeypatch, without_nvrtc):
    folder = tmp_path / "a-private-földer"
    folder.mkdir()
    monkeypatch.chdir(folder)
    path, ptx_path = folder / "k.cu", folder / "k.cu.ptx.json"
    kv.load(FILES / "sample.cu", name="twice<float, 256>", grid=4, block=256, defines={"NEW": 1}).save(path, ptx=True)
    for build in json.loads(ptx_path.read_text())["builds"].values():
        data = bytes(int(n) % 256 for row in re.findall(r"\.b8 ([-\d,]+)\n", build["ptx"]) for n in row.split(","))
        for private in ("private", "site-packages"):
            assert private not in build["ptx"] and private.encode() not in data
    without_nvrtc()
    for optimize in (False, True):
        assert np.array_equal(kv.load(path).simulate(X, X * 0, 1000, optimize=optimize).arrays["y"], 2 * X)
    assert kv.load(path).simulate(X, X[:999] * 0, 1000, strict=False).findings[0].line == 43
    for load_changed in (lambda: kv.load(path, defines={"NEW": 2}), lambda: edited(path, "n > i", "n >= i")):
        with pytest.raises(kv.SourceError, match="unchanged source"):
            load_changed().simulate(X, X * 0, 1000)
    ptx_path.write_text("{")
    with pytest.raises(kv.SourceError, match="k.cu.ptx.json is damaged"):
        kv.load(path)


def test_saved_ptx_runs_where_nvidias_packages_are_missing(tmp_path):
    doubling().save(tmp_path / "k.cu", ptx=True)
    script = """
import sys
sys.modules.update(dict.fromkeys(["cuda", "cuda.bindings", "cuda.pathfinder", "tree_sitter", "tree_sitter_cuda"]))
import kernelviz as kv
arrays = kv.load(sys.argv[1]).simulate().arrays
print((arrays["B"] == 2 * arrays["A"]).sum())
"""
    command = [sys.executable, "-c", script, tmp_path / "k.cu"]
    assert subprocess.check_output(command, text=True, cwd=Path(__file__).parents[2]).strip() == "100"

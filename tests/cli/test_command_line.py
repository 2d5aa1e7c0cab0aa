import base64
import io
import json
import re
import sys
from pathlib import Path

import cupy_stand_in
import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from pages import ROOT
from PIL import Image
from register_hungry import HEAVY

import kernelviz as kv
from kernelviz.cli import doctor, lab, main
from kernelviz.cuda.compile import nvrtc

TALL = """__global__ void fill(float* x, int rows) {
  // [thread_extent] blockIdx.y = (rows + 7) / 8
  // [thread_extent] threadIdx.x = WIDTH
  __shared__ float kept[WIDTH];
  kept[threadIdx.x] = 1;
  __syncthreads();
  x[blockIdx.y * WIDTH + threadIdx.x] = kept[WIDTH - 1 - threadIdx.x];
}
"""


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Return a function that runs the command, and returns its exit code and its output with single spaces."""
    monkeypatch.chdir(tmp_path)
    Path("tall.cu").write_text(TALL)

    def run(*arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return code, " ".join(" ".join(capsys.readouterr()).split())

    return run


def test_with_no_command_it_lists_them(command):
    code, printed = command()
    assert code == 0 and all(name in printed for name in ("lab", "doctor", "show", "refresh"))
    assert command("--version") == (0, f"kernelviz {kv.__version__}")


def test_lab_copies_what_is_missing_and_never_replaces_a_file(command):
    assert command("lab", "my work", "--copy-only")[1].startswith("Copied 19 files")
    first, second, *_ = sorted(Path("my work").glob("*.ipynb"))
    first.write_text("edited")
    second.unlink()

    code, printed = command("lab", "my work", "--copy-only")
    assert code == 0 and "Copied 1 file " in printed and f"Kept your own {first.name}." in printed
    assert first.read_text() == "edited" and second.read_bytes() == (ROOT / "notebooks" / second.name).read_bytes()


def test_lab_does_not_write_through_a_link(command):
    Path("mine").mkdir()
    Path("mine/exercises.ipynb").symlink_to(Path("elsewhere.ipynb").resolve())
    assert "Kept your own exercises.ipynb" in command("lab", "mine", "--copy-only")[1]
    assert not Path("elsewhere.ipynb").exists()


def test_a_copy_that_fails_leaves_no_half_file_to_be_kept(tmp_path):
    with pytest.raises(TypeError):
        lab._create(tmp_path / "half.ipynb", "not bytes")
    assert not list(tmp_path.iterdir())


def test_lab_refuses_a_file_for_a_folder(command):
    code, printed = command("lab", "tall.cu")
    assert code == 1 and "is a file" in printed and Path("tall.cu").read_text() == TALL


def test_lab_without_jupyterlab_copies_and_says_what_to_install(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "jupyterlab", None)
    code, printed = command("lab")
    assert code == 1 and '-m pip install "kernelviz[lab]"' in printed and Path("kernelviz-tutorials/results").is_dir()


@pytest.mark.parametrize(
    ("cuda", "advice"),
    [(None, "No NVIDIA driver"), (11, "stops at CUDA 11"), (12, '"kernelviz[cuda12]"'), (13, '"kernelviz[cuda13]"')],
)
def test_the_doctor_names_the_extra_for_the_driver(command, monkeypatch, cuda, advice):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(doctor, "_driver_cuda_version", lambda: cuda)
    code, printed = command("doctor")
    assert code == 0 and advice in printed.partition("no Running and timing on a GPU: CuPy is not available")[2]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a shell script")
@pytest.mark.parametrize(
    ("answer", "extra"),
    [("6.1", "cuda12"), ("8.6 7.0", "cuda12"), ("7.5", "cuda13"), ("10.0", "cuda13"), ("N/A", "cuda13")],
)
def test_the_doctor_names_cuda_12_for_a_card_that_13_has_dropped(command, monkeypatch, tmp_path, answer, extra):
    script = f"case $1 in *compute_cap) printf '%s\\r\\n' {answer};; *) echo 'CUDA Version: 13.0';; esac"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert set(re.findall(r"kernelviz\[(cuda\d+)\]", command("doctor")[1])) == {extra}


def test_the_doctor_offers_a_mac_nothing_that_it_cannot_install(command, monkeypatch):
    monkeypatch.setattr(nvrtc, "is_available", lambda: False)
    monkeypatch.setattr(sys, "platform", "darwin")
    code, printed = command("doctor")
    assert code == 0 and "no NVRTC for macOS" in printed and "pip install" not in printed


def test_the_doctor_fails_where_the_tutorials_would(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "anywidget", None)
    code, printed = command("doctor")
    assert code == 1 and "no The explorer" in printed and printed.endswith("cannot run here yet.")


@pytest.mark.nvrtc
def test_the_doctor_runs_a_kernel_on_the_gpu(command, monkeypatch):
    cupy_stand_in.install(monkeypatch)
    code, printed = command("doctor")
    assert code == 0 and "yes Running and timing on a GPU" in printed and " no " not in printed


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell script")
def test_the_drivers_version_is_read_from_its_banner(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert doctor._driver_cuda_version() is None
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '| Driver Version: 550.1   CUDA Version: 12.4 |'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert doctor._driver_cuda_version() == 12


def test_show_gives_each_extent_its_limit_and_the_largest_size(command):
    code, printed = command("show", "tall.cu", "-DWIDTH=64")
    assert code == 0 and "blockIdx.y (rows + 7) / 8 of 65,535" in printed
    assert "threads in a block 64 of 1,024" in printed
    assert "rows: The largest size that launches is 524,280: blockIdx.y stops the next." in printed


def test_the_largest_size_is_one_that_its_type_holds(command):
    path = ROOT / "notebooks" / "kernels" / "blend.cu"
    assert "launches is 2,147,483,647: its C type holds no more." in command("show", path)[1]
    limit = kv.load(path).max_size("n")
    assert (limit.value, limit.best_value, limit.axis) == (2**31 - 1, 2**31 - 1, "type")
    assert kv.load(path).with_args(n=limit.value).grid == (2**24, 1, 1)


def test_the_largest_size_is_found_where_small_ones_give_no_blocks(command):
    path = ROOT / "notebooks" / "kernels" / "transpose.cu"
    assert "largest size that launches is 2,097,151" in command("show", path)[1]
    assert kv.load(path).max_size("n").value == 32 * 65_536 - 1
    assert kv.load(path, grid=lambda n: (1, n // 32)).max_size("n").value == 32 * 65_536 - 1


@pytest.mark.nvrtc
def test_show_counts_shared_memory_and_occupancy(command):
    printed = command("show", "tall.cu", "-D", "WIDTH=32", "--device", "t4")[1]
    assert "shared bytes 128 of 65,536" in printed and "occupancy 50%, limited by blocks" in printed


def test_show_fails_past_a_limit_and_marks_it(command):
    code, printed = command("show", "tall.cu", "-DWIDTH=64", "--size", "rows = 524_281")
    assert code == 1 and "65,536 of 65,535 <- too many" in printed and "It would fit with" in printed
    assert command("show", "tall.cu", "--size", "rows=524280", "-DWIDTH=64")[0] == 0


@pytest.mark.parametrize("block", ["32,2", "32x2", "(32, 2)", "32 2"])
def test_show_takes_a_launch_as_people_type_it(command, block):
    printed = command("show", "tall.cu", "-DWIDTH=32", "--grid", "3", "--block", block)[1]
    assert "fill<<<(3, 1, 1), (32, 2, 1)>>>" in printed


def test_show_lists_every_launch_of_a_file_from_windows(command):
    kv.examples.reduction(n=2**20).build().save("sum.cu")
    Path("sum.cu").write_bytes(b"\xef\xbb\xbf" + Path("sum.cu").read_bytes().replace(b"\n", b"\r\n"))
    code, printed = command("show", "sum.cu")
    assert code == 0 and "S_rf_kernel<<<(128, 1, 1)" in printed and "S_kernel<<<(1, 1, 1)" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.cu"], "Cannot read missing.cu"),
        (["bare.cu"], "Pass --grid and --block"),
        (["tall.cu", "-DWIDTH=2048"], "threadIdx.x has extent 2048"),
        (["tall.cu", "-DWIDTH=32", "--size", "row=3"], "Did you mean 'rows'?"),
        (["tall.cu", "--size", "rows=many"], "write a size as n=1000"),
        (["tall.cu", "--block", "wide"], "write extents as 256 or 32,8"),
        (["tall.cu", "-DWIDTH=32", "--device", "T5"], "Did you mean 'T4'"),
    ],
)
def test_show_names_what_is_wrong(command, arguments, message):
    Path("bare.cu").write_text("__global__ void bare(float* x) { x[0] = 1; }")
    code, printed = command("show", *arguments)
    assert code and message in printed and "Traceback" not in printed


EMPTY = "__global__ void k() {}"
ONE = ["--grid", "1", "--block", "1"]


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    ("source", "options", "advice"),
    [
        (EMPTY, [*ONE, "--shared-bytes", "60000"], "such as --device T4."),
        (EMPTY, [*ONE, "--shared-bytes", "-1"], "--shared-bytes must be at least 0"),
        (EMPTY, [*ONE, "--device", "Voodoo"], "write --device sm_86."),
        (EMPTY, [*ONE, "-D", "2x"], "-D maps macro names"),
        (EMPTY + EMPTY.replace("k", "j"), ONE, "Choose one with --name."),
        ("template <int N> " + EMPTY, ONE, "--name 'k<...>'"),
        ("int main() {}", [], "give its --name."),
        ("__global__ void k(int* y) { __shared__ int s[20000]; *y = s[*y]; }", ONE, "--shared-bytes and --device"),
        ("__global__ void __cluster_dims__(1) k() {}", [*ONE, "--device", "GTX 1080"], "such as --device H100"),
        ("__constant__ int c[20000];" + EMPTY, ONE, "80,000 bytes of constant memory"),
        ("__global__ void k(int* y) { int a[140000]; a[y[0]] = 1; y[1] = a[y[2]]; }", ONE, "bytes of local memory"),
        (HEAVY, ["--grid", "1", "--block", "1024", "--device", "8.9"], "__launch_bounds__(1024)"),
    ],
)
def test_show_refuses_with_advice_that_names_its_own_options(command, source, options, advice):
    Path("k.cu").write_text(source)
    code, printed = command("show", "k.cu", *options)
    assert code == 1 and advice in printed
    assert not re.findall(r"(?<![-\w])[a-z_]+=|\bkv\.\w+", printed)


@pytest.mark.nvrtc
def test_show_quotes_source_as_it_is(command):
    Path("k.cu").write_text("__global__ void k() { int block=3 }")
    assert "int block=3 }" in command("show", "k.cu", *ONE)[1]


@pytest.mark.nvrtc
def test_show_gives_a_warning_without_pythons_source(command):
    Path("k.cu").write_text("__global__ void __launch_bounds__(1024, 4) k() {}")
    code, printed = command("show", "k.cu", *ONE)
    assert code == 0 and "kernelviz show: warning: k: __launch_bounds__(1024, 4)" in printed and ".py" not in printed


def test_refresh_keeps_a_picture_in_place_of_a_widget(command):
    cells = [new_code_cell("import kernelviz as kv\nkv.shuffle_explorer()")]
    cells.append(new_code_cell("print('depends on the machine')", metadata={"tags": ["nbval-ignore-output"]}))
    nbformat.write(new_notebook(cells=cells), "mine.ipynb")
    assert command("refresh", "mine.ipynb")[0] == 0

    shown, ignored = (cell.outputs for cell in nbformat.read("mine.ipynb", 4).cells)
    assert set(shown[0].data) == {"text/plain", "image/png"} and not ignored
    assert Image.open(io.BytesIO(base64.b64decode(shown[0].data["image/png"]))).mode == "P"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("fails.ipynb", json.dumps(new_notebook(cells=[new_code_cell("1 / 0")])), "ZeroDivisionError"),
        ("damaged.ipynb", '{"cells": [', "is not a notebook"),
        ("notes.txt", "notes", "neither a notebook"),
    ],
    ids=["fails", "damaged", "other"],
)
def test_refresh_leaves_alone_what_it_cannot_run(command, name, text, message):
    Path(name).write_text(text)
    code, printed = command("refresh", name)
    assert code == 1 and message in printed and Path(name).read_text() == text

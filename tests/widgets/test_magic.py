import subprocess
import sys

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from pasted_kernels import ADD
from traitlets.config import Config
from view_helpers import messages, notes, settled, views

import kernelviz as kv
from kernelviz.widgets.magic import parse_line

SCALE = """
__global__ void scale(const float* in, float* out, int block) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i] * block * GAIN;
}"""


@pytest.fixture
def shell(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # a shell replaces it
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.user_ns.update(a=np.arange(8, dtype=np.float32), b=np.zeros(8, np.float32))
    shell.run_cell("%load_ext kernelviz").raise_error()
    yield shell
    InteractiveShell.clear_instance()


def opened(shell, cell):
    result = shell.run_cell(cell)
    result.raise_error()
    result.result.wait()
    return result.result


@pytest.mark.parametrize(
    ("line", "variable", "expressions"),
    [
        ("", None, {}),
        (" k ", "k", {}),
        ("grid=4 block=(16, 16) A=a n=100", None, {"grid": "4", "block": "(16, 16)", "A": "a", "n": "100"}),
        ("k, grid = n // 2 + 1, block=2, 3,  # n=1", "k", {"grid": "n // 2 + 1", "block": "2, 3"}),
        ("k name='f<a=1>' A=f(x=1)[::2] b=x == y", "k", {"name": "'f<a=1>'", "A": "f(x=1)[::2]", "b": "x == y"}),
        (
            "reference=lambda A, s={1: 2}, t=3: A * s in=a",
            None,
            {"reference": "lambda A, s={1: 2}, t=3: A * s", "in": "a"},
        ),
        ("é=1 lambda=0.5 n=2", None, {"é": "1", "lambda": "0.5", "n": "2"}),
    ],
)
def test_the_magics_line_is_parsed(line, variable, expressions):
    assert parse_line(line) == (variable, expressions)


@pytest.mark.nvrtc
def test_options_arguments_and_a_reference(shell):
    shell.user_ns["GAIN"] = 5
    line = "k grid=2 block=4, defines={'GAIN': GAIN} in=a out=b args={'block': 3} reference=lambda x: 3 * GAIN * x"
    explorer = opened(shell, f"%%kernelviz {line}{SCALE}")
    assert shell.user_ns["k"] is explorer.kernel
    assert (explorer.kernel.grid, explorer.kernel.block) == ((2, 1, 1), (4, 1, 1))
    assert explorer.kernel.check().status == "ok"
    assert not shell.user_ns["b"].any()


@pytest.mark.nvrtc
def test_lines_are_numbered_as_in_the_cell(shell, capsys):
    error = shell.run_cell(f"%%kernelviz k grid=1 block=8\n{SCALE}").error_in_exec
    assert isinstance(error, kv.SourceError) and "k" not in shell.user_ns
    shown = capsys.readouterr().out
    assert "line 5: " in shown and "GAIN" in shown and "Traceback" not in shown
    line = "grid=1 block=9 defines={'GAIN': 1} in=a out=b args={'block': 3}"
    assert list(notes(opened(shell, f"%%kernelviz {line}\n{SCALE}"))) == [5]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("grid=(1", "unmatched bracket"),
        ("grid=1 grid=2", "grid= is given twice"),
        ("--grid 4", "neither a variable's name nor name=value"),
        ("grid=1 k block=2", "In grid=1 k, the value is not one Python expression"),
        ("grid= block=2", "In grid=, the value"),
        ("grid=absent", "grid=absent failed with NameError"),
        pytest.param("grid=1 block=1 defines={'GAIN': 1} outt=b", "Did you mean 'out'", marks=pytest.mark.nvrtc),
    ],
)
def test_a_bad_line_is_explained(shell, line, message):
    with pytest.raises(kv.ArgumentError, match=message):
        shell.run_cell_magic("kernelviz", line, SCALE)


def test_the_magic_accepts_arguments_without_nvrtc(shell, no_nvrtc):
    explorer = opened(shell, f"%%kernelviz grid=2 block=4 in=a out=b{SCALE}")
    assert explorer.kernel.grid == (2, 1, 1)
    assert "needs NVRTC" in messages(explorer)[0]


@pytest.mark.parametrize(
    "script",
    [
        "import sys, kernelviz\n"
        "assert not {'IPython', 'matplotlib', 'pandas', 'ipywidgets', 'cupy', 'cuda.bindings'} & set(sys.modules)",
        "import IPython, kernelviz\nassert IPython.get_ipython() is None",
        "import IPython\nshell = IPython.InteractiveShell.instance()\nshell.run_cell('import kernelviz')\n"
        "assert shell.find_cell_magic('kernelviz')",
    ],
    ids=["plain Python", "no shell", "a shell"],
)
def test_importing_adds_the_magic_only_to_a_running_shell(script, monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def rows_to_copy(text):
    return [row.strip() for row in text.split("\n") if row.startswith("\t")]


def advice(explorer):
    return "\n".join(view.content["message"]["text"] for view in views(explorer, "message"))


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    "line",
    [
        "",
        "<<<2, 4>>>",
        "k grid=dim3(1) block=8 a=a b=a c=b n=8",
        "add<<<1, 8>>>(a, a, b, 8);",
        "grid=1 block=8 a=8 b=8 c=8 n=8",
        "grid=8/3 block=4",
        "grid=1 block=8 a=np.ones(8) b=[1] * 8 C=b n=8",
    ],
)
def test_following_the_advice_leads_to_a_kernel_that_runs(shell, line):
    line = f"%%kernelviz {line}"
    for _ in range(3):
        result = shell.run_cell(f"{line}\n{ADD}")
        text = str(result.error_in_exec) if result.error_in_exec else advice(settled(result.result))
        assert "with_args" not in text and "from_cuda" not in text
        if "Simulated" in text:
            break
        (line,) = rows_to_copy(text)
    assert "no findings" in text and "The values are not checked" in text


@pytest.mark.nvrtc
def test_the_advice_leads_to_a_reference_and_to_the_results(shell):
    shell.user_ns["kernel"] = "the user's own"
    text = advice(opened(shell, f"%%kernelviz grid=1 block=8 a=a b=a c=b n=8\n{ADD}"))
    line, code = rows_to_copy(text)
    assert line == "%%kernelviz kernel1 grid=1 block=8 a=a b=a c=b n=8 reference=lambda a, b, n: ..."
    assert "runs on copies, so your b is unchanged" in text
    explorer = opened(shell, f"{line.replace('...', 'a + b')}\n{ADD}")
    assert "Matches NumPy" in advice(explorer) and rows_to_copy(advice(explorer)) == [code]
    shell.run_cell(code).raise_error()
    assert np.array_equal(shell.user_ns["result"], 2 * shell.user_ns["a"])


@pytest.mark.nvrtc
def test_run_gives_advice_in_the_magics_syntax_after_an_edit(shell, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    explorer = opened(shell, f"%%kernelviz grid=1 block=THREADS a=a b=a c=b n=8\n#define THREADS 8\n{ADD}")
    explorer.controls["n"].value = 4
    explorer.run()
    assert "Give the %%kernelviz line a reference=" in settled(explorer).status

"""Real CUDA files, with host code and headers, load unchanged and keep their line numbers."""

import re
from pathlib import Path

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.read import syntax
from kernelviz.cuda.read.shared_arrays import find_shared_arrays

pytestmark = pytest.mark.nvrtc
FILES = Path(__file__).parents[1] / "support" / "files"
STYLES = {
    "textbook.cu": None,
    "sample.cu": "twice<float, 256>",
    "blog.cu": None,
    "extension.cu": "twice<float>",
    "generated.cu": None,
}
X = np.arange(1000, dtype=np.float32)
FILL = "__global__ void k(int* y) { y[0] = VALUE; }\n"


def text_and_store_line(file):
    text = (FILES / file).read_text(encoding="utf-8")
    return text, text[: text.index("// STORE")].count("\n") + 1


def value_of(source, dtype=np.int32, **options):
    return kv.from_cuda(source, grid=1, block=1, **options).simulate(np.zeros(1, dtype)).arrays["y"][0]


@pytest.mark.parametrize("file", STYLES)
def test_it_runs_and_a_finding_names_the_users_line(file):
    text, line = text_and_store_line(file)
    kernel = kv.load(FILES / file, grid=4, block=256, name=STYLES[file])
    assert kernel.source == text
    assert np.array_equal(kernel.simulate(X, np.zeros_like(X), 1000).arrays["y"], 2 * X)
    findings = kernel.simulate(X, np.zeros(999, np.float32), 1000, strict=False).findings
    assert [(finding.kind, finding.line) for finding in findings] == [("out-of-bounds", line)]


@pytest.mark.parametrize("file", STYLES)
def test_a_compile_error_shows_the_users_line(file):
    text, line = text_and_store_line(file)
    broken = text.replace("// STORE", "oops = 1;")
    with pytest.raises(kv.SourceError, match=rf'line {line}: error: identifier "oops" is undefined\n.*oops = 1;'):
        kv.from_cuda(broken, grid=4, block=256, name=STYLES[file], include_dirs=[FILES])


@pytest.mark.parametrize(("newline", "encoding"), [("\r\n", "utf-8-sig"), ("\r", "utf-8"), ("\r\n", "cp1252")])
def test_as_other_editors_save_it(tmp_path, newline, encoding):
    text, line = text_and_store_line("textbook.cu")
    (tmp_path / "é k.cu").write_text(text, encoding, errors="replace", newline=newline)
    trace = kv.load(tmp_path / "é k.cu", grid=4, block=256).simulate(X, X[:9].copy(), 10, strict=False)
    assert [finding.line for finding in trace.findings] == [line]


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "wide.cu").write_text(FILL, "utf-16")
    for path, message in ((tmp_path / "wide.cu", "UTF-8"), (tmp_path / "none.cu", "none.cu"), (FILL, "from_cuda")):
        with pytest.raises(kv.SourceError, match=message):
            kv.load(path)


def test_every_name_of_the_prelude():
    lines = Path(nvrtc.__file__).with_name("prelude.h").read_text(encoding="utf-8").splitlines()
    macros = [line.split()[1] for line in lines if line.startswith("#define")]
    types = [line.split()[-1][:-1] for line in lines if line.startswith("typedef")]
    expected = {"INFINITY": np.inf, "HUGE_VAL": np.inf, "HUGE_VALF": np.inf, "NAN": np.nan, "CHAR_BIT": 8}
    names = {"CHAR": "i1", "SCHAR": "i1", "UCHAR": "u1", "SHRT": "i2", "USHRT": "u2", "INT": "i4", "UINT": "u4"}
    names |= {"LLONG": "i8", "ULLONG": "u8", "LONG": "long", "ULONG": "ulong", "SIZE": "u8"}
    for name, dtype in (
        names | {f"{u}INT{n}": f"{u}INT{n}".lower() for u in ("", "U") for n in (8, 16, 32, 64)}
    ).items():
        expected |= {f"{name}_MAX": np.iinfo(dtype).max, f"{name}_MIN": np.iinfo(dtype).min}
    for name, info in (("FLT", np.finfo("f4")), ("DBL", np.finfo("f8"))):
        expected |= {f"{name}_MAX": info.max, f"{name}_MIN": info.tiny, f"{name}_EPSILON": info.eps}
    pi = np.pi
    ln2 = np.log(2)
    ln10 = np.log(10)
    expected |= {"M_E": np.e, "M_LOG2E": 1 / ln2, "M_LOG10E": 1 / ln10, "M_LN2": ln2, "M_LN10": ln10, "M_PI": pi}
    expected |= {"M_PI_2": pi / 2, "M_PI_4": pi / 4, "M_1_PI": 1 / pi, "M_2_PI": 2 / pi, "M_2_SQRTPI": 2 / pi**0.5}
    expected |= {"M_SQRT2": 2**0.5, "M_SQRT1_2": 0.5**0.5}
    cases = {f"{name} >= 12000": 1 for name in macros if "VERSION" in name}
    cases |= {name: expected[name] for name in macros if "VERSION" not in name}
    for name in types:
        bits = re.search(r"\d+", name)
        size = int(bits[0]) // 8 if bits else {"uchar": 1, "ushort": 2, "uint": 4}.get(name, 8)
        cases |= {f"sizeof({name})": size, f"({name})-1 > 0": name.startswith("u")}
    body = "".join(f"y[{i}] = {text};\n" for i, text in enumerate(cases))
    y = np.zeros(len(cases))
    kv.from_cuda(f"__global__ void k(double* y) {{\n{body}}}", grid=1, block=1).simulate(y)
    np.testing.assert_allclose(y, [float(value) for value in cases.values()], rtol=3e-16)


@pytest.mark.parametrize(
    ("head", "value"),
    [
        ("typedef unsigned long uint;", "sizeof(uint) / sizeof(long) * 7"),
        ("typedef long int64_t; using uint8_t = unsigned char;", "(int64_t)(uint8_t)263"),
        ("#define M_PI 7", "M_PI"),
        ("#ifndef INT_MAX\n#define INT_MAX 0x7fffffff\n#endif", "INT_MAX & 7"),
        ("const float M_E = 7;", "M_E"),
        ("#if CUDART_VERSION < 9000\n#error too old\n#endif", "7"),
        ("namespace a { namespace b { const int c = 7; int host(); } }\nusing namespace a::b;", "c"),
        ("namespace a { __device__ int f() { return 7; } int g() { return 1; } }\nusing a::f; using a::g;", "f()"),
        ("typedef struct { int v; } Box; typedef enum { A = 3, B } Kind;", "Box{A + B}.v"),
        ("template <int N> struct F { enum { v = N }; };\ntemplate <> struct F<0> { enum { v = 7 }; };", "F<0>::v"),
        ("__constant__ int table[2] = {1, 7};\nint host_table[2] = {1, 2};", "table[1]"),
        (
            "#define MAKE(f, v) __device__ int f() { return v; }\nconst int s = 7;\nMAKE(f, s)\nint main() { g(); }",
            "f()",
        ),
        ("#define DEVICE(type) __device__ type\nDEVICE(int) f() { return 7; }\nint main() { g(); }", "f()"),
        ("#define API\nAPI void host() { g(); }\n__inline__ __device__\nint f() { return 7; }", "f()"),
        ("#if 0\nthis isn't { code\n__global__ void old(int* y) {}\n#endif", "7"),
        ("__host__ int host() { return g(); }\nstatic const int a = 3, b = a + 4;", "b"),
        ("struct S { static const int n = 7; static int count; void f(); };\nint S::count = 0;", "S::n"),
        ("struct S { int a; __device__ S(int a); };\n__device__ S::S(int a) : a(a) {}", "S(7).a"),
        ("void* operator new(size_t n) { return g(n); }\nunion U { int i; float f; };", "U{7}.i"),
        ("#include <cstdio>\n#include <cmath>", 'std::abs(-7) + (y ? 0 : std::printf("x"))'),
        ("#include <cub/cub.cuh>", "sizeof(cub::WarpReduce<int>::TempStorage) ? 7 : 0"),
    ],
)
def test_what_a_kernel_uses_stays(head, value):
    assert value_of(f"{head}\n{FILL.replace('VALUE', value)}") == 7


@pytest.mark.parametrize("attribute", ["__align__(16)", "__align__(sizeof(float))", "alignas(4 * sizeof(double))"])
def test_an_alignment_is_not_mistaken_for_a_shared_arrays_type(attribute):
    assert find_shared_arrays(f"__shared__ {attribute} int s[4][8];", {}) == (("s", np.int32, (4, 8)),)


def test_calling_host_code_is_an_error():
    with pytest.raises(kv.SourceError, match='line 2: .*"host"'):
        value_of("int host() { return 7; }\n" + FILL.replace("VALUE", "host()"))


def test_a_kernel_that_needs_pytorchs_types_says_so():
    with pytest.raises(kv.SourceError, match="plain pointers"):
        kv.load(FILES / "extension.cu", grid=1, block=1, name="backward<float>")


def test_headers(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "value.h").write_text("#define VALUE 7\n")
    (tmp_path / "random").write_bytes(b"\x7fELF\0")
    source = '#include <random>\n#include "value.h"\n' + FILL
    with pytest.raises(kv.SourceError, match=r"value.h was not found; add its folder to include_dirs="):
        value_of(source, include_dirs=tmp_path)
    assert value_of(source, include_dirs=[tmp_path, tmp_path / "lib"]) == 7
    (tmp_path / "lib" / "value.h").write_text("\n__device__ int VALUE = oops;\n")
    with pytest.raises(kv.SourceError, match=r"value.h\(2\): error"):
        value_of(source, include_dirs=[tmp_path / "lib"])


MISSING = '#include "confg.h"\n'
DEFAULT = "#ifndef SCALE\n#define SCALE 7\n#endif\n"


@pytest.mark.parametrize(
    ("head", "value"),
    [
        (MISSING + DEFAULT, "SCALE"),
        (MISSING + DEFAULT.replace("ifndef SCALE", "if !defined(SCALE)"), "SCALE"),
        (MISSING + DEFAULT.replace("ifndef SCALE", "if ! defined SCALE || SCALE < 1"), "SCALE"),
        (MISSING + "#ifdef SCALE\n#else\n#  define SCALE 7\n#endif\n", "SCALE"),
        (MISSING + DEFAULT + "#define TWICE (2 * SCALE)\n", "TWICE / 2"),
        (MISSING + DEFAULT + "constexpr int scale = SCALE;\n", "scale"),
        (MISSING + DEFAULT + "__device__ int scale() { return SCALE; }\n", "scale()"),
        (MISSING + DEFAULT + "#if SCALE > 3\n#define V 7\n#else\n#define V 1\n#endif\n", "V"),
        (MISSING + DEFAULT, "7\n#if SCALE > 9\n+ 1\n#endif\n"),
        (MISSING + DEFAULT, "7\n#if !SCALE\n+ 1\n#endif\n"),
        (MISSING + DEFAULT, "7 /* [thread_extent] threadIdx.x = SCALE */"),
        (MISSING + '#include "default.h"\n', "SCALE"),
        ('#include "outer.h"\n' + DEFAULT, "SCALE"),
        ('#include "cuda_confg.h"  // ours\n' + DEFAULT, "SCALE"),
    ],
)
def test_a_default_that_a_missing_header_may_replace_is_refused(tmp_path, head, value):
    (tmp_path / "default.h").write_text(f"#ifndef DEFAULT_H\n#define DEFAULT_H\n{DEFAULT}#endif\n")
    (tmp_path / "outer.h").write_text(MISSING)
    source = head + FILL.replace("VALUE", value)
    with pytest.raises(kv.SourceError, match=r'confg\.h was not found.*SCALE.*include_dirs=.*defines=\{"SCALE"'):
        value_of(source, include_dirs=[tmp_path])
    assert value_of(source, include_dirs=[tmp_path], defines={"SCALE": 7}) == 7


@pytest.mark.parametrize(
    ("head", "value"),
    [
        (MISSING, "7"),
        (DEFAULT + MISSING, "SCALE"),
        ("#define SCALE 7\n" + MISSING + DEFAULT, "SCALE"),
        ("#include <helper_cuda.h>\n" + DEFAULT, "SCALE"),
        ('#include "cuda_runtime.h"\n#include "stdio.h"\n' + DEFAULT, "SCALE"),
        (f"#ifdef _WIN32\n{MISSING}#endif\n// {MISSING}" + DEFAULT, "SCALE"),
        (MISSING + DEFAULT + "int main() { return SCALE; }\n", "7"),
        (MISSING + DEFAULT + "int main() {\n#if SCALE\n  f();\n#endif\n}\n#define UNUSED SCALE\n", "7"),
        (MISSING + DEFAULT + "__global__ void other(int* y) { y[0] = SCALE; }\n", "7"),
        (MISSING + "#ifndef GUARD\n#define GUARD 1\n#define V 7\n__device__ int f() { return V; }\n#endif\n", "f()"),
        (MISSING + "#ifndef M_PI\n#define M_PI 3.14159\n#endif\n", "4 + (int)M_PI"),
    ],
)
def test_other_missing_headers_are_skipped(head, value):
    assert value_of(head + FILL.replace("VALUE", value), name="k") == 7


@pytest.mark.parametrize("name", ["norm", "max", "tanh", "sincos", "y1", "free"])
def test_a_kernel_may_overload_a_function_of_the_library(name):
    kernel = kv.from_cuda(FILL.replace(" k(", f" {name}(").replace("VALUE", "max(3, 7)"), grid=1, block=1)
    for optimize in (False, True):
        assert kernel.simulate(np.zeros(1, np.int32), optimize=optimize).arrays["y"][0] == 7
    assert kernel.resources("T4").name == name


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(("name", "value"), [("k<3>", 3), ("a::k<5>", 15), ("b::k", 7)])
def test_kernels_of_one_name_are_told_apart(name, value, optimize):
    source = (
        "template <int N> __global__ void k(int* y) { *y = N; }\ntemplate __global__ void k<4>(int*);\n"
        "namespace a { template <int N> __global__ void k(int* y) { *y = 10 + N; } }\n"
        "namespace b { __global__ void k(int* y) { *y = 7; } }\n"
    )
    kernel = kv.from_cuda(source, name=name, grid=1, block=1)
    assert kernel.simulate(np.zeros(1, np.int32), optimize=optimize).arrays["y"][0] == value


def test_device_code_needs_no_tree_sitter(monkeypatch):
    monkeypatch.setattr(syntax, "is_available", lambda: False)
    assert value_of("#include <stdint.h>\n" + FILL.replace("VALUE", "INT8_MAX")) == 127
    with pytest.raises(kv.SourceError, match="tree-sitter-cuda is not installed"):
        kv.load(FILES / "textbook.cu", grid=4, block=256)


@pytest.mark.parametrize(
    ("signature", "name"),
    [("Missing<T> y", "k<int>"), ("Missing y", "k<int>"), ("typename T::type y", "k<int>"), ("T* y", "k<Missing>")],
)
def test_a_template_that_cannot_be_made_is_an_error_and_no_crash(signature, name):
    with pytest.raises(kv.SourceError, match="does not compile"):
        kv.from_cuda(f"template <class T> __global__ void k({signature}) {{}}", grid=1, block=1, name=name)

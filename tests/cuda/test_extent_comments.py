"""Launch shapes from comments and from arguments."""

from pathlib import Path

import numpy as np
import pytest

import kernelviz as kv

ANTARES = Path(__file__).parents[1] / "support" / "files" / "antares.cu"
nvrtc = pytest.mark.nvrtc


def kernel(*extents, name="k", head="__global__ void", body="y[blockIdx.x * blockDim.x + threadIdx.x] = n;"):
    comments = "".join(f"  // [thread_extent] {extent}\n" for extent in extents)
    return f"{head} {name}(int* y, int n) {{\n{comments}  {body}\n}}\n"


def shapes(launches):
    return [(launch.name, launch.grid, launch.block) for launch in launches]


def test_comments_stand_anywhere_in_the_body():
    body = """for (;;) {
    \t//   [thread_extent]   threadIdx.y   =   2   // rows
      /* [thread_extent] blockIdx.z = 3 */ f("// [thread_extent] blockIdx.y = 9");
    } // [thread_extent] threadIdx.x = 0x20"""
    source = kernel("threadIdx.x = 32", "blockIdx.x=5", body=body)
    assert shapes(kv.read_extents("\ufeff" + source.replace("\n", "\r\n"))) == [("k", (5, 1, 3), (32, 2, 1))]


def test_unequal_repeats_name_both_lines():
    with pytest.raises(kv.SourceError, match="32 on line 2 and 16 on line 4"):
        kv.read_extents(kernel("threadIdx.x = 32", "blockIdx.x = 2", "threadIdx.x = 16"))


@pytest.mark.parametrize(
    "value", ["-1", "0", "", "rows", "one for each row", "4.5", "1,024", "1 / 0", "(n + 255) // 256", "-" * 399 + "1"]
)
def test_a_value_that_is_no_extent_asks_for_the_shape(value):
    with pytest.raises(kv.SourceError, match=r"Line 3 .*Pass grid="):
        kv.read_extents(kernel("threadIdx.x = 4", f"blockIdx.x = {value}"))


@pytest.mark.parametrize("comment", ["blockIdx.w = 4", "blockIdx.x: 4", "blockIdx.x"])
def test_a_malformed_comment_is_not_skipped(comment):
    with pytest.raises(kv.SourceError, match="Line 2 "):
        kv.read_extents(kernel(comment))


@pytest.mark.parametrize(
    "comment",
    [
        *(f"// {label} threadIdx.x = 32" for label in ("[thread extent]", "[thread-extent]", "[threadExtent]")),
        *(f"// {label} threadIdx.x = 32" for label in ("[thread_extents]", "[thread_extnet]", "[block_extent]")),
        *(f"// {label} threadIdx.x = 32" for label in ("thread_extent", "thread_extent:", "(thread_extent)")),
        "// [thread_extent threadIdx.x = 32",
        "//! [thread_extent] threadIdx.x = 32",
        "//[thred_extent]threadIdx.x=32",
        "// [thread extent] blockDim.x = 32",
        "/* [thread extent] threadIdx.x = 32 */",
        "/* The launch:\n * [thread_extent] threadIdx.x = 32\n */",
        "// [thread_extent] blockIdx.y = 1 // [thread_extent] threadIdx.x = 32",
    ],
)
def test_a_misspelt_comment_is_not_skipped(comment):
    line = 3 + comment.startswith("/* The")
    source = kernel("blockIdx.x = 2", body=f"{comment}\n y[threadIdx.x] = n;")
    for read in (kv.read_extents, kv.from_cuda):
        with pytest.raises(kv.SourceError, match=f"Line {line} "):
            read(source)
    assert kv.from_cuda(source, grid=2, block=32).block == (32, 1, 1)


STRAY = "// [thread_extent] threadIdx.x = 32\n"


@pytest.mark.parametrize(
    ("source", "line"),
    [
        (STRAY + kernel("blockIdx.x = 2"), 1),
        (STRAY + kernel(), 1),
        (STRAY + kernel("threadIdx.x = 16"), 1),
        (STRAY.replace("_", " ") + kernel("blockIdx.x = 2"), 1),
        (kernel("blockIdx.x = 2") + STRAY, 5),
        (kernel("blockIdx.x = 2").replace(" {", f" {STRAY}{{"), 1),
        (f"__device__ void f() {{\n{STRAY}}}\n" + kernel("blockIdx.x = 2"), 2),
    ],
    ids=["above", "alone", "unequal", "misspelt", "below", "before the brace", "in a device function"],
)
def test_a_comment_outside_the_body_is_not_skipped(source, line):
    for read in (kv.read_extents, lambda text: kv.from_cuda(text, grid=2)):
        with pytest.raises(kv.SourceError, match=f"Line {line} .* outside every kernel's body"):
            read(source)
    assert kv.from_cuda(source, grid=2, block=8).block == (8, 1, 1)


@pytest.mark.parametrize(
    ("before", "inside"),
    [
        (STRAY, ""),
        ("// [thread_extent] comments give the launch.\n", ""),
        ("__device__ void fused_in() {\n// [thread_extent] threadIdx.x = 8\n}\n", ""),
        (f"/*\n{kernel('threadIdx.y = 2', name='old')}*/\n", ""),
        (f"#if 0\n{kernel('threadIdx.y = 2', name='old')}#endif\n", ""),
        ("", "// // [thread_extent] threadIdx.y = 2"),
        ("", "// thread index: threadIdx.y = row"),
        ("", "// Only threadIdx.y = 0 writes."),
        ("", "// attr [iter_var(threadIdx.y, , threadIdx.y)] thread_extent = 2"),
        ("", "/*\n [thread_extent] threadIdx.x = 32\n */"),
    ],
)
def test_comments_that_lose_nothing_are_passed_over(before, inside):
    source = before + kernel("threadIdx.x = 32", body=f"{inside}\n")
    assert shapes(kv.read_extents(source)) == [("k", (1, 1, 1), (32, 1, 1))]


@pytest.mark.parametrize(("size", "index"), [("blockDim.x", "threadIdx.x"), ("GridDim.y", "blockIdx.y")])
def test_a_size_in_place_of_an_axis_is_pointed_to_its_index(size, index):
    with pytest.raises(kv.SourceError, match=f"write {index} for") as raised:
        kv.read_extents(kernel(f"{size} = 32"))
    assert "Did you mean" not in str(raised.value)


def test_macros_constants_and_conditionals():
    head = "#ifdef BIG\n#define T 64\n#else\n#define T 16\n#endif\nnamespace a {\n  constexpr int N = 1'000;\n"
    source = head + kernel("blockIdx.x = (N + T - 1) / T", "threadIdx.x = T") + "}\n#if 0\n" + kernel(name="old")
    assert shapes(kv.read_extents(source + "#endif")) == [("a::k", (63, 1, 1), (16, 1, 1))]


def test_bodies_that_only_the_compiler_can_choose_between_must_agree():
    source = f"#if __CUDA_ARCH__ > 800\n{kernel('threadIdx.x = 8')}#else\n{kernel('threadIdx.x = 4')}#endif"
    with pytest.raises(kv.SourceError, match="two extents"):
        kv.read_extents(source)


@pytest.mark.parametrize(
    "head", ["__global__ void __launch_bounds__(32, 2)", "__launch_bounds__(2*16) __global__ void"]
)
def test_a_block_above_its_launch_bounds(head):
    assert kv.read_extents(kernel("threadIdx.x = 32", head=head))[0].threads == 32
    with pytest.raises(kv.LaunchError, match=r"64 threads .* __launch_bounds__\(32\)"):
        kv.read_extents(kernel("threadIdx.x = 32", "threadIdx.y = 2", head=head))


def test_kernels_come_in_file_order():
    assert shapes(kv.read_extents(ANTARES.read_text())) == [
        ("row_sums", (2, 1, 1), (4, 1, 1)),
        ("one", (1, 1, 1), (1, 1, 1)),
        ("finish", (1, 1, 1), (8, 1, 1)),
    ]
    assert kv.read_extents(kernel()) == []


@pytest.mark.parametrize(
    "piece",
    [
        *('\\"', "/*", "{", "(", " ", "a", "const ", "const a\n", "typedef ", "__global__ ", "__global__ a(", "[", "<"),
        *("namespace a {", "#if A\n", "__shared__ ", "template <", "// LOCAL: ", 'R"(', "\t", "/"),
    ],
)
def test_long_odd_text_ends(piece):
    """Reading must take linear time: quadratic work on this text would never finish."""
    odd = piece * (90_000 if "\n" in piece else 200_000 // len(piece))
    assert kv.read_extents(odd) == []
    with pytest.raises(kv.SourceError):
        kv.from_cuda(f"// GLOBALS: {odd}\n{odd}")


def test_oversized_source_is_refused():
    with pytest.raises(kv.SourceError, match="past the limits"):
        kv.from_cuda("\n" * 200_000)


@nvrtc
def test_an_antares_file_runs_with_no_arguments():
    loaded = kv.load(ANTARES)
    arrays = loaded.simulate().arrays
    assert arrays["x"].shape == (8, 4) and arrays["x"].any()
    np.testing.assert_allclose(arrays["z"], arrays["x"].sum(1) + arrays["bias"] + 1, rtol=1e-6)
    assert loaded.with_args(reference=lambda x, bias: x.sum(1) + bias + 1).check().elements == 8
    part = kv.load(ANTARES, name="row_sums").simulate().arrays
    np.testing.assert_allclose(part["sums"], arrays["sums"])


@nvrtc
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("bias:int32", "bias:float32", "declares bias as an array of float32"),
        ("-> sums:float32[8]", "-> sums:float32[9]", "both"),
        ("x:float32[8, 4], bias", "x:float32[8 4], bias", "Line 1 lists tensors"),
        ("one --  ->", "one -- x:float32[8, 4] ->", "takes 1 parameter"),
    ],
)
def test_declarations_that_do_not_fit(old, new, message):
    with pytest.raises(kv.SourceError, match=message):
        kv.from_cuda(ANTARES.read_text().replace(old, new))


@nvrtc
@pytest.mark.parametrize("has_globals", [True, False])
@pytest.mark.parametrize("shape", ["1, 8", "8, 1, 1"])
def test_shapes_may_differ_by_axes_of_length_one(shape, has_globals):
    text = ANTARES.read_text().replace("-> sums:float32[8]", f"-> sums:float32[{shape}]")
    text = text.replace("-- x:float32[8, 4]", "-- x:float32[8, 1, 4]")
    arrays = kv.from_cuda(text if has_globals else text.partition("\n")[2]).simulate().arrays
    sums = arrays["x"].reshape(8, 4).sum(1)
    np.testing.assert_allclose(arrays["z"], sums + arrays["bias"] + 1, rtol=1e-6)


@nvrtc
def test_an_expression_is_worked_out_at_the_call():
    loaded = kv.from_cuda(kernel("blockIdx.x = (n + 3) / 4", "threadIdx.x = 4"))
    assert loaded.grid == ("(n + 3) / 4", 1, 1) and loaded.with_args(n=9).grid == (3, 1, 1)
    assert list(loaded.simulate(np.zeros(9, np.int32), 5).arrays["y"]) == [5] * 8 + [0]
    with pytest.raises(kv.LaunchError, match="n = 0"):
        loaded.with_args(n=0)
    with pytest.raises(kv.SourceError, match="y, which is not a scalar"):
        kv.from_cuda(kernel("blockIdx.x = y"))


@nvrtc
def test_arguments_replace_comments():
    source = kernel("blockIdx.x = -1", "threadIdx.x = 4")
    assert shapes(kv.from_cuda(source, grid=np.int64(2)).launches) == [("k", (2, 1, 1), (4, 1, 1))]
    assert kv.from_cuda(source, grid=np.array([2, 3]), block=[1, 2, 3]).block == (1, 2, 3)
    sized = kv.from_cuda(source, grid=lambda n: (n // 4, 2), shared_bytes=lambda n: 4 * n).with_args(n=8)
    assert (sized.grid, sized.launches[0].shared_bytes) == ((2, 2, 1), 32)
    for grid in (2.0, 0, "4", (1, 1, 1, 1), (1, 65536)):
        with pytest.raises(kv.LaunchError):
            kv.from_cuda(source, grid=grid)
    with pytest.raises(kv.SourceError, match="uses size"):
        kv.from_cuda(source, grid=lambda size: size)


@nvrtc
def test_device_limits():
    with pytest.raises(kv.LaunchError, match="device="):
        kv.from_cuda(kernel(), grid=1, block=1, shared_bytes=65536)
    assert kv.from_cuda(kernel(), grid=1, block=1, shared_bytes=65536, device="T4").launches[0].shared_bytes == 65536
    with pytest.raises(kv.LaunchError, match="static"):
        kv.from_cuda(kernel(body="__shared__ int s[16384]; s[n] = 1; *y = *s;"), grid=1, block=1, device="H100")
    with pytest.raises(kv.LaunchError, match="__launch_bounds__"):
        kv.from_cuda(kernel(head="__global__ void __launch_bounds__(sizeof(int))"), grid=1, block=5)


@nvrtc
def test_several_kernels_without_comments_are_listed():
    source = kernel(name="first") + kernel(name="second", head="template <int N> __global__ void")
    for options in ({}, {"grid": 1, "block": 1}):
        with pytest.raises(kv.SourceError, match=r"first, second<\.\.\.>"):
            kv.from_cuda(source, **options)
    for name, message in (("frist", "Did you mean 'first'"), ("second", "template"), ("first", "grid= and block=")):
        with pytest.raises(kv.SourceError, match=message):
            kv.from_cuda(source, name=name)


@nvrtc
@pytest.mark.parametrize(
    ("source", "options"),
    [
        (kernel("threadIdx.x = B", head="template <class T, int B = 2> __global__ void"), {"name": "k<int, 4>"}),
        ("namespace a::b {" + kernel("threadIdx.x = 4") + "}", {"name": "k"}),
        ("namespace {" + kernel("threadIdx.x = 4", head="static __global__ void") + "}", {}),
        ('extern "C" {' + kernel("threadIdx.x = 4") + "}", {}),
        ('#define KERNEL extern "C" __global__ void\n' + kernel("threadIdx.x = 4", head="KERNEL"), {}),
        ("#ifndef T\n#define T 2\n#endif\n" + kernel("threadIdx.x = T"), {"defines": {"T": np.int32(4)}}),
        (f"#if !ON\n{kernel('threadIdx.x = 2')}#else\n{kernel('threadIdx.x = 4')}#endif", {"defines": {"ON": True}}),
        (
            "#define MAKE(T) __global__ void k_##T(T* y, int n) { y[threadIdx.x] = n; }\nMAKE(float)\nMAKE(int)\n",
            {"name": "k_int", "grid": 1, "block": 4},
        ),
        ('#include "made.cuh"\nint main() { k<<<1, 4>>>(0, 0); }', {}),
    ],
)
def test_kernels_however_they_are_declared(tmp_path, source, options):
    (tmp_path / "made.cuh").write_text("#define W 4\n" + kernel("threadIdx.x = W"))
    loaded = kv.from_cuda(source, include_dirs=[tmp_path], **options)
    assert list(loaded.simulate(np.zeros(5, np.int32), 7).arrays["y"]) == [7, 7, 7, 7, 0]

"""A script in the explorer."""

from view_helpers import listing, messages, panels, settled, shown_code, views

import kernelviz as kv

N = kv.size("n")


@kv.device_function
def mirrored(staged, t):
    return staged[31 - t]


@kv.script
def reverse(X: kv.array(N), Y: kv.array(N), by: float, is_synced: bool = True):
    for block in kv.thread_binding(N // 32, "blockIdx.x"):
        staged = kv.shared(32)
        for t in kv.thread_binding(32, "threadIdx.x"):
            staged[t] = by * X[block * 32 + t]
            if is_synced:
                kv.syncthreads()
            Y[block * 32 + t] = mirrored(staged, t)


def python(explorer):
    (view,) = (view for view in views(explorer, "listing") if "kv-python" in view._dom_classes)
    return view, ["".join(text for _, text in line).strip() for line in view.content["listing"]["lines"]]


def test_a_scripts_sizes_and_scalars_are_controls_without_nvrtc(explore, no_nvrtc):
    explorer = explore(reverse)
    assert {name: c.value for name, c in explorer.controls.items()} == {
        "n": 1001,
        "by": 1,
        "is_synced": True,
        "device": "any",
    }
    explorer.controls["n"].value = 64
    assert explorer.kernel.grid == (2, 1, 1) and messages(settled(explorer)) == ["Simulated block 0: no findings."]
    assert panels(explorer)["Y, written"]["caption"] == "the block writes 32 elements"
    explorer.controls["is_synced"].value = False
    (finding,) = settled(explorer).findings
    view, lines = python(explorer)
    assert finding.kind == "race" and [lines[n - 1] for n in view.content["listing"]["notes"]] == [
        "return staged[31 - t]",
        "staged[t] = by * X[block * 32 + t]",
    ]


def test_a_line_of_python_and_its_cuda_are_linked(explore):
    explorer = settled(explore(reverse))
    (view, lines), cuda = python(explorer), [line.strip() for line in shown_code(explorer).splitlines()]
    view._handle_custom_msg({"pick": f"line {lines.index('staged[t] = by * X[block * 32 + t]') + 1}"}, [])
    assert cuda[listing(explorer)["chosen"] - 1] == "staged[t] = by * X[(long long)block * 32 + t];"
    explorer.select(line=cuda.index("__syncthreads();") + 1)
    assert lines[view.content["listing"]["chosen"] - 1] == "kv.syncthreads()"


def test_the_sorts_axis_order_is_a_knob_that_shows_the_limit(explore):
    explorer = explore(kv.examples.merge_sort)
    explorer.controls["n"].value = 8_388_481
    assert "blockIdx.z" in explorer.error and "65535" in explorer.error
    explorer.controls["axes"].value = "zx"
    assert explorer.error is None and explorer.kernel.launches[1].grid == (65536, 1, 1)
    assert "Grid" in panels(settled(explorer)) and not explorer.findings


def test_a_scan_has_its_lanes_and_the_gpu_is_a_control(explore):
    explorer = settled(explore(kv.examples.warp_scan))
    assert len(explorer._board.views.warp_steps) == 5
    explorer.controls["device"].value = "H100"
    assert explorer.kernel.call.program.device.name == "H100"


def test_a_scripts_omitted_inputs_are_single_digits_in_the_lanes(explore):
    first = settled(explore(kv.examples.warp_scan))._board.views.warp_steps[0]
    assert set(first.sent) <= set(range(1, 10)) and len(set(first.sent)) > 4

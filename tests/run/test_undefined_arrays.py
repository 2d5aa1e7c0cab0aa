"""Scratch arrays and what a schedule computes start undefined. A script's omitted arrays start as zeros."""

import numpy as np
import pytest

import kernelviz as kv

ENGINES = ["ir", pytest.param("ptx", marks=pytest.mark.nvrtc)]


def kinds(kernel, **options):
    return [(finding.kind, finding.buffer) for finding in kernel.simulate(strict=False, **options).findings]


def through_scratch(written):
    @kv.script(reference=lambda X: X[::-1])
    def reverse(X: kv.array(64), Y: kv.array(64)):
        kept = kv.scratch(64, "float32")
        for t in kv.thread_binding(written, "threadIdx.x"):
            kept[t] = X[t]
        for block in kv.thread_binding(2, "blockIdx.x"):
            for t in kv.thread_binding(32, "threadIdx.x"):
                Y[block * 32 + t] = kept[63 - block * 32 - t]

    return reverse


@pytest.mark.parametrize("engine", ENGINES)
def test_scratch_that_an_earlier_launch_left_unwritten(engine):
    assert kinds(through_scratch(64), engine=engine) == []
    assert kinds(through_scratch(63), engine=engine) == [("uninitialized", "kept")]


def test_a_check_reports_unwritten_scratch_and_a_sample_raises_no_false_alarm():
    with pytest.raises(kv.KernelFault, match="uninitialized"):
        through_scratch(63).check()
    assert through_scratch(64).check([1]).elements == 32


@pytest.mark.nvrtc
def test_scratch_stays_undefined_in_a_saved_file(tmp_path):
    through_scratch(63).save(tmp_path / "k.cu")
    assert kinds(kv.load(tmp_path / "k.cu")) == [("uninitialized", "kept")]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("is_scratch", [False, True])
def test_an_atomic_finds_zeros_in_an_omitted_array_but_not_in_scratch(engine, is_scratch):
    @kv.script
    def count(total: kv.array(1, "int32"), seen: kv.array(1, "int32")):
        counter = kv.scratch(1, "int32") if is_scratch else total
        for _ in kv.thread_binding(32, "threadIdx.x"):
            kv.atomic_add(counter[0], 1)
        for _ in kv.thread_binding(1, "threadIdx.x"):
            seen[0] = counter[0]

    assert [kind for kind, _ in kinds(count, engine=engine)] == (["uninitialized"] if is_scratch else [])


@pytest.mark.nvrtc
def test_a_schedule_that_adds_to_an_output_which_it_never_cleared():
    kernel = kv.examples.vector_add(n=100).build().rewrite_source(lambda text: text.replace("C[i] =", "C[i] +="))
    assert kinds(kernel, C=np.zeros(100, "float32")) == [("uninitialized", "C")]
    with pytest.raises(kv.KernelFault, match="uninitialized"):
        kernel.check()


def test_an_output_that_a_later_launch_reads_is_defined_there():
    A = kv.placeholder(8, name="A")
    B = kv.compute(8, lambda i: A[i] + 1, name="B")
    assert kv.Schedule([B, kv.compute(8, lambda i: B[7 - i], name="C")]).build().check().elements == 16

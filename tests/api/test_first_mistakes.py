"""The mistakes that a newcomer makes first get messages that say what to do."""

import operator

import numpy as np
import pytest

import kernelviz as kv

X = kv.placeholder(8, name="X")
Y = kv.compute(8, lambda i: 2 * X[i], name="Y")


@pytest.mark.parametrize("function", [np.sqrt, lambda x: np.maximum(x, 0), lambda x: np.where(x > 0, x, 0)])
def test_numpys_functions_point_to_ours(function):
    with pytest.raises(kv.AlgorithmError, match=r"Use kv\.sqrt"):
        kv.compute(8, lambda i: function(X[i]))


@pytest.mark.parametrize("number", [np.float32(2), np.int64(2), np.float64(2), np.array(2.0)], ids=repr)
@pytest.mark.parametrize("operation", [operator.mul, operator.sub, operator.truediv, operator.lt, operator.eq])
def test_a_numpy_number_on_the_left_is_still_a_number(number, operation):
    given, plain = (kv.compute(8, lambda i, n=n: operation(n, X[i]), name="Z") for n in (number, 2))
    assert repr(given) == repr(plain)


def test_a_method_of_the_next_stage_says_how_to_get_there():
    with pytest.raises(AttributeError, match=r"kv\.Schedule\(tensor\)"):
        Y.split("i", 4)
    with pytest.raises(AttributeError, match=r"schedule\.build\(\)\.simulate"):
        kv.Schedule(Y).simulate()
    with pytest.raises(kv.ArgumentError, match=r"kv\.load\(path\)"):
        kv.explore("kernel.cu")


def test_a_notebook_shows_the_users_frames_and_none_of_ours():
    def reference(X):
        return kv.Schedule(Y).split("k", 4)

    with pytest.raises(kv.ScheduleError) as raised:
        kv.Schedule(Y).build().with_args(reference=reference).check()
    outer, inner, message = raised.value._render_traceback_()
    assert outer.endswith(".check()") and inner.endswith('in reference:  return kv.Schedule(Y).split("k", 4)')
    assert message.endswith(str(raised.value))
    raised.value.add_note("A note, such as a sweep adds.")
    assert raised.value._render_traceback_()[-2:] == [message, "A note, such as a sweep adds."]


def test_the_explorer_finds_a_missing_guard_in_the_last_block():
    @kv.script
    def unguarded(Z: kv.array(100)):
        for block in kv.thread_binding(4, "blockIdx.x"):
            for thread in kv.thread_binding(32, "threadIdx.x"):
                Z[block * 32 + thread] = 1

    explorer = kv.explore(unguarded)
    explorer.wait()
    assert explorer.selection.block == 0 and [finding.threads for finding in explorer.findings] == [((3, 4),)]
    explorer.select(block=3)
    assert not any(text.get_text() == "idle" for text in explorer.figure("grid").axes[1].texts)
    explorer.close()

"""The IR engine caches the offsets into local arrays, which must never change the element that is accessed."""

import numpy as np

import kernelviz as kv


def test_an_index_that_depends_on_the_sign_of_a_zero():
    @kv.device_function
    def pick(pair, x):
        return pair[(1 / x > 0).astype("int32")]

    @kv.script
    def choose(X: kv.array(2), Y: kv.array(2, "int32")):
        for _ in kv.thread_binding(1, "threadIdx.x"):
            pair = kv.local(2, "int32")
            pair[0], pair[1] = 10, 20
            for i in range(2):
                Y[i] = pick(pair, X[i])

    assert choose.simulate(np.float32([0.0, -0.0])).arrays["Y"].tolist() == [20, 10]

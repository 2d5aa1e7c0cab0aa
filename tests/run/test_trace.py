"""A `Trace` is plain data: it keeps no simulator alive, and does not change after the simulation."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.sim.machine.machine import Machine

ENGINES = ["ir", pytest.param("ptx", marks=pytest.mark.nvrtc)]


def reverse(bug=None):
    """Return a script with shared memory, a barrier and a shuffle, so that every recorder has something to keep."""

    @kv.script
    def kernel(X: kv.array(64), Y: kv.array(64)):
        for t in kv.thread_binding(64, "threadIdx.x"):
            tile = kv.shared(64, "float32")
            tile[t] = kv.shfl_xor(X[t], 1)
            if bug != "race":
                kv.syncthreads()
            Y[t] = tile[63 - t]
            if bug == "step-limit":
                while Y[t] < 100:
                    Y[t] = 0

    return kernel


@pytest.fixture
def live_machines(monkeypatch):
    """A function that counts the machines which were made during the test and are still alive."""
    made = []
    initialize = Machine.__init__

    def watched(machine, *args):
        made.append(weakref.ref(machine))
        initialize(machine, *args)

    def count():
        assert made
        gc.collect()
        return sum(reference() is not None for reference in made)

    monkeypatch.setattr(Machine, "__init__", watched)
    return count


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("bug", [None, "race", "step-limit"])
def test_a_trace_keeps_no_machine_and_can_be_pickled(live_machines, engine, bug):
    trace = reverse(bug).simulate(engine=engine, strict=False)
    assert [finding.kind for finding in trace.findings] == ([bug] if bug else [])
    assert live_machines() == 0
    copy = pickle.loads(pickle.dumps(trace))
    assert (copy.findings, copy.barriers) == (trace.findings, trace.barriers)
    assert copy.counters.equals(trace.counters) and copy.shuffles.equals(trace.shuffles)
    assert np.array_equal(copy.arrays["Y"], trace.arrays["Y"])


@pytest.mark.parametrize("action", ["simulate", "check"])
def test_the_trace_of_a_fault_keeps_no_machine(live_machines, action):
    with pytest.raises(kv.KernelFault) as raised:
        getattr(reverse("race"), action)()
    assert len(raised.value.trace.shuffles) == 64
    assert live_machines() == 0


@pytest.mark.parametrize("engine", ENGINES)
def test_a_later_write_to_an_argument_does_not_change_the_trace(engine):
    first = np.arange(64, dtype="float32")
    second = np.zeros(64, "float32")
    trace = reverse().simulate(first, second, engine=engine)
    first[:] = -1
    second[:] = -1
    assert trace.arrays["X"].tolist() == list(range(64))
    assert trace.arrays["Y"][:2].tolist() == [62, 63]

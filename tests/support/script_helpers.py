import numpy as np

from kernelviz.cuda.compile import nvrtc

WAYS = [{"engine": "ir"}, *([{"engine": "ptx"}, {"optimize": True}] if nvrtc.is_available() else [])]


def assert_gives(kernel, expected, *args, name="Y", **named):
    """On the IR engine and, with NVRTC, as both kinds of PTX."""
    for way in WAYS:
        copies = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
        actual = kernel.simulate(*copies, **named, **way).arrays[name]
        np.testing.assert_array_equal(actual, expected, err_msg=f"{way}\n{kernel.source}")


def kinds_found(kernel, *args):
    """Those of the IR engine, which the PTX engine must share."""
    first, *others = ([f.kind for f in kernel.simulate(*args, strict=False, **way).findings] for way in WAYS[:2])
    assert all(other == first for other in others), kernel.source
    return first

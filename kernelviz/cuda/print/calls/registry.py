from typing import Any


def prints(kind: type) -> Any:
    """Do nothing: `intrinsics.py` prints every kind of call."""
    return lambda function: function

from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")


def prints(kind: type) -> Callable[[_T], _T]:
    """Do nothing: `intrinsics.py` prints every kind of call."""
    return lambda function: function

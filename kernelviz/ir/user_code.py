"""A `__device__` function that its user wrote in CUDA."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelviz.errors import AlgorithmError, error_text
from kernelviz.ir.dtypes import DType
from kernelviz.ir.expr import Call, Expr, Intrinsic, Use, walk


@dataclass(frozen=True)
class UserFunction(Intrinsic):
    """`defined` names every function in `source`. `uses` says, of each pointer, what is done with it."""

    name: str
    source: str
    defined: tuple[str, ...]
    parameters: tuple[DType, ...]
    uses: tuple[Use | None, ...]
    result: DType | None
    numpy: Callable[..., Any] | None = field(default=None, compare=False)

    @property
    def pointers(self) -> Mapping[int, Use]:
        return {position: use for position, use in enumerate(self.uses) if use}

    @property
    def is_pure(self) -> bool:
        return self.result is not None and not self.pointers

    def compute(self, *arrays: Any) -> Any:
        assert self.numpy and self.result
        given = np.broadcast_arrays(*arrays)
        try:
            values = np.asarray(self.numpy(*given)).astype(self.result.numpy)
            return np.broadcast_to(values, given[0].shape if given else ())[()]
        except Exception as error:
            raise AlgorithmError(
                f"The numpy= function of {self.name} failed. It is given whole arrays, so use np.where for a choice. "
                f"{error_text(error)}"
            ) from error

    def python(self, kv_name: str, argument_texts: Sequence[str]) -> str:
        return f"{kv_name}.device_function({self.source!r}, name={self.name!r})({', '.join(argument_texts)})"


def user_functions(exprs: Iterable[Expr]) -> list[UserFunction]:
    """In order of first use. Raises AlgorithmError if two sources define one name."""
    calls = (node.what for expr in exprs for node in walk(expr) if type(node) is Call)
    found = list({id(what): what for what in calls if isinstance(what, UserFunction)}.values())
    sources: dict[str, str] = {}
    for name, source in ((name, function.source) for function in found for name in function.defined):
        if sources.setdefault(name, source) != source:
            raise AlgorithmError(
                f"Two device functions are called {name!r}, and their sources differ. Rename one. "
                "If you re-ran the cell that makes one, re-run the cells that use it too."
            )
    return found

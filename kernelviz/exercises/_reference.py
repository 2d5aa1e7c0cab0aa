"""The Python in a sheet's Reference: it makes a kernel's arguments at some sizes, and the results to expect."""

from __future__ import annotations

import ast
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from kernelviz.api.schedule import Schedule
from kernelviz.errors import error_text
from kernelviz.exercises._markdown import SheetCode, SheetError, SheetLine
from kernelviz.lang.tensor import Tensor
from kernelviz.sim.machine.lanes import Array

Sizes = Mapping[str, int]


class Case(NamedTuple):
    """What an answer is called with at one set of sizes, and what it must leave in its outputs."""

    sizes: Sizes
    arguments: Mapping[str, Any]  # arrays and scalars, with the outputs as they start
    expected: Mapping[str, Array]


def sizes_text(sizes: Sizes) -> str:
    return ", ".join(f"{name} = {value:,}" for name, value in sizes.items())


def starting_names() -> dict[str, Any]:
    """Return the names that a sheet's Python has without an import."""
    # kernelviz imports this module, so this module cannot import kernelviz at its top.
    return {"kv": sys.modules["kernelviz"], "np": np, "__name__": "__sheet__"}


def parse_python(code: SheetCode) -> ast.Module:
    """Return the code's tree, with the sheet's own line numbers."""
    path, line = code.place
    try:
        return ast.parse("\n" * (line - 1) + code.text, str(path))
    except SyntaxError as error:
        raise SheetLine(path, error.lineno or line).error(f"This is not valid Python: {error.msg}.") from None


class SheetReference:
    """The functions `reference`, `algorithm` and `arguments` that a sheet defines.

    Each is called with the values that its parameters name. `names` holds everything that the sheet's Python defined.
    """

    def __init__(self, code: SheetCode) -> None:
        self._place = code.place
        self.names = starting_names()
        tree = parse_python(code)
        with self.reporting_errors(code.place):
            exec(compile(tree, str(code.place.path), "exec", dont_inherit=True), self.names)
        if not callable(self.names.get("reference")):
            raise code.place.error("Define `reference`, which gives the right result: def reference(X): return 2 * X")
        self.has_algorithm = callable(self.names.get("algorithm"))
        self._has_arguments = callable(self.names.get("arguments"))
        if not (self.has_algorithm or self._has_arguments):
            raise code.place.error(
                "Define `arguments`, which returns a dict of the kernel's arguments at some sizes, "
                "or `algorithm`, which returns a tensor from kv.compute."
            )

    def algorithm(self, sizes: Sizes) -> Tensor:
        tensor = self._call("algorithm", sizes, sizes)
        if not isinstance(tensor, Tensor):
            kind = type(tensor).__name__
            raise self._place_of("algorithm").error(f"algorithm must return a tensor from kv.compute, not {kind}.")
        return tensor

    def schedule(self, sizes: Sizes) -> Schedule:
        with self.reporting_errors(self._place_of("algorithm"), sizes):
            return Schedule(self.algorithm(sizes))

    def case(self, sizes: Sizes) -> Case:
        """Return the arguments and the expected outputs at these sizes. They are the same on every call."""
        random = np.random.default_rng(0)
        arguments, outputs = self._arrays_of_algorithm(sizes, random) if self.has_algorithm else ({}, [])
        if self._has_arguments:
            arguments |= self._own_arguments(sizes, random)
        # The reference gets copies, since it may work in place.
        copies = {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in arguments.items()}
        result = self._call("reference", {**sizes, **copies}, sizes)
        return Case(sizes, arguments, self._as_expected(result, arguments, outputs, sizes))

    def function_of(self, case: Case) -> Callable[..., Any]:
        """Return the reference as `Kernel.check` takes one: a function of the kernel's arguments alone."""

        def by_name(**arguments: Any) -> Any:
            result = self._call("reference", {**case.sizes, **arguments}, case.sizes)
            return result if isinstance(result, Mapping) else dict.fromkeys(case.expected, result)

        taken = [name for name in self._parameters("reference") if name in case.arguments]
        parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in taken]
        vars(by_name)["__signature__"] = inspect.Signature(parameters)
        return by_name

    @contextmanager
    def reporting_errors(self, place: SheetLine, sizes: Sizes | None = None) -> Iterator[None]:
        """Convert an error in the sheet's Python to a SheetError at the line that raised it, or else at `place`."""
        try:
            yield
        except SheetError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(place.path) and frame.lineno]
            place = SheetLine(place.path, lines[-1]) if lines else place
            when = f" (with {sizes_text(sizes)})" if sizes else ""
            raise place.error(f"{error_text(error)}{when}") from None

    def _arrays_of_algorithm(self, sizes: Sizes, random: np.random.Generator) -> tuple[dict[str, Any], list[str]]:
        """Return the arrays, and the output's name. Inputs are single digits, so every order of addition is exact."""
        algorithm = self.schedule(sizes).plan.algorithm
        (output,) = algorithm.outputs
        with self.reporting_errors(self._place_of("algorithm"), sizes):
            arrays = {one.name: random.integers(0, 10, one.shape).astype(one.dtype.numpy) for one in algorithm.inputs}
            # The output starts as a value that no answer would write, so that an unwritten element shows.
            dtype = output.dtype.numpy
            start = np.iinfo(dtype).max if dtype.kind in "iu" else np.nan
            return {**arrays, output.name: np.full(output.shape, start, dtype)}, [output.name]

    def _own_arguments(self, sizes: Sizes, random: np.random.Generator) -> dict[str, Any]:
        place = self._place_of("arguments")
        arguments = self._call("arguments", {"random": random, **sizes}, sizes)
        if not isinstance(arguments, Mapping):
            raise place.error(
                f'arguments must return a dict such as {{"X": x, "Y": y}}, not {type(arguments).__name__}.'
            )
        for name, value in arguments.items():
            if not isinstance(value, np.ndarray | np.generic | int | float):
                raise place.error(f"The argument {name} must be a NumPy array or a number, not {type(value).__name__}.")
        return dict(arguments)

    def _as_expected(
        self, result: Any, arguments: Mapping[str, Any], outputs: list[str], sizes: Sizes
    ) -> dict[str, Array]:
        """Return the reference's result as arrays by name, each checked against the shape of its argument."""
        place = self._place_of("reference")
        arrays = [name for name, value in arguments.items() if isinstance(value, np.ndarray)]
        if result is None or (isinstance(result, Mapping) and not result):
            raise place.error("reference returns nothing. It must return the result, or a dict of results by name.")
        if not isinstance(result, Mapping):
            outputs = outputs or [name for name in arrays if name not in self._parameters("reference")]
            if len(outputs) != 1:
                raise place.error('Say which array each result belongs in, with a dict: return {"Y": 2 * X}')
            result = {outputs[0]: result}
        with self.reporting_errors(place, sizes):
            expected = {name: np.asarray(values) for name, values in result.items()}
        for name, values in expected.items():
            if name not in arrays:
                raise place.error(f"reference returns {name!r}, but the kernel's arrays are: {', '.join(arrays)}.")
            shape = arguments[name].shape
            if np.squeeze(values).shape != np.squeeze(arguments[name]).shape:
                raise place.error(
                    f"reference gives the shape {values.shape} with {sizes_text(sizes)}, but {name} has {shape}."
                )
        return {name: values.reshape(arguments[name].shape) for name, values in expected.items()}

    def _call(self, function: str, known: Mapping[str, Any], sizes: Sizes) -> Any:
        """Call one of the sheet's functions, passing those of the `known` values that it has parameters for."""
        place = self._place_of(function)
        parameters = self._parameters(function)
        for name, parameter in parameters.items():
            if name not in known and parameter.default is parameter.empty:
                raise place.error(f"{function} asks for {name!r}, but it can be given only: {', '.join(known)}.")
        with self.reporting_errors(place, sizes):
            return self.names[function](**{name: known[name] for name in parameters if name in known})

    def _parameters(self, function: str) -> Mapping[str, inspect.Parameter]:
        with self.reporting_errors(self._place_of(function)):
            return inspect.signature(self.names[function]).parameters

    def _place_of(self, function: str) -> SheetLine:
        code = getattr(self.names.get(function), "__code__", None)
        if code and code.co_filename == str(self._place.path):
            return SheetLine(self._place.path, code.co_firstlineno)
        return self._place

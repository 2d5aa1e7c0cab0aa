"""A script's Python source, and errors that point into it."""

from __future__ import annotations
import __future__

import ast
import inspect
import textwrap
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from kernelviz.errors import AlgorithmError, KernelvizError, error_text
from kernelviz.ir.stmt import PythonLine


class ScriptSource:
    """The source and syntax tree of a decorated function.

    `nearby` holds the variables of the scope where it was decorated, which a postponed annotation may refer to.
    """

    def __init__(self, function: Callable[..., Any], decorator: str, nearby: Mapping[str, Any]) -> None:
        if not inspect.isfunction(function) or function.__name__ == "<lambda>":
            raise AlgorithmError(f"{decorator} goes above a `def`; it got {type(function).__name__}.")
        self.function = function
        self.name = function.__name__
        self.file = function.__code__.co_filename
        try:
            self.lines, self.first_line = inspect.getsourcelines(function)
        except OSError:
            raise AlgorithmError(
                f"{decorator} reads the source of {self.name}, and Python has not kept it. "
                "Define it in a file or a notebook cell, and not through exec() or `python -c`."
            ) from None
        header = ["if 1:\n"] if self.lines[0][0].isspace() else []  # so that an indented `def` parses
        tree = ast.parse("".join(header + self.lines))
        ast.increment_lineno(tree, self.first_line - 1 - len(header))
        definition = next(n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
        self.definition = definition
        self.signature = inspect.signature(function)
        self.local_names = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
        with self.locating_errors(definition):
            if inspect.isgeneratorfunction(function) or isinstance(definition, ast.AsyncFunctionDef):
                raise AlgorithmError("A kernel cannot be a generator or a coroutine.")
            if definition.args.vararg or definition.args.kwarg:
                raise AlgorithmError("A kernel names each of its parameters, so it cannot take *args or **kwargs.")
            self.annotations = dict(function.__annotations__)
            if function.__code__.co_flags & __future__.annotations.compiler_flag:
                names = {**self.outer_names, **nearby}
                self.annotations = {name: eval(text, names) for name, text in self.annotations.items()}

        self.annotations = {name: kind for name, kind in self.annotations.items() if kind is not Any}

    @property
    def text(self) -> str:
        """The function's source from its `def` on, without decorators or indentation."""
        return textwrap.dedent("".join(self.lines[self.definition.lineno - self.first_line :]))

    @property
    def parameters(self) -> list[ast.arg]:
        given = self.definition.args
        return [*given.posonlyargs, *given.args, *given.kwonlyargs]

    @property
    def outer_names(self) -> Mapping[str, Any]:
        """The variables that the function can see outside itself: its closure, then its globals."""
        enclosing = {}
        for name, cell in zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                enclosing[name] = cell.cell_contents
        return ChainMap(enclosing, self.function.__globals__)

    def line_of(self, node: ast.stmt | ast.arg) -> PythonLine:
        return PythonLine(self.name, node.lineno, self.lines[node.lineno - self.first_line].strip())

    @contextmanager
    def locating_errors(self, node: ast.stmt | ast.arg) -> Iterator[None]:
        """Add the line of `node` to any error raised in the block, unless a nested statement has added its own."""
        try:
            yield
        except Exception as error:
            if getattr(error, "located_in", None) is self:
                raise
            line = self.line_of(node)
            kind = type(error) if isinstance(error, KernelvizError) else AlgorithmError
            located = kind(
                f'{error_text(error)}\n  File "{self.file}", line {line.number}, in {self.name}\n    {line.text}'
            )
            located.located_in = self  # type: ignore[attr-defined]
            raise located from (error.__cause__ if isinstance(error, KernelvizError) else error)

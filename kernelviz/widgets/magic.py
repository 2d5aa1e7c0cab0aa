"""The `%%kernelviz` cell magic. Nothing here loads IPython unless it is already running."""

from __future__ import annotations

import inspect
import io
import itertools
import keyword
import re
import sys
import tokenize
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelviz.api.kernel import Kernel
from kernelviz.api.loading import from_cuda
from kernelviz.cuda.read.scanner import integer_constants
from kernelviz.errors import ArgumentError, KernelvizError
from kernelviz.run.call import MagicLine
from kernelviz.widgets import explore
from kernelviz.widgets.advice import in_magic_syntax
from kernelviz.widgets.magic_suggestions import (
    corrected_arguments,
    missing_arguments,
    suggested_launch,
    without_c_syntax,
)

if TYPE_CHECKING:
    from kernelviz.widgets.explorer.explorer import Explorer

_USAGE = "Write, for example: %%kernelviz kernel grid=4 block=(16, 16) A=a n=100"


def load_ipython_extension(shell: Any) -> None:
    """Add the `%%kernelviz` cell magic to an IPython shell.

    `%load_ext kernelviz` calls this, and so does `import kernelviz` in a notebook.

    Args:
        shell: The shell, as `get_ipython()` returns it.

    Example:
        >>> kv.load_ipython_extension(get_ipython())  # doctest: +SKIP
    """
    from IPython.core.magic import no_var_expand

    def kernelviz(line: str, cell: str) -> Explorer:
        """Open the explorer on the CUDA in this cell.

            %%kernelviz [variable] grid=4 block=(16, 16) A=a n=100 reference=lambda A: 2 * A

        The line takes the options of `kv.from_cuda` and the arguments of `Kernel.with_args`, as Python
        expressions. `variable` receives the kernel.
        """
        try:
            magic, values = _read_line(shell, line, cell)
            # The magic's own line stays as a comment, so that every line keeps its number in the cell.
            source = f"// %%kernelviz {magic.variable or ''}".rstrip() + f"\n{cell}"
            kernel = _kernel_of(source, magic, values, shell.user_ns)
        except KernelvizError as error:
            # IPython shows this in place of a traceback, which would hold none of the user's code.
            message = [f"{type(error).__name__}: {error}"]
            vars(error)["_render_traceback_"] = message.copy
            raise
        if magic.variable:
            shell.user_ns[magic.variable] = kernel
        return explore(kernel)

    shell.register_magic_function(no_var_expand(kernelviz), "cell")  # braces on the line are Python's


def load_if_in_ipython() -> None:
    """Add the magic if an IPython shell is running."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    if get_shell and (shell := get_shell()):
        load_ipython_extension(shell)


def parse_line(line: str) -> tuple[str | None, dict[str, str]]:
    """Return the variable that a `%%kernelviz` line names, if any, and the text of each expression by its name."""
    line = line.strip()
    try:
        tokens = list(tokenize.generate_tokens(io.StringIO(line).readline))
    except (tokenize.TokenError, SyntaxError):
        raise ArgumentError(f"The %%kernelviz line has an unmatched bracket or quote. {_USAGE}") from None
    keywords = []  # each name before an "=", with the columns where it starts and where its expression starts
    depth = 0  # of brackets
    open_lambdas = 0
    for token, following in itertools.pairwise(tokens):
        if token.type == tokenize.COMMENT:
            line = line[: token.start[1]]
        elif token.type == tokenize.OP and token.string in "([{":
            depth += 1
        elif token.type == tokenize.OP and token.string in ")]}":
            depth -= 1
        elif token.string == ":" and open_lambdas and not depth:
            open_lambdas -= 1
        elif token.type == tokenize.NAME and not depth:
            if following.string == "=" and not open_lambdas:
                keywords.append((token.string, token.start[1], following.end[1]))
            elif token.string == "lambda":
                open_lambdas += 1  # its parameters may have defaults
    starts = [*(start for _, start, _ in keywords), len(line)]
    variable = line[: starts[0]].strip().removesuffix(",").rstrip()
    if variable and (not variable.isidentifier() or keyword.iskeyword(variable)):
        raise ArgumentError(f"{variable!r} is neither a variable's name nor name=value. {_USAGE}")
    expressions: dict[str, str] = {}
    for (name, _, start), end in zip(keywords, starts[1:], strict=True):
        if name in expressions:
            raise ArgumentError(f"{name}= is given twice on the %%kernelviz line.")
        expressions[name] = line[start:end].strip().removesuffix(",").rstrip()
    return variable or None, expressions


def _read_line(shell: Any, line: str, cell: str) -> tuple[MagicLine, dict[str, Any]]:
    """Return the parsed line, and the value of each of its expressions."""
    constants = {name: int(match["value"]) for name, match in integer_constants(cell).items()}
    extra_names = {name: value for name, value in {"np": np, **constants}.items() if name not in shell.user_ns}
    try:
        variable, expressions = parse_line(line)
        values = {name: _evaluate(shell, name, text, extra_names) for name, text in expressions.items()}
    except ArgumentError as error:
        in_python = without_c_syntax(line, cell)
        if in_python == line:
            raise
        raise ArgumentError(f"The line is Python, with no <<<>>> or dim3. Write:\n\t%%kernelviz {in_python}") from error
    candidates = (f"kernel{number or ''}" for number in itertools.count())
    spare_variable = next(name for name in candidates if name not in shell.user_ns)
    return MagicLine(variable, expressions, spare_variable), values


def _evaluate(shell: Any, name: str, text: str, extra_names: Mapping[str, Any]) -> Any:
    """Return the value of the expression `text`, which may use the notebook's variables and `extra_names`."""
    try:
        if extra_names.keys() & re.findall(r"\w+", text):
            return eval(text, {**extra_names, **shell.user_ns})
        return shell.ev(text)
    except SyntaxError:
        raise ArgumentError(f"In {name}={text}, the value is not one Python expression. {_USAGE}") from None
    except Exception as error:
        advice = ". The line is Python: make that variable in another cell first." if type(error) is NameError else ""
        raise ArgumentError(f"{name}={text} failed with {type(error).__name__}: {error}{advice}") from error


def _kernel_of(source: str, magic: MagicLine, values: dict[str, Any], notebook: Mapping[str, Any]) -> Kernel:
    option_names = [p.name for p in inspect.signature(from_cuda).parameters.values() if p.kind is p.KEYWORD_ONLY]
    options = {name: value for name, value in values.items() if name in option_names}
    try:
        kernel = from_cuda(source, **options)
    except KernelvizError as error:
        is_about_launch = re.search(r"\b(grid|block|name)=|must be an integer", str(error))
        suggested = suggested_launch(source, options) if is_about_launch else {}
        _add_advice(error, magic, {**magic.expressions, **suggested})
        raise
    arguments = {name: value for name, value in values.items() if name not in option_names}
    # With no NVRTC the parameters are unknown. The explorer still shows the source and grid, and says why.
    if kernel.call.program.knows_parameters:
        try:
            kernel = kernel.with_args(**arguments)
        except KernelvizError as error:
            _add_advice(error, magic, corrected_arguments(kernel, magic.expressions, arguments))
            raise
        missing = missing_arguments(kernel, notebook)
        # A parameter that has an option's name can be passed only in args=.
        clashing = {name: missing.pop(name) for name in (*option_names, "reference") if name in missing}
        if clashing:
            missing["args"] = "{" + ", ".join(f'"{name}": {text}' for name, text in clashing.items()) + "}"
        magic = replace(magic, suggested=missing)
    return Kernel(replace(kernel.call, magic_line=magic))


def _add_advice(error: KernelvizError, magic: MagicLine, corrected: Mapping[str, str]) -> None:
    """Reword `error` in the magic's syntax, and end it with the corrected line if that differs from the user's."""
    message = in_magic_syntax(str(error))
    if corrected != magic.expressions:
        message += f"\nTry this line:{replace(magic, expressions=corrected).to_copy({})}"
    error.args = (message,)

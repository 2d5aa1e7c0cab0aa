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
from kernelviz.widgets.magic_mending import launch_options, mended_arguments, missing_arguments, without_c_syntax
from kernelviz.widgets.tabs.advice import in_the_magics_words

if TYPE_CHECKING:
    from kernelviz.widgets.explorer.explorer import Explorer

_USAGE = "Write, for example: %%kernelviz kernel grid=4 block=(16, 16) A=a n=100"


def load_ipython_extension(shell: Any) -> None:
    """Add `%%kernelviz` to an IPython shell. `%load_ext kernelviz` calls this."""
    from IPython.core.magic import no_var_expand

    def kernelviz(line: str, cell: str) -> Explorer:
        """Open the explorer on the CUDA in this cell.

            %%kernelviz [variable] grid=4 block=(16, 16) A=a n=100 reference=lambda A: 2 * A

        The line takes the options of `kv.from_cuda` and the arguments of `Kernel.with_args`, as Python
        expressions. `variable` receives the kernel.
        """
        try:
            magic, values = _read(shell, line, cell)
            # The magic's own line stays as a comment, so that every line keeps its number in the cell.
            source = f"// %%kernelviz {magic.variable or ''}".rstrip() + f"\n{cell}"
            kernel = _kernel_of(source, magic, values, shell.user_ns)
        except KernelvizError as error:
            # The user's only frame is the call that IPython made of the whole cell, so it is left out too.
            message = [f"{type(error).__name__}: {error}"]
            vars(error)["_render_traceback_"] = message.copy
            raise
        if magic.variable:
            shell.user_ns[magic.variable] = kernel
        return explore(kernel)

    shell.register_magic_function(no_var_expand(kernelviz), "cell")  # braces on the line are Python's


def load_if_in_ipython() -> None:
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    if get_shell and (shell := get_shell()):
        load_ipython_extension(shell)


def parse_line(line: str) -> tuple[str | None, dict[str, str]]:
    """The variable's name, if there is one, and the text of each `name=expression`."""
    line = line.strip()
    try:
        tokens = list(tokenize.generate_tokens(io.StringIO(line).readline))
    except (tokenize.TokenError, SyntaxError):
        raise ArgumentError(f"The %%kernelviz line has an unmatched bracket or quote. {_USAGE}") from None
    names = []
    depth = 0
    open_lambdas = 0
    for token, following in itertools.pairwise(tokens):
        if token.type == tokenize.COMMENT:
            line = line[: token.start[1]]
        elif token.type == tokenize.OP:
            depth += (token.string in "([{") - (token.string in ")]}")
            open_lambdas -= bool(token.string == ":" and open_lambdas and not depth)
        elif token.type == tokenize.NAME and not depth:
            if following.string == "=" and not open_lambdas:
                names.append((token.string, token.start[1], following.end[1]))
            elif token.string == "lambda":
                open_lambdas += 1  # its parameters may have defaults
    starts = [*(start for _, start, _ in names), len(line)]
    variable = line[: starts[0]].strip().removesuffix(",").rstrip()
    if variable and (not variable.isidentifier() or keyword.iskeyword(variable)):
        raise ArgumentError(f"{variable!r} is neither a variable's name nor name=value. {_USAGE}")
    expressions: dict[str, str] = {}
    for (name, _, start), end in zip(names, starts[1:], strict=True):
        if name in expressions:
            raise ArgumentError(f"{name}= is given twice on the %%kernelviz line.")
        expressions[name] = line[start:end].strip().removesuffix(",").rstrip()
    return variable or None, expressions


def _read(shell: Any, line: str, cell: str) -> tuple[MagicLine, dict[str, Any]]:
    """The line, and the value of each of its expressions."""
    constants = {name: int(match["value"]) for name, match in integer_constants(cell).items()}
    lent = {name: value for name, value in {"np": np, **constants}.items() if name not in shell.user_ns}
    try:
        variable, expressions = parse_line(line)
        values = {name: _evaluate(shell, name, text, lent) for name, text in expressions.items()}
    except ArgumentError as error:
        if (in_python := without_c_syntax(line, cell)) == line:
            raise
        raise ArgumentError(f"The line is Python, with no <<<>>> or dim3. Write:\n\t%%kernelviz {in_python}") from error
    names = (f"kernel{number or ''}" for number in itertools.count())
    return MagicLine(variable, expressions, next(name for name in names if name not in shell.user_ns)), values


def _evaluate(shell: Any, name: str, text: str, lent: Mapping[str, Any]) -> Any:
    """`lent` are names that the line may use though the notebook lacks them."""
    try:
        if lent.keys() & re.findall(r"\w+", text):
            return eval(text, {**lent, **shell.user_ns})
        return shell.ev(text)
    except SyntaxError:
        raise ArgumentError(f"In {name}={text}, the value is not one Python expression. {_USAGE}") from None
    except Exception as error:
        advice = ". The line is Python: make that variable in another cell first." if type(error) is NameError else ""
        raise ArgumentError(f"{name}={text} failed with {type(error).__name__}: {error}{advice}") from error


def _kernel_of(source: str, magic: MagicLine, values: dict[str, Any], notebook: Mapping[str, Any]) -> Kernel:
    known = [p.name for p in inspect.signature(from_cuda).parameters.values() if p.kind is p.KEYWORD_ONLY]
    options = {name: value for name, value in values.items() if name in known}
    try:
        kernel = from_cuda(source, **options)
    except KernelvizError as error:
        is_about_launch = re.search(r"\b(grid|block|name)=|must be an integer", str(error))
        _advise(error, magic, {**magic.expressions, **(launch_options(source, options) if is_about_launch else {})})
        raise
    arguments = {name: value for name, value in values.items() if name not in known}
    # With no NVRTC the parameters are unknown. The explorer still shows the source and grid, and says why.
    if kernel.call.program.knows_parameters:
        try:
            kernel = kernel.with_args(**arguments)
        except KernelvizError as error:
            _advise(error, magic, mended_arguments(kernel, magic.expressions, arguments))
            raise
        missing = missing_arguments(kernel, notebook)
        clashing = {name: missing.pop(name) for name in (*known, "reference") if name in missing}
        if clashing:
            missing["args"] = "{" + ", ".join(f'"{name}": {text}' for name, text in clashing.items()) + "}"
        magic = replace(magic, suggested=missing)
    return Kernel(replace(kernel.call, magic_line=magic))


def _advise(error: KernelvizError, magic: MagicLine, mended: Mapping[str, str]) -> None:
    """Put the error in the magic's words, and end it with the mended line if that differs."""
    message = in_the_magics_words(str(error))
    if mended != magic.expressions:
        message += f"\nTry this line:{replace(magic, expressions=mended).to_copy({})}"
    error.args = (message,)

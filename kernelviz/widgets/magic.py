"""The `%%kernelviz` cell magic. Nothing here loads IPython unless it is already running."""

from __future__ import annotations

import inspect
import io
import itertools
import keyword
import sys
import tokenize
from typing import TYPE_CHECKING, Any

from kernelviz.api.kernel import Kernel
from kernelviz.api.loading import from_cuda
from kernelviz.errors import ArgumentError, KernelvizError
from kernelviz.widgets import explore

if TYPE_CHECKING:
    from kernelviz.widgets.explorer import Explorer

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
            variable, expressions = parse_line(line)
            values = {name: _evaluate(shell, name, text) for name, text in expressions.items()}
            # The magic's own line stays as a comment, so that every line keeps its number in the cell.
            kernel = _kernel_of(f"// %%kernelviz {variable or ''}".rstrip() + f"\n{cell}", values)
        except KernelvizError as error:
            # The user's only frame is the call that IPython made of the whole cell, so it is left out too.
            message = [f"{type(error).__name__}: {error}"]
            vars(error)["_render_traceback_"] = message.copy
            raise
        if variable:
            shell.user_ns[variable] = kernel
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
    names, depth, open_lambdas = [], 0, 0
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


def _evaluate(shell: Any, name: str, text: str) -> Any:
    try:
        return shell.ev(text)
    except SyntaxError:
        raise ArgumentError(f"In {name}={text}, the value is not one Python expression. {_USAGE}") from None
    except Exception as error:
        raise ArgumentError(f"{name}={text} failed with {type(error).__name__}: {error}") from error


def _kernel_of(source: str, values: dict[str, Any]) -> Kernel:
    known = [p.name for p in inspect.signature(from_cuda).parameters.values() if p.kind is p.KEYWORD_ONLY]
    kernel = from_cuda(source, **{name: value for name, value in values.items() if name in known})
    arguments = {name: value for name, value in values.items() if name not in known}
    # With no NVRTC the parameters are unknown. The explorer still shows the source and grid, and says why.
    return kernel.with_args(**arguments) if arguments and kernel._program.code.is_available else kernel

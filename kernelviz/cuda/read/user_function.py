"""Read the name and the types of a user's `__device__` function from its text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable
from typing import Any

from kernelviz.cuda.c_types import C_TYPES
from kernelviz.cuda.read.scanner import clean_source, split_list, without_comments, without_directives
from kernelviz.errors import AlgorithmError, suggest
from kernelviz.ir.calls import UserFunction
from kernelviz.ir.dtypes import DType, as_dtype
from kernelviz.ir.expr import Use

_DEFINITION = re.compile(r"\b__device__\b(?P<result>[\w\s*&]*?)\b(?P<name>\w+)\s*+\((?P<parameters>[^()]*+)\)\s*+\{")
_QUALIFIERS = {"inline", "__inline__", "__forceinline__", "__noinline__", "__host__", "static", "constexpr"}
_QUALIFIERS |= {"const", "volatile", "__restrict__"}
_OTHER_SPELLINGS = {"unsigned int": "uint32", "long long int": "int64", "size_t": "uint64", "half": "float16"}
_TYPES = {text: dtype for dtype, text in C_TYPES.items()}
_TYPES |= {text: as_dtype(name) for text, name in _OTHER_SPELLINGS.items()}


def read_user_function(text: str, name: str | None, numpy: Callable[..., Any] | None) -> UserFunction:
    """Return the function called `name` in `text`, or by default the last one. `numpy` computes the same in NumPy."""
    source = "\n".join(line.rstrip() for line in textwrap.dedent(clean_source(text)).strip().split("\n"))
    code = without_directives(without_comments(source))
    if "__global__" in code:
        raise AlgorithmError("This text has a __global__ function. Open a whole kernel with kv.from_cuda.")
    definitions = list(_DEFINITION.finditer(code))
    names = [definition["name"] for definition in definitions]
    if not names:
        raise AlgorithmError(
            "The text defines no function such as `__device__ float twice(float x) { return 2 * x; }`."
        )
    chosen = names[-1] if name is None else str(name).strip()
    if chosen not in names:
        raise AlgorithmError(f"The text has no __device__ function {chosen!r}. {suggest(chosen, names, 'functions')}")
    if names.count(chosen) > 1:
        raise AlgorithmError(f"The text defines {chosen} {names.count(chosen)} times. Give each a name of its own.")
    found = definitions[names.index(chosen)]
    listed = [part for part in split_list(found["parameters"]) if part not in ("", "void")]
    parameters = [_parameter(part, chosen) for part in listed]
    returned = " ".join(word for word in found["result"].split() if word not in _QUALIFIERS)
    result = None if returned == "void" else _type(returned, f"{chosen} returns {returned!r}")
    dtypes = tuple(dtype for dtype, _ in parameters)
    uses = tuple(use for _, use in parameters)
    function = UserFunction(chosen, source, tuple(dict.fromkeys(names)), dtypes, uses, result, numpy)
    if numpy and not function.is_pure:
        raise AlgorithmError(f"numpy= is for a function from numbers to a number, and {chosen} is not one.")
    return function


def _parameter(text: str, function: str) -> tuple[DType, Use | None]:
    """Return a parameter's type, and for a pointer whether the function may write through it."""
    words = re.findall(r"\w+|\S", text.partition("=")[0])
    use: Use | None = None
    if "*" in words:
        use = "read" if "const" in words[: words.index("*")] else "update"
        words.remove("*")
    *kind, last = [word for word in words if word not in _QUALIFIERS] or [""]
    is_unnamed = " ".join([*kind, last]) in _TYPES
    return _type(" ".join([*kind, last] if is_unnamed else kind), f"{function} takes {text!r}"), use


def _type(text: str, context: str) -> DType:
    if text not in _TYPES:
        raise AlgorithmError(
            f"{context}, and kernelviz passes only numbers and pointers to them. Wrap it in a function of these types: "
            f"{', '.join(_TYPES)}."
        )
    return _TYPES[text]

"""`help()` of every public name gives its arguments, its result and an example, and every example runs."""

import doctest
import inspect
import re

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.widgets.explorer.explorer import Explorer
from kernelviz.widgets.one_shuffle import ShuffleExplorer


def _members(prefix, owner):
    """Yield each public function, class, method and property of a module or a class, with its dotted name."""
    names = owner.__all__ if inspect.ismodule(owner) else [name for name in dir(owner) if not name.startswith("_")]
    for name in names:
        member = getattr(owner, name) if inspect.ismodule(owner) else inspect.getattr_static(owner, name)
        if isinstance(member, classmethod | staticmethod):
            member = member.__func__
        function = member.fget if isinstance(member, property) else getattr(member, "func", member)
        module = member.__name__ if inspect.ismodule(member) else getattr(function, "__module__", None) or ""
        if not module.startswith("kernelviz"):
            continue
        if inspect.ismodule(member) or inspect.isclass(member):
            yield from _members(f"{prefix}{name}.", member)
        if inspect.isclass(member) or inspect.isfunction(function):
            yield f"{prefix}{name}", member


PUBLIC = dict(_members("kv.", kv))
for returned in (Explorer, ShuffleExplorer):  # users meet these only as results
    PUBLIC |= {returned.__name__: returned, **dict(_members(f"{returned.__name__}.", returned))}
    del PUBLIC[f"{returned.__name__}.open"]  # ipywidgets calls it, and users never do
CLASSES = {name: member for name, member in PUBLIC.items() if inspect.isclass(member)}
FUNCTIONS = {name: member for name, member in PUBLIC.items() if inspect.isfunction(member)}
WITH_EXAMPLES = {name: member for name, member in PUBLIC.items() if ">>>" in (inspect.getdoc(member) or "")}


def _section(member, title):
    found = re.search(rf"^{title}:\n((?:(?: .*)?\n?)+)", inspect.getdoc(member) or "", re.MULTILINE)
    return found[1] if found else ""


def test_the_names_are_found():
    assert {"kv.from_cuda", "kv.Kernel", "kv.Kernel.check", "kv.Kernel.source", "kv.examples.matmul"} <= set(PUBLIC)


def test_every_public_name_has_a_docstring():
    assert [name for name, member in PUBLIC.items() if not inspect.getdoc(member)] == []


def test_every_argument_is_described():
    missing = [
        f"{name}({parameter})"
        for name, function in FUNCTIONS.items()
        for parameter in inspect.signature(function).parameters
        if parameter not in ("self", "cls")
        and not re.search(rf"^    (\S+, )*\**{parameter}\b(, \S+)*:", _section(function, "Args"), re.MULTILINE)
    ]
    assert missing == []


def test_every_result_is_described():
    missing = [
        name
        for name, function in FUNCTIONS.items()
        if inspect.signature(function).return_annotation not in ("None", None)
        and not (_section(function, "Returns") or inspect.getdoc(function).startswith("Return "))
    ]
    assert missing == []


def test_every_function_method_and_class_has_an_example():
    assert [name for name in CLASSES | FUNCTIONS if name not in WITH_EXAMPLES] == []


@pytest.mark.nvrtc
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"kv": kv, "np": np, "__name__": "__main__"}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), names, name, None, 0)
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example, out=report.append).failed == 0, "".join(report)

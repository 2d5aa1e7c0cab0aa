"""The explorers' classes are not names in `kv`, so tests/docs/test_help.py does not reach their help."""

import doctest
import inspect

import pytest

import kernelviz as kv
from kernelviz.widgets.explorer.explorer import Explorer
from kernelviz.widgets.jupyter.base import NotebookWidget
from kernelviz.widgets.one_shuffle import ShuffleExplorer

CLASSES = {"Explorer": Explorer, "ShuffleExplorer": ShuffleExplorer}
MEMBERS = {
    f"{owner.__name__}.{name}": member
    for owner in (Explorer, ShuffleExplorer, NotebookWidget)
    for name, member in vars(owner).items()
    if not name.startswith("_")
}


@pytest.mark.parametrize(("name", "member"), (CLASSES | MEMBERS).items(), ids=CLASSES | MEMBERS)
def test_the_help_is_complete_and_its_example_runs(name, member, tmp_path, monkeypatch):
    assert member.__doc__
    if isinstance(member, property):
        return
    text = inspect.getdoc(member)
    if inspect.isfunction(member):
        _, *parameters = inspect.signature(member).parameters
        assert all(f"{parameter}:" in text for parameter in parameters)
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(text, {"kv": kv}, name, None, 0)
    report = []
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    assert result.attempted and not result.failed, "".join(report)

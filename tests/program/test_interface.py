"""Code outside `kernelviz.program` knows a program only through `Program`'s own members."""

import re
from pathlib import Path

import kernelviz as kv
from kernelviz.program.program import Program


def subclass_names(base):
    for kind in base.__subclasses__():
        yield kind.__name__
        yield from subclass_names(kind)


def test_no_other_package_names_a_kind_of_program():
    names = set(subclass_names(Program))
    assert {"CudaProgram", "ScheduledProgram", "ScriptProgram"} <= names
    root = Path(kv.__file__).parent
    outside = (path for path in root.rglob("*.py") if path.parent != root / "program")
    assert [path for path in outside if names & set(re.findall(r"\w+", path.read_text(encoding="utf-8")))] == []

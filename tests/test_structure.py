"""The package's files import one another in no circle, and each class has a name of its own."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

import grimp

import kernelviz


def test_no_files_import_one_another_in_a_circle():
    graph = grimp.build_graph("kernelviz", cache_dir=None)  # imports inside functions and for typing count too
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # raises CycleError, which names the files
    assert order.index("kernelviz.errors") < order.index("kernelviz.api.kernel")


def test_no_two_classes_have_one_name():
    names = Counter(
        node.name.lstrip("_")
        for path in Path(kernelviz.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ClassDef)
    )
    assert "Kernel" in names
    assert [name for name, count in names.items() if count > 1] == []

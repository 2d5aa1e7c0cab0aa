"""The package's files import one another in no circle, each class has a name of its own, and named paths exist."""

import ast
import graphlib
import re
from collections import Counter
from pathlib import Path

import grimp

import kernelviz

PACKAGE = Path(kernelviz.__file__).parent
ROOT = Path(__file__).parents[1]


def test_no_files_import_one_another_in_a_circle():
    graph = grimp.build_graph("kernelviz", cache_dir=None)  # imports inside functions and for typing count too
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # raises CycleError, which names the files
    assert order.index("kernelviz.errors") < order.index("kernelviz.api.kernel")


def test_no_two_classes_have_one_name():
    names = Counter(
        node.name.lstrip("_")
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ClassDef)
    )
    assert "Kernel" in names
    assert [name for name, count in names.items() if count > 1] == []


def test_every_file_and_folder_that_the_prose_names_exists():
    folders = [PACKAGE, *(ROOT / name for name in ("tests", "docs", "benchmarks", "notebooks"))]
    known = "\n".join(f"/{path.as_posix()}/" for folder in folders for path in (folder, *folder.rglob("*")))
    ours = "|".join(folder.name for parent in (ROOT, PACKAGE) for folder in parent.iterdir() if folder.name.isalpha())
    named = {
        (path.name, name)
        for path in (*PACKAGE.rglob("*.py"), *ROOT.glob("docs/*.md"), ROOT / "README.md")
        for name in re.findall(rf"`((?:{ours})/[\w/.]*)`", path.read_text(encoding="utf-8"))
    }
    assert ("architecture.md", "lower/passes.py") in named
    assert [(where, name) for where, name in sorted(named) if f"/{name.rstrip('/')}/" not in known] == []

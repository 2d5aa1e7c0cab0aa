import re
from pathlib import Path


def test_the_examples_run():
    page, namespace = (Path(__file__).parents[2] / "docs" / "explorer.md").read_text(encoding="utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), namespace)
    for name in ("explorer", "ladder", "shuffle"):
        assert namespace[name].error is None
        namespace[name].close()

import re
from pathlib import Path


def test_the_examples_run_in_order(capsys):
    page = (Path(__file__).parents[2] / "docs" / "scheduling.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert "Matches NumPy" in capsys.readouterr().out

import re
from pathlib import Path

import pytest


@pytest.mark.nvrtc
def test_the_examples_run(capsys):
    page = (Path(__file__).parents[2] / "docs" / "simulator.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert "race at line 7" in capsys.readouterr().out

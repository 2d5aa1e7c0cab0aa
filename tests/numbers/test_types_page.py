import re
import runpy
from pathlib import Path


def test_the_examples_run_in_order(capsys, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "types.md").read_text(encoding="utf-8")
    program = tmp_path / "types_page.py"  # a script is read from its file
    program.write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), encoding="utf-8")
    runpy.run_path(str(program))
    assert "Matches NumPy" in capsys.readouterr().out

"""Start JupyterLab on the first notebook. With no display it prints the URL instead of opening a browser."""

import os
import sys
from pathlib import Path

from jupyterlab.labapp import main

if __name__ == "__main__":
    notebooks = Path(__file__).parents[1] / "notebooks"
    options = [f"--LabApp.default_url=/lab/tree/{min(notebooks.glob('*.ipynb')).name}"]
    os.chdir(notebooks)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.append("--allow-root")
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        options.append("--no-browser")
    main([*options, *sys.argv[1:]])

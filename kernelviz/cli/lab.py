"""Copy the tutorials to a folder, and open them in JupyterLab. A file that is already there is kept."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from kernelviz.cli.doctor import require_lab_extra
from kernelviz.errors import ArgumentError, counted

_PACKAGE = Path(__file__).parents[1]
# The notebooks are inside the package in a wheel, and beside it in a checkout.
TUTORIALS = _PACKAGE / "notebooks" if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent / "notebooks"
_SUFFIXES = (".ipynb", ".cu", ".json", ".jsonl", ".md")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default="kernelviz-tutorials", help="default: %(default)s")
    parser.add_argument("--copy-only", action="store_true", help="do not start JupyterLab")
    parser.epilog = "Options after -- go to JupyterLab: kernelviz lab -- --port 8890"


def run(options: argparse.Namespace) -> int:
    folder = options.folder.expanduser().resolve()
    if folder.exists() and not folder.is_dir():
        raise ArgumentError(f"{folder} is a file. Name a folder for the tutorials.")
    print(copy_tutorials(folder), flush=True)
    if not options.copy_only:
        _open_jupyterlab(folder, options.for_jupyter)
    return 0


def copy_tutorials(folder: Path) -> str:
    """Copy each file of the tutorials that `folder` lacks, and return a report for the user."""
    names = [path.relative_to(TUTORIALS) for path in sorted(TUTORIALS.rglob("*")) if path.suffix in _SUFFIXES]
    copied = 0
    changed = []
    for name in names:
        if any(part.startswith(".") for part in name.parts):
            continue
        shipped = (TUTORIALS / name).read_bytes()
        target = folder / name
        if _create(target, shipped):
            copied += 1
        elif not (target.is_file() and target.read_bytes() == shipped):
            changed.append(name.as_posix())
    report = f"Copied {counted(copied, 'file')} to {folder}." if copied else f"The tutorials are in {folder}."
    if changed:
        report += f"\nKept your own {', '.join(changed)}. For a fresh copy, rename yours and run this again."
    return report


def _create(path: Path, content: bytes) -> bool:
    """Write a file unless it exists, and return whether it was written.

    A partly written file is deleted, since the next run would keep it as the learner's own work.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()
        raise
    return True


def _open_jupyterlab(folder: Path, user_options: list[str]) -> None:
    require_lab_extra("JupyterLab")
    from jupyterlab.labapp import main

    options = [f"--LabApp.default_url=/lab/tree/{min(TUTORIALS.glob('*.ipynb')).name}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in a container
        options.append("--allow-root")
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        options.append("--no-browser")
    os.chdir(folder)
    main(list(dict.fromkeys([*options, *user_options])))

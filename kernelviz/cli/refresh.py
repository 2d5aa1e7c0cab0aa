"""Make files ready to hand out: run notebooks and save their outputs, and save the PTX of CUDA files."""

from __future__ import annotations

import argparse
import base64
from pathlib import Path
from typing import Any

from kernelviz.cli.doctor import require_lab_extra
from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.compile.device_code import read_source
from kernelviz.errors import ArgumentError, KernelvizError
from kernelviz.program.program import SourceOptions
from kernelviz.program.reading import read_program
from kernelviz.program.saving import save_ptx

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_NOT_COMPARED = "nbval-ignore-output"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=".ipynb or .cu, changed in place")
    parser.epilog = f"A cell with the tag {_NOT_COMPARED} keeps no output. A notebook that fails is left as it was."


def run(options: argparse.Namespace) -> int:
    files = [(path.suffix.lower(), path.expanduser()) for path in options.files]
    for suffix, path in files:
        if suffix not in (".cu", ".ipynb"):
            raise ArgumentError(f"{path} is neither a notebook (.ipynb) nor CUDA (.cu).")
    for suffix, path in sorted(files):  # CUDA first, since a notebook may load it
        if suffix == ".cu":
            nvrtc.require()
            save_ptx(read_program(SourceOptions(read_source(path), path))[0], path)
        else:
            _run_notebook(path)
        print(f"Refreshed {path}", flush=True)
    return 0


def _run_notebook(path: Path) -> None:
    require_lab_extra("nbclient")
    import nbformat
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError

    try:
        notebook = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise ArgumentError(f"{path} is not a notebook: {error}") from None
    in_its_folder = {"metadata": {"path": path.parent}}
    client = NotebookClient(
        notebook, resources=in_its_folder, store_widget_state=False, record_timing=False, coalesce_streams=True
    )
    try:
        client.execute()
    except CellExecutionError as error:
        raise KernelvizError(f"{path} was left as it was. {error}") from None
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        is_kept = _NOT_COMPARED not in cell.metadata.get("tags", ())
        cell.outputs = [_for_readers(output) for output in cell.outputs if is_kept]
    notebook.metadata.pop("language_info", None)
    notebook.metadata.pop("widgets", None)
    draft = path.with_name(f".{path.name}.refreshed")  # so that a full disk loses nothing
    draft.write_text(nbformat.writes(notebook) + "\n", encoding="utf-8", newline="\n")
    draft.replace(path)


def _for_readers(output: Any) -> Any:
    """Return an output with its picture compressed and its widget removed. A saved widget would show as an error."""
    from kernelviz.scenes.screen import with_palette

    data = output.get("data", {})
    data.pop(_WIDGET_VIEW, None)
    if "image/png" in data:
        data["image/png"] = base64.b64encode(with_palette(base64.b64decode(data["image/png"]), optimize=True)).decode()
    return output

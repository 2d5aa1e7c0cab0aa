"""The code, with its ways out: as Python for the clipboard, and as a `.cu` file."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.lang.python_text import literal
from kernelviz.scenes.listing import Listing
from kernelviz.widgets.jupyter.view import Button, View, listing_content


def python_for(schedule: Schedule | None, device: str | None, shuffle: str | None) -> str:
    """Return a cell that builds the schedule as the explorer does, and shows the kernel. No schedule gives ""."""
    if schedule is None:
        return ""
    options = {"device": device, "shuffle": None if shuffle == "width" else shuffle}
    arguments = ", ".join(f"{name}={literal(value)}" for name, value in options.items() if value)
    return f"{schedule.to_python()}kernel = schedule.build({arguments})\nkernel\n"


class CodePane:
    def __init__(self, on_pick: Callable[[str, str], None]) -> None:
        self.view = View("kv-source", on_pick)
        self.shows_python = False

    def show(self, listing: Listing, python: str) -> None:
        self.shows_python &= bool(python)
        self.view.content = self.content(listing, python)

    def content(self, listing: Listing, python: str) -> dict[str, Any]:
        buttons = [
            Button(
                "Python", "show cuda" if self.shows_python else "show python", "Show the schedule", self.shows_python
            ),
            Button("Copy as Python", "copy", "Copy code that rebuilds this kernel"),
        ] * bool(python)
        buttons.append(Button("Save .cu", "save", "Download a file that kv.load opens"))
        shown = Listing(python, "Python that builds this kernel", "python") if self.shows_python else listing
        return listing_content(shown, buttons, python)

    def save(self, kernel: Kernel) -> None:
        name = re.sub(r"\W+", "_", kernel.launches[-1].name).strip("_") + ".cu"
        with tempfile.TemporaryDirectory() as folder:
            kernel.save(path := Path(folder) / "kernel.cu")
            self.view.offer_file(name, path.read_text(encoding="utf-8"))

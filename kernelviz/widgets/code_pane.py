"""The code, with its ways out: as Python for the clipboard, and as a `.cu` file."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.scenes.listing import Listing
from kernelviz.widgets.view import Button, View


class CodePane:
    def __init__(self, on_pick: Callable[[str, str], None]) -> None:
        self.view = View("kv-source", on_pick)
        self.shows_python = False

    def show(self, listing: Listing, schedule: Schedule | None) -> None:
        python = schedule.to_python() if schedule else ""
        self.shows_python &= bool(python)
        buttons = [
            Button(
                "Python", "show cuda" if self.shows_python else "show python", "Show the schedule", self.shows_python
            ),
            Button("Copy as Python", "copy", "Copy code that rebuilds this schedule"),
        ] * bool(python)
        buttons.append(Button("Save .cu", "save", "Download a file that kv.load opens"))
        shown = Listing(python, "schedule.to_python()", "python") if self.shows_python else listing
        self.view.show_listing(shown, buttons, python)

    def save(self, kernel: Kernel) -> None:
        name = re.sub(r"\W+", "_", kernel.launches[-1].name).strip("_") + ".cu"
        with tempfile.TemporaryDirectory() as folder:
            kernel.save(path := Path(folder) / "kernel.cu")
            self.view.offer_file(name, path.read_text(encoding="utf-8"))

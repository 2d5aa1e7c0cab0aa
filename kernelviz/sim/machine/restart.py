"""Some records cost too much to keep for every kernel. A run that turns out to need one starts again with it."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Need(NamedTuple):
    """Something that a run must do from its start, for the array or the launch called `name`."""

    what: Literal[
        "record loads",
        "keep every access",
        "run all blocks at once",
        "run few blocks at once",
        "switch between threads",
    ]
    name: str


class StartAgain(Exception):
    """The simulation must start again, with this exception's argument among its `Options.needs`."""

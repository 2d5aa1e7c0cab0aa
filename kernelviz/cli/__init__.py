"""The `kernelviz` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from kernelviz import __version__
from kernelviz.cli import doctor, grade, handout, lab, refresh, show
from kernelviz.errors import KernelvizError

_COMMANDS = {"lab": lab, "doctor": doctor, "show": show, "refresh": refresh, "handout": handout, "grade": grade}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or with those of `sys.argv`, and return its exit code."""
    parser = argparse.ArgumentParser(prog="kernelviz", description="See how GPU kernels work, with or without a GPU.")
    parser.add_argument("--version", action="version", version=f"kernelviz {__version__}")
    commands = parser.add_subparsers(dest="command", title="commands")
    for name, module in _COMMANDS.items():
        module.add_options(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    words = list(sys.argv[1:] if arguments is None else arguments)
    # The words after `--` are for JupyterLab. They are cut off, since argparse would take the first for the folder.
    cut = words.index("--") if words[:1] == ["lab"] and "--" in words else len(words)
    options = parser.parse_args(words[:cut], argparse.Namespace(for_jupyter=words[cut + 1 :]))
    if not options.command:
        parser.print_help()
        return 0
    try:
        return int(_COMMANDS[options.command].run(options))
    except (KernelvizError, OSError) as error:
        sys.stdout.flush()
        print(f"kernelviz {options.command}: {error}", file=sys.stderr)
        return 1

"""Reword an error's advice for someone at a shell, who has options and no Python arguments."""

from __future__ import annotations

import re
import shlex

_OPTIONS = {
    "grid": "--grid",
    "block": "--block",
    "name": "--name",
    "device": "--device",
    "shared_bytes": "--shared-bytes",
    "defines": "-D",
    "include_dirs": "-I",
}
_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
_ARGUMENT = re.compile(rf"(?<![-\w])({'|'.join(_OPTIONS)})=({_QUOTED}|\{{[^}}]*\}}|\[[^]]*\]|\d+)?")
_ONLY_FOR_PYTHON = re.compile(r" For a file, use kv\.load\(path\)\.| to (?:kv\.)?from_cuda or (?:kv\.)?load")
_SETTING = re.compile(r"\b(max_cluster|min_blocks)=(?=\d)")


def for_the_shell(message: str) -> str:
    """Return `message` with `--device T4` for `device="T4"`, and so on. Indented lines quote source, and stay."""
    return "\n".join(line if line[:1].isspace() else _reworded(line) for line in message.split("\n"))


def _reworded(line: str) -> str:
    line = _SETTING.sub(r"\1 ", _ONLY_FOR_PYTHON.sub("", line))
    return _ARGUMENT.sub(_as_option, line).replace("shared_bytes must", "--shared-bytes must")


def _as_option(found: re.Match[str]) -> str:
    option = _OPTIONS[found[1]]
    value = found[2] or ""
    if value.startswith("{"):
        pairs = re.findall(r"""["'](\w+)["']: *["']?([^,}"']*)""", value)
        values = [f"{name}={text}" for name, text in pairs]
    else:
        values = [text[1:-1] for text in re.findall(_QUOTED, value)] or re.findall(r"\d+", value)
    return " ".join(f"{option} {shlex.quote(text)}" for text in values) or option

"""Work out, from CUDA text and its comments, which kernels to launch and how."""

from __future__ import annotations

import os
import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.compile.device_code import DeviceCode
from kernelviz.cuda.read import saved
from kernelviz.cuda.read.extents import ExtentComments, read_signatures
from kernelviz.cuda.read.scanner import (
    KernelText,
    find_kernels,
    integer_macros,
    macro_definitions,
    readable,
    split_list,
)
from kernelviz.errors import KernelvizError, SourceError, suggest, whole_number
from kernelviz.hardware.attributes import LaunchAttributes
from kernelviz.hardware.devices import Feature, optional_device
from kernelviz.hardware.limits import BLOCK_AXES, THREAD_AXES, as_dim3
from kernelviz.program import signature
from kernelviz.program.cuda_source import cuda_program
from kernelviz.program.launch_shape import PARTS, LaunchShape
from kernelviz.program.parameters import Parameter
from kernelviz.program.program import Program, SourceOptions, SourceOrigin

_AXES_OF = {"grid": BLOCK_AXES, "block": THREAD_AXES}


@dataclass(frozen=True)
class _SavedLaunch:
    arguments: tuple[str, ...] = ()
    shared_bytes: int = 0
    overrides: Mapping[str, tuple[Any, list[str]]] = field(default_factory=dict)  # extents, and comments they replace
    computed_for: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # as in `LaunchShape`


class _Record:
    """The `[kernelviz]` comment, checked. Every field may be missing."""

    def __init__(self, fields: Mapping[str, Any], source: str) -> None:
        try:
            self.launches = {str(entry["name"]): self._launch(entry) for entry in fields.get("launches", ())}
            self.parameters = signature.from_record(fields.get("parameters", ()))
            self.defines = _checked_defines(fields.get("defines", {}))
            self.scalars = dict(fields.get("scalars", {}))
            self.headers = {name: str(text) for name, text in fields.get("headers", {}).items()}
            self.device = optional_device(fields.get("device"))
            # An edit may have taken out what needed them.
            needs = fields.get("features", {}) if fields.get("features_of") == saved.code_digest(source) else {}
            self.features = [Feature(name, whole_number(n, name, SourceError)) for name, n in needs.items()]
        except (AttributeError, KeyError, TypeError, ValueError, KernelvizError) as error:
            raise SourceError(
                f"The [kernelviz] comment is damaged ({error!r}). Delete it, or save the kernel again."
            ) from None

    @staticmethod
    def _launch(entry: Mapping[str, Any]) -> _SavedLaunch:
        return _SavedLaunch(
            tuple(map(str, entry.get("arguments", ()))),
            whole_number(entry.get("shared_bytes", 0), "shared_bytes", SourceError, 0),
            {w: (as_dim3(entry[w], w), list(entry.get(f"{w}_replaces", ()))) for w in _AXES_OF if w in entry},
            {part: dict(entry[f"{part}_for"]) for part in PARTS if f"{part}_for" in entry},
        )


class _Kernels:
    """The kernels that a source and its headers define."""

    def __init__(self, code: DeviceCode) -> None:
        self._texts = list(code.live.values())
        self._macros = {**integer_macros("\n".join(self._texts)), **code.defines}
        by_file = [{kernel.name: (text, kernel) for kernel in find_kernels(text)} for text in self._texts]
        self._found = {name: found for kernels in reversed(by_file) for name, found in kernels.items()}
        self.names = list(by_file[0] or self._found)

    def to_run(self, has_shape: bool) -> list[str]:
        """Those that run when the user names none."""
        if not self.names:
            raise SourceError(
                "The source defines no __global__ function. If a macro makes one, give its name=. "
                "For a file, use kv.load(path)."
            )
        listing = ", ".join(n + "<...>" * (self._found[n][1].template_parameters is not None) for n in self.names)
        if len(self.names) > 1 and has_shape:
            raise SourceError(
                f"grid= and block= are for one kernel, but the source has several: {listing}. Choose one with name=."
            )
        if len(self.names) > 1 and not all((c := self.comments(name)) and c.has_launch for name in self.names):
            raise SourceError(
                f"The source has several kernels, and not all have [thread_extent] comments: {listing}. "
                "Choose one with name=, and give grid= and block= if it has none."
            )
        return self.names

    def full_name(self, name: str) -> str:
        """`name` with its namespaces. A kernel that a macro makes is left for the compiler to find."""
        base, bracket, rest = name.partition("<")
        base = base.strip().removeprefix("::")
        matches = [base] if base in self._found else [known for known in self._found if known.endswith(f"::{base}")]
        if len(matches) == 1:
            if self._found[matches[0]][1].template_parameters is not None and not bracket:
                raise SourceError(f'{name} is a template. Name an instance with its arguments: name="{name}<...>".')
            return matches[0] + bracket + rest
        everything = "\n".join(self._texts)
        might_be_made = any("__global__" in body for _, body in macro_definitions(everything)) and (
            "##" in everything or base.rpartition(":")[2] in re.findall(r"\w+", everything)
        )
        if matches or not name.isprintable() or not might_be_made:
            raise SourceError(f"The source has no kernel {name!r}. {suggest(base, self._found, 'kernels')}")
        return name

    def text_of(self, name: str) -> KernelText | None:
        found = self._found.get(name.partition("<")[0])
        return found[1] if found else None

    def comments(self, name: str) -> ExtentComments | None:
        base, _, rest = name.partition("<")
        if base not in self._found:
            return None
        text, kernel = self._found[base]
        instance = zip(kernel.template_parameters or (), split_list(rest.removesuffix(">")), strict=False)
        return ExtentComments(text, kernel, ChainMap(dict(instance), self._macros))


def read_program(
    options: SourceOptions, overrides: Sequence[Mapping[str, Any]] = (), compiles: bool = True
) -> tuple[Program, dict[str, Any]]:
    """Return the program in some CUDA source, and the scalar arguments that were saved with it.

    `overrides` has, for each launch, a "grid", "block" or "shared_bytes" that comes before any other. Without
    `compiles`, it has only the source and the launches that the comments give.
    """
    text, path, grid, block, name, shared_bytes, device, defines, include_dirs = options
    as_read, fields = saved.split_record(text)
    source = readable(as_read)
    record = _Record(fields, source)
    folders = [include_dirs] if isinstance(include_dirs, str | os.PathLike) else include_dirs or ()
    code = DeviceCode(
        as_read,
        {**record.defines, **_checked_defines(defines or {})},
        [path.parent if path else Path.cwd(), *(Path(folder).expanduser() for folder in folders)],
        record.headers,
    )
    kernels = _Kernels(code)
    given = {"grid": grid, "block": block, "shared_bytes": shared_bytes}
    has_shape = grid is not None or block is not None
    if name:
        names = [str(name).strip()]
    elif len(record.launches) == 1 or (record.launches and not has_shape):
        names = list(record.launches)
    else:
        names = kernels.to_run(has_shape)
    names = [kernels.full_name(chosen) for chosen in names]

    declared, arguments = _declarations(source, record, names, len(kernels.names))
    shapes = [
        _shape(chosen, kernels, record.launches.get(chosen), {**given, **own}, arguments.get(chosen))
        for chosen, own in zip(names, overrides or [{}] * len(names), strict=True)
    ]
    builds = saved.read_ptx(path, code.fingerprint(names)) if path and not nvrtc.is_available() else None
    target = optional_device(device) or record.device
    program = cuda_program(
        source,
        SourceOrigin(options, code),
        shapes,
        declared,
        target,
        builds,
        record.features,
        has_saved_parameters=bool(record.parameters),
        compiles=compiles,
    )
    taken = {argument for launch in program.launches({}) for argument in launch.arguments}
    return program, {key: value for key, value in record.scalars.items() if key in taken}


def _declarations(
    source: str, record: _Record, names: Sequence[str], kernel_count: int
) -> tuple[list[Parameter], dict[str, tuple[str, ...]]]:
    """The arrays that the record or Antares' comments declare, and the names that each kernel takes them by."""
    if record.parameters:
        arguments = {name: launch.arguments for name, launch in record.launches.items()}
        if len(names) < len(record.launches):
            return signature.for_one_launch(record.parameters, arguments.get(names[0], ())), arguments
        return record.parameters, arguments
    whole, by_kernel = read_signatures(source)
    listed = {name: by_kernel[name] for name in names if name in by_kernel}
    declared = signature.declared_by_antares(whole if len(names) >= kernel_count else None, list(listed.values()))
    if whole and not listed and kernel_count == 1:
        listed = {names[0]: whole}
    return declared, {name: tuple(t.name for t in (*one.inputs, *one.outputs)) for name, one in listed.items()}


def _shape(
    name: str,
    kernels: _Kernels,
    stored: _SavedLaunch | None,
    given: Mapping[str, Any],
    arguments: tuple[str, ...] | None,
) -> LaunchShape:
    """What the caller gave comes first, then the record unless the comments were edited since, then the comments."""
    comments = kernels.comments(name)
    kernel = kernels.text_of(name)
    extents: dict[str, Any] = {}
    replaces: dict[str, list[str]] = {}
    for what, axes in _AXES_OF.items():
        written = comments.as_written(axes) if comments else []
        value, replaced = stored.overrides.get(what, (None, None)) if stored else (None, None)
        if given[what] is not None or written == replaced:
            value = value if given[what] is None else given[what]
            extents[what] = value if callable(value) else as_dim3(value, what)
            replaces[what] = written
        elif comments:
            comments.check_none_is_ignored(axes)
            if comments.has_launch or stored:
                extents[what] = comments.extents(axes)
    if missing := [what for what in _AXES_OF if what not in extents]:
        raise SourceError(
            f"{name} has no [thread_extent] comments. Pass {'= and '.join(missing)}= to say how to launch it."
        )
    is_restored = {what: what in replaces and given[what] is None for what in _AXES_OF}
    is_restored["shared_bytes"] = not given["shared_bytes"]
    return LaunchShape(
        name,
        extents["grid"],
        extents["block"],
        given["shared_bytes"] or (stored.shared_bytes if stored else 0),
        arguments or (kernel.parameters if kernel else ()),
        comments.attributes if comments else LaunchAttributes(),
        has_given_names=bool(arguments),
        replaces=replaces,
        computed_for={p: values for p, values in stored.computed_for.items() if is_restored[p]} if stored else {},
    )


def _checked_defines(defines: Mapping[str, Any]) -> dict[str, str]:
    if not isinstance(defines, Mapping):
        raise SourceError(f'defines= takes a dict such as {{"TILE": 16}}, not {type(defines).__name__}.')
    checked = {}
    for name, value in defines.items():
        text = "1" if value is None else str(int(value) if isinstance(value, bool) else value).strip()
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII) or not text.isprintable():
            raise SourceError(f"defines= maps macro names to one line of text, but has {name!r}: {value!r}.")
        checked[name] = text
    return checked

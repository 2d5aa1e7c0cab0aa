"""Read CUDA source and its comments, to find which kernels to launch and with what shapes."""

from __future__ import annotations

import os
import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kernelviz.cuda.compile.device_code import DeviceCode
from kernelviz.cuda.read import saved
from kernelviz.cuda.read.extents import ExtentComments, read_signatures
from kernelviz.cuda.read.scanner import (
    find_kernels,
    integer_macros,
    macro_definitions,
    readable,
    split_list,
)
from kernelviz.errors import SourceError, suggest
from kernelviz.hardware.attributes import LaunchAttributes
from kernelviz.hardware.limits import BLOCK_AXES, THREAD_AXES, as_dim3
from kernelviz.program import signature
from kernelviz.program.cuda_source import cuda_program
from kernelviz.program.launch_shape import PARTS, LaunchShape
from kernelviz.program.parameters import Parameter
from kernelviz.program.program import Program, SourceOptions, SourceOrigin
from kernelviz.program.record import SavedLaunch, SavedRecord, checked_defines

_AXES_OF = {"grid": BLOCK_AXES, "block": THREAD_AXES}


class _DefinedKernels:
    """The `__global__` functions that a source and its headers define."""

    def __init__(self, code: DeviceCode) -> None:
        self._texts = list(code.live.values())
        self._macros = {**integer_macros("\n".join(self._texts)), **code.defines}
        by_file = [{kernel.name: (text, kernel) for kernel in find_kernels(text)} for text in self._texts]
        self._found = {name: found for kernels in reversed(by_file) for name, found in kernels.items()}
        self.names = list(by_file[0] or self._found)  # a header's count only if the source itself has none

    def to_run(self, has_shape: bool) -> list[str]:
        """Return the names of the kernels that run if the user names none. `has_shape` means grid= or block=."""
        if not self.names:
            raise SourceError(
                "The source defines no __global__ function. If a macro makes one, give its name=. "
                "For a file, use kv.load(path)."
            )
        if len(self.names) == 1:
            return self.names
        listing = ", ".join(f"{name}<...>" if self._is_template(name) else name for name in self.names)
        if has_shape:
            raise SourceError(
                f"grid= and block= are for one kernel, but the source has several: {listing}. Choose one with name=."
            )
        if not all(comments and comments.has_launch for comments in map(self.comments, self.names)):
            raise SourceError(
                f"The source has several kernels, and not all have [thread_extent] comments: {listing}. "
                "Choose one with name=, and give grid= and block= if it has none."
            )
        return self.names

    def full_name(self, name: str) -> str:
        """Return `name` with its namespaces. A kernel that a macro defines is left for the compiler to find."""
        base, bracket, rest = name.partition("<")
        base = base.strip().removeprefix("::")
        matches = [base] if base in self._found else [known for known in self._found if known.endswith(f"::{base}")]
        if len(matches) == 1:
            if self._is_template(matches[0]) and not bracket:
                raise SourceError(f'{name} is a template. Name an instance with its arguments: name="{name}<...>".')
            return matches[0] + bracket + rest
        everything = "\n".join(self._texts)
        might_be_made = any("__global__" in body for _, body in macro_definitions(everything)) and (
            "##" in everything or base.rpartition(":")[2] in re.findall(r"\w+", everything)
        )
        if matches or not name.isprintable() or not might_be_made:
            raise SourceError(f"The source has no kernel {name!r}. {suggest(base, self._found, 'kernels')}")
        return name

    def parameter_names(self, name: str) -> tuple[str, ...]:
        found = self._found.get(name.partition("<")[0])
        return found[1].parameters if found else ()

    def comments(self, name: str) -> ExtentComments | None:
        """Return the extent comments of a kernel or a template instance, or None if a macro defines it."""
        base, _, rest = name.partition("<")
        if base not in self._found:
            return None
        text, kernel = self._found[base]
        instance = zip(kernel.template_parameters or (), split_list(rest.removesuffix(">")), strict=False)
        return ExtentComments(text, kernel, ChainMap(dict(instance), self._macros))

    def _is_template(self, name: str) -> bool:
        return self._found[name][1].template_parameters is not None


def read_program(
    options: SourceOptions, overrides: Sequence[Mapping[str, Any]] = (), compiles: bool = True
) -> tuple[Program, dict[str, Any]]:
    """Return the program in some CUDA source, and the scalar arguments that were saved with it.

    `overrides` has, for each launch, a "grid", "block" or "shared_bytes" that takes precedence over any other. If
    `compiles` is false, the program has only its source and the launches that its comments give.
    """
    as_read, fields = saved.split_record(options.text)
    source = readable(as_read)
    record = SavedRecord(fields, source)
    defines = record.defines | checked_defines(options.defines or {})
    code = DeviceCode(as_read, defines, _header_folders(options), record.headers)
    kernels = _DefinedKernels(code)
    has_shape = options.grid is not None or options.block is not None
    if options.name:
        names = [str(options.name).strip()]
    elif len(record.launches) == 1 or (record.launches and not has_shape):
        names = list(record.launches)
    else:
        names = kernels.to_run(has_shape)
    names = [kernels.full_name(name) for name in names]

    declared, arguments = _declarations(source, record, names, len(kernels.names))
    given = {part: getattr(options, part) for part in PARTS}
    shapes = [
        _launch_shape(name, kernels, record.launches.get(name), {**given, **own}, arguments.get(name))
        for name, own in zip(names, overrides or [{}] * len(names), strict=True)
    ]
    program = cuda_program(source, SourceOrigin(options, code), record, shapes, declared, compiles=compiles)
    taken = {argument for shape in program.shapes for argument in shape.arguments}
    return program, {name: value for name, value in record.scalars.items() if name in taken}


def _header_folders(options: SourceOptions) -> list[Path]:
    given = options.include_dirs
    folders = [given] if isinstance(given, str | os.PathLike) else given or ()
    return [options.path.parent if options.path else Path.cwd(), *(Path(folder).expanduser() for folder in folders)]


def _declarations(
    source: str, record: SavedRecord, names: Sequence[str], kernel_count: int
) -> tuple[list[Parameter], dict[str, tuple[str, ...]]]:
    """Return the arrays that the record or Antares' comments declare, and each kernel's names for its arguments."""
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


def _launch_shape(
    name: str,
    kernels: _DefinedKernels,
    stored: SavedLaunch | None,
    given: Mapping[str, Any],
    arguments: tuple[str, ...] | None,
) -> LaunchShape:
    """Return a kernel's launch shape.

    Each part is what the caller gave, or else what was saved, or else what the comments say. A saved grid or block
    is ignored once the comments that it replaced have been edited.
    """
    comments = kernels.comments(name)
    parts = {"shared_bytes": given["shared_bytes"] or (stored.shared_bytes if stored else 0)}
    restored = set() if given["shared_bytes"] else {"shared_bytes"}
    replaced_comments = {}
    for part, axes in _AXES_OF.items():
        written = comments.as_written(axes) if comments else []
        if given[part] is not None:
            parts[part] = given[part] if callable(given[part]) else as_dim3(given[part], part)
            replaced_comments[part] = written
        elif stored and stored.replaced_comments.get(part) == written:
            parts[part] = stored.extents[part]
            replaced_comments[part] = written
            restored.add(part)
        elif comments:
            comments.check_none_is_ignored(axes)
            if comments.has_launch or stored:
                parts[part] = comments.extents(axes)
    if missing := [f"{part}=" for part in _AXES_OF if part not in parts]:
        raise SourceError(
            f"{name} has no [thread_extent] comments. Pass {' and '.join(missing)} to say how to launch it."
        )
    return LaunchShape(
        name,
        **parts,
        arguments=arguments or kernels.parameter_names(name),
        attributes=comments.attributes if comments else LaunchAttributes(),
        has_given_names=bool(arguments),
        replaced_comments=replaced_comments,
        computed_for={p: values for p, values in stored.computed_for.items() if p in restored} if stored else {},
    )

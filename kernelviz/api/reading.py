"""Work out, from CUDA text and its comments, which kernels to launch and how."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelviz.api import signature
from kernelviz.api.foreign import ForeignProgram
from kernelviz.api.launch_shape import LaunchShape
from kernelviz.cuda import saved
from kernelviz.cuda.device_code import DeviceCode
from kernelviz.cuda.extents import ExtentComments, read_signatures
from kernelviz.cuda.scanner import KernelText, find_kernels, integer_macros
from kernelviz.errors import SourceError, suggest
from kernelviz.hardware.devices import optional_device
from kernelviz.hardware.limits import BLOCK_AXES, THREAD_AXES, as_dim3


def read_program(
    text: str,
    path: Path | None,
    grid: Any = None,
    block: Any = None,
    name: str | None = None,
    shared_bytes: Any = 0,
    device: str | None = None,
    defines: Mapping[str, Any] | None = None,
    include_dirs: Any = (),
) -> tuple[ForeignProgram, dict[str, Any]]:
    """The program, and the scalar arguments that its saved launch shape was worked out from."""
    source, record = saved.split_record(text)
    try:
        entries = {str(entry["name"]): dict(entry) for entry in record.get("launches", ())}
        declared = signature.from_record(record.get("parameters", ()))
        macros = _checked_defines({**record.get("defines", {}), **(defines or {})})
        fixed = dict(record.get("fixed", {}))
    except (KeyError, TypeError, ValueError) as error:
        raise SourceError(
            f"The [kernelviz] comment is damaged ({error!r}). Delete it, or save the kernel again."
        ) from None

    kernels = find_kernels(source)
    known_macros = {**integer_macros(source), **macros}
    given_shape = {"grid": grid, "block": block}
    names = [name.strip()] if name else list(entries) or _kernels_to_run(source, kernels, known_macros, given_shape)
    folders = [
        Path(f).expanduser() for f in ([include_dirs] if isinstance(include_dirs, str | os.PathLike) else include_dirs)
    ]
    device_code = DeviceCode(source, macros, [path.parent if path else Path.cwd(), *folders], names)
    whole, by_kernel = read_signatures(source)

    shapes, named_by_comments, overridden = [], set(), set()
    for chosen in names:
        entry, kernel = entries.get(chosen, {}), _find(chosen, kernels, device_code)
        comments = kernel and ExtentComments(source, kernel, known_macros)
        shape = {what: entry.get(what) if given is None else given for what, given in given_shape.items()}
        overridden |= {what for what, given in shape.items() if given is not None}
        if not (comments and (comments.give_a_launch or entry)) and (missing := [w for w in shape if shape[w] is None]):
            raise SourceError(
                f"{chosen} has no [thread_extent] comments. Pass {'= and '.join(missing)}= to say how to launch it."
            )
        for what, axes in (("grid", BLOCK_AXES), ("block", THREAD_AXES)):
            if shape[what] is None and comments:
                shape[what] = comments.extents(axes)
            elif not callable(shape[what]):
                shape[what] = as_dim3(shape[what], what)
        arguments = entry.get("arguments")
        if listed := by_kernel.get(chosen) or (whole if len(kernels) == 1 else None):
            arguments = arguments or [tensor.name for tensor in (*listed.inputs, *listed.outputs)]
        if arguments:
            named_by_comments.add(chosen)
        shapes.append(
            LaunchShape(
                chosen,
                shape["grid"],
                shape["block"],
                shared_bytes or entry.get("shared_bytes", 0),
                tuple(arguments or (kernel.parameters if kernel else ())),
                comments.launch_bounds if comments else None,
            )
        )

    is_part = len(names) < len(entries or kernels)
    if not record:
        listed_kernels = [by_kernel[chosen] for chosen in names if chosen in by_kernel]
        declared = signature.declared_by_antares(None if is_part and listed_kernels else whole, listed_kernels)
    elif is_part:
        declared = signature.for_one_launch(declared, shapes[0].arguments)
    options = {"defines": macros, "overridden": sorted(overridden), "named_by_comments": named_by_comments}
    builds = path and saved.read_ptx(path, device_code.fingerprint)
    target = optional_device(device or record.get("device"))
    program = ForeignProgram(source, device_code, shapes, declared, target, options, builds or None)
    return program, fixed


def _checked_defines(defines: Mapping[str, Any]) -> dict[str, str]:
    checked = {}
    for name, value in defines.items():
        text = "1" if value is None else str(int(value) if isinstance(value, bool) else value).strip()
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII) or not text.isprintable():
            raise SourceError(f"defines= maps macro names to one line of text, but has {name!r}: {value!r}.")
        checked[name] = text
    return checked


def _kernels_to_run(
    source: str, kernels: list[KernelText], macros: Mapping[str, str], shape: Mapping[str, Any]
) -> list[str]:
    if not kernels:
        raise SourceError(
            "The source defines no __global__ function. If a macro or a header makes one, give its name=."
        )
    listing = ", ".join(kernel.name + "<...>" * kernel.is_template for kernel in kernels)
    if len(kernels) > 1:
        if any(given is not None for given in shape.values()):
            raise SourceError(
                f"grid= and block= are for one kernel, but the source has several: {listing}. Choose one with name=."
            )
        if not all(ExtentComments(source, kernel, macros).give_a_launch for kernel in kernels):
            raise SourceError(
                f"The source has several kernels, and not all have [thread_extent] comments: {listing}. "
                "Choose one with name=, and give grid= and block= if it has none."
            )
    return [kernel.name for kernel in kernels]


def _find(name: str, kernels: list[KernelText], device_code: DeviceCode) -> KernelText | None:
    """The kernel's text, or None if it comes from a macro or a header."""
    base = name.partition("<")[0].strip()
    if kernel := next((kernel for kernel in kernels if kernel.name == base), None):
        if kernel.is_template and "<" not in name:
            raise SourceError(f'{name} is a template. Name an instance with its arguments: name="{name}<...>".')
        return kernel
    might_be_made = any(
        "##" in text or re.search(rf"\b{re.escape(base.rpartition(':')[2])}\b", text) for text in device_code.texts
    )
    if not name.isprintable() or not might_be_made:
        raise SourceError(
            f"The source has no kernel {name!r}. {suggest(base, [kernel.name for kernel in kernels], 'kernels')}"
        )
    return None

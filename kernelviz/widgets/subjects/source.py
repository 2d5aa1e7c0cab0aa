"""CUDA source in the explorer: its launch shape, scalars, defines and template integers are the controls."""

from __future__ import annotations

import html
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelviz.analysis.resizing import declared_shapes, resized
from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.read.scanner import find_kernels, integer_constants, split_list, with_constants, without_comments
from kernelviz.hardware.devices import optional_device
from kernelviz.program.program import Program
from kernelviz.program.reading import read_program
from kernelviz.run.arguments import ArrayArgument
from kernelviz.run.call import KernelCall
from kernelviz.scenes.linked import with_example_sizes
from kernelviz.widgets.jupyter import recycling
from kernelviz.widgets.jupyter.plumbing import labelled, set_class, text_label
from kernelviz.widgets.subjects.control_values import scalar_control, typed_scalars
from kernelviz.widgets.subjects.following import Following
from kernelviz.widgets.subjects.subject import State, Subject

_SHAPES = {"grid": "gridDim", "block": "blockDim"}
_INTEGER = re.compile(r"-?(0|[1-9]\d*)")


class SourceSubject(Subject):
    """A launch's grid, block or shared bytes follow the other controls until one of their own is set."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._program = kernel.call.program
        assert self._program.origin
        self._origin = self._program.origin
        self._sized = with_example_sizes(kernel)
        self._parts: dict[str, tuple[int, str, int]] = {}  # each launch control's launch, part and dimension
        self._launches = self._sized.call.launches
        for position in range(len(self._launches)):
            self._add_launch(position)
        self._notes: dict[str, Any] = {}  # by control: the label that says what follows it
        self._scalars = self._add("scalars", typed_scalars(self._sized))
        self._template = self._add("template arguments", self._template_integers())
        given = self._origin.device_code.defines
        self._defines = self._add("defines", {n: int(v) if _INTEGER.fullmatch(v) else v for n, v in given.items()})
        own = {name: int(match["value"]) for name, match in integer_constants(self._program.source).items()}
        self._constants = self._add("constants in the source", {n: v for n, v in own.items() if n not in given})
        self.first = State({name: c.value for name, c in self.controls.items() if name not in self._parts})
        self._integers = {**self._constants, **self._defines, **self._template, **self._scalars}
        constants = {name: control for name, control in self._integers.items() if name not in self._scalars}
        first = self.first.values
        self._following = Following(self._sized.call, _chosen(self._scalars, first), _chosen(constants, first))

    def changed(self, state: State, name: str, value: Any) -> State:
        together = {
            other: getattr(self._launches[position], part)[dimension]
            for other, (position, part, dimension) in self._parts.items()
            if name in self._parts and (position, part) == self._parts[name][:2] and part in _SHAPES
        }
        return super().changed(state._replace(values={**together, **state.values}), name, value)

    def make(self, state: State, device: str | None) -> Kernel:
        assert self._kernel
        values = {name: value for name, value in state.values.items() if name in self.controls}
        if values == self.first.values and optional_device(device) == self._program.device:
            return self._kernel
        first = self._sized.call
        program = self._read(values, device, compiles=True)
        if not program.knows_parameters:
            return Kernel(KernelCall(program, magic_line=first.magic_line))
        layouts = {p.name: (p.dtype, p.shape) for p in program.parameters}
        kept = {
            name: given
            for name, given in first.arguments.items()
            if name in layouts
            if not isinstance(given, ArrayArgument) or layouts[name] == (given.parameter.dtype, given.parameter.shape)
        }
        scalars = {name: value for name, value in _chosen(self._scalars, values).items() if name in layouts}
        guessed = self._following.shapes(_chosen(self._integers, values), self._set_by_hand(values)[0])
        shapes = {name: shape for name, shape in guessed.items() if name in kept}
        arguments = resized(kept, {**shapes, **declared_shapes(kept, scalars)})
        return Kernel(KernelCall(program, arguments, first.reference, first.magic_line)).with_args(args=scalars)

    def must_compile(self, built: State, wanted: State) -> bool:
        at_launch = {*self._parts, *self._scalars.values()}
        is_changed = any(name not in at_launch and built.values[name] != value for name, value in wanted.values.items())
        return is_changed and nvrtc.is_available()

    def outline(self, state: State, device: str | None) -> Kernel:
        program = self._read(state.values, device, compiles=False)
        scalars: dict[str, Any] = {
            name: np.array(value)[()] for name, value in _chosen(self._scalars, state.values).items()
        }
        return Kernel(KernelCall(program, {**self._sized.call.arguments, **scalars}))

    def arrange(self, state: State) -> None:
        values = _chosen(self._integers, state.values)
        by_hand = self._set_by_hand(state.values)[0]
        for name, control in self._integers.items():
            if label := self._notes.get(control):
                note = self._following.note(name, values, by_hand)
                label.value = html.escape(note.text)
                set_class(label, "kv-stays", note.is_warning)

    def reflect(self, state: State, made: Schedule | Kernel) -> None:
        assert isinstance(made, Kernel)
        launches = made.call.with_example_sizes().launches
        for name, (position, part, dimension) in self._parts.items():
            value = getattr(launches[position], part)
            value = value[dimension] if part in _SHAPES else value
            if name not in state.values and isinstance(value, int):
                self.controls[name].value = value
        self._launches = launches

    def _read(self, values: Mapping[str, Any], device: str | None, compiles: bool) -> Program:
        first = self._origin.options
        options = first._replace(
            text=with_constants(first.text, _chosen(self._constants, values)),
            name=self._instance(values) if self._template else first.name,
            device=device,
            defines={**(first.defines or {}), **_chosen(self._defines, values)},
        )
        return read_program(options, self._overrides(values), compiles)[0]

    def _add_launch(self, position: int) -> None:
        launch = self._launches[position]
        prefix = f"{launch.name} " * (len(self._launches) > 1)
        self.rows.append(text_label(f"launch of {launch.name}", "kv-section"))
        for part, label in _SHAPES.items():
            if not any(isinstance(extent, str) for extent in getattr(launch, part)):
                names = [f"{prefix}{label}.{axis}" for axis in "xyz"]
                self._parts |= {name: (position, part, dimension) for dimension, name in enumerate(names)}
                self.controls |= dict(zip(names, map(recycling.IntText, getattr(launch, part)), strict=True))
                self.rows.append(labelled(f"{label} x y z", *(self.controls[name] for name in names)))
        if launch.shared_bytes or re.search(r"\bextern\s+__shared__", without_comments(self._program.source)):
            self._parts[name := f"{prefix}shared bytes"] = (position, "shared_bytes", 0)
            self.controls[name] = recycling.IntText(launch.shared_bytes)
            self.rows.append(labelled("shared bytes", self.controls[name]))

    def _add(self, section: str, values: Mapping[str, Any]) -> dict[str, str]:
        """Returns each value's name in `controls`: its own, unless that is taken."""
        names = {name: f"{name} ({section})" if name in self.controls else name for name in values}
        self.rows += [text_label(section, "kv-section")] if values else []
        for name, value in values.items():
            self.controls[names[name]] = scalar_control(value)
            self.rows.append(labelled(name, self.controls[names[name]]))
            if type(value) is int:
                self._notes[names[name]] = text_label("", "kv-follows")
                self.rows.append(self._notes[names[name]])
        return names

    def _template_arguments(self) -> dict[str, str]:
        base, _, rest = self._launches[0].name.partition("<")
        kernels = (kernel for text in self._origin.device_code.live.values() for kernel in find_kernels(text))
        names = next((kernel.template_parameters for kernel in kernels if kernel.name == base), None) or ()
        arguments = [text.strip() for text in split_list(rest.removesuffix(">"))] if rest else []
        return {names[n] if n < len(names) and names[n] else f"argument {n}": text for n, text in enumerate(arguments)}

    def _template_integers(self) -> dict[str, int]:
        return {name: int(text) for name, text in self._template_arguments().items() if _INTEGER.fullmatch(text)}

    def _instance(self, values: Mapping[str, Any]) -> str:
        arguments = self._template_arguments() | _chosen(self._template, values)
        return f"{self._launches[0].name.partition('<')[0]}<{', '.join(map(str, arguments.values()))}>"

    def _overrides(self, values: Mapping[str, Any]) -> list[dict[str, Any]]:
        first, *others = self._set_by_hand(values)
        return [{**self._following.launch(_chosen(self._integers, values), first), **first}, *others]

    def _set_by_hand(self, values: Mapping[str, Any]) -> list[dict[str, Any]]:
        overrides: list[dict[str, Any]] = [{} for _ in self._launches]
        for name, (position, part, _) in self._parts.items():
            if name in values and part in _SHAPES:
                overrides[position].setdefault(part, []).append(values[name])
            elif name in values:
                overrides[position][part] = lambda nbytes=values[name]: nbytes  # a plain 0 would mean "not given"
        return overrides


def _chosen(names: Mapping[str, str], values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[control] for name, control in names.items()}

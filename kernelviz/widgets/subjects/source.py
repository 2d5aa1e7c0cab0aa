"""CUDA source as the explorer's subject."""

from __future__ import annotations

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
from kernelviz.widgets.jupyter import ui
from kernelviz.widgets.subjects.control_values import editable_scalars, scalar_control
from kernelviz.widgets.subjects.size_follower import SizeFollower
from kernelviz.widgets.subjects.subject import State, Subject

_SHAPE_LABELS = {"grid": "gridDim", "block": "blockDim"}
_INTEGER = re.compile(r"-?(0|[1-9]\d*)")


class SourceSubject(Subject):
    """CUDA source with controls for its launches, scalars, integer template arguments, macros and constants.

    A state has no values for a launch's grid, block or shared bytes until the user sets one of them. Until then, that
    part of the launch follows the other controls.
    """

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._program = kernel.call.program
        assert self._program.origin
        self._origin = self._program.origin
        sized = with_example_sizes(kernel)
        self._call = sized.call
        self._launches = sized.call.launches  # of the last state that was made
        # The names of the controls for each launch's "grid", "block" and "shared_bytes", by its position and that part.
        self._launch_controls: dict[tuple[int, str], list[str]] = {}
        for position in range(len(self._launches)):
            self._add_launch(position)

        self._notes: dict[str, Any] = {}  # by the name of a control: the label that says what follows it
        self._template_texts = self._template_arguments()
        template = {name: int(text) for name, text in self._template_texts.items() if _INTEGER.fullmatch(text)}
        given = self._origin.device_code.defines
        defines = {name: int(text) if _INTEGER.fullmatch(text) else text for name, text in given.items()}
        matches = integer_constants(self._program.source)
        constants = {name: int(match["value"]) for name, match in matches.items() if name not in defines}
        scalars = editable_scalars(sized)
        # Each of these maps a name in the source to the name of its control.
        self._scalars = self._add_section("scalars", scalars)
        self._template = self._add_section("template arguments", template)
        self._defines = self._add_section("defines", defines)
        self._constants = self._add_section("constants in the source", constants)
        self._named = self._constants | self._defines | self._template | self._scalars
        others = {name: value for name, value in (constants | defines | template).items() if name not in scalars}
        self._follower = SizeFollower(sized.call, scalars, others)

    def state_with(self, state: State, name: str, value: Any) -> State:
        # Setting one extent of a grid or a block also fixes the other two.
        extents = {}
        for (position, part), names in self._launch_controls.items():
            if name in names and part in _SHAPE_LABELS:
                extents = dict(zip(names, getattr(self._launches[position], part), strict=True))
        return State({**extents, **state.values, name: value})

    def make(self, state: State, device: str | None) -> Kernel:
        assert self._kernel
        values = {name: value for name, value in state.values.items() if name in self.controls}
        if values == self.initial.values and optional_device(device) == self._program.device:
            return self._kernel
        call = self._call
        program = self._read_program(values, device, compiles=True)
        if not program.knows_parameters:
            return Kernel(KernelCall(program, magic_line=call.magic_line))
        # A macro or a template argument may have removed a parameter, or changed its type.
        types = {p.name: (p.dtype, p.shape) for p in program.parameters}
        kept = {
            name: given
            for name, given in call.arguments.items()
            if name in types
            if not isinstance(given, ArrayArgument) or types[name] == (given.parameter.dtype, given.parameter.shape)
        }
        scalars = {name: value for name, value in _values_of(self._scalars, values).items() if name in types}
        guessed = self._follower.shapes(_values_of(self._named, values), self._fixed_parts(values)[0])
        shapes = {name: shape for name, shape in guessed.items() if name in kept}
        arguments = resized(kept, {**shapes, **declared_shapes(kept, scalars)})
        return Kernel(KernelCall(program, arguments, call.reference, call.magic_line)).with_args(args=scalars)

    def must_compile(self, built: State, wanted: State) -> bool:
        at_launch = set(self._scalars.values()).union(*self._launch_controls.values())
        is_changed = any(name not in at_launch and built.values[name] != value for name, value in wanted.values.items())
        return is_changed and nvrtc.is_available()

    def make_uncompiled(self, state: State, device: str | None) -> Kernel:
        program = self._read_program(state.values, device, compiles=False)
        arguments: dict[str, Any] = dict(self._call.arguments)
        for name, control in self._scalars.items():
            arguments[name] = np.array(state.values[control])[()]  # a NumPy scalar
        return Kernel(KernelCall(program, arguments))

    def prepare_controls(self, state: State) -> None:
        values = _values_of(self._named, state.values)
        fixed = self._fixed_parts(state.values)[0]
        for name, control in self._named.items():
            if control in self._notes:
                ui.set_note(self._notes[control], *self._follower.note(name, values, fixed))

    def on_made(self, state: State, made: Schedule | Kernel) -> None:
        """Show the launches' extents in the controls that the user has not set."""
        assert isinstance(made, Kernel)
        self._launches = made.call.with_example_sizes().launches
        for (position, part), names in self._launch_controls.items():
            value = getattr(self._launches[position], part)
            for name, number in zip(names, value if part in _SHAPE_LABELS else [value], strict=True):
                if name not in state.values and isinstance(number, int):
                    self.controls[name].value = number

    def _read_program(self, values: Mapping[str, Any], device: str | None, compiles: bool) -> Program:
        """Return the program that the source gives with these values of the controls."""
        options = self._origin.options
        if self._template:
            arguments = self._template_texts | _values_of(self._template, values)
            template = self._launches[0].name.partition("<")[0]
            options = options._replace(name=f"{template}<{', '.join(map(str, arguments.values()))}>")
        options = options._replace(
            text=with_constants(options.text, _values_of(self._constants, values)),
            device=device,
            defines={**(options.defines or {}), **_values_of(self._defines, values)},
        )
        launches = self._fixed_parts(values)
        launches[0] = self._follower.launch(_values_of(self._named, values), launches[0])
        return read_program(options, launches, compiles)[0]

    def _fixed_parts(self, values: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return the parts of each launch that the user has set, as overrides for `read_program`."""
        fixed: list[dict[str, Any]] = [{} for _ in self._launches]
        for (position, part), names in self._launch_controls.items():
            numbers = [values[name] for name in names if name in values]
            if numbers and part in _SHAPE_LABELS:
                fixed[position][part] = numbers
            elif numbers:
                fixed[position][part] = lambda nbytes=numbers[0]: nbytes  # a plain 0 would mean "not given"
        return fixed

    def _add_launch(self, position: int) -> None:
        launch = self._launches[position]
        prefix = f"{launch.name} " if len(self._launches) > 1 else ""

        def add_row(part: str, label: str, values: Mapping[str, int]) -> None:
            controls = {prefix + name: ui.IntText(value) for name, value in values.items()}
            self._launch_controls[position, part] = list(controls)
            self.controls |= controls
            self.rows.append(ui.labelled(label, *controls.values()))

        self.rows.append(ui.label(f"launch of {launch.name}", "kv-section"))
        for part, label in _SHAPE_LABELS.items():
            shape = getattr(launch, part)
            if not any(isinstance(extent, str) for extent in shape):
                add_row(part, f"{label} x y z", {f"{label}.{axis}": n for axis, n in zip("xyz", shape, strict=True)})
        if launch.shared_bytes or re.search(r"\bextern\s+__shared__", without_comments(self._program.source)):
            add_row("shared_bytes", "shared bytes", {"shared bytes": launch.shared_bytes})

    def _add_section(self, heading: str, values: Mapping[str, Any]) -> dict[str, str]:
        """Add a control for each value, and return the controls' names, which differ where a name is already taken."""
        names = {name: f"{name} ({heading})" if name in self.controls else name for name in values}
        if values:
            self.rows.append(ui.label(heading, "kv-section"))
        for name, control in names.items():
            self.initial = self.initial.with_values({control: values[name]})
            self.controls[control] = scalar_control(values[name])
            self.rows.append(ui.labelled(name, self.controls[control]))
            if type(values[name]) is int:
                self._notes[control] = ui.label("", "kv-follows")
                self.rows.append(self._notes[control])
        return names

    def _template_arguments(self) -> dict[str, str]:
        """Return the text of each template argument of the first launch, by the name of its parameter."""
        template, _, rest = self._launches[0].name.partition("<")
        kernels = (kernel for text in self._origin.device_code.live.values() for kernel in find_kernels(text))
        names = next((kernel.template_parameters for kernel in kernels if kernel.name == template), None) or ()
        arguments = [text.strip() for text in split_list(rest.removesuffix(">"))] if rest else []
        return {names[n] if n < len(names) and names[n] else f"argument {n}": text for n, text in enumerate(arguments)}


def _values_of(controls: Mapping[str, str], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of some controls, by the names that they have in the source."""
    return {name: values[control] for name, control in controls.items()}

"""A script as the explorer's subject."""

from __future__ import annotations

from dataclasses import replace

from kernelviz.analysis.resizing import declared_shapes, resized
from kernelviz.api.script import Script
from kernelviz.cuda.read.index_text import IndexText
from kernelviz.errors import ArgumentError
from kernelviz.program.parameters import sizes_of
from kernelviz.widgets.jupyter import ui
from kernelviz.widgets.subjects.control_values import editable_scalars, scalar_control
from kernelviz.widgets.subjects.subject import State, Subject


class ScriptSubject(Subject):
    """A script with a control for each size and each scalar. The user's arrays are resized when a size changes."""

    def __init__(self, script: Script) -> None:
        super().__init__()
        call = script.call.with_example_sizes()
        unset = [p.name for p in call.program.parameters if p.role == "scalar" and p.name not in call.arguments]
        if unset:
            call = call.with_defaults((), {"args": dict.fromkeys(unset, 1)})
        self._script = script if call is script.call else Script(call)
        self._index_arrays = _index_arrays(self._script)
        self.initial = State(editable_scalars(self._script))
        self.controls = {name: scalar_control(value) for name, value in self.initial.values.items()}
        self._note = ui.label("", "kv-follows")
        self.rows = [*(ui.labelled(name, control) for name, control in self.controls.items()), self._note]

    def make(self, state: State, device: str | None) -> Script:
        values = {name: state.values[name] for name in self.controls}
        if values == self.initial.values:
            return self._script
        call = self._script.call
        shapes = declared_shapes(call.arguments, values)
        arguments = resized(call.arguments, shapes)
        if self._index_arrays and arguments != call.arguments:
            raise ArgumentError(f"For other sizes, give with_args new arrays: {', '.join(shapes)}.")
        return Script(replace(call, arguments=arguments)).with_args(args=values)

    def prepare_controls(self, state: State) -> None:
        changed = {name for name in self.controls if state.values[name] != self.initial.values[name]}
        arrays = self._script.call.arrays.items()
        affected = ", ".join(name for name, array in arrays if changed.intersection(sizes_of([array.parameter])))
        if not affected:
            ui.set_note(self._note, "", is_warning=False)
        elif self._index_arrays:
            text = f"Your arrays keep their sizes: {self._index_arrays[0]} holds indices."
            ui.set_note(self._note, text, is_warning=True)
        else:
            ui.set_note(self._note, f"Your values for {affected} are cut or repeated to fit.", is_warning=False)


def _index_arrays(script: Script) -> list[str]:
    """Return the names of the user's arrays whose values are indices into an array with a symbolic size."""
    text = IndexText(script.source, [launch.name for launch in script.launches])
    sized = [parameter.name for parameter in script.call.program.general.parameters if sizes_of([parameter])]
    in_indices = {name for array in sized for name in text.names_in_indices(array)}
    arrays = script.call.arrays.items()
    return [name for name, array in arrays if name in in_indices and array.contents.dtype.kind in "iu"]

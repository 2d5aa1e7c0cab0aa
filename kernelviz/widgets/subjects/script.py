"""A script in the explorer: its sizes and its scalars are the controls."""

from __future__ import annotations

import html
from dataclasses import replace

from kernelviz.analysis.resizing import declared_shapes, resized
from kernelviz.api.script import Script
from kernelviz.cuda.read.index_text import IndexText
from kernelviz.errors import ArgumentError
from kernelviz.program.parameters import sizes_of
from kernelviz.widgets.jupyter.plumbing import labelled, set_class, text_label
from kernelviz.widgets.subjects.control_values import scalar_control, typed_scalars
from kernelviz.widgets.subjects.subject import State, Subject


class ScriptSubject(Subject):
    has_side = True

    def __init__(self, script: Script) -> None:
        super().__init__()
        sized = script.call.with_example_sizes()
        unset = [p.name for p in sized.program.parameters if p.role == "scalar" and p.name not in sized.arguments]
        if unset:
            sized = sized.with_defaults((), {"args": dict.fromkeys(unset, 1)})
        self._script = script if sized is script.call else Script(sized)
        self.controls = {name: scalar_control(value) for name, value in typed_scalars(self._script).items()}
        self.rows = [labelled(name, control) for name, control in self.controls.items()]
        self._note = text_label("", "kv-follows")
        self.rows.append(self._note)
        self._indices = _given_indices(self._script)
        self.first = State({name: control.value for name, control in self.controls.items()})

    def make(self, state: State, device: str | None) -> Script:
        values = {name: state.values[name] for name in self.controls}
        if values == self.first.values:
            return self._script
        call = self._script.call
        shapes = declared_shapes(call.arguments, values)
        arguments = resized(call.arguments, shapes)
        if self._indices and arguments != call.arguments:
            raise ArgumentError(f"For other sizes, give with_args new arrays: {', '.join(shapes)}.")
        return Script(replace(call, arguments=arguments)).with_args(args=values)

    def arrange(self, state: State) -> None:
        changed = {name for name in self.controls if state.values[name] != self.first.values[name]}
        arrays = self._script.call.arrays.items()
        names = ", ".join(name for name, array in arrays if changed.intersection(sizes_of([array.parameter])))
        text = f"Your values for {names} are cut or repeated to fit."
        if self._indices:
            text = f"Your arrays keep their sizes: {self._indices[0]} holds indices."
        self._note.value = html.escape(text) if names else ""
        set_class(self._note, "kv-stays", bool(names and self._indices))


def _given_indices(script: Script) -> list[str]:
    """The user's arrays whose values are indices into an array that has a symbolic size."""
    text = IndexText(script.source, [launch.name for launch in script.launches])
    sized = [parameter.name for parameter in script.call.program.general.parameters if sizes_of([parameter])]
    behind = {name for array in sized for name in text.names_in_indices(array)}
    given = script.call.arrays.items()
    return [name for name, array in given if name in behind and array.contents.dtype.kind in "iu"]

"""The loop nest as controls: a row for each loop, with a slider for its factor and a dropdown for its binding."""

from __future__ import annotations

import html
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import ipywidgets
import traitlets

from kernelviz.api.schedule import Schedule
from kernelviz.errors import ScheduleError, whole_number
from kernelviz.hardware.limits import AXES
from kernelviz.ir.extents import is_constant
from kernelviz.scenes.nest import NestLine, nest_lines
from kernelviz.schedule.form import SERIAL, ScheduleForm
from kernelviz.schedule.outline import extent_text
from kernelviz.widgets.jupyter import ui
from kernelviz.widgets.jupyter.recycling import Recycled, close_tree

_MAX_INDENT = 8
_OPTIONS = {"pad": (0, 1, 2, 4, 8), "vector": (1, 2, 4, 8, 16), "stages": (1, 2, 3, 4, 5, 6)}
_STOPS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 16, 20, 24, 32, 48, 64, 96, 100, 128, 192, 256, 384, 512, 768, 1024, 2048)


class FactorSlider(Recycled, ipywidgets.SelectionSlider):  # type: ignore[misc]
    """A slider that stops at the split factors worth trying, so that 16 is as easy to reach as 512.

    Any other factor can be typed or set, and the handle then rests at the nearest stop. A stop cannot be added for it,
    because a slider on the page keeps its first length. The three handlers override those in ipywidgets.
    """

    value: Any
    index: int

    def __init__(self, value: int, loop_extent: int) -> None:
        self._stops = sorted({value, *(stop for stop in _STOPS if stop < 2 * max(loop_extent, 32))})
        super().__init__(options=self._stops, value=value, readout=False)
        self.add_class(f"kv-slider-{self.model_id}")  # the page identifies the slider by this class

    @traitlets.validate("value")
    def _validate_value(self, proposal: Any) -> int:
        return whole_number(proposal["value"], "A split factor", ScheduleError, None)

    @traitlets.observe("value")
    def _propagate_value(self, _change: Any) -> None:
        self.index = self._nearest_stop()

    @traitlets.observe("index")
    def _propagate_index(self, _change: Any) -> None:
        if self.index != self._nearest_stop():
            self.value = self._stops[self.index]

    def _nearest_stop(self) -> int:
        return min(range(len(self._stops)), key=lambda index: abs(self._stops[index] - self.value))


class _NestRow:
    """The widgets for one line of the loop nest, with a control for each of the form's values in `names`."""

    def __init__(
        self, line: NestLine, names: tuple[str, ...], form: ScheduleForm, on_select: Callable[[], None]
    ) -> None:
        self.controls: dict[str, Any] = {}
        self.numbers: dict[Any, Any] = {}  # the box beside each slider
        self.extent: Any = None
        if line.name is None:
            self.widget = ui.HBox([ui.label(line.text, "kv-formula")])
            return
        head = ui.Button(description=line.name, disabled=line.loop is None).add_class("kv-loop-name")
        head.on_click(lambda _: on_select())
        cells = [head]
        if line.name not in names:
            self.extent = ui.HTML().add_class("kv-extent")
            cells.append(self.extent)
        for name in names:
            cells += self._cells(name, form)
        self.widget = ui.HBox(cells)

    def _cells(self, name: str, form: ScheduleForm) -> list[Any]:
        value = form.values[name]
        kind = name.partition(" ")[0]
        if name in form.extent_split_by:
            slider = self.controls[name] = FactorSlider(value, form.extent_split_by[name])
            number = self.numbers[slider] = ui.IntText(value)
            traitlets.dlink((number, "value"), (slider, "value"))
            return [slider.add_class("kv-factor"), number.add_class("kv-number")]
        if kind == "bind":
            self.controls[name] = ui.Dropdown(options=[*AXES, SERIAL], value=value)
            return [self.controls[name].add_class("kv-binding")]
        options = [(f"{kind} {number}", number) for number in sorted({*_OPTIONS[kind], value})]
        self.controls[name] = ui.Dropdown(options=options, value=value)
        return [self.controls[name].add_class("kv-option")]


class LoopRows:
    """The rows of a loop nest. A row's widgets are reused for as long as the nest has a line like it."""

    def __init__(self, on_select: Callable[[str], None]) -> None:
        self._on_select = on_select
        self._rows: dict[object, _NestRow] = {}  # by all that a row's widgets depend on
        self._row_of: dict[str, _NestRow] = {}  # by the name of a loop
        self._heading = ui.HTML(
            '<div class="kv-columns"><span>loop</span><span>extent</span><span>runs on</span></div>'
        )
        self.widget = ui.VBox([self._heading]).add_class("kv-nest")

    def arrange(self, form: ScheduleForm) -> dict[str, Any]:
        """Make the rows match the form's loops, and return their controls by name, for the caller to set."""
        lines = nest_lines(form.plan)
        # A factor whose loop was split again or fused has no place in the nest, so it comes first.
        replaced = [NestLine(0, "", name) for name in form.extent_split_by if name not in form.plan.loops]
        old = self._rows
        self._rows = {}
        self._row_of = {}
        for line in (*replaced, *lines):
            wanted = [line.name, f"bind {line.name}"]
            if line.stage and line.stage.cache and line.loop and line.loop.name == line.stage.loops[0].name:
                wanted += [f"{option} {line.stage.name}" for option in _OPTIONS]
            names = tuple(name for name in wanted if name in form.values)
            key = (line.name or (line.stage and line.stage.name, line.text), names, line.loop is None)
            row = old.pop(key, None) or _NestRow(line, names, form, partial(self._on_select, line.name or ""))
            self._rows[key] = row
            if line.name and line.loop:
                self._row_of[line.name] = row
            # `add_class` and `remove_class` would send the page a message for each class.
            row.widget._dom_classes = _css_classes(line)
        self.widget.children = [self._heading, *(row.widget for row in self._rows.values())]
        for row in old.values():
            close_tree(row.widget)
        return {name: control for row in self._rows.values() for name, control in row.controls.items()}

    def show_numbers(self, schedule: Schedule | None) -> None:
        """Show each slider's factor in its box, and each loop's extent in `schedule` if there is one."""
        for row in self._rows.values():
            for slider, number in row.numbers.items():
                number.value = slider.value
        if schedule:
            for name, text in extent_texts(schedule).items():
                if label := self._row_of[name].extent:
                    label.value = html.escape(text)

    def mark(self, selected: str | None, highlighted: Collection[str]) -> None:
        """Mark the row of the selected loop, and those of the highlighted ones."""
        for name, row in self._row_of.items():
            ui.set_class(row.widget, "kv-chosen-loop", name == selected)
            ui.set_class(row.widget, "kv-lit-loop", name in highlighted)


def extent_texts(schedule: Schedule) -> dict[str, str]:
    """Return each loop's extent as its row shows it."""
    extents = {name: loop.extent for name, (_, loop) in schedule.plan.loops.items()}
    return {name: f"{extent:,}" if is_constant(extent) else extent_text(extent) for name, extent in extents.items()}


def _css_classes(line: NestLine) -> list[str]:
    loop = line.loop
    classes = {
        "kv-loop": True,
        f"kv-depth-{min(line.depth, _MAX_INDENT)}": True,
        "kv-reduce": loop and loop.is_reduction,
        "kv-unrolled": loop and loop.unroll not in (None, 1),
        "kv-vector": loop and loop.is_vector,
        "kv-tensor": loop and loop.tensor_core,
        "kv-replaced": line.name and not loop,
    }
    return [name for name, applies in classes.items() if applies]

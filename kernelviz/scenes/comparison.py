"""Two kernels side by side: what they count, what differs most in plain words, and their code."""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kernelviz.analysis import inspection
from kernelviz.api.kernel import Kernel
from kernelviz.errors import ArgumentError, KernelFault, SimulationLimitError, SourceError, counted
from kernelviz.gpu.timing import Timing
from kernelviz.hardware.devices import Device
from kernelviz.run import sampling
from kernelviz.scenes.code import highlighted_lines
from kernelviz.scenes.limits import Usage, compiled_usage
from kernelviz.scenes.listing import add_code
from kernelviz.scenes.memory import unit_of
from kernelviz.scenes.scene import ACCENT, NARROW_WIDTH, Box, LegendEntry, Panel, Text
from kernelviz.scenes.traffic import count_text, waste
from kernelviz.sim.record.counters import Request
from kernelviz.sweeps.counting import can_rank, count_accesses, with_levelled_counts

_WIDTH = 470
_LEFT = 135
_BAR = 215
_ROW = 25
_DIFF_WIDTH = 880
_DIFF_ROW = 14
_DIFF_LINES = 80
_FILLS = {"A": "#e69f00", "B": ACCENT}
_WORTH_SAYING = 1.1  # as a ratio
_REASONS_GIVEN = 4
_THREADS_TO_FILL = 2**15


@dataclass(frozen=True)
class Profile:
    """What can be known of a kernel with no GPU, and its time if a GPU has measured one."""

    source: str
    heading: str
    device: Device
    threads: int
    usage: Usage  # of the launch with the most threads
    counts: Mapping[str, int]  # for the whole grid; empty if it could not be simulated
    basis: str
    worst: Mapping[str, Request]  # in each space, from the line that wastes most in all
    sectors_per_request: float = 0
    uncertainty: float = 0  # of the counts, as a share of each
    timing: Timing | None = None

    @property
    def occupancy(self) -> float:
        return self.usage.occupancy(self.device).fraction


class _Side(NamedTuple):
    name: str
    profile: Profile


class _Measure(NamedTuple):
    name: str
    a: float | None
    b: float | None
    layout: str = "{:,.0f}"
    is_counted: bool = False  # by the simulator, perhaps from a sample


def profile_of(kernel: Kernel, device: Device) -> Profile:
    if obstacle := inspection.obstacle(kernel.call):
        raise ArgumentError(obstacle)
    sizes = [launch.blocks * launch.threads for launch in kernel.launches]
    usage = compiled_usage(kernel, inspection.busiest_launch(kernel.call), device)
    described = (kernel.source, "\n".join(map(str, kernel.launches)), device, sum(sizes), usage)
    try:
        counts = count_accesses(kernel.call, sampling.BUDGET)
    except KernelFault as fault:
        return Profile(*described, {}, f"not counted, because of a finding at line {fault.findings[0].line}", {})
    except (SimulationLimitError, SourceError) as error:
        return Profile(*described, {}, f"not counted: {str(error).rstrip('.')}", {})
    sites = sorted((own for own in counts.sites.values() if own.worst), key=lambda own: own.cost * (1 - 1 / waste(own)))
    worst = {own.worst.site.space: own.worst for own in sites if own.worst}
    each = counts.totals["sectors"] / (sum(own.requests for own in sites if own.sectors) or 1)
    return Profile(*described, counts.totals, counts.basis, worst, each, counts.uncertainty)


def comparison_panels(a: Profile, b: Profile) -> list[Panel]:
    title, opening = _verdict(a.timing, b.timing)
    reasons = [text for _, text in sorted(_differences(a, b), key=lambda found: -found[0])[:_REASONS_GIVEN]]
    margin = "more than the sampled counts' uncertainty" if a.uncertainty or b.uncertainty else "a tenth or more"
    reasons = reasons or [f"Nothing that is counted here differs by {margin}."]
    words = Panel(title, "\n".join([opening, *(f"• {reason[0].upper()}{reason[1:]}" for reason in reasons)]), 410)
    words.is_prose = True
    return [words, _measures_panel(a, b), _diff_panel(a, b)]


def _verdict(a: Timing | None, b: Timing | None) -> tuple[str, str]:
    untimed = "How kernel B differs from kernel A"
    if not (a and b):
        who = "Neither has" if not (a or b) else f"Only {'A' if a else 'B'} has"
        return (
            untimed,
            f"{who} been timed, so these are counts, largest difference first. Only a GPU can say which wins.",
        )
    if a.device != b.device:
        return untimed, f"A was timed on {a.device} and B on {b.device}, so their times cannot be compared."
    times = f"On {a.device}, A took {a.median_ms:.3g} ms and B {b.median_ms:.3g} ms."
    if abs(a.median_ms - b.median_ms) <= max(a.spread_ms, b.spread_ms, 0.01 * a.median_ms):
        return "Kernels A and B are as fast as each other", f"{times} That is within the noise."
    pace = "faster" if b.median_ms < a.median_ms else "slower"
    ratio = _ratio(a.median_ms, b.median_ms)
    return (
        f"Kernel B is {ratio:.3g}× {pace} than kernel A",
        f"{times} These are the largest differences in what they do.",
    )


def _ratio(a: float, b: float) -> float:
    return max(a, b) / min(a, b) if min(a, b) else math.inf if max(a, b) else 1


def _differences(a: Profile, b: Profile) -> Iterator[tuple[float, str]]:
    """Each as a ratio, by which they are ranked, and in words."""

    def unequal(measure: Callable[[Profile], float]) -> Iterator[tuple[_Side, _Side, float]]:
        """The side with more, the side with less, and their ratio, if that is worth saying."""
        if (ratio := _ratio(measure(a), measure(b))) >= _WORTH_SAYING:
            less, more = sorted((_Side("kernel A", a), _Side("kernel B", b)), key=lambda side: measure(side.profile))
            yield more, less, ratio

    def unequal_counts(measure: Callable[[Profile], float]) -> Iterator[tuple[_Side, _Side, float]]:
        if can_rank(measure(a), a.uncertainty, measure(b), b.uncertainty):
            yield from unequal(measure)

    about = "about " if a.uncertainty or b.uncertainty else ""
    if a.counts and b.counts:
        for more, less, ratio in unequal_counts(lambda one: one.counts["sectors"]):
            cause = _why_more_sectors(more, less, ratio)
            yield ratio, f"{more.name} asks global memory for {_times(ratio, about)} sectors.{cause}"
        # Conflicts matter by the share of shared memory's passes that they add.
        for more, less, ratio in unequal_counts(_conflict_factor):
            many, few = (
                count_text(side.profile.counts["conflicts"], side.profile.uncertainty) for side in (more, less)
            )
            cause = _wasteful(more, "shared")
            yield ratio, f"{more.name} has {many} bank conflicts, and {less.name} has {few}.{cause}"
        for more, less, ratio in unequal_counts(lambda one: one.counts["wavefronts"] - one.counts["conflicts"]):
            if math.isinf(ratio):
                yield _WORTH_SAYING, f"{more.name} goes through shared memory, and {less.name} does not."
            else:
                yield ratio, f"Conflicts aside, {more.name} needs {_times(ratio, about)} passes through shared memory."
    for more, less, ratio in unequal(lambda one: one.occupancy) if a.usage.registers and b.usage.registers else ():
        shares = f"{less.profile.occupancy:.0%} against {more.profile.occupancy:.0%}"
        cause = (
            f"limited by {less.profile.usage.occupancy(a.device).limiter}. It has fewer warps to run while others wait"
        )
        yield ratio, f"On {a.device.name}, {less.name}'s occupancy is {shares}, {cause}."
    for more, _, _ in unequal(lambda one: one.usage.spill_bytes):
        yield 2, f"{more.name} runs out of registers, and spills {more.profile.usage.spill_bytes:,} bytes a thread."
    for more, less, ratio in unequal(lambda one: one.threads):
        if less.profile.threads < _THREADS_TO_FILL:  # past that, more threads gain little
            threads = counted(less.profile.threads, "thread")
            yield ratio, f"{less.name} has only {threads}, too few to fill a GPU, against {more.profile.threads:,}."


def _times(ratio: float, about: str = "") -> str:
    return f"{about}{ratio:,.{int(ratio < 10)}f}× as many" if math.isfinite(ratio) else "all the"


def _conflict_factor(profile: Profile) -> float:
    wavefronts = profile.counts["wavefronts"]
    return wavefronts / (wavefronts - profile.counts["conflicts"]) if wavefronts else 1


def _why_more_sectors(more: _Side, less: _Side, ratio: float) -> str:
    """Sectors are requests times the sectors of each, so one of the two has grown, or both."""
    many = more.profile.sectors_per_request
    few = less.profile.sectors_per_request
    if not (many and few):
        return ""
    text = f" It makes {_times(ratio * few / many)} requests." * (ratio * few / many >= _WORTH_SAYING)
    if many / few >= _WORTH_SAYING:
        text += f" Its average request takes {many:.3g} sectors, against {few:.3g}.{_wasteful(more, 'global')}"
    return text


def _wasteful(side: _Side, space: str) -> str:
    """The request to blame, if there is one."""
    request = side.profile.worst.get(space)
    if not request or request.cost == request.least_cost:
        return ""
    site = request.site
    cost = f"{counted(request.cost, unit_of(space))} where {request.least_cost} would do"
    return f" On its line {site.line}, a warp's {site.op} of {site.buffer}[…] takes {cost}."


def _measures_panel(a: Profile, b: Profile) -> Panel:
    same_gpu = a.timing and b.timing and a.timing.device == b.timing.device
    time_a, time_b = (one.timing.median_ms if one.timing and same_gpu else None for one in (a, b))
    of_a, of_b = with_levelled_counts([{**one.counts, "count_uncertainty": one.uncertainty} for one in (a, b)])
    measures = [
        _Measure("measured time", time_a, time_b, "{:.3g} ms"),
        _Measure("global sectors", of_a.get("sectors"), of_b.get("sectors"), is_counted=True),
        _Measure("shared wavefronts", of_a.get("wavefronts"), of_b.get("wavefronts"), is_counted=True),
        _Measure("bank conflicts", of_a.get("conflicts"), of_b.get("conflicts"), is_counted=True),
        _Measure("registers a thread", a.usage.registers, b.usage.registers),
        _Measure("spilled bytes", a.usage.spill_bytes or None, b.usage.spill_bytes or None),
        _Measure("shared bytes a block", a.usage.shared_bytes, b.usage.shared_bytes),
        _Measure("occupancy", a.occupancy, b.occupancy, "at most " * (a.usage.registers is None) + "{:.0%}"),
        _Measure("threads", a.threads, b.threads),
    ]
    basis = a.basis if a.basis == b.basis else f"A: {a.basis}. B: {b.basis}"
    busiest = ", in the launch with the most threads" * ("\n" in a.heading + b.heading)
    caption = (
        f"For the whole grid, from the source as written ({basis}). "
        f"Registers and occupancy are for {a.device.name}{busiest}."
    )
    panel = Panel("Side by side", caption, _WIDTH)
    for measure in (measure for measure in measures if measure.a or measure.b):
        top = panel.height
        longest = max(measure.a or 0, measure.b or 0) or 1
        panel.texts.append(Text(_LEFT - 8, top + 10, measure.name, "end", "plain"))
        for y, side, value, profile in ((top, "A", measure.a, a), (top + 10, "B", measure.b, b)):
            text = "–" if value is None else measure.layout.format(value)
            length = (value or 0) / longest * _BAR
            if measure.is_counted and value is not None:
                text = count_text(value, profile.uncertainty)
            panel.boxes.append(Box(_LEFT, y, max(length, 1.5), 10, _FILLS[side], tip=f"{side}, {measure.name}: {text}"))
            panel.texts.append(Text(_LEFT + length + 5, y + 5, f"{side}  {text}", "start"))
        panel.height += _ROW
    panel.legend += [LegendEntry(f"kernel {side}", (fill,)) for side, fill in _FILLS.items()]
    if same_gpu and a.timing:
        panel.legend.append(LegendEntry(f"times from {a.timing.device}"))
    return panel


def _diff_panel(a: Profile, b: Profile) -> Panel:
    texts = ["".join(f"// {line}\n" for line in one.heading.split("\n")) + one.source.expandtabs(4) for one in (a, b)]
    old, new = (highlighted_lines(text, "cuda") for text in texts)
    rows: list[tuple[str, int | None]] = []  # the side, and a position in it
    for group in difflib.SequenceMatcher(None, texts[0].splitlines(), texts[1].splitlines()).get_grouped_opcodes(2):
        rows += [("", None)] * bool(rows)
        for what, start, end, first, stop in group:
            rows += [("A", n) for n in range(start, end) if what != "equal"]
            rows += [("" if what == "equal" else "B", n) for n in range(first, stop)]
    caption = f"The first {_DIFF_LINES} of {len(rows)} lines." if len(rows) > _DIFF_LINES else ""

    def laid_out(width: float) -> Panel:
        panel = Panel("Code", caption if rows else "The same in both.", width)
        for side, position in rows[:_DIFF_LINES]:
            top = panel.height
            y = top + _DIFF_ROW / 2
            if position is None:
                panel.texts.append(Text(48, y, "⋯", "start"))
                panel.height += _DIFF_ROW
                continue
            number = position - (a if side == "A" else b).heading.count("\n")
            panel.texts += [Text(4, y, side, "start", "code"), Text(38, y, str(number) if number > 0 else "", "end")]
            add_code(panel, (old if side == "A" else new)[position], 48)
            if side:
                panel.boxes.append(Box(0, top, width, panel.height - top, _FILLS[side] + "2c"))
        panel.legend += [LegendEntry(f"only in {side}", (fill + "2c",)) for side, fill in _FILLS.items() if rows]
        return panel

    return laid_out(_DIFF_WIDTH).or_narrow(laid_out(NARROW_WIDTH))

"""The comparison of two kernels: their largest differences in words, their counts as bars, and a diff of their code."""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from kernelviz.analysis import inspection
from kernelviz.api.kernel import Kernel
from kernelviz.errors import ArgumentError, KernelFault, SimulationLimitError, SourceError, counted
from kernelviz.gpu.timing import Timing
from kernelviz.hardware.devices import Device
from kernelviz.run import sampling
from kernelviz.scenes.code import highlighted_lines
from kernelviz.scenes.limits import Usage, compiled_usage, occupancy_text
from kernelviz.scenes.listing import CODE_ROW, add_code
from kernelviz.scenes.memory import unit_of
from kernelviz.scenes.scene import ACCENT, NARROW_WIDTH, Box, Panel
from kernelviz.scenes.traffic import count_text, waste
from kernelviz.sim.record.counters import Request
from kernelviz.sweeps.counting import can_rank, count_accesses, with_levelled_counts

_BARS_LEFT = 135
_BAR_WIDTH = 215
_DIFF_WIDTH = 880
_MAX_DIFF_ROWS = 80
_FILLS = {"A": "#e69f00", "B": ACCENT}
_COUNTER_NAMES = {"sectors": "global sectors", "wavefronts": "shared wavefronts", "conflicts": "bank conflicts"}
_NOTABLE_RATIO = 1.1  # a smaller difference is not mentioned
_MAX_DIFFERENCES = 4
_THREADS_TO_FILL_A_GPU = 2**15  # beyond this, more threads gain little


@dataclass(frozen=True)
class Profile:
    """What is known of a kernel without a GPU, and its time if a GPU has measured one."""

    source: str
    heading: str  # a line for each launch
    device: Device
    threads: int
    usage: Usage  # of the launch with the most threads
    basis: str = ""  # how the counts were made, or why there are none
    counts: Mapping[str, int] = field(default_factory=dict)  # for the whole grid
    uncertainty: float = 0  # of the counts, as a fraction of each
    worst: Mapping[str, Request] = field(default_factory=dict)  # by memory space, from the site that wastes the most
    sectors_per_request: float = 0
    timing: Timing | None = None
    name: str = ""  # "kernel A" or "kernel B", during a comparison

    @property
    def occupancy(self) -> float:
        return self.usage.occupancy(self.device).fraction

    @property
    def conflict_factor(self) -> float:
        """The factor by which bank conflicts multiply the number of wavefronts."""
        wavefronts = self.counts["wavefronts"]
        return wavefronts / (wavefronts - self.counts["conflicts"]) if wavefronts else 1


def profile_of(kernel: Kernel, device: Device) -> Profile:
    """Return a kernel's profile, which takes a compilation for `device` and a simulation."""
    if obstacle := inspection.obstacle(kernel.call):
        raise ArgumentError(obstacle)
    threads = sum(launch.blocks * launch.threads for launch in kernel.launches)
    usage = compiled_usage(kernel, inspection.busiest_launch(kernel.call), device)
    profile = Profile(kernel.source, "\n".join(map(str, kernel.launches)), device, threads, usage)
    try:
        counts = count_accesses(kernel.call, sampling.BUDGET)
    except KernelFault as fault:
        return replace(profile, basis=f"not counted, because of a finding at line {fault.findings[0].line}")
    except (SimulationLimitError, SourceError) as error:
        return replace(profile, basis=f"not counted: {str(error).rstrip('.')}")
    sites = [site for site in counts.sites.values() if site.worst]
    sites.sort(key=lambda site: site.cost * (1 - 1 / waste(site)))
    global_requests = sum(site.requests for site in sites if site.sectors)
    return replace(
        profile,
        basis=counts.basis,
        counts=counts.totals,
        uncertainty=counts.uncertainty,
        worst={site.worst.site.space: site.worst for site in sites if site.worst},
        sectors_per_request=counts.totals["sectors"] / (global_requests or 1),
    )


def comparison_panels(a: Profile, b: Profile) -> list[Panel]:
    """Return three panels: the largest differences in words, the counts as bars, and the diff of the code."""
    title, opening = _title_and_opening(a.timing, b.timing)
    ranked = sorted(_differences(replace(a, name="kernel A"), replace(b, name="kernel B")), key=lambda pair: -pair[0])
    margin = "more than the sampled counts' uncertainty" if a.uncertainty or b.uncertainty else "a tenth or more"
    sentences = [text for _, text in ranked[:_MAX_DIFFERENCES]] or [
        f"Nothing that is counted here differs by {margin}."
    ]
    bullets = [f"• {text[0].upper()}{text[1:]}" for text in sentences]
    return [Panel(title, "\n".join([opening, *bullets]), 410, is_prose=True), _bars_panel(a, b), _diff_panel(a, b)]


def _title_and_opening(a: Timing | None, b: Timing | None) -> tuple[str, str]:
    untimed = "How kernel B differs from kernel A"
    if not (a and b):
        who = f"Only {'A' if a else 'B'}" if a or b else "Neither"
        opening = f"{who} has been timed, so these are counts, largest difference first. Only a GPU can say which wins."
        return untimed, opening
    if a.device != b.device:
        return untimed, f"A was timed on {a.device} and B on {b.device}, so their times cannot be compared."
    times = f"On {a.device}, A took {a.median_ms:.3g} ms and B {b.median_ms:.3g} ms."
    if abs(a.median_ms - b.median_ms) <= max(a.spread_ms, b.spread_ms, 0.01 * a.median_ms):
        return "Kernels A and B are as fast as each other", f"{times} That is within the noise."
    pace = "faster" if b.median_ms < a.median_ms else "slower"
    title = f"Kernel B is {_ratio(a.median_ms, b.median_ms):.3g}× {pace} than kernel A"
    return title, f"{times} These are the largest differences in what they do."


def _ratio(a: float, b: float) -> float:
    """Return the larger of two numbers divided by the smaller. It is infinite if just one is zero."""
    if a == b:
        return 1
    return max(a, b) / min(a, b) if min(a, b) else math.inf


def _differences(a: Profile, b: Profile) -> Iterator[tuple[float, str]]:
    """Yield each notable difference between two kernels, as a ratio by which to rank it and as a sentence."""

    def compare(measure: Callable[[Profile], float], is_counted: bool = False) -> tuple[Profile, Profile, float]:
        """Return the kernel with more, the kernel with less, and the ratio. That is 0 if it is not worth a mention."""
        less, more = sorted((a, b), key=measure)
        ratio = _ratio(measure(a), measure(b))
        is_certain = not is_counted or can_rank(measure(a), a.uncertainty, measure(b), b.uncertainty)
        return more, less, ratio if is_certain and ratio >= _NOTABLE_RATIO else 0

    about = "about " if a.uncertainty or b.uncertainty else ""
    if a.counts and b.counts:
        more, less, ratio = compare(lambda one: one.counts["sectors"], is_counted=True)
        if ratio:
            cause = _why_more_sectors(more, less, ratio)
            yield ratio, f"{more.name} asks global memory for {_times(ratio, about)} sectors.{cause}"
        more, less, ratio = compare(lambda one: one.conflict_factor, is_counted=True)
        if ratio:
            many, few = (count_text(one.counts["conflicts"], one.uncertainty) for one in (more, less))
            cause = _worst_request_text(more, "shared")
            yield ratio, f"{more.name} has {many} bank conflicts, and {less.name} has {few}.{cause}"
        more, less, ratio = compare(lambda one: one.counts["wavefronts"] - one.counts["conflicts"], is_counted=True)
        if math.isinf(ratio):
            yield _NOTABLE_RATIO, f"{more.name} goes through shared memory, and {less.name} does not."
        elif ratio:
            yield ratio, f"Conflicts aside, {more.name} needs {_times(ratio, about)} passes through shared memory."
    more, less, ratio = compare(lambda one: one.occupancy)
    if ratio and a.usage.registers and b.usage.registers:
        shares = f"{less.occupancy:.0%} against {more.occupancy:.0%}"
        cause = f"limited by {less.usage.occupancy(a.device).limiter}. It has fewer warps to run while others wait"
        yield ratio, f"On {a.device.name}, {less.name}'s occupancy is {shares}, {cause}."
    more, less, ratio = compare(lambda one: one.usage.spill_bytes)
    if ratio:
        yield 2, f"{more.name} runs out of registers, and spills {more.usage.spill_bytes:,} bytes per thread."
    more, less, ratio = compare(lambda one: one.threads)
    if ratio and less.threads < _THREADS_TO_FILL_A_GPU:
        threads = counted(less.threads, "thread")
        yield ratio, f"{less.name} has only {threads}, too few to fill a GPU, against {more.threads:,}."


def _times(ratio: float, about: str = "") -> str:
    """Return a phrase such as "4.5× as many"."""
    decimals = 1 if ratio < 10 else 0
    return f"{about}{ratio:,.{decimals}f}× as many" if math.isfinite(ratio) else "all the"


def _why_more_sectors(more: Profile, less: Profile, ratio: float) -> str:
    """Return sentences on whether a kernel has more requests, more sectors in each request, or both."""
    many = more.sectors_per_request
    few = less.sectors_per_request
    if not (many and few):
        return ""
    text = ""
    if (request_ratio := ratio * few / many) >= _NOTABLE_RATIO:
        text += f" It makes {_times(request_ratio)} requests."
    if many / few >= _NOTABLE_RATIO:
        text += f" Its average request takes {many:.3g} sectors, against {few:.3g}."
        text += _worst_request_text(more, "global")
    return text


def _worst_request_text(profile: Profile, space: str) -> str:
    """Return a sentence on a kernel's most wasteful request to a memory space, or "" if it wastes nothing."""
    request = profile.worst.get(space)
    if not request or request.cost == request.least_cost:
        return ""
    site = request.site
    cost = f"{counted(request.cost, unit_of(space))} where {request.least_cost} would do"
    return f" On its line {site.line}, a warp's {site.op} of {site.buffer}[…] takes {cost}."


def _bars_panel(a: Profile, b: Profile) -> Panel:
    basis = a.basis if a.basis == b.basis else f"A: {a.basis}. B: {b.basis}"
    caption = (
        f"For the whole grid, from the source as written ({basis}). Registers and occupancy are for {a.device.name}"
    )
    has_several_launches = "\n" in a.heading + b.heading
    caption += ", in the launch with the most threads." if has_several_launches else "."
    panel = Panel("Side by side", caption, 470)
    for side, fill in _FILLS.items():
        panel.add_legend(f"kernel {side}", fill)

    def add_bars(name: str, *values: float | None, text: Callable[[float, Profile], str] | None = None) -> None:
        """Add a bar for A's value and one for B's, unless both are missing or zero."""
        longest = max(value or 0 for value in values)
        if not longest:
            return
        panel.add_text(_BARS_LEFT - 8, panel.height + 10, name, "end", "plain")
        for side, value, profile in zip("AB", values, (a, b), strict=True):
            label = "–"
            if value is not None:
                label = text(value, profile) if text else f"{value:,}"
            length = (value or 0) / longest * _BAR_WIDTH
            tip = f"{side}, {name}: {label}"
            panel.boxes.append(Box(_BARS_LEFT, panel.height, max(length, 1.5), 10, _FILLS[side], tip=tip))
            panel.add_text(_BARS_LEFT + length + 5, panel.height + 5, f"{side}  {label}", "start")
            panel.height += 10
        panel.height += 5

    if a.timing and b.timing and a.timing.device == b.timing.device:
        add_bars("measured time", a.timing.median_ms, b.timing.median_ms, text=lambda ms, _: f"{ms:.3g} ms")
        panel.add_legend(f"times from {a.timing.device}")
    counts = with_levelled_counts([{**one.counts, "count_uncertainty": one.uncertainty} for one in (a, b)])
    for counter, name in _COUNTER_NAMES.items():
        add_bars(name, *(row.get(counter) for row in counts), text=lambda n, one: count_text(n, one.uncertainty))
    add_bars("registers per thread", a.usage.registers, b.usage.registers)
    add_bars("spilled bytes", a.usage.spill_bytes or None, b.usage.spill_bytes or None)
    add_bars("shared bytes per block", a.usage.shared_bytes, b.usage.shared_bytes)
    add_bars("occupancy", a.occupancy, b.occupancy, text=lambda _, one: occupancy_text(one.usage, one.device))
    add_bars("threads", a.threads, b.threads)
    return panel


def _diff_panel(a: Profile, b: Profile) -> Panel:
    # The launches are compared too, as comments above line 1.
    texts = ["".join(f"// {line}\n" for line in one.heading.split("\n")) + one.source.expandtabs(4) for one in (a, b)]
    old, new = (highlighted_lines(text, "cuda") for text in texts)
    rows: list[tuple[str, int | None]] = []  # "A", "B" or "" for both, with a position in that text or None for a gap
    for group in difflib.SequenceMatcher(None, texts[0].splitlines(), texts[1].splitlines()).get_grouped_opcodes(2):
        if rows:
            rows.append(("", None))
        for change, a_start, a_stop, b_start, b_stop in group:
            if change != "equal":
                rows += [("A", position) for position in range(a_start, a_stop)]
            rows += [("" if change == "equal" else "B", position) for position in range(b_start, b_stop)]
    caption = "" if rows else "The same in both."
    if len(rows) > _MAX_DIFF_ROWS:
        caption = f"The first {_MAX_DIFF_ROWS} of {len(rows)} lines."

    def laid_out(width: float) -> Panel:
        panel = Panel("Code", caption, width)
        for side, position in rows[:_MAX_DIFF_ROWS]:
            top = panel.height
            y = top + CODE_ROW / 2
            if position is None:
                panel.add_text(48, y, "⋯", "start")
                panel.height += CODE_ROW
                continue
            profile, lines = (a, old) if side == "A" else (b, new)
            number = position - profile.heading.count("\n")
            panel.add_text(4, y, side, "start", "code")
            panel.add_text(38, y, str(number) if number > 0 else "", "end")
            add_code(panel, lines[position], 48)
            if side:
                panel.boxes.append(Box(0, top, width, panel.height - top, _FILLS[side] + "2c"))
        if rows:
            for side, fill in _FILLS.items():
                panel.add_legend(f"only in {side}", fill + "2c")
        return panel

    return laid_out(_DIFF_WIDTH).with_narrow(laid_out(NARROW_WIDTH))

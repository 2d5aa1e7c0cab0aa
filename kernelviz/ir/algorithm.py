"""An algorithm: some output tensors and every tensor that they depend on, each with a unique name."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kernelviz.errors import AlgorithmError
from kernelviz.ir.expr import Buffer, Definition, Expr, Load, Size, loads, rewrite
from kernelviz.ir.extents import sizes_in

MAX_STAGES = 64


@dataclass(frozen=True, eq=False)
class Algorithm:
    """The tensors of one computation, which say what to compute but not how."""

    inputs: tuple[Buffer, ...]
    computed: tuple[Buffer, ...]  # producers before their readers
    outputs: tuple[Buffer, ...]
    named: Mapping[Buffer, Buffer]  # from the user's buffer, which may have no name, to its named copy
    sizes: tuple[Size, ...]


def definition_of(buffer: Buffer) -> Definition:
    assert buffer.definition is not None, f"{buffer.name} is a placeholder"
    return buffer.definition


def buffers_read(buffer: Buffer) -> list[Buffer]:
    """Return the buffers that a tensor's definition reads, in order of first use."""
    return list(dict.fromkeys(load.buffer for load in loads(buffer.definition.body))) if buffer.definition else []


def placeholders_read(computed: Sequence[Buffer]) -> list[Buffer]:
    return list(dict.fromkeys(read for buffer in computed for read in buffers_read(buffer) if not read.definition))


def unused_name(wanted: str, taken: Container[str]) -> str:
    """Return `wanted`, with a number appended if that name is already taken."""
    name = wanted
    number = 1
    while name in taken:
        number += 1
        name = f"{wanted}{number}"
    return name


def collect_algorithm(outputs: Sequence[Buffer], inputs: Sequence[Buffer] | None = None) -> Algorithm:
    """Return the algorithm that computes `outputs`. By default, its inputs are the placeholders that it reads."""
    computed = [buffer for buffer in _producers_first(outputs) if buffer.definition]
    if len(computed) > MAX_STAGES:
        raise AlgorithmError(f"The algorithm has {len(computed)} stages, above the limit of {MAX_STAGES}.")
    used = placeholders_read(computed)
    if inputs is None:
        inputs = used
    elif missing := [buffer.name or "an unnamed placeholder" for buffer in used if buffer not in inputs]:
        raise AlgorithmError(f"inputs= leaves out {', '.join(missing)}, which the algorithm reads. List every one.")
    named = _named_copies([*inputs, *computed], outputs)
    ins, stages, outs = (tuple(named[buffer] for buffer in group) for group in (inputs, computed, outputs))
    exprs = [extent for buffer in (*ins, *stages) for extent in buffer.shape]
    for definition in map(definition_of, stages):
        exprs += [definition.body, *(axis.extent for axis in definition.all_axes)]
    sizes = sizes_in(exprs)
    if clashes := [size.name for size in sizes if any(buffer.name == size.name for buffer in named.values())]:
        raise AlgorithmError(f"A size and a tensor are both called {clashes[0]!r}. Rename one.")
    return Algorithm(ins, stages, outs, named, tuple(sizes))


def _producers_first(outputs: Sequence[Buffer]) -> Iterator[Buffer]:
    seen: set[Buffer] = set()
    pending = [(buffer, False) for buffer in reversed(outputs)]
    while pending:
        buffer, producers_done = pending.pop()
        if producers_done:
            yield buffer
        elif buffer not in seen:
            seen.add(buffer)
            pending.append((buffer, True))
            pending.extend((read, False) for read in reversed(buffers_read(buffer)))


def _named_copies(buffers: list[Buffer], outputs: Sequence[Buffer]) -> dict[Buffer, Buffer]:
    """Map each buffer to a copy that has a unique name and reads the other copies."""
    taken: set[str] = set()
    for buffer in buffers:
        if buffer.name in taken:
            raise AlgorithmError(
                f"Two tensors are called {buffer.name!r}. Give each its own name=. "
                "If you re-ran the cell that makes one, re-run the cells that use it too."
            )
        if buffer.name:
            taken.add(buffer.name)

    named: dict[Buffer, Buffer] = {}

    def read_named(node: Expr) -> Expr:
        return Load(named[node.buffer], node.indices) if isinstance(node, Load) else node

    for buffer in buffers:
        role = "stage" if buffer.definition else "input"
        name = buffer.name or unused_name("output" if buffer in outputs else role, taken)
        taken.add(name)
        definition = buffer.definition and replace(buffer.definition, body=rewrite(buffer.definition.body, read_named))
        named[buffer] = replace(buffer, name=name, definition=definition)
    return named

"""Describe a kernel's debug PTX to the data-flow graph of `sim/data_flow.py`."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from kernelviz.cuda.launch import Launch
from kernelviz.sim.data_flow import Graph, Memory, Node
from kernelviz.sim.ptx.flow import Block, Flow, reads_and_writes
from kernelviz.sim.ptx.frame_layout import FrameLayout
from kernelviz.sim.ptx.image import Image
from kernelviz.sim.ptx.read.parser import Address, Instruction, Literal, Operand, PtxFunction, integer_literal, names_in

Fields = dict[int, Node]  # a parameter's values, by byte offset

_MAX_NODES = 200_000  # in a larger graph calls are not traced, and a result depends on all the arguments
_LONG_FUNCTION = 2000  # characters of PTX
# The graph's names for opcodes. It knows `min` and `max` by their own.
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "//", "rem": "%", "shl": "<<", "shr": ">>", "and": "&"}
_ABORTS = frozenset({"trap", "__trap", "__assertfail"})
_WIDENING_MASKS = (Literal("255"), Literal("65535"))  # how an unsigned char or short becomes an int


def describe_kernel(
    graph: Graph, image: Image, kernel: str, launch: Launch, parameters: Sequence[Fields], variables: Mapping[str, str]
) -> None:
    """Add one launch of a kernel to `graph`, with the functions that it calls.

    `variables` has the PTX symbol of each argument that is a `__device__` or `__constant__` variable.
    """
    known = {symbol: graph.argument(name) for name, symbol in variables.items()}
    for symbol in image.symbols_of(kernel):
        size = symbol.dtype.itemsize
        shape = (launch.shared_bytes // size,) if symbol.variable.is_extern else symbol.shape
        known.setdefault(symbol.variable.name, graph.pointer(Memory(symbol.name, shape, size)))
    for register, extents in (("%ntid", launch.block), ("%nctaid", launch.grid)):
        known |= {f"{register}.{axis}": graph.number(extent) for axis, extent in zip("xyz", extents, strict=True)}
    function = image.module.functions[kernel]
    _PtxCall(_KernelContext(graph, image, known), function, (), 0).describe(parameters)


class _KernelContext:
    """The graph, and the analyses of functions, that all the calls in one kernel share."""

    def __init__(self, graph: Graph, image: Image, known: Mapping[str, Node]) -> None:
        self.graph = graph
        self.image = image
        self.known = known  # the values of symbols and special registers
        self.flow_of = functools.cache(lambda function: Flow(function.body))
        self.layout_of = functools.cache(lambda function: FrameLayout(function, image))
        self.live_in = functools.cache(lambda function: self.flow_of(function).live_registers([]))


class _PtxCall:
    """One call of a PTX function, as it is added to the graph. Each call has its own registers and variables."""

    def __init__(
        self, kernel: _KernelContext, function: PtxFunction, callers: tuple[PtxFunction, ...], line: int
    ) -> None:
        self._kernel = kernel
        self._graph = kernel.graph
        self._function = function
        self._callers = callers
        self._caller_line = line
        self._flow = kernel.flow_of(function)
        self._layout = kernel.layout_of(function)
        self._locals = [
            Memory(variable.name, (variable.nbytes // variable.element_size,), variable.element_size)
            for variable in self._layout.variables
        ]
        self._parameters: dict[str, Fields] = {}
        self._written: dict[int, list[Node]] = {}  # the addresses that each instruction writes to, by its id

    def describe(self, arguments: Sequence[Fields]) -> list[Fields]:
        """Add the function's instructions to the graph, and return the values of its return parameters."""
        self._parameters.update(zip((variable.name for variable in self._function.parameters), arguments, strict=False))
        for block in self._flow.blocks:
            for instruction in block.all_instructions:
                self._instruction(instruction)
            if block.end and block.end.opcode in ("bra", "brx"):
                condition = self._value(block.end.guard or block.end.operands[0])
                self._graph.if_dependent(condition, functools.partial(self._describe_branch, block, condition))
                self._note_loop_endings(block, condition)
        return [self._parameters.get(variable.name, {}) for variable in self._function.results]

    def _note_loop_endings(self, branch: Block, condition: Node) -> None:
        for loop in self._flow.loops:
            if branch.number in loop and any(successor.number not in loop for successor in branch.successors):
                self._graph.use("repeat", condition, self._flow.blocks[loop[-1]].line or self._caller_line)

    def _describe_branch(self, branch: Block, condition: Node) -> None:
        """Record that `condition` controls whatever is written under a branch and is still needed after it."""
        graph = self._graph
        join, blocks = self._flow.controlled_by(branch)
        inside = [instruction for block in blocks for instruction in block.all_instructions]
        everywhere = _write_counts(self._function.body.instructions)
        outlives = {name for name, count in _write_counts(inside).items() if count < everywhere[name]}
        outlives |= self._kernel.live_in(self._function)[join.number]
        for instruction in inside:
            if _ABORTS.intersection([instruction.opcode, *names_in(instruction.operands)]):
                graph.use("assert", condition, instruction.line or self._caller_line)
            for name in filter(outlives.__contains__, reads_and_writes(instruction)[1]):
                graph.decide(self._register(name), condition)
            if not _is_stack_store(instruction) or instruction.operands[0] in outlives:
                for address in self._written.get(id(instruction), ()):
                    graph.decide_contents(address, condition)

    def _register(self, name: str) -> Node:
        return self._graph.variable((self, name))

    def _value(self, operand: Operand) -> Node:
        graph = self._graph
        if isinstance(operand, Literal):
            is_integer = re.fullmatch(r"-?(?:\d+|0[xX][\da-fA-F]+)[uU]?", operand.text)
            return graph.number(integer_literal(operand.text)) if is_integer else graph.unknown
        if isinstance(operand, Address):
            if place := self._layout.locate(*operand):
                return graph.pointer(self._locals[place[0]], place[1])
            base = self._value(operand.base or Literal("0"))
            return graph.add(base, graph.number(operand.offset)) if operand.offset else base
        if not isinstance(operand, str):
            return graph.mix(*map(self._value, operand))
        name = operand.lstrip("!")
        is_register = name in self._function.body.register_types
        return self._register(name) if is_register else self._kernel.known.get(name, graph.unknown)

    def _instruction(self, instruction: Instruction) -> None:
        graph = self._graph
        opcode = instruction.opcode
        operands = instruction.operands
        line = instruction.line or self._caller_line
        if opcode in ("ld", "ldu", "st"):
            self._access(instruction, line)
        elif opcode == "call":
            self._call(instruction, line)
        elif opcode == "check":
            self._check(instruction, line)
        elif opcode == "cp" and len(operands) > 2:
            graph.store(self._value(operands[0]), graph.load(self._value(operands[1]), line), line)
        elif writes := reads_and_writes(instruction)[1]:
            value = self._result(instruction, line)
            for name in writes:
                graph.assign(self._register(name), value)
        elif opcode == "red":
            self._atomic(instruction, operands, line)

    def _check(self, check: Instruction, line: int) -> None:
        """Add one of the simulator's own `check` instructions, which test a divisor or a subscript, to the graph."""
        graph = self._graph
        if "divisor" in check.modifiers:
            graph.use("divide", self._value(check.operands[1]), line)
        elif isinstance(extent := check.operands[3], Literal):
            # Only this check knows the shape of a member or a parameter, so the axis is added as an array of bytes.
            axis = graph.pointer(Memory("", (integer_literal(extent.text),), 1))
            graph.load(graph.add(axis, self._value(check.operands[2])), line)

    def _atomic(self, instruction: Instruction, operands: list[Operand], line: int) -> Node:
        address, *values = map(self._value, operands)
        self._written[id(instruction)] = [address]
        return self._graph.atomic(address, values, line)

    def _result(self, instruction: Instruction, line: int) -> Node:
        """Return the node for the value that an instruction writes to its destination registers."""
        graph = self._graph
        opcode = instruction.opcode
        sources = instruction.operands[1:]
        if place := self._layout.address_taken(instruction):
            return graph.pointer(self._locals[place[0]], place[1])
        if opcode == "atom":
            return self._atomic(instruction, sources, line)
        values = [graph.load(self._value(s), line) if isinstance(s, Address) else self._value(s) for s in sources]
        is_float = any(name.startswith(("f", "bf")) for name in instruction.modifiers)
        if is_float or "hi" in instruction.modifiers or isinstance(instruction.operands[0], list):
            return graph.mix(*values)
        if opcode in ("mov", "cvt", "cvta") or (opcode == "and" and sources[1] in _WIDENING_MASKS):
            return values[0]
        if opcode == "mad":
            return graph.add(graph.multiply(values[0], values[1]), values[2])
        if opcode == "selp":
            return graph.choose(values[2], values[0], values[1])
        if opcode == "shfl":
            return graph.choose(values[1], values[0], values[0])
        return graph.operation(_OPERATORS.get(opcode, opcode), values)

    def _access(self, access: Instruction, line: int) -> None:
        """Add a load or a store to the graph, one element at a time."""
        graph = self._graph
        is_store = access.opcode == "st"
        base, start = access.address
        variable = self._function.body.variables.get(base or "")
        fields = self._parameters.setdefault(base or "", {}) if variable and variable.space == "param" else None
        for number, element in enumerate(access.elements):
            offset = start + number * access.element_bytes
            if fields is not None and is_store:
                field = fields.setdefault(offset, graph.variable((self, base, offset)))
                graph.assign(field, self._value(element))
            elif fields is not None:
                value = fields[offset] if offset in fields else graph.mix(*fields.values())
                graph.assign(self._register(str(element)), value)
            elif is_store:
                address = self._value(Address(base, offset))
                self._written.setdefault(id(access), []).append(address)
                graph.store(address, self._value(element), line)
            else:
                graph.assign(self._register(str(element)), graph.load(self._value(Address(base, offset)), line))

    def _call(self, call: Instruction, line: int) -> None:
        results, name, *rest = call.operands if isinstance(call.operands[0], list) else [[], *call.operands]
        arguments = [self._parameters.get(one, {}) for one in names_in(rest[:1])]
        callee = self._kernel.image.module.functions.get(str(name))
        if callee and callee not in self._callers and _is_worth_tracing(callee) and len(self._graph) < _MAX_NODES:
            inner = _PtxCall(self._kernel, callee, (*self._callers, self._function), line)
            returned = inner.describe(arguments)
            self._written[id(call)] = inner.visible_writes()
        else:
            returned = [{0: self._graph.mix(*(node for fields in arguments for node in fields.values()))}]
        self._parameters.update(zip(names_in(results), returned, strict=False))

    def visible_writes(self) -> list[Node]:
        """Return the addresses that this call writes to, except for those of its own local variables."""
        instructions = (one for one in self._function.body.instructions if not _is_stack_store(one))
        return [address for instruction in instructions for address in self._written.get(id(instruction), ())]


def _is_worth_tracing(function: PtxFunction) -> bool:
    """Return False for a function of the math library, which is long and has no line information."""
    return len(function.text) < _LONG_FUNCTION or ".loc\t" in function.text or ".loc " in function.text


def _is_stack_store(instruction: Instruction) -> bool:
    return instruction.opcode == "st" and names_in(instruction.operands[0]) == ["%SP"]


def _write_counts(instructions: list[Instruction]) -> Counter[Operand]:
    """Return how many instructions write each register, and each constant address on the stack."""
    return Counter(
        target
        for one in instructions
        for target in (one.operands[:1] if _is_stack_store(one) else reads_and_writes(one)[1])
    )

"""Python functions that a script calls. Each becomes a `__device__` function for each set of argument types."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from typing import Any

from kernelviz.errors import AlgorithmError
from kernelviz.ir.algorithm import unused_name
from kernelviz.ir.calls import Invoke
from kernelviz.ir.dtypes import BOOL, DType, as_dtype
from kernelviz.ir.expr import Buffer, Call, Const, Expr, Load, Size, Use, Var
from kernelviz.ir.extents import sizes_in
from kernelviz.ir.stmt import Do, Function, JumpKind, ends_in_return, nodes
from kernelviz.lang.script.arrays import Array, ArrayType, stored_as
from kernelviz.lang.script.inlining import inline_calls
from kernelviz.lang.script.loops import ThreadBinding
from kernelviz.lang.script.source import Source
from kernelviz.lang.script.statements import Statements, without_idle_lines
from kernelviz.lang.script.tracing import Learnt, Retrace, Tracer, Unit, current
from kernelviz.lang.script.variables import is_number
from kernelviz.lang.script.warp_arrays import WarpArray
from kernelviz.lang.typing_rules import as_data, common_type
from kernelviz.lang.value import Value, term_of

_RESULT = "return"


class DeviceFunction:
    """Comes from `@kv.device_function`. Numbers and arrays are passed at run time; any other argument is built in."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.__name__ = source.name
        self.__doc__ = source.function.__doc__

    def __call__(self, *args: Any, **named: Any) -> Value | None:
        source = self._source
        tracer = current(f"The device function {source.name}")
        try:
            given = source.signature.bind(*args, **named)
        except TypeError as error:
            raise AlgorithmError(f"{source.name}{source.signature} cannot take these arguments: {error}.") from None
        given.apply_defaults()
        arguments = {name: self._argument(name, value) for name, value in given.arguments.items()}
        function = self._routine(tracer.unit, arguments)
        arrays = [value._buffer for value in arguments.values() if isinstance(value, Array)]
        uses: list[Use] = ["update" if function.writes(buffer) else "read" for buffer in function.parameters]
        scalars = [value._expr for value in arguments.values() if isinstance(value, Value)]
        pointers = [Load(buffer, (Const(0),)) for buffer in arrays]
        call = Call(Invoke(function.name, tuple(uses)), (*pointers, *scalars, *function.sizes), function.result or BOOL)
        if function.result:
            return tracer.result_of(call, f"{source.name}_result")
        tracer.emit(Do(call))
        return None

    def _argument(self, name: str, value: Any) -> Any:
        kind = self._source.annotations.get(name)
        if isinstance(value, WarpArray):
            raise AlgorithmError(f"A warp array cannot be passed to {self._source.name}. Pass an element of it.")
        if isinstance(kind, ArrayType) and not (
            isinstance(value, Array) and kind == (value._buffer.shape, value._buffer.dtype)
        ):
            raise AlgorithmError(
                f"{name} of {self._source.name} is annotated as another array than it is given: {value}."
            )
        if not is_number(value):
            return value
        return Value(as_data(term_of(value)) if kind is None else stored_as(value, as_dtype(kind), name))

    def _routine(self, unit: Unit, arguments: dict[str, Any]) -> Function:
        key = (self, *map(_kind_of, arguments.values()))
        if self in unit.calling:
            raise AlgorithmError(f"{self._source.name} calls itself, and a script cannot recurse. Use a loop.")
        learnt = unit.learnt.setdefault(key, Learnt())
        unit.sources[self._source] = None
        while key not in unit.routines:
            tracer = Tracer(unit, learnt)
            before = (unit.statements_run, dict(unit.routines))
            unit.calling.append(self)
            try:
                with tracer.running():
                    unit.routines[key] = _Routine(self._source, tracer).traced(arguments)
            except Retrace:
                unit.statements_run, unit.routines = before
            finally:
                unit.calling.pop()
        return unit.routines[key]

    def __repr__(self) -> str:
        return self._source.text


def _kind_of(argument: Any) -> object:
    if isinstance(argument, Array):
        return argument._buffer.dtype, argument._buffer.shape, argument._buffer.scope
    if isinstance(argument, Value):
        return argument._expr.dtype
    import cloudpickle

    return type(argument), argument if isinstance(argument, Hashable) else cloudpickle.dumps(argument)


class _Routine(Statements):
    def __init__(self, source: Source, tracer: Tracer) -> None:
        super().__init__(source, tracer)
        self._declared = source.annotations.get(_RESULT)
        self._result: DType | None = None
        self._returns_nothing = False

    def traced(self, arguments: dict[str, Any]) -> Function:
        source = self.source
        tracer = self.tracer
        own = {name: _parameter(name, value) for name, value in arguments.items()}
        parameters = [item for item in own.values() if isinstance(item, Buffer | Var)]
        with tracer.nested(*parameters) as statements, self.block(source.definition, "function"):
            for node in source.parameters:
                item = own[node.arg]
                value = Array(item) if isinstance(item, Buffer) else Value(item) if isinstance(item, Var) else item
                self.variables.assign(node.arg, value, node)
            self.run(source.definition.body)
        body = inline_calls(without_idle_lines(statements), tracer.temporaries)
        with source.blaming(source.definition):
            if self._result and (self._returns_nothing or not ends_in_return(body)):
                raise AlgorithmError(f"{source.name} returns a value on some paths, but not on all. Add a `return`.")
        name = unused_name(source.name, {routine.name for routine in tracer.unit.routines.values()})
        tracer.unit.printing.update([name] * tracer.prints)
        arrays = tuple(item for item in parameters if isinstance(item, Buffer))
        return Function(
            name,
            arrays,
            {},
            body,
            tuple(sizes_in(node for node in nodes(body) if isinstance(node, Size))),
            written=frozenset(buffer.name for buffer in arrays if buffer in tracer.written),
            scalars=tuple(item for item in parameters if isinstance(item, Var)),
            result=self._result,
        )

    def returned(self, value: Any) -> Expr | None:
        if value is None:
            self._returns_nothing = True
            return None
        if not is_number(value):
            raise AlgorithmError("A device function returns one number. To give more, write them to a kv.local array.")
        term = term_of(value)
        learnt = self.tracer.learnt
        if self._declared is not None:
            self._result = as_dtype(self._declared)
        elif (known := learnt.types.setdefault(_RESULT, as_data(term).dtype)) is (
            wider := common_type([Var("", known), term])
        ):
            self._result = known
        else:
            learnt.types[_RESULT] = wider
            raise Retrace
        return stored_as(value, self._result, f"The result of {self.source.name}")

    def bound_loop(self, node: ast.For, binding: ThreadBinding) -> JumpKind | None:
        raise AlgorithmError("A device function runs in one thread. Bind loops in the script, and pass their indices.")


def _parameter(name: str, argument: Any) -> Any:
    if isinstance(argument, Array):
        return Buffer(name, argument._buffer.dtype, argument._buffer.shape, argument._buffer.scope)
    return Var(name, argument._expr.dtype) if isinstance(argument, Value) else argument

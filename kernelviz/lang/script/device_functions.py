"""Calls of `__device__` functions, which the user writes either in Python or in CUDA."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from typing import Any

from kernelviz.errors import AlgorithmError, counted
from kernelviz.ir.algorithm import unused_name
from kernelviz.ir.calls import Invoke, UserFunction
from kernelviz.ir.dtypes import BOOL, DType, as_dtype
from kernelviz.ir.expr import Buffer, Call, Const, Expr, Load, Size, Use, Var
from kernelviz.ir.extents import sizes_in
from kernelviz.ir.stmt import Do, Function, JumpKind, ends_in_return, nodes
from kernelviz.lang.script.arrays import Array, ArrayType, address_of
from kernelviz.lang.script.inlining import inline_calls
from kernelviz.lang.script.loops import ThreadBinding
from kernelviz.lang.script.source import ScriptSource
from kernelviz.lang.script.statements import StatementTracer, without_unused_line_marks
from kernelviz.lang.script.tracing import CompilationUnit, Inferences, Retrace, Tracer, current
from kernelviz.lang.script.variables import is_number
from kernelviz.lang.script.warp_arrays import WarpArray
from kernelviz.lang.typing_rules import as_data, common_type
from kernelviz.lang.value import IS_IN_SCRIPT, Value, expr_of, stored_as, term_of

_RESULT = "return"


class DeviceFunction:
    """A Python function under `@kv.device_function`, which is traced once for each set of argument types.

    Numbers and arrays are passed at run time. Any other argument is a compile-time constant.
    """

    def __init__(self, source: ScriptSource) -> None:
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
        function = self._specialization(tracer.unit, arguments)
        arrays = [value.buffer for value in arguments.values() if isinstance(value, Array)]
        uses: list[Use] = ["update" if function.writes(buffer) else "read" for buffer in function.parameters]
        scalars = [expr_of(value) for value in arguments.values() if isinstance(value, Value)]
        pointers = [Load(buffer, (Const(0),)) for buffer in arrays]
        call = Call(Invoke(function.name, tuple(uses)), (*pointers, *scalars, *function.sizes), function.result or BOOL)
        return _emit_call(call, source.name, function.result)

    def _argument(self, name: str, value: Any) -> Any:
        """Return an argument checked against its annotation. A number is converted to its parameter's type."""
        kind = self._source.annotations.get(name)
        if isinstance(value, WarpArray):
            raise AlgorithmError(f"A warp array cannot be passed to {self._source.name}. Pass an element of it.")
        if isinstance(kind, ArrayType) and not (
            isinstance(value, Array) and kind == (value.buffer.shape, value.buffer.dtype)
        ):
            raise AlgorithmError(
                f"The argument {name} of {self._source.name} does not match its kv.array annotation; it is {value}."
            )
        if not is_number(value):
            return value
        return Value(as_data(term_of(value)) if kind is None else stored_as(value, as_dtype(kind), name))

    def _specialization(self, unit: CompilationUnit, arguments: dict[str, Any]) -> Function:
        """Return the function's IR for these argument types, tracing it on first use."""
        key = (self, *map(_specialization_key, arguments.values()))
        if self in unit.call_stack:
            raise AlgorithmError(f"{self._source.name} calls itself, and a script cannot recurse. Use a loop.")
        inferred = unit.inferred.setdefault(key, Inferences())
        unit.sources[self._source] = None
        while key not in unit.routines:
            tracer = Tracer(unit, inferred)
            before = (unit.statements_run, dict(unit.routines))
            unit.call_stack.append(self)
            try:
                with tracer.running():
                    unit.routines[key] = _DeviceFunctionTracer(self._source, tracer).trace(arguments)
            except Retrace:
                unit.statements_run, unit.routines = before
            finally:
                unit.call_stack.pop()
        return unit.routines[key]

    def __repr__(self) -> str:
        return self._source.text


def _specialization_key(argument: Any) -> object:
    """Return what the traced function depends on in an argument: its type, or a constant's value."""
    if isinstance(argument, Array):
        return argument.buffer.dtype, argument.buffer.shape, argument.buffer.scope
    if isinstance(argument, Value):
        return expr_of(argument).dtype
    import cloudpickle

    return type(argument), argument if isinstance(argument, Hashable) else cloudpickle.dumps(argument)


class _DeviceFunctionTracer(StatementTracer):
    """The tracer of a device function's statements, which also infers the type of its result."""

    def __init__(self, source: ScriptSource, tracer: Tracer) -> None:
        super().__init__(source, tracer)
        self._declared = source.annotations.get(_RESULT)
        self._result: DType | None = None
        self._returns_nothing = False

    def trace(self, arguments: dict[str, Any]) -> Function:
        source = self.source
        tracer = self.tracer
        bound = {name: _parameter(name, value) for name, value in arguments.items()}
        parameters = [item for item in bound.values() if isinstance(item, Buffer | Var)]
        with tracer.nested(*parameters) as statements, self.block(source.definition, "function"):
            for node in source.parameters:
                item = bound[node.arg]
                if isinstance(item, Buffer | Var):
                    item = Array(item) if isinstance(item, Buffer) else Value(item)
                self.variables.assign(node.arg, item, node)
            self.run(source.definition.body)
        body = inline_calls(without_unused_line_marks(statements), tracer.temporaries)
        with source.locating_errors(source.definition):
            if self._result and (self._returns_nothing or not ends_in_return(body)):
                raise AlgorithmError(f"{source.name} returns a value on some paths, but not on all. Add a `return`.")
        name = unused_name(source.name, {routine.name for routine in tracer.unit.routines.values()})
        if tracer.prints:
            tracer.unit.printing.add(name)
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
            raise AlgorithmError(
                "A device function returns one number. To return more, write them to a kv.local array."
            )
        term = term_of(value)
        if self._declared is not None:
            self._result = as_dtype(self._declared)
        else:
            types = self.tracer.inferred.types
            self._result = types.setdefault(_RESULT, as_data(term).dtype)
            types[_RESULT] = common_type([Var("", self._result), term])
            if types[_RESULT] is not self._result:
                raise Retrace
        return stored_as(value, self._result, f"The result of {self.source.name}")

    def bound_loop(self, node: ast.For, binding: ThreadBinding) -> JumpKind | None:
        raise AlgorithmError("A device function runs in one thread. Bind loops in the script, and pass their indices.")


def _parameter(name: str, argument: Any) -> Any:
    """Return the buffer or variable that receives an argument. A compile-time constant is returned unchanged."""
    if isinstance(argument, Array):
        return Buffer(name, argument.buffer.dtype, argument.buffer.shape, argument.buffer.scope)
    return Var(name, expr_of(argument).dtype) if isinstance(argument, Value) else argument


class CudaFunction:
    """A `__device__` function written in CUDA, as `kv.device_function(text)` returns it."""

    def __init__(self, function: UserFunction) -> None:
        self._function = function

    def __call__(self, *args: Any) -> Value | None:
        function = self._function
        name = self._function.name
        if len(args) != len(function.parameters):
            raise AlgorithmError(f"{name} takes {counted(len(function.parameters), 'argument')}, but got {len(args)}.")
        if not (function.is_pure or IS_IN_SCRIPT.get()):
            raise AlgorithmError(f"{name} takes a pointer or returns nothing, so only a @kv.script can call it.")
        given = zip(args, function.parameters, function.uses, strict=True)
        exprs = tuple(_cuda_argument(f"Argument {n} of {name}", *each) for n, each in enumerate(given, 1))
        call = Call(function, exprs, function.result or BOOL)
        return _emit_call(call, name, function.result) if IS_IN_SCRIPT.get() else Value(call)

    def __repr__(self) -> str:
        return self._function.source


def _cuda_argument(what: str, value: Any, dtype: DType, use: Use | None) -> Expr:
    """Return the IR for one argument of a CUDA function. `use` is None for a scalar, and set for a pointer."""
    if not use:
        return stored_as(value, dtype, what)
    element = None if isinstance(value, WarpArray) else address_of(value)
    if element is None or element.dtype is not dtype:
        raise AlgorithmError(f"{what} is a pointer. Give an array of {dtype}, or an element of one for its address.")
    return element


def _emit_call(call: Call, name: str, result: DType | None) -> Value | None:
    """Emit a call of the function `name` in the current script, and return its result if it has one."""
    tracer = current(name)
    if result:
        return tracer.result_of(call, f"{name}_result")
    tracer.emit(Do(call))
    return None

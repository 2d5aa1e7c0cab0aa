"""A script's names. Python scopes them by function, and C by block; a name that is assigned once is a constant."""

from __future__ import annotations

import ast
import builtins
import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelviz.errors import AlgorithmError
from kernelviz.ir.dtypes import INDEX, DType
from kernelviz.ir.expr import Buffer, Const, Load, Var
from kernelviz.ir.stmt import Allocate, Store
from kernelviz.lang.script.arrays import stored_as
from kernelviz.lang.script.expressions import HELPERS
from kernelviz.lang.script.source import Source
from kernelviz.lang.script.tracing import Retrace, Tracer
from kernelviz.lang.script.vector import Vector, VectorVariable
from kernelviz.lang.typing_rules import as_data, common_type
from kernelviz.lang.value import Value, term_of


@dataclass
class _Constant:
    value: Any
    node: ast.AST | None  # its assignment; None for a loop's variable


@dataclass
class _Variable:
    buffer: Buffer
    key: object | None  # in `Learnt.types`, if its type is free to widen


@dataclass
class _Ended:
    """Its block has ended. It was set somewhere in `statement`."""

    statement: ast.stmt
    dtype: DType | None  # None if it cannot outlive its block


class _Scope(dict[str, _Constant | _Variable | _Ended]):
    def __init__(self, statement: ast.stmt | None, kind: str) -> None:
        self.statement = statement
        self.kind = kind


def is_number(value: object) -> bool:
    return isinstance(value, Value | numbers.Real | np.bool_)


class Variables(dict[str, Any]):
    """The namespace in which expressions are evaluated. The first scope is that of the code between launches."""

    def __init__(self, source: Source, tracer: Tracer) -> None:
        super().__init__(HELPERS)
        self._source = source
        self._tracer = tracer
        self._outer = source.outer_names
        self._scopes = [_Scope(None, "function")]

    def __missing__(self, name: str) -> Any:
        match self._find(name):
            case _Constant(value):
                return value
            case _Variable(buffer):
                return self._tracer.read(Load(buffer, ()))
            case _Ended(statement, dtype) if dtype and self._declare_earlier(name, statement, dtype):
                raise Retrace
            case _Ended(statement):
                raise AlgorithmError(f"{name} exists only inside the block that starts at line {statement.lineno}.")
        if name in self._source.local_names:
            raise AlgorithmError(f"{name} is read before it is assigned.")
        if name in self._outer:
            return self._outer[name]
        if not hasattr(builtins, name):
            raise AlgorithmError(f"Nothing is called {name!r} here.")
        return getattr(builtins, name)

    @contextmanager
    def block(self, statement: ast.stmt, kind: str) -> Iterator[None]:
        self._scopes.append(_Scope(statement, kind))
        yield
        ended = self._scopes.pop()
        outer = self._scopes[-1]
        for name, entry in ended.items():
            outer.setdefault(name, _Ended(statement, _lasting_type(entry) if len(self._scopes) > 1 else None))

    def _declare_earlier(self, name: str, statement: ast.stmt, dtype: DType) -> bool:
        """Before `statement` if that always sets it. Otherwise an earlier turn's value may be read, as in Python."""
        loops = [scope.statement for scope in self._scopes if scope.kind in ("loop", "python loop") and scope.statement]
        if loops and not _always_sets(name, [statement]):
            statement = min(loops[0], statement, key=lambda node: node.lineno)
        declared = self._tracer.learnt.declared_before.setdefault(statement, {})
        is_new = name not in declared
        declared[name] = dtype
        return is_new

    def declare_ahead(self, statement: ast.stmt) -> None:
        for name, dtype in self._tracer.learnt.declared_before.get(statement, {}).items():
            if not isinstance(self._find(name), _Constant | _Variable):
                self.declare(name, None, dtype, (statement, name))

    def declare(self, name: str, value: Any, dtype: DType, key: object | None) -> None:
        dtype = self._tracer.learnt.types.get(key, dtype)
        buffer = Buffer(name, dtype, (), "local")
        self._tracer.emit(Allocate(buffer, None if value is None else stored_as(value, dtype, name)))
        self._scopes[-1][name] = _Variable(buffer, key)

    def count_with(self, name: str, value: Any) -> None:
        """Bind a loop's variable."""
        if self._tracer.body is not None and any(self._is_live(name, scope) for scope in self._scopes[1:]):
            raise AlgorithmError(f"{name} is already in use here. Give this loop's variable another name.")
        self._scopes[-1][name] = _Constant(value, None)

    def assign(self, name: str, value: Any, node: ast.AST, dtype: DType | None = None) -> None:
        tracer = self._tracer
        entry = self._find(name)
        if dtype:
            value = Value(stored_as(value, dtype, name))
        if tracer.body is None:
            self._scopes[0][name] = _Constant(value, node)
        elif isinstance(entry, _Variable) and is_number(value):
            self._store(name, entry, value)
        elif isinstance(entry, _Constant) and isinstance(entry.value, VectorVariable) and entry.node:
            entry.value.assign(value, stored_as)
        elif scope := self._scope_to_rebind(name, value):
            if node in tracer.learnt.changing:
                self.declare(name, value, as_data(term_of(value)).dtype, node)
            scope[name] = self._scopes[-1].pop(name) if node in tracer.learnt.changing else _Constant(value, node)
        elif isinstance(entry, _Constant | _Variable):
            self._make_changeable(name, entry, value)
        elif node in tracer.learnt.changing and is_number(value):
            term = term_of(value)
            is_bare = isinstance(term, int | float) or term.dtype is INDEX
            self.declare(name, value, as_data(term).dtype, node if is_bare else None)
        elif node in tracer.learnt.changing and isinstance(value, Vector):
            self._scopes[-1][name] = _Constant(VectorVariable(name, value), node)
        else:
            self._scopes[-1][name] = _Constant(self.frozen(value, name), node)

    def frozen(self, value: Any, name: str) -> Any:
        """`value` as it is now, whatever is stored later."""
        if type(value) in (tuple, list) and any(isinstance(item, Value | Vector | tuple | list) for item in value):
            return type(value)(self.frozen(item, f"{name}_{position}") for position, item in enumerate(value))
        if hasattr(value, "_frozen"):
            return value._frozen(name)
        if not isinstance(value, Value) or isinstance(expr := value._expr, Const):
            return value
        is_named = isinstance(expr, Var) and expr not in self._tracer.temporaries
        return value if is_named else self._tracer.named(expr, name)

    def _scope_to_rebind(self, name: str, value: Any) -> _Scope | None:
        """A Python number that every thread replaces with another stays one."""
        for scope in reversed(self._scopes[1:]):
            if isinstance(entry := scope.get(name), _Constant):
                return scope if entry.node and all(isinstance(n, numbers.Real) for n in (entry.value, value)) else None
            if scope.kind in ("if", "loop"):
                break
        return None

    def _store(self, name: str, variable: _Variable, value: Any) -> None:
        buffer = variable.buffer
        if variable.key and (wider := common_type([Load(buffer, ()), term_of(value)])) is not buffer.dtype:
            self._tracer.learnt.types[variable.key] = wider
            raise Retrace
        self._tracer.emit(Store(buffer, (), stored_as(value, buffer.dtype, name)))

    def _make_changeable(self, name: str, entry: _Constant | _Variable, value: Any) -> None:
        if entry is self._scopes[0].get(name):
            raise AlgorithmError(f"{name} was set outside the launch, so a thread cannot change it. Use a new name.")
        if isinstance(entry, _Constant) and entry.node is None:
            raise AlgorithmError(f"{name} is a loop's variable, so it cannot be assigned. Use a new name, or `while`.")
        held = entry.value if isinstance(entry, _Constant) else None
        if isinstance(value, Vector) and not isinstance(held, Vector):
            raise AlgorithmError(f"{name} holds no vector. Start it as one: {name} = kv.vector(0.0, {len(value)}).")
        can_change = isinstance(held, Vector) or (is_number(held) and is_number(value))
        if not (isinstance(entry, _Constant) and entry.node and can_change):
            raise AlgorithmError(
                f"Only a name that holds a number can be assigned again. Use a new name for this {name}."
            )
        self._tracer.learnt.changing.add(entry.node)
        raise Retrace

    def _find(self, name: str) -> _Constant | _Variable | _Ended | None:
        found = [scope[name] for scope in reversed(self._scopes) if name in scope]
        return next((entry for entry in found if not isinstance(entry, _Ended)), found[0] if found else None)

    @staticmethod
    def _is_live(name: str, scope: _Scope) -> bool:
        return isinstance(scope.get(name), _Constant | _Variable)


def _lasting_type(entry: _Constant | _Variable | _Ended) -> DType | None:
    if isinstance(entry, _Constant):
        return as_data(term_of(entry.value)).dtype if entry.node and is_number(entry.value) else None
    return entry.buffer.dtype if isinstance(entry, _Variable) else entry.dtype


def _always_sets(name: str, statements: list[ast.stmt]) -> bool:
    return any(
        all(_always_sets(name, side) for side in (node.body, node.orelse))
        if isinstance(node, ast.If)
        else isinstance(node, ast.Assign) and any(getattr(target, "id", None) == name for target in node.targets)
        for node in statements
    )

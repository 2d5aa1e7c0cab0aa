"""A script's variables. Python scopes them by function and C by block, so some declarations must be hoisted.

A name is traced as a constant until it is assigned again. Tracing then restarts, and declares it as a variable.
"""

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
from kernelviz.lang.script.expressions import HELPERS
from kernelviz.lang.script.source import ScriptSource
from kernelviz.lang.script.tracing import Retrace, Tracer
from kernelviz.lang.script.vector import Vector, VectorVariable
from kernelviz.lang.typing_rules import as_data, common_type
from kernelviz.lang.value import Value, expr_of, stored_as, term_of


@dataclass
class _Constant:
    """A name that is assigned once."""

    value: Any
    node: ast.AST | None  # its assignment; None for a loop's variable


@dataclass
class _ScriptVariable:
    """A name that is assigned more than once, and so is stored in a local scalar."""

    buffer: Buffer
    key: object | None  # its key in `Inferences.types`, or None if its type cannot be widened


@dataclass
class _OutOfScope:
    """A name that was assigned somewhere in `statement`, whose block has ended."""

    statement: ast.stmt
    dtype: DType | None  # None if it cannot outlive its block


class _BlockScope(dict[str, _Constant | _ScriptVariable | _OutOfScope]):
    """The names that are assigned in one block, which `statement` opens."""

    def __init__(self, statement: ast.stmt | None, kind: str) -> None:
        self.statement = statement
        self.kind = kind


def is_number(value: object) -> bool:
    return isinstance(value, Value | numbers.Real | np.bool_)


class Variables(dict[str, Any]):
    """The namespace in which a script's expressions are evaluated. Its first scope is the code between launches."""

    def __init__(self, source: ScriptSource, tracer: Tracer) -> None:
        super().__init__(HELPERS)
        self._source = source
        self._tracer = tracer
        self._outer = source.outer_names
        self._scopes = [_BlockScope(None, "function")]

    def __missing__(self, name: str) -> Any:
        match self._find(name):
            case _Constant(value):
                return value
            case _ScriptVariable(buffer):
                return Value(self._tracer.read(Load(buffer, ())))
            case _OutOfScope(statement, dtype) if dtype and self._hoist(name, statement, dtype):
                raise Retrace
            case _OutOfScope(statement):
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
        """Open a scope for the body of `statement`. When it closes, its names are remembered as out of scope."""
        self._scopes.append(_BlockScope(statement, kind))
        yield
        ended = self._scopes.pop()
        outer = self._scopes[-1]
        for name, entry in ended.items():
            outer.setdefault(name, _OutOfScope(statement, _hoistable_type(entry) if len(self._scopes) > 1 else None))

    def _hoist(self, name: str, statement: ast.stmt, dtype: DType) -> bool:
        """Record that `name` must be declared before `statement`, and return whether that was not yet known.

        If `statement` may leave it unset, it is declared before the outermost loop. As in Python, it then keeps its
        value from an earlier iteration.
        """
        loops = [scope.statement for scope in self._scopes if scope.kind in ("loop", "python loop") and scope.statement]
        if loops and not _always_sets(name, [statement]):
            statement = min(loops[0], statement, key=lambda node: node.lineno)
        declared = self._tracer.inferred.hoisted.setdefault(statement, {})
        is_new = name not in declared
        declared[name] = dtype
        return is_new

    def declare_hoisted(self, statement: ast.stmt) -> None:
        """Declare the variables that earlier attempts found must exist before `statement`."""
        for name, dtype in self._tracer.inferred.hoisted.get(statement, {}).items():
            if not _is_live(self._find(name)):
                self.declare(name, None, dtype, (statement, name))

    def declare(self, name: str, value: Any, dtype: DType, key: object | None) -> None:
        """Emit the declaration of a variable, which starts as `value` unless that is None."""
        dtype = self._tracer.inferred.types.get(key, dtype)
        buffer = Buffer(name, dtype, (), "local")
        self._tracer.emit(Allocate(buffer, None if value is None else stored_as(value, dtype, name)))
        self._scopes[-1][name] = _ScriptVariable(buffer, key)

    def bind_loop_variable(self, name: str, value: Any) -> None:
        """Bind a loop's variable. Raise AlgorithmError if the name is already in use in the launch."""
        if self._tracer.body is not None and any(_is_live(scope.get(name)) for scope in self._scopes[1:]):
            raise AlgorithmError(f"{name} is already in use here. Give this loop's variable another name.")
        self._scopes[-1][name] = _Constant(value, None)

    def assign(self, name: str, value: Any, node: ast.AST, dtype: DType | None = None) -> None:
        """Trace the assignment `name = value`, whose target is `node`. `dtype` is its annotation, if it has one."""
        tracer = self._tracer
        entry = self._find(name)
        if dtype:
            value = Value(stored_as(value, dtype, name))
        if tracer.body is None:
            self._scopes[0][name] = _Constant(value, node)
        elif isinstance(entry, _ScriptVariable) and is_number(value):
            self._store(name, entry, value)
        elif isinstance(entry, _Constant) and isinstance(entry.value, VectorVariable) and entry.node:
            entry.value.assign(value)
        elif scope := self._scope_to_rebind(name, value):
            if node in tracer.inferred.reassigned:
                self.declare(name, value, as_data(term_of(value)).dtype, node)
                scope[name] = self._scopes[-1].pop(name)
            else:
                scope[name] = _Constant(value, node)
        elif isinstance(entry, _Constant | _ScriptVariable):
            self._mark_reassigned(name, entry, value)
        elif node in tracer.inferred.reassigned and is_number(value):
            term = term_of(value)
            may_widen = isinstance(term, int | float) or term.dtype is INDEX
            self.declare(name, value, as_data(term).dtype, node if may_widen else None)
        elif node in tracer.inferred.reassigned and isinstance(value, Vector):
            self._scopes[-1][name] = _Constant(VectorVariable(name, value), node)
        else:
            self._scopes[-1][name] = _Constant(self.snapshot(value, name), node)

    def snapshot(self, value: Any, name: str) -> Any:
        """Return `value` saved in constants called `name`, so that later stores cannot change it."""
        if type(value) in (tuple, list) and any(isinstance(item, Value | Vector | tuple | list) for item in value):
            return type(value)(self.snapshot(item, f"{name}_{position}") for position, item in enumerate(value))
        if isinstance(value, Vector):
            return value.snapshot(name)
        if not isinstance(value, Value):
            return value
        expr = expr_of(value)
        is_fixed = isinstance(expr, Const | Var) and expr not in self._tracer.temporaries
        return value if is_fixed else Value(self._tracer.named(expr, name))

    def _scope_to_rebind(self, name: str, value: Any) -> _BlockScope | None:
        """Return the scope of `name` if every thread is replacing one Python number with another, or else None."""
        for scope in reversed(self._scopes[1:]):
            if isinstance(entry := scope.get(name), _Constant):
                return scope if entry.node and all(isinstance(n, numbers.Real) for n in (entry.value, value)) else None
            if scope.kind in ("if", "loop"):
                break
        return None

    def _store(self, name: str, variable: _ScriptVariable, value: Any) -> None:
        buffer = variable.buffer
        if variable.key and (wider := common_type([Load(buffer, ()), term_of(value)])) is not buffer.dtype:
            self._tracer.inferred.types[variable.key] = wider
            raise Retrace
        self._tracer.emit(Store(buffer, (), stored_as(value, buffer.dtype, name)))

    def _mark_reassigned(self, name: str, entry: _Constant | _ScriptVariable, value: Any) -> None:
        """Restart tracing with `name` as a variable, or raise AlgorithmError if it cannot be one."""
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
        self._tracer.inferred.reassigned.add(entry.node)
        raise Retrace

    def _find(self, name: str) -> _Constant | _ScriptVariable | _OutOfScope | None:
        """Return the innermost entry for `name`, preferring one that is still in scope."""
        found = [scope[name] for scope in reversed(self._scopes) if name in scope]
        return next((entry for entry in found if not isinstance(entry, _OutOfScope)), found[0] if found else None)


def _is_live(entry: object) -> bool:
    return isinstance(entry, _Constant | _ScriptVariable)


def _hoistable_type(entry: _Constant | _ScriptVariable | _OutOfScope) -> DType | None:
    """Return the type with which a name could be declared outside its block, or None if it holds no number."""
    if isinstance(entry, _Constant):
        return as_data(term_of(entry.value)).dtype if entry.node and is_number(entry.value) else None
    return entry.buffer.dtype if isinstance(entry, _ScriptVariable) else entry.dtype


def _always_sets(name: str, statements: list[ast.stmt]) -> bool:
    """Return whether every path through `statements` assigns `name`."""
    for node in statements:
        if isinstance(node, ast.If) and _always_sets(name, node.body) and _always_sets(name, node.orelse):
            return True
        if isinstance(node, ast.Assign) and any(getattr(target, "id", None) == name for target in node.targets):
            return True
    return False

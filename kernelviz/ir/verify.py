"""Check that a function is well formed, so that a faulty pass is caught where it goes wrong.

A failure is a bug in kernelviz and never in a user's program, so only the tests run the verifier.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernelviz.ir.calls import DeclareFragments
from kernelviz.ir.dtypes import BOOL, INDEX, DType
from kernelviz.ir.expr import (
    Buffer,
    Call,
    Const,
    Expr,
    LaunchIndex,
    Load,
    Op,
    Reduce,
    Select,
    Var,
    children,
    op,
)
from kernelviz.ir.stmt import (
    Allocate,
    Body,
    Do,
    For,
    Function,
    If,
    Jump,
    Let,
    Stmt,
    Store,
    VectorLoad,
    VectorStore,
    While,
    expressions,
)
from kernelviz.ir.subscripts import CheckedPosition


class InvalidIRError(AssertionError):
    """The IR breaks a rule that lowering, the printer or the simulator relies on."""


class Forbidden(NamedTuple):
    """A kind of statement or expression that must be gone once a pass has run."""

    description: str
    matches: Callable[[Stmt | Expr], bool]


def verify(function: Function, *, is_flat: bool, forbidden: Sequence[Forbidden] = ()) -> None:
    """Raise InvalidIRError unless `function` is well formed and contains nothing that is `forbidden`.

    Every variable and buffer must be declared before its use, in a body that encloses that use. Types must agree.
    An access has one index if `is_flat`, and one for each dimension otherwise. Jumps must have somewhere to go.

    A variable may be declared again, which hides the earlier value: the scalar edge of a vectorized loop does that.
    """
    parameters: set[Var | Buffer] = {*function.parameters, *function.scalars, *function.sizes}
    _Verifier(function, is_flat, forbidden).body(function.body, parameters, in_loop=False)


class _Verifier:
    def __init__(self, function: Function, is_flat: bool, forbidden: Sequence[Forbidden]) -> None:
        self._function = function
        self._is_flat = is_flat
        self._forbidden = forbidden

    def body(self, body: Body, outer: set[Var | Buffer], in_loop: bool) -> None:
        scope = set(outer)
        for stmt in body:
            self._check_allowed(stmt)
            if isinstance(stmt, Do) and isinstance(stmt.call.what, DeclareFragments):
                self._allocate(stmt.call.pointed_at("write")[0].buffer, scope)
            for expr in expressions(stmt):
                self._expression(expr, scope)
            self._statement(stmt, scope, in_loop)

    def _statement(self, stmt: Stmt, scope: set[Var | Buffer], in_loop: bool) -> None:
        match stmt:
            case Let(var, value):
                _check_type(value, var.dtype, f"The value of {var.name}")
                scope.add(var)
            case Allocate(buffer, initial):
                if buffer.scope == "global":
                    raise InvalidIRError(f"{buffer.name} is allocated, but a global buffer must be a parameter.")
                if initial:
                    _check_type(initial, buffer.dtype, f"The initial value of {buffer.name}")
                self._allocate(buffer, scope)
            case Store(buffer, indices, value):
                self._store(buffer, indices, (value,), scope)
            case VectorStore(buffer, index, values):
                self._store(buffer, (index,), values, scope)
            case VectorLoad(target, buffer, index, condition):
                self._access(buffer, (index,), scope)
                _check_type(condition, BOOL, f"The condition of a vector load of {buffer.name}")
                _check_type(target, buffer.dtype, f"The vector {target.name}")
                self._allocate(target, scope)
            case For(var, start, stop, body):
                if not all(expr.dtype.is_integer for expr in (var, start, stop, stmt.step)):
                    raise InvalidIRError(f"The loop over {var.name} does not count in integers.")
                self.body(body, scope | {var}, in_loop=True)
            case While(condition, body):
                _check_type(condition, BOOL, "The condition of a while loop")
                self.body(body, scope, in_loop=True)
            case If(condition, body, otherwise):
                _check_type(condition, BOOL, "The condition of an if")
                self.body(body, scope, in_loop)
                self.body(otherwise, scope, in_loop)
            case Jump("return", value):
                returned = value.dtype if value else None
                if returned is not self._function.result:
                    raise InvalidIRError(f"A return has type {returned}, but should have {self._function.result}.")
            case Jump(kind) if not in_loop:
                raise InvalidIRError(f"A {kind} is outside every loop.")

    def _expression(self, expr: Expr, scope: set[Var | Buffer]) -> None:
        self._check_allowed(expr)
        operands = children(expr)
        match expr:
            case Const():
                pass
            case Var():
                self._variable(expr, scope)
            case Op(name, args) if name != "cast":
                for arg in args[1:]:
                    _check_type(arg, args[0].dtype, f"An operand of {name!r}")
                _check_type(expr, op(name, *args).dtype, f"The result of {name!r}")
            case Load(buffer, indices):
                self._access(buffer, indices, scope)
            case Select(condition, if_true, if_false):
                _check_type(condition, BOOL, "The condition of a select")
                _check_type(if_false, if_true.dtype, "The second branch of a select")
            case Reduce():
                raise InvalidIRError("A reduction has not been turned into loops.")
            case Call(CheckedPosition(), (position, _, *rest)):
                operands = (position, *rest)  # the second argument only names the buffer
        for operand in operands:
            self._expression(operand, scope)

    def _variable(self, var: Var, scope: set[Var | Buffer]) -> None:
        if var.dtype is INDEX and var.bounds is None:
            raise InvalidIRError(f"The index {var.name} has no bounds.")
        # A loop with one iteration has no `For`. Its variable has one value, which the simplifier substitutes.
        if var not in scope and not isinstance(var, LaunchIndex) and not is_single_valued(var):
            raise InvalidIRError(f"The variable {var.name} is used where it is not declared.")

    def _access(self, buffer: Buffer, indices: tuple[Expr, ...], scope: set[Var | Buffer]) -> None:
        if buffer not in scope:
            raise InvalidIRError(f"The buffer {buffer.name} is used where it is neither a parameter nor allocated.")
        is_variable = buffer.scope == "local" and not buffer.shape
        expected = 1 if self._is_flat and not is_variable else len(buffer.shape)
        if len(indices) != expected:
            raise InvalidIRError(f"An access to {buffer.name} has {len(indices)} indices, but should have {expected}.")
        if not all(index.dtype.is_integer for index in indices):
            raise InvalidIRError(f"An index of {buffer.name} is not an integer.")

    def _store(
        self, buffer: Buffer, indices: tuple[Expr, ...], values: tuple[Expr, ...], scope: set[Var | Buffer]
    ) -> None:
        self._access(buffer, indices, scope)
        if buffer in self._function.parameters and not self._function.writes(buffer):
            raise InvalidIRError(f"{buffer.name} is stored to, but it is a read-only parameter.")
        for value in values:
            _check_type(value, buffer.dtype, f"A value stored to {buffer.name}")

    def _allocate(self, buffer: Buffer, scope: set[Var | Buffer]) -> None:
        if buffer in scope:
            raise InvalidIRError(f"{buffer.name} is allocated again while it is in scope.")
        scope.add(buffer)

    def _check_allowed(self, node: Stmt | Expr) -> None:
        for description, matches in self._forbidden:
            if matches(node):
                raise InvalidIRError(f"The function still contains {description}.")


def is_single_valued(node: Stmt | Expr) -> bool:
    """Return whether `node` is an index variable whose bounds allow only one value."""
    return (
        isinstance(node, Var)
        and node.dtype is INDEX
        and node.bounds is not None
        and node.bounds.low == node.bounds.high
    )


def _check_type(value: Expr | Buffer, expected: DType, what: str) -> None:
    if value.dtype is not expected:
        raise InvalidIRError(f"{what} has type {value.dtype}, but should have {expected}.")

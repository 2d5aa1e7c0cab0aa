"""Evaluate a script's expressions.

Python evaluates them, after the syntax that it cannot overload (`and`, `or`, `not`, `if`, chained comparisons and
f-strings) has been rewritten into calls of the `HELPERS`.
"""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import operator
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np

from kernelviz.errors import AlgorithmError
from kernelviz.ir.dtypes import BOOL, INDEX
from kernelviz.ir.expr import FALSE, TRUE, Buffer, Expr, Load, Select, op
from kernelviz.ir.stmt import Allocate, If, Stmt, Store
from kernelviz.lang import functions
from kernelviz.lang.script import printing
from kernelviz.lang.script.arrays import Array
from kernelviz.lang.script.loops import script_range
from kernelviz.lang.script.tracing import current
from kernelviz.lang.script.vector import Vector
from kernelviz.lang.typing_rules import as_condition, as_data, common_type, convert
from kernelviz.lang.value import Value, expr_of, term_of

_Deferred = Callable[[], Any]
_COMPARE = {
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Is: "is_",
    ast.IsNot: "is_not",
    ast.In: "in",
    ast.NotIn: "not in",
}


def truth(value: object) -> bool | Value:
    """Return the truth of `value`: a Python bool if it is already known, and otherwise a condition for the kernel."""
    if isinstance(value, Array):
        raise AlgorithmError("An array is neither true nor false. Test one of its elements.")
    return Value(as_condition(expr_of(value))) if isinstance(value, Value) else bool(value)


def _choose(test: Any, if_true: _Deferred, if_false: _Deferred) -> Any:
    """Evaluate `if_true() if test else if_false()`, where the test may be known only when the kernel runs."""
    outcome = truth(test)
    if isinstance(outcome, bool):
        return if_true() if outcome else if_false()
    tracer = current("A choice")
    condition = expr_of(outcome)
    sides: list[tuple[list[Stmt], Any]] = []
    for side, assumed in ((if_true, condition), (if_false, op("not", condition))):
        with tracer.nested(assuming=assumed) as body:
            term = term_of(side())
            sides.append((body, term))
            if not isinstance(term, int | float):
                tracer.check(term)
    dtype = common_type([term for _, term in sides])
    first, second = (convert(term, dtype) for _, term in sides)
    if not any(body for body, _ in sides):
        return Value(_as_logic(Select(condition, first, second)))
    # A branch makes a call, which only the threads that take that branch may make, so this needs an `if`.
    dtype = common_type([as_data(first), as_data(second)]) if dtype is INDEX else dtype
    result = Buffer("chosen", dtype, (), "local")
    tracer.emit(Allocate(result))
    taken, otherwise = ((*body, Store(result, (), convert(term, dtype))) for body, term in sides)
    assert tracer.body is not None
    tracer.body.append(If(condition, taken, otherwise))  # its condition was read before those calls
    return Value(tracer.read(Load(result, ())))


def _as_logic(choice: Select) -> Expr:
    """Return a select between bools as `and` or `or` where it is one, and any other select unchanged."""
    if choice.dtype is BOOL and choice.if_false in (choice.condition, FALSE):
        return op("and", choice.condition, choice.if_true)
    if choice.dtype is BOOL and choice.if_true in (choice.condition, TRUE):
        return op("or", choice.condition, choice.if_false)
    return choice


def _and(first: Any, second: _Deferred) -> Any:
    return _choose(first, second, lambda: False if _is_condition(first) else first)


def _or(first: Any, second: _Deferred) -> Any:
    return _choose(first, lambda: True if _is_condition(first) else first, second)


def _is_condition(value: object) -> bool:
    return isinstance(value, Value) and expr_of(value).dtype is BOOL


def _not(value: Any) -> Any:
    outcome = truth(value)
    return not outcome if isinstance(outcome, bool) else ~outcome


def _compare(left: Any, name: str, right: _Deferred, *rest: Any) -> Any:
    """Evaluate a chain of comparisons. `rest` alternates the names of operators with their deferred right sides."""
    value = right()
    if name.endswith("in") and isinstance(left, Value):
        result = functools.reduce(operator.or_, [left == item for item in value], False)
    else:
        result = left in value if name.endswith("in") else getattr(operator, name)(left, value)
    result = _not(result) if name == "not in" else result
    return _and(result, lambda: _compare(value, *rest)) if rest else result


def _overloaded(builtin: Callable[..., Any], on_gpu: Callable[..., Any]) -> Callable[..., Any]:
    """Return a version of a Python builtin that calls `on_gpu` if an argument is a `Value` or an `Array`."""

    def function(*args: Any, **options: Any) -> Any:
        chosen = on_gpu if any(isinstance(arg, Value | Array) for arg in args) else builtin
        return chosen(*args, **options)

    return function


def _min_or_max(builtin: Callable[..., Any], pairwise: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def function(*args: Any, **options: Any) -> Any:
        items = list(args[0]) if len(args) == 1 else args
        is_on_gpu = any(isinstance(item, Value | Vector) for item in items)
        return functools.reduce(pairwise, items, **options) if is_on_gpu else builtin(items, **options)

    return function


def _as_int(value: Value) -> Value:
    return value if expr_of(value).dtype.is_integer else value.astype("int32")


def _as_float(value: Value) -> Value:
    return value if expr_of(value).dtype.is_float and not expr_of(value).dtype.is_narrow else value.astype("float32")


# These replace a builtin only where it is called, because `int` and `float` also name types.
_BUILTIN_OVERLOADS = {
    int: _overloaded(int, _as_int),
    float: _overloaded(float, _as_float),
    bool: _overloaded(bool, truth),
    len: _overloaded(len, lambda array: array.shape[0]),
    round: _overloaded(round, lambda value: _as_int(functions.round(value))),
    divmod: _overloaded(divmod, lambda a, b: (a // b, a % b)),
    min: _min_or_max(min, functions.minimum),
    max: _min_or_max(max, functions.maximum),
    range: script_range,
    print: printing.script_print,
}


def _overload_of(function: Any) -> Any:
    return next((overload for builtin, overload in _BUILTIN_OVERLOADS.items() if function is builtin), function)


# The angle brackets keep these names from clashing with the user's.
HELPERS: dict[str, Any] = {
    "<choose>": _choose,
    "<and>": _and,
    "<or>": _or,
    "<not>": _not,
    "<truth>": truth,
    "<compare>": _compare,
    "<key>": np.s_,
    "<text>": printing.formatted,
    "<field>": printing.PrintedValue,
    "<called>": _overload_of,
    "__builtins__": vars(builtins),
}


def _call(helper: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(f"<{helper}>", ast.Load()), list(args), [])


def _deferred(node: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)


class _OperatorRewriter(ast.NodeTransformer):
    """A rewriter of the syntax that Python cannot overload into calls of the `HELPERS`."""

    def condition(self, node: ast.expr) -> ast.expr:
        """Rewrite an expression of which only the truth matters, so that `a and b` needs no common type."""
        if isinstance(node, ast.BoolOp):
            return self._joined(node, [self.condition(value) for value in node.values])
        return _call("truth", self.visit(node))

    def _joined(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        name = "and" if isinstance(node.op, ast.And) else "or"
        return functools.reduce(lambda a, b: _call(name, a, _deferred(b)), values)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._joined(node, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return _call("not", self.condition(node.operand)) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return _call(
            "choose", self.condition(node.test), _deferred(self.visit(node.body)), _deferred(self.visit(node.orelse))
        )

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        pairs = zip(node.ops, node.comparators, strict=True)
        rest = [
            part for how, right in pairs for part in (ast.Constant(_COMPARE[type(how)]), _deferred(self.visit(right)))
        ]
        return _call("compare", self.visit(node.left), *rest)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _call("called", node.func)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return _call("text", *map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        return _call("field", self.visit(node.value), self.visit(node.format_spec or ast.Constant("")))

    def visit_NamedExpr(self, _node: ast.NamedExpr) -> ast.AST:
        raise AlgorithmError("A script cannot use `:=`. Assign on a line of its own.")


@functools.lru_cache(maxsize=4096)
def compiled(node: ast.expr, file: str, is_condition: bool) -> CodeType:
    """Return the code that evaluates an expression of a script, or its truth if `is_condition`."""
    rewriter = _OperatorRewriter()
    own = copy.deepcopy(node)
    if isinstance(own, ast.Slice | ast.Tuple) and any(isinstance(part, ast.Slice) for part in ast.walk(own)):
        own = ast.Subscript(ast.Name("<key>", ast.Load()), own, ast.Load())
    tree = ast.Expression(ast.copy_location(rewriter.condition(own) if is_condition else rewriter.visit(own), node))
    return compile(ast.fix_missing_locations(tree), file, "eval")

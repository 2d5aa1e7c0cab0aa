"""Evaluate a script's expression as Python does, but for `and`, `or`, `not` and `if`, which Python cannot overload."""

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
from kernelviz.ir.expr import Buffer, Const, Expr, Load, Select, op
from kernelviz.ir.stmt import Allocate, If, Stmt, Store
from kernelviz.lang import functions
from kernelviz.lang.script import printing
from kernelviz.lang.script.arrays import Array
from kernelviz.lang.script.loops import script_range
from kernelviz.lang.script.tracing import current
from kernelviz.lang.script.vector import Vector
from kernelviz.lang.typing_rules import as_condition, as_data, common_type, convert
from kernelviz.lang.value import Value, term_of

_Later = Callable[[], Any]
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
    """A Python bool if it is known now."""
    if isinstance(value, Array):
        raise AlgorithmError("An array is neither true nor false. Test one of its elements.")
    return Value(as_condition(value._expr)) if isinstance(value, Value) else bool(value)


def _choose(test: Any, if_true: _Later, if_false: _Later) -> Any:
    if isinstance(verdict := truth(test), bool):
        return if_true() if verdict else if_false()
    tracer = current("A choice")
    condition = verdict._expr
    sides: list[tuple[list[Stmt], Any]] = []
    for side, assumed in ((if_true, condition), (if_false, op("not", condition))):
        with tracer.nested(assuming=assumed) as body:
            sides.append((body, term_of(side())))
            if not isinstance(term := sides[-1][1], int | float):
                tracer.check(term)
    dtype = common_type([term for _, term in sides])
    first, second = (convert(term, dtype) for _, term in sides)
    if not any(body for body, _ in sides):
        return Value(_as_logic(Select(condition, first, second)))
    # A side makes a call, which only the threads that take it may make.
    dtype = common_type([as_data(first), as_data(second)]) if dtype is INDEX else dtype
    result = Buffer("chosen", dtype, (), "local")
    tracer.emit(Allocate(result))
    taken, otherwise = ((*body, Store(result, (), convert(term, dtype))) for body, term in sides)
    assert tracer.body is not None
    tracer.body.append(If(condition, taken, otherwise))  # its condition was read before those calls
    return tracer.read(Load(result, ()))


def _as_logic(choice: Select) -> Expr:
    condition = choice.condition
    if_true = choice.if_true
    if_false = choice.if_false
    if choice.dtype is BOOL and if_false in (condition, Const(False, BOOL)):
        return op("and", condition, if_true)
    return (
        op("or", condition, if_false) if choice.dtype is BOOL and if_true in (condition, Const(True, BOOL)) else choice
    )


def _and(first: Any, second: _Later) -> Any:
    return _choose(first, second, lambda: False if _is_condition(first) else first)


def _or(first: Any, second: _Later) -> Any:
    return _choose(first, lambda: True if _is_condition(first) else first, second)


def _is_condition(value: object) -> bool:
    return isinstance(value, Value) and value._expr.dtype is BOOL


def _not(value: Any) -> Any:
    return not verdict if isinstance(verdict := truth(value), bool) else ~verdict


def _compare(left: Any, name: str, right: _Later, *rest: Any) -> Any:
    value = right()
    if name.endswith("in") and isinstance(left, Value):
        result = functools.reduce(operator.or_, [left == item for item in value], False)
    else:
        result = left in value if name.endswith("in") else getattr(operator, name)(left, value)
    result = _not(result) if name == "not in" else result
    return _and(result, lambda: _compare(value, *rest)) if rest else result


def _on_gpu_too(builtin: Callable[..., Any], on_gpu: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any, **options: Any) -> Any:
        return (
            on_gpu(*args, **options) if any(isinstance(a, Value | Array) for a in args) else builtin(*args, **options)
        )

    return function


def _extreme(builtin: Callable[..., Any], pairwise: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def function(*args: Any, **options: Any) -> Any:
        items = list(args[0]) if len(args) == 1 else args
        is_on_gpu = any(isinstance(item, Value | Vector) for item in items)
        return functools.reduce(pairwise, items, **options) if is_on_gpu else builtin(items, **options)

    return function


def _as_int(value: Value) -> Value:
    return value if value._expr.dtype.is_integer else value.astype("int32")


def _as_float(value: Value) -> Value:
    return value if value._expr.dtype.is_float and not value._expr.dtype.is_narrow else value.astype("float32")


# Only where they are called: `float` is also the name of a type.
_CALLED = {
    int: _on_gpu_too(int, _as_int),
    float: _on_gpu_too(float, _as_float),
    bool: _on_gpu_too(bool, truth),
    len: _on_gpu_too(len, lambda array: array.shape[0]),
    round: _on_gpu_too(round, lambda value: _as_int(functions.round(value))),
    divmod: _on_gpu_too(divmod, lambda a, b: (a // b, a % b)),
    min: _extreme(min, functions.minimum),
    max: _extreme(max, functions.maximum),
    range: script_range,
    print: printing.script_print,
}
HELPERS: dict[str, Any] = {
    "<choose>": _choose,
    "<and>": _and,
    "<or>": _or,
    "<not>": _not,
    "<truth>": truth,
    "<compare>": _compare,
    "<key>": np.s_,
    "<text>": printing.formatted,
    "<field>": printing.Field,
    "<called>": lambda function: next((ours for theirs, ours in _CALLED.items() if function is theirs), function),
    "__builtins__": vars(builtins),
}


def _call(helper: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(f"<{helper}>", ast.Load()), list(args), [])


def _later(node: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)


class _Rewriter(ast.NodeTransformer):
    def condition(self, node: ast.expr) -> ast.expr:
        """Where only its truth matters, `a and b` needs no common type."""
        if isinstance(node, ast.BoolOp):
            return self._joined(node, [self.condition(value) for value in node.values])
        return _call("truth", self.visit(node))

    def _joined(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        name = "and" if isinstance(node.op, ast.And) else "or"
        return functools.reduce(lambda a, b: _call(name, a, _later(b)), values)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._joined(node, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return _call("not", self.condition(node.operand)) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return _call(
            "choose", self.condition(node.test), _later(self.visit(node.body)), _later(self.visit(node.orelse))
        )

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        pairs = zip(node.ops, node.comparators, strict=True)
        rest = [part for how, right in pairs for part in (ast.Constant(_COMPARE[type(how)]), _later(self.visit(right)))]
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
    rewriter = _Rewriter()
    own = copy.deepcopy(node)
    if isinstance(own, ast.Slice | ast.Tuple) and any(isinstance(part, ast.Slice) for part in ast.walk(own)):
        own = ast.Subscript(ast.Name("<key>", ast.Load()), own, ast.Load())
    tree = ast.Expression(ast.copy_location(rewriter.condition(own) if is_condition else rewriter.visit(own), node))
    return compile(ast.fix_missing_locations(tree), file, "eval")

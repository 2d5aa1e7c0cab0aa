"""Rewrite vectorized loops as wide loads and stores, wherever their alignment can be proved.

Here a lane is one element of a vector, which is one iteration of the loop.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from dataclasses import replace

from kernelviz.ir.bits import Unpack
from kernelviz.ir.bounds import Facts
from kernelviz.ir.dtypes import FLOAT8_E8M0FNU, INDEX
from kernelviz.ir.expr import (
    FALSE,
    TRUE,
    Buffer,
    Call,
    Const,
    Expr,
    Load,
    LoopId,
    Op,
    Select,
    Shuffle,
    Var,
    all_of,
    conjuncts,
    constant,
    loads,
    map_children,
    op,
    substitute,
    variables,
    walk,
    walk_with_conditions,
)
from kernelviz.ir.linear import Sum
from kernelviz.ir.simplify import simplify
from kernelviz.ir.stmt import Body, Comment, For, Function, If, Let, Stmt, Store, VectorLoad, VectorStore, statements
from kernelviz.ir.vectors import WIDEST_BYTES, is_multiple, wide_store
from kernelviz.schedule.loops import MAX_VECTOR_LANES


def vectorize(function: Function) -> Function:
    has_any = any(isinstance(stmt, For) and stmt.is_vector for stmt in statements(function.body))
    return replace(function, body=_visit(function.body, {})) if has_any else function


def _visit(body: Body, lets: dict[Var, Expr]) -> Body:
    result: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, Let):
            lets[stmt.var] = stmt.value
        if isinstance(stmt, For) and stmt.is_vector:
            result += _VectorLoop(stmt, lets).lowered()
        else:
            result.append(replace(stmt, body=_visit(stmt.body, lets)) if isinstance(stmt, For | If) else stmt)
    return tuple(result)


class _VectorLoop:
    """One loop that is marked for vectorizing.

    `lets` are the indices that are named outside it. In vector code, an index named inside has its first lane's value.
    """

    def __init__(self, loop: For, lets: dict[Var, Expr]) -> None:
        self._loop = loop
        self._lets = lets
        self._lanes = int(loop.stop.value) if isinstance(loop.stop, Const) else MAX_VECTOR_LANES + 1
        self._notes: list[str] = []
        self._inner: dict[Var, Expr] = {}  # the indices that are named inside, in terms of those outside
        self._expanded = functools.cache(self._expand)

    def lowered(self) -> Body:
        is_short = self._lanes <= MAX_VECTOR_LANES
        scalar = replace(
            self._loop, is_vector=False, unroll=0 if is_short else None, body=_visit(self._loop.body, self._lets)
        )
        found = _single_store(self._loop.body) if is_short else None
        if not found:
            why = "it holds other loops or shuffles" if is_short else f"it has more than {MAX_VECTOR_LANES} turns"
            return Comment(f"This loop is not vectorized: {why}."), scalar
        lets, guards, store = found
        if all(access.buffer.scope == "local" for access in (Load(store.buffer, ()), *loads(store.value))):
            return (scalar,)
        for let in lets:
            self._inner[let.var] = substitute(let.value, self._inner)
        # Conditions that differ between lanes choose between the vector and, at the edge, the plain loop.
        varying: list[Expr] = []
        same = self._uniform_part(guards, varying)
        body = self._accesses(replace(store, value=self._with_uniform_selects(store.value, varying)))
        notes = tuple(Comment(note) for note in dict.fromkeys(self._notes))
        if not any(isinstance(stmt, VectorLoad | VectorStore) for stmt in body):
            return *notes, scalar
        body = tuple(_with_loops(stmt, (*self._loop.var.loops, *store.loops)) for stmt in body)
        if same != TRUE:
            body = (If(self._in_lane(same, 0), body),)
        if varying:
            is_whole = self._in_every_lane(varying)
            if FALSE in conjuncts(is_whole):
                return Comment("This loop is not vectorized: no vector lies wholly inside its bounds."), scalar
            body = (If(is_whole, body, (scalar,)),)
        return *notes, *(Let(let.var, self._in_lane(let.value, 0)) for let in lets), *body

    def _expand(self, expr: Expr, lane: int) -> Expr:
        return simplify(substitute(substitute(expr, self._inner), {self._loop.var: Const(lane)}))

    def _varies(self, expr: Expr) -> bool:
        return self._loop.var in variables(substitute(expr, self._inner))

    def _in_lane(self, expr: Expr, lane: int) -> Expr:
        """Return the value of `expr` in one lane, keeping the names of indices where it can."""
        if type(expr) is Call and isinstance(expr.what, Unpack):
            byte, half = expr.args
            if not loads(half) and isinstance(known := self._expanded(half, lane), Const):
                return replace(expr, args=(self._in_lane(byte, lane), known))
        if expr.dtype is not INDEX or loads(expr):
            return map_children(expr, lambda child: self._in_lane(child, lane))
        step = Sum.of(self._expanded(expr, lane)) - Sum.of(self._expanded(expr, 0))
        if step.terms:
            return self._expanded(expr, lane)
        return (Sum.of(simplify(substitute(expr, {self._loop.var: Const(0)}))) + step).to_expr()

    def _uniform_part(self, conditions: list[Expr], varying: list[Expr]) -> Expr:
        """Return the conditions that are the same in every lane as one, and add the rest to `varying`."""
        varying += [condition for condition in conditions if not self._is_uniform(condition)]
        return all_of([condition for condition in conditions if condition not in varying])

    def _is_uniform(self, condition: Expr) -> bool:
        match condition:
            case Op("and", sides):
                return all(map(self._is_uniform, sides))
            case _ if loads(condition):
                return False
            case Op("<" | ">=", (a, b)) if (
                a.dtype is INDEX and self._run_length(op("-", a, b), self._lanes) == self._lanes
            ):
                return True  # the lanes start at a multiple of their number, and so does the limit
        return len({self._expanded(condition, lane) for lane in range(self._lanes)}) == 1

    def _with_uniform_selects(self, expr: Expr, varying: list[Expr]) -> Expr:
        if isinstance(expr, Select) and not loads(expr.condition) and loads(expr.if_true) and not loads(expr.if_false):
            condition = self._uniform_part(conjuncts(expr.condition), varying)
            if_true = self._with_uniform_selects(expr.if_true, varying)
            return if_true if condition == TRUE else Select(condition, if_true, expr.if_false)
        return map_children(expr, lambda child: self._with_uniform_selects(child, varying))

    def _in_every_lane(self, conditions: list[Expr]) -> Expr:
        """Return the condition that all of `conditions` hold in all lanes."""
        facts = Facts()
        needed = []
        last = self._lanes - 1
        for condition in conditions:
            # The lane that is likeliest to fail goes first, since it often implies the others.
            is_upper_bound = isinstance(condition, Op) and condition.name in ("<", "<=")
            ends = (last, 0) if is_upper_bound else (0, last)
            for lane in (*ends, *range(1, last)):
                check = simplify(self._in_lane(condition, lane), facts)
                if check != TRUE and check not in needed:
                    needed.append(check)
                    facts = facts.assuming(check)
        return all_of(needed)

    def _is_contiguous(self, index: Expr, width: int) -> bool:
        def position(lane: int) -> Sum:
            return Sum.of(self._expanded(index, lane))

        return all(position(lane) == position(lane - lane % width) + lane % width for lane in range(1, self._lanes))

    def _run_length(self, index: Expr, width: int) -> int:
        """Return the longest run, of `width` or a half, a quarter..., in which `index` counts up from a multiple."""
        while width > 1 and not (
            self._lanes % width == 0
            and self._is_contiguous(index, width)
            and all(is_multiple(self._expanded(index, n), width, self._lets) for n in range(0, self._lanes, width))
        ):
            width //= 2
        return width

    def _width(self, access: Load, verb: str) -> int:
        """Return how many elements an access can move at once, and note why if that is fewer than hoped."""
        if access.buffer.scope == "local" or loads(index := access.indices[0]) or not self._varies(index):
            return 1
        wanted = min(self._lanes & -self._lanes, WIDEST_BYTES // access.dtype.itemsize)
        width = self._run_length(index, wanted)
        if width < wanted or wanted == 1:
            if wanted == 1:
                why = f"the loop's {self._lanes} turns are an odd number"
            elif self._is_contiguous(index, wanted):
                why = f"its address is not provably aligned to {wanted * access.dtype.itemsize} bytes"
            else:
                why = "its elements are not adjacent"
            name = "".join(c if c.isalnum() and c.isascii() else "_" for c in access.buffer.name)
            amount = "one element" if width == 1 else f"{width} elements"
            self._notes.append(f"{name} is {verb} {amount} at a time: {why}.")
        return width

    def _loads_shared_by_lanes(self, reads: list[Load], by_lane: list[dict[Expr, Expr]]) -> list[Stmt]:
        """Return wide loads for reads that fill a run only together, as `W[k // 2]` or `A[2*k+1] - A[2*k]` do.

        The value that each read has in each lane is added to `by_lane`.
        """
        buffer = reads[0].buffer
        reads = [r for r in reads if buffer.scope != "local" and not loads(r.indices[0]) and self._varies(r.indices[0])]
        if not reads or self._lanes < 2 or any(self._is_contiguous(read.indices[0], 2) for read in reads):
            return []
        origin = Sum.of(self._expanded(reads[0].indices[0], 0))
        users: dict[int, list[tuple[Load, int]]] = {}
        for read, lane in itertools.product(reads, range(self._lanes)):
            offset = Sum.of(self._expanded(read.indices[0], lane)) - origin
            if offset.terms:
                return []
            users.setdefault(offset.constant, []).append((read, lane))
        start = min(users)
        count = len(users)
        if count == 1:
            once = Var(f"{buffer.name}_value", buffer.dtype, loops=self._loop.var.loops)
            for read, lane in users[start]:
                by_lane[lane][read] = once
            return [Let(once, self._in_lane(reads[0], 0))]
        width = min(count & -count, WIDEST_BYTES // buffer.dtype.itemsize)
        while not is_multiple((origin + start).to_expr(), width, self._lets):
            width //= 2
        if width == 1 or max(users) != start + count - 1:
            return []
        found: list[Stmt] = []
        for first in range(start, start + count, width):
            vector = Buffer(f"{buffer.name}_vector", buffer.dtype, (width,), "local")
            read, lane = users[first][0]
            found.append(VectorLoad(vector, buffer, self._in_lane(read.indices[0], lane), TRUE))
            for position in range(width):
                for read, lane in users[first + position]:
                    by_lane[lane][read] = Load(vector, (Const(position),))
        return found

    def _accesses(self, store: Store) -> Body:
        """Return the loads and stores that do `store` in all lanes."""
        target = Load(store.buffer, store.indices)
        store_width = self._width(target, "written")
        paths: dict[Load, set[Expr]] = {}
        for node, conditions in walk_with_conditions(store.value):
            if isinstance(node, Load):
                paths.setdefault(node, set()).add(all_of(list(conditions)))
        body: list[Stmt] = []
        by_lane: list[dict[Expr, Expr]] = [{} for _ in range(self._lanes)]
        always = [load for load, conditions in paths.items() if TRUE in conditions and load.buffer is not target.buffer]
        for buffer in dict.fromkeys(load.buffer for load in always):
            body += self._loads_shared_by_lanes([load for load in always if load.buffer is buffer], by_lane)
        for load, (condition, *others) in paths.items():
            if load in by_lane[0]:
                continue
            is_unconditional = TRUE in (condition, *others)
            if not is_unconditional and (others or not self._is_uniform(condition)):
                continue
            has_zero = load.dtype is not FLOAT8_E8M0FNU
            or_zero = load if is_unconditional or not has_zero else Select(condition, load, constant(0, load.dtype))
            width = store_width if load == target else self._width(load, "read")
            if width == 1:
                continue
            guard = TRUE if is_unconditional else self._in_lane(condition, 0)
            for first in range(0, self._lanes, width):
                vector = Buffer(f"{load.buffer.name}_vector", load.dtype, (width,), "local")
                body.append(VectorLoad(vector, load.buffer, self._in_lane(load.indices[0], first), guard))
                for lane in range(width):
                    by_lane[first + lane][load] = by_lane[first + lane][or_zero] = Load(vector, (Const(lane),))
        values = [self._in_lane(_replaced(store.value, elements), lane) for lane, elements in enumerate(by_lane)]
        for first in range(0, self._lanes, store_width):
            indices = tuple(self._in_lane(index, first) for index in store.indices)
            run = tuple(values[first : first + store_width])
            if store_width > 1:
                body += wide_store(store.buffer, indices[0], run)
            else:
                body.append(Store(store.buffer, indices, run[0]))
        return tuple(body)


def _with_loops(stmt: Stmt, loops: tuple[LoopId, ...]) -> Stmt:
    return replace(stmt, loops=loops) if isinstance(stmt, Store | VectorLoad | VectorStore) else stmt


def _replaced(expr: Expr, elements: Mapping[Expr, Expr]) -> Expr:
    if isinstance(expr, Load | Select) and expr in elements:
        return elements[expr]
    return map_children(expr, lambda child: _replaced(child, elements))


def _single_store(body: Body) -> tuple[list[Let], list[Expr], Store] | None:
    """Return the named indices, the guards and the one store of `body`, or None if it holds anything else."""
    *first, last = body
    lets = [stmt for stmt in first if isinstance(stmt, Let) and stmt.var.dtype is INDEX]
    if len(lets) < len(first) or not isinstance(last, If | Store):
        return None
    if isinstance(last, Store):
        return None if any(isinstance(node, Shuffle) for node in walk(last.value)) else (lets, [], last)
    inner = _single_store(last.body)
    return inner and (lets + inner[0], conjuncts(last.condition) + inner[1], inner[2])

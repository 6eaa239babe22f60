"""Versions of a kernel for the usual launch: with 32-bit index arithmetic, and with aligned arrays."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import kernel_arguments
from polymagic.ir.operations import COMPARISONS, ONE, all_of, cast, const, fold, offset, op
from polymagic.ir.polynomial import Poly
from polymagic.ir.structure import strides_by_grid
from polymagic.ir.traverse import mentioned, rebuild, statements, substitute
from polymagic.ir.types import BOOL, F64, I64, INDEX

# This leaves room for the steps by which a long loop is cut up to poll.
_LIMIT = (1 << 31) - (1 << 20)
# A 32-bit expression, and a bound on its magnitude in terms of those of a launch's arguments.
Small = tuple[ir.Expr, Poly]


def with_versions(
    launch: ir.Launch, covers: ir.Expr | None, narrow: ir.Var, others: Mapping[ir.Var, ir.Expr]
) -> ir.Block:
    """The launch, after the tests that set its switches. If the narrow version may take it that the grid
    `covers` all iterations, it does not stride."""
    narrower = _Narrower(launch, strides=covers is None)
    body = narrower.block(launch.body, control=True)
    terms = [
        fold("mul", [const(factor, F64), *(op("abs", cast(atom, F64)) for atom in monomial)])
        for monomial, factor in narrower.bound.terms.items()
    ]
    fits = op("lt", fold("add", [const(0, F64), *terms]), _LIMIT)
    tests = {narrow: all_of([fits, *filter(None, [covers])]), **others}
    launch = replace(launch, switches=tuple(tests), narrowed=replace(launch, body=body))
    return (*(ir.Assign(var, test) for var, test in tests.items()), launch)


def version(launch: ir.Launch, values: tuple[bool, ...]) -> ir.Block:
    """A kernel's code for some values of its switches."""
    known: Mapping[ir.Var, ir.Expr] = {
        var: const(value, BOOL) for var, value in zip(launch.switches, values, strict=True)
    }

    value = functools.partial(substitute, values=known)

    def block(code: ir.Block) -> ir.Block:
        result: list[ir.Stmt] = []
        for stmt in code:
            if mentioned(stmt).isdisjoint(known):
                result.append(stmt)
            elif isinstance(stmt, ir.If) and isinstance(cond := value(stmt.cond), ir.Const):
                result += block(stmt.then if cond.value else stmt.orelse)
            else:
                result.append(rebuild(stmt, value, block))
        return tuple(result)

    return block((launch.narrowed if launch.narrowed and values[0] else launch).body)


def _larger(first: Poly, second: Poly) -> Poly:
    return Poly((first.terms | {m: k for m, k in second.terms.items() if k > first.terms.get(m, 0)}).items())


class _Narrower:
    """Bounds, conditions and proved subscripts are computed in 32 bits. That is right while `bound` is
    below 2**31, since it is above the magnitude of each of their parts. Data keeps its types."""

    def __init__(self, launch: ir.Launch, strides: bool) -> None:
        self._strides, self._arguments = strides, set(kernel_arguments(launch))
        self._assignments = Counter(
            s.var for s in statements(launch.body) if isinstance(s, ir.Assign | ir.For)
        )
        self._known: dict[ir.Expr, Small | None] = {}
        self._largest: dict[Poly, None] = {}  # not a set, whose order would show in the test
        for side, blocks, threads in zip("xyz", launch.grid, launch.block, strict=True):
            for what, most in (("thread", const(threads)), ("block", blocks), ("grid", blocks)):
                name = ir.Op(f"{what}.{side}", (), I64)
                self._known[name] = cast(name, INDEX), Poly.of(most)

    @property
    def bound(self) -> Poly:
        return functools.reduce(_larger, self._largest, Poly())

    def _small(self, expr: ir.Expr) -> Small | None:
        if expr not in self._known:
            self._known[expr] = self._converted(expr) if expr.type == I64 else None
        return self._known[expr]

    def _converted(self, expr: ir.Expr) -> Small | None:
        match expr:
            case ir.Const(int(value)) if abs(value) < _LIMIT // 2:
                return const(value, INDEX), Poly.of(abs(value))
            case ir.Op("cast", (flag,)) if flag.type == BOOL:
                return cast(self._expr(flag, control=True), INDEX), Poly.of(1)
            case (ir.Var() as var) | ir.Op("cast", (ir.Var() as var,)) if var in self._arguments:
                return (
                    None
                    if var.type.is_float or var in self._assignments
                    else (cast(expr, INDEX), Poly.of(expr))
                )
            case ir.Op(
                "add" | "sub" | "neg" | "mul" | "min" | "max" | "floordiv" | "floormod" | "select" as name,
                args,
            ):
                found = [small for arg in args[name == "select" :] if (small := self._small(arg))]
                if len(found) < len(args) - (name == "select"):
                    return None
                (first, *_, last) = [size for _, size in found] * 2
                size = {"add": first + last, "sub": first + last, "floordiv": first, "floormod": last}.get(
                    name
                )
                size = first * last if name == "mul" else size or _larger(first, last)
                self._largest |= dict.fromkeys((first, last, size))
                cond = [self._expr(args[0], control=True)] if name == "select" else []
                return op(name, *cond, *(each for each, _ in found)), size
        return None

    def _used(self, expr: ir.Expr) -> Small | None:
        if small := self._small(expr):
            self._largest[small[1]] = None
        return small

    def _expr(self, expr: ir.Expr, control: bool) -> ir.Expr:
        if isinstance(expr, ir.Var):
            small = self._known.get(expr) if expr in self._assignments else None
            return cast(small[0], I64) if small else expr
        if isinstance(expr, ir.Load):
            return replace(expr, index=self._index(expr))
        if control and isinstance(expr, ir.Op) and expr.name in COMPARISONS:
            first, second = map(self._used, expr.args)
            if first and second:
                return op(expr.name, first[0], second[0])
        return rebuild(expr, lambda each: self._expr(each, control))

    def _index(self, node: ir.Load | ir.Store) -> tuple[ir.Expr, ...]:
        small = None if node.checked else self._used(offset(node.array, node.index))
        return (small[0],) if small else tuple(self._expr(each, control=False) for each in node.index)

    def _define(self, var: ir.Var, size: Poly) -> ir.Var:
        self._known[var] = (narrow := ir.Var(var.name, INDEX)), size
        self._largest[size] = None
        return narrow

    def block(self, block: ir.Block, control: bool) -> ir.Block:
        return tuple(new for stmt in block for new in self._statement(stmt, control))

    def _statement(self, stmt: ir.Stmt, control: bool) -> ir.Block:
        match stmt:
            case ir.Instance():
                control = False
            case ir.Store():
                return (replace(stmt, index=self._index(stmt), value=self._expr(stmt.value, control=False)),)
            case ir.Assign(var, value) if control and self._is_free(var) and (small := self._used(value)):
                return (ir.Assign(self._define(var, small[1]), small[0]),)
            case ir.For(var) if control and self._is_free(var):
                start, stop, step = map(self._used, (stmt.start, stmt.stop, stmt.step or ONE))
                if start and stop and step:
                    once = strides_by_grid(stmt) and not self._strides
                    own = self._define(var, start[1] if once else _larger(start[1], stop[1] + step[1]))
                    body = self.block(stmt.body, control)
                    if once:
                        return ir.Assign(own, start[0]), ir.If(op("lt", own, stop[0]), body)
                    return (
                        replace(
                            stmt, var=own, start=start[0], stop=stop[0], step=stmt.step and step[0], body=body
                        ),
                    )
        return (rebuild(stmt, lambda e: self._expr(e, control), lambda inner: self.block(inner, control)),)

    def _is_free(self, var: ir.Var) -> bool:
        """Whether this is its one definition, and comes before any use."""
        return self._assignments[var] == 1 and var not in self._arguments and var not in self._known

"""What threads need to share a reduction: parts of their own, and the code that adds those up."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, dense, differ, named, op, reach, total
from polymagic.ir.relocation import element, in_variable, put
from polymagic.ir.traverse import assigned, mentioned, rename, walk
from polymagic.ir.types import I64
from polymagic.lower.promotion import Layout
from polymagic.lower.storage import Storage
from polymagic.scop.model import Reduction, Statement

_COPY_BYTES = 1 << 28


def if_changed(reduction: Reduction, part: ir.Expr, code: ir.Block) -> ir.Stmt:
    """Run some code only if a thread's part of a total is not the identity.

    A part that nothing was added to is left out, since its element may not even exist.
    """
    if reduction.type.is_float and reduction.operation in ("min", "max"):
        return ir.If(op("eq", part, part), code)
    return ir.If(differ(part, reduction.identity), code)


class Reductions:
    """The totals that some parallel loops add to.

    One that is `single` goes to one element, for which each thread has a
    variable, and the others are `scattered`. `code` is the band's, and shows which are which."""

    def __init__(self, reductions: Mapping[ir.Storage, Reduction], storage: Storage, code: ir.Block) -> None:
        self.reductions = {
            storage.cells[each] if isinstance(each, ir.Var) else each: kind
            for each, kind in reductions.items()
        }
        self.single: dict[ir.Var, tuple[ir.Load, Reduction]] = {}
        self.scattered: dict[ir.Array, Reduction] = {}
        self.bodies: dict[Statement, ir.Instance] = dict(storage.bodies)
        varying = assigned(code) if reductions else set()
        for array, reduction in self.reductions.items():
            nodes = [
                node for node in walk(code) if isinstance(node, ir.Load | ir.Store) and node.array is array
            ]
            if not nodes:
                continue
            index = nodes[0].index
            if all(n.index == index and not n.checked for n in nodes) and varying.isdisjoint(
                mentioned(index)
            ):
                self.single[var := ir.Var(array.name, array.type)] = (
                    ir.Load(array, index, checked=False),
                    reduction,
                )
                self.change(functools.partial(in_variable, array=array, var=var))
            else:
                self.scattered[array] = reduction

    def change(self, rule: Callable[[ir.Block], ir.Block]) -> None:
        self.bodies = {s: ir.Instance(each.name, rule(each.body)) for s, each in self.bodies.items()}

    def start(self) -> ir.Block:
        return tuple(ir.Assign(var, reduction.identity) for var, (_, reduction) in self.single.items())

    def finish(self) -> ir.Block:
        """Add the single totals to their elements, once the variables have the sums of all parts."""
        return tuple(
            if_changed(reduction, var, (put(place, reduction.combine(place, var)),))
            for var, (place, reduction) in self.single.items()
        )


class Copies:
    """Gives up to `most` workers each a copy of some scattered totals. The first has the arrays themselves.

    There are no more `workers` than keep the copies smaller than the `work`, in iterations.
    """

    def __init__(
        self, totals: Reductions, arrays: Mapping[ir.Array, Reduction], most: ir.Expr, work: ir.Expr
    ) -> None:
        self._arrays, self.setup = arrays, list[ir.Stmt]()
        self._spans = {
            array: (reach(array)[0], named(f"{array.name}_span", op("sub", *reach(array)[::-1]), self.setup))
            for array in arrays
        }
        self.size = op("max", total(span for _, span in self._spans.values()), 1)
        room = op("floordiv", op("min", work, _COPY_BYTES // 8), self.size)
        self.workers = named("workers", op("min", most, op("add", room, 1)) if arrays else most, self.setup)
        self._others = op("sub", self.workers, 1)
        self._scratch = {
            array: Layout.packed(f"{array.name}_parts", array.type, [self._others, span])
            for array, (_, span) in self._spans.items()
        }
        self.setup += (scratch.declared() for scratch in self._scratch.values())
        self._views = {a: ir.Array(a.name, a.type, a.shape, a.strides, a.layout, a.wraps) for a in arrays}
        totals.change(lambda body: rename(body, self._views))

    def start(self, worker: ir.Expr) -> ir.Block:
        first, others = list[ir.Stmt](), list[ir.Stmt]()
        for array, (low, span) in self._spans.items():
            e, owner, scratch = ir.Var("e", I64), op("sub", worker, 1), self._scratch[array]
            clear = put(scratch.home(owner, e), self._arrays[array].identity)
            first.append(ir.Rebind(self._views[array], array, ZERO))
            others += [ir.For(e, ZERO, span, (clear,)), scratch.as_slice(self._views[array], owner, low)]
        return (ir.If(op("eq", worker, 0), tuple(first), tuple(others)),) if first else ()

    def finish(self, first: ir.Expr = ZERO, step: ir.Expr | None = None) -> ir.Block:
        """Add the copies to the arrays in the order of the workers, from the `first` element on."""
        code: ir.Block = ()
        for array, (low, span) in self._spans.items():
            reduction, flat = self._arrays[array], dense(array.name, array.type, [span])
            e, worker, part, one = (
                ir.Var("e", I64),
                ir.Var("worker", I64),
                ir.Var("part", array.type),
                ir.Var("one", array.type),
            )
            gather = (
                ir.Assign(one, self._scratch[array].home(worker, e)),
                ir.Assign(part, reduction.combine(part, one)),
            )
            body = (
                ir.Assign(part, reduction.identity),
                ir.For(worker, ZERO, self._others, gather),
                if_changed(
                    reduction, part, (put(element(flat, e), reduction.combine(element(flat, e), part)),)
                ),
            )
            code += (
                ir.Rebind(flat, array, low),
                ir.For(e, first, op("mul", span, op("min", self._others, 1)), body, step),
            )
        return code

"""The array references of a kernel, and the groups of them whose elements fit in one small box."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Set
from collections.abc import Sequence as Seq
from dataclasses import dataclass, field

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, all_of, evaluate, op
from polymagic.ir.polynomial import Poly, congruent
from polymagic.ir.traverse import mentioned, substitute, walk
from polymagic.ir.types import I64
from polymagic.schedule.footprints.space import Space, joined
from polymagic.schedule.tree import Member, Referent
from polymagic.scop import delinearisation
from polymagic.scop.model import Access, Statement

# How far apart references may be and still share a box, and the steps that leave few gaps in one.
_HALO, _DENSE = 16, 4
_TYPICAL = 1024

# An array and its subscripts, as polynomials in the loops' counters.
Element = tuple[ir.Array, tuple[Poly, ...]]


@dataclass(eq=False)
class Reference:
    """All of a statement's accesses with one subscript. It is `regular` if that is proved to be in
    bounds and is linear in the loops' `counters`. `parts` splits a flat subscript into dimensions."""

    space: Space
    statement: Statement
    members: tuple[Member, ...]
    array: ir.Array
    index: tuple[ir.Expr, ...]
    accesses: list[Access]
    regular: bool = False
    subscripts: tuple[Poly, ...] = ()
    parts: tuple[tuple[int, Poly, Poly], ...] = ()

    @property
    def element(self) -> Element:
        return self.array, self.subscripts

    @property
    def referent(self) -> Referent:
        return self.accesses[0].storage, self.index

    @property
    def writes(self) -> bool:
        return any(access.write for access in self.accesses)

    @property
    def overwrites(self) -> bool:
        return all(access.kills for access in self.accesses)

    @property
    def certain(self) -> bool:
        return any(access.certain for access in self.accesses)

    def follows(self, variables: Iterable[ir.Var]) -> bool:
        return not {atom for subscript in self.subscripts for atom in subscript.atoms()}.isdisjoint(variables)

    def _relation(self, depth: int, writes: bool) -> isl.Map:
        relations = (access.relation for access in self.accesses if access.write or not writes)
        instances = self.space.at(self.statement, self.members[:depth])
        return functools.reduce(isl.Map.union, relations).intersect_domain(instances)

    def where(self, writes: bool = False) -> isl.Set:
        """The condition on the loops' counters for which it may happen."""
        return self._relation(len(self.members), writes).domain().params().coalesce()

    def touched(self, depth: int, writes: bool = False) -> isl.Set:
        """The model's elements, within one iteration of the first `depth` loops."""
        return self._relation(depth, writes).range()

    def meets(self, other: Reference, depth: int) -> bool:
        """Whether, within one iteration of the first `depth` loops, one may write what the other touches."""
        return self.array is other.array and any(
            a.writes and not a.touched(depth, True).is_disjoint(b.touched(depth))
            for a, b in ((self, other), (other, self))
        )


def references(
    space: Space,
    statement: Statement,
    body: ir.Block,
    members: Seq[Member],
    counters: Mapping[ir.Var, ir.Expr],
    snapshots: Mapping[Referent, ir.Array],
) -> list[Reference]:
    """The references in a statement's `body`, where some read `snapshots` in place of the source's arrays."""
    nodes = [node for node in walk(body) if isinstance(node, ir.Load | ir.Store)]
    found: dict[tuple[ir.Array, tuple[ir.Expr, ...]], Reference] = {}
    for access in statement.accesses:
        if isinstance(array := snapshots.get((access.storage, access.index), access.storage), ir.Array):
            made = Reference(space, statement, tuple(members), array, access.index, [])
            found.setdefault((array, access.index), made).accesses.append(access)
    varying = {space.counter(member) for member in members}
    for (array, index), reference in found.items():
        own = [node for node in nodes if node.array is array and node.index == index]
        if not own or any(node.checked or getattr(node, "atomic", None) for node in own):
            continue
        if not all(a.exact and a.counters == statement.counters for a in reference.accesses):
            continue
        reference.subscripts = tuple(congruent(substitute(each, counters), 64) for each in index)
        reference.parts = tuple(
            (axis, scale, congruent(substitute(part.expr(), counters), 64))
            for axis, scale, part in _parts(index, set(statement.counters))
        )
        reference.regular = all(_is_linear(part, varying) for _, _, part in reference.parts)
    return list(found.values())


def _parts(index: Seq[ir.Expr], counters: Set[ir.Var]) -> Iterator[tuple[int, Poly, Poly]]:
    for axis, subscript in enumerate(index):
        lengths, (parts,) = delinearisation.recover([congruent(subscript, 64)], counters.__contains__)
        yield from ((axis, *pair) for pair in zip(delinearisation.strides(lengths), parts, strict=True))


def _is_linear(poly: Poly, varying: Set[ir.Var]) -> bool:
    return all(
        not monomial or (len(monomial) == 1 and monomial[0] in varying and factor.constant is not None)
        for monomial, factor in poly.collect(lambda atom: not varying.isdisjoint(mentioned(atom))).items()
    )


@dataclass(frozen=True)
class Dimension:
    """One dimension of a group's box. A step along it adds `scale` to the subscript on `axis`.

    `form` gives a reference's coordinate.
    """

    axis: int
    scale: Poly
    form: tuple[tuple[ir.Var, int], ...]

    def follows(self, var: ir.Var) -> bool:
        return any(var is own for own, _ in self.form)


@dataclass(eq=False)
class Group:
    """References that differ by constants. The cell with coordinates `c` is the element whose subscripts
    are `base` plus those steps, and a reference's coordinates are the dimensions' forms plus its offsets.
    Dimensions are in the order of memory."""

    array: ir.Array
    dimensions: tuple[Dimension, ...]
    base: tuple[Poly, ...]
    references: dict[Reference, tuple[int, ...]] = field(default_factory=dict)

    @property
    def writes(self) -> bool:
        return any(reference.writes for reference in self.references)

    def follows(self, var: ir.Var) -> bool:
        return any(dimension.follows(var) for dimension in self.dimensions)

    def spans(self, sizes: Mapping[ir.Var, int]) -> list[tuple[int, int]]:
        """Each dimension's lowest coordinate, less its form's value at a tile's origin, and its extent."""
        spans = []
        for d, dimension in enumerate(self.dimensions):
            moves = [factor * (sizes.get(var, 1) - 1) for var, factor in dimension.form]
            offsets = [offsets[d] for offsets in self.references.values()]
            low = min(offsets) + sum(min(0, move) for move in moves)
            spans.append((low, max(offsets) + sum(max(0, move) for move in moves) - low + 1))
        return spans

    def subscripts(self, coordinates: Seq[ir.Var]) -> list[Poly]:
        index = list(self.base)
        for dimension, coordinate in zip(self.dimensions, coordinates, strict=True):
            index[dimension.axis] += dimension.scale * Poly.of(coordinate)
        return index

    def _strides(self) -> list[Poly]:
        whole = len(self.base) == len(self.array.shape)
        return [congruent(stride, 64) for stride in (self.array.strides if whole else (ONE,))]

    @functools.cached_property
    def typical_strides(self) -> list[int]:
        """The strides in bytes, for large sizes. A strided array's last subscript counts as contiguous."""
        strides = self._strides()
        strides[-1] = strides[-1] if self.array.layout == "dense" else Poly.of(1)
        exprs = [(dimension.scale * strides[dimension.axis]).expr() for dimension in self.dimensions]
        known = {var: _TYPICAL for var in mentioned(tuple(exprs)) if isinstance(var, ir.Var)}
        return [self.array.type.size * int(evaluate(expr, known) or _TYPICAL) for expr in exprs]

    def alignment(self, width: int, varying: Set[ir.Var]) -> tuple[int, ir.Expr] | None:
        """How far past a multiple of `width` elements those cells are whose last coordinate is one, and the
        test of a launch's arguments that this rests on. None if such cells are not adjacent, or if that
        changes with the `varying` variables."""
        strides, size = self._strides(), self.array.type.size
        *others, last = (dimension.scale * strides[dimension.axis] for dimension in self.dimensions)
        start = sum((b * stride for b, stride in zip(self.base, strides, strict=True)), Poly())
        parts = start.collect(lambda atom: not varying.isdisjoint(mentioned(atom)))
        fixed = parts.pop((), Poly())
        excess = fixed.terms.get((), 0)
        multiples = [poly.expr() for poly in (*others, *parts.values())]
        first = op("add", ir.Address(self.array, I64), ((fixed - excess) * size).expr())
        tests = [op("eq", op("floormod", each, width), 0) for each in multiples]
        if last != Poly.of(1) or any(evaluate(test, {}) == 0 for test in tests):
            return None
        return excess % width, all_of([op("eq", op("floormod", first, width * size), 0), *tests])

    def runs_along(self, var: ir.Var, width: int, varying: Set[ir.Var]) -> ir.Expr | None:
        """The test that the one element of each of `width` iterations, from a multiple of that on, make
        an aligned vector. None if they cannot."""
        *others, last = self.dimensions
        if last.form != ((var, 1),) or any(d.follows(var) for d in others) or self.array.type.kind == "b":
            return None
        aligned, offsets = self.alignment(width, varying), next(iter(self.references.values()))
        return aligned[1] if aligned and (aligned[0] + offsets[-1]) % width == 0 else None

    def cells(
        self, coordinates: Seq[ir.Var], references: Iterable[Reference], writes: bool = False
    ) -> isl.Set:
        """The condition, on these coordinates and the loops' counters, that some reference is there."""

        def of(reference: Reference) -> isl.Set:
            triples = zip(coordinates, self.dimensions, self.references[reference], strict=True)
            equations = (reference.space.between(c, dict(d.form), at, at) for c, d, at in triples)
            return functools.reduce(isl.Set.intersect, equations, reference.where(writes))

        return joined(map(of, references))

    def is_faithful(self, space: Space, varying: Seq[ir.Var]) -> bool:
        """Whether different cells are different elements, as they must be if any is written."""
        coordinates = [space.variable("c") for _ in self.dimensions]
        pairs = joined(
            space.exists(m.touched(len(m.members)).intersect_params(self.cells(coordinates, [m])), varying)
            for m in self.references
        )
        return bool(space.as_map(pairs, coordinates).is_single_valued())


def groups(found: Iterable[Reference], varying: Set[ir.Var]) -> list[Group]:
    """Group regular references. Counters that are not `varying` count as constants."""
    result: list[Group] = []
    for reference in found:
        own, base, offsets = _decomposed(reference, varying)
        for group in result:
            if (group.array, group.dimensions, group.base) == (reference.array, own, base) and any(
                all(abs(a - b) <= (_HALO if d.form else 1) for a, b, d in zip(offsets, its, own, strict=True))
                for its in group.references.values()
            ):
                break
        else:
            result.append(group := Group(reference.array, own, base))
        group.references[reference] = offsets
    return result


def _decomposed(
    reference: Reference, varying: Set[ir.Var]
) -> tuple[tuple[Dimension, ...], tuple[Poly, ...], tuple[int, ...]]:
    found, base, offsets = [], [Poly() for _ in reference.index], []
    for axis, scale, part in reference.parts:
        terms = part.collect(varying.__contains__)
        rest = terms.pop((), Poly())
        constant = rest.terms.get((), 0)
        steps = {var: factor.constant or 0 for (var,), factor in terms.items() if isinstance(var, ir.Var)}
        # Steps of very different lengths, as in `100 * i + k`, are dimensions of their own.
        forms: dict[int, list[tuple[ir.Var, int]]] = {}
        unit = math.inf
        for var, step in sorted(steps.items(), key=lambda item: (abs(item[1]), item[0].serial)):
            unit = unit if step % unit == 0 and abs(step) <= _DENSE * unit else abs(step)
            forms.setdefault(int(unit), []).append((var, step // int(unit)))
        left = constant
        for length in sorted({1, *forms}, reverse=True):
            offsets.append((left + length // 2) // length if length > _DENSE else left // length)
            left -= offsets[-1] * length
            found.append(Dimension(axis, scale * length, tuple(forms.get(length, ()))))
        base[axis] += (rest - constant) * scale
    return tuple(found), tuple(base), tuple(offsets)

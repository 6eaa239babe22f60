"""Gives each access its relation from instances to elements, in dimensions shared by its array."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.polynomial import Poly, exact
from polymagic.scop import delinearisation
from polymagic.scop.affine import Affine, NotAffine
from polymagic.scop.model import IN, SET, Access, Assumption, Scop, Statement, tuple_of

Indices = Sequence[Poly | None]


def relate(scop: Scop) -> None:
    users: dict[ir.Storage, list[tuple[Statement, Access]]] = {}
    for statement in scop.statements:
        for access in statement.accesses:
            users.setdefault(access.storage, []).append((statement, access))
    for storage, pairs in users.items():
        if isinstance(storage, ir.Var):
            for statement, access in pairs:
                access.relation = isl.Map.from_domain(statement.domain)
        elif len(storage.shape) > 1 and all(len(a.subscripts) == len(storage.shape) for _, a in pairs):
            _set_relations(scop, storage, pairs, [a.subscripts for _, a in pairs], declared=True)
            scop.strides[storage] = [exact(stride, []) for stride in storage.strides]
            # Blocks such as `A[i * m + k][j]` have more dimensions than were declared.
            known = all(None not in a.subscripts for _, a in pairs)
            if known and not all(a.exact for _, a in pairs):
                _relate_blocks(scop, storage, pairs)
        else:
            _relate_flat(scop, storage, pairs)


def _relate_blocks(scop: Scop, array: ir.Array, pairs: list[tuple[Statement, Access]]) -> None:
    """Recover the dimensions within each declared one, if all subscripts are then linear."""
    accesses = [access for _, access in pairs]
    indices, strides, rows = [list[Poly]() for _ in pairs], list[Poly](), dict[int, Poly]()
    for d, stride in enumerate(scop.strides[array]):
        subscripts = [subscript for a in accesses if (subscript := a.subscripts[d]) is not None]
        lengths, found = delinearisation.recover(subscripts, lambda atom: not scop.parameters.invariant(atom))
        rows |= dict(enumerate(lengths, len(strides) + 1))
        strides += (stride * each for each in delinearisation.strides(lengths))
        indices = [index + more for index, more in zip(indices, found, strict=True)]
    for access, index in zip(accesses, indices, strict=True):
        if any(_function(Affine(scop.parameters, access.counters, []), each) is None for each in index):
            return
    _set_relations(scop, array, pairs, indices, declared=False)
    scop.strides[array] = strides
    scop.recovered.add(array)
    if any(access.write for access in accesses):
        reason = f"a subscript of {array.title} leaves its block"
        scop.assumptions.append(Assumption(_rows_overlap(scop, accesses, rows), reason))


def _relate_flat(scop: Scop, array: ir.Array, pairs: list[tuple[Statement, Access]]) -> None:
    flat = [_flat_subscript(array, access) for _, access in pairs]
    written = any(access.write for _, access in pairs)
    # Rows of a constant length are affine as they stand, so they are only used if they may hold.
    for constant_rows in (written, False):
        known = [subscript for subscript in flat if subscript is not None]
        lengths, found = delinearisation.recover(
            known, lambda a: not scop.parameters.invariant(a), constant_rows
        )
        rest = iter(found)
        indices = [[None] * (len(lengths) + 1) if subscript is None else next(rest) for subscript in flat]
        _set_relations(scop, array, pairs, indices, declared=len(array.shape) == 1 and not lengths)
        scop.strides[array] = [
            stride * exact(array.strides[-1], []) for stride in delinearisation.strides(lengths)
        ]
        scop.recovered.discard(array)
        if lengths or len(array.shape) > 1:
            scop.recovered.add(array)
        if not written or not lengths:
            return
        violated = _rows_overlap(
            scop, [access for _, access in pairs if access.exact], dict(enumerate(lengths, 1))
        )
        usual = scop.parameters.fixed(scop.parameters.sample(8))
        if not any(length.constant for length in lengths) or violated.is_disjoint(usual) or not constant_rows:
            scop.assumptions.append(Assumption(violated, f"a subscript of {array.title} leaves its row"))
            return


def _flat_subscript(array: ir.Array, access: Access) -> Poly | None:
    if len(access.subscripts) == 1:
        return access.subscripts[0]
    terms = [
        s * exact(stride, [])
        for s, stride in zip(access.subscripts, array.strides, strict=True)
        if s is not None
    ]
    return sum(terms, Poly()) if len(terms) == len(array.shape) else None


def _set_relations(
    scop: Scop,
    array: ir.Array,
    pairs: list[tuple[Statement, Access]],
    indices: Sequence[Indices],
    declared: bool,
) -> None:
    """Set the relation of each access to an array from its subscripts.

    With the `declared` dimensions, a subscript that is not affine stays within its own: it is checked
    against that. With recovered ones it could be anywhere.
    """
    for (statement, access), index in zip(pairs, indices, strict=True):
        affine = Affine(scop.parameters, access.counters, [])
        functions = [_function(affine, subscript) for subscript in index]
        access.exact = all(function is not None for function in functions)
        relation = tuple_of(access.domain, functions if declared or access.exact else [None] * len(index))
        if declared:
            for d in (d for d, function in enumerate(functions) if function is None):
                relation = relation.intersect_range(_within(scop, array, d))
        depth = len(statement.loops)
        relation = relation.project_out(IN, depth, len(access.counters) - depth)
        access.relation = relation.set_tuple_name(IN, statement.name).coalesce()


def _function(affine: Affine, subscript: Poly | None) -> isl.PwAff | None:
    try:
        return None if subscript is None else affine.of_poly(subscript)
    except NotAffine:
        return None


def _within(scop: Scop, array: ir.Array, d: int) -> isl.Set:
    counters = tuple(ir.Var("e", array.shape[0].type) for _ in array.shape)
    affine = Affine(scop.parameters, counters, [])
    # The extent as one opaque number, since no claim is made here that it does not wrap.
    index, extent = affine.of_poly(Poly.of(counters[d])), affine.of_poly(exact(array.shape[d], None))
    return index.nonneg_set().intersect(index.lt_set(extent))


def _rows_overlap(scop: Scop, accesses: Sequence[Access], lengths: Mapping[int, Poly]) -> isl.Set:
    """The parameters for which two different tuples of indices could be one element.

    `lengths` has the row of each dimension that was recovered.
    """
    violated = isl.Set("{ : false }")
    if not accesses:
        return violated
    used = (
        functools.reduce(isl.Set.union, (access.relation.range() for access in accesses))
        .remove_divs()
        .coalesce()
    )
    affine = Affine(scop.parameters, (gap_var := ir.Var("gap", accesses[0].index[0].type),), [])
    gap = affine.of_poly(Poly.of(gap_var))
    for d, length in lengths.items():
        columns = (
            used.project_out(SET, d + 1, used.dim(SET) - d - 1)
            .project_out(SET, 0, d)
            .remove_divs()
            .coalesce()
        )
        gaps = isl.Map.from_domain_and_range(columns, columns).deltas()
        size = affine.of_poly(length)
        violated = violated.union(gaps.intersect(gap.ge_set(size)).intersect(gap.ge_set(size.neg())).params())
    return violated.coalesce()

"""Gives each iteration its own copy of a scalar or scratch array that it writes before it reads."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import Liveness, exposed
from polymagic.ir.operations import dense, evaluate, product
from polymagic.ir.polynomial import Poly
from polymagic.ir.traverse import by_age, mentioned, rename, statements
from polymagic.ir.types import I64
from polymagic.scop.dependences import analyse, carried, drop_carried, maps, within
from polymagic.scop.expansion import can_expand, expand
from polymagic.scop.independence import Inspector
from polymagic.scop.model import IN, Access, Assumption, Loop, Scop, Statement, Unit, items, iterations
from polymagic.scop.reductions import is_crowded, shared_by
from polymagic.scop.speculation import rule_out

_LARGEST_SCRATCH = 4096
_NEVER = "{ : false }"
_ByCounter = dict[ir.Var, set[ir.Storage]]


def find_dependences(
    scop: Scop, code: ir.Block, claimed: Container[ir.SourceLoop | None], inspector: Inspector
) -> None:
    """Work out a SCoP's dependences, and privatise or expand the storage for which that frees a loop.

    `code` is what the nest models. A loop that is `claimed` to be parallel is taken to carry none through
    the arrays that the source has when the loop starts. Whether iterations share any other memory is our
    own choice, of which the user can claim nothing.
    """
    declared, fresh = _declarations(scop, code)
    for storage in dict.fromkeys(access.storage for access in scop.accesses()):
        analyse(scop, storage)
        _drop_overwritten(scop, storage)
    parallel: set[Loop] = set()
    for loop in sorted(scop.domains, key=lambda loop: -loop.depth):
        inside, found = scop.inside(loop), carried(scop, loop)
        totals = [each for each in shared_by(inside, scop.fast_math) if is_crowded(each, inside, loop.depth)]
        obstacles = list(dict.fromkeys(d.storage for d in found if d.storage not in totals))
        conditions = {each: _private_unless(scop, each, loop, loop.source in claimed) for each in obstacles}
        unproved = {each for each in obstacles if conditions[each] is None}
        conditions |= {each: isl.Set(_NEVER) for each in obstacles if each in fresh.get(loop.counter, ())}
        scop.scratch[loop] = {each for each in obstacles if conditions[each] is not None}
        shared = [each for each in obstacles if conditions[each] is None]
        if loop.source not in claimed and (
            ruled_out := rule_out(scop, loop, found, shared, totals, inspector)
        ):
            found = [d for d in found if d.storage not in ruled_out]
            conditions = {each: condition for each, condition in conditions.items() if each not in ruled_out}
        free = loop.source in claimed or all(condition is not None for condition in conditions.values())
        if free and all(d.storage in obstacles for d in found):
            parallel.add(loop)
        for storage, condition in conditions.items():
            if condition is None:
                continue
            if free or (condition.is_empty() and _hides_nothing(scop, storage, loop, parallel)):
                _make_private(scop, storage, loop, zeroed=storage in unproved)
                if not condition.is_empty():
                    reason = f"a loop that sets {storage.title} has no iterations"
                    scop.assumptions.append(Assumption(condition, reason))
            elif condition.is_empty() and can_expand(scop, storage, loop, parallel):
                expand(scop, storage, loop)
    for loop in (loop for loop in scop.domains if loop.source in claimed):
        drop_carried(scop, loop, scop.expanded.union(declared.get(loop.counter, ())))
    for loop in dict.fromkeys(scop.private.values()):
        scop.units += _units(scop, loop)


def _declarations(scop: Scop, code: ir.Block) -> tuple[_ByCounter, _ByCounter]:
    """The arrays that each loop declares, and those of them that last for only one iteration.

    Dataflow cannot tell the latter, since it also follows the elements past the end of a short array.
    """
    if not scop.locals:
        return {}, {}
    liveness = Liveness()
    liveness.before(code, scop.live)
    loops = [stmt for stmt in statements(code) if isinstance(stmt, ir.For)]
    declared: _ByCounter = {
        loop.var: {s.array for s in statements(loop.body) if isinstance(s, ir.Declare)} for loop in loops
    }
    return declared, {
        loop.var: declared[loop.var] - exposed(loop.body) - liveness.after[loop] for loop in loops
    }


def _any(sets: Iterable[isl.Set]) -> isl.Set:
    return functools.reduce(isl.Set.union, (s.params() for s in sets), isl.Set(_NEVER))


def _drop_overwritten(scop: Scop, storage: ir.Storage) -> None:
    """Drop the instances of spare statements whose value nothing sees: of a write-back, all but the last."""
    changed = False
    for statement in list(scop.statements):
        if not (statement.spare and any(a.write and a.storage is storage for a in statement.accesses)):
            continue
        onward = [d for d in scop.dependences if d.source is statement and d.storage is storage]
        needed = statement.domain if storage in scop.live else isl.Set.empty(statement.domain.get_space())
        for d in onward:
            if d.kind == "reuse" and all(
                a.kills for a in d.sink.accesses if a.storage is storage and a.write
            ):
                needed = needed.subtract(d.relation.domain())
        for d in onward:
            needed = needed.union(d.relation.domain()) if d.kind == "flow" else needed
        if not statement.domain.is_subset(needed) and not any(
            not a.write and a.storage is storage for a in statement.accesses
        ):
            changed = True
            statement.domain = needed.coalesce()
            for access in statement.accesses:
                access.relation = access.relation.intersect_domain(statement.domain)
            if needed.is_empty():
                scop.statements.remove(statement)
            for other in by_age({access.storage for access in statement.accesses} - {storage}):
                _reanalyse(scop, other)
    if changed:
        _reanalyse(scop, storage)


def _reanalyse(scop: Scop, storage: ir.Storage) -> None:
    analyse(scop, storage)
    if loop := scop.private.get(storage):
        _confine(scop, storage, loop)


def _confine(scop: Scop, storage: ir.Storage, loop: Loop) -> None:
    confined = (within(d, loop.depth + 1) if d.storage is storage else d for d in scop.dependences)
    scop.dependences = [d for d in confined if d.storage is not storage or not d.relation.is_empty()]


def _is_scratch(scop: Scop, array: ir.Array, loop: Loop) -> bool:
    """Whether an array is small or local enough for each thread to have a copy."""
    if any(declared.array is array for declared in scop.locals):
        return True
    size = evaluate(product(array.shape), {})
    if size is not None:
        return size * array.type.size <= _LARGEST_SCRATCH
    small = len(array.shape) == 1 and array not in scop.unsized
    return small and any(not a.write for s in scop.inside(loop) for a in s.accesses if a.storage is array)


def _leaves_loop(scop: Scop, storage: ir.Storage, loop: Loop) -> bool:
    """Whether a value that the loop writes may be read after it."""
    flows = (d for d in scop.dependences if d.storage is storage and d.kind == "flow")
    return storage in scop.live or any(loop in d.source.loops and loop not in d.sink.loops for d in flows)


def _written(scop: Scop, storage: ir.Storage, loop: Loop, surely: bool) -> isl.Map | None:
    """The elements of some storage that each iteration of a loop writes: `iteration -> element`."""
    parts = [
        access.relation.apply_domain(iterations(s, loop.depth + 1))
        for s in scop.inside(loop)
        for access in s.accesses
        if access.storage is storage and (access.kills if surely else access.write)
    ]
    return functools.reduce(isl.Map.union, parts).coalesce() if parts else None


def _private_unless(scop: Scop, storage: ir.Storage, loop: Loop, claimed: bool) -> isl.Set | None:
    """The parameters for which the storage is not private to the loop, or None if that is the rule."""
    # A claimed loop is spread in any case, so a temporary of any size needs its copies.
    needed = claimed and storage not in scop.live
    if isinstance(storage, ir.Array) and not (needed or _is_scratch(scop, storage, loop)):
        return None
    inside = {s.name for s in scop.inside(loop)}
    leaks = [m.domain() for m in maps(scop.exposed[storage]) if m.get_tuple_name(IN) in inside]
    for d in scop.dependences:
        if d.storage is storage and d.kind == "flow" and loop in d.sink.loops:
            local = within(d, loop.depth + 1).relation if loop in d.source.loops else None
            leaks.append((d.relation if local is None else d.relation.subtract(local)).range())
    if _leaves_loop(scop, storage, loop):
        surely, maybe = (_written(scop, storage, loop, sure) for sure in (True, False))
        if surely is None or maybe is None or storage in scop.recovered:
            return None
        leaks.append(maybe.subtract(surely).domain())
    failing = _any(leaks).coalesce()
    inner = {inner for s in scop.inside(loop) for inner in s.loops[loop.depth + 1 :]}
    empty = _any(scop.domains[each].params().complement() for each in inner if each in scop.domains)
    return failing if failing.is_subset(empty) else None


def _extent(scop: Scop, storage: ir.Storage, loop: Loop) -> list[Statement]:
    """The part of the loop's body from the first use of the storage to the last."""
    body = items(scop.inside(loop), loop.depth + 1)
    using = [k for k, item in enumerate(body) if any(s.touches(storage) for s in item)]
    return [s for item in body[using[0] : using[-1] + 1] for s in item] if using else []


def _hides_nothing(scop: Scop, storage: ir.Storage, loop: Loop, parallel: set[Loop]) -> bool:
    """Whether some storage can be made private to a sequential loop at no loss of inner parallelism.

    In a sequential loop a private scalar helps to find a wavefront, but it ties up the inner loops that it
    lives across. Brief ones are no loss, and a small local array that only they use is as good as scalars.
    """
    inner = [
        [each for each in s.loops[loop.depth + 1 :] if s.lengths[each.depth] > ir.BRIEF]
        for s in _extent(scop, storage, loop)
    ]
    if isinstance(storage, ir.Array):
        is_local = any(declared.array is storage for declared in scop.locals)
        return is_local and not mentioned(storage.shape) and not any(inner)
    return all(len(each) <= min(1, loop.depth) and parallel.isdisjoint(each) for each in inner)


def _make_private(scop: Scop, storage: ir.Storage, loop: Loop, zeroed: bool) -> None:
    """Give each iteration of a loop its own copy of some storage.

    A copy is `zeroed` if only the guard keeps a read from coming first: LLVM may then load it early.
    """
    inside = scop.inside(loop)
    copy: ir.Storage
    if isinstance(storage, ir.Var):
        copy = ir.Var(storage.name, storage.type)
    else:
        copy = dense(storage.name, storage.type, storage.shape, storage.wraps)
        scop.strides[copy] = scop.strides[storage]
        scop.recovered |= {copy} if storage in scop.recovered else set()
        scop.locals.append(ir.Declare(copy, inside[0].span, zeroed))
    written = _written(scop, storage, loop, surely=True) if _leaves_loop(scop, storage, loop) else None
    for statement in inside:
        if statement.touches(storage):
            statement.body = rename(statement.body, {storage: copy})
            statement.reductions.pop(storage, None)
            statement.accesses = [_moved(a, copy) if a.storage is storage else a for a in statement.accesses]
    if written is not None:
        position = scop.statements.index(inside[-1]) + 1
        scop.statements.insert(position, _write_back(scop, inside[-1], loop, storage, copy, written))
    scop.private[copy] = loop
    scop.replace_scratch(storage, copy)
    _reanalyse(scop, copy)
    analyse(scop, storage)
    _drop_overwritten(scop, storage)


def _moved(access: Access, storage: ir.Storage) -> Access:
    moved = Access(
        storage, access.write, access.certain, access.span, access.domain, access.counters, access.index
    )
    moved.relation, moved.exact, moved.subscripts = access.relation, access.exact, access.subscripts
    return moved


def _write_back(
    scop: Scop, last: Statement, loop: Loop, storage: ir.Storage, copy: ir.Storage, written: isl.Map
) -> Statement:
    """A statement for the end of the loop's body, which copies out what that iteration wrote."""
    name, depth = scop.statement_name(), loop.depth + 1
    body: ir.Stmt
    if isinstance(storage, ir.Var) and isinstance(copy, ir.Var):
        index: tuple[ir.Var, ...] = ()
        body = ir.Assign(storage, copy)
    else:
        assert isinstance(storage, ir.Array) and isinstance(copy, ir.Array)
        index = tuple(ir.Var("e", I64) for _ in storage.shape)
        body = ir.Store(storage, index, ir.Load(copy, index, checked=False), checked=False)
    loops = (*last.loops[:depth], *(Loop(counter, depth + d) for d, counter in enumerate(index)))
    points = written.wrap().flatten()
    statement = Statement(name, loops, points.set_tuple_name(name), (body,), [], last.span, spare=True)
    for target, write in ((copy, False), (storage, True)):
        access = Access(
            target, write, True, last.span, points, statement.counters, index, tuple(map(Poly.of, index))
        )
        access.relation = iterations(statement, len(loops)).project_out(isl.dim_type.out, 0, depth)
        statement.accesses.append(access)
    return statement


def _units(scop: Scop, loop: Loop) -> list[Unit]:
    merged: list[set[Statement]] = []
    for storage in (storage for storage, owner in scop.private.items() if owner is loop):
        members = set(_extent(scop, storage, loop))
        members = members.union(*(other for other in merged if not other.isdisjoint(members)))
        merged = [other for other in merged if other.isdisjoint(members)] + [members]
    return [Unit(loop, tuple(s for s in scop.statements if s in members)) for members in merged if members]

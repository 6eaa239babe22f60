"""Finds a pair of iterations that shows a dependence, and tells of it in the user's terms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import islpy as isl

from polymagic.errors import Iteration, Violation
from polymagic.ir import nodes as ir
from polymagic.ir.operations import evaluate
from polymagic.ir.text import text
from polymagic.ir.traverse import mentioned, statements
from polymagic.ir.types import Number
from polymagic.scop import ranges
from polymagic.scop.budget import GaveUp, budget
from polymagic.scop.model import PARAM, Access, Dependence, Loop, Scop, Statement, first_point, loop_names
from polymagic.scop.reductions import shared_by

_BUDGET = 200_000
# Sizes of all kinds, since one too small may leave no pair, and equal ones may hide it.
_SIZES = (8, 0), (8, 1), (2, 0), (40, 0), (64, 3), (1, 0), (0, 0), (1024, -1)
Sizes = Mapping[ir.Expr, int]


def obstacles(scop: Scop, loop: Loop, carried: Sequence[Dependence]) -> list[Dependence]:
    """The dependences that keep a loop in order, the most telling first.

    Those through storage that each iteration would have to itself, but for the others, are left out.
    """
    totals, scratch = shared_by(scop.inside(loop), fast_math=True), scop.scratch.get(loop, ())
    return sorted(
        [d for d in carried if d.storage not in scratch] or carried,
        key=lambda d: (
            d.storage in totals,
            d.storage.is_coined,
            d.kind != "flow",
            isinstance(d.storage, ir.Array),
        ),
    )


def sample_sizes(scop: Scop, dependence: Dependence) -> Iterator[dict[ir.Expr, int]]:
    """Familiar sizes, and then isl's own, which suit a long distance or an offset that must be small."""
    parameters = scop.parameters
    yield from (parameters.sample(size, spread) for size, spread in _SIZES)
    point = dependence.relation.params().intersect(parameters.context()).sample_point()
    if not point.is_void():
        places = point.get_space().get_var_dict()
        yield parameters.sample(8) | {
            monomial[0]: int(point.get_coordinate_val(*places[name]).to_python())
            for monomial, name in parameters.names.items()
            if len(monomial) == 1
        }


def deciding(scop: Scop, dependence: Dependence, values: Sizes) -> dict[str, int]:
    """Those of some sizes that a dependence depends on, by name."""
    used = dependence.relation.drop_unused_params().get_var_names(PARAM)
    atoms = {atom for monomial, name in scop.parameters.names.items() if name in used for atom in monomial}
    return {text(atom): value for atom, value in values.items() if atom in atoms}


def counter_value(loop: Loop, point: Mapping[ir.Var, int], values: Mapping[ir.Expr, int]) -> int:
    """The value of the source's counter at a point of the model."""
    known: dict[ir.Var, Number] = {}
    for atom, value in values.items():
        if len(variables := mentioned(atom)) == 1 and isinstance(var := variables.pop(), ir.Var):
            known[var] = value
    shown = evaluate(loop.shown, known | dict(point)) if loop.shown is not None else None
    return point[loop.counter] if shown is None else int(shown)


def pair_of(dependence: Dependence, pair: Sequence[int], values: Sizes, sizes: dict[str, int]) -> Violation:
    """Two iterations of a dependence as plain data. `pair` has the coordinates of one and then the other."""

    def iteration(statement: Statement, point: Sequence[int]) -> Iteration:
        place = dict(zip(statement.counters, point, strict=True))
        loops = zip(loop_names(statement), statement.loops, strict=True)
        counters = {name: counter_value(loop, place, values) for name, loop in loops if loop.source}
        return Iteration(
            statement.name, statement.span.line if statement.span else None, tuple(point), counters
        )

    split = len(dependence.source.loops)
    ends = iteration(dependence.source, pair[:split]), iteration(dependence.sink, pair[split:])
    return Violation(dependence.storage.name, *ends, sizes)


def why_sequential(
    scop: Scop, loop: Loop, found: Sequence[Dependence], known: Mapping[ir.Var, Number] | None = None
) -> tuple[str, Violation | None]:
    """Tell of the first of some dependences that a call has, whose variables are `known`, and give that pair.

    If it has none, the example says at which sizes there is one.
    """
    values = {atom: evaluate(atom, known) for atom in scop.parameters.atoms} if known else {}
    given = {atom: int(value) for atom, value in values.items() if value is not None}
    is_alone = len({d.storage.title for d in found}) == 1

    def example(dependence: Dependence, sizes: Sizes) -> tuple[str, Violation] | None:
        pairs = dependence.relation.intersect_params(scop.parameters.fixed(sizes))
        if pairs.is_empty():
            return None
        pair, named = first_point(pairs.wrap().flatten()), {text(atom): n for atom, n in sizes.items()}
        return _example(scop, loop, dependence, pair, sizes, is_alone), pair_of(
            dependence, pair, sizes, named
        )

    try:
        with budget(_BUDGET, "finding an example", scop.price):
            for dependence in found:
                others = [{}] if len(given) == len(scop.parameters.atoms) else sample_sizes(scop, dependence)
                if told := next(filter(None, (example(dependence, each | given) for each in others)), None):
                    return told
            for sizes in sample_sizes(scop, found[0]):
                if told := example(found[0], sizes):
                    names = ", ".join(f"{name} = {n}" for name, n in deciding(scop, found[0], sizes).items())
                    though = f"its code serves all sizes, and though these have no conflict, with {names}"
                    return f"{though} {told[0]}", told[1]
    except GaveUp:
        pass
    lines = _lines([a for a in found[0].sink.accesses if a.storage is found[0].storage])
    what = "an element" if isinstance(found[0].storage, ir.Array) else "a value"
    return f"an iteration may touch {what} of {found[0].storage.title} that another writes{lines}", None


def _lines(accesses: Sequence[Access]) -> str:
    lines = " and ".join(dict.fromkeys(str(a.span.line) for a in accesses if a.span))
    return f" (line{'s' if 'and' in lines else ''} {lines})" if lines else ""


def _updates(body: ir.Block, var: ir.Var) -> bool:
    """Whether some code reads a variable to update it, as with a running total, a count or a best so far."""
    tests = [s.cond for s in statements(body) if isinstance(s, ir.If)]
    values = [s.value for s in statements(body) if isinstance(s, ir.Assign) and s.var is var]
    return var in mentioned((*tests, *values))


def _at(statement: Statement, point: list[int], access: Access, context: isl.Set) -> isl.Set:
    """The elements that one instance touches."""
    instance = isl.Set(f"{{ {statement.name}{point} }}").intersect_params(context)
    return instance.apply(access.relation)


def _example(
    scop: Scop, loop: Loop, dependence: Dependence, pair: list[int], values: Sizes, is_alone: bool
) -> str:
    source, sink, storage = dependence.source, dependence.sink, dependence.storage
    points = pair[: len(source.loops)], pair[len(source.loops) :]
    context = scop.parameters.fixed(values)
    first, second = next(
        (a, b)
        for a in source.accesses
        for b in sink.accesses
        if a.storage is storage and b.storage is storage
        if (a.write and not b.write if dependence.kind == "flow" else b.write)
        if not _at(source, points[0], a, context).is_disjoint(_at(sink, points[1], b, context))
    )
    places = [
        dict(zip(s.counters, point, strict=True)) for s, point in zip((source, sink), points, strict=True)
    ]
    prefix = "" if loop.counter.is_coined else f"{loop.counter.name}="
    earlier, later = (f"{prefix}{counter_value(loop, place, values)}" for place in places)
    element, hint = storage.title, ""
    if remedy := getattr(storage.name, "remedy", ""):
        hint = f"; {remedy}" if is_alone else ""
    elif not (first.exact and second.exact):
        element, hint = f"an element of {element}", "; a subscript is not linear, so it could be any"
    elif (
        isinstance(storage, ir.Array)
        and second.counters == sink.counters
        and storage not in scop.expanded
        and not (storage.is_coined or isinstance(storage.name, ir.Coined))
    ):
        indices = (
            ranges.value_at(s, places[1], scop.parameters, values) for s in second.subscripts if s is not None
        )
        element = storage.name + "".join(f"[{index}]" for index in indices)
    elif dependence.kind == "flow" and isinstance(storage, ir.Var) and not _updates(source.body, storage):
        hint = (
            ""
            if first.certain or not is_alone
            else f"; if each iteration set {element} before reading it, each could have its own"
        )
    did, does = _verb(first), _verb(second)
    return (
        f"iteration {later} {does} {element}, which iteration {earlier} {did}{_lines([second, first])}{hint}"
    )


def _verb(access: Access) -> str:
    verb = "write" if access.write else "read"
    return f"{verb}s" if access.exact and access.certain else f"may {verb}"

"""Numbers whose type depends on the path taken, such as `min(u8, 200)` or a sum that starts from `0`.

An operation is applied to each type that such a number may have, and the results are merged. Most operations
give for every type what they give for the main one, as `t + A[i]` does. Then nothing reads the other types
or their flags, and they are dropped as dead code, which leaves the loops as plain as if there were one type.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import nearest, promoted
from polymagic.frontends.python.operators import compare
from polymagic.frontends.python.values import PY_INT, Dtype, Mixed, Number, Scalar, two_types
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, all_of, any_of, const, op, select, usually
from polymagic.ir.traverse import may_fail, must_be_evaluated, substitute, walk

_MOST_TYPES, _MOST_CASES = 6, 64
# In nodes of the IR. A larger operand is computed once, and not for each type.
_LARGEST_REPEATED, _LARGEST_COMPARED = 60, 2000

Function = Callable[..., Number]
# What is known of some flags.
Case = Mapping[ir.Expr, bool]


def main_type(dtypes: Iterable[Dtype]) -> Dtype:
    """Choose the main type of a mixed number.

    NumPy's types come first, since Python's give way to them, and of those the widest.
    """
    if len(dtypes := list(dict.fromkeys(dtypes))) > _MOST_TYPES:
        raise two_types("this", dtypes)
    return max(
        dtypes, key=lambda d: (bool(d.level) and not d.weak, d.level, d.type.bits, not d.weak, d.type.kind)
    )


def types_of(x: Number) -> list[Dtype]:
    return [x.dtype] if isinstance(x, Scalar) else [x.main.dtype, *(own.dtype for _, own in x.others)]


def arm(x: Number, dtype: Dtype) -> tuple[ir.Expr, Scalar | None]:
    """Whether a number has this type, and its value if so."""
    if isinstance(x, Scalar):
        return (TRUE, x) if x.dtype == dtype else (FALSE, None)
    if x.main.dtype == dtype:
        return op("not", any_of(flag for flag, _ in x.others)), x.main
    return next(((flag, own) for flag, own in x.others if own.dtype == dtype), (FALSE, None))


def held_in(x: Number, dtype: Dtype) -> Scalar:
    """A number's value in the given type, as the main value of a mixed number would hold it."""
    if isinstance(x, Scalar):
        return nearest(x, dtype)
    if x.main.dtype == dtype:
        return x.main
    result = nearest(x.main, dtype)
    for flag, own in x.others:
        result = _select(flag, nearest(own, dtype), result)
    return result


def _select(cond: ir.Expr, x: Scalar, y: Scalar) -> Scalar:
    parts = tuple(
        p if p == q and isinstance(p, ir.Const) else select(cond, p, q)
        for p, q in zip(x.parts, y.parts, strict=True)
    )
    return Scalar(parts, x.dtype, x.nonnegative and y.nonnegative)


def _only_if(flag: ir.Expr, x: Scalar) -> Scalar:
    """Guard a value so that it raises nothing unless the flag is set."""
    return (
        replace(x, parts=tuple(select(flag, p, const(0, p.type)) for p in x.parts))
        if may_fail(x.parts)
        else x
    )


def _mixed(main: Scalar, others: Iterable[tuple[ir.Expr, Scalar]]) -> Number:
    """Build a mixed number, merging the other values that have the same type."""
    merged: dict[Dtype, tuple[ir.Expr, Scalar]] = {}
    for flag, own in (pair for pair in others if pair[0] != FALSE):
        if earlier := merged.get(own.dtype):
            flag, own = any_of([earlier[0], flag]), _select(flag, own, earlier[1])
        merged[own.dtype] = flag, own
    for flag, own in merged.values():
        if flag == TRUE:
            return own
    return Mixed(main, tuple(merged.values())) if merged else main


def choose(b: Builder, cond: ir.Expr, x: Number, y: Number) -> Number:
    """`x if cond else y`, of which only the chosen one is evaluated."""
    if isinstance(cond, ir.Const):
        return x if cond.value else y
    if isinstance(x, Scalar) and isinstance(y, Scalar) and x.dtype == y.dtype:
        cond = b.saved(cond) if x.dtype.is_complex else cond
        parts = tuple(select(cond, p, q) for p, q in zip(x.parts, y.parts, strict=True))
        return Scalar(parts, x.dtype, x.nonnegative and y.nonnegative)
    if found := _running_extreme(b, cond, x, y):
        return found
    dtypes, cond = dict.fromkeys([*types_of(x), *types_of(y)]), b.saved(cond)
    main, others = main_type(dtypes), []
    for dtype in (dtype for dtype in dtypes if dtype != main):
        (first, p), (second, q) = arm(x, dtype), arm(y, dtype)
        flag = first if first == second else select(cond, first, second)
        own = _select(cond, p, q) if p and q else p or q
        assert own
        others.append((flag, _only_if(flag, own)))
    return _mixed(_select(cond, held_in(x, main), held_in(y, main)), others)


def _running_extreme(b: Builder, cond: ir.Expr, x: Number, y: Number) -> Number | None:
    """Translate a choice between a best value so far and a candidate that compares the two, if this is one.

    The best value keeps another type only while no candidate beats its value of that type. Written so,
    neither the main value nor a flag reads the other, and in a loop each is a reduction.
    """
    best, candidate = (x, y) if isinstance(x, Mixed) else (y, x)
    if not (isinstance(best, Mixed) and isinstance(candidate, Scalar) and candidate.dtype == best.main.dtype):
        return None
    if any(map(must_be_evaluated, walk(cond))) or any(each.is_complex for each in types_of(best)):
        return None
    for name, best_is_first in itertools.product(("lt", "le"), (True, False)):

        def test(b: Builder, own: Scalar, name: str = name, in_order: bool = best_is_first) -> Scalar:
            return compare(b, name, *(own, candidate)[:: 1 if in_order else -1])

        with b.apart() as code:
            matches = truth_of(b, apply(b, test, best)) == cond
            main, *tests = (test(b, own).expr for own in (best.main, *(own for _, own in best.others)))
        if matches and not code:
            stays = tests if best is x else [op("not", each) for each in tests]
            others = [
                (op("and", flag, each), own) for (flag, own), each in zip(best.others, stays, strict=True)
            ]
            is_ordered = best.main.dtype.level == 1 and all(_keeps_order(own) for _, own in best.others)
            sides = (best.main, candidate) if best is x else (candidate, best.main)
            return Mixed(_select(main if is_ordered else cond, *sides), tuple(others))
    return None


def _keeps_order(x: Scalar) -> bool:
    """Whether a number's nearest integer can stand for it, in a minimum or a maximum with integers."""
    return x.dtype.level < 2 or (
        x.constant is not None and (math.isinf(x.constant) or abs(x.constant) < 2**53)
    )


def truth_of(b: Builder, x: Number) -> ir.Expr:
    found = apply(b, lambda b, own: Scalar((own.truth,), Dtype(TRUE.type)), x)
    assert isinstance(found, Scalar)
    return found.expr


def _cases(x: Number) -> Iterator[tuple[Case, Scalar]]:
    """Yield each type that a number can have, as its flags and its value, with the main type first."""
    others = x.others if isinstance(x, Mixed) else ()
    none = dict.fromkeys((flag for flag, _ in others), False)
    yield none, x.main if isinstance(x, Mixed) else x
    yield from ((none | {flag: True}, own) for flag, own in others)


def _combinations(operands: Sequence[Number]) -> Iterator[tuple[ir.Expr, tuple[Scalar, ...]]]:
    """Each way in which the operands can have their types, and the test for it."""
    if math.prod(len(types_of(x)) for x in operands) > _MOST_CASES:
        raise two_types("an operand", max(map(types_of, operands), key=len))
    for choice in itertools.product(*map(_cases, operands)):
        known = {flag: value for case, _ in choice for flag, value in case.items()}
        if all(known[flag] == value for case, _ in choice for flag, value in case.items()):
            tests = (
                [f for f, value in case.items() if value] or [op("not", f) for f in case]
                for case, _ in choice
            )
            yield all_of(dict.fromkeys(itertools.chain(*tests))), tuple(own for _, own in choice)


@dataclass(frozen=True)
class _Trial:
    """The code that an operation would emit, and its result."""

    code: ir.Block
    result: Scalar

    @staticmethod
    def of(b: Builder, function: Function, operands: Sequence[Scalar]) -> _Trial:
        with b.apart() as code:
            result = function(b, *operands)
        assert isinstance(result, Scalar)
        return _Trial(tuple(code), result)

    @functools.cached_property
    def meaning(self) -> tuple[list[ir.Expr], Scalar] | None:
        """All that can raise and the result, with no temporaries; None if it has loops or is too large."""
        values, raising = dict[ir.Var, ir.Expr](), []
        for stmt in self.code:
            if not isinstance(stmt, ir.Assign | ir.Check):
                return None
            expr = substitute(stmt.value if isinstance(stmt, ir.Assign) else stmt.cond, values)
            if _size(expr) > _LARGEST_COMPARED:
                return None
            if isinstance(stmt, ir.Assign):
                values[stmt.var] = expr
            if isinstance(stmt, ir.Check) or any(map(must_be_evaluated, walk(expr))):
                raising.append(expr)
        return raising, replace(self.result, parts=substitute(self.result.parts, values))

    def stands_for(self, own: _Trial) -> bool:
        """Whether this trial raises as another does, and gives its result as nearly as the type can."""
        if not (self.meaning and own.meaning):
            return False
        (raising, result), (own_raising, own_result) = self.meaning, own.meaning
        return raising == own_raising and result.parts == nearest(own_result, result.dtype).parts

    def under(self, b: Builder, cond: ir.Expr) -> Scalar:
        """Emit the code to run only on a condition."""
        if not self.code:
            return self.result
        parts = tuple(ir.Var("t", part.type) for part in self.result.parts)
        b.code += [ir.Assign(var, const(0, var.type)) for var in parts]
        b.code.append(ir.If(cond, (*self.code, *map(ir.Assign, parts, self.result.parts))))
        b.steady.update(parts)
        return replace(self.result, parts=parts)


def _size(code: ir.Expr | tuple[ir.Expr, ...]) -> int:
    return sum(1 for _ in itertools.islice(walk(code), _LARGEST_COMPARED + 1))


def apply(b: Builder, function: Function, *operands: Number) -> Number:
    """Apply a function of scalars to numbers that may be mixed."""
    if all(isinstance(x, Scalar) for x in operands):
        return function(b, *operands)
    try:
        return _applied(b, function, operands)
    except Refusal as refused:
        mixed = two_types("an operand", types_of(next(x for x in operands if isinstance(x, Mixed))))
        raise Refusal(f"{refused.cause}; {mixed.cause}", f"{refused.hint} {mixed.hint}".strip()) from None


def _applied(b: Builder, function: Function, operands: Sequence[Number], is_small: bool = False) -> Number:
    (_, mains), *rest = _combinations(operands)
    whole = _Trial.of(b, function, mains)
    trials = [(cond, scalars, _Trial.of(b, function, scalars)) for cond, scalars in rest]
    dtype = main_type([whole.result.dtype, *(own.result.dtype for _, _, own in trials)])

    def is_covered(
        scalars: Sequence[Scalar], own: _Trial, convert: Callable[[Scalar, Dtype], Scalar]
    ) -> bool:
        """Whether the code for the main types does this case too, on the main values."""

        def converted(b: Builder, *given: Scalar) -> Number:
            return function(b, *(convert(x, main.dtype) for x, main in zip(given, mains, strict=True)))

        try:
            other = _Trial.of(b, converted, scalars)
        except Refusal:
            return False
        return other.result.dtype == whole.result.dtype == dtype and other.stands_for(own)

    covered, apart = list[tuple[ir.Expr, Scalar]](), list[tuple[ir.Expr, _Trial]]()
    for cond, scalars, own in trials:
        if is_covered(scalars, own, nearest):
            assert own.meaning
            covered += [(cond, _only_if(cond, own.meaning[1]))] if own.result.dtype != dtype else []
        elif own.result.dtype == dtype and is_covered(scalars, own, functools.partial(_checked, b)):
            apart.append((all_of([op("not", _fit(b, scalars, mains)), cond]), own))
        else:
            apart.append((cond, own))
    if not is_small and (apart or covered) and any(_size(parts_of(x)) > _LARGEST_REPEATED for x in operands):
        return _applied(b, function, [b.kept(x) for x in operands], is_small=True)
    if apart:
        main = whole.under(b, op("not", any_of(cond for cond, _ in apart)))
    else:
        b.code += whole.code
        main = whole.result
    main = replace(main, nonnegative=main.nonnegative and all(own.result.nonnegative for _, _, own in trials))
    result = _mixed(main, covered)
    for cond, own in apart:
        result = choose(b, cond, own.under(b, cond), result)
    return result


def parts_of(x: Number) -> tuple[ir.Expr, ...]:
    if isinstance(x, Scalar):
        return x.parts
    return (*x.main.parts, *(part for flag, own in x.others for part in (flag, *own.parts)))


def _checked(b: Builder, x: Scalar, dtype: Dtype) -> Scalar:
    """Convert a number as `nearest` does, but check that a Python integer fits."""
    return promoted(b, x, dtype) if x.dtype == PY_INT and dtype.level == 1 else nearest(x, dtype)


def _fit(b: Builder, scalars: Sequence[Scalar], mains: Sequence[Scalar]) -> ir.Expr:
    """Whether the Python integers among some operands fit the main types. The start of a sum usually does."""
    tests = [
        usually(test, f"a Python integer does not fit {main.dtype}")
        for x, main in zip(scalars, mains, strict=True)
        if x.dtype == PY_INT and main.dtype.level == 1 and not main.dtype.type.holds(x.dtype.type)
        for test in (
            op("le", main.dtype.type.lowest, x.expr),
            op("le", x.expr, min(main.dtype.type.highest, x.dtype.type.highest)),
        )
    ]
    return all_of(tests)

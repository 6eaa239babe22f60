"""The native test that a nest's model holds for these arguments, and the account of why it did not."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import (
    CHECKED,
    FALSE,
    TRUE,
    ZERO,
    all_of,
    any_of,
    balanced,
    can_allocate,
    cast,
    const,
    extents,
    fold,
    op,
    out_of_bounds,
    overlap,
    product,
    select,
)
from polymagic.ir.text import text
from polymagic.ir.traverse import by_age, contains, may_divide_by_zero, may_fail, operands, walk
from polymagic.ir.types import F64, I64
from polymagic.scop import ranges
from polymagic.scop.model import PARAM, Access, Range, Scop, first_point
from polymagic.scop.native import LARGEST_PARAMETER

MayOverlap = Callable[[ir.Array, ir.Array], bool]


@dataclass(frozen=True)
class Test:
    """One test of a guard, and the reason to give if it fails.

    If it `implicates` the bounds, the parameters are trustworthy when it fails, and an access may be
    certain to be out of bounds. `then` runs once it has passed.
    """

    fails: ir.Expr
    reason: str
    implicates: bool = False
    then: ir.Block = ()


class Guard:
    """The code that tests a SCoP's assumptions at run time, and the explanation of its failures.

    `code` sets the hoisted parameters, and leaves in `failed` the number of the first of the `tests` that
    fails, or 0. `arrays` are all that the nest uses from outside, and `written` those it writes.
    """

    def __init__(
        self, scop: Scop, line: int, arrays: set[ir.Array], written: set[ir.Array], may_overlap: MayOverlap
    ) -> None:
        self._scop, self._parameters, self._line = scop, scop.parameters, line
        fits = _distinct(claim for access in scop.guarded for claim in access.fits)
        bounds = _distinct(claim for access in scop.guarded if access.certain for claim in access.bounds)
        reasons = {premise.reason: premise.violated for premise in scop.premises}
        for premise in scop.premises:
            reasons[premise.reason] = reasons[premise.reason].union(premise.violated).coalesce()
        later = [
            *(Test(self._meets(violated), reason) for reason, violated in reasons.items()),
            Test(self._any_fails(_distinct(scop.control)), "a counter or a bound would wrap around", True),
            Test(self._any_fails(fits), "a subscript would wrap around", True),
            Test(self._any_fails(bounds), "a subscript may be out of bounds", True),
            *(Test(self._meets(a.violated), a.reason) for a in scop.assumptions),
            *(
                Test(op("not", can_allocate(d.array)), f"{d.array.title} has no valid size")
                for d in scop.locals
            ),
        ]
        hoisted = {
            atom: var
            for atom, var in self._parameters.atoms.items()
            if isinstance(var, ir.Var) and var != atom
        }
        hoists = [
            Test(FALSE, "", then=(ir.Assign(v, select(succeeds(atom), atom, 0)),))
            for atom, v in hoisted.items()
        ]
        # One that would fail is left at zero, which matters only where the source would evaluate it too.
        failures = [
            Test(
                all_of([op("not", succeeds(atom)), self._reached(atom)]),
                f"`{text(atom)}` cannot be evaluated ahead",
            )
            for atom in hoisted
        ]
        aliases = list(overlaps(arrays, written, may_overlap))
        # A value that is loaded ahead is only to be trusted if nothing can overwrite it.
        loads = any(isinstance(node, ir.Load) for node in walk(tuple(hoisted)))
        others = [*hoists, *self._limits(), *failures, *later]
        tests = aliases + others if loads else others + aliases
        for each in scop.inspections:
            tests += [Test(FALSE, "", then=each.code), Test(op("not", each.holds), each.reason)]
        self.tests = [test for test in tests if test.then or test.fails != FALSE]

        self.failed, end = ir.Var("failed", I64), ir.Label("tested")
        steps: list[ir.Stmt] = []
        for number, test in enumerate(self.tests, 1):
            if test.fails != FALSE:
                steps.append(ir.If(test.fails, (ir.Assign(self.failed, const(number)), ir.Leave(end))))
            steps += test.then
        self.code: ir.Block = (
            *(ir.Assign(v, ZERO) for v in (self.failed, *hoisted.values())),
            ir.Scope(end, tuple(steps)),
        )
        self._atoms = list(self._parameters.atoms)
        self.evidence = (self.failed, *self._parameters.atoms.values())
        self._explain = functools.lru_cache(maxsize=64)(self._account)

    def _meets(self, violated: isl.Set) -> ir.Expr:
        context = self._parameters.context()
        pieces = [p.to_set() for p in violated.get_basic_sets() if not context.is_disjoint(p.to_set())]
        if not pieces:
            return FALSE
        return self._parameters.native().holds(
            functools.reduce(isl.Set.union, pieces).coalesce().gist(context)
        )

    def _reached(self, atom: ir.Expr) -> ir.Expr:
        uses = self._scop.uses.get(atom, [])
        known = [use for use in uses if set(use.get_var_names(PARAM)) <= set(self._parameters.names.values())]
        return (
            self._meets(functools.reduce(isl.Set.union, uses)) if uses and len(known) == len(uses) else TRUE
        )

    def _any_fails(self, claims: Sequence[Range]) -> ir.Expr:
        violated, tests = isl.Set("{ : false }"), []
        for claim in claims:
            if ranges.is_affine(claim, self._parameters):
                violated = violated.union(ranges.violations(claim, self._parameters).params())
            else:
                tests.append(ranges.may_fail(claim, self._parameters))
        return balanced(any_of, [self._meets(violated), *dict.fromkeys(tests)])

    def _limits(self) -> Iterator[Test]:
        for monomial in self._parameters.unbounded():
            size = op("abs", fold("mul", [cast(self._parameters.atoms[atom], F64) for atom in monomial]))
            reason = f"`{text(product(monomial))}` is beyond 2**{LARGEST_PARAMETER.bit_length() - 1}"
            yield Test(op("lt", LARGEST_PARAMETER, size), reason, not may_fail(tuple(self._parameters.atoms)))

    @property
    def legend(self) -> tuple[str, ...]:
        """Describe the evidence. That of one guard can be explained by another with the same legend."""
        return (*map(text, self._atoms), *(test.reason for test in self.tests))

    def explain(self, evidence: Sequence[int]) -> str:
        """Say why the original order must run, or raise IndexError if that order is sure to."""
        return self._explain(tuple(evidence))

    def _account(self, evidence: tuple[int, ...]) -> str:
        test, values = self.tests[evidence[0] - 1], dict(zip(self._atoms, evidence[1:], strict=True))
        if test.implicates and self._is_faithful(values):
            for access in self._scop.guarded:
                if access.certain:
                    self._raise_if_outside(access, values)
        return f"the loops at line {self._line} ran in their original order, because {test.reason}"

    def _is_faithful(self, values: Mapping[ir.Expr, int]) -> bool:
        """Whether the model's instances are sure to run, unless a subscript stops them first."""
        scop, point = self._scop, self._parameters.fixed(values)
        claims = (claim for claim in scop.control if claim.counters or not claim.final)
        return (
            not any(contains(statement.body, ir.Check) for statement in scop.statements)
            and all(premise.violated.is_disjoint(point) for premise in scop.premises)
            and all(self._violations(claim, values).is_empty() for claim in claims)
        )

    def _violations(self, claim: Range, values: Mapping[ir.Expr, int]) -> isl.Set:
        return ranges.violations(claim, self._parameters, values)

    def _raise_if_outside(self, access: Access, values: Mapping[ir.Expr, int]) -> None:
        axes = [axis for axis, subscript in enumerate(access.subscripts) if subscript is not None]
        for axis, claim in zip(axes, access.bounds, strict=True):
            outside = self._violations(claim, values)
            for fit in access.fits:
                outside = outside.subtract(self._violations(fit, values))
            if not outside.is_empty():
                point = dict(zip(claim.counters, first_point(outside), strict=True))
                index, last = (
                    ranges.value_at(p, point, self._parameters, values) for p in (claim.value, claim.high)
                )
                assert isinstance(access.storage, ir.Array)
                line = access.span.line if access.span else self._line
                raise out_of_bounds(access.storage, len(access.subscripts), axis, index, last + 1, line)


def _distinct(claims: Iterable[Range]) -> list[Range]:
    return list({(id(c.domain), c.value, c.low, c.high): c for c in claims}.values())


def succeeds(expr: ir.Expr) -> ir.Expr:
    """A test that evaluating an expression would raise no error."""
    if not may_fail(expr):
        return TRUE
    if isinstance(expr, ir.Op) and expr.name == "select":
        cond, then, orelse = expr.args
        return all_of([succeeds(cond), select(cond, succeeds(then), succeeds(orelse))])
    tests = [succeeds(operand) for operand in operands(expr)]
    if isinstance(expr, ir.Load):
        for index, extent in zip(expr.index, extents(expr.array, expr.index), strict=True):
            tests += [op("le", 0, index), op("lt", index, extent)]
    elif isinstance(expr, ir.Op) and may_divide_by_zero(expr):
        tests.append(op("ne", expr.args[1], 0))
    elif isinstance(expr, ir.Op) and expr.name == "require":
        tests.append(expr.args[0])
    elif isinstance(expr, ir.Op) and expr.name == "within":
        tests += [op("le", 0, expr.args[0]), op("lt", *expr.args)]
    elif isinstance(expr, ir.Op) and expr.name in CHECKED:
        size = op(CHECKED[expr.name], *(cast(arg, F64) for arg in expr.args))
        tests.append(op("lt", op("abs", size), 1 << 62))
    return all_of(tests)


def overlaps(arrays: Set[ir.Array], written: Set[ir.Array], may_overlap: MayOverlap) -> Iterator[Test]:
    for array in by_age(written & arrays):
        if array.layout == "tangled":
            yield Test(TRUE, f"elements of `{array.name}` share memory")
    for first, second in itertools.combinations(by_age(arrays), 2):
        if (first in written or second in written) and may_overlap(first, second):
            yield Test(overlap(first, second), f"{first.title} and {second.title} overlap")

"""Python expressions. What they must do first is emitted as statements, and what is left is pure."""

from __future__ import annotations

import abc
import ast
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from polymagic.errors import SourceError
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import (
    arrays,
    calls,
    lazy,
    library,
    mixed,
    operators,
    products,
    routines,
    selection,
    shapes,
)
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import as_index
from polymagic.frontends.python.definitions import (
    Definition,
    definition_of,
    dotted,
    has_fixed_attributes,
    span_of,
)
from polymagic.frontends.python.elements import by_value, load
from polymagic.frontends.python.joins import Edge, Joins, Scope
from polymagic.frontends.python.names import Liveness
from polymagic.frontends.python.refusals import refusal
from polymagic.frontends.python.values import (
    COSTLY,
    NONE,
    PY_BOOL,
    PY_INT,
    Fixed,
    Items,
    Lazy,
    Maybe,
    Method,
    Mixed,
    Number,
    Scalar,
    Value,
    View,
    describe,
    known,
    literal,
    settled,
    two_types,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, all_of, const, op, product, select
from polymagic.ir.types import BOOL

OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "shl", ast.RShift: "shr", ast.BitAnd: "and", ast.BitOr: "or",
    ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Not: "not",
    ast.Lt: "lt", ast.LtE: "le", ast.Eq: "eq", ast.NotEq: "ne", ast.Gt: "lt", ast.GtE: "le",
}  # fmt: skip
_LONGEST_CHAIN = 16


class Unassigned(Exception):
    """Raised on reading a local that has no value yet. An earlier iteration may still give it one."""

    def __init__(self, error: SourceError) -> None:
        self.error = error


@dataclass
class Frame:
    """One function, as inlined at the end of one `path` of calls. `scope` is None where no path leads.

    `changing` has the names that the loops being translated carry from one iteration to the next, and `live`
    those that are read after the present statement.
    """

    definition: Definition
    path: tuple[ast.AST, ...]
    scope: Scope | None
    joins: Joins
    changing: set[str] = field(default_factory=set)
    live: frozenset[str] = frozenset()
    liveness: Liveness = field(default_factory=Liveness)
    end: ir.Label = field(default_factory=lambda: ir.Label("return"))
    returns: list[Edge] = field(default_factory=list)
    loops: list[dict[type, tuple[ir.Label, list[Edge]]]] = field(default_factory=list)


class Expressions(Builder, abc.ABC):
    """The part of the Python translator that reads expressions.

    `outside` has the value of each dotted name that a definition takes from outside.
    """

    def __init__(self) -> None:
        super().__init__()
        self.frames: list[Frame] = []
        self.outside: dict[tuple[Definition, tuple[str, ...]], Value] = {}

    @abc.abstractmethod
    def inline(
        self, definition: Definition, args: Sequence[Value], kwargs: Mapping[str, Value], call: ast.AST
    ) -> Value: ...

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def scope(self) -> Scope:
        assert self.frame.scope is not None
        return self.frame.scope

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        outer, definition = self.span, self.frame.definition
        self.span = outer if definition.is_routine else span_of(node, definition.lines)
        try:
            yield
        except Refusal as refused:
            raise self.error(*refused.args) from None
        finally:
            self.span = outer

    def error(self, cause: str, hint: str = "") -> SourceError:
        users = (frame.definition for frame in reversed(self.frames) if not frame.definition.is_routine)
        return SourceError(cause, self.span, next(users).text, hint)

    def frozen(self, value: Value, name: str = "t") -> Value:
        """A value that stays as it is now, whatever is assigned or stored later."""
        match value:
            case Scalar() | Mixed():
                return self.kept(value, name)
            case Lazy():
                return lazy.evaluated(self, value, name)
            case View(axes=axes):
                return replace(
                    value, axes=tuple(replace(axis, start=self.saved(axis.start, name)) for axis in axes)
                )
            case tuple():
                return type(value)(self.frozen(item, name) for item in value)
        return value

    def values(self, nodes: Sequence[ast.expr], earlier: Sequence[Value] = ()) -> list[Value]:
        """Evaluate expressions from left to right, so that what a helper stores changes no earlier value."""
        found = list(earlier)
        for node in nodes:
            start, before = ir.Label("start"), len(self.arrays.writes)
            with self.apart() as code:
                value = self.value(node)
            written = self.arrays.writes[before:]
            if any(array.serial < start.serial or array in self.arrays.roaming for array in written):
                found = [self.frozen(each) for each in found]
                self.arrays.forget()
            self.code += code
            found.append(value)
        return found

    def condition(self, node: ast.expr) -> ir.Expr:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return op("not", self.condition(node.operand))
        if isinstance(node, ast.BoolOp):
            result = self.condition(node.values[0])
            for other in node.values[1:]:
                result = self._short_circuit(
                    result, isinstance(node.op, ast.And), functools.partial(self.condition, other)
                )
            return result
        with self.at(node):
            if isinstance(node, ast.Compare) and len(node.ops) > 1:
                return self.truth(
                    self._comparisons(self.value(node.left), node.ops, node.comparators, is_test=True)
                )
            return self.truth(self.value(node))

    def truth(self, value: Value) -> ir.Expr:
        if isinstance(number := by_value(self, value), Number):
            return mixed.truth_of(self, number)
        if isinstance(value, tuple) or (isinstance(value, Fixed) and isinstance(value.value, str | None)):
            return TRUE if getattr(value, "value", value) else FALSE
        raise Refusal(f"{describe(value)} is neither true nor false", "Test its elements in a loop.")

    def _short_circuit(self, left: ir.Expr, both: bool, right: Callable[[], ir.Expr]) -> ir.Expr:
        if isinstance(left, ir.Const) and bool(left.value) != both:
            return left
        with self.apart() as code:
            second = right()
        if not code:
            return select(left, second, FALSE) if both else select(left, TRUE, second)
        result = ir.Var("holds", BOOL)
        self.code += [
            ir.Assign(result, left),
            ir.If(result if both else op("not", result), (*code, ir.Assign(result, second))),
        ]
        return result

    def value(self, node: ast.expr) -> Value:
        with self.at(node):
            if refused := refusal(node):
                raise refused
            if (self.frame.definition, dotted(node)) in self.outside:
                return self.outside[self.frame.definition, dotted(node) or ()]
            return self._value(node)

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(constant):
                return literal(constant) if isinstance(constant, int | float | complex) else Fixed(constant)
            case ast.Name(name):
                return self._variable(name)
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner), name, node)
            case ast.Tuple(items):
                return tuple(self.values(items))
            case ast.List(items):
                return Items(self.values(items))
            case ast.Subscript():
                if isinstance(found := self.subscript(node), selection.Masked | selection.Indexed):
                    return found.read()
                return load(self, found) if isinstance(found, View) and found.is_element else found
            case ast.UnaryOp(ast.Not(), operand):
                return Scalar((op("not", self.condition(operand)),), PY_BOOL)
            case ast.UnaryOp(operator, operand):
                name = OPERATORS[type(operator)]
                return lazy.elementwise(self, lambda b, x: operators.unary(b, name, x), self.value(operand))
            case ast.BinOp():
                return self._chain(node)
            case ast.Compare(left, comparisons, others):
                return self._comparisons(self.value(left), comparisons, others)
            case ast.BoolOp():
                return self._and_or(node)
            case ast.IfExp(test, then, orelse):
                cond = self.condition(test)
                return self.either(cond, lambda: self.value(then), lambda: self.value(orelse))
            case ast.Call():
                return self._call(node)
        raise Refusal("this expression is not supported")

    def _and_or(self, node: ast.BoolOp) -> Value:
        first, *others = node.values
        left = self.frozen(self.value(first))
        rest = others[0] if len(others) == 1 else ast.copy_location(ast.BoolOp(node.op, others), node)
        if isinstance(node.op, ast.And):
            return self.either(self.truth(left), lambda: self.value(rest), lambda: left)
        return self.either(self.truth(left), lambda: left, lambda: self.value(rest))

    def _call(self, node: ast.Call) -> Value:
        function = self.value(node.func)
        given = self.values([*node.args, *(keyword.value for keyword in node.keywords)])
        args, named = given[: len(node.args)], given[len(node.args) :]
        kwargs = {str(keyword.arg): value for keyword, value in zip(node.keywords, named, strict=True)}
        if isinstance(function, Method) and function.name in routines.METHODS:
            args = [function.owner, *args]
            function = Fixed(routines.METHODS[function.name])
        routine = routines.instead_of(function.value) if isinstance(function, Fixed) else None
        if isinstance(routine, routines.Primitive):
            return routine.translated(self, args, kwargs)
        if helper := definition_of(routine):
            return self.inline(helper, args, kwargs, node)
        return calls.call(self, function, ast.unparse(node.func), args, kwargs)

    def _variable(self, name: str) -> Value:
        if name not in self.frame.definition.locals and self.frame.definition.is_routine:
            return known(self.frame.definition.lookup(name))
        if name not in self.frame.definition.locals:
            raise Refusal(f"`{name}` is not defined", "Import or define it before the call.")
        if name not in self.scope:
            raise Unassigned(self.error(f"`{name}` is used before it is assigned"))
        value = self.assured(self.scope[name], UnboundLocalError, f"`{name}` is used before it is assigned")
        self._record_read(value, is_last=name not in self.frame.live)
        return value

    def _record_read(self, value: Value, is_last: bool) -> None:
        """A costly formula is computed only for the last statement that reads its name."""
        if isinstance(value, View):
            self.arrays.record_read(value.array)
            if not is_last and (formula := self.arrays.formula(value.array)) and formula.weight >= COSTLY:
                self.arrays.forget([value.array])
        for item in value if isinstance(value, tuple) else ():
            self._record_read(item, is_last)

    def assured(self, value: Value, error: type[Exception], message: str) -> Value:
        if isinstance(value, Maybe):
            self.check(value.flag, error, message)
            return value.value
        return value

    def _attribute(self, owner: Value, name: str, node: ast.expr) -> Value:
        if isinstance(owner, Fixed) and has_fixed_attributes(owner.value):
            found = getattr(owner.value, name, self)
            if found is not self:
                return known(found)
        if isinstance(owner, Number | View | Lazy):
            shape = () if isinstance(owner, Number) else owner.shape
            match name:
                case "shape":
                    return tuple(Scalar((extent,), PY_INT, nonnegative=True) for extent in shape)
                case "size" | "ndim":
                    return Scalar(
                        (product(shape) if name == "size" else const(len(shape)),), PY_INT, nonnegative=True
                    )
                case "dtype" if isinstance(owner, Mixed):
                    raise two_types(f"`{ast.unparse(node).removesuffix('.dtype')}`", mixed.types_of(owner))
                case "dtype" if not isinstance(owner, Mixed):
                    return Fixed((owner.dtype if isinstance(owner, Scalar) else settled(owner)).numpy)
                case "T" if isinstance(owner, View | Lazy):
                    return shapes.transpose(self, owner)
                case "real" | "imag":
                    return calls.component(name == "imag", self, owner)
                case _ if name in calls.METHODS or name in routines.METHODS:
                    return Method(owner, name)
        raise calls.unsupported(ast.unparse(node))

    def subscript(self, node: ast.Subscript) -> Value | selection.Masked | selection.Indexed:
        """Translate `owner[...]`. Numbers and slices make a view of an array, even of one element."""
        owner = self.value(node.value)
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        keys: list[Value | arrays.Slice] = []
        for part in parts:
            if isinstance(part, ast.Slice):
                ends = (part.lower, part.upper, part.step)
                values = (by_value(self, self.value(end)) if end else NONE for end in ends)
                keys.append(arrays.Slice(*map(self.frozen, values)))
            elif isinstance(key := by_value(self, self.value(part)), Number):
                keys.append(self.kept(key, "index"))
            elif type(key) is tuple and not isinstance(node.slice, ast.Tuple):
                keys += key
            else:
                keys.append(
                    self.frozen(key) if any(isinstance(n, ast.Call) for n in ast.walk(node.slice)) else key
                )
        if isinstance(owner, Lazy):
            owner = lazy.evaluated(self, owner, "t")
        if isinstance(owner, View) and selection.is_advanced(keys):
            return selection.subscripted(self, owner, keys)
        if isinstance(owner, View):
            return arrays.subscript(self, owner, keys)
        if not (isinstance(owner, tuple) and len(keys) == 1):
            raise Refusal(f"{describe(owner)} cannot be subscripted like this", "Use a NumPy array.")
        return self._item(owner, keys[0])

    def _item(self, items: tuple[Value, ...], key: Value | arrays.Slice) -> Value:
        if isinstance(key, arrays.Slice):
            ends = [None if end == NONE else as_index(end) for end in (key.start, key.stop, key.step)]
            if not all(isinstance(end, ir.Const | None) for end in ends):
                raise Refusal("a slice of a tuple must have constant ends")
            return items[slice(*(int(end.value) if isinstance(end, ir.Const) else None for end in ends))]
        index = as_index(key)
        inside = all_of([op("le", -len(items), index), op("lt", index, len(items))])
        if inside == FALSE:
            raise Refusal(f"this is past the end of a tuple of {len(items)}")
        self.check(inside, IndexError, "a subscript of a tuple is out of bounds")
        return calls.pick(
            self, items, self.saved(select(op("lt", index, 0), op("add", index, len(items)), index))
        )

    def operate(self, operator: ast.operator, left: Value, right: Value) -> Value:
        if isinstance(operator, ast.Add) and isinstance(left, tuple) and isinstance(right, tuple):
            return left + right
        if isinstance(operator, ast.MatMult):
            return products.matmul(self, left, right)
        if isinstance(operator, ast.Pow):
            return calls.power(self, left, right)
        return lazy.elementwise(self, library.operator(OPERATORS[type(operator)]), left, right)

    def _chain(self, node: ast.expr) -> Value:
        """Translate a chain of binary operators.

        Long sums are cut into statements, which keeps every later recursion shallow.
        """
        links = []
        while isinstance(node, ast.BinOp) and not refusal(node):
            links.append(node)
            node = node.left
        value = self.value(node)
        for count, link in enumerate(reversed(links), 1):
            with self.at(link):
                value = self.operate(link.op, *self.values([link.right], [value]))
                value = (
                    self.kept(value) if isinstance(value, Number) and count % _LONGEST_CHAIN == 0 else value
                )
        return value

    def _comparisons(
        self, left: Value, comparisons: Sequence[ast.cmpop], others: Sequence[ast.expr], is_test: bool = False
    ) -> Value:
        """Translate a chain of comparisons, such as `a < b < c`.

        A chain gives its first false comparison, or its last. In a test their types do not matter.
        """
        left, right = self.values(others[:1], [left])
        right = self.frozen(right) if others[1:] else right
        first = self._compare(comparisons[0], left, right)
        if not others[1:]:
            return first
        rest = functools.partial(self._comparisons, right, comparisons[1:], others[1:], is_test)
        if is_test:
            return Scalar(
                (self._short_circuit(self.truth(first), True, lambda: self.truth(rest())),), PY_BOOL
            )
        first = self.frozen(first)
        return self.either(self.truth(first), rest, lambda: first)

    def _compare(self, comparison: ast.cmpop, left: Value, right: Value) -> Value:
        negated = isinstance(comparison, ast.IsNot | ast.NotEq | ast.NotIn)
        equality, identity = (
            isinstance(comparison, ast.Eq | ast.NotEq),
            isinstance(comparison, ast.Is | ast.IsNot),
        )
        if equality and isinstance(left, Fixed) and isinstance(right, Fixed):
            return literal(bool(left.value == right.value) != negated)
        if (equality or identity) and (isinstance(left, Fixed) or isinstance(right, Fixed)):
            return literal((left == right) != negated)
        if isinstance(comparison, ast.In | ast.NotIn) and isinstance(right, tuple):
            left = self.frozen(left)
            differs = all_of(self.truth(self._compare(ast.NotEq(), left, item)) for item in right)
            return Scalar((differs if negated else op("not", differs),), PY_BOOL)
        if equality and isinstance(left, tuple) and isinstance(right, tuple):
            tests = [self.truth(self._compare(ast.Eq(), *pair)) for pair in zip(left, right, strict=False)]
            equal = all_of(tests) if len(left) == len(right) else FALSE
            return Scalar((op("not", equal) if negated else equal,), PY_BOOL)
        if type(comparison) not in OPERATORS:
            raise Refusal("`is` only takes None here, and `in` a tuple", "Use == or a loop.")
        sides = (right, left) if isinstance(comparison, ast.Gt | ast.GtE) else (left, right)
        name = OPERATORS[type(comparison)]
        return lazy.elementwise(self, lambda b, x, y: operators.compare(b, name, x, y), *sides)

    def either(self, cond: ir.Expr, then: Callable[[], Value], orelse: Callable[[], Value]) -> Value:
        if isinstance(cond, ir.Const):
            return then() if cond.value else orelse()
        blocks, results = [], []
        for side in (then, orelse):
            with self.apart() as code:
                results.append(side())
            blocks.append(code)
        x, y = results
        if not any(blocks) and isinstance(x, Number) and isinstance(y, Number):
            return mixed.choose(self, cond, x, y)
        joins = Joins(self, self.frame.joins.gaps)
        edges = []
        for code, result in zip(blocks, results, strict=True):
            with self.apart() as more:
                edges.append(
                    joins.edge({"this": result if isinstance(result, Number) else self.frozen(result)})
                )
            code += more
        self.code.append(ir.If(cond, tuple(blocks[0]), tuple(blocks[1])))
        return (joins.join(edges, ["this"]) or {})["this"]

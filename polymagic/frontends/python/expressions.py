"""Python expressions. What they must do first is emitted as statements, and what is left is pure."""

from __future__ import annotations

import abc
import ast
import functools
from collections.abc import Mapping, Sequence

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import (
    arrays,
    calls,
    draws,
    grids,
    lazy,
    library,
    lists,
    mixed,
    operators,
    parameters,
    products,
    records,
    routines,
    selection,
    sequences,
    shapes,
    unread,
    wrappers,
)
from polymagic.frontends.python.definitions import (
    Definition,
    definition_of,
    dotted,
    has_fixed_attributes,
)
from polymagic.frontends.python.elements import by_value, load
from polymagic.frontends.python.frames import Frames, Unassigned
from polymagic.frontends.python.outside import SHARED_GENERATOR, getter, member_key
from polymagic.frontends.python.refusals import refusal
from polymagic.frontends.python.values import (
    COSTLY,
    NONE,
    PY_BOOL,
    PY_INT,
    Bound,
    Closure,
    Fields,
    Fixed,
    Items,
    Lazy,
    Method,
    Mixed,
    Number,
    Record,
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
from polymagic.ir.operations import FALSE, all_of, const, op, product

OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "shl", ast.RShift: "shr", ast.BitAnd: "and", ast.BitOr: "or",
    ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Not: "not",
    ast.Lt: "lt", ast.LtE: "le", ast.Eq: "eq", ast.NotEq: "ne", ast.Gt: "lt", ast.GtE: "le",
}  # fmt: skip
_LONGEST_CHAIN = 16


class Expressions(Frames, abc.ABC):
    """The part of the Python translator that reads expressions.

    `outside` has the value of each dotted name that a definition takes from outside.
    """

    def __init__(self) -> None:
        super().__init__()
        self.outside: dict[tuple[Definition, tuple[str, ...]], Value] = {}
        self.sharing = lists.Sharing()
        # The expressions that have a subscript after them, as `A[i]` has in `A[i][j]`.
        self._subscripted_again: set[ast.expr] = set()

    @abc.abstractmethod
    def inline(
        self, definition: Definition, args: Sequence[Value], kwargs: Mapping[str, Value], call: ast.AST
    ) -> Value: ...

    @abc.abstractmethod
    def nested(self, node: ast.Lambda | ast.ListComp | ast.GeneratorExp) -> Value:
        """Translate an expression that has variables of its own."""

    @abc.abstractmethod
    def apply(
        self, closure: Closure, args: Sequence[Value], kwargs: Mapping[str, Value], call: ast.AST
    ) -> Value: ...

    @abc.abstractmethod
    def consume(self, function: Value, call: ast.Call) -> Value | None:
        """Translate a call that runs over its first argument, such as `sum`. Give None for any other."""

    def values(self, nodes: Sequence[ast.expr], earlier: Sequence[Value] = ()) -> list[Value]:
        """Evaluate expressions from left to right, so that what a helper stores changes no earlier value."""
        found = list(earlier)
        for node in nodes:
            start, before = ir.Label("start"), len(self.arrays.writes)
            with self.apart() as code:
                new = self._unpacked(node.value) if isinstance(node, ast.Starred) else [self.value(node)]
            written = self.arrays.writes[before:]
            if any(array.serial < start.serial or array in self.arrays.roaming for array in written):
                found = [self.frozen(each) for each in found]
                self.arrays.forget()
            self.code += code
            found += new
        return found

    def _unpacked(self, node: ast.expr) -> list[Value]:
        with self.at(node):
            return [self.frozen(item) for item in sequences.items_of(self, self.value(node))]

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

    def value(self, node: ast.expr) -> Value:
        with self.at(node):
            if refused := refusal(node):
                raise refused
            definition, path = self.frame.definition, dotted(node)
            if path and (place := (definition.outermost or definition, path)) in self.outside:
                return self._value(node) if path[0] in definition.locals else self.outside[place]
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
                if isinstance(found, View) and found.is_element:
                    self.subscripted.update((found := load(self, found)).parts)
                return found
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
            case ast.Lambda() | ast.ListComp() | ast.GeneratorExp():
                return self.nested(node)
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
        match function:
            case Method(Lazy() as owner, name) if _calls_anything(*node.args, *node.keywords):
                function = Method(self.frozen(owner), name)
        if (result := self.consume(function, node)) is not None:
            return result
        return self.invoke(function, *self.arguments(node), node)

    def arguments(
        self, node: ast.Call, earlier: Sequence[Value] = ()
    ) -> tuple[list[Value], dict[str, Value]]:
        """Evaluate a call's arguments, but for the first ones if they were evaluated `earlier`."""
        if not all(keyword.arg for keyword in node.keywords):
            raise Refusal("`**` is not supported", "Name each argument.")
        given = self.values([*node.args[len(earlier) :], *(each.value for each in node.keywords)], earlier)
        count = len(given) - len(node.keywords)
        return given[:count], {
            str(k.arg): value for k, value in zip(node.keywords, given[count:], strict=True)
        }

    def invoke(
        self, function: Value, args: Sequence[Value], kwargs: Mapping[str, Value], node: ast.expr
    ) -> Value:
        """Translate a call of any function on some values."""
        name = ast.unparse(getattr(node, "func", node))
        if isinstance(function, Closure):
            return self.apply(function, args, kwargs, node)
        if isinstance(function, Record) and (own_call := self._member(function, "__call__", node)):
            function = own_call
        if isinstance(function, Bound):
            return self.invoke(function.function, [function.owner, *args], kwargs, node)
        shared = self.outside.get((self.frames[0].definition, SHARED_GENERATOR))
        if (
            own := sequences.function(function)
            or records.function(function)
            or draws.function(function, shared)
        ):
            return calls.checked(self, own, name, args, kwargs)
        args = records.as_arrays(function, args)
        if isinstance(function, Method) and function.name in routines.METHODS:
            args = [function.owner, *args]
            function = Fixed(routines.METHODS[function.name])
        routine = routines.instead_of(function.value) if isinstance(function, Fixed) else None
        if isinstance(routine, routines.Primitive):
            return routine.translated(self, args, kwargs)
        if helper := definition_of(routine):
            return self.inline(helper, args, kwargs, node)
        return calls.call(self, function, name, args, kwargs)

    def _variable(self, name: str) -> Value:
        is_local = name in self.frame.definition.locals or name in self.scope
        if not is_local and self.frame.definition.is_routine:
            return known(self.frame.definition.lookup(name))
        if not is_local:
            raise Refusal(f"`{name}` is not defined", "Import or define it before the call.")
        if name not in self.scope:
            raise Unassigned(self.error(f"`{name}` is used before it is assigned"))
        value = self.assured(self.scope[name], UnboundLocalError, f"`{name}` is used before it is assigned")
        self._record_read(value, is_last=name not in self.frame.live)
        return lists.held(value, self.frame.holder(name))

    def _record_read(self, value: Value, is_last: bool) -> None:
        """A costly formula is computed only for the last statement that reads its name."""
        if isinstance(value, View):
            self.arrays.record_read(value.array)
            if not is_last and (formula := self.arrays.formula(value.array)) and formula.weight >= COSTLY:
                self.arrays.forget([value.array])
        for item in value if isinstance(value, tuple) else ():
            self._record_read(item, is_last)

    def _attribute(self, owner: Value, name: str, node: ast.expr) -> Value:
        if isinstance(owner, Fixed) and has_fixed_attributes(owner.value):
            found = getattr(owner.value, name, self)
            if found is not self:
                return known(found)
        if isinstance(owner, Record | Fields) and (field := records.attribute(owner, name)) is not None:
            return field
        if (
            isinstance(owner, Record)
            and name not in owner.form.others
            and (inherited := self._member(owner, name, node)) is not None
        ):
            return inherited
        if (isinstance(owner, Items) and name == "copy") or draws.has_method(owner, name):
            return Method(owner, name)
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

    def _member(self, owner: Record, name: str, node: ast.expr) -> Value | None:
        """What a record gets from its class: a method, a property's value or a constant."""
        found = self.outside.get((self.frames[0].definition, member_key(owner.form.kind, name)))
        if not isinstance(found, Fixed):
            return found
        if isinstance(found.value, property):
            return self.invoke(Fixed(getter(found.value)), [owner], {}, node)
        if wrappers.is_bound(found.value):
            return Bound(owner, found)
        return Fixed(wrappers.unwrapped(found.value))

    def subscript(self, node: ast.Subscript) -> Value | selection.Masked | selection.Indexed:
        """Translate `owner[...]`. Numbers and slices make a view of an array, even of one element."""
        self._subscripted_again.add(node.value)
        owner = self.value(node.value)
        if isinstance(node.ctx, ast.Store) and not isinstance(owner, View | Lazy):
            raise Refusal(f"{describe(owner)} cannot be changed here", "Use an array from np.zeros.")
        owner = self.frozen(owner) if isinstance(owner, Lazy) and _calls_anything(node.slice) else owner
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
                keys.append(self.frozen(key) if _calls_anything(node.slice) else key)
        if grids.is_grid(owner):
            return grids.subscript(
                self,
                owner,
                keys,
                isinstance(node.slice, ast.Tuple),
                lambda function, *args: self.invoke(Fixed(function), args, {}, node),
            )
        if isinstance(owner, Record | Method):
            return records.subscript(self, owner, keys)
        if isinstance(owner, Lazy):
            owner = lazy.evaluated(self, owner, "t")
        if isinstance(owner, View) and selection.is_advanced(keys):
            return selection.subscripted(self, owner, keys)
        if isinstance(owner, View):
            view = arrays.subscript(self, owner, keys)
            if not (view.is_element or node in self._subscripted_again or self.frame.definition.is_routine):
                unread.check_row(self, view)
            return view
        if not (isinstance(owner, tuple) and len(keys) == 1):
            raise Refusal(f"{describe(owner)} cannot be subscripted like this", "Use a NumPy array.")
        return sequences.item(self, owner, keys[0])

    def operate(self, operator: ast.operator, left: Value, right: Value) -> Value:
        if isinstance(left, View | Lazy) or isinstance(right, View | Lazy):
            left, right = (parameters.array(self, x) if isinstance(x, tuple) else x for x in (left, right))
        if isinstance(operator, ast.Add | ast.Mult) and (isinstance(left, tuple) or isinstance(right, tuple)):
            combine = sequences.joined if isinstance(operator, ast.Add) else sequences.repeated
            return combine(self.frozen(left), self.frozen(right))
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
            if equality and any(isinstance(each, View | Lazy) for each in (left, right)):
                raise Refusal("an array can only be compared with numbers", "Test for None with `is`.")
            return literal((left == right) != negated)
        if isinstance(comparison, ast.In | ast.NotIn) and isinstance(right, tuple):
            left = self.frozen(left)
            differs = all_of(self.truth(self._compare(ast.NotEq(), left, item)) for item in right)
            return Scalar((differs if negated else op("not", differs),), PY_BOOL)
        if equality and isinstance(left, tuple) and isinstance(right, tuple):
            tests = [self.truth(self._compare(ast.Eq(), *pair)) for pair in zip(left, right, strict=False)]
            is_comparable = len(left) == len(right) and isinstance(left, Items) == isinstance(right, Items)
            equal = all_of(tests) if is_comparable else FALSE
            return Scalar((op("not", equal) if negated else equal,), PY_BOOL)
        if type(comparison) not in OPERATORS:
            raise Refusal("`is` only takes None here, and `in` a tuple", "Use == or a loop.")
        if isinstance(left, View | Lazy) or isinstance(right, View | Lazy):
            left, right = parameters.operands(self, (left, right))
        sides = (right, left) if isinstance(comparison, ast.Gt | ast.GtE) else (left, right)
        name = OPERATORS[type(comparison)]
        return lazy.elementwise(self, lambda b, x, y: operators.compare(b, name, x, y), *sides)


def _calls_anything(*nodes: ast.AST) -> bool:
    """Whether some expressions have a call, which may store to what an earlier value has yet to read."""
    return any(isinstance(each, ast.Call) for node in nodes for each in ast.walk(node))

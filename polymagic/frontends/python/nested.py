"""Lambdas and comprehensions, which are inlined as functions, and the built-in functions that run over items.

A comprehension with what consumes it becomes the loop that a user would write, so a sum keeps Python's order.
"""

from __future__ import annotations

import ast
import inspect
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import arrays, calls, lists, mixed, nests, parameters
from polymagic.frontends.python.definitions import Definition, parameters_of
from polymagic.frontends.python.elements import new_array
from polymagic.frontends.python.joins import Scope
from polymagic.frontends.python.names import Names, bound, mentioned, peeled, visible
from polymagic.frontends.python.statements import MOST_UNROLLED, Statements
from polymagic.frontends.python.values import (
    NONE,
    PY_FLOAT,
    PY_INT,
    Closure,
    Dtype,
    Fixed,
    Items,
    Iteration,
    Lazy,
    Number,
    Scalar,
    Value,
    View,
    describe,
    literal,
    settled,
)
from polymagic.frontends.records import LONGEST_TUPLE
from polymagic.ir import nodes as ir
from polymagic.ir.operations import op
from polymagic.ir.traverse import assigned, stored, substitute
from polymagic.ir.traverse import mentioned as storage_in
from polymagic.ir.types import F64

Comprehension = ast.ListComp | ast.GeneratorExp
# A reduction of up to so many items is unrolled.
_BRIEF = 9
# What each consumer does. `EACH` stands for the comprehension's loops, and `ITEM` for its element. A name
# that ends in an underscore gets a prime, so that it is none of the user's.
_EXTREME = """
found_ = False
for EACH in ():
    item_ = ITEM
    rank_ = {rank}
    if not found_:
        best_, least_, found_ = item_, rank_, True
    elif rank_ {beats} least_:
        best_, least_ = item_, rank_
if not found_:
    {otherwise}
return best_
"""
# Since Python 3.12, a sum of Python's own floats makes up for its rounding errors, by Neumaier's method.
_COMPENSATED_SUM = """
total_, lost_ = start_, 0.0
for EACH in ():
    item_ = ITEM
    new_ = total_ + item_
    if compensates_(total_, item_):
        lost_ += (total_ - new_) + item_ if abs_(total_) >= abs_(item_) else (item_ - new_) + total_
    total_ = new_
if compensates_(total_, total_):
    return total_ + lost_ if lost_ and isfinite_(lost_) else total_
return total_
"""
_PLAIN_SUM = "total_ = start_\nfor EACH in (): total_ = total_ + ITEM\nreturn total_"
_PRODUCT = "total_ = start_\nfor EACH in (): total_ = total_ * ITEM\nreturn total_"
_LIST = "all_ = []\nfor EACH in (): all_ = all_ + [ITEM]\nreturn all_"
_SEARCH = "for EACH in ():\n if {test} ITEM: return {answer}\nreturn not {answer}"
_FULL_SEARCH = "answer_ = not {answer}\nfor EACH in ():\n if {test} ITEM: answer_ = {answer}\nreturn answer_"
_OPTIONS: dict[object, tuple[str, ...]] = {
    sum: ("start",), math.prod: ("start",), min: ("key", "default"), max: ("key", "default"),
    any: (), all: (), list: (), tuple: (),
}  # fmt: skip
COMPENSATES = sys.version_info >= (3, 12)


class _Filler(ast.NodeTransformer):
    """Puts a comprehension into a consumer's code. Its loops run over `items'` and what its clauses say."""

    def __init__(self, node: Comprehension, most_unrolled: int) -> None:
        self._node, self._most = node, most_unrolled

    def visit_Name(self, name: ast.Name) -> ast.expr:
        return self._node.elt if name.id == "ITEM" else ast.Name(name.id[:-1] + "'", name.ctx)

    def visit_For(self, loop: ast.For) -> ast.stmt:
        body = [self.visit(stmt) for stmt in loop.body]
        for clause in reversed(self._node.generators):
            for test in reversed(clause.ifs):
                body = [ast.If(test, body, [])]
            items = ast.Name("items'", ast.Load()) if clause is self._node.generators[0] else clause.iter
            body = [outer := nests.Unrolled(clause.target, items, body, [])]
            outer.most = self._most
        return outer


def _written_out(template: str, node: Comprehension, most_unrolled: int) -> list[ast.stmt]:
    body = ast.parse(template).body
    for each in (each for stmt in body for each in ast.walk(stmt)):
        ast.copy_location(each, node)
    return [nests.placed(_Filler(node, most_unrolled).visit(stmt), node) for stmt in body]


def _compensates() -> None:
    """Stands, in a sum's code, for the test whether a total and a term are Python's own, and one a float."""


def _is_compensated(total: Value, item: Value) -> bool:
    if not (isinstance(total, Number) and isinstance(item, Number)):
        return False
    totals, items = mixed.types_of(total), mixed.types_of(item)
    if not any(x.weak and y.weak and max(x.level, y.level) >= 2 for x in totals for y in items):
        return False
    if not (all(x.weak and x.level <= 2 for x in totals) and (items == [PY_FLOAT] or total is item)):
        raise Refusal("Python's way to add these depends on the type of each", "Use float() of each term.")
    return True


class Nested(Statements):
    def __init__(self) -> None:
        super().__init__()
        self._definitions: dict[tuple[object, ...], Definition] = {}

    def _captured(self, *nodes: ast.AST, own: Names = frozenset()) -> tuple[Names, Scope]:
        """The variables of this function that some code uses, and the values of those that have one."""
        names = (mentioned(*nodes) & self.frame.definition.locals) - own
        present = (name for name in sorted(names) if name in self.scope)
        return names, {name: lists.held(self.scope[name], self.frame.holder(name)) for name in present}

    def nested(self, node: ast.Lambda | ast.ListComp | ast.GeneratorExp) -> Value:
        if isinstance(node, ast.Lambda):
            return self._closure(node)
        if isinstance(node, ast.GeneratorExp):
            raise Refusal(
                "a generator can only be given to `sum`, `min`, `max`, `any` or `all`", "Write a loop."
            )
        return self._list_of(node, self._first_items(node))

    def _closure(self, node: ast.Lambda) -> Closure:
        if node.args.vararg or node.args.kwarg:
            raise Refusal("`*args` and `**kwargs` are not supported")
        positional, home = [*node.args.posonlyargs, *node.args.args], self.frame.definition
        pairs = [
            *zip(positional[len(positional) - len(node.args.defaults) :], node.args.defaults, strict=True),
            *zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True),
        ]
        defaults = {
            each.arg: lists.held(self.frozen(self.value(given)), lists.ELSEWHERE)
            for each, given in pairs
            if given
        }
        names, values = self._captured(node.body, own=Names(parameters_of(node)))
        late = set(bound(*home.body) if home.outermost else ())
        for each in visible(*home.body):
            if isinstance(each, ast.Name | ast.Subscript) and not isinstance(each.ctx, ast.Load):
                name = getattr(peeled(each)[0], "id", "")
                is_later = (each.lineno, each.col_offset) > (node.lineno, node.col_offset)
                if is_later and (isinstance(each, ast.Name) or lists.has_lists(values.get(name, NONE))):
                    late.add(name)
        fields = {name: self.frozen(value, name) for name, value in values.items()}
        return Closure(node, home, fields, defaults, names & late)

    def _inner(self, home: Definition, name: str, body: list[ast.stmt], variables: Names) -> Definition:
        outermost = home.outermost or home
        return replace(home, name=name, body=body, parameters=tuple(sorted(variables)), outermost=outermost)

    def apply(
        self, closure: Closure, args: Sequence[Value], kwargs: Mapping[str, Value], call: ast.AST
    ) -> Value:
        node, kinds = closure.node, inspect.Parameter
        groups = (node.args.posonlyargs, kinds.POSITIONAL_ONLY), (node.args.args, kinds.POSITIONAL_OR_KEYWORD)
        signature = inspect.Signature([
            kinds(each.arg, kind, default=closure.defaults.get(each.arg, kinds.empty))
            for group, kind in (*groups, (node.args.kwonlyargs, kinds.KEYWORD_ONLY))
            for each in group
        ])  # fmt: skip
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise Refusal(f"in this call of a lambda: {error}") from None
        if (key := (closure.home, node)) not in self._definitions:
            body: list[ast.stmt] = [nests.placed(ast.Return(node.body), node.body)]
            variables = mentioned(node.body) & closure.home.locals | {*parameters_of(node)}
            self._definitions[key] = self._inner(closure.home, "<lambda>", body, variables)
        return self.inlined(self._definitions[key], {**closure.defaults, **given}, call, dict(closure.fields))

    def _first_items(self, node: Comprehension) -> Iteration:
        if any(clause.is_async for clause in node.generators):
            raise Refusal("`async` is not supported")
        with self.at(node.generators[0].iter):
            return calls.iteration(self, self.value(node.generators[0].iter))

    def _run(self, template: str, node: Comprehension, given: Scope, most_unrolled: int = _BRIEF) -> Value:
        """Inline a consumer's code for a comprehension, with some variables `given` beside the user's."""
        home, most = self.frame.definition, min(most_unrolled, MOST_UNROLLED // self.repeats)
        if (key := (home, node, template, most)) not in self._definitions:
            body = _written_out(template, node, most)
            self._definitions[key] = self._inner(
                home, "<comprehension>", body, mentioned(*body) & home.locals
            )
        inner = self._definitions[key]
        _, values = self._captured(*inner.body, own=bound(*inner.body))
        return self.inlined(inner, {}, node, values | given)

    def _list_of(self, node: Comprehension, items: Iteration) -> Value:
        if not (isinstance(items.count, ir.Const) and items.count.value <= LONGEST_TUPLE):
            raise Refusal(
                f"a comprehension must make a list of a fixed length, up to {LONGEST_TUPLE}",
                "Put np.array(...) around it, or fill an array in a loop.",
            )
        return self._run(_LIST, node, {"items'": items}, LONGEST_TUPLE)

    def consume(self, function: Value, call: ast.Call) -> Value | None:
        if not call.args and any(function == Fixed(each) for each in (sum, math.prod, any, all)):
            raise Refusal("this needs something to run over")
        if not (isinstance(function, Fixed) and call.args) or isinstance(first := call.args[0], ast.Starred):
            return None
        thing = function.value
        if thing is _compensates:
            return literal(_is_compensated(*self.values(call.args)))
        if isinstance(first, ast.ListComp) and _takes_an_array(thing):
            return self._with_array(function, call, first)
        if not any(thing is each for each in _OPTIONS) or (
            thing in (list, tuple) and not isinstance(first, Comprehension)
        ):
            return None
        if thing in (min, max) and len(call.args) > 1:
            return None
        if isinstance(first, Comprehension):
            node, items = first, self._first_items(first)
            (_, *args), kwargs = self.arguments(call, [NONE])
        else:
            (whole, *args), kwargs = self.arguments(call)
            if thing in (min, max) and isinstance(whole, tuple) and not kwargs:
                return self.invoke(function, [whole], {}, call)
            node, items = _identity(call), calls.iteration(self, self.frozen(whole))
        if len(args) > (thing is sum) - ("start" in kwargs and thing is sum) or not {*kwargs} <= {
            *_OPTIONS[thing]
        }:
            raise Refusal(f"`{thing.__name__}` does not take these arguments")
        options = {
            f"{name}'": self.frozen(value)
            for name, value in (kwargs | dict(zip(["start"], args, strict=False))).items()
        }
        return self._consumed(thing, node, items, options)

    def _consumed(self, thing: object, node: Comprehension, items: Iteration, options: Scope) -> Value:
        given = {"items'": items, "start'": literal(int(thing is math.prod)), **options}
        if thing in (list, tuple):
            found = self._list_of(node, items)
            return tuple(found) if thing is tuple and isinstance(found, Items) else found
        if thing in (any, all):
            template = _SEARCH if isinstance(node, ast.GeneratorExp) else _FULL_SEARCH
            return self._run(
                template.format(test="not" if thing is all else "", answer=thing is any), node, given
            )
        if thing is sum and COMPENSATES:
            tools = {"compensates'": _compensates, "abs'": abs, "isfinite'": math.isfinite}
            return self._run(
                _COMPENSATED_SUM, node, given | {name: Fixed(each) for name, each in tools.items()}
            )
        if thing in (sum, math.prod):
            return self._run(_PLAIN_SUM if thing is sum else _PRODUCT, node, given)
        template = _EXTREME.format(
            rank="item_" if options.get("key'", NONE) == NONE else "key_(item_)",
            beats="<" if thing is min else ">",
            otherwise="return default_"
            if "default'" in options
            else "raise error_('there are no items to compare')",
        )
        return self._run(template, node, given | {"error'": Fixed(ValueError)})

    def _with_array(self, function: Fixed, call: ast.Call, node: ast.ListComp) -> Value:
        """Translate a call of NumPy's whose first argument is a comprehension, which need not be short."""
        items = self._first_items(node)
        if (
            isinstance(items.count, ir.Const)
            and items.count.value <= _BRIEF
            and not isinstance(node.elt, ast.ListComp)
        ):
            return self.invoke(function, *self.arguments(call, [self._list_of(node, items)]), call)
        array = self._array_of(node, items)
        args, kwargs = self.arguments(call, [array])
        is_made = function.value in (np.array, np.asarray)
        has_dtype = is_made and (len(args) > 1 or "dtype" in kwargs)
        if len(array.shape) > 1 or not (has_dtype or array.dtype == Dtype(F64)):
            # NumPy would make floats of one dimension, and a variable has one type.
            self.check(
                op("lt", 0, array.shape[0]), ValueError, "an empty comprehension has no dtype or shape"
            )
        return self.invoke(Fixed(np.asarray) if is_made else function, args, kwargs, call)

    def _array_of(self, node: ast.ListComp, items: Iteration) -> View:
        """The array that NumPy makes of a comprehension's list."""
        first, *others = node.generators
        if others or first.ifs or items.is_unrolled:
            found = self._list_of(node, items)
            return parameters.new_from(self, found)
        count, name = self.saved(op("max", items.count, 0), "size"), self.wanted_name
        source = ir.SourceLoop(min(bound(first.target), default="item"), self.span)
        outer, self.arrays.loop = self.arrays.loop, ir.Label("body")
        try:
            with self.apart() as code, self.loop(source, count) as counter:
                self.varying.add(index := self.saved(counter, source.name))  # type: ignore[arg-type]
                element = self._element(node, items.item(index))
                shape = _invariant(
                    () if isinstance(element, Number) else element.shape, tuple(self.code), counter
                )
                with self.apart() as declaration:
                    result = new_array(self, name, [count, *shape], _dtype(element), zeroed=False)
                row = arrays.subscript(self, result, [Scalar((index,), PY_INT, nonnegative=True)])
                arrays.assign(self, row, element)
        finally:
            self.arrays.loop = outer
        self.code += declaration + code
        return result

    def _element(self, node: ast.ListComp, item: Value) -> Number | View | Lazy:
        """The element of a comprehension for one item, as a number or an array."""
        home, target = self.frame.definition, node.generators[0].target
        if (key := (home, node)) not in self._definitions:
            value = node.elt
            if isinstance(value, ast.ListComp):
                value = ast.Call(ast.Name("array'", ast.Load()), [value], [])
            steps = ast.Assign([target], ast.Name("item'", ast.Load())), ast.Return(value)
            body: list[ast.stmt] = [nests.placed(stmt, node) for stmt in steps]
            self._definitions[key] = self._inner(
                home, "<comprehension>", body, mentioned(*body) & home.locals
            )
        inner = self._definitions[key]
        _, values = self._captured(*inner.body, own=bound(*inner.body))
        found = self.inlined(inner, {}, node, values | {"item'": item, "array'": Fixed(np.array)})
        found = parameters.new_from(self, found) if isinstance(found, tuple) else found
        if not isinstance(found, Number | View | Lazy):
            raise Refusal(f"{describe(found)} cannot be an element of an array")
        return found


def _takes_an_array(function: object) -> bool:
    """Whether one of NumPy's functions makes an array of its first argument before it does anything else."""
    names = "array asarray sum prod mean var std min max amin amax argmin argmax any all cumsum median dot"
    return isinstance(function, np.ufunc) or any(function is getattr(np, name) for name in names.split())


def _identity(call: ast.Call) -> Comprehension:
    """The generator that gives each item of a call's first argument. It is kept for later passes."""
    if "identity" not in vars(call):
        clause = ast.comprehension(ast.Name("item'0", ast.Store()), call.args[0], [], 0)
        vars(call)["identity"] = nests.placed(
            ast.GeneratorExp(ast.Name("item'0", ast.Load()), [clause]), call
        )
    return vars(call)["identity"]  # type: ignore[no-any-return]


def _dtype(element: Number | View | Lazy) -> Dtype:
    return parameters.wanted(NONE, [element]) if isinstance(element, Number) else settled(element)


def _invariant(shape: Sequence[ir.Expr], body: ir.Block, counter: ir.Var) -> list[ir.Expr]:
    """The shape of each element of a comprehension, in terms of what is known before its loop."""
    extents = tuple(shape)
    for stmt in reversed(body):
        if isinstance(stmt, ir.Assign):
            extents = substitute(extents, {stmt.var: stmt.value})
        elif not storage_in(extents).isdisjoint(assigned((stmt,))):
            break
    if not storage_in(extents).isdisjoint({counter, *assigned(body), *stored(body)}):
        raise Refusal(
            "the elements of this array may differ in shape", "Fill an array from np.zeros in a loop."
        )
    return list(extents)

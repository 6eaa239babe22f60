"""Lambdas and comprehensions, which are inlined as functions, and the built-in functions that run over items.

A comprehension with what consumes it becomes the loop that a user would write, so a sum keeps Python's order.
"""

from __future__ import annotations

import ast
import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import arrays, calls, consumers, lists, nests, parameters
from polymagic.frontends.python.consumers import Comprehension
from polymagic.frontends.python.definitions import Definition, parameters_of
from polymagic.frontends.python.elements import new_array
from polymagic.frontends.python.joins import Scope
from polymagic.frontends.python.loops import MOST_UNROLLED
from polymagic.frontends.python.names import Names, bound, mentioned, peeled, visible
from polymagic.frontends.python.refusals import TwoTypes
from polymagic.frontends.python.statements import Statements
from polymagic.frontends.python.values import (
    NONE,
    PY_INT,
    Closure,
    Dtype,
    Fixed,
    Items,
    Iteration,
    Lazy,
    Maybe,
    Number,
    Scalar,
    Value,
    View,
    describe,
    literal,
)
from polymagic.frontends.records import LONGEST_TUPLE
from polymagic.ir import nodes as ir
from polymagic.ir.operations import op
from polymagic.ir.traverse import assigned, stored, substitute
from polymagic.ir.traverse import mentioned as storage_in
from polymagic.ir.types import F64

# A reduction of up to so many items is unrolled.
_BRIEF = 9
_OPTIONS: dict[object, tuple[str, ...]] = {
    sum: ("start",), math.prod: ("start",), min: ("key", "default"), max: ("key", "default"),
    any: (), all: (), list: (), tuple: (),
}  # fmt: skip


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
        late = set(bound(*home.body) if home.outermost or self.frame.turns else ())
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
        result = self.inlined(
            self._definitions[key], {**closure.defaults, **given}, call, dict(closure.fields)
        )
        return self.assured(result, TypeError, "a lambda returned None")

    def _first_items(self, node: Comprehension) -> Iteration:
        if any(clause.is_async for clause in node.generators):
            raise Refusal("`async` is not supported")
        with self.at(node.generators[0].iter):
            return calls.iteration(self, self.value(node.generators[0].iter))

    def _run(self, template: str, node: Comprehension, given: Scope, most_unrolled: int = _BRIEF) -> Value:
        """Inline a consumer's code for a comprehension, with some variables `given` beside the user's."""
        home, most = self.frame.definition, min(most_unrolled, MOST_UNROLLED // self.repeats)
        if (key := (home, node, template, most)) not in self._definitions:
            body = consumers.written_out(template, node, most)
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
        return self._run(consumers.LIST, node, {"items'": items}, LONGEST_TUPLE)

    def consume(self, function: Value, call: ast.Call) -> Value | None:
        if not call.args and any(function == Fixed(each) for each in (sum, math.prod, any, all)):
            raise Refusal("this needs something to run over")
        if not (isinstance(function, Fixed) and call.args) or isinstance(first := call.args[0], ast.Starred):
            return None
        thing = function.value
        if thing is consumers.compensates:
            return literal(consumers.is_compensated(*self.values(call.args)))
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
            template = consumers.SEARCH if isinstance(node, ast.GeneratorExp) else consumers.FULL_SEARCH
            return self._run(
                template.format(test="not" if thing is all else "", answer=thing is any), node, given
            )
        if thing is sum and consumers.COMPENSATES:
            tools = {"compensates'": consumers.compensates, "abs'": abs, "isfinite'": math.isfinite}
            return self._run(
                consumers.COMPENSATED_SUM, node, given | {name: Fixed(each) for name, each in tools.items()}
            )
        if thing in (sum, math.prod):
            return self._run(consumers.PLAIN_SUM if thing is sum else consumers.PRODUCT, node, given)
        template = consumers.EXTREME.format(
            rank="item_" if options.get("key'", NONE) == NONE else "key_(item_)",
            beats="<" if thing is min else ">",
            otherwise="return default_" if "default'" in options else "",
        )
        if (best := self._run(template, node, given)) == NONE and "default'" not in options:
            raise Refusal("there are no items to compare")
        is_none = options.get("default'") == NONE
        if is_none and isinstance(best, Maybe):
            raise Refusal("this may be an item or None", "Give it a default of the items' type.")
        return self.assured(best, ValueError, "there are no items to compare")

    def _with_array(self, function: Fixed, call: ast.Call, node: ast.ListComp) -> Value:
        """Translate a call of NumPy's whose first argument is a comprehension, which need not be short."""
        items = self._first_items(node)
        if (
            isinstance(items.count, ir.Const)
            and items.count.value <= _BRIEF
            and not isinstance(node.elt, ast.ListComp)
        ):
            return self.invoke(function, *self.arguments(call, [self._list_of(node, items)]), call)
        dtype: Value = NONE
        if is_made := function.value in (np.array, np.asarray):
            (_, *rest), kwargs = self.arguments(call, [NONE])
            dtype = kwargs.get("dtype", (*rest, NONE)[0])
        array = self._array_of(node, items, dtype)
        is_like_empty = len(array.shape) == 1 and (dtype != NONE or array.dtype == Dtype(F64))
        if not (is_like_empty or self.surely(op("lt", 0, items.count))):
            if not self.surely(op("le", items.count, 0)):
                cause = "this comprehension may be empty, and NumPy then gives it another dtype or shape"
                raise TwoTypes(cause, "Give np.array a dtype, or fill an array from np.zeros in a loop.")
            array = parameters.new_from(self, Items(), dtype)
        if is_made:
            return self.invoke(Fixed(np.asarray), [array, *rest], kwargs, call)
        return self.invoke(function, *self.arguments(call, [array]), call)

    def _array_of(self, node: ast.ListComp, items: Iteration, dtype: Value) -> View:
        """The array that NumPy makes of a comprehension's list."""
        first, *others = node.generators
        if others or first.ifs or items.is_unrolled:
            found = self._list_of(node, items)
            return parameters.new_from(self, found, dtype)
        count, name = self.saved(op("max", items.count, 0), "size"), self.wanted_name
        source = ir.SourceLoop(min(bound(first.target), default="item"), self.span)
        outer, self.arrays.loop = self.arrays.loop, ir.Label("body")
        try:
            with self.apart() as code, self.loop(source, count) as counter:
                self.varying.add(index := self.saved(counter, source.name))  # type: ignore[arg-type]
                element = self._element(node, items.item(index), dtype)
                shape = _invariant(
                    () if isinstance(element, Number) else element.shape, tuple(self.code), counter
                )
                with self.apart() as declaration:
                    result = new_array(
                        self, name, [count, *shape], parameters.wanted(dtype, [element]), zeroed=False
                    )
                row = arrays.subscript(self, result, [Scalar((index,), PY_INT, nonnegative=True)])
                arrays.assign(self, row, element)
        finally:
            self.arrays.loop = outer
        self.code += declaration + code
        return result

    def _element(self, node: ast.ListComp, item: Value, dtype: Value) -> Number | View | Lazy:
        """The element of a comprehension for one item, as a number or an array."""
        home, target = self.frame.definition, node.generators[0].target
        if (key := (home, node)) not in self._definitions:
            value = node.elt
            if isinstance(value, ast.ListComp):
                value = ast.Call(ast.Name("array'", ast.Load()), [value, ast.Name("dtype'", ast.Load())], [])
            steps = ast.Assign([target], ast.Name("item'", ast.Load())), ast.Return(value)
            body: list[ast.stmt] = [nests.placed(stmt, node) for stmt in steps]
            self._definitions[key] = self._inner(
                home, "<comprehension>", body, mentioned(*body) & home.locals
            )
        inner = self._definitions[key]
        _, values = self._captured(*inner.body, own=bound(*inner.body))
        found = self.inlined(
            inner, {}, node, values | {"item'": item, "array'": Fixed(np.array), "dtype'": dtype}
        )
        found = parameters.new_from(self, found, dtype) if isinstance(found, tuple) else found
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

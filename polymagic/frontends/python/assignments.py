"""Python's assignments: to names, to the elements of arrays and lists, to a shape, and `del`."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from dataclasses import replace

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import arrays, calls, lists, records, selection, sequences, shapes
from polymagic.frontends.python.builder import TEMPORARY
from polymagic.frontends.python.elements import by_value, load
from polymagic.frontends.python.expressions import Expressions
from polymagic.frontends.python.names import peeled
from polymagic.frontends.python.refusals import refusal
from polymagic.frontends.python.values import (
    Closure,
    Items,
    Iteration,
    Maybe,
    Mixed,
    Scalar,
    Value,
    View,
    contents,
    describe,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, const, op


class Assignments(Expressions):
    def assign(self, targets: Sequence[ast.expr], source: ast.expr) -> None:
        self.wanted_name = targets[0].id if isinstance(targets[0], ast.Name) else TEMPORARY
        value = self.value(source)
        if (
            len(targets) > 1
            or isinstance(value, tuple)
            or any(isinstance(n, ast.Call) for n in ast.walk(targets[0]))
        ):
            value = self.frozen(value)
        if len(targets) > 1:
            value = lists.held(value, lists.ELSEWHERE)
        for target in targets:
            self.bind(target, value)

    def bind(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                if "'" not in name:  # the translator's own variables have one name for each list
                    value = self.sharing.bind(self.frame.holder(name), value)
                self.scope[name] = self._variable_for(name, value)
            case ast.Tuple(parts) | ast.List(parts) if any(isinstance(p, ast.Starred) for p in parts):
                self._unpack_with_rest(parts, [self.frozen(each) for each in sequences.items_of(self, value)])
            case ast.Tuple(parts) | ast.List(parts):
                items = calls.iteration(self, value)
                right = op("eq", items.count, len(parts))
                if right == FALSE:
                    raise Refusal(f"{describe(value)} cannot be unpacked into {len(parts)} names")
                self.check(right, ValueError, f"the array does not have {len(parts)} items to unpack")
                for part, item in [(part, self.frozen(items.item(const(k)))) for k, part in enumerate(parts)]:
                    self.bind(part, item)
            case ast.Subscript():
                with self.at(target):
                    if slot := self._list_place(target):
                        return self._store_item(*slot, value)
                    place = self._writable(target)
                    arrays.assign(self, place, value) if isinstance(place, View) else place.write(value)
            case ast.Attribute(ast.Name() as owner, "shape"):
                self._set_shape(owner, value)
            case _:
                raise refusal(target) or Refusal("only names and elements of arrays can be assigned")

    def _unpack_with_rest(self, parts: Sequence[ast.expr], items: list[Value]) -> None:
        first = next(k for k, part in enumerate(parts) if isinstance(part, ast.Starred))
        if (stop := first + len(items) - len(parts) + 1) < first:
            raise Refusal(f"{len(items)} items cannot be unpacked into {len(parts) - 1} names or more")
        for part, item in zip(parts, [*items[:first], Items(items[first:stop]), *items[stop:]], strict=True):
            self.bind(part.value if isinstance(part, ast.Starred) else part, item)

    def _writable(self, target: ast.Subscript) -> View | selection.Masked | selection.Indexed:
        place = self.subscript(target)
        assert isinstance(place, View | selection.Masked | selection.Indexed)
        return place

    def named(self, name: str, value: Value) -> Value:
        if any(isinstance(each, Iteration) and each.once for each in contents(value)):
            raise Refusal("an iterator cannot be kept in a variable", "Make it in the `for` statement.")
        return self.frozen(value, name)

    def _keepable(self, name: str, value: Value) -> Value:
        for late in (min(each.late) for each in contents(value) if isinstance(each, Closure) and each.late):
            cause = f"this lambda is kept, and uses `{late}`, which is assigned again afterwards"
            raise Refusal(cause, f"Pass `{late}` to it as an argument.")
        return self.named(name, value)

    def _variable_for(self, name: str, value: Value) -> Value:
        if isinstance(value, Mixed) and name in self.frame.changing:
            place = self.frame.joins.place(name, value)
            self.frame.joins.move(value, place, [])
            return place
        if not isinstance(value, Scalar):
            return self._keepable(name, value)
        if all(isinstance(part, ir.Const) or part in self.steady for part in value.parts):
            return value
        if name not in self.frame.changing or value.dtype.is_complex:
            return self.kept(value, name)
        (var,) = self.frame.joins.variables(name, value.dtype)
        self.code.append(ir.Assign(var, value.expr, self.span))
        return replace(value, parts=(var,))

    def update(self, stmt: ast.AugAssign) -> None:
        target = stmt.target
        place: Value | selection.Masked | selection.Indexed
        if item := self._list_place(target):
            place = functools.reduce(functools.partial(calls.pick, self), item[1], self._list(item[0]))
        else:
            place = self._writable(target) if isinstance(target, ast.Subscript) else self.value(target)
        if isinstance(target, ast.Attribute) and records.is_read_only(self.value(target.value), target.attr):
            raise Refusal(f"`{ast.unparse(target)}` cannot be assigned", "Update its elements, with [...].")
        if isinstance(place, Items):
            raise Refusal(
                "a list cannot grow", "Fill an array from np.zeros, and count how much of it is used."
            )
        if isinstance(place, selection.Masked | selection.Indexed):
            result = self.operate(stmt.op, *self.values([stmt.value], [place.read()]))
            arrays.check_in_place(result, place.view.dtype)
            return place.write(result)
        if not isinstance(place, View):
            result = self.operate(stmt.op, *self.values([stmt.value], [place]))
            return self._store_item(*item, result) if item else self.bind(target, result)
        old = load(self, place) if place.is_element else place
        result = self.operate(stmt.op, *self.values([stmt.value], [old]))
        return (arrays.assign if place.is_element else arrays.update)(self, place, result)

    def _list_place(self, target: ast.expr) -> tuple[str, list[ir.Expr]] | None:
        """If a target is an item of a list in a variable, evaluate its subscripts and give them."""
        root, keys = peeled(target)
        if not (isinstance(root, ast.Name) and keys and root.id in self.scope):
            return None
        found = self.scope[root.id]
        lengths = lists.lengths(found.value if isinstance(found, Maybe) else found)
        if len(lengths) < len(keys) or any(isinstance(key, ast.Slice) for key in keys):
            return None
        self.value(root)
        pairs = zip(keys, lengths, strict=False)
        return root.id, [sequences.position(self, by_value(self, self.value(key)), n) for key, n in pairs]

    def _list(self, name: str) -> Value:
        return found.value if isinstance(found := self.scope[name], Maybe) else found

    def _store_item(self, name: str, indices: Sequence[ir.Expr], value: Value) -> None:
        self.sharing.write(holder := self.frame.holder(name))
        value = self._keepable(name, self.sharing.bind(holder, value))
        self.scope[name] = lists.replaced(self, self._list(name), indices, value)

    def _set_shape(self, owner: ast.Name, shape: Value) -> None:
        """Translate `a.shape = ...` as a new value for `a`, if no other name can be the same object."""
        view = self.value(owner)
        if not isinstance(view, View):
            raise Refusal(f"the shape of {describe(view)} cannot be assigned")
        others = (
            each
            for frame in self.frames
            for name, value in (frame.scope or {}).items()
            if not (frame is self.frame and name == owner.id)
            for each in contents(value)
            if isinstance(each, View) and len(each.shape) == len(view.shape)
        )
        is_shared = any(each == view or each.array in self.arrays.roaming for each in others)
        result = shapes.reshape(self, view, shape)
        is_view = result.array not in self.arrays.doubts
        if is_shared or self.frame.loops or view.array not in self.arrays.fresh or not is_view:
            raise Refusal(
                "only a new array with one name can be assigned a shape, outside loops",
                f"Write {owner.id} = {owner.id}.reshape(...).",
            )
        self.scope[owner.id] = result

    def delete(self, target: ast.expr) -> None:
        if not (isinstance(target, ast.Name) and self.frame.definition.function):
            raise Refusal("`del` only takes the variables of a function", "Leave it out.")
        if target.id in self.frame.changing and self.frame.loops:
            raise Refusal("`del` cannot take a variable that a loop carries", "Leave it out.")
        self.value(target)
        del self.scope[target.id]

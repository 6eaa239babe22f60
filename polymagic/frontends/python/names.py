"""Which names a piece of Python binds, and which are live where."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from weakref import WeakKeyDictionary

Names = frozenset[str]
_OUTLINED = ast.stmt, ast.excepthandler, ast.match_case
COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp
_uses: WeakKeyDictionary[ast.AST, set[tuple[str, type]]] = WeakKeyDictionary()


def outline(node: ast.AST) -> list[ast.AST]:
    """A node and the statements in it, in the order of `ast.walk`, which would visit each expression too."""
    found = [node]
    for each in found:
        if hasattr(each, "body") or isinstance(each, ast.Match):
            found += (child for child in ast.iter_child_nodes(each) if isinstance(child, _OUTLINED))
    return found


def visible(*nodes: ast.AST) -> Iterator[ast.AST]:
    """As `ast.walk`, but without the variables of comprehensions and lambdas, or their attributes."""
    found = [(node, Names()) for node in nodes]
    for node, hidden in found:
        root = node
        while hidden and isinstance(root, ast.Attribute):
            root = root.value
        if isinstance(root, ast.Name) and root.id in hidden:
            continue
        yield node
        if isinstance(node, ast.Lambda):
            own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
            found += [(node.args, hidden), (node.body, hidden | own)]
        elif isinstance(node, COMPREHENSIONS):
            first, inner = node.generators[0], hidden | bound(*(each.target for each in node.generators))
            rest = (first.target, *first.ifs, *(c for c in ast.iter_child_nodes(node) if c is not first))
            found += [(first.iter, hidden), *((each, inner) for each in rest)]
        else:
            found += ((child, hidden) for child in ast.iter_child_nodes(node))


def _own_uses(node: ast.AST) -> set[tuple[str, type]]:
    """The names outside the statements in a node, each with its context. Many passes ask for them.

    `del` both needs a name and changes it.
    """
    if node not in _uses:
        parts = [child for child in ast.iter_child_nodes(node) if not isinstance(child, _OUTLINED)]
        inside = visible(node) if isinstance(node, ast.expr) else visible(*parts)
        uses = {(each.id, type(each.ctx)) for each in inside if isinstance(each, ast.Name)}
        _uses[node] = uses | {
            (name, c) for name, how in uses if how is ast.Del for c in (ast.Load, ast.Store)
        }
    return _uses[node]


def _names(nodes: Iterable[ast.AST | None], context: type) -> Names:
    found = (use for node in nodes if node for part in outline(node) for use in _own_uses(part))
    return frozenset(name for name, how in found if issubclass(how, context))


def mentioned(*nodes: ast.AST) -> Names:
    return _names(nodes, ast.expr_context)


def bound(*nodes: ast.AST) -> Names:
    return _names(nodes, ast.Store)


def subscripted(*nodes: ast.AST) -> Names:
    """The names whose items are assigned, as `a` is in `a[i][j] = 0`."""
    found = (n for n in visible(*nodes) if isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store))
    return Names(root.id for root, _ in map(peeled, found) if isinstance(root, ast.Name))


def peeled(node: ast.expr) -> tuple[ast.expr, list[ast.expr]]:
    """Split `a[i][j]` into `a` and its subscripts."""
    keys: list[ast.expr] = []
    while isinstance(node, ast.Subscript):
        keys.insert(0, node.slice)
        node = node.value
    return node, keys


def accumulations(loop: ast.stmt) -> Iterator[tuple[str, int]]:
    """The name and the line of each `t += ...` or `t = t + ...`, and likewise for `-` and `*`."""
    for node in outline(loop):
        match node:
            case ast.AugAssign(ast.Name(name), ast.Add() | ast.Sub() | ast.Mult()):
                yield name, node.lineno
            case ast.Assign([ast.Name(name)], ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult()) as value):
                if name in _names([value], ast.Load):
                    yield name, node.lineno


class Liveness:
    """A backward analysis of which names are live in a Python function.

    `after` has the names that are live after each statement, and `head` those at the top of each loop.
    """

    def __init__(self) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.head: dict[ast.stmt, Names] = {}
        self._exposed: dict[ast.stmt, Names] = {}

    def before(
        self, body: Sequence[ast.stmt], live: Names, exits: tuple[Names, Names] = (Names(), Names())
    ) -> Names:
        """The names that are live before some statements.

        `exits` has what is live after a `break` and after a `continue`.
        """
        for stmt in reversed(body):
            self.after[stmt] = live
            live = self._before(stmt, live, exits)
        return live

    def _before(self, stmt: ast.stmt, live: Names, exits: tuple[Names, Names]) -> Names:
        match stmt:
            case ast.If(test, body, orelse):
                return (
                    self.before(body, live, exits)
                    | self.before(orelse, live, exits)
                    | _names([test], ast.Load)
                )
            case ast.For() | ast.While():
                target, condition = getattr(stmt, "target", None), getattr(stmt, "test", None)
                if stmt not in self._exposed:
                    self._exposed[stmt] = self.before(stmt.body, Names()) - _names([target], ast.Store)
                leaving = self.before(stmt.orelse, live, exits) | live
                self.head[stmt] = head = leaving | self._exposed[stmt] | _names([target, condition], ast.Load)
                self.before(stmt.body, head, (live, head))
                return head | _names([getattr(stmt, "iter", None)], ast.Load)
            case ast.Break() | ast.Continue():
                return exits[isinstance(stmt, ast.Continue)]
            case ast.Return() | ast.Raise():
                return _names([stmt], ast.Load)
            case ast.AugAssign():
                return live | _names([stmt], ast.expr_context)
        return live - bound(stmt) | _names([stmt], ast.Load)

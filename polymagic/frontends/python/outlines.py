"""A function's statements as the places where a compiled piece may start, with what is live at each."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from polymagic.frontends.python import side_exits
from polymagic.frontends.python.definitions import Definition
from polymagic.frontends.python.names import Names

LOOPS = ast.For, ast.While
SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda
_PLAIN = ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Return, ast.If, ast.Assert, *LOOPS
_INERT = ast.Global, ast.Nonlocal, ast.Pass, ast.Break, ast.Continue
# These may go on after an exception, and so see what a statement had done until then.
_CATCHING = ast.Try, ast.TryStar, ast.With
# The most statements of one block in a piece, which keeps the search for pieces linear.
_LONGEST_RUN = 200


def blocks(stmt: ast.stmt) -> list[list[ast.stmt]]:
    """The blocks of a statement that run in the same scope as it does."""
    if isinstance(stmt, SCOPES):
        return []
    owners = [stmt, *getattr(stmt, "handlers", ()), *getattr(stmt, "cases", ())]
    found = (getattr(owner, name, None) for owner in owners for name in ("body", "orelse", "finalbody"))
    return [block for block in found if block]


def within(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of a block at any depth, in the source's order."""
    pending = list(reversed(body))
    while pending:
        yield (stmt := pending.pop())
        pending += (each for block in reversed(blocks(stmt)) for each in reversed(block))


def header(stmt: ast.stmt) -> list[ast.AST]:
    """A statement and all the nodes in it, but for those of its blocks."""
    inner = {id(each) for block in blocks(stmt) for each in block}
    found: list[ast.AST] = [stmt]
    for node in found:
        found += (child for child in ast.iter_child_nodes(node) if id(child) not in inner)
    return found


def start_of(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 1), getattr(node, "col_offset", 0)


def reads(stmt: ast.stmt) -> Names:
    """The names whose values a statement needs, apart from its blocks."""
    names = (n.id for n in header(stmt) if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Store))
    updated = stmt.target if isinstance(stmt, ast.AugAssign) else None
    return Names([*names, updated.id] if isinstance(updated, ast.Name) else names)


def overwrites(stmt: ast.stmt) -> Names:
    """The names that an assignment is certain to bind, or a `for` in each iteration."""
    found: list[ast.expr] = []
    if isinstance(stmt, ast.Assign):
        found += stmt.targets
    elif isinstance(stmt, ast.For) or (isinstance(stmt, ast.AnnAssign) and stmt.value):
        found.append(stmt.target)
    for target in found:
        found += target.elts if isinstance(target, ast.Tuple | ast.List) else ()
    return Names(target.id for target in found if isinstance(target, ast.Name))


def exposed(body: Sequence[ast.stmt]) -> Names:
    """The names that some statements may read before they have bound them."""
    found, certain = set[str](), set[str]()
    for stmt in body:
        inner = Names().union(*map(exposed, blocks(stmt)[1:] if isinstance(stmt, ast.For) else blocks(stmt)))
        if isinstance(stmt, ast.For):
            inner |= exposed(stmt.body) - overwrites(stmt)
        found |= (reads(stmt) | inner) - certain
        if not isinstance(stmt, ast.For):
            certain |= overwrites(stmt)
    return Names(found)


def _escapes(stmt: ast.stmt) -> bool:
    """Whether a statement has a `break` or a `continue` of a loop around it."""
    inner = [stmt.orelse] if isinstance(stmt, LOOPS) else blocks(stmt)
    return isinstance(stmt, ast.Break | ast.Continue) or any(_escapes(s) for block in inner for s in block)


@dataclass(eq=False)
class Site:
    """A statement before which the interpreter can hand over to compiled code.

    `live` has the names that may be read after it. It `is_guarded` inside a `try` or a `with`. A site
    that `is_resumption` is the rest of a loop, whose `exits` are the branches that may be side exits.
    """

    number: int
    stmt: ast.stmt
    in_loop: bool
    is_guarded: bool
    live: Names
    following: Site | None = field(default=None, repr=False)
    is_resumption: bool = False
    exits: Sequence[ast.If] = ()

    @functools.cached_property
    def may_compile(self) -> bool:
        """Whether its syntax allows it to be in a piece."""
        if not isinstance(self.stmt, _PLAIN) or _escapes(self.stmt):
            return False
        return not any(map(side_exits.is_never_in_a_piece, ast.walk(self.stmt)))

    @functools.cached_property
    def returns(self) -> bool:
        return any(isinstance(each, ast.Return) for each in within([self.stmt]))

    @functools.cached_property
    def has_loop(self) -> bool:
        return any(isinstance(each, LOOPS) for each in within([self.stmt]))

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(sorted(exposed([self.stmt])))

    def run(self) -> list[Site]:
        """The longest run of statements from this one that a piece could have. A `return` ends it."""
        found: list[Site] = []
        site: Site | None = self
        while site and site.may_compile and len(found) < _LONGEST_RUN:
            found.append(site)
            site = None if site.returns else site.following
        return found


class Outline:
    """The sites of a function or of some bare loops.

    The `lasting` names can be read from elsewhere, as by a closure, so they are always live. `resumptions`
    has the second site of each loop that can be resumed.
    """

    def __init__(self, definition: Definition, lasting: Names) -> None:
        self.sites: list[Site] = []
        self.by_statement: dict[ast.stmt, Site] = {}
        self.resumptions: dict[ast.stmt, Site] = {}
        self._block(definition.body, Names(), lasting, False, False)

    def _block(
        self, body: Sequence[ast.stmt], live: Names, lasting: Names, in_loop: bool, is_guarded: bool
    ) -> None:
        following: Site | None = None
        for stmt in reversed(body):
            is_text = isinstance(stmt, ast.Expr) and isinstance(stmt.value, ast.Constant)
            if is_text or isinstance(stmt, _INERT):
                following = None
                continue
            following = Site(len(self.sites), stmt, in_loop, is_guarded, live | lasting, following)
            self.sites.append(following)
            self.by_statement[stmt] = following
            if side_exits.is_resumable(stmt):
                place = len(self.sites), stmt, in_loop, is_guarded, live | lasting
                self.resumptions[stmt] = Site(*place, is_resumption=True, exits=side_exits.candidates(stmt))
                self.sites.append(self.resumptions[stmt])
            needed = exposed([stmt])
            for block in blocks(stmt):
                if isinstance(stmt, _CATCHING):  # any statement may be followed by any later block
                    anywhere = lasting.union(live, *map(reads, within([stmt])))
                    self._block(block, Names(), anywhere, in_loop, True)
                elif isinstance(stmt, LOOPS) and block is stmt.body:  # so may one by `break` or `continue`
                    self._block(block, Names(), lasting | live | needed, True, is_guarded)
                else:
                    self._block(block, live, lasting, in_loop, is_guarded)
            live = (live if isinstance(stmt, ast.For) else live - overwrites(stmt)) | needed

    def leaving_at(self, resumption: Site, exits: Sequence[ast.If]) -> Site:
        """The rest of a loop as a statement of its own, with these side exits."""
        live = resumption.live.union(exposed(exits), *(self.by_statement[each].live for each in exits))
        loop = side_exits.with_exits(resumption.stmt, exits)
        return replace(resumption, stmt=loop, live=live | {side_exits.TRIPS, side_exits.EXIT})

"""Keeps a loop compiled although an `if` in it is not, by leaving compiled code when that branch is taken.

    for t in range(n):              for t in range(start', stop'):
                                        trips' += 1
        x = step(x)                     x = step(x)
        if t % 1000 == 0:               if t % 1000 == 0:
            print(x)                        exit' = 1; break

The interpreter then finishes that iteration from the branch on, and hands the rest of the loop back.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Collection
from typing import Any

from polymagic.frontends.python.names import Names, bound
from polymagic.frontends.python.refusals import refusal

# No name of the user's has a prime. `EXIT` numbers the candidates from 1.
START, STOP, STEP, TRIPS, EXIT = "start'", "stop'", "step'", "trips'", "exit'"
VARIABLES = Names([START, STOP, STEP, TRIPS, EXIT])


def is_never_in_a_piece(node: ast.AST) -> bool:
    """Whether a node is refused, or changes the function's variables in a way that no result could tell."""
    return isinstance(node, ast.Delete | ast.Import | ast.ImportFrom) or refusal(node) is not None


def needs_python(*nodes: ast.AST) -> bool:
    """Whether the syntax alone keeps some code out of a loop with side exits."""
    found = (each for node in nodes for each in ast.walk(node))
    return any(isinstance(each, ast.Return) or is_never_in_a_piece(each) for each in found)


def candidates(loop: ast.stmt) -> list[ast.If]:
    """The branches that could be side exits of a loop."""
    return [stmt for stmt in getattr(loop, "body", ()) if isinstance(stmt, ast.If) and not stmt.orelse]


def is_resumable(loop: ast.stmt) -> bool:
    """Whether a statement is a loop that compiled code could take up at any iteration."""
    match loop:
        case ast.While(head, body, []):
            pass
        case ast.For(ast.Name(name), ast.Call(ast.Name("range" | "prange") as head, _, []), body, []):
            if name in bound(*body):
                return False
        case _:
            return False
    branches: dict[ast.stmt, ast.AST] = {each: each.test for each in candidates(loop)}
    return not needs_python(head, *(branches.get(stmt, stmt) for stmt in body))


def with_exits(loop: ast.stmt, exits: Collection[ast.If]) -> ast.stmt:
    """The rest of a loop, which ends at any of the `exits`. It counts its trips if a range does not tell."""

    def at(place: ast.AST, node: Any) -> Any:
        return ast.fix_missing_locations(ast.copy_location(node, place))

    assert isinstance(loop, ast.For | ast.While)
    made = copy.copy(loop)
    count = at(loop, ast.AugAssign(ast.Name(TRIPS, ast.Store()), ast.Add(), ast.Constant(1)))
    made.body = [count] if exits or isinstance(loop, ast.While) else []
    numbers: dict[ast.stmt, int] = {each: k for k, each in enumerate(candidates(loop), 1) if each in exits}
    for stmt in loop.body:
        if isinstance(stmt, ast.If) and stmt in numbers:
            told = ast.Assign([ast.Name(EXIT, ast.Store())], ast.Constant(numbers[stmt]))
            stmt = at(stmt, ast.If(stmt.test, [told, ast.Break()], []))
        made.body.append(stmt)
    if isinstance(made, ast.For) and isinstance(call := made.iter, ast.Call):
        has_step = len(call.args) > 2 or any(isinstance(each, ast.Starred) for each in call.args)
        ends: list[ast.expr] = [ast.Name(name, ast.Load()) for name in (START, STOP, STEP)[: 2 + has_step]]
        made.iter = at(call, ast.Call(call.func, ends, []))
    return made

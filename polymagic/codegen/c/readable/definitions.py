"""Finds where each variable can be defined: in the innermost block that has all of its life."""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import exposed
from polymagic.ir.operations import const
from polymagic.ir.traverse import assigned, blocks, by_age, mentioned, own_mentions, rebuild, statements


def with_definitions(body: ir.Block, arguments: Set[ir.Storage]) -> tuple[ir.Block, set[ir.Stmt]]:
    """The body, and those of its assignments that define their variable.

    A variable that is first set in a branch, and lives beyond it, is defined as zero before.
    """
    found: set[ir.Stmt] = set()

    def defined(block: ir.Block, waiting: set[ir.Var]) -> Iterator[ir.Stmt]:
        # A statement of the source is no scope in C.
        parts = [part for stmt in block for part in _parts(stmt)]
        touched = [waiting & (mentioned(part) | assigned((part,))) for part in parts]
        last = {var: position for position, each in enumerate(touched) for var in each}
        done: set[ir.Var] = set()
        for position, part in enumerate(parts):
            stmt, new = part.body[0] if isinstance(part, ir.Instance) else part, touched[position] - done
            if isinstance(stmt, ir.Assign) and stmt.var in new:
                found.add(stmt := replace(stmt))
                done.add(stmt.var)
            elif new:
                entering = own_mentions(stmt).union(*map(exposed, blocks(stmt))) if blocks(stmt) else new
                for var in by_age(var for var in new if last[var] > position or var in entering):
                    found.add(zero := ir.Assign(var, const(0, var.type)))
                    done.add(var)
                    yield zero
            stmt = rebuild(stmt, block=lambda inner, left=new - done: tuple(defined(inner, left)))  # type: ignore[misc]
            yield replace(part, body=(stmt,)) if isinstance(part, ir.Instance) else stmt

    setters = (stmt for stmt in statements(body) if isinstance(stmt, ir.Assign | ir.Store | ir.Collective))
    own = assigned(tuple(setters))
    return tuple(defined(body, own - arguments)), found


def _parts(stmt: ir.Stmt) -> list[ir.Stmt]:
    """An instance for each statement of an instance."""
    if not isinstance(stmt, ir.Instance):
        return [stmt]
    inner = (part for each in stmt.body for part in _parts(each))
    return [part if isinstance(part, ir.Instance) else replace(stmt, body=(part,)) for part in inner]

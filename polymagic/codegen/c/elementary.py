"""Prints the elementary functions as C."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from polymagic.codegen.elementary import Routine
from polymagic.ir import nodes as ir
from polymagic.ir.text import Printer
from polymagic.ir.traverse import (
    blocks,
    mentioned,
    operands,
    rebuild,
    rewrite,
    size,
    statements,
    substitute,
    walk,
)
from polymagic.ir.types import Type

_LARGEST = 9  # the most nodes of an assignment whose value is written where it is used


def function_name(name: str, type: Type) -> str:
    """Its name in C, which is not that of the platform's own function."""
    return f"pm_{name}{'f' if type.bits == 32 else ''}"


def _live(block: ir.Block, needed: set[ir.Storage]) -> ir.Block:
    """A block without the temporaries that nothing reads, of which C compilers warn."""
    kept = []
    for stmt in reversed(block):
        if isinstance(stmt, ir.Assign) and stmt.var not in needed:
            continue
        needed.update(mentioned(tuple(operands(stmt))))
        kept.append(rebuild(stmt, block=lambda inner: _live(inner, needed)))
    return tuple(reversed(kept))


def compacted(routine: Routine) -> Routine:
    """The same function, with each short value that is used once written in the place of its variable."""
    plain = rewrite(routine.body, lambda n: n.args[0] if isinstance(n, ir.Op) and n.name == "usually" else n)
    body = _live(plain, mentioned(routine.result))
    uses = Counter(node for node in walk((*body, routine.result)) if isinstance(node, ir.Var))
    sets = Counter(stmt.var for stmt in statements(body) if isinstance(stmt, ir.Assign))
    values: dict[ir.Var, ir.Expr] = {}

    def shortened(block: ir.Block) -> Iterator[ir.Stmt]:
        for stmt in block:
            stmt = rebuild(stmt, lambda e: substitute(e, values), lambda inner: tuple(shortened(inner)))
            if (
                isinstance(stmt, ir.Assign)
                and uses[stmt.var] == sets[stmt.var] == 1
                and size((stmt,)) <= _LARGEST
            ):
                values[stmt.var] = stmt.value
            else:
                yield stmt

    body = tuple(shortened(body))
    return Routine(routine.parameters, body, substitute(routine.result, values))


def definition(
    name: str, routine: Routine, printer: Printer, names: dict[ir.Named, str], spelt: Callable[[Type], str]
) -> str:
    """Print a function. `names` is where the printer looks for those of variables, and starts empty."""
    routine = compacted(routine)
    names.update({each: each.name for each in routine.parameters})

    def lines(block: ir.Block, margin: str) -> Iterator[str]:
        for stmt in block:
            if isinstance(stmt, ir.Assign):
                declared = "" if stmt.var in names else f"{spelt(stmt.var.type)} "
                own = names.setdefault(stmt.var, f"t{len(names)}")
                yield f"{margin}{declared}{own} = {printer.text(stmt.value)};"
            else:
                keyword = "if" if isinstance(stmt, ir.If) else "while"
                yield f"{margin}{keyword} ({printer.text(operands(stmt)[0])}) {{"
                yield from (*lines(blocks(stmt)[0], f"{margin}  "), f"{margin}}}")

    parameters = ", ".join(f"{spelt(each.type)} {each.name}" for each in routine.parameters)
    head = f"{spelt(routine.result.type)} {name}({parameters}) {{"
    return "\n".join([head, *lines(routine.body, "  "), f"  return {printer.text(routine.result)};", "}"])

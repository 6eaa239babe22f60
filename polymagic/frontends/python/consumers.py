"""The loops that `sum`, `min`, `any` and their kind stand for, with a comprehension written into them."""

from __future__ import annotations

import ast
import sys

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import mixed, nests
from polymagic.frontends.python.values import (
    PY_FLOAT,
    Number,
    Value,
)

Comprehension = ast.ListComp | ast.GeneratorExp
# What each consumer does. `EACH` stands for the comprehension's loops, and `ITEM` for its element. A name
# that ends in an underscore gets a prime, so that it is none of the user's.
EXTREME = """
found_ = False
for EACH in ():
    item_ = ITEM
    rank_ = {rank}
    if not found_:
        best_, least_, found_ = item_, rank_, True
    elif rank_ {beats} least_:
        best_, least_ = item_, rank_
if found_:
    return best_
{otherwise}
"""
# Since Python 3.12, a sum of Python's own floats makes up for its rounding errors, by Neumaier's method.
COMPENSATED_SUM = """
total_, lost_ = start_, 0.0
for EACH in ():
    item_ = ITEM
    new_ = total_ + item_
    if compensates_(total_, item_):
        lost_ += (total_ - new_) + item_ if abs_(total_) >= abs_(item_) else (item_ - new_) + total_
    total_ = new_
if compensates_(total_):
    return total_ + lost_ if lost_ and isfinite_(lost_) else total_
return total_
"""
PLAIN_SUM = "total_ = start_\nfor EACH in (): total_ = total_ + ITEM\nreturn total_"
PRODUCT = "total_ = start_\nfor EACH in (): total_ = total_ * ITEM\nreturn total_"
LIST = "all_ = []\nfor EACH in (): all_ = all_ + [ITEM]\nreturn all_"
SEARCH = "for EACH in ():\n if {test} ITEM: return {answer}\nreturn not {answer}"
FULL_SEARCH = "answer_ = not {answer}\nfor EACH in ():\n if {test} ITEM: answer_ = {answer}\nreturn answer_"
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


def written_out(template: str, node: Comprehension, most_unrolled: int) -> list[ast.stmt]:
    body = ast.parse(template).body
    for each in (each for stmt in body for each in ast.walk(stmt)):
        ast.copy_location(each, node)
    return [nests.placed(_Filler(node, most_unrolled).visit(stmt), node) for stmt in body]


def compensates() -> None:
    """Stands, in a sum's code, for the test whether a total and a term are Python's own, and one a float."""


def is_compensated(total: Value, item: Value | None = None) -> bool:
    if item is None:
        return (
            isinstance(total, Number)
            and PY_FLOAT in (own := mixed.types_of(total))
            and all(x.weak for x in own)
        )
    if not (isinstance(total, Number) and isinstance(item, Number)):
        return False
    totals, items = mixed.types_of(total), mixed.types_of(item)
    if not any(x.weak and y.weak and max(x.level, y.level) >= 2 for x in totals for y in items):
        return False
    if not (all(x.weak and x.level <= 2 for x in totals) and items == [PY_FLOAT]):
        raise Refusal("Python's way to add these depends on the type of each", "Use float() of each term.")
    return True

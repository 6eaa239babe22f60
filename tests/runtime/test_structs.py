"""How structs, lists of rows and None are bound to parameters, whatever the language."""

import collections

import numpy as np
import pytest

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, const, dense
from polymagic.ir.types import F64, I64
from polymagic.runtime.arguments.signature import Signature

BODY = np.dtype([("kind", "i1"), ("at", "f8", 2)], align=True)


def fill(value, **how):
    """Call a function that sets each number of its one parameter to 7, and return how many rows it has."""
    array = dense("b.at", F64, [count := ir.Var("count", I64), const(2)])
    body = (ir.Store(array, (ZERO, ZERO), const(7, F64)),)
    function = ir.Function("f", (ir.Parameter(array, **how),), (count,), (), body, ())
    with Signature(function).bind([value], {}).dense() as arguments:
        arguments.arrays[array].array[...] = 7
    return arguments.scalars[count]


def test_a_member_is_an_array_of_its_own():
    part, bodies = ir.Part("b", (), BODY, 8, (2,), (8,)), np.zeros((2, 4), BODY)
    assert fill(bodies[:, ::2], part=part) == 4
    assert (bodies["at"][:, ::2] == 7).all() and not bodies["at"][:, 1::2].any() and not bodies["kind"].any()
    assert fill(one := {"kind": 1, "at": [0, 0]}, part=part) == 1 and one == {"kind": 1, "at": [7, 7]}
    assert fill(None, part=part, nullable=True) == 0
    for wrong, error, words in [
        (np.zeros(3, [("kind", "i1"), ("at", "f8", 2)]), TypeError, "needs np.dtype.*align=True"),
        ({"kind": 1}, TypeError, "field `at`"),
        ({"kind": 300, "at": [0, 0]}, OverflowError, r"b\.kind"),
        ({"kind": 0.5, "at": [0, 0]}, TypeError, r"b\.kind"),
        (collections.namedtuple("Body", "kind at")(1, [0, 0]), ValueError, "is written"),
    ]:
        with pytest.raises(error, match=words):
            fill(wrong, part=part)


def test_rows_may_be_a_list():
    assert fill(rows := [np.zeros(2), np.zeros(2)], rows=True) == 2 and (np.array(rows) == 7).all()
    with pytest.raises(ValueError, match="one length"):
        fill([np.zeros(2), np.zeros(3)], rows=True)
    with pytest.raises(ValueError, match="share memory"):
        fill([np.zeros(2)] * 2, rows=True)

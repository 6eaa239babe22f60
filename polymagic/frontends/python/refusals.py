"""The syntax that is never supported, and what to write instead."""

from __future__ import annotations

import ast

from polymagic.frontends.common.writer import Refusal

_USE_ARRAYS = "Use an array from np.zeros, and a loop."
_REFUSED: list[tuple[tuple[type, ...], str, str]] = [
    ((ast.Dict,), "a dict", _USE_ARRAYS),
    ((ast.Set,), "a set", _USE_ARRAYS),
    ((ast.SetComp, ast.DictComp), "a comprehension of a set or a dict", _USE_ARRAYS),
    ((ast.Yield, ast.YieldFrom), "`yield`", _USE_ARRAYS),
    ((ast.FunctionDef,), "a nested function", "Define it outside this one, and pass it what it needs."),
    ((ast.ClassDef,), "a class", "Define it outside, and pass in its numbers and arrays."),
    ((ast.Try,), "`try`", "Test for the case with `if`."),
    ((ast.With,), "`with`", "Put it around the call."),
    ((ast.Global, ast.Nonlocal), "assigning to a global", "Return the value, or store it in an array."),
    ((ast.NamedExpr,), "`:=`", "Assign in a statement of its own."),
    ((ast.Match,), "`match`", "Use `if` and `elif`."),
]
_BY_KIND = {kind: (f"{what} is not supported", hint) for kinds, what, hint in _REFUSED for kind in kinds}


class NotConstant(Refusal):
    """Raised where a number must be known while translating, and is not."""


class TwoTypes(Refusal):
    """Raised where paths meet with values that no one type serves."""


def refusal(node: ast.AST) -> Refusal | None:
    """Why a kind of node is never supported, if it is not."""
    found = _BY_KIND.get(type(getattr(node, "op", node)))
    return Refusal(*found) if found else None

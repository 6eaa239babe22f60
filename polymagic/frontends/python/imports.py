"""Imports inside a function, which are read before it starts, as its globals are."""

from __future__ import annotations

import ast
import functools
import importlib
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from polymagic.frontends.python.names import Names, mentioned

# Importing these early cannot be noticed. Any other module must have been imported already.
_QUIET = "math", "cmath", "itertools", "numpy", "numpy.linalg", "numpy.random"


def _name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _read(module: str, attribute: str | None, missing: object) -> Any:
    found = sys.modules.get(module, missing)
    return getattr(found, attribute, missing) if attribute else found


def _reader(stmt: ast.Import | ast.ImportFrom, alias: ast.alias, missing: object) -> Callable[[], Any] | None:
    if isinstance(stmt, ast.ImportFrom) and stmt.level:
        return None
    module = getattr(stmt, "module", alias.name)
    if module in _QUIET:
        importlib.import_module(module)
    if isinstance(stmt, ast.ImportFrom):
        read = functools.partial(_read, module, alias.name, missing)
    else:
        read = functools.partial(_read, module if alias.asname else _name(alias), None, missing)
    return read if module in sys.modules and read() is not missing else None


def hoisted(
    body: Sequence[ast.stmt], variables: Names, missing: object
) -> dict[ast.stmt, dict[str, Callable[[], Any]]]:
    """The imports at the top level of a body that come before each use of their names, and alone bind them.

    Each has a function for each name that reads its value, or gives `missing`.
    """
    imports = [(k, stmt) for k, stmt in enumerate(body) if isinstance(stmt, ast.Import | ast.ImportFrom)]
    counts = Counter(_name(alias) for _, stmt in imports for alias in stmt.names)
    found: dict[ast.stmt, dict[str, Callable[[], Any]]] = {}
    for k, stmt in imports:
        taken = variables | mentioned(*body[:k])
        free = (alias for alias in stmt.names if counts[_name(alias)] == 1 and _name(alias) not in taken)
        readers = {_name(alias): read for alias in free if (read := _reader(stmt, alias, missing))}
        if len(readers) == len(stmt.names):
            found[stmt] = readers
    return found

"""Runs the statements of a cell that are not compiled, with the cell's `defines` in sight."""

from __future__ import annotations

import ast
import copy
import hashlib
import keyword
import linecache
import types
from collections import ChainMap
from collections.abc import Container, Mapping
from typing import Any, cast

from polymagic.errors import SourceError, Span
from polymagic.frontends.python import cuda_names, numba_names
from polymagic.frontends.python.definitions import MISSING, attach, dotted, parse, span_of
from polymagic.frontends.python.names import bound

IMPORTS = ast.Import | ast.ImportFrom
_HOMES = {"jit": "numba.core.decorators", "njit": "numba.core.decorators", "polyacc": "polymagic.program"}
FILE_PREFIX = "<polyacc "


def file_of(text: str) -> str:
    """The file name of a cell's code, under which tracebacks and `inspect` find its lines."""
    name = f"{FILE_PREFIX}{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:12]}>"
    linecache.cache[name] = len(text), None, [f"{line}\n" for line in text.split("\n")], name
    return name


def adapt(node: ast.AST, defines: Container[str], in_class: bool = False) -> None:
    """Keep what a statement means at the top level, when it is in a function."""
    if isinstance(node, ast.AnnAssign) and not in_class:  # or its name could not be declared global
        node.simple = 0
    if isinstance(node, ast.ClassDef):
        # Its `n = n` would look past the closure to the globals, as a function inside it does not.
        own = [stmt for stmt in node.body if not isinstance(stmt, ast.FunctionDef)]
        names = [each for stmt in own for each in ast.walk(stmt) if isinstance(each, ast.Name)]
        read = {each.id for each in names if isinstance(each.ctx, ast.Load)}
        for name in sorted(name for name in read & bound(*own) if name in defines):
            node.body.insert(0, parse(f"{name} = (lambda: {name})()").body[0])
    for child in ast.iter_child_nodes(node):
        adapt(child, defines, in_class or isinstance(node, ast.ClassDef))


class TopLevel:
    """Runs a cell's top-level statements in Python.

    Its globals are the `variables` themselves. The `defines` are `cells` of a closure around it, so that
    its functions keep them, and a variable of the same name is hidden but not changed.
    """

    def __init__(self, text: str, defines: Mapping[str, object], variables: dict[str, Any]) -> None:
        self._text, self._variables = text, variables
        self._file = file_of(text)
        self.cells: dict[str, types.CellType] = {}
        for name, value in defines.items():
            if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
                raise SourceError(f"{name!r} cannot be defined, since it is not a Python name", Span(1))
            self.cells[name] = types.CellType(self._evaluated(value) if isinstance(value, str) else value)

    def _evaluated(self, text: str) -> Any:
        """Evaluate a define that is given as text, as on the magic's line."""
        earlier = {name: cell.cell_contents for name, cell in self.cells.items()}
        try:
            return eval(text.strip(), self._variables, ChainMap(earlier, self._variables))
        except Exception as error:
            raise SourceError(f"{type(error).__name__}: {error}", Span(1, 1, len(text)), text) from None

    def value(self, name: str) -> Any:
        if name in self.cells:
            return self.cells[name].cell_contents
        return self._variables[name] if name in self._variables else MISSING  # noqa: SIM401

    def run(self, stmt: ast.stmt) -> None:
        """Run one statement. A missing Numba is no error, which lets its kernels be pasted in."""
        written = stmt
        if isinstance(stmt, ast.FunctionDef):
            stmt = copy.copy(stmt)
            stmt.decorator_list = [each for each in stmt.decorator_list if not self._changes_nothing(each)]
        plain = stmt if isinstance(stmt, ast.FunctionDef) and not stmt.decorator_list else None
        try:
            self._execute(stmt)
        except Exception as error:
            if isinstance(error, ImportError) and isinstance(stmt, IMPORTS) and error.name == "numba":
                found = {alias.asname or alias.name: numba_names.stand_in(alias.name) for alias in stmt.names}
                return self._variables.update({name: thing for name, thing in found.items() if thing})
            decorators = getattr(stmt, "decorator_list", [])
            under = "".join(f", under `@{ast.unparse(each)}`" for each in decorators)
            raise self._error(f"{type(error).__name__}: {error}{under}", [*decorators, stmt][0]) from None
        if plain and not (plain.args.vararg or plain.args.kwarg):
            is_for_a_gpu = isinstance(written, ast.FunctionDef) and cuda_names.jit_of(written.decorator_list)
            attach(
                self.value(plain.name), cast(ast.FunctionDef, written) if is_for_a_gpu else plain, self._text
            )

    def _error(self, cause: str, node: ast.AST, hint: str = "") -> SourceError:
        return SourceError(cause, span_of(node, self._text.split("\n")), self._text, hint)

    def _changes_nothing(self, decorator: ast.expr) -> bool:
        """Whether a decorator is one that can be left out.

        Numba's `cache=True` would fail here, and ours would compile twice.
        """
        call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
        if not (path := dotted(call.func)):
            return False
        if cuda_names.within_cuda(path) == ("jit",):  # the translator reads it for itself
            return True
        if (thing := self.value(path[0])) is MISSING:  # pasted without its imports
            name = path[-1] if path[:-1] in ((), ("numba",), ("nb",), ("polymagic",)) else ""
        else:
            for attribute in path[1:]:
                thing = getattr(thing, attribute, None)
            name = getattr(thing, "__name__", "")
            if thing is not numba_names.jit and getattr(thing, "__module__", "") != _HOMES.get(name):
                return False
        if name not in _HOMES:
            return False
        options = {each.arg for each in call.keywords}
        harmless = not options & {"defines", None} if name == "polyacc" else options <= numba_names.HARMLESS
        if call.args or not harmless:
            cause = f"the decorator `@{ast.unparse(decorator)}` may change the result, and is not supported"
            raise self._error(cause, decorator, "Use -D." if name == "polyacc" else numba_names.HINT)
        return True

    def _execute(self, stmt: ast.stmt) -> None:
        named = (getattr(node, "id", None) or getattr(node, "name", None) for node in ast.walk(stmt))
        if not self.cells or self.cells.keys().isdisjoint(named):
            return exec(compile(ast.Module([stmt], []), self._file, "exec"), self._variables)
        adapt(stmt := copy.deepcopy(stmt), self.cells)
        draft = self._enclosed(stmt, [])
        code = self._enclosed(stmt, [*draft.co_varnames, *draft.co_cellvars])
        closure = tuple(self.cells[name] for name in code.co_freevars)
        types.FunctionType(code, self._variables, closure=closure)()

    def _enclosed(self, stmt: ast.stmt, assigned: list[str]) -> types.CodeType:
        """Compile a statement as the body of a function, inside one that has the defines."""
        names = ", ".join(self.cells)
        tree: Any = parse(f"def defines({names}):\n def cell():\n  nonlocal {names}")
        declared = [ast.copy_location(ast.Global([name]), stmt) for name in assigned]
        tree.body[0].body[0].body += [*declared, stmt]
        code = compile(tree, self._file, "exec")
        for _ in ("defines", "cell"):
            code = next(each for each in code.co_consts if isinstance(each, types.CodeType))
        return code

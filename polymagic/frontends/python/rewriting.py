"""Rewrites a Python function so that compiled pieces can stand in for its statements as it runs.

    def f(A):                       def f(A):
                                        on, frame = enter(lambda: (A, i))
        for i in range(9):              if not (on[0] and frame.visit(0)):
                                            for i in range(9):
                                                if on[2]: frame.count(2)
                                                if not (on[1] and frame.visit(1)):
            g(A)                                    frame.callee(3, g)(A) if on[3] else g(A)

The lambda makes each variable a cell, which the frame can read and set. All else is the user's own code, with
its file and its lines, so Python itself gives closures, generators, exceptions and tracebacks their meaning.
A hook that is of no more use is switched off in `on`, and then costs one subscript.
"""

from __future__ import annotations
import __future__

import ast
import copy
import itertools
import types
import warnings
from collections.abc import Sequence
from typing import Any

from polymagic.frontends.python.definitions import MISSING, Definition, dotted, is_library
from polymagic.frontends.python.names import Names, mentioned
from polymagic.frontends.python.outlines import LOOPS, SCOPES, Outline, Site, within
from polymagic.frontends.python.toplevel import adapt, file_of

ENTER, _ON, _FRAME = "_polymagic_enter", "_polymagic_on", "_polymagic_frame"
_VARARGS, _VARKEYWORDS = 4, 8


class Copier(ast.NodeTransformer):
    """A transformer that leaves the tree that it is given as it was."""

    def generic_visit(self, node: ast.AST) -> Any:
        node = copy.copy(node)
        for name, value in ast.iter_fields(node):
            if isinstance(value, list):
                setattr(node, name, list(value))
        return super().generic_visit(node)


def _placed(text: str, place: ast.AST) -> Any:
    """Parse a statement, and put all of it at the start of a node."""
    stmt = ast.parse(text).body[0]
    for node in ast.walk(stmt):
        if "lineno" in node._attributes:
            line, column = getattr(place, "lineno", 1), getattr(place, "col_offset", 0)
            vars(node).update(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
    return stmt


class _Hooks(Copier):
    """Adds the hooks. Those of loops and calls are numbered after the sites."""

    def __init__(self, definition: Definition, outline: Outline, variables: Names) -> None:
        self._definition, self._outline, self._variables = definition, outline, variables
        self.count = len(outline.sites)
        self.loops: dict[int, ast.stmt] = {}
        self.guarded_calls: set[int] = set()
        self._is_guarded = False
        self._exits: dict[ast.stmt, int] = {
            each: k for site in outline.resumptions.values() for k, each in enumerate(site.exits, 1)
        }

    def _number(self) -> int:
        self.count += 1
        return self.count - 1

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, SCOPES):
            return node
        if not (isinstance(node, ast.stmt) and (site := self._outline.by_statement.get(node))):
            return super().visit(node)
        self._is_guarded = site.is_guarded
        own = super().visit(node)
        if number := self._exits.get(node):
            taken = _placed(f"{_FRAME}.takes({number}) if {_FRAME}.exit else 0", node).value
            taken.orelse, own.test = own.test, taken
        if resumption := self._outline.resumptions.get(node):
            self._resume(own, resumption)
        if isinstance(node, LOOPS):
            self.loops[k := self._number()] = node
            own.body.insert(0, _placed(f"if {_ON}[{k}]: {_FRAME}.count({k})", node))
        if not site.may_compile:
            return own
        text = f"if not ({_ON}[{site.number}] and {_FRAME}.visit({site.number})): pass"
        if site.returns:
            text += f"\nelif {_FRAME}.result: return {_FRAME}.result.pop()"
        hook = _placed(text, node)
        hook.body = [own]
        return hook

    def _resume(self, loop: ast.For | ast.While, site: Site) -> None:
        """Let compiled code run a loop's iterations, and the interpreter enter one at a side exit."""
        assert isinstance(site.stmt, LOOPS)
        k, last = site.number, site.stmt.body.index(site.exits[-1]) if site.exits else 0
        if isinstance(loop, ast.For):
            hook = _placed(f"{_FRAME}.iterations({k}, 0) if {_ON}[{k}] else 0", loop).value
            hook.body.args[1], hook.orelse, loop.iter = loop.iter, loop.iter, hook
        else:
            hook = _placed(
                f"not {_FRAME}.finishes({k}) and ({_FRAME}.exit or 0) if {_ON}[{k}] else 0", loop
            ).value
            hook.body.values[1].values[1], hook.orelse, loop.test = loop.test, loop.test, hook
        body: list[ast.stmt] = []
        pairs = zip(site.stmt.body[:last], loop.body, strict=False)
        for is_exit, group in itertools.groupby(pairs, lambda pair: pair[0] in site.exits):
            guard = _placed(f"if not {_FRAME}.exit: pass", loop)
            guard.body = [own for _, own in group]
            body += guard.body if is_exit else [guard]
        loop.body[:last] = body

    def visit_Call(self, node: ast.Call) -> Any:
        own = self.generic_visit(node)
        if not (path := dotted(node.func)):
            return own
        if path[0] not in self._variables:
            root = self._definition.lookup(path[0])
            if root is not MISSING and (is_library(root) or isinstance(root, type)) and _is_fixed(root):
                return own
        k = self._number()
        if self._is_guarded:
            self.guarded_calls.add(k)
        hook = _placed(f"{_FRAME}.callee({k}, 0) if {_ON}[{k}] else 0", node).value
        hook.body.args[1] = own.func
        if any(isinstance(each, ast.Call) and each is not node for each in ast.walk(node)):
            hook.orelse, own.func = own.func, hook
            return own
        # With the whole call on each side, a method is called as fast as before.
        hook.body, hook.orelse = ast.copy_location(ast.Call(hook.body, own.args, own.keywords), node), own
        return hook


def _is_fixed(value: Any) -> bool:
    return isinstance(value, types.ModuleType | types.BuiltinFunctionType | type)


def obstacle(definition: Definition) -> tuple[ast.AST, str] | None:
    """What keeps a function from being rewritten, if anything does, and where that is."""
    is_method = definition.code and "." in definition.code.co_qualname.rpartition("<locals>.")[2]
    for node in (node for stmt in definition.body for node in ast.walk(stmt)):
        match node:
            case ast.Call(ast.Name("locals" | "vars" | "dir" as name), []) if definition.code:
                return node, f"`{name}()` sees every variable"
            case ast.Call(ast.Name("eval" | "exec" as name), [_]) if definition.code:
                return node, f"`{name}` may use any variable"
            case ast.Name(name) | ast.Attribute(_, name) if is_method and name[:2] == "__" != name[-2:]:
                return node, f"`{name}` is private to a class"
    return None


def _parameters(code: types.CodeType | None) -> str:
    """The text of a function's parameters. Their defaults belong to the function, and not to its code."""
    if code is None:
        return ""
    names = iter(code.co_varnames)
    words = [next(names) for _ in range(code.co_argcount)]
    if code.co_posonlyargcount:
        words.insert(code.co_posonlyargcount, "/")
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    if code.co_flags & _VARARGS:
        words.append(f"*{next(names)}")
    elif keywords:
        words.append("*")
    return ", ".join([*words, *keywords, *([f"**{next(names)}"] if code.co_flags & _VARKEYWORDS else [])])


def _compiled(definition: Definition, body: Sequence[ast.stmt], free: Sequence[str]) -> types.CodeType:
    """Compile statements as the body of a function like the definition's, with these names in its closure."""
    code, first = definition.code, definition.body[0]
    name = code.co_name.replace("<lambda>", "anonymous") if code else "cell"
    declared = "" if name in free else f"global {name}\n "
    outer = _placed(f"def outer({', '.join(free)}):\n {declared}def {name}({_parameters(code)}): pass", first)
    inner = outer.body[-1]
    inner.body, inner.lineno = list(body), min(code.co_firstlineno if code else 1, first.lineno)
    flags = code.co_flags & __future__.annotations.compiler_flag if code else 0
    file = code.co_filename if code else file_of(definition.text)
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # the source has given those
        found: types.CodeType = compile(ast.Module([outer], []), file, "exec", flags, dont_inherit=True)
    for _ in ("outer", name):
        found = next(each for each in found.co_consts if isinstance(each, types.CodeType))
    if code is None:
        return found
    # Nested functions keep their very code, which is how their source is known to be up to date.
    nested = {key: each for each in code.co_consts if (key := _identity(each))}
    constants = tuple(nested.get(_identity(each), each) for each in found.co_consts)
    return found.replace(co_qualname=code.co_qualname, co_consts=constants)


def _identity(constant: Any) -> tuple[object, ...]:
    """What tells the code of a nested `def` or `class` from any other. It is empty for all else."""
    if isinstance(constant, types.CodeType) and constant.co_name.isidentifier():
        return constant.co_name, constant.co_firstlineno, constant.co_freevars
    return ()


def without_hooks(definition: Definition, free: Sequence[str]) -> types.CodeType:
    """A function's own code, but with more names in its closure."""
    return _compiled(definition, definition.body, list(dict.fromkeys([*definition.cells, *free])))


class Rewritten:
    """The code of a function or of some bare loops with its hooks, and the first state of their `switches`.

    Bare loops become a function that declares their variables global. `variables` are all the names that the
    code may bind, and those of its closure. `loops` has the loop that each counting hook is in.
    """

    def __init__(self, definition: Definition) -> None:
        free, first, prologue = list(definition.cells), definition.body[0], list[ast.stmt]()
        if code := definition.code:
            own = [*code.co_varnames, *code.co_cellvars]
            declared = [n for s in within(definition.body) if isinstance(s, ast.Global) for n in s.names]
            self.variables = Names([*own, *free, *declared])
            lasting = Names([*code.co_cellvars, *free, *declared])
        else:
            body = copy.deepcopy(definition.body)
            for stmt in body:
                adapt(stmt, definition.cells)
            definition = Definition(
                definition.name, body, definition.text, definition.globals, cells=definition.cells
            )
            draft = _compiled(definition, body, [])
            own = sorted({*draft.co_varnames, *draft.co_cellvars} - set(free))
            prologue += [_placed(f"global {name}", first) for name in own if name.isidentifier()]
            prologue += [_placed(f"nonlocal {name}", first) for name in free]
            self.variables = lasting = Names([*own, *free])
        self.definition, self.outline = definition, Outline(definition, lasting)
        hooks = _Hooks(definition, self.outline, self.variables)
        hooked = [hooks.visit(stmt) for stmt in definition.body]
        names = "".join(f"{name}, " for name in sorted(self.variables & mentioned(*definition.body)))
        prologue.append(_placed(f"{_ON}, {_FRAME} = {ENTER}(lambda: ({names}))", first))
        self.code = _compiled(definition, [*prologue, *hooked], [*free, ENTER])
        self.loops, self.guarded_calls = hooks.loops, hooks.guarded_calls
        asleep = {site.number for site in self.outline.resumptions.values() if not site.exits}
        self.switches = [k not in asleep for k in range(hooks.count)]

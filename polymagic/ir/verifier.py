"""Checks that loop IR is well formed, so that a faulty pass is named where it runs.

A pass ends with `return verifier.after("its name", code)`, which costs nothing unless `enabled` is set, as
it is in tests. A block is checked as a fragment: it may read anything, leave a scope around it, and be for
the host or for a kernel. A function is checked in full.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from polymagic.ir import nodes as ir
from polymagic.ir.operations import CHECKED, COMPARISONS, EXACT_MATH, LIBRARY_MATH
from polymagic.ir.printer import printed, type_name
from polymagic.ir.traverse import blocks, exits, layout_reads, mentioned, operands, statements
from polymagic.ir.types import BOOL, I32, I64, INDEX, Type

Code = TypeVar("Code", ir.Function, ir.Block)

enabled = False

_LINES_SHOWN = 12
_REGISTERS = [f"{what}.{axis}" for what in ("thread", "block", "grid", "size") for axis in "xyz"]
_BINARY_MATH = ("copysign", "pow", "hypot", "atan2", "fmod", "remainder", "fdim", "nextafter")
# The operations whose operands all have the type of the result: how many there are, and that type's kinds.
_UNIFORM = {
    **dict.fromkeys(("add", "sub", "mul", "div"), (2, "iuf")),
    **dict.fromkeys(("min", "max"), (2, "biuf")),
    **dict.fromkeys(("neg", "abs"), (1, "iuf")),
    **dict.fromkeys(("rem", "floordiv", "floormod", "shl", "shr"), (2, "iu")),
    **dict.fromkeys(("and", "or", "xor"), (2, "biu")),
    "not": (1, "biu"),
    **dict.fromkeys((*EXACT_MATH, *LIBRARY_MATH), (1, "f")),
    **dict.fromkeys(_BINARY_MATH, (2, "f")),
    "fma": (3, "f"),
}
# The operations on fixed types: those of the operands, and then that of the result.
_FIXED = {
    **dict.fromkeys(("within", *CHECKED), (I64, I64, I64)),
    **dict.fromkeys(("usually", "apart", "any"), (BOOL, BOOL)),
    **dict.fromkeys(("threads", "size.bytes", *_REGISTERS), (I64,)),
}
_ONLY_IN_KERNELS = ir.Barrier, ir.Packed, ir.Collective
_ONLY_ON_THE_HOST = (
    ir.Tasks,
    ir.Lanes,
    ir.Launch,
    ir.Fallback,
    ir.Disjoint,
    ir.Allocate,
    ir.Foreign,
    ir.Track,
    ir.Need,
)


class InvalidIR(AssertionError):
    """A pass wrote loop IR that breaks a rule. It is the compiler's fault, and never the user's."""


def after(pass_name: str, code: Code) -> Code:
    """Return what a pass has made, having verified it if verification is `enabled`."""
    if enabled:
        verify(code, pass_name)
    return code


def verify(code: ir.Function | ir.Block, pass_name: str = "") -> None:
    """Raise `InvalidIR`, with the offending statement, unless the code is well formed."""
    verifier = _Verifier(pass_name)
    if isinstance(code, ir.Function):
        verifier.function(code)
    else:
        verifier.block(code, _Context(None, frozenset(exits(code))))


@dataclass(frozen=True)
class _Context:
    """What stands around a statement. A fragment's `side` is None.

    `labels` are the scopes that it may leave. Inside `Lanes`, `varying` has the variables that differ
    from lane to lane.
    """

    side: Literal["host", "task", "kernel"] | None
    labels: frozenset[ir.Label] = frozenset()
    varying: frozenset[ir.Var] = frozenset()
    in_loop: bool = False


def _is_well_typed(node: ir.Op) -> bool:
    name, result, types = node.name, node.type, tuple(arg.type for arg in node.args)
    match name:
        case "cast":
            return len(types) == 1
        case "bitcast":
            return len(types) == 1 and types[0].bits == result.bits and types[0].is_float != result.is_float
        case "select":
            return types == (BOOL, result, result)
        case "require":
            return types == (BOOL, result)
        case "ldexp":
            return types == (result, I32) and result.is_float
        case "shuffle":
            return types == (result, I64) and isinstance(node.args[1], ir.Const)
    if name in COMPARISONS:
        return len(types) == 2 and types[0] == types[1] and result == BOOL
    if name in _UNIFORM:
        count, kinds = _UNIFORM[name]
        return types == (result,) * count and result.kind in kinds
    return (*types, result) == _FIXED.get(name)


def _defined_by(stmt: ir.Stmt) -> tuple[ir.Storage, ...]:
    if isinstance(stmt, ir.Assign | ir.Foreign | ir.For | ir.Tasks | ir.Lanes):
        return (stmt.var,)
    return (stmt.array,) if isinstance(stmt, ir.Declare | ir.Allocate | ir.Rebind) else ()


class _Verifier:
    """One walk over some code, in the order of its text.

    The IR promises only that some definition may reach each use, since a flag or isl may know that the
    other paths are never taken. `_defined` has what those are for, and is None in a fragment.
    """

    def __init__(self, pass_name: str) -> None:
        self._pass_name = pass_name
        self._defined: set[ir.Storage] | None = None
        self._current: ir.Block = ()

    def _error(self, fault: str) -> InvalidIR:
        lines = printed(self._current).splitlines()
        if len(lines) > _LINES_SHOWN:
            lines[_LINES_SHOWN:] = ["..."]
        title = f"after {self._pass_name}: {fault}" if self._pass_name else fault
        return InvalidIR("\n    ".join([title, *lines]))

    def _expect(self, what: str, found: Type, *allowed: Type) -> None:
        if found not in allowed:
            raise self._error(f"{what} is {type_name(found)}, not {' or '.join(map(type_name, allowed))}")

    def _use(self, storages: Iterable[ir.Storage]) -> None:
        if self._defined is not None and not self._defined.issuperset(storages):
            name = min(each.name for each in storages if each not in self._defined)
            raise self._error(f"`{name}` is used where no definition of it can reach")

    def _define(self, storages: Iterable[ir.Storage]) -> None:
        if self._defined is not None:
            self._defined.update(storages)

    def function(self, function: ir.Function) -> None:
        self._defined = set(function.inputs)
        self.block(function.body, _Context("host"))

    def block(self, block: ir.Block, context: _Context) -> None:
        for stmt in block:
            if not isinstance(stmt, ir.Stmt):
                raise self._error(f"a block holds a {type(stmt).__name__}, which is no statement")
            self._current = (stmt,)
            if isinstance(stmt, ir.While | ir.For) and not context.in_loop and self._defined is not None:
                # A definition further down reaches a use in the next iteration.
                self._define(each for inner in statements(stmt.body) for each in _defined_by(inner))
            self._expressions(_evaluated(stmt), context)
            self._types(stmt)
            self._placement(stmt, context)
            self._define(_defined_by(stmt))
            self._bodies(stmt, context)

    def _expressions(self, exprs: list[ir.Expr], context: _Context) -> None:
        """Check each node once for each side: expressions never change, and passes share most of them."""
        stack, passed, mark = list(exprs), [], f"verified for {context.side}"
        while stack:
            node = stack.pop()
            if isinstance(node, ir.Const):
                if isinstance(node.value, float) != node.type.is_float:
                    raise self._error(f"{node.value!r} is no constant of {type_name(node.type)}")
            elif isinstance(node, ir.Op) and mark not in vars(node):
                self._operation(node, context)
                stack += node.args
                passed.append(node)
            elif isinstance(node, ir.Load):
                self._access(node)
                stack += node.index
        for node in passed:
            vars(node)[mark] = True
        if self._defined is not None:
            self._use(mentioned(tuple(exprs)))

    def _operation(self, node: ir.Op, context: _Context) -> None:
        name = node.name
        if not _is_well_typed(node):
            given = ", ".join(type_name(arg.type) for arg in node.args)
            raise self._error(f"there is no operation {name}({given}) -> {type_name(node.type)}")
        if name in ("require", "within") and node.failure is None:
            raise self._error(f"`{name}` has no failure to raise")
        if name == "threads" and context.side == "kernel":
            raise self._error("`threads` stands in a kernel")
        if (name == "shuffle" or name in _REGISTERS) and context.side in ("host", "task"):
            raise self._error(f"`{name}` stands outside a kernel")

    def _access(self, access: ir.Load | ir.Store) -> None:
        array, index = access.array, access.index
        if len(index) == 1 and index[0].type == INDEX and not access.checked:
            return
        if len(index) != len(array.shape) and not (len(index) == 1 and array.layout == "dense"):
            raise self._error(f"`{array.name}` has rank {len(array.shape)}, but {len(index)} subscripts")
        for subscript in index:
            self._expect("a subscript", subscript.type, I64)

    def _types(self, stmt: ir.Stmt) -> None:
        match stmt:
            case ir.Assign(var, value):
                self._expect(f"the value for `{var.name}`", value.type, var.type)
            case ir.Store(array, _, value):
                self._access(stmt)
                self._use(layout_reads(stmt))
                if not (stmt.atomic and value.type.bits == array.type.bits):
                    self._expect(f"the value for `{array.name}`", value.type, array.type)
            case ir.If(cond) | ir.While(cond) | ir.Check(cond):
                self._expect("the condition", cond.type, BOOL)
            case ir.For(var):
                self._expect("the counter", var.type, I64, INDEX)
                for bound in _evaluated(stmt):
                    self._expect("a bound or the step", bound.type, var.type)
            case ir.Tasks(var, number) | ir.Lanes(var, number):
                self._expect("the counter", var.type, I64)
                self._expect("its bound", number.type, I64)
            case ir.Declare(array) | ir.Allocate(array):
                self._use(mentioned(array.shape))
                for extent in (*array.shape, *array.strides):
                    self._expect("an extent or a stride", extent.type, I64)
            case ir.Rebind(_, source, offset):
                self._use([source])
                self._expect("the offset", offset.type, I64)
            case ir.Launch(_, grid):
                for side in grid:
                    self._expect("a side of the grid", side.type, I64)
            case ir.Track(array):
                self._use([array])
            case ir.Need(array, _, start, stop, reads):
                self._use([array])
                self._expect("the start", start.type, I64)
                self._expect("the stop", stop.type, I64)
                self._expect("`reads`", reads.type, BOOL)

    def _placement(self, stmt: ir.Stmt, context: _Context) -> None:
        kind, side = type(stmt).__name__, context.side
        is_atomic = isinstance(stmt, ir.Store) and stmt.atomic
        if side in ("host", "task") and (isinstance(stmt, _ONLY_IN_KERNELS) or is_atomic):
            raise self._error(f"{'an atomic' if is_atomic else 'a'} {kind} stands outside a kernel")
        if side == "kernel" and isinstance(stmt, _ONLY_ON_THE_HOST):
            raise self._error(f"a kernel cannot run {kind}")
        if side == "task" and isinstance(stmt, ir.Tasks | ir.Launch | ir.Fallback | ir.Foreign):
            raise self._error(f"a task cannot run {kind}")
        if isinstance(stmt, ir.Leave) and stmt.label not in context.labels:
            raise self._error(f"no scope `{stmt.label.name}` can be left from here")
        if isinstance(stmt, ir.Packed) and not (stmt.body and _are_loads_or_stores(stmt.body)):
            raise self._error("Packed must hold only loads into variables, or only stores")
        if context.varying:
            if isinstance(stmt, ir.Lanes | ir.Tasks | ir.Launch):
                raise self._error(f"lanes cannot run {kind}")
            if blocks(stmt) and any(_varies(each, context.varying) for each in _evaluated(stmt)):
                raise self._error("control flow differs from lane to lane")

    def _bodies(self, stmt: ir.Stmt, context: _Context) -> None:
        match stmt:
            case ir.Scope(label, body):
                self.block(body, replace(context, labels=context.labels | {label}))
            case ir.While(body=body) | ir.For(body=body):
                self.block(body, replace(context, in_loop=True))
            case ir.Lanes(var, _, _, body):
                own = {each.var for each in statements(body) if isinstance(each, ir.Assign)}
                self._outlined(
                    body, _Context(context.side or "host", context.labels, varying=frozenset({var, *own}))
                )
            case ir.Tasks(body=body):
                self._outlined(body, _Context("task"))
            case ir.Disjoint(body, results) | ir.Fallback(body, results):
                self._outlined(body, _Context(context.side or "host"))
                self._define(results)
            case ir.Launch(switches=switches, narrowed=narrowed):
                self._use(switches)
                for version in (stmt, narrowed) if narrowed else (stmt,):
                    self._outlined(version.body, _Context("kernel"), version.shared)
            case _:
                for body in blocks(stmt):
                    self.block(body, context)

    def _outlined(self, body: ir.Block, context: _Context, given: Iterable[ir.Storage] = ()) -> None:
        """Check a body that is like a function of its own: no definition and no `Leave` gets out of it."""
        outer = self._defined
        self._defined = None if outer is None else {*outer, *given}
        self.block(body, context)
        self._defined = outer


def _varies(expr: ir.Expr, varying: frozenset[ir.Var]) -> bool:
    if isinstance(expr, ir.Var):
        return expr in varying
    return getattr(expr, "name", "") != "any" and any(_varies(each, varying) for each in operands(expr))


def _evaluated(stmt: ir.Stmt) -> list[ir.Expr]:
    """The expressions that a statement evaluates, which leaves out the `shown` of a loop."""
    if isinstance(stmt, ir.For):
        return [each for each in (stmt.start, stmt.stop, stmt.step) if each is not None]
    return operands(stmt)


def _are_loads_or_stores(block: ir.Block) -> bool:
    loads = all(isinstance(stmt, ir.Assign) and isinstance(stmt.value, ir.Load) for stmt in block)
    return loads or all(isinstance(stmt, ir.Store) for stmt in block)

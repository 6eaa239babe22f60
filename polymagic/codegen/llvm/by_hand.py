"""Lowers hand-written kernels, which have atomics with results, warps that act together, and no proofs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from polymagic.codegen.abi import FAILED_PLACE, PLACES, Tables
from polymagic.codegen.llvm.builder import ModuleBuilder, Value
from polymagic.codegen.llvm.expressions import Unit
from polymagic.codegen.llvm.kernels import Kernel
from polymagic.codegen.llvm.statements import failure_recorder
from polymagic.codegen.targets import Target
from polymagic.errors import DeviceError
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import blocks, contains, statements
from polymagic.ir.types import I64

# It stands before and after each access and barrier for the simulator, with its number in `Tables.sites`.
SITE_MARKER = "polymagic.site"
# A *join* is the end of a branch, a loop or a scope with a barrier inside. A thread that passes it while
# others wait inside has skipped their barrier. One that returns first has not, and CUDA does not wait for it.
JOIN_MARKER = "polymagic.join"
_MARKING = "convergent noduplicate nomerge nounwind memory(inaccessiblemem: readwrite)"
_VERBS = {"exchange": "xchg", "inc": "uinc_wrap", "dec": "udec_wrap"}


def lower_by_hand(
    versions: Mapping[ir.Launch, object], target: Target, fast_math: bool, tables: Tables, literally: bool
) -> str:
    """Lower kernels to one LLVM module. If `literally`, LLVM must keep each access as the source has it."""
    unit, state = Unit(target, fast_math, ModuleBuilder(target.triple), tables), target.pointer("global")
    culprit = []
    for k, place in enumerate(PLACES):
        intrinsic = target.registers[place][0]
        unit.builder.declarations[intrinsic] = f"declare i32 @{intrinsic}()"
        culprit += [
            f"%place{k} = call i32 @{intrinsic}()",
            f"%slot{k} = getelementptr i64, {state} %state, i64 {FAILED_PLACE + k}",
            f"store volatile i32 %place{k}, {state} %slot{k}",
        ]
    unit.builder.parts.append(failure_recorder(state, "".join(f"\n  {line}" for line in culprit)))
    for launch in versions:
        _ByHand(unit, launch, literally).define(launch, launch.body)
    return unit.builder.text()


def _last_scopes(body: ir.Block) -> Iterator[ir.Stmt]:
    """The scopes by whose `Leave` a thread leaves the kernel."""
    for stmt in reversed(body):
        if isinstance(stmt, ir.Scope):
            yield from (stmt, *_last_scopes(stmt.body))
        if not all(isinstance(each, ir.Scope | ir.Leave) for each in statements((stmt,))):
            return


class _ByHand(Kernel):
    def __init__(self, unit: Unit, launch: ir.Launch, literally: bool) -> None:
        super().__init__(unit)
        self._literally, self._volatile = literally, set(launch.volatile)
        self._last = {f"thread.{side}": n - 1 for side, n in zip("xyz", launch.block, strict=True)}
        self._returns = set(_last_scopes(launch.body))
        self._access: ir.Load | ir.Store | None = None
        self.pointer_types = dict.fromkeys(launch.shared, unit.target.pointer("shared"))
        self.pointer_types |= {
            s.array: self.out.stack for s in statements(launch.body) if isinstance(s, ir.Declare)
        }
        rebinds = [stmt for stmt in statements(launch.body) if isinstance(stmt, ir.Rebind)]
        for each in (each for _ in rebinds for each in rebinds if each.source in self.pointer_types):
            self.pointer_types[each.array] = self.pointer_types[each.source]

    def promise(self, array: ir.Array, body: ir.Block) -> str:
        """Promise nothing, since the arguments may overlap."""
        return ""

    def qualifier(self, array: ir.Array) -> str:
        return "volatile " if array in self._volatile or self._is_marked(array) else ""

    def _is_marked(self, array: ir.Array) -> bool:
        return self._literally and self.pointer_type(array) != self.out.stack

    @contextmanager
    def _marked(self, node: ir.Node) -> Iterator[None]:
        """Put markers around an instruction, so that LLVM can neither copy it nor merge it with another."""
        if not self._literally or (isinstance(node, ir.Load | ir.Store) and not self._is_marked(node.array)):
            yield
            return
        self.unit.tables.sites.append(node)
        number = f"i32 {len(self.unit.tables.sites)}"
        self.out.call("void", SITE_MARKER, number, attributes=_MARKING)
        yield
        self.out.call("void", SITE_MARKER, "i32 0", attributes=_MARKING)

    @contextmanager
    def _making(self, access: ir.Load | ir.Store) -> Iterator[None]:
        outer, self._access = self._access, access
        yield
        self._access = outer

    def _statement(self, stmt: ir.Stmt) -> None:
        super()._statement(stmt)
        if self._literally and blocks(stmt) and stmt not in self._returns and contains((stmt,), ir.Barrier):
            self.out.call("void", JOIN_MARKER, attributes=_MARKING)

    def value(self, expr: ir.Expr) -> Value:
        if isinstance(expr, ir.Address):
            pointer = f"{self.pointer_type(expr.array)} {self.base(expr.array)}"
            return Value(self.out.get(f"ptrtoint {pointer} to i64"), I64)
        if isinstance(expr, ir.Op) and expr.name in self._last:  # so that LLVM can drop checks of subscripts
            last = f"i64 {self._last[expr.name]}"
            return Value(self.out.call("i64", "llvm.umin.i64", super().value(expr), last), I64)
        with self._making(expr) if isinstance(expr, ir.Load) else nullcontext():
            return super().value(expr)

    def packed(self, moves: ir.Block) -> None:
        first = moves[0].value if isinstance(moves[0], ir.Assign) else moves[0]
        assert isinstance(first, ir.Load | ir.Store)
        with self._making(first):
            super().packed(moves)

    def store(self, store: ir.Store) -> None:
        with self._making(store):
            (self._atomic if store.atomic else super().store)(store)

    def _read(self, array: ir.Array, position: Value, lanes: int = 0, aligned: int = 1) -> Value:
        assert self._access
        with self._marked(self._access):
            return super()._read(array, position, lanes, aligned)

    def _write(self, array: ir.Array, position: Value, value: Value, aligned: int = 1) -> None:
        assert self._access
        with self._marked(self._access):
            super()._write(array, position, value, aligned)

    def _atomic(self, store: ir.Store) -> None:
        """Lower an atomic. One that is out of bounds seems to have found what it expected, or else zero."""
        out, value, name = self.out, self.value(store.value), str(store.atomic)
        expected = self.value(store.expected) if store.expected else self.math.constant(0, value.type)
        valid, position = self._locate(store)

        def update() -> Value:
            volatile, element = self.qualifier(store.array), self._element(store.array, position)
            with self._marked(store):
                if name == "cas":
                    both = out.get(f"cmpxchg {volatile}{element}, {expected}, {value} monotonic monotonic")
                    return Value(out.get(f"extractvalue {{{value.type_name}, i1}} {both}, 0"), value.type)
                prefixes = {"add": {"f": "f"}, "min": {"u": "u"}, "max": {"u": "u"}}.get(name, {})
                verb = _VERBS.get(name, prefixes.get(value.type.kind, "") + name)
                return Value(out.get(f"atomicrmw {volatile}{verb} {element}, {value} monotonic"), value.type)

        old = self._either(valid, update, lambda: expected) if valid else update()
        if store.old:
            self.assign(store.old, old)

    def _for(self, loop: ir.For) -> None:
        """Lower a counted loop. LLVM would complain of one that it is told to unroll and must not copy."""
        super()._for(replace(loop, unroll=None) if self._literally else loop)

    def special(self, stmt: ir.Stmt) -> None:
        if isinstance(stmt, ir.Collective):
            return self._collective(stmt)
        with self._marked(stmt) if isinstance(stmt, ir.Barrier) else nullcontext():
            return super().special(stmt)

    def _collective(self, stmt: ir.Collective) -> None:
        if stmt.name not in self.unit.target.collectives:
            raise DeviceError(f"a warp's {stmt.name} is for 32 lanes, and {self.unit.target.cpu} has none")
        result, intrinsic, *more = self.unit.target.collectives[stmt.name]
        args = [self.value(arg) for arg in stmt.args]
        with self._marked(stmt):
            if name := self.out.call(result, intrinsic, *args, *more):
                self.assign(stmt.var, Value(name, stmt.var.type))

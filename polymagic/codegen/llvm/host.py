"""Lowers what runs on the CPU: a whole function, or the host program of a GPU mapping.

Every function that the runtime or another thread calls has one signature, `(state, slots, first,
stop)`. It takes its arguments from `slots` and puts its results back there.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from polymagic.codegen.abi import ENTRY, FOREIGN, Failure, Request, Slot, Tables
from polymagic.codegen.llvm.builder import ModuleBuilder, Value, type_name
from polymagic.codegen.llvm.expressions import Unit
from polymagic.codegen.llvm.statements import Statements, failure_recorder
from polymagic.codegen.targets import Target
from polymagic.errors import Span
from polymagic.ir import nodes as ir
from polymagic.ir.liveness import captured, kernel_arguments
from polymagic.ir.operations import can_allocate, cast, evaluate, op, product, reach
from polymagic.ir.traverse import by_age, statements
from polymagic.ir.types import BOOL, I64

_LARGEST_ON_STACK, _STACK_BUDGET = 4096, 1 << 16
# What a service touches. Saying so keeps LLVM's hands free in the loops around its call.
_ELSEWHERE = "nounwind memory(inaccessiblemem: readwrite)"


def lower_host(
    body: ir.Block,
    inputs: Sequence[ir.Storage],
    results: Sequence[ir.Var],
    target: Target,
    fast_math: bool,
    tables: Tables,
) -> str:
    """Lower a body to a module whose `ENTRY` takes `inputs` and then leaves `results` in its slots."""
    unit = Unit(target, fast_math, ModuleBuilder(target.triple), tables)
    unit.builder.parts.append(failure_recorder("ptr"))
    _Host(unit, itertools.count()).define(ENTRY, body, inputs, results, disjoint=False)
    return unit.builder.text()


class _Host(Statements):
    leaves_at_failure = True

    def __init__(self, unit: Unit, numbers: itertools.count[int]) -> None:
        super().__init__(unit)
        self._numbers = numbers
        self._heap: dict[ir.Array, str] = {}
        self._stack_bytes = 0
        self._range = ir.Var("first", I64), ir.Var("stop", I64)

    def poll(self, iterations: int = 1) -> None:
        """The flag is also raised when Python is due a turn, after which the code may go on."""
        out = self.out
        flag = out.get("load volatile i64, ptr %state")
        with out.when(out.get(f"icmp ne i64 {flag}, 0"), rarely=True):
            stops = out.get(
                f"call preserve_mostcc i1 {self._service(Slot.HEED)}(ptr %state) cold {_ELSEWHERE}"
            )
            out.do(f"br i1 {stops}, label %exit, label %{(going := out.fresh('going'))}")
            out.begin(going)

    def define(
        self,
        name: str,
        body: ir.Block,
        inputs: Sequence[ir.Storage],
        results: Sequence[ir.Var],
        disjoint: bool,
    ) -> None:
        """Define a function that takes its inputs from slots.

        Only a parameter can be `noalias`, so the body is a second function, which takes the arrays.
        """
        out = self.out
        # The arrays through which allocated memory can still be reached.
        self._holders = by_age({s.array for s in statements(body) if isinstance(s, ir.Allocate | ir.Rebind)})
        arrays = {k: storage for k, storage in enumerate(inputs) if isinstance(storage, ir.Array)}
        for k, storage in enumerate(inputs):
            if isinstance(storage, ir.Array):
                self.point(storage, f"%array{k}", "ptr")
            else:
                self.assign(storage, self._unpack("%slots", k, storage))
        for var in self._range:
            self.assign(var, Value(f"%{var.name}", I64))
        self.block(body)
        for k, var in enumerate(results, len(inputs)):
            self._pack("%slots", k, var)
        out.jump("exit", "exit")
        for slot in self._heap.values():
            out.call("void", "free", f"ptr {out.get(f'load ptr, ptr {slot}')}")
        out.do("ret void")
        common = "ptr %state, ptr %slots, i64 %first, i64 %stop"
        pointer = "ptr noalias" if disjoint else "ptr"
        own = "".join(f", {pointer} %array{k}" for k in arrays)
        # Our own vectors stay whole. LLVM's keep the width that it prefers for the processor.
        width = f'"min-legal-vector-width"="{8 * self.unit.target.vector_bytes}"'
        out.finish(f"define internal void @{name}.body({common}{own}) nounwind noinline {width}")
        loads = [
            f"  %at{k} = getelementptr i64, ptr %slots, i64 {k}\n  %array{k} = load ptr, ptr %at{k}"
            for k in arrays
        ]
        linkage = "" if name == ENTRY else "internal "
        self.unit.builder.parts += [
            f"\ndefine {linkage}void @{name}({common}) nounwind {{",
            *loads,
            f"  call void @{name}.body({common}{own.replace('noalias ', '')})\n  ret void\n}}",
        ]

    def _unpack(self, slots: str, index: int, var: ir.Var) -> Value:
        if var.type == BOOL:
            return self.math.cast(
                Value(self.out.get(f"load i64, ptr {self.out.word(slots, index)}"), I64), BOOL
            )
        return Value(self.out.get(f"load {type_name(var.type)}, ptr {self.out.word(slots, index)}"), var.type)

    def _pack(self, slots: str, index: int, item: ir.Expr | ir.Array) -> None:
        if isinstance(item, ir.Array):
            value = f"ptr {self.base(item)}"
        else:
            value = str(self.value(cast(item, I64) if item.type == BOOL else item))
        self.out.do(f"store {value}, ptr {self.out.word(slots, index)}")

    def _packed(self, items: Sequence[ir.Expr | ir.Array], room: int = 0) -> str:
        slots = self.out.slot(f"[{len(items) + room + 1} x i64]", "slots", start=None)
        for index, item in enumerate(items):
            self._pack(slots, index, item)
        return slots

    def _service(self, slot: Slot) -> str:
        return self.out.get(f"load ptr, ptr {self.out.word('%state', slot)}")

    def _request(self, stmt: Request, items: Sequence[ir.Expr | ir.Array]) -> str:
        """Ask the runtime for something. An answer of zero means that the call is over."""
        self.unit.tables.requests.append(stmt)
        number, slots = len(self.unit.tables.requests), self._packed(items)
        answer = self.out.get(
            f"call ptr {self._service(Slot.REQUEST)}(ptr %state, i64 {number}, ptr {slots})"
        )
        with self.out.when(self.out.get(f"icmp eq ptr {answer}, null"), rarely=True):
            self.out.jump("exit")
        return answer

    def _call(self, function: str, inputs: Sequence[ir.Storage], results: Sequence[ir.Var]) -> None:
        slots = self._packed(inputs, len(results))
        self.out.do(f"call void {function}(ptr %state, ptr {slots}, i64 0, i64 0)")
        self.poll()
        for k, var in enumerate(results, len(inputs)):
            self.assign(var, self._unpack(slots, k, var))

    def special(self, stmt: ir.Stmt) -> None:
        match stmt:
            case ir.Instance(_, body):
                self.block(body)
            case ir.Declare():
                self._declare(stmt)
            case ir.Allocate():
                self._allocate(stmt)
            case ir.Foreign(var, _, args, is_request=True):
                self.assign(var, Value(self.out.get(f"ptrtoint ptr {self._request(stmt, args)} to i64"), I64))
            case ir.Foreign(var, function, args):
                result = self.out.call(type_name(var.type), FOREIGN + function, *map(self.value, args))
                self.assign(var, Value(result, var.type))
            case ir.Disjoint(body, results):
                name, inputs = f"region{next(self._numbers)}", captured(body, results)
                _Host(self.unit, self._numbers).define(name, body, inputs, results, disjoint=True)
                self._call(f"@{name}", inputs, results)
            case ir.Fallback(body, results, evidence):
                function = self._request(stmt, evidence)
                if body:
                    self._call(function, captured(body, results), results)
            case ir.Tasks(var, count, body):
                name, task = f"task{next(self._numbers)}", _Host(self.unit, self._numbers)
                inputs = [storage for storage in captured(body) if storage is not var]
                task.define(name, (ir.For(var, *task._range, body),), inputs, (), disjoint=True)
                arguments = f"ptr %state, ptr @{name}, ptr {self._packed(inputs)}, {self.value(count)}"
                self.out.do(f"call void {self._service(Slot.FORK)}({arguments})")
                self.poll()
            case ir.Launch():
                self._request(stmt, [*stmt.grid, *kernel_arguments(stmt)])
            case ir.Need(array, _, start, stop, reads):
                self._request(stmt, [array, *reach(array), start, stop, reads])
            case ir.Track(array):
                self._request(stmt, [array, product(array.shape)])
            case _:
                raise AssertionError(f"the CPU cannot run {type(stmt).__name__}")

    def _check_size(self, array: ir.Array, span: Span | None) -> Failure:
        negative = Failure(ValueError, f"`{array.name}` has a negative size", span)
        no_memory = Failure(MemoryError, f"there is not enough memory for `{array.name}`", span)
        for extent in array.shape:
            self.require(self.value(op("le", 0, extent)), negative)
        self.require(self.value(can_allocate(array)), no_memory)
        return no_memory

    def _declare(self, stmt: ir.Declare) -> None:
        array, out = stmt.array, self.out
        count = evaluate(product(array.shape), {})
        size = int(count or 0) * array.type.size
        if evaluate(can_allocate(array), {}) and size <= min(
            _LARGEST_ON_STACK, _STACK_BUDGET - self._stack_bytes
        ):
            self._stack_bytes += size
            return self.on_stack(stmt, int(count or 0))
        no_memory = self._check_size(array, stmt.span)
        if array not in self._heap:
            self._heap[array] = out.slot("ptr", "heap")
        out.call("void", "free", f"ptr {out.get(f'load ptr, ptr {self._heap[array]}')}")
        arguments = self._bytes(stmt)
        memory = out.get(f"call noalias ptr {self._service(Slot.MEMORY)}({arguments}) {_ELSEWHERE}")
        out.do(f"store ptr {memory}, ptr {self._heap[array]}")
        self._point_to_new(array, memory, no_memory)

    def _allocate(self, stmt: ir.Allocate) -> None:
        array, no_memory = stmt.array, self._check_size(stmt.array, stmt.span)
        arguments = f"{self._bytes(stmt)}, ptr {self._packed(self._holders)}, i64 {len(self._holders)}"
        memory = self.out.get(f"call ptr {self._service(Slot.ALLOCATE)}(ptr %state, {arguments})")
        self._point_to_new(array, memory, no_memory)
        if self.unit.tables.tracks:
            self._request(stmt, [array, product(array.shape)])

    def _bytes(self, stmt: ir.Declare | ir.Allocate) -> str:
        """The arguments that tell the runtime how much memory an array needs, and whether it is zeroed."""
        size = op("max", op("mul", product(stmt.array.shape), stmt.array.type.size), 1)
        return f"{self.value(size)}, i1 {stmt.zeroed:d}"

    def _point_to_new(self, array: ir.Array, memory: str, no_memory: Failure) -> None:
        self.require(Value(self.out.get(f"icmp ne ptr {memory}, null"), BOOL), no_memory)
        self.point(array, memory, "ptr")

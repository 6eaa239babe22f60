"""Kernels in OpenCL C 1.2, as the target `opencl` runs them.

A kernel takes the call's state first, as in LLVM IR. OpenCL has buffers and no addresses, so each array comes
as a buffer and an offset in bytes.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from polymagic.codegen.abi import FAILED_PLACE, PLACES, Failure, Slot, Tables
from polymagic.codegen.c.printer import CALL, HELPERS, SHORT_TYPES, CPrinter, Spelling
from polymagic.codegen.c.workgroups import STOPPED, VERDICT, for_workgroups
from polymagic.ir import nodes as ir
from polymagic.ir.liveness import kernel_arguments
from polymagic.ir.traverse import by_age, statements, walk
from polymagic.ir.types import BOOL, F64, Type

WIDE_ATOMICS = "cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"
_PLACES = {"thread": "get_local_id", "block": "get_group_id", "grid": "get_num_groups"}
_ATOMICS = {"cas": "cmpxchg", "exchange": "xchg"}
_STATE = "volatile __global long *state"
# Words of 32 bits, which every device can update atomically. They are the low halves of their slots.
_FAIL = f"""\
// Keeps the first failure of a call, and tells all threads to stop.
void fail({_STATE}, int number, long first, long second) {{
  if (atomic_cmpxchg((volatile __global int *)(state + {Slot.FAILURE:d}), 0, number) == 0) {{
    state[{Slot.FIRST:d}] = first;
    state[{Slot.SECOND:d}] = second;$culprit
  }}
  atomic_or((volatile __global int *)state, 1);
}}"""


def has_doubles(launch: ir.Launch) -> bool:
    types = (getattr(node, "type", None) for node in (*kernel_arguments(launch), *walk(launch.body)))
    return F64 in types


def has_wide_atomics(launch: ir.Launch) -> bool:
    return any(
        isinstance(s, ir.Store) and s.atomic and s.array.type.bits == 64 for s in statements(launch.body)
    )


class _OpenCLC(CPrinter):
    types = SHORT_TYPES
    reserved = "|".join(
        [
            r"(u?(char|short|int|long)|bool|half|float|double|quad)(\d+(x\d+)?)?",
            r"(as|atom|atomic|cl|cles|get|CLK?)_\w*|\w*_t",
            "barrier|complex|constant|fail|generic|global|imaginary|kernel|local|mul_hi|pipe|private|printf",
            "read_only|read_write|state|uniform|vec_step|write_only",
        ]
    )
    barrier, restrict = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);", "restrict"

    def __init__(self, fast_math: bool, linked: bool, tables: Tables) -> None:
        super().__init__(fast_math, linked)
        self._tables = tables
        self._spaces: dict[ir.Array, str] = {}

    def place(self, what: str, side: str) -> str:
        return f"{_PLACES[what]}({'xyz'.index(side)})"

    def failure(self, failure: Failure) -> str:
        return f"state, {self._tables.failure(failure)}"

    def atomic(self, store: ir.Store, element: str, value: str) -> str:
        type, verb = store.value.type, str(store.atomic)
        cast = "" if type == store.array.type else f"({self._spaces[store.array]} {self.type(type)} *)"
        value = f"{self.text(store.expected)}, {value}" if store.expected else value
        return (
            f"{'atom' if type.bits == 64 else 'atomic'}_{_ATOMICS.get(verb, verb)}({cast}&{element}, {value})"
        )

    def spell(self, expr: ir.Expr) -> Spelling:
        match expr:
            case ir.Op("bitcast", (value,), type):
                return self.call(f"as_{self.type(type)}", value)
            case ir.Const(value, type) if (
                math.isnan(value) and type.bits > 16
            ):  # OpenCL's NAN has other bits than C's
                bits = np.array(value, type.dtype).view(f"u{type.size}")
                return f"as_{self.type(type)}({bits:#x}U{'L' if type.bits == 64 else ''})", CALL
            case _ if expr == STOPPED:
                return f"state[{Slot.STOP:d}]", CALL
        return super().spell(expr)

    def _in_memory(self, type: Type) -> str:
        """The type in which a value is stored: a bool is a `uchar`, since OpenCL leaves its size open."""
        return "uchar" if type == BOOL else self.type(type)

    def pointer(self, array: ir.Array, lanes: int | str = "") -> str:
        return f"{self._spaces[array]} {self._in_memory(array.type)}{lanes} *"

    def _storage(self, array: ir.Array, shared: bool) -> str:
        text = f"{self._in_memory(array.type)} {self.name(array)}[{self.count(array)}]"
        if shared and array.name == VERDICT:
            return f"volatile __local {text}"
        return f"__local {text} __attribute__((aligned(16)))" if shared else text

    def statement(self, stmt: ir.Stmt) -> Sequence[str]:
        return self._packed(stmt.body) if isinstance(stmt, ir.Packed) else super().statement(stmt)

    def _packed(self, moves: ir.Block) -> Sequence[str]:
        first = moves[0].value if isinstance(moves[0], ir.Assign) else moves[0]
        assert isinstance(first, ir.Load | ir.Store)
        vector = f"{self._in_memory(first.array.type)}{len(moves)}"
        memory = f"*({self.pointer(first.array, len(moves))})&{self.element(first)[0]}"
        if isinstance(first, ir.Store):
            with self.proving(False):
                values = [self.text(move.value) for move in moves if isinstance(move, ir.Store)]
            return [f"{memory} = ({vector})({', '.join(values)});"]
        whole = self.name(ir.Label("vector"))
        names = [self.name(move.var) for move in moves if isinstance(move, ir.Assign)]
        lanes = " ".join(f"{name} = {whole}.s{lane:x};" for lane, name in enumerate(names))
        return [f"{{ {vector} {whole} = {memory}; {lanes} }}"]

    def _body(self, launch: ir.Launch, arguments: Sequence[ir.Storage]) -> list[str]:
        """A kernel's declarations and statements."""
        self.temporaries, inside = [], list(statements(launch.body))
        with self.proving(not launch.by_hand):
            code = list(self.block(launch.body, 1))
        variables = {s.var for s in inside if isinstance(s, ir.Assign)} - set(arguments)
        by_type: dict[str, list[str]] = {}
        for var in (*by_age(variables), *self.temporaries):
            by_type.setdefault(self.type(var.type), []).append(f"{self.name(var)}=0")
        lines = [
            line.replace("=", " = ")
            for type, names in by_type.items()
            for line in textwrap.wrap(f"{type} {', '.join(names)};", 90, subsequent_indent="  ")
        ]
        for array in by_age({s.array for s in inside if isinstance(s, ir.Declare)} | set(launch.shared)):
            lines.append(f"{self._storage(array, array in launch.shared)};")
        for array in by_age({s.array for s in inside if isinstance(s, ir.Rebind)}):
            lines.append(f"{self.pointer(array)}{self.name(array)};")
        return [*(f"  {line}" for line in lines), *code]

    def kernel(self, launch: ir.Launch, switches: tuple[bool, ...]) -> Iterator[str]:
        arguments, launch = kernel_arguments(launch), for_workgroups(launch, switches)
        self.names = {}
        self._spaces = {each: "__global" for each in arguments if isinstance(each, ir.Array)}
        self._spaces |= dict.fromkeys(launch.shared, "__local")
        self._spaces |= {s.array: "__private" for s in statements(launch.body) if isinstance(s, ir.Declare)}
        rebinds = [stmt for stmt in statements(launch.body) if isinstance(stmt, ir.Rebind)]
        for each in (each for _ in rebinds for each in rebinds if each.source in self._spaces):
            self._spaces[each.array] = self._spaces[each.source]
        names, parameters, start = list(map(self.name, arguments)), [_STATE], []
        for storage, name in zip(arguments, names, strict=True):
            if isinstance(storage, ir.Var):
                parameters.append(f"{self._in_memory(storage.type)} {name}")
                continue
            type = self.array_parameter(storage, launch)
            buffer, shift = (self.name(ir.Label(f"{name}_{part}")) for part in ("buffer", "offset"))
            parameters.append(f"{type}{buffer}, long {shift}")
            position = f"{buffer} + {shift} / {storage.type.size}"
            start.append(f"  {type.partition('*')[0]}*{name} = {position};")
        yield f"__kernel __attribute__((reqd_work_group_size{launch.block}))"
        yield f"void {launch.name}({', '.join(parameters)}) {{"
        yield from (*start, *self._body(launch, arguments), "}", "")

    def definitions(self, by_hand: bool) -> Iterator[str]:
        """The helpers that were used, after the function by which they fail."""
        if any("$failure" in HELPERS[name] for name, _ in self.helpers):
            places = (self.place(*each.split(".")) for each in PLACES if by_hand)
            lines = (f"\n    state[{slot}] = {place};" for slot, place in enumerate(places, FAILED_PLACE))
            yield _FAIL.replace("$culprit", "".join(lines))
        yield from self.helper_texts(
            {
                "failure": f"{_STATE}, int number",
                "fail": "fail(state, number, 0, 0)",
                "fail_at_index": "fail(state, number, index, extent)",
                "high_product": "mul_hi(a, b)",
            }
        )


def kernels_text(
    versions: Mapping[ir.Launch, tuple[bool, ...]], fast_math: bool, tables: Tables, linked: bool = False
) -> str:
    """Print kernels as OpenCL C, each for some values of its switches."""
    if not versions:
        return ""
    printer = _OpenCLC(fast_math, linked, tables)
    kernels = [line for launch, switches in versions.items() for line in printer.kernel(launch, switches)]
    extensions = ["cl_khr_fp64"] if any(map(has_doubles, versions)) else []
    extensions += WIDE_ATOMICS if any(map(has_wide_atomics, versions)) else ()
    pragmas = [f"#pragma OPENCL EXTENSION {name} : enable" for name in extensions]
    pragmas.append("#pragma OPENCL FP_CONTRACT OFF")
    functions = printer.elementary()
    contraction = ["#pragma OPENCL FP_CONTRACT ON"] if fast_math else []
    helpers = printer.definitions(any(each.by_hand for each in versions))
    return "\n".join([*pragmas, *helpers, *functions, *contraction, "", *kernels])

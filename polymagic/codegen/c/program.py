"""The host program of a GPU mapping as C++ that runs, for a file that needs no polymagic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib import resources

from polymagic.codegen.abi import Failure
from polymagic.codegen.c.cuda import FAILED, CudaC, general
from polymagic.codegen.c.cuda_kernels import kernels_text
from polymagic.codegen.c.printer import TYPES, Spelling
from polymagic.ir import nodes as ir
from polymagic.ir.liveness import kernel_arguments
from polymagic.ir.operations import can_allocate, product, reach
from polymagic.ir.traverse import blocks, by_age, statements
from polymagic.ir.types import F32, F64

_OWN_NAMES = "memory", "blocks", "failed", "never"
# A product that is stored cannot be fused into a sum, whatever the host's compiler would like.
_MUL = "template <class T> inline T mul(T a, T b) {\n  volatile T product = a * b;\n  return product;\n}"


def _on_host(block: ir.Block) -> Iterator[ir.Stmt]:
    for stmt in block:
        yield stmt
        for inner in () if isinstance(stmt, ir.Launch) else blocks(stmt):
            yield from _on_host(inner)


class _Host(CudaC):
    def __init__(self, function: ir.Function, fast_math: bool, kernels: str) -> None:
        super().__init__(fast_math, linked=False)
        self._kernels = kernels
        self.names = {ir.Label(name): name for name in _OWN_NAMES}
        self._function, self._inside = function, list(_on_host(function.body))
        self._holders = by_age({s.array for s in self._inside if isinstance(s, ir.Allocate | ir.Rebind)})
        self._owners = {
            s.array: ir.Label(f"{s.array.name}_memory") for s in self._inside if isinstance(s, ir.Declare)
        }

    def spell(self, expr: ir.Expr) -> Spelling:
        match expr:
            case ir.Op("mul", args, type) if type in (F32, F64) and not self.fast_math:
                return self.call("mul", *args)
        return super().spell(expr)

    def _new(self, array: ir.Array, verb: str, arguments: str) -> list[str]:
        return [
            f"{self.check(can_allocate(array), Failure(MemoryError, '', None))};",
            f"{self.name(array)} = memory.{verb}<{TYPES[array.type.dtype]}>({arguments});",
        ]

    def special(self, stmt: ir.Stmt) -> Sequence[str]:
        match stmt:
            case ir.Declare(array):
                count = self.text(product(array.shape))
                return self._new(array, "declare", f"{self.name(self._owners[array])}, {count}")
            case ir.Allocate(array):
                holders = ", ".join(map(self.name, self._holders))
                return self._new(array, "allocate", f"{self.text(product(array.shape))}, {{{holders}}}")
            case ir.Need(array, side, writes=writes):
                return [f"memory.need(pm::{side}, {self.name(array)}, {str(writes).lower()});"]
            case ir.Launch(name, grid, block):
                arguments = [
                    f"memory.on_device({self.name(s)})" if isinstance(s, ir.Array) else self.name(s)
                    for s in kernel_arguments(general(stmt))
                ]
                head = self._kernels.partition(f" void {name}(")[2].partition("{")[0]
                arguments += ["memory.failed"] if FAILED in " ".join(head.split()) else []
                return [
                    f"if (memory.grid(blocks, {', '.join(map(self.text, grid))})) {{",
                    f"  ::{name}<<<blocks, ::dim3{block}>>>({', '.join(arguments)});",
                    "  pm::must(::cudaGetLastError());",
                    "}",
                ]
            case ir.Fallback(body):
                return [*(["// The source's own order."] if body else []), *self.block(body, 0)]
        assert isinstance(stmt, ir.Track)
        return []

    def _declared(self, storage: ir.Storage) -> str:
        return (
            f"{TYPES[storage.type.dtype]} {'*' if isinstance(storage, ir.Array) else ''}{self.name(storage)}"
        )

    def define(self) -> list[str]:
        function = self._function
        results = {var: self.name(ir.Label(f"{var.name}_out")) for var in function.results}
        parameters = ["pm::Memory &memory", *map(self._declared, function.inputs)]
        parameters += [f"{TYPES[var.type.dtype]} &{name}" for var, name in results.items()]
        variables = {s.var for s in self._inside if isinstance(s, ir.Assign)} | set(function.results)
        storages: set[ir.Storage] = {*variables, *self._holders, *self._owners}
        with self.proving(False):
            lent = [
                f"  memory.lend({self.name(array)}, {', '.join(map(self.text, reach(array)))});"
                for array in function.inputs
                if isinstance(array, ir.Array)
            ]
            body = list(self.block(function.body, 1))
        own = [*by_age(storages - set(function.inputs)), *self.temporaries]
        return [
            "// It throws if a check fails. Arrays that it returns last as long as `memory`.",
            "// The answer is the milliseconds from the first launch to the end of the last.",
            f"float run({', '.join(parameters)}) {{",
            "  [[maybe_unused]] ::dim3 blocks;",
            "  [[maybe_unused]] int never = 0, *failed = &never;",
            *(f"  [[maybe_unused]] {self._declared(storage)} = 0;" for storage in own),
            *(f"  void *{self.name(owner)} = 0;" for owner in self._owners.values()),
            *lent,
            *body,
            *(f"  {name} = {self.name(var)};" for var, name in results.items()),
            "  return memory.finish();",
            "}",
        ]


def program_text(function: ir.Function, fast_math: bool) -> str:
    """Print the kernels and `polymagic::run`, which takes the function's inputs and then its results."""
    launches = list(dict.fromkeys(s for s in statements(function.body) if isinstance(s, ir.Launch)))
    writer = _Host(function, fast_math, kernels := kernels_text(launches, fast_math))
    lines = writer.define()
    # On the host a failed check ends the call at once, since later code may rely on it.
    helpers = writer.definitions("inline", "pm::fail()", "(long)((__int128)a * b >> 64)")
    runtime = resources.files(__package__).joinpath("runtime.cuh").read_text(encoding="utf-8")
    host = ["namespace polymagic {", "", _MUL, *helpers, "", *lines, "", "}  // namespace polymagic", ""]
    return "\n".join([runtime, kernels, *host])

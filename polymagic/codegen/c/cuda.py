"""What CUDA spells in its own way, for kernels and for the host programs that launch them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from polymagic.codegen.abi import Failure
from polymagic.codegen.c.printer import CPrinter, Spelling
from polymagic.ir import nodes as ir
from polymagic.ir.operations import EXACT_MATH, LIBRARY_MATH
from polymagic.ir.text import PREFIX
from polymagic.ir.traverse import may_fail
from polymagic.lower.gpu.versions import version

# It points to a zero in device memory, which a check sets if it fails.
FAILED = "volatile int *failed"
_PLACES = {"thread": "threadIdx", "block": "blockIdx", "grid": "gridDim"}
_ATOMICS = {"cas": "CAS", "exchange": "Exch"}
_COLLECTIVES = {"shuffle": "__shfl_sync", "ballot": "__ballot_sync", "sync": "__syncwarp"}
_KEYWORDS = """alignas alignof and and_eq bitand bitor catch char16_t char32_t char8_t class co_await
    co_return co_yield compl concept const_cast consteval constexpr constinit decltype delete dynamic_cast
    errno explicit export failed friend mul mutable namespace new noexcept not not_eq nullptr operator
    or or_eq private protected public reinterpret_cast requires static_assert static_cast stderr stdin stdout
    template this thread_local throw try typeid typename using virtual wchar_t xor xor_eq""".split()


def general(launch: ir.Launch) -> ir.Launch:
    """The version of a kernel that is right for any arguments."""
    return replace(launch, body=version(launch, (False,) * len(launch.switches)), switches=())


class CudaC(CPrinter):
    reserved = "|".join(
        [
            *_KEYWORDS,
            *_PLACES.values(),
            "blockDim",
            "warpSize",
            *(f"{f}f" for f in (*EXACT_MATH, *LIBRARY_MATH, "fabs")),
        ]
    )
    barrier, restrict = "__syncthreads();", "__restrict__"

    def place(self, what: str, side: str) -> str:
        return f"{_PLACES[what]}.{side}"

    def failure(self, failure: Failure) -> str:
        return "failed"

    def atomic(self, store: ir.Store, element: str, value: str) -> str:
        type, verb = store.value.type, str(store.atomic)
        sign = "" if type.kind == "i" and verb in ("min", "max") else "unsigned "
        word = self.type(type) if type.is_float else sign + ("long long" if type.bits == 64 else "int")
        value = f"{self.text(store.expected)}, {value}" if store.expected else value
        return f"atomic{_ATOMICS.get(verb, verb.title())}(({word} *)&{element}, {value})"

    def special(self, stmt: ir.Stmt) -> Sequence[str]:
        if not isinstance(stmt, ir.Collective):
            return super().special(stmt)
        call = f"{_COLLECTIVES[stmt.name]}({', '.join(map(self.text, stmt.args))});"
        return [call if stmt.name == "sync" else f"{self.name(stmt.var)} = {call}"]

    def math(self, name: str, args: Sequence[ir.Expr]) -> Spelling:
        return self.call(f"{name}f" if args[0].type.bits == 32 else name, *args)

    def spell(self, expr: ir.Expr) -> Spelling:
        match expr:
            case ir.Op("shuffle", (value, mask), type):
                return (
                    f"({self.type(type)})__shfl_xor_sync(~0u, {self.text(value)}, {self.text(mask)})",
                    PREFIX,
                )
            case ir.Op("bitcast", (value,), type):
                return self.helper("bitcast", [type, value.type], value)
        return super().spell(expr)

    def goes_on(self, loop: ir.While) -> str:
        return f"{self.text(loop.cond, 4)} && !*failed" if may_fail(loop) else self.text(loop.cond)

    def definitions(self, qualifiers: str, fail: str, high_product: str) -> Iterator[str]:
        """The helpers and the elementary functions that were used. `fail` is what a failed check does."""
        words = {"failure": FAILED, "fail": fail, "fail_at_index": fail, "high_product": high_product}
        functions = self.elementary()
        return (f"{qualifiers} {text}" for text in (*self.helper_texts(words), *functions))

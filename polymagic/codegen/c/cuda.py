"""Kernels in CUDA C, to read and to export. They keep the same bits under nvcc; polymagic itself runs PTX."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import replace

from polymagic.codegen.abi import Failure
from polymagic.codegen.c.printer import HELPERS, CPrinter, Spelling
from polymagic.ir import nodes as ir
from polymagic.ir.liveness import kernel_arguments
from polymagic.ir.operations import EXACT_MATH, LIBRARY_MATH
from polymagic.ir.text import PREFIX
from polymagic.ir.traverse import may_fail
from polymagic.ir.types import F32, F64, Type
from polymagic.lower.gpu.versions import version

# It points to a zero in device memory, which a check sets if it fails.
FAILED = "volatile int *failed"
_PLACES = {"thread": "threadIdx", "block": "blockIdx", "grid": "gridDim"}
_KEYWORDS = """alignas alignof and and_eq bitand bitcast bitor catch char16_t char32_t char8_t class co_await
    co_return co_yield compl concept const_cast consteval constexpr constinit decltype delete dynamic_cast
    errno explicit export failed friend memcpy mul mutable namespace new noexcept not not_eq nullptr operator
    or or_eq private protected public reinterpret_cast requires static_assert static_cast stderr stdin stdout
    template this thread_local throw try typeid typename using virtual wchar_t xor xor_eq""".split()
_MUL = """\
// nvcc fuses a plain product into a sum, which changes the bits. It never fuses these.
__device__ inline float mul(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double mul(double a, double b) { return __dmul_rn(a, b); }"""
_BITCAST = "T bitcast(S from) {\n  T to;\n  memcpy(&to, &from, sizeof to);\n  return to;\n}"


def general(launch: ir.Launch) -> ir.Launch:
    """The version of a kernel that is right for any arguments."""
    return replace(launch, body=version(launch, (False,) * len(launch.switches)), switches=())


class CudaC(CPrinter):
    reserved = "|".join(
        [*_KEYWORDS, *_PLACES.values(), *(f"{f}f" for f in (*EXACT_MATH, *LIBRARY_MATH, "fabs"))]
    )
    barrier, restrict = "__syncthreads();", "__restrict__"

    def place(self, what: str, side: str) -> str:
        return f"{_PLACES[what]}.{side}"

    def instance(self, helper: str, types: Sequence[Type]) -> str:
        return f"{helper}<{self.type(types[0])}>" if types else helper

    def failure(self, failure: Failure) -> str:
        return "failed"

    def atomic(self, store: ir.Store, element: str, value: str) -> str:
        type, verb = store.array.type, str(store.atomic)
        sign = "" if type.kind == "i" and verb in ("min", "max") else "unsigned "
        return (
            f"atomic{verb.title()}(({sign}{'long long' if type.bits == 64 else 'int'} *)&{element}, {value})"
        )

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
                return self.helper("bitcast", [type], f"({self.type(value.type)}){self.text(value, PREFIX)}")
            case ir.Op("mul", args, type) if type in (F32, F64) and not self.fast_math:
                return self.helper("mul", (), *args)
        return super().spell(expr)

    def goes_on(self, loop: ir.While) -> str:
        return f"{self.text(loop.cond, 4)} && !*failed" if may_fail(loop) else self.text(loop.cond)

    def storage(self, array: ir.Array, count: int, shared: bool) -> str:
        return ("__shared__ " if shared else "") + super().storage(array, count, shared)

    def kernel(self, launch: ir.Launch) -> Iterator[str]:
        self.names, launch = {}, general(launch)
        parameters = [
            (self.array_parameter(s, launch.body) if isinstance(s, ir.Array) else f"{self.type(s.type)} ")
            + self.name(s)
            for s in kernel_arguments(launch)
        ]
        body = self.kernel_body(launch, kernel_arguments(launch))
        if any(re.search(r"\bfailed\b", line) for line in body):
            parameters.append(FAILED)
        shape = " x ".join(map(str, launch.block))
        yield f"// Launch with blocks of {shape} threads. Threads stride, so any grid covers the loops."
        yield f'extern "C" __global__ void {launch.name}({", ".join(parameters)}) {{'
        yield from (*body, "}", "")

    def definitions(self, qualifiers: str, fail: str, mul: str) -> Iterator[str]:
        """The helpers that were used, as templates, and the functions. `fail` is what a failed check does."""
        functions = self.elementary()
        used = {name for name, _ in self.helpers}
        if "mul" in used:
            yield mul
        for text in (text for name, text in {**HELPERS, "bitcast": _BITCAST}.items() if name in used):
            classes = ", ".join(f"class {letter}" for letter in "TS" if re.search(rf"\b{letter}\b", text))
            filled = string.Template(text).substitute(
                failure=FAILED, fail=fail, fail_at_index=fail, high_product="(long)((__int128)a * b >> 64)"
            )
            yield f"{f'template <{classes}> ' if classes else ''}{qualifiers} {filled}"
        yield from (f"{qualifiers} {text}" for text in functions)


def kernels_text(launches: Sequence[ir.Launch], fast_math: bool, linked: bool = False) -> str:
    printer = CudaC(fast_math, linked)
    kernels = [line for launch in launches for line in printer.kernel(launch)]
    helpers = list(printer.definitions("__device__ inline", "*failed = 1", _MUL))
    return "\n".join([*helpers, "", *kernels] if helpers else kernels)

"""The functions of the C library that a kernel may call."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from polymagic.frontends.common.signless import count_ones
from polymagic.ir import nodes as ir
from polymagic.ir.operations import EXACT_MATH, LIBRARY_MATH, cast, const, op, select
from polymagic.ir.types import I32, I64


def _infinity(x: ir.Expr) -> ir.Expr:
    return const(math.inf, x.type)


_RENAMED = {
    "fabs": "abs", "abs": "abs", "labs": "abs", "llabs": "abs", "fmin": "min", "fmax": "max",
    "nearbyint": "rint", "scalbn": "ldexp",
} | {name: name for name in (*EXACT_MATH, *LIBRARY_MATH)}  # fmt: skip
_COMPOSED: dict[str, Callable[[ir.Expr], ir.Expr]] = {
    "isnan": lambda x: op("ne", x, x),
    "isinf": lambda x: select(op("eq", op("abs", x), _infinity(x)), cast(op("copysign", 1, x), I64), 0),
    "isfinite": lambda x: op("lt", op("abs", x), _infinity(x)),
    "signbit": lambda x: op("lt", op("copysign", 1, x), 0),
    **dict.fromkeys(("lround", "llround"), lambda x: op("round", x)),
    **dict.fromkeys(("lrint", "llrint"), lambda x: op("rint", x)),
    **dict.fromkeys(("popcount", "popcountl", "popcountll"), count_ones),
}
CONSTANTS = {"__builtin_inff": math.inf, "__builtin_inf": math.inf, "__builtin_nanf": math.nan}
WITH_EFFECTS = frozenset(
    """malloc calloc realloc aligned_alloc memalign posix_memalign free memset memcpy memmove
    printf fprintf vprintf vfprintf sprintf snprintf vsprintf vsnprintf
    puts fputs putchar putc fputc exit _Exit abort
    __polymagic_arguments __polymagic_letter
    __polymagic_assert __polymagic_nanoseconds""".split()
)
# Those that our headers define in C, which is of no use to a file that leaves the header out.
HEADERS = {
    **dict.fromkeys(("rand", "srand", "drand48", "srand48", "atoi"), "stdlib.h"),
    **dict.fromkeys(("strlen", "strcmp", "strcpy", "memcmp"), "string.h"),
}
HINTS = {
    **dict.fromkeys(
        ("fopen", "fclose", "fread", "fwrite", "fscanf", "scanf", "fgets", "getchar"),
        "Read and write files in Python, and pass arrays.",
    ),
    "qsort": "Sort with NumPy before the call, or write the loops.",
}


def state_name(variable: str) -> str:
    """The name for a global of our headers, each of which belongs to a generator of random numbers."""
    return ir.Coined(variable.lstrip("_")).standing_for(
        f"the state of `{'drand48' if '48' in variable else 'rand'}`", "draw the numbers into an array first"
    )


def _signature(stem: str) -> str:
    """The kinds of a function's parameters: floating, or any integer."""
    if stem in ("abs", "labs", "llabs") or stem.startswith("popcount"):
        return "n"
    pairs = ("copysign", "pow", "hypot", "atan2", "fmod", "remainder", "fdim", "nextafter", "fmin", "fmax")
    return {"fma": "fff", "ldexp": "fn", "scalbn": "fn"}.get(stem, "ff" if stem in pairs else "f")


def function(name: str) -> Callable[[Sequence[ir.Expr]], ir.Expr | None] | None:
    """What a call computes, if we know the name. That gives None if the user declared other types."""
    name = name.removeprefix("__builtin_")
    stem = name if name in _RENAMED or name in _COMPOSED else name.removesuffix("f")
    if stem not in _RENAMED and stem not in _COMPOSED:
        return None

    def compute(args: Sequence[ir.Expr]) -> ir.Expr | None:
        kinds = "".join("f" if arg.type.is_float else "n" for arg in args)
        if kinds != _signature(stem) or len({arg.type for arg in args if arg.type.is_float}) > 1:
            return None
        if stem in _COMPOSED:
            return _COMPOSED[stem](*args)
        return op(_RENAMED[stem], *(cast(a, I32) if kinds == "fn" and a is args[1] else a for a in args))

    return compute

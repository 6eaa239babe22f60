"""Kernels in plain CUDA C, to read and to export. nvcc keeps their bits; polymagic itself runs PTX."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from polymagic.codegen.c.cuda import FAILED, CudaC, general
from polymagic.codegen.c.printer import LINK, Spelling
from polymagic.codegen.c.readable import readable
from polymagic.codegen.c.readable.definitions import with_definitions
from polymagic.codegen.c.readable.dimensions import shaped
from polymagic.codegen.c.readable.phases import comments
from polymagic.ir import nodes as ir
from polymagic.ir.liveness import kernel_arguments
from polymagic.ir.operations import COMPARISONS
from polymagic.ir.text import INFIX, Printer
from polymagic.ir.traverse import mentioned, statements
from polymagic.ir.types import F32, F64, I32, I64

_WIDTH = 110
# Where a long line may break, from the best place to the worst.
_BREAKS = r"(?<=[;,]) ", r" (?=[?:] )", r" (?=\|\|)", r" (?=&&)", r"(?<= =) |(?<=[-+/]=) ", r" (?=[-+] )", " "
_UNFUSED = "// nvcc would fuse a plain product into a sum, which changes the bits. It never fuses {}."


def _narrow(expr: ir.Expr) -> ir.Expr:
    """A variable without its cast to `long`, for where C makes that by itself."""
    match expr:
        case ir.Op("cast", (ir.Var() as var,), type) if type == I64 and I32.holds(var.type):
            return var
    return expr


def _is_long(index: ir.Expr) -> bool:
    """Whether C takes an index for a `long`, which it does not a small constant."""
    if isinstance(index, ir.Op) and index.name in ("add", "sub", "mul", "div", "rem"):
        return any(map(_is_long, index.args))
    return isinstance(index, ir.Var) or (isinstance(index, ir.Op) and index.name == "cast")


def _updates(value: ir.Expr, place: ir.Expr) -> bool:
    """Whether assigning a value to a place can be written with `+=` or its like."""
    match value:
        case ir.Op("add" | "sub" | "div", (old, _), type):
            return type in (F32, F64) and old == place
    return False


def _outermost(block: ir.Block) -> list[ir.Stmt]:
    """The statements that C has directly in a block."""
    return [each for stmt in block for each in (stmt.body if isinstance(stmt, ir.Instance) else (stmt,))]


def _folded(line: str) -> Iterator[str]:
    """Break a long line, within as few brackets as can be."""
    text, link, origin = line.partition(LINK)
    indent = text[: len(text) - len(text.lstrip())]
    indent += "// " if text.lstrip().startswith("//") else "    "
    while len(text) > _WIDTH:
        first = max(len(indent) + 8, _WIDTH // 3)
        places = [
            (sum(map(text[:at].count, "([")) - sum(map(text[:at].count, ")]")), rank, -at)
            for rank, pattern in enumerate(_BREAKS)
            for found in re.finditer(pattern, text[: _WIDTH + 3])
            if first < (at := found.start()) <= _WIDTH
        ]
        if not places:
            break
        at = -min(places, key=lambda place: (place[1] == len(_BREAKS) - 1, place))[2]
        yield text[:at] + link + origin
        text = indent + text[at + 1 :]
    yield text + link + origin


class _Kernels(CudaC):
    """Lays a kernel out as a person would: with comments, few casts and braces, and variables in scopes."""

    def __init__(self, fast_math: bool, linked: bool) -> None:
        super().__init__(fast_math, linked)
        self._definitions: set[ir.Stmt] = set()
        self._comments: dict[ir.Stmt, str] = {}
        self._shaped: set[ir.Array] = set()

    def spell(self, expr: ir.Expr) -> Spelling:
        match expr:
            case ir.Op("mul", args, type) if type in (F32, F64) and not self.fast_math:
                return self.call("__fmul_rn" if type == F32 else "__dmul_rn", *args)
            case ir.Op(name, (a, b)) if name in COMPARISONS:
                return super().spell(replace(expr, args=(_narrow(a), _narrow(b))))
            case ir.Op("add" | "sub" | "mul", (a, b), type) if type == I64 and self._proved:
                args = (
                    (a, _narrow(b))
                    if _is_long(a) and _narrow(b) != b
                    else (_narrow(a) if _is_long(b) else a, b)
                )
                return Printer.spell(self, replace(expr, args=args))
        return super().spell(expr)

    def element(self, node: ir.Load | ir.Store) -> tuple[str, str]:
        if node.array not in self._shaped:
            return super().element(node)
        with self.proving(True):
            return self.name(node.array) + "".join(f"[{self.text(_narrow(i))}]" for i in node.index), ""

    def _declarator(self, array: ir.Array) -> str:
        if array in self._shaped:
            return self.element(ir.Load(array, array.shape))[0]
        return f"{self.name(array)}[{self.count(array)}]"

    def braced(self, head: str, body: ir.Block) -> list[str]:
        lines = super().braced(head, body)
        for stmt in _outermost(body):
            if isinstance(stmt, ir.Assign) and stmt in self._definitions:
                del self.names[stmt.var]  # its name is free again
        return lines

    def _unbraced(self, lines: Sequence[str], body: ir.Block) -> Sequence[str]:
        """The lines of a loop or a branch, without its braces if they hold one statement and no comment."""
        inner = [line for line in lines if re.match(r"  [^ #}]", line)]
        if len(inner) != 1 or not self._definitions.isdisjoint(_outermost(body)):
            return lines
        return [line if line[0] == " " else line.removesuffix(" {") for line in lines[:-1]]

    def statement(self, stmt: ir.Stmt) -> Sequence[str]:
        return [*([f"// {self._comments[stmt]}"] if stmt in self._comments else []), *self._lines(stmt)]

    def _lines(self, stmt: ir.Stmt) -> Sequence[str]:
        match stmt:
            case ir.Assign(var) if stmt in self._definitions:
                return [f"{self.type(var.type)} {super().statement(stmt)[0]}"]
            case ir.Assign(var, value) if _updates(value, var):
                return [self._update(value)]
            case ir.Store(array, index, value, checked=False, atomic=None):
                if _updates(value, ir.Load(array, index)):
                    return [self._update(value)]
                # As for a variable, the tests in a copy to a register cannot wrap.
                if array in self._shaped and array not in mentioned(value):
                    return [f"{self.element(stmt)[0]} = {self.text(value)};"]
            case ir.For(var, _, stop, body):
                is_new = var not in self.names
                lines = self._unbraced(super().statement(replace(stmt, stop=_narrow(stop))), body)
                if is_new:
                    del self.names[var]
                return lines
            case ir.If(_, then, ()):
                return self._unbraced(super().statement(stmt), then)
            case ir.Scope():  # a `goto` must not jump past a definition
                *inner, end = super().statement(stmt)
                return ["{", *(f"  {line}" for line in inner), "}", end]
        return super().statement(stmt)

    def _update(self, value: ir.Expr) -> str:
        assert isinstance(value, ir.Op)
        with self.proving(False):
            return f"{self.text(value.args[0])} {INFIX[value.name][0]}= {self.text(value.args[1])};"

    def _arrays(self, launch: ir.Launch) -> Iterator[str]:
        """The declarations of a kernel's shared arrays, of each thread's own, and of its pointers."""
        inside = list(statements(launch.body))
        private = dict.fromkeys(s.array for s in inside if isinstance(s, ir.Declare))
        yield from (f"__shared__ {self.type(a.type)} {self._declarator(a)};" for a in launch.shared)
        for type in dict.fromkeys(array.type for array in private):
            yield f"{self.type(type)} {', '.join(self._declarator(a) for a in private if a.type == type)};"
        for array in dict.fromkeys(s.array for s in inside if isinstance(s, ir.Rebind)):
            yield f"{self.pointer(array)}{self.name(array)};"

    def kernel(self, launch: ir.Launch) -> Iterator[str]:
        self.names, self.temporaries, launch = {}, [], general(launch)
        arguments = kernel_arguments(launch)
        parameters = [
            (self.array_parameter(s, launch) if isinstance(s, ir.Array) else f"{self.type(s.type)} ")
            + self.name(s)
            for s in arguments
        ]
        launch = launch if launch.by_hand else readable(launch)
        body, self._definitions = with_definitions(launch.body, set(arguments))
        launch = replace(launch, body=body)
        self._comments, self._shaped = {} if launch.by_hand else comments(launch), shaped(body, launch.shared)
        with self.proving(not launch.by_hand):
            declarations, code = list(self._arrays(launch)), list(self.block(body, 1))
        declarations += [f"{self.type(var.type)} {self.name(var)};" for var in self.temporaries]
        if any(re.search(r"\bfailed\b", line.partition("//")[0]) for line in code):
            parameters.append(FAILED)
        shape = " x ".join(map(str, launch.block))
        strides = "" if launch.by_hand else " Threads stride, so any grid covers the loops."
        yield f"// Launch with blocks of {shape} threads.{strides}"
        yield f'extern "C" __global__ void {launch.name}({", ".join(parameters)}) {{'
        yield from (*(f"  {line}" for line in declarations), *code, "}", "")


def kernels_text(launches: Sequence[ir.Launch], fast_math: bool, linked: bool = False) -> str:
    printer = _Kernels(fast_math, linked)
    kernels = [line for launch in launches for line in printer.kernel(launch)]
    helpers = list(printer.definitions("__device__ inline", "*failed = 1", "__mul64hi(a, b)"))
    products = sorted(set(re.findall(r"\b__[fd]mul_rn", "\n".join([*helpers, *kernels]))))
    head = [_UNFUSED.format(" or ".join(products))] if products else []
    lines = "\n".join([*head, *helpers, "", *kernels] if head or helpers else kernels).split("\n")
    return "\n".join(part for line in lines for part in _folded(line))

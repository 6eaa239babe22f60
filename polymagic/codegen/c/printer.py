"""Prints statements and kernels as C that keeps the IR's meaning. A dialect spells what differs."""

from __future__ import annotations

import abc
import itertools
import math
import re
import string
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import resources
from typing import ClassVar

from polymagic.codegen.abi import OVERFLOW, ZERO_DIVISOR, Failure
from polymagic.codegen.c.elementary import definition, function_name
from polymagic.codegen.elementary import routine
from polymagic.ir import halves
from polymagic.ir import nodes as ir
from polymagic.ir.operations import (
    CHECKED,
    EXACT_MATH,
    LIBRARY_MATH,
    cast,
    dense,
    evaluate,
    extents,
    offset,
    op,
    product,
)
from polymagic.ir.text import PREFIX, Printer
from polymagic.ir.traverse import (
    assigned,
    contains,
    may_divide_by_zero,
    may_fail,
    mentioned,
    statements,
    stored,
    walk,
)
from polymagic.ir.types import BOOL, F16, F32, F64, I64, Number, Type

TYPES = {
    "bool": "bool", "float32": "float", "float64": "double", "int8": "signed char", "uint8": "unsigned char",
    "int16": "short", "uint16": "unsigned short", "int32": "int", "uint32": "unsigned", "int64": "long",
    "uint64": "unsigned long", "float16": "unsigned short",
}  # fmt: skip
# Each in one word, as OpenCL has them.
SHORT_TYPES = TYPES | {
    "int8": "char", "uint8": "uchar", "uint16": "ushort", "float16": "ushort", "uint32": "uint",
    "uint64": "ulong",
}  # fmt: skip
# Each paragraph of that file is one function, which is written out only if it is used. T and S stand for
# types, and a dialect fills in the words that start with a dollar sign.
HELPERS = {
    re.findall(r"(\w+)\(", text)[0]: text.strip()
    for text in resources.files(__package__).joinpath("helpers.h").read_text(encoding="utf-8").split("\n\n")
}
_KEYWORDS = """asm auto bool break case char const continue default do double else enum extern false float for
    goto if inline int linux long register restrict return short signed sizeof static struct switch true
    typedef typeof union unix unsigned void volatile while""".split()
_RESERVED = {*HELPERS, *_KEYWORDS, *EXACT_MATH, *LIBRARY_MATH, "fabs"}
_RESERVED |= {function_name(name, type) for name in LIBRARY_MATH for type in (F32, F64)}
_INSTANCE = rf"({'|'.join(HELPERS)})(_({'|'.join(SHORT_TYPES.values())}))+"
# In `linked` text, this and the number of a line of the source end each line that comes from one.
LINK = "\0"
# How tightly a call, a choice and a comma bind.
CALL, _CHOICE, _COMMA = PREFIX + 1, 2, -1

Spelling = tuple[str, int]


def literal(value: Number, type: Type, plain: bool = False) -> str:
    """Spell a constant so that it has exactly this type, unless it is a `plain` index."""
    if type == BOOL:
        return "true" if value else "false"
    if type == F16:
        return f"({TYPES[type.dtype]}){halves.bits(value):#06x}"
    if type.is_float:
        if not math.isfinite(value):
            sign = "-" if math.copysign(1, value) < 0 else ""
            return f"{sign}({TYPES[type.dtype]}){'NAN' if math.isnan(value) else 'INFINITY'}"
        return repr(value) if type.bits == 64 else f"{float(f'{value:.9g}')!r}f"
    suffix = (
        "" if plain and type == I64 else ("U" if type.kind == "u" else "") + ("L" if type.bits == 64 else "")
    )
    text = f"({value + 1}{suffix} - 1)" if value == type.lowest < 0 else f"{value}{suffix}"
    return text if type.bits >= 32 else f"({TYPES[type.dtype]}){text}"


def _instance(helper: str, types: Sequence[Type]) -> str:
    """The name of a helper for these types."""
    return "_".join([helper, *(SHORT_TYPES[type.dtype] for type in types)])


def _source_line(stmt: ir.Stmt) -> int | None:
    if isinstance(stmt, ir.For | ir.While):
        return stmt.source.span.line if stmt.source else None
    nodes = walk(stmt) if isinstance(stmt, ir.Instance | ir.Assign | ir.Store | ir.Check) else ()
    return next((span.line for node in nodes if (span := getattr(node, "span", None))), None)


def _reads_memory(expr: ir.Expr) -> bool:
    return any(isinstance(node, ir.Load) for node in walk(expr))


class CPrinter(Printer, abc.ABC):
    """Prints the loop IR as C.

    A subclass spells what its dialect has in its own way. `helpers` collects the functions that its text
    calls, each with the types that it is called for, and `functions` the elementary ones.
    """

    types: ClassVar[dict[str, str]] = TYPES
    # Names that the dialect has a use for, as a regular expression.
    reserved: ClassVar[str]
    barrier: ClassVar[str]
    restrict: ClassVar[str]

    def __init__(self, fast_math: bool, linked: bool = False) -> None:
        self.fast_math, self._linked = fast_math, linked
        self.helpers: dict[tuple[str, tuple[Type, ...]], None] = {}
        self.functions: dict[tuple[str, Type], None] = {}
        self.names: dict[ir.Named, str] = {}
        self.temporaries: list[ir.Var] = []
        self._labels: dict[ir.Label, str] = {}
        # Bounds and proved subscripts cannot overflow, so they are written with plain operators.
        self._proved = True

    @abc.abstractmethod
    def place(self, what: str, side: str) -> str:
        """The number of the "thread" or of the "block", or the size of the "grid", along x, y or z."""

    @abc.abstractmethod
    def failure(self, failure: Failure) -> str:
        """The arguments by which a helper reports this failure."""

    @abc.abstractmethod
    def atomic(self, store: ir.Store, element: str, value: str) -> str: ...

    def name(self, thing: ir.Named) -> str:
        if thing not in self.names:
            stem = re.sub(r"\W+", "_", thing.name, flags=re.ASCII).strip("_")
            stem = stem if re.match("[A-Za-z]", stem) else f"v{stem}"
            # Long names in capitals may be macros of the headers that the compiler includes.
            is_macro = len(stem) > 2 and stem.isupper()
            if is_macro or stem in _RESERVED or re.fullmatch(f"{self.reserved}|{_INSTANCE}", stem):
                stem += "_"
            taken = set(self.names.values())
            choices = itertools.chain([stem], (f"{stem.rstrip('_')}_{k}" for k in itertools.count(2)))
            self.names[thing] = next(name for name in choices if name not in taken)
        return self.names[thing]

    def type(self, type: Type) -> str:
        return self.types[type.dtype]

    @contextmanager
    def proving(self, proved: bool) -> Iterator[None]:
        before, self._proved = self._proved, proved
        yield
        self._proved = before

    def helper(self, name: str, types: Sequence[Type], *args: ir.Expr | str) -> Spelling:
        self.helpers[name, tuple(types)] = None
        texts = (arg if isinstance(arg, str) else self.text(arg) for arg in args)
        return f"{_instance(name, types)}({', '.join(texts)})", CALL

    def helper_texts(self, words: Mapping[str, str]) -> Iterator[str]:
        """The helpers that were used, written out for each type, since C has no templates."""
        for instance, (name, types) in {_instance(*each): each for each in self.helpers}.items():
            text = HELPERS[name].replace(name, instance, 1)
            for letter, type in zip("TS", types, strict=False):
                text = re.sub(rf"\b{letter}\b", self.type(type), text)
            yield string.Template(text).substitute(words)

    def check(self, cond: ir.Expr, failure: Failure) -> str:
        return self.helper("check", (), self.failure(failure), cond)[0]

    def _saved(self, value: ir.Expr, name: str) -> tuple[ir.Var, str]:
        """A new variable, and the expression that sets it to a value."""
        self.temporaries.append(var := ir.Var(name, value.type))
        return var, f"{self.name(var)} = {self.text(value)}"

    def _in_bounds(self, index: ir.Expr, extent: ir.Expr, failure: Failure) -> tuple[ir.Expr, str]:
        """Check a subscript, and return the one for the access to use and its test.

        Repeating one that loads would make the text of nested subscripts grow exponentially.
        """
        tested: ir.Expr | str = index
        if _reads_memory(index) or may_fail(index):
            index, tested = self._saved(index, "index")
        return index, self.helper("inside", (), self.failure(failure), tested, extent)[0]

    def element(self, node: ir.Load | ir.Store) -> tuple[str, str]:
        """Spell an array element, and the test of its subscripts if it needs one."""
        index, tests = list(node.index), []
        with self.proving(not node.checked):
            for axis, extent in enumerate(extents(node.array, index) if node.checked else ()):
                failure = Failure(IndexError, "", node.span, node.array, len(index), axis)
                index[axis], test = self._in_bounds(index[axis], extent, failure)
                tests.append(test)
            position = index[0] if index[0].type.proved else offset(node.array, index)
            return f"{self.name(node.array)}[{self.text(position)}]", " && ".join(tests)

    def spell(self, expr: ir.Expr) -> Spelling:
        type = expr.type
        match expr:
            case ir.Const(value):
                text = literal(value, type, self._proved)
                return text, PREFIX - 1 if text[0] == "-" else PREFIX
            case ir.Var():
                return self.name(expr), CALL
            case ir.Address(array):
                return f"(long){self.name(array)}", PREFIX
            case ir.Load():
                text, test = self.element(expr)
                text = f"(bool){text}" if type == BOOL else text
                return (f"{test} ? {text} : {literal(0, type)}", _CHOICE) if test else (text, PREFIX)
            case ir.Op("require", (cond, value), failure=(error, message)):
                test = self.check(cond, Failure(error, message, expr.span))
                return f"{test}, {self.text(value, _CHOICE)}", _COMMA
            case ir.Op("within", (index, extent), failure=(_, name)):
                view = dense(name, I64, [extent], wraps=True)
                index, test = self._in_bounds(index, extent, Failure(IndexError, "", expr.span, view, 1))
                return f"{test}, {self.text(index, _CHOICE)}", _COMMA
            case ir.Op("cast", (value,)) if (value.type, type) == (F16, F32):
                return self.helper("from_half", (), value)
            case ir.Op("cast", (value,)) if type == F16 and value.type.is_float:
                return self.helper("to_half", [value.type], value)
            case ir.Op(name, args) if wide := halves.wider(name, [arg.type for arg in args], type):
                args = tuple(cast(cast(arg, F32), wide) if arg.type == F16 else arg for arg in args)
                return self.spell(cast(op(name, *args, type=wide if type == F16 else type), type))
            case ir.Op(name, args) if name in CHECKED:
                return self.helper(name, (), self.failure(Failure(*OVERFLOW, expr.span)), *args)
            case ir.Op(name, ()) | ir.Op("cast", (ir.Op(name, ()),)) if "." in name:
                return f"({self.type(type)}){self.place(*name.split('.'))}", PREFIX
            case ir.Op("cast", (value,)) if value.type.is_float and type.is_integer:
                ends = (literal(end, type) for end in (type.lowest, type.highest))
                return self.helper("saturate", (type, value.type), value, *ends)
            case ir.Op("cast", (value,)):
                with self.proving(False):
                    return f"({self.type(type)}){self.text(value, PREFIX)}", PREFIX
            case ir.Op("min" | "max" | "shl" | "shr" | "floordiv" | "floormod" as name, args):
                return self.helper({"min": "least", "max": "most"}.get(name, name), [type], *args)
            case ir.Op("abs", args) if type.is_float:
                return self.math("fabs", args)
            case ir.Op(name, args) if name in EXACT_MATH:
                return self.math(name, args)
            case ir.Op(name, args) if name in LIBRARY_MATH:
                self.functions[name, type] = None
                return self.call(function_name(name, type), *args)
            case ir.Op("div" | "rem" as name, (a, b)) if type.is_integer and (
                may_divide_by_zero(expr) or b == ir.Const(-1, type)
            ):
                failure = self.failure(Failure(*ZERO_DIVISOR, expr.span))
                return self.helper("quotient" if name == "div" else "modulo", [type], failure, a, b)
            case ir.Op(name, args) if type.is_integer and self._may_not_wrap(name, type):
                return self.helper(f"wrap_{name}", [type], *args)
        return super().spell(expr)

    def _may_not_wrap(self, name: str, type: Type) -> bool:
        """Whether C might not wrap this operation as the IR does.

        C computes narrow types as `int`, and leaves an overflow of a signed type undefined.
        """
        if name in ("add", "sub", "mul", "neg"):
            return type.bits < 32 or (type.kind == "i" and not (self._proved or type.proved))
        return name == "abs" or (name == "not" and type.bits < 32)

    def math(self, name: str, args: Sequence[ir.Expr]) -> Spelling:
        return self.call(name, *args)

    def elementary(self) -> list[str]:
        """The elementary functions that were used, without `fast_math`. They may add to the `helpers`."""
        before, texts = (self.names, self.fast_math), []
        for name, type in self.functions:
            self.names, self.fast_math = {}, False
            texts.append(
                definition(function_name(name, type), routine(name, type), self, self.names, self.type)
            )
        self.names, self.fast_math = before
        return texts

    def block(self, block: ir.Block, depth: int) -> Iterator[str]:
        for stmt in block:
            origin = _source_line(stmt) if self._linked else None
            for line in self.statement(stmt):
                is_own = line.strip() != "}" and (isinstance(stmt, ir.Instance) or not line.startswith(" "))
                link = f"{LINK}{origin}" if origin and is_own and LINK not in line else ""
                yield "  " * depth + line + link

    def braced(self, head: str, body: ir.Block) -> list[str]:
        return [f"{head} {{", *self.block(body, 1), "}"]

    def goes_on(self, loop: ir.While) -> str:
        return self.text(loop.cond)

    def statement(self, stmt: ir.Stmt) -> Sequence[str]:
        match stmt:
            case ir.Assign(var, value):
                # Outside the source's statements, only a total is updated, and that may wrap.
                with self.proving(self._proved and var not in mentioned(value)):
                    return [f"{self.name(var)} = {self.text(value)};"]
            case ir.Store():
                return self._store(stmt)
            case ir.Packed(moves):
                return list(self.block(moves, 0))
            case ir.If(cond, then, orelse):
                lines = self.braced(f"if ({self.text(cond)})", then)
                return [*lines[:-1], *self.braced("} else", orelse)] if orelse else lines
            case ir.While(_, body):
                test = f"while ({self.goes_on(stmt)})"
                return (
                    [*self.braced("do", body)[:-1], f"}} {test};"] if stmt.once else self.braced(test, body)
                )
            case ir.For():
                return self._for(stmt)
            case ir.Scope(label, body):
                # A new name each time, since the same code may be written twice.
                self._labels[label] = end = self.name(ir.Label(label.name))
                return [*self.block(body, 0), f"{end}:;"]
            case ir.Leave(label):
                return [f"goto {self._labels[label]};"]
            case ir.Check(cond, error, message, span):
                return [f"{self.check(cond, Failure(error, message, span))};"]
            case ir.Rebind(array, source, start):
                return [f"{self.name(array)} = {self.name(source)} + {self.text(start, 12)};"]
            case ir.Instance(_, body):
                with self.proving(False):
                    return list(self.block(body, 0))
            case ir.Barrier():
                return [self.barrier]
        return self.special(stmt)

    def _store(self, store: ir.Store) -> Sequence[str]:
        value, lines = store.value, []
        with self.proving(False):
            if store.checked and may_fail(value):  # the value's failure comes before the subscript's
                value, saving = self._saved(value, "value")
                lines.append(f"{saving};")
            text = self.text(value)
        element, test = self.element(store)
        line = self.atomic(store, element, text) if store.atomic else f"{element} = {text}"
        if store.old:
            lines += [f"{self.name(store.old)} = {self.text(store.expected)};"] if store.expected else []
            line = f"{self.name(store.old)} = {line}"
        return [*lines, f"if ({test}) {line};" if test else f"{line};"]

    def _for(self, loop: ir.For) -> Sequence[str]:
        name, stop, lines = self.name(loop.var), loop.stop, []
        if _reads_memory(stop) or not mentioned(stop).isdisjoint(assigned(loop.body)):
            stop, saving = self._saved(stop, "stop")
            lines.append(f"{saving};")
        if loop.unroll is not None:
            lines.append("#pragma unroll" if loop.unroll == ir.IN_FULL else f"#pragma unroll {loop.unroll}")
        start = f"{self.type(loop.var.type)} {name} = {self.text(loop.start)}"
        advance = f"{name} += {self.text(loop.step)}" if loop.step else f"{name}++"
        return [*lines, *self.braced(f"for ({start}; {name} < {self.text(stop, 10)}; {advance})", loop.body)]

    def special(self, stmt: ir.Stmt) -> Sequence[str]:
        """Print a statement that only a kernel has, or only a host program."""
        assert isinstance(stmt, ir.Declare)
        e = ir.Var("e", I64)
        clear = ir.Store(stmt.array, (e,), ir.Const(stmt.array.type.convert(0), stmt.array.type), None, False)
        return (
            self._for(ir.For(e, ir.Const(0, I64), product(stmt.array.shape), (clear,))) if stmt.zeroed else []
        )

    def pointer(self, array: ir.Array) -> str:
        """The type of a pointer into an array."""
        return f"{self.type(array.type)} *"

    def count(self, array: ir.Array) -> int:
        """The number of elements to declare for a thread's own array, or for one that its block shares."""
        return int(evaluate(product(array.shape), {}) or 1)

    def array_parameter(self, array: ir.Array, launch: ir.Launch) -> str:
        """The type of a kernel's array parameter.

        A compiler may move the accesses of a `restrict` array across a barrier.
        """
        if launch.by_hand:  # its arguments may overlap
            return self.pointer(array)
        body = launch.body
        sources = {s.source for s in statements(body) if isinstance(s, ir.Rebind)}
        if array not in stored(body) | sources:
            return f"const {self.pointer(array)}{self.restrict} "
        return self.pointer(array) + ("" if contains(body, ir.Barrier) else f"{self.restrict} ")

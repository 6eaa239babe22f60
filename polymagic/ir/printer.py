"""Prints the loop IR as pseudo-code, for debugging and for golden files.

Unlike `text`, it hides no conversion and no check. Nothing in the result depends on serials or source lines.

| Text | Meaning |
| --- | --- |
| `1`, `1.0`, `1i32`, `1.0f32` | constants of I64, F64 and other types; `ix32` is INDEX |
| `f64(n)` | a cast |
| `x: i32 = ...` | the first appearance of a variable |
| `x'2` | the second variable, array or label to appear with the name `x` |
| `A[i]`, `A[i]?` | an access that is proved to be in bounds, and one that is checked |
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from polymagic.ir import nodes as ir
from polymagic.ir.operations import CHECKED
from polymagic.ir.text import PREFIX, Printer
from polymagic.ir.traverse import blocks
from polymagic.ir.types import BOOL, F64, I64, Type

_INDENT = "  "


def printed(code: ir.Function | ir.Block) -> str:
    """The pseudo-code of a function or a block, with one statement on each line."""
    printer = _Pseudocode()
    return "\n".join(printer.function(code) if isinstance(code, ir.Function) else printer.block(code))


def type_name(type: Type) -> str:
    if type == BOOL:
        return "bool"
    return f"{type.kind}x{type.bits}" if type.proved else f"{type.kind}{type.bits}"


def _attributes(**values: object) -> str:
    """Spell the attributes that are set, as in ` {parallel, unroll=4}`."""
    words = [name if value is True else f"{name}={value}" for name, value in values.items() if value]
    return f" {{{', '.join(words)}}}" if words else ""


class _Pseudocode(Printer):
    """Prints one function or block, and remembers the names that it has given out."""

    def __init__(self) -> None:
        self._names: dict[ir.Named, str] = {}
        self._uses: Counter[str] = Counter()

    def _name(self, thing: ir.Named) -> str:
        if thing not in self._names:
            self._uses[thing.name] += 1
            count = self._uses[thing.name]
            self._names[thing] = thing.name if count == 1 else f"{thing.name}'{count}"
        return self._names[thing]

    def _list(self, exprs: Iterable[ir.Expr]) -> str:
        return ", ".join(map(self.text, exprs))

    def _target(self, var: ir.Var) -> str:
        return self._name(var) if var in self._names else self._typed(var)

    def _typed(self, storage: ir.Storage) -> str:
        text = f"{self._name(storage)}: {type_name(storage.type)}"
        if isinstance(storage, ir.Var):
            return text
        text += f"[{self._list(storage.shape)}]"
        if storage.layout != "dense":
            text += f" {storage.layout}({self._list(storage.strides)})"
        return text + _attributes(wraps=storage.wraps)

    def _element(self, access: ir.Load | ir.Store) -> str:
        return f"{self._name(access.array)}[{self._list(access.index)}]{'?' if access.checked else ''}"

    def spell(self, expr: ir.Expr) -> tuple[str, int]:
        match expr:
            case ir.Const(value, type) if type == BOOL:
                return "true" if value else "false", PREFIX + 1
            case ir.Const(_, type) if type not in (I64, F64):
                number, binding = super().spell(expr)
                return number + type_name(type), binding
            case ir.Var():
                return self._name(expr), PREFIX + 1
            case ir.Address(array):
                return f"&{self._name(array)}", PREFIX
            case ir.Load():
                return self._element(expr), PREFIX + 1
            case ir.Op(name, ()):
                return name, PREFIX + 1
            case ir.Op("cast", args, type):
                return self.call(type_name(type), *args)
            case ir.Op("bitcast", args, type):
                return self.call(f"bitcast_{type_name(type)}", *args)
            case ir.Op(name, args) if name in ("usually", "apart", "within", "require", *CHECKED):
                return self.call(name, *args)
        return super().spell(expr)

    def function(self, function: ir.Function) -> Iterator[str]:
        parameters = (
            self._typed(p.storage) + _attributes(flat=p.flat, signless=p.signless, untyped=p.untyped)
            for p in function.parameters
        )
        yield f"function {function.name}({', '.join(parameters)}):"
        others: tuple[tuple[ir.Storage, ...], ...] = function.extents, function.statics, function.externals
        for word, group in zip(("extent", "static", "external"), others, strict=True):
            if group:
                yield f"{_INDENT}{word} {', '.join(map(self._typed, group))}"
        yield from self._indented(function.body)
        if function.results:
            yield f"{_INDENT}return {self._list(function.results)}"

    def block(self, block: ir.Block) -> Iterator[str]:
        for stmt in block:
            inner = blocks(stmt)
            yield f"{self._head(stmt)}:" if inner else self._head(stmt)
            if inner:
                yield from self._indented(inner[0])
            if isinstance(stmt, ir.If) and stmt.orelse:
                yield "else:"
                yield from self._indented(stmt.orelse)
            if isinstance(stmt, ir.Launch) and stmt.narrowed:
                yield "narrowed:"
                yield from self._indented(stmt.narrowed.body)

    def _indented(self, block: ir.Block) -> Iterator[str]:
        return (_INDENT + line for line in (self.block(block) if block else ["pass"]))

    def _head(self, stmt: ir.Stmt) -> str:
        """Spell a statement without the blocks in it."""
        text = self.text
        match stmt:
            case ir.Assign(var, value):
                return f"{self._target(var)} = {text(value)}"
            case ir.Store(value=value):
                old, expected = (each and text(each) for each in (stmt.old, stmt.expected))
                more = _attributes(atomic=stmt.atomic, old=old, expected=expected)
                return f"{self._element(stmt)} = {text(value)}{more}"
            case ir.If(cond):
                return f"if {text(cond)}"
            case ir.While(cond, _, source, once):
                return f"while {text(cond)}{_attributes(loop=source.name, on=source.processor, once=once)}"
            case ir.For():
                return self._for(stmt)
            case ir.Scope(label):
                return f"scope {self._name(label)}"
            case ir.Leave(label):
                return f"leave {self._name(label)}"
            case ir.Declare(array, _, zeroed):
                return f"declare {self._typed(array)}{_attributes(zeroed=zeroed)}"
            case ir.Allocate(array):
                return f"allocate {self._typed(array)}"
            case ir.Rebind(array, source, offset):
                return f"rebind {self._typed(array)} = &{self._name(source)} + {text(offset, PREFIX)}"
            case ir.Foreign(var, function, args):
                call = f"{function}({', '.join(map(text, args))})"
                return f"{self._name(var)}: {type_name(var.type)} = foreign {call}"
            case ir.Check(cond, error, message):
                return f"check {text(cond)} else {error.__name__}({message!r})"
            case ir.Assume(value, low, high, _, final, hopeful):
                return f"assume {text(value)} in [{low}, {high}]{_attributes(final=final, hopeful=hopeful)}"
            case ir.Instance(name, _, accumulators):
                kept = " ".join(map(self._name, accumulators))
                return f"instance {name or '_'}{_attributes(accumulators=kept)}"
            case ir.Disjoint(_, results):
                return f"disjoint -> ({self._list(results)})"
            case ir.Fallback(_, results, evidence):
                return f"fallback({self._list(evidence)}) -> ({self._list(results)})"
            case ir.Tasks(var, count):
                return f"tasks {self._target(var)} in range({text(count)})"
            case ir.Lanes(var, first, count):
                return f"lanes {self._target(var)} in {text(first)} + range({count})"
            case ir.Launch(name, grid, block, _, shared, switches):
                more = _attributes(shared=", ".join(map(self._typed, shared)), switches=self._list(switches))
                return f"launch {name} grid({self._list(grid)}) block{block}{more}"
            case ir.Packed():
                return "packed"
            case ir.Barrier():
                return "barrier"
            case ir.Collective(var, name, args):
                return f"{self._target(var)} = warp {name}({self._list(args)})"
            case ir.Track(array, zeroed):
                return f"track {self._name(array)}{_attributes(zeroed=zeroed)}"
            case ir.Need(array, side, start, stop, reads, writes):
                stretch = f"{self._name(array)}[{text(start)} : {text(stop)}]"
                return f"need {stretch} on {side}{_attributes(reads=text(reads), writes=writes)}"

    def _for(self, loop: ir.For) -> str:
        counter = self._target(loop.var)
        bounds = self._list(each for each in (loop.start, loop.stop, loop.step) if each is not None)
        attributes = _attributes(
            parallel=loop.parallel,
            bounded=loop.bounded,
            jam=loop.jam and f"{loop.jam.count} {'lanes' if loop.jam.vector else 'copies'}",
            unroll="full" if loop.unroll == ir.IN_FULL else loop.unroll,
        )
        return f"for {counter} in range({bounds}){attributes}"

"""Expressions as short text for people, without their conversions."""

from __future__ import annotations

from polymagic.ir import nodes as ir
from polymagic.ir.operations import CHECKED, FALSE, TRUE

# Each operator's symbol in C, and how tightly it binds.
INFIX = {
    "mul": ("*", 12), "div": ("/", 12), "rem": ("%", 12), "add": ("+", 11), "sub": ("-", 11),
    "shl": ("<<", 10), "shr": (">>", 10), "lt": ("<", 9), "le": ("<=", 9), "eq": ("==", 8), "ne": ("!=", 8),
    "and": ("&", 7), "xor": ("^", 6), "or": ("|", 5),
}  # fmt: skip
PREFIX = 14


class Printer:
    """Writes operators as C does, with no more brackets than needed. Subclasses spell the rest."""

    def text(self, expr: ir.Expr, context: int = 0) -> str:
        text, binding = self.spell(expr)
        return f"({text})" if binding < context else text

    def call(self, name: str, *args: ir.Expr) -> tuple[str, int]:
        return f"{name}({', '.join(map(self.text, args))})", PREFIX + 1

    def spell(self, expr: ir.Expr) -> tuple[str, int]:
        match expr:
            case ir.Const(value):
                return repr(value), PREFIX - (repr(value)[0] == "-")
            case ir.Var(name):
                return name, PREFIX + 1
            case ir.Address(array):
                return f"&{array.name}", PREFIX
            case ir.Load(array, index):
                return array.name + "".join(f"[{self.text(i)}]" for i in index), PREFIX + 1
            case ir.Op("cast" | "usually" | "apart" | "within", (value, *_)) | ir.Op("require", (_, value)):
                return self.spell(value)
            case ir.Op(name, args) if name in CHECKED:
                return self.spell(ir.Op(CHECKED[name], args, expr.type))
            case ir.Op("select", (a, b, c)) if c == FALSE:
                return f"{self.text(a, 4)} && {self.text(b, 4)}", 4
            case ir.Op("select", (a, b, c)) if b == TRUE:
                return f"{self.text(a, 3)} || {self.text(c, 3)}", 3
            case ir.Op("select", (a, b, c)):
                return f"{self.text(a, 3)} ? {self.text(b, 3)} : {self.text(c, 2)}", 2
            case ir.Op("neg" | "not" as name, (value,)):
                symbol = "-" if name == "neg" else "!" if expr.type.kind == "b" else "~"
                return symbol + self.text(value, PREFIX), PREFIX - 1
            case ir.Op(name, (a, b)) if name in INFIX:
                symbol, binding = INFIX[name]
                return f"{self.text(a, binding)} {symbol} {self.text(b, binding + 1)}", binding
        return self.call(expr.name, *expr.args)


text = Printer().text

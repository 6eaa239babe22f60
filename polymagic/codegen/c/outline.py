"""The host program of a GPU mapping as text to read, in the style of CUDA C. It does not compile."""

from __future__ import annotations

from collections.abc import Sequence

from polymagic.codegen.c.cuda import CudaC
from polymagic.codegen.c.printer import CALL, Spelling
from polymagic.ir import nodes as ir
from polymagic.ir.liveness import kernel_arguments
from polymagic.ir.text import Printer


class _Outline(CudaC):
    """Prints a host program without its conversions and checks, which nobody reads it for."""

    def spell(self, expr: ir.Expr) -> Spelling:
        return (self.name(expr), CALL) if isinstance(expr, ir.Var) else Printer.spell(self, expr)

    def name(self, thing: ir.Named) -> str:
        return "failed" if thing.name == "failed" else super().name(thing)

    def statement(self, stmt: ir.Stmt) -> Sequence[str]:
        if isinstance(stmt, ir.Store):
            return [f"{self.text(ir.Load(stmt.array, stmt.index))} = {self.text(stmt.value)};"]
        return super().statement(stmt)

    def special(self, stmt: ir.Stmt) -> Sequence[str]:
        match stmt:
            case ir.Declare(array) | ir.Allocate(array):
                return [f"{self.type(array.type)} {self.text(ir.Load(array, array.shape))};"]
            case ir.Foreign(var, function, args):
                return [f"{self.name(var)} = {function}({', '.join(map(self.text, args))});"]
            case ir.Launch(name, grid, block):
                arguments = ", ".join(
                    s.name if isinstance(s, ir.Array) else self.name(s) for s in kernel_arguments(stmt)
                )
                return [f"{name}<<<dim3({', '.join(map(self.text, grid))}), dim3{block}>>>({arguments});"]
            case ir.Need(array, side, start, stop, reads, writes):
                uses = f"reads: {self.text(reads)}, writes: {writes:d}"
                return [f"need_on_{side}({array.name}[{self.text(start)} : {self.text(stop)}], {uses});"]
            case ir.Fallback(body):
                return ["run_in_original_order();" if body else "raise_if_out_of_bounds();"]
        return []


def host_text(function: ir.Function, linked: bool = False) -> str:
    printer = _Outline(False, linked)
    parameters = ", ".join(printer.name(p.storage) for p in function.parameters)
    results = [f"  return {', '.join(map(printer.name, function.results))};"] if function.results else []
    return "\n".join(
        [f"{function.name}({parameters}) {{", *printer.block(function.body, 1), *results, "}", ""]
    )

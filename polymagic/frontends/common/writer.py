"""The base of every front end's translator, and the error with which one refuses its input."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, op


class Refusal(Exception):
    """Raised for unsupported source. It becomes a `SourceError` at the place that is being translated."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(cause, hint)
        self.cause, self.hint = cause, hint


class Writer:
    """Emits statements of the loop IR into `code`, the block that is being written."""

    def __init__(self) -> None:
        self.code: list[ir.Stmt] = []

    @contextmanager
    def apart(self) -> Iterator[list[ir.Stmt]]:
        """Gather what is emitted in a block of its own."""
        outer, self.code = self.code, []
        try:
            yield self.code
        finally:
            self.code = outer

    @contextmanager
    def loop(
        self, source: ir.SourceLoop, stop: ir.Expr, start: ir.Expr = ZERO, step: ir.Expr = ONE
    ) -> Iterator[ir.Var]:
        """Emit a loop that counts up to `stop`, which like the step must not change, and give its counter."""
        counter = ir.Var(source.name, start.type)
        with self.apart() as body:
            yield counter
        body.append(ir.Assign(counter, op("add", counter, step)))
        self.code += [ir.Assign(counter, start), ir.While(op("lt", counter, stop), tuple(body), source)]

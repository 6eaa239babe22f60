"""Comments on a kernel's phases. They are read off the code: what it moves where, and what it waits for."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from polymagic.codegen.c.readable.sums import loop_of
from polymagic.ir import nodes as ir
from polymagic.ir.structure import strides_by_grid
from polymagic.ir.traverse import blocks, contains, mentioned, statements, stored, walk

_COMPUTE, _FETCH = "Compute line {} of the source.", "Fetch {} from global memory, for the block to share."
_AHEAD = "Fetch the next strip of {} now, so that the loads are under way while this one is used."
_FILL, _SHUFFLE = (
    "Write {} in shared memory.",
    "Combine the values of a warp's threads, halving their number.",
)
_WAIT = "Wait until all threads of the block have come this far."
# A sentence with a gap, and a name for that.
Deed = tuple[str, str]


def _listed(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last


class _Phases:
    def __init__(self, launch: ir.Launch) -> None:
        inside = list(statements(launch.body))
        self._shared = {*launch.shared}
        self._shared |= {s.array for s in inside if isinstance(s, ir.Rebind) and s.source in self._shared}
        self._registers = {s.array for s in inside if isinstance(s, ir.Declare)}
        fills = (s.value for s in inside if isinstance(s, ir.Store) and s.array in self._shared)
        self._staged = {getattr(value, "array", value) for value in fills}
        self.comments: dict[ir.Stmt, str] = {}

    def _deeds(self, stmt: ir.Stmt) -> Iterator[Deed]:
        match stmt:
            case ir.Instance(name) if name != "store":
                spans = (s.span for s in statements(stmt.body) if isinstance(s, ir.Assign | ir.Store))
                yield from ((_COMPUTE, str(span.line)) for span in itertools.islice(filter(None, spans), 1))
            case ir.Barrier():
                yield _WAIT, ""
            case ir.Assign(_, ir.Op("shuffle")):
                yield _SHUFFLE, ""
            case ir.Store(array) if array in self._shared:
                yield _FILL, array.name
            case ir.Store(array) if array not in self._registers:
                yield f"{'Update {} atomically' if stmt.atomic else 'Store {}'} in global memory.", array.name
            case ir.Assign(home, value) | ir.Store(home, _, value):
                arrays = (node.array for node in walk(value) if isinstance(node, ir.Load))
                sentence = _FETCH if home in self._staged else "Load {} into registers."
                yield from ((sentence, a.name) for a in arrays if a not in self._shared | self._registers)
            case _:
                yield from (deed for block in blocks(stmt) for inner in block for deed in self._deeds(inner))

    def _loop(self, loop: ir.For) -> str | None:
        if strides_by_grid(loop):
            nest = [s for s in statements((loop,)) if isinstance(s, ir.For) and strides_by_grid(s)]
            names = _listed(loop_of(each.var) or each.var.name for each in nest)
            if any(
                isinstance(n, ir.Op) and n.name.startswith("thread.") for s in nest for n in walk(s.start)
            ):
                return f"Each thread takes one {names} at a time."
            return f"Each block takes one {'tile of ' if loop_of(loop.var) else ''}{names} at a time."
        if contains(loop.body, ir.Barrier) and isinstance(loop.step, ir.Const) and loop_of(loop.var):
            return f"Go along {loop_of(loop.var)} in strips of {loop.step.value}."
        return None

    def describe(
        self, block: ir.Block, on_grid: bool = False, filled: frozenset[ir.Storage] = frozenset()
    ) -> None:
        """Comment on each run of statements that do one kind of thing, and look into the others."""
        first, before = None, list[Deed]()
        for stmt in block:
            deeds, is_grid = list(self._deeds(stmt)), isinstance(stmt, ir.For) and strides_by_grid(stmt)
            sentences = {sentence for sentence, _ in deeds}
            if isinstance(stmt, ir.For) and not (on_grid and is_grid) and (comment := self._loop(stmt)):
                self.comments[stmt] = comment
            if len(sentences) > 1 or is_grid or stmt in self.comments:
                for inner in blocks(stmt):
                    self.describe(inner, on_grid or is_grid)
                first, before = None, []
            elif deeds:
                if not (first and before[0][0] in sentences):
                    first, before = stmt, []
                before += deeds
                is_early = before[0][0] == _FETCH and not filled.isdisjoint(stored((stmt,)))
                sentence = _AHEAD if is_early else before[0][0]
                sentence = sentence.replace("line", "lines") if len(set(before)) > 1 else sentence
                self.comments[first] = sentence.format(_listed(name for _, name in before)) + _versions(stmt)
                filled |= mentioned(stmt) if _FILL in sentences else set()


def _versions(stmt: ir.Stmt) -> str:
    match stmt:
        case ir.If(_, (ir.For(),), (ir.For(stop=ir.Const()),)):
            return " The first loop is for an edge, and the second for a full strip."
    return ""


def comments(launch: ir.Launch) -> dict[ir.Stmt, str]:
    """The comment that goes before each statement that starts a phase."""
    phases = _Phases(launch)
    phases.describe(launch.body)
    return phases.comments

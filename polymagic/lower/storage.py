"""Where a nest keeps its scalars and local arrays once threads share its statements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import exposed
from polymagic.ir.operations import ONE, ZERO, const, dense
from polymagic.ir.relocation import Place, element, put, relocated
from polymagic.ir.traverse import by_age, mentioned
from polymagic.scop.model import Scop, Statement


class Storage:
    """The `bodies` of a nest's statements, and the code that sets up their memory.

    If the nest is `shared`, a scalar that is written and not private moves to one of the `cells`: an array of
    one element.
    """

    def __init__(
        self, scop: Scop, shared: bool = True, body_of: Callable[[Statement], ir.Block] = lambda s: s.body
    ) -> None:
        self._scop = scop
        self.cells = {var: dense(var.name, var.type, [ONE]) for var in scop.shared_scalars() if shared}
        self._homes: dict[Place, ir.Load] = {var: element(cell, ZERO) for var, cell in self.cells.items()}
        self.bodies = {
            s: ir.Instance(
                s.name, relocated(body_of(s), self._homes.get) if self.cells else body_of(s), _accumulators(s)
            )
            for s in scop.statements
        }

    def private(self, code: ir.Block) -> ir.Block:
        """This code, after what one thread declares for itself to run it.

        A private scalar is always set before it is read, but only isl can tell, so it is set here too.
        """
        used = exposed(code) & self._scop.private.keys()
        scalars = (ir.Assign(var, const(0, var.type)) for var in by_age(used) if isinstance(var, ir.Var))
        return (*scalars, *(declared for declared in self._scop.locals if declared.array in used), *code)

    def around(self, code: ir.Block) -> ir.Block:
        """The nest's code, between the setting up of its memory and the reading back of its cells."""
        scop, used = self._scop, mentioned(code) - self._scop.private.keys()
        needed = {var for var in self.cells if var in scop.live or not scop.exposed[var].is_empty()}
        return (
            *(replace(each, zeroed=False) for each in scop.locals if each.array in used),
            *(ir.Declare(cell, zeroed=False) for cell in self.cells.values()),
            *(put(self._homes[var], var) for var in by_age(needed)),
            *code,
            *(put(var, self._homes[var]) for var in self.cells if var in scop.live),
        )

    def on_cpu(self, code: ir.Block) -> ir.Block:
        results = (v for v in self._scop.written() if isinstance(v, ir.Var) and v in self._scop.live)
        return (ir.Disjoint(self.around(self.private(code)), tuple(results)),)


def _accumulators(statement: Statement) -> tuple[ir.Array, ...]:
    writes = [a for a in statement.accesses if a.write and isinstance(a.storage, ir.Array)]
    if len(writes) != 1 or not writes[0].exact or writes[0].counters != statement.counters:
        return ()
    (write,) = writes
    if not (write.certain or statement.domain.is_subset(write.relation.domain())):
        return ()
    others = [a for a in statement.accesses if a.storage is write.storage and a.index != write.index]
    assert isinstance(write.storage, ir.Array)
    return (write.storage,) if all(a.relation.is_disjoint(write.relation) for a in others) else ()

"""Leads from the sites and addresses of a hand-written kernel's launch back to its source."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import kernel_arguments
from polymagic.ir.operations import evaluate
from polymagic.runtime.device.counters import Cost, Reference
from polymagic.runtime.sim.instrument import Kernel
from polymagic.runtime.sim.layout import OFFSET_BITS, Wait


class Placed(NamedTuple):
    """An array of the source at its `address` on the simulator. Its `strides` count elements."""

    name: str
    address: int
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_shared: bool

    def subscripts(self, addresses: NDArray[np.int64]) -> NDArray[np.int64]:
        """A row of subscripts for each of some addresses at which the array has an element."""
        shape, strides = np.array(self.shape, np.int64), np.array(self.strides, np.int64)
        left = (addresses - self.address) // self.itemsize - np.minimum(0, (shape - 1) * strides).sum()
        index = np.zeros((len(left), len(shape)), np.int64)
        for axis in (axis for axis in np.argsort(-abs(strides)) if strides[axis] and shape[axis] > 1):
            index[:, axis], left = np.divmod(left, abs(strides[axis]))
        index = np.where(strides < 0, shape - 1 - index, index)
        return index.compress((left == 0) & ((index >= 0) & (index < shape)).all(axis=1), axis=0)

    def address_of(self, index: Sequence[int]) -> int:
        return self.address + self.itemsize * sum(map(operator.mul, index, self.strides))

    def element(self, address: int) -> str | None:
        """The element at an address, as the source would subscript it, if the array has one there."""
        found = self.subscripts(np.array([address]))
        return self.name + "".join(f"[{k}]" for k in found[0]) if len(found) else None


class Origins:
    """The source of one launch. `nodes` are the `sites` of its tables, and `args` start with the state."""

    def __init__(
        self, launch: ir.Launch, nodes: Sequence[ir.Node], kernel: Kernel, args: Sequence[np.generic]
    ) -> None:
        self._launch, self._nodes, self.kernel, self._args = launch, nodes, kernel, args

    def reference(self, site: int) -> Reference | None:
        """The access that a site stands for. A branch and a poll of the stop flag have none."""
        event, _, _, origin = self.kernel.sites[site]
        if not (origin and isinstance(node := self._nodes[origin - 1], ir.Load | ir.Store)):
            return None
        return Reference(node.span.line if node.span else 0, event.name.lower(), node.array.name)

    def stop(self, wait: int) -> str:
        """Say where a thread has stopped."""
        if wait == Wait.ENDED:
            return "has left the kernel"
        node = self._nodes[self.kernel.waits[wait] - 1]
        assert isinstance(node, ir.Barrier | ir.Collective)
        what = "barrier" if isinstance(node, ir.Barrier) else f"warp's {node.name}"
        return f"waits at the {what} at line {node.span and node.span.line}"

    def arrays(self) -> list[Placed]:
        values = dict(
            zip(kernel_arguments(self._launch), (each.item() for each in self._args[1:]), strict=True)
        )
        known = {var: value for var, value in values.items() if isinstance(var, ir.Var)}
        addresses = {array: at for array, at in values.items() if isinstance(array, ir.Array)}
        for own in self.kernel.shared:
            addresses[self._launch.shared[own.position]] = own.number << OFFSET_BITS

        def numbers(exprs: Sequence[ir.Expr]) -> tuple[int, ...]:
            return tuple(int(evaluate(each, known) or 0) for each in exprs)

        return [
            Placed(a.name, at, a.type.size, numbers(a.shape), numbers(a.strides), a in self._launch.shared)
            for a, at in addresses.items()
        ]

    def element(self, address: int, name: str) -> str:
        """The element at an address. Of arrays that overlap there, that with this name is preferred."""
        arrays = sorted(self.arrays(), key=lambda each: each.name != name)
        return next(filter(None, (each.element(address) for each in arrays)), name)

    def costs(self, rows: NDArray[np.int64]) -> Iterator[tuple[Reference, Cost]]:
        """What each access cost, from the sites' rows of `layout.SITE`."""
        for site, (_, together, requests, lanes, cost, turns) in enumerate(rows.tolist()):
            if requests and (reference := self.reference(site)):
                yield reference, Cost(requests, lanes, *((0, cost, cost - turns) if together else (cost,)))

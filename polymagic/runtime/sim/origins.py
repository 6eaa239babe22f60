"""Leads from the sites and addresses of a hand-written kernel's launch back to its source."""

from __future__ import annotations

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

    def element(self, address: int) -> str | None:
        """The element at an address, as the source would subscript it, if the array has one there."""
        index, left = [0] * len(self.shape), (address - self.address) // self.itemsize
        for axis in sorted(range(len(index)), key=lambda axis: -self.strides[axis]):
            index[axis], left = divmod(left, self.strides[axis]) if self.strides[axis] > 0 else (0, left)
        is_inside = not left and all(0 <= k < n for k, n in zip(index, self.shape, strict=True))
        return self.name + "".join(f"[{k}]" for k in index) if is_inside else None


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

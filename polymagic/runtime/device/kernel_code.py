"""The kernels of a GPU mapping, ready to be written out for a device."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from polymagic.codegen import targets
from polymagic.codegen.abi import Tables
from polymagic.codegen.c import opencl
from polymagic.codegen.llvm import backend, user_passes
from polymagic.codegen.llvm.by_hand import lower_by_hand
from polymagic.codegen.llvm.kernels import lower_kernels
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import statements
from polymagic.options import NO_PASSES, Passes
from polymagic.runtime.device.requirements import Requirement, requirements


@dataclass(frozen=True)
class Versions:
    """Kernels, each for some values of its switches. Writing them out numbers their checks in `tables`."""

    switches: Mapping[ir.Launch, tuple[bool, ...]]
    fast_math: bool
    tables: Tables
    passes: Passes = NO_PASSES

    def generated(self, target: targets.Target, literally: bool = False) -> str:
        """Their LLVM IR before any pass."""
        if any(launch.by_hand for launch in self.switches):
            return lower_by_hand(self.switches, target, self.fast_math, self.tables, literally)
        return lower_kernels(self.switches, target, self.fast_math, self.tables)

    def llvm_ir(self, arch: str, literally: bool = False) -> str:
        """The optimised IR. If `literally`, hand-written kernels keep and mark their source's accesses."""
        target = targets.gpu(arch)
        text = user_passes.applied(self.passes, self.generated(target, literally), target)
        return str(backend.optimize(backend.parse(text, target), target))

    def opencl_c(self, linked: bool = False) -> str:
        return opencl.kernels_text(self.switches, self.fast_math, self.tables, linked)


class KernelCode:
    """The kernels of a GPU mapping. Devices keep what they have made of them in `loaded`."""

    def __init__(self, body: ir.Block, fast_math: bool, passes: Passes = NO_PASSES) -> None:
        self.launches = [stmt for stmt in statements(body) if isinstance(stmt, ir.Launch)]
        self.tables, self.fast_math, self.passes = Tables(), fast_math, passes
        self.by_hand = any(launch.by_hand for launch in self.launches)
        self.loaded: dict[tuple[str, ir.Launch, tuple[bool, ...]], Any] = {}

    def shown(self, usual: bool = True) -> Versions:
        """One version of every kernel, for a listing.

        The `usual` versions have all their switches set, and the others none.
        """
        return Versions(
            {each: (usual,) * len(each.switches) for each in self.launches},
            self.fast_math,
            Tables(),
            self.passes,
        )

    @functools.cached_property
    def requirements(self) -> dict[Requirement, int | None]:
        return requirements(self.launches)

"""How each kind of GPU numbers its address spaces. Both reading IR and writing kernels go by this."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class AddressSpaces:
    """A target's numbering of its address spaces.

    The numbers of "flat", "global", "region", "shared", "constant" and "private", as far as they exist.
    """

    numbers: Mapping[str, int] = field(hash=False)

    def name(self, number: int) -> str:
        return next((name for name, own in self.numbers.items() if own == number), f"number {number}")

    def may_alias(self, first: int, second: int) -> bool:
        return first == second or self.numbers["flat"] in (first, second)


CPU = AddressSpaces({"flat": 0})
NVPTX = AddressSpaces({"flat": 0, "global": 1, "shared": 3, "constant": 4, "private": 5})
AMDGPU = AddressSpaces({"flat": 0, "global": 1, "region": 2, "shared": 3, "constant": 4, "private": 5})
AMDGPU_2017 = AddressSpaces({"flat": 4, "global": 1, "region": 5, "shared": 3, "constant": 2, "private": 0})


def of_target(triple: str, data_layout: str = "") -> AddressSpaces:
    """The address spaces of the target that a triple and a data layout describe.

    Until 2018 AMD had private memory, whose pointers are 32 bits wide, in space 0.
    """
    if triple.startswith("nvptx"):
        return NVPTX
    if not triple.startswith("amdgcn"):
        return CPU
    narrow = re.search(r"(^|-)p0?:32:", data_layout)
    return AMDGPU_2017 if narrow and not triple.endswith(("amdgiz", "amdgizcl")) else AMDGPU

"""Which instructions of a kernel's LLVM IR count as arithmetic."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence

from polymagic.codegen.llvm.calls import PREFIX

_TYPE = r"(?:<(?P<lanes>\d+) x )?(?P<type>float|double|i\d+|ptr)\b"
_INSTRUCTION = re.compile(
    r"  (?P<result>%\S+) = (?P<verb>f?(?:add|sub|mul)|[fsu](?:div|rem)|shl|[la]shr|and|or|xor|[fi]cmp) "
    rf"(?P<flags>(?:[a-z]+ )*?){_TYPE}(?P<operands>.*)"
)
_CALL = re.compile(
    rf"  %\S+ = (?:tail )?call [^@]*@(?:llvm\.|{re.escape(PREFIX)})(?P<verb>\w+)[\w.]*\({_TYPE}"
)
# A sign is changed by the instruction that uses the value, and the others compute nothing.
_FREE = ("fabs", "expect", "nvvm")


def operations(block: Sequence[str]) -> collections.Counter[str]:
    """What one run of a basic block adds to each counter.

    A sum is taken as fused with a product from the same block where the flags of both allow it.
    """
    counts: collections.Counter[str] = collections.Counter()
    products: set[str] = set()
    for line in block:
        found = _INSTRUCTION.match(line) or _CALL.match(line)
        if not found or found["verb"] in _FREE or found["type"] == "i1":
            continue
        verb, lanes = found["verb"], int(found["lanes"] or 1)
        kind = found["type"] if found["type"] in ("float", "double") else "integer"
        counts[f"{kind}_operations"] += lanes
        if verb in ("fma", "fmuladd"):
            counts.update({f"{kind}_operations": lanes, f"{kind}_fmas": lanes})
        elif found.re is _INSTRUCTION and {"contract", "fast"} & set(found["flags"].split()):
            if verb == "fmul":
                products.add(found["result"])
            elif verb in ("fadd", "fsub") and (
                fused := products & set(re.findall(r"%[^\s,]+", found["operands"]))
            ):
                products.remove(min(fused))
                counts[f"{kind}_fmas"] += lanes
    return counts

"""The control-flow graph of a function: its order, its natural loops, and where each block is to go."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from polymagic.frontends.entry import DEEPEST_LOOPS, MOST_STATEMENTS

_MOST_BLOCKS = 2 * MOST_STATEMENTS


class Unfit(Exception):
    """Raised for control flow that is not supported.

    Its arguments are a block, and why it is refused there.
    """


class Graph:
    """A function's control-flow graph. `loops` has the blocks of each natural loop by its header.

    A block with one way in from within its own loop is written at that branch. Any other follows the code
    of the block that dominates it: it is one of that block's `followers`, or of its `sequels` if it comes
    after that block's whole loop.
    """

    def __init__(self, successors: Mapping[str, Sequence[str]], entry: str) -> None:
        self.successors = successors
        self.order = self._reverse_postorder(entry)
        if len(self.order) > _MOST_BLOCKS:
            raise Unfit(self.order[_MOST_BLOCKS], f"past the limit of {_MOST_BLOCKS:,} blocks in a function")
        rank = {label: k for k, label in enumerate(self.order)}
        predecessors: dict[str, list[str]] = defaultdict(list)
        for label in self.order:
            for target in successors[label]:
                predecessors[target].append(label)
        forward = {label: [p for p in predecessors[label] if rank[p] < rank[label]] for label in self.order}
        dominators = {entry: 1}  # a bit for each, by rank
        for label in self.order[1:]:
            dominators[label] = functools.reduce(int.__and__, map(dominators.__getitem__, forward[label]))
            dominators[label] |= 1 << rank[label]

        self.loops: dict[str, set[str]] = {}
        for header in self.order:
            latches = [p for p in predecessors[header] if rank[p] >= rank[header]]
            if any(not dominators[latch] >> rank[header] & 1 for latch in latches):
                cause = (
                    "this cycle can be entered at two places, and irreducible control flow is not supported"
                )
                raise Unfit(header, cause)
            if not latches:
                continue
            if sum(header in body for body in self.loops.values()) >= DEEPEST_LOOPS:
                raise Unfit(header, f"past the limit of {DEEPEST_LOOPS} nested loops")
            body = self.loops[header] = {header}
            while latches:
                if (label := latches.pop()) not in body:
                    body.add(label)
                    latches += predecessors[label]

        self.followers: dict[str, list[str]] = defaultdict(list)
        self.sequels: dict[str, list[str]] = defaultdict(list)
        for label in self.order[1:]:
            parent = self.order[(dominators[label] ^ 1 << rank[label]).bit_length() - 1]
            left = [header for header, body in self.loops.items() if parent in body and label not in body]
            if left:
                self.sequels[left[0]].append(label)
            elif len(forward[label]) > 1:
                self.followers[parent].append(label)

    def _reverse_postorder(self, entry: str) -> list[str]:
        finished, seen, stack = [], {entry}, [(entry, iter(reversed(self.successors[entry])))]
        while stack:
            if (target := next((t for t in stack[-1][1] if t not in seen), None)) is None:
                finished.append(stack.pop()[0])
            else:
                seen.add(target)
                stack.append((target, iter(reversed(self.successors[target]))))
        return finished[::-1]

"""The control-flow graph of a function: its order, its natural loops, and where each block is to go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence


class Irreducible(Exception):
    """Its argument is a block that enters a cycle from the side."""


class Graph:
    """`loops` has the blocks of each loop by its header.

    A block with one way in from within its own loop is written at that branch. Any other follows the
    code of the block that dominates it: it is one of that block's `followers`, or of its `sequels`
    if it comes after that block's whole loop.
    """

    def __init__(self, successors: Mapping[str, Sequence[str]], entry: str) -> None:
        self.successors = successors
        self.order = self._reverse_postorder(entry)
        rank = {label: k for k, label in enumerate(self.order)}
        predecessors: dict[str, list[str]] = defaultdict(list)
        for label in self.order:
            for target in successors[label]:
                predecessors[target].append(label)
        forward = {label: [p for p in predecessors[label] if rank[p] < rank[label]] for label in self.order}
        dominators = {entry: {entry}}
        for label in self.order[1:]:
            dominators[label] = set.intersection(*(dominators[p] for p in forward[label])) | {label}

        self.loops: dict[str, set[str]] = {}
        for header in self.order:
            latches = [p for p in predecessors[header] if rank[p] >= rank[header]]
            if any(header not in dominators[latch] for latch in latches):
                raise Irreducible(header)
            body = list(dict.fromkeys([header, *latches]))
            for label in body:
                body += [p for p in dict.fromkeys(predecessors[label]) if label != header and p not in body]
            if latches:
                self.loops[header] = set(body)

        self.followers: dict[str, list[str]] = defaultdict(list)
        self.sequels: dict[str, list[str]] = defaultdict(list)
        for label in self.order[1:]:
            parent = max(dominators[label] - {label}, key=rank.__getitem__)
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

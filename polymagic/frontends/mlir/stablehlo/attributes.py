"""StableHLO's attributes, read from their text, since the parser's bindings have no classes for them."""

from __future__ import annotations

import re
from collections import defaultdict

import numpy as np

from polymagic.frontends.mlir.unit import Node, dense_values, numbers
from polymagic.ir.types import I64


def dimensions(node: Node, attribute: str) -> dict[str, list[int]]:
    """The lists in an attribute such as `#stablehlo.dot<...>`. One that is left out is empty."""
    fields = re.findall(r"(\w+) = (\[.*?\]|\d+)", str(node.attributes[attribute]))
    return defaultdict(list, {name: [*map(int, re.findall(r"\d+", text))] for name, text in fields})


def keyword(node: Node, attribute: str) -> str:
    return str(node.attributes[attribute]).split()[-1].rstrip(">") if attribute in node.attributes else ""


def factors(node: Node, attribute: str, rank: int) -> list[int]:
    """Strides or dilations, which are 1 unless given."""
    return numbers(node, attribute) if attribute in node.attributes else [1] * rank


def padding(node: Node, rank: int) -> list[list[int]]:
    """The padding below and above, for each dimension."""
    given = dense_values(node.attributes["padding"], I64) if "padding" in node.attributes else 0
    return list(np.broadcast_to(given, (rank, 2)).tolist())

"""What the user has chosen. With the explored program, it decides everything that a view shows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from polymagic.schedule.catalogue import Target
from polymagic.views.model.points import Point

SCOPES = ("thread", "warp", "block")


@dataclass(frozen=True)
class Pick:
    """What the user clicked on: an iteration, a thread or an array element.

    An iteration is `at` its statement's number and its point, and an element at its array's number and its
    subscripts. A thread is at its kernel's number, its block's x, y and z, its own number in that block, and
    the host's counters.
    """

    kind: Literal["iteration", "thread", "element"]
    at: Point


@dataclass(frozen=True)
class Pair:
    """One dependence, between two iterations that are given as a `Pick` has them."""

    source: Point
    sink: Point
    illegal: bool = False


@dataclass(frozen=True)
class State:
    """The explorer's settings and selection.

    `corner` is where the window of iterations starts, or is sliced, along each loop. `history` has the
    schedules before this one, `refusal` says why the latest was not taken, and `refused_text` has it if it
    was typed. `line` is the source line that the pick was made by. With no `stage`, the kernels are shown in
    the target's own language. `machine` says whose steps and loops are listed, and `maker` whose changes.
    """

    tab: str = "iterations"
    nest: int | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    pick: Pick | None = None
    pair: Pair | None = None
    line: int | None = None
    scope: str = "thread"
    axes: tuple[str, ...] = ()
    corner: Mapping[str, int] = field(default_factory=dict)
    turn: int = 25
    order: str = "source"
    stage: str | None = None
    maker: str = "mapping"
    plot: str = "bars"
    history: tuple[str, ...] = ()
    refusal: str = ""
    refused_text: str | None = None
    machine: Target = "gpu"

"""The explorer of a hand-written kernel, without its widget."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from polymagic.machine.gpu import WARP
from polymagic.scop.budget import GaveUp
from polymagic.views import page
from polymagic.views.model.observed import VERBS, ObservedKernel
from polymagic.views.model.state import SCOPES, Pick, State
from polymagic.views.tabs.by_hand import TABS, KernelContext


class KernelSession:
    """Has the methods of a `Session`. In its state, `corner` is the block and `nest` the kernel."""

    def __init__(self, explored: ObservedKernel, state: State) -> None:
        self.explored = explored
        self.state = state if state.tab in TABS else replace(state, tab="memory", scope="warp")

    def parts(self, tab: str) -> list[page.Part]:
        try:
            return list(TABS[tab](KernelContext(self.explored, self.state)))
        except GaveUp as reason:
            return [page.note(f"There is no picture, because {reason}.")]

    def page(self) -> dict[str, Any]:
        state = self.state
        selection = self.describe(state.pick) or ([["line", str(state.line)]] if state.line else [])
        return {"tabs": list(TABS), "tab": state.tab, "parts": self.parts(state.tab), "selection": selection}

    def describe(self, pick: Pick | None) -> list[list[str]]:
        context = KernelContext(self.explored, self.state)
        with suppress(GaveUp):
            if not (pick and self._exists(pick)):
                return []
            if pick.kind == "thread":
                warp, lane = divmod(pick.at[4], WARP)
                name = context.name(pick.at[4], pick.at[1:4], "thread").removeprefix("thread ")
                return [["thread", name], ["warp", f"{warp}, lane {lane}"]]
            array = context.survey.arrays[pick.at[0]]
            users = context.accesses.users(address := array.address_of(pick.at[1:]))
            deeds = [
                [f"line {reference.line}", f"{n} of this block's threads {VERBS[reference.verb]} it"]
                for reference, n in users.items()
            ]
            return [["element", str(array.element(address))], *deeds]
        return []

    def _exists(self, pick: Pick) -> bool:
        survey = self.explored.survey(self.state.nest or 0)
        sides: tuple[int, ...] = (len(self.explored.kernels), *survey.grid, math.prod(survey.block))
        if pick.kind != "thread":
            is_element = pick.kind == "element" and bool(pick.at) and 0 <= pick.at[0] < len(survey.arrays)
            sides = (len(survey.arrays), *survey.arrays[pick.at[0]].shape) if is_element else (0,)
        return len(pick.at) == len(sides) and all(0 <= k < n for k, n in zip(pick.at, sides, strict=True))

    def change(self, changes: Mapping[str, Any], report: object = None) -> None:
        for key, value in changes.items():
            with suppress(GaveUp):
                self.state = replace(self.state, **self._changed(key, value))

    def _changed(self, key: str, value: Any) -> dict[str, Any]:
        """The fields of the state that a setting changes."""
        choices: dict[str, Any] = {"tab": TABS, "scope": SCOPES, "nest": range(len(self.explored.kernels))}
        if key in choices:
            if value not in choices[key]:
                raise ValueError(f"{key} must be one of {', '.join(map(str, choices[key]))}, not {value!r}")
            return {key: value} | ({"pick": None, "corner": {}} if key == "nest" else {})
        if key == "line":
            return {"line": int(value), "pick": None}
        if key == "pick":
            pick = value and Pick(value["kind"], tuple(map(int, value["at"])))
            pick = pick if pick and self._exists(pick) else None
            moved = self._changed("block", pick.at[1:4]) if pick and pick.kind == "thread" else {}
            return moved | {"pick": pick, "line": None}
        if key in ("corner:x", "corner:y", "corner:z"):
            corner = {**self.state.corner, key[-1]: value}
            return self._changed("block", tuple(corner.get(side, 0) for side in "xyz"))
        if key != "block":
            raise TypeError(f"the explorer of a hand-written kernel has no setting `{key}`")
        block, pick = (*(value if isinstance(value, tuple | list) else [value]), 0, 0)[:3], self.state.pick
        if not self._exists(Pick("thread", (0, *block, 0))):
            raise ValueError(f"the grid has no block {value!r}")
        if pick and pick.kind == "thread":
            pick = Pick("thread", (pick.at[0], *block, pick.at[4]))
        return {"corner": dict(zip("xyz", block, strict=True)), "pick": pick}

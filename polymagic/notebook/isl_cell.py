"""What a `%%polyacc isl` cell does: draws a set or a map, and prints the loops that scan it."""

from __future__ import annotations

import base64
import io
from argparse import Namespace
from typing import Any

import islpy as isl
from IPython.display import Code, display

from polymagic.codegen.llvm.backend import COMPILING
from polymagic.options import definitions
from polymagic.scop.budget import GaveUp, budget
from polymagic.scop.model import SET
from polymagic.views.draw.figures import draw
from polymagic.views.draw.polyhedra import parsed, picture

_BUDGET = 1_000_000


def scanning(thing: isl.UnionSet | isl.UnionMap) -> str:
    """C loops that visit a set's points in lexicographic order, or a map's in the order of their images."""
    build = isl.AstBuild.from_context(isl.Set("{ : }"))
    if isinstance(thing, isl.UnionMap):
        return str(build.node_from_schedule_map(thing).to_C_str())
    listed, texts = thing.get_set_list(), []
    for points in sorted(map(listed.get_at, range(len(listed))), key=str):
        points = points if points.has_tuple_name() else points.flatten().set_tuple_name("S")
        names = isl.IdList.alloc(points.get_ctx(), 0)
        for d in range(points.dim(SET)):
            names = names.add(isl.Id(points.get_dim_name(SET, d) or f"c{d}"))
        order = isl.UnionMap.from_map(points.identity().reset_tuple_id(SET))
        texts.append(build.set_iterators(names).node_from_schedule_map(order).to_C_str())
    return "".join(texts)


def run_isl_cell(text: str, settings: Namespace, variables: dict[str, Any]) -> None:
    """`-D` gives parameters their values in the picture, and `--name` keeps the object."""
    values = {}
    for name, value in definitions(settings.defines).items():
        if not str(value).removeprefix("-").isdecimal():
            raise ValueError(f"the parameter `{name}` must be a whole number, not {value!r}")
        values[name] = int(str(value))
    thing = None
    try:
        with COMPILING, budget(_BUDGET, "generating them"):
            thing = parsed(text)
            loops = scanning(thing).strip() or "// It is empty."
    except GaveUp as reason:
        if thing is None:
            raise ValueError("this is too hard for isl to read") from None
        loops = f"// There are no loops, because {reason}. Each dimension needs a lower bound."
    if settings.name:
        variables[settings.name] = thing
    if not settings.quiet:
        draw([picture(thing, values)], "light").savefig(png := io.BytesIO(), format="png", dpi=100)
        shown = {"image/png": base64.b64encode(png.getvalue()).decode(), "text/plain": "<its points>"}
        display(shown, raw=True)
    display(Code(data=loops, language="c"))

"""Every step that a schedule can have: what it takes, on which machine it counts, and what it does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from polymagic.ir.nodes import IN_FULL, THIN
from polymagic.schedule import transformations as do
from polymagic.schedule.affine import affine
from polymagic.schedule.tree import Tree

Target = Literal["cpu", "gpu"]
LOOP = "the name of a loop"
_ANY = range(1, 1000)
_SIZES = range(1, (1 << 20) + 1)
_AXES = "x", "y", "z"
_PLACES = tuple(f"{what}.{axis}" for what in ("block", "thread") for axis in _AXES)


@dataclass(frozen=True)
class Form:
    """A kind of step. It has some `count` of names, each with one of the `values` if there are any.

    The names are those of what it `takes`. Only a machine of its `target` heeds it. If it `orders` loops, a
    nest that it names keeps the user's order. A step with no `transform` is read by the model or by the
    lowering.
    """

    example: str
    transform: Callable[[Tree, Sequence[do.Argument]], Tree] | None = None
    values: Sequence[int] | Sequence[str] = ()
    count: range = _ANY
    takes: Literal["loops", "storage", "map", "sizes", "nothing"] = "loops"
    target: Target | None = None
    orders: bool = False
    needs_values: bool = True

    @property
    def is_scoped(self) -> bool:
        """Whether `in` can confine it to some statements."""
        return self.transform is not None and self.takes != "map"


def _ordering(
    example: str, transform: Callable[[Tree, Sequence[do.Argument]], Tree], count: range = _ANY
) -> Form:
    return Form(example, transform, count=count, orders=True)


def _on_cpu(example: str, values: Sequence[int]) -> Form:
    return Form(example, do.direct(example.partition("(")[0]), values, target="cpu", orders=True)


def _on_gpu(example: str, values: Sequence[int] | Sequence[str] = ()) -> Form:
    return Form(example, do.direct(example.partition("(")[0]), values, target="gpu")


def _promoting(example: str, target: Target | None) -> Form:
    return Form(example, do.promote(example.partition("(")[0]), takes="storage", target=target)


FORMS = {
    "interchange": _ordering("interchange(i, j)", do.interchange, range(2, 3)),
    "skew": _ordering("skew(j, i) or skew(j, i, 2)", do.skew, range(2, 4)),
    "reverse": _ordering("reverse(i)", do.reverse),
    "tile": Form("tile(i=32, j=32)", do.tile, _SIZES, orders=True),
    "fuse": _ordering("fuse(i.1, i.2)", do.fuse),
    "distribute": _ordering("distribute(i)", do.distribute),
    "split": Form("split(i=k, j=k)", do.split, (LOOP,), orders=True),
    "wavefront": _ordering("wavefront(i, j)", do.wavefront, range(2, 25)),
    "affine": Form("affine({ S0[t, i] -> [t, t + i] })", affine, count=range(1, 2), takes="map", orders=True),
    "refine": Form("refine", count=range(1), takes="nothing"),
    "unroll": Form(
        "unroll(k=4) or unroll(k)", do.direct("unroll", IN_FULL), range(1, 65),
        orders=True, needs_values=False,
    ),
    "parallel": _ordering("parallel(i, j)", do.direct("parallel")),
    "reduce": _promoting("reduce(total)", None),
    "assume_parallel": Form("assume_parallel(i)"),
    "specialize": Form("specialize(d=3)", values=range(1, THIN + 1), takes="sizes", target="cpu"),
    "balance": _on_cpu("balance(i_tile=8)", range(1, 1025)),
    "grain": _on_cpu("grain(i_tile=4096)", _SIZES),
    "vectorize": Form(
        "vectorize(j) or vectorize(j=16)", do.direct("vectorize", 0), range(1, 257),
        target="cpu", orders=True, needs_values=False,
    ),
    "unroll_jam": _on_cpu("unroll_jam(i=4)", range(1, 65)),
    "ahead": _on_cpu("ahead(j=8)", range(2, 33)),
    "time_tile": _on_cpu("time_tile(t=64)", range(1, 4097)),
    "pack": _promoting("pack(A, B)", "cpu"),
    "panel": Form("panel(j=128)", do.direct("panel"), _SIZES, target="cpu"),
    "transpose": Form("transpose(A)", do.promote("transpose"), takes="storage", target="cpu", orders=True),
    "bind": _on_gpu("bind(j=x, i=y)", _AXES),
    "block": _on_gpu("block(i=8, j=32)", range(1, 1025)),
    "per_thread": _on_gpu("per_thread(i=4, j=4)", range(1, 65)),
    "adjacent": _on_gpu("adjacent(j=4)", (1, 2, 4)),
    "stage": _promoting("stage(A)", "gpu"),
    "unstage": _promoting("unstage(A)", "gpu"),
    "double_buffer": _on_gpu("double_buffer(k)"),
    "copiers": _on_gpu("copiers(i=96)", range(1, 1024)),
    "occupy": _on_gpu("occupy(j=2)", range(1, 33)),
    "changed_only": _promoting("changed_only(D)", "gpu"),
    "snapshot": Form("snapshot(B)", do.snapshot, takes="storage", target="gpu"),
    "shrink": _on_gpu("shrink(j=64)", _SIZES),
    "spread": _on_gpu("spread(j=128)", range(1, 1025)),
    "teams": _on_gpu("teams(i=32)", range(1, 1025)),
    "slices": _on_gpu("slices(j=512)", range(1, 4097)),
    "persist": _on_gpu("persist(t=256)", range(1, 1025)),
    "at_least": _on_gpu("at_least(j=128)", _SIZES),
    "at_most": _on_gpu("at_most(t=16384)", _SIZES),
    "plain": Form("plain", count=range(1), takes="nothing", target="gpu"),
    "map": Form("map(i=block.x, j=thread.x)", values=_PLACES, target="gpu"),
}  # fmt: skip

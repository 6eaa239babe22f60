"""A loop over a window around an outer counter is modelled by its distance from that counter.

Its bounds then stand still, so `for (b = x - r; b <= x + r; b++)` gets all that a loop from `-r` to `r` does.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.operations import op
from polymagic.ir.polynomial import Poly, exact
from polymagic.ir.traverse import mentioned, substitute

_MOST_CHOICES = 8


def centred(loop: ir.For, counters: Sequence[ir.Var]) -> ir.For | None:
    """The loop with its counter moved, if away from the edges it is short or reaches as far both ways."""
    if not loop.source or loop.source.processor or mentioned(loop.start).isdisjoint(counters):
        return None
    for start, stop in itertools.product(_choices(exact(loop.start, [])), _choices(exact(loop.stop, []))):
        for centre in (each for each in counters if start.terms.get((each,)) == 1):
            first, last = start - Poly.of(centre), stop - Poly.of(centre) - 1
            is_window = first + last == Poly() or 0 < ((stop - start).constant or 0) <= ir.THIN
            if is_window and mentioned((first.expr(), last.expr())).isdisjoint(counters):
                moved = {loop.var: op("add", centre, loop.var)}
                return replace(
                    loop,
                    start=op("sub", loop.start, centre),
                    stop=op("sub", loop.stop, centre),
                    body=substitute(loop.body, moved),
                    shown=loop.shown and substitute(loop.shown, moved),
                )
    return None


def _choices(end: Poly) -> Iterator[Poly]:
    """What an end of a loop may come to, by the sides of the first choice in it, and of those in them."""
    for atom in end.atoms():
        inner = atom.args[0] if isinstance(atom, ir.Op) and atom.name == "cast" else atom
        if isinstance(inner, ir.Op) and inner.name in ("select", "min", "max") and inner.type.is_integer:
            sides = (_choices(end.replace({atom: exact(side, [])})) for side in inner.args[-2:])
            yield from itertools.islice(itertools.chain(*sides), _MOST_CHOICES)
            return
    yield end

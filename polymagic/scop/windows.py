"""A loop over a window around an outer counter is modelled by its distance from that counter.

Its bounds then stand still, so `for (b = x - r; b <= x + r; b++)` gets all that a loop from `-r` to `r` does.
"""

from __future__ import annotations

from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.operations import op
from polymagic.ir.polynomial import Poly, exact
from polymagic.ir.traverse import may_fail, mentioned, substitute
from polymagic.scop.accesses import Place, Reader


def centred(loop: ir.For, place: Place, reader: Reader) -> ir.For | None:
    """The loop with its counter moved, if it is short or reaches equally far to both sides."""
    start, stop = (exact(end, []) for end in (loop.start, loop.stop))
    centre = next((each for each in place.counters if start.terms.get((each,)) == 1), None)
    if centre is None or not loop.source or loop.source.processor or may_fail((loop.start, loop.stop)):
        return None
    first, last = start - Poly.of(centre), stop - Poly.of(centre) - 1
    is_window = first + last == Poly() or 0 < ((stop - start).constant or 0) <= ir.THIN
    if not is_window or not mentioned((first.expr(), last.expr())).isdisjoint(place.counters):
        return None
    # The ends are these polynomials only where nothing in them wraps.
    ends = [reader.polynomial(end, place, loop.source.span) for end in (loop.start, loop.stop)]
    if None in ends:
        return None
    reader.scop.control += (claim for end in ends if end for claim in end[1])
    moved = {loop.var: op("add", centre, loop.var)}
    shown = loop.shown and substitute(loop.shown, moved)
    return replace(
        loop, start=first.expr(), stop=(last + 1).expr(), body=substitute(loop.body, moved), shown=shown
    )

"""Carries out `stage` and `double_buffer`: the buffers that each stage of a tile has in shared memory."""

from __future__ import annotations

from dataclasses import replace

from polymagic.schedule.footprints.buffers import Staging, boxes_for, laid_out, stageable, usage_of
from polymagic.schedule.footprints.stages import Outline, Stage
from polymagic.schedule.tiling import Tiling

# The strip of a loop that has no tile, and the most registers through which a thread copies.
_USUAL_STRIP, _MOST_WORDS = 16, 160


def stagings(outline: Outline, tiling: Tiling, room: int, stretch: int) -> dict[Stage, Staging]:
    """As many of the buffers that are asked for as fit in so many bytes.

    A second of each is given up first. The innermost strips are `stretch` times as long as is asked.
    """
    found = {}
    for stage in outline.stages:
        sizes = {
            member: outline.directives[member].tile or _USUAL_STRIP for member in stage.strips
        } | stage.short
        sizes |= {member: sizes[member] * stretch for member in stage.strips[-1:]}
        staging, usage = Staging(sizes), usage_of(outline, stage, tiling, sizes)
        for group in (
            each for each in stageable(outline, stage) if outline.promotion(each.references) == "stage"
        ):
            boxes = boxes_for(group, usage, outline.is_written(group))
            if boxes[0].bytes <= room:
                larger = Staging(sizes, [*staging.buffers, laid_out(boxes)])
                staging = larger if larger.fits(room, _MOST_WORDS) else staging
        is_asked = stage.strips and outline.directives[stage.strips[-1]].double_buffer
        if is_asked and not any(buffer.exact for buffer in staging.buffers) and 2 * staging.bytes <= room:
            staging = replace(staging, double=True)
        found[stage], room = staging, room - staging.bytes
    return found

"""Compiled host code as bytes for the cache, and back again for an equal function in another process."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from polymagic.ir.digest import Digest
from polymagic.runtime.host.executable import Image
from polymagic.scop.regions import Model, Region


def _headed_by(loop: object, model: Model) -> list[Region]:
    """The regions of a source loop. It has several if it runs as a variant."""
    return [region for region in model.regions.values() if region.loop.source is loop]


def to_bytes(image: Image, digest: Digest, model: Model) -> bytes:
    """Serialise compiled code for the cache.

    What belongs to the function is written as its position there, and a guard as that of its loop.
    """
    places = {id(thing): place for place, thing in enumerate(digest.objects)}
    regions = {id(region.guard): region for region in model.regions.values()}

    class Pickler(pickle.Pickler):
        def persistent_id(self, thing: Any) -> object:
            if region := regions.get(id(getattr(thing, "__self__", None))):
                loop = region.loop.source
                return places[id(loop)], _headed_by(loop, model).index(region), region.guard.legend
            return places.get(id(thing))

    Pickler(file := io.BytesIO()).dump(image)
    return file.getvalue()


def from_bytes(content: bytes, digest: Digest, model: Callable[[], Model]) -> Image:
    """Restore compiled code from the cache. The model is built only if a guard fails, to say why."""

    def explainer(loop: Any, number: int, legend: object) -> Callable[[Sequence[int]], str]:
        def explain(evidence: Sequence[int]) -> str:
            for region in _headed_by(loop, model())[number : number + 1]:
                if region.guard.legend == legend:
                    return region.guard.explain(evidence)
            line = loop.span.line
            return f"the loops at line {line} ran in their original order, because an assumption failed"

        return explain

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: Any) -> object:
            if isinstance(place, int):
                return digest.objects[place]
            return explainer(digest.objects[place[0]], *place[1:])

    image: Image = Unpickler(io.BytesIO(content)).load()
    return image

"""Kernels in the shapes of applications: short rows, edges, pairs, and loops that end on data."""

from numpy.random import Generator

from ..suite import Array, Kernel, Maker

_BONES = 40


def _below(limit: int) -> Maker:
    def make(rng: Generator, shape: tuple[int, ...]) -> Array:
        return rng.integers(0, limit, shape)

    return make


def _kernel(name: str, small: tuple[int, ...], large: tuple[int, ...], **makers: Maker) -> Kernel:
    return Kernel(name, small, large, makers, folder="applications")


# The small sizes have the same short extents as the large ones, so that both run the same code.
APPLICATIONS = (
    _kernel("bayer", (70, 90), (2000, 3000), raw=_below(256), green=_below(256)),
    _kernel("binomial-tree", (70, 90), (500, 300)),
    _kernel("chi-square", (5000,), (2_000_000,)),
    _kernel("cube-roots", (5000,), (500_000,)),
    _kernel("depthwise", (35, 45, 16, 3), (300, 400, 16, 3)),
    _kernel("envelope", (5000,), (2_000_000,)),
    _kernel("gray-scott", (70,), (1200,)),
    _kernel("inertia", (2000, 3), (1_000_000, 3)),
    _kernel("lookup", (5000, 1024), (2_000_000, 1024)),
    _kernel("nearest-centre", (2000, 4, 10), (400_000, 4, 10)),
    _kernel("skinning", (2000, 4, _BONES), (300_000, 4, _BONES), bone=_below(_BONES)),
    _kernel("vortices", (2100,), (3000,)),
)

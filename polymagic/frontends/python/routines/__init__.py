"""Functions of NumPy's, written in the Python subset itself and inlined where they are called.

Their errors and loops belong to the line of the call. Tests of ranks, dtypes and None are decided while
translating, so a routine may call itself on less. What the subset cannot say is in `primitives`.
"""

from polymagic.frontends.python.routines import (  # noqa: F401
    creation,
    dimensions,
    elementwise,
    histograms,
    inspection,
    joining,
    linear_algebra,
    scans,
    searching,
    statistics,
)
from polymagic.frontends.python.routines.primitives import Primitive
from polymagic.frontends.python.routines.registry import METHODS, instead_of

__all__ = ["METHODS", "Primitive", "instead_of"]

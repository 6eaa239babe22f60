"""Functions of NumPy's, written in the Python subset itself and inlined where they are called.

Their errors and loops belong to the line of the call. Tests of ranks, dtypes and None are decided while
translating, so a routine may call itself on less.
"""

from polymagic.frontends.python.routines import statistics
from polymagic.frontends.python.routines.registry import METHODS, instead_of, refuse

__all__ = ["METHODS", "instead_of", "refuse", "statistics"]

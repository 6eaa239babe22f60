"""Limits on how long isl may work."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import islpy as isl


class GaveUp(Exception):
    """An analysis failed or ran out of budget. Its text completes "..., because"."""


@contextmanager
def budget(operations: int, what: str) -> Iterator[None]:
    """Allow isl this many operations. Budgets do not nest."""
    context = isl.DEFAULT_CONTEXT
    context.reset_operations()
    context.set_max_operations(operations)
    try:
        yield
    except isl.Error as error:
        spent = "operations exceeded" in str(error)
        raise GaveUp(f"{what} {'ran out of its budget' if spent else 'failed in isl'}") from error
    finally:
        context.set_max_operations(0)
        context.reset_operations()

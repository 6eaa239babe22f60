"""What `Foreign` statements call: the C functions of NumPy's distributions, and its constructors."""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from polymagic.codegen.abi import FOREIGN
from polymagic.frontends.streams import Stream, stream
from polymagic.ir import nodes as ir


@functools.cache
def _library() -> ctypes.CDLL:
    """The module that NumPy documents as exporting them. Its C library is found through it too."""
    return ctypes.CDLL(importlib.import_module("numpy.random._generator").__file__)


def addresses(calls: Iterable[ir.Foreign]) -> dict[str, int]:
    """The address in this process of each C function, by its symbol in the compiled code."""
    names = (call.function for call in calls if not call.is_request)
    return {FOREIGN + name: ctypes.cast(_library()[name], ctypes.c_void_p).value or 0 for name in names}


def serve(call: ir.Foreign, slots: Any) -> Stream:
    """Make the generator that a request asks for, with the seed in the slots if it has one."""
    return stream(getattr(np.random, call.function)(*slots[: len(call.args)]).bit_generator)


@contextmanager
def locked(arguments: Sequence[Any], needed: int) -> Iterator[None]:
    """Hold the lock of each generator among a call's arrays, of which the code draws from so many."""
    streams = [each for each in arguments if isinstance(each, Stream) and hasattr(each, "bit_generator")]
    if len(streams) < needed:
        raise TypeError("this function draws random numbers, and can only run on its own arguments")
    locks = {id(each.bit_generator.lock): each.bit_generator.lock for each in streams}
    with ExitStack() as held:
        for key in sorted(locks):  # in one order for all threads
            held.enter_context(locks[key])
        yield

"""What a C program asks of its process: output, the time, and `exit`."""

from __future__ import annotations

import codecs
import collections
import ctypes
import functools
import itertools
import operator
import struct
import sys
import threading
import time
from typing import Any

from polymagic.errors import ExitError
from polymagic.frontends.c import formats
from polymagic.ir import nodes as ir

FUNCTIONS = ("printf", "letter", "exit", "clock")
_STREAMS = {formats.STDOUT: "stdout", formats.STDERR: "stderr"}
_CLOCKS = time.time_ns, time.monotonic_ns, time.process_time_ns
_PAUSE = 0.1


class Output:
    """What one call has printed and is yet to be shown.

    Only the thread that made the call shows it, since a notebook tells the cell by the thread.
    `letters` are what `sprintf` is yet to copy to its array.
    """

    def __init__(self, is_silent: bool) -> None:
        self._is_silent = is_silent
        self.letters: collections.deque[int] = collections.deque()
        self._pending: collections.deque[tuple[str, bytes]] = collections.deque()
        self._decoders = {
            name: codecs.getincrementaldecoder("utf-8")("replace") for name in _STREAMS.values()
        }
        self._shown = time.monotonic()

    def add(self, stream: str, text: bytes) -> None:
        if not self._is_silent:
            self._pending.append((stream, text))
            if threading.current_thread().name != "polymagic" and time.monotonic() > self._shown + _PAUSE:
                self.show()

    def show(self) -> None:
        ready = [self._pending.popleft() for _ in range(len(self._pending))]
        for name, run in itertools.groupby(ready, operator.itemgetter(0)):
            stream = getattr(sys, name)
            stream.write(self._decoders[name].decode(b"".join(text for _, text in run)))
            stream.flush()
        self._shown = time.monotonic()


def serve(call: ir.Foreign, slots: Any, output: Output) -> int:
    """Carry out a request, whose operands are in the slots, and return its result."""
    where = f"line {call.span.line}: " if call.span else ""
    if call.function == "exit":
        raise ExitError(f"{where}`exit` was called with the status {slots[0]}", slots[0])
    if call.function == "clock":
        return _CLOCKS[slots[0] % len(_CLOCKS)]()
    if call.function == "letter":
        return output.letters.popleft() if output.letters else 0
    if slots[0] not in (*_STREAMS, formats.MEMORY):
        raise ValueError(f"{where}only `stdout` and `stderr` can be printed to")
    operands = iter(zip(call.args[1:], slots[1 : len(call.args)], strict=True))
    text = b"".join(
        piece if count is None else _formatted(piece, [_operand(*next(operands)) for _ in range(count)])
        for piece, count in _pieces(call.text)
    )
    if slots[0] == formats.MEMORY:
        output.letters += text
    else:
        output.add(_STREAMS[slots[0]], text)
    return len(text)


@functools.lru_cache(maxsize=1024)
def _pieces(format: str) -> list[tuple[bytes, int | None]]:
    """Cut a format into plain text, and conversions with the number of their operands."""
    text, done, pieces = format.encode("latin-1"), 0, list[tuple[bytes, int | None]]()
    for found in formats.CONVERSION.finditer(text):
        own = (b"%", None) if found[0] == b"%%" else (found[0], 1 + found[0].count(b"*"))
        pieces += [(text[done : found.start()], None), own]
        done = found.end()
    return [*pieces, (text[done:], None)]


def _operand(arg: ir.Expr, word: int) -> Any:
    return (
        ctypes.c_double(*struct.unpack("d", struct.pack("q", word)))
        if arg.type.is_float
        else ctypes.c_int64(word)
    )


@functools.cache
def _snprintf() -> Any:
    function = ctypes.CDLL(None)["snprintf"]
    function.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p
    return function


def _formatted(conversion: bytes, operands: list[Any]) -> bytes:
    """One number as the C library prints it."""
    buffer = ctypes.create_string_buffer(64)
    while (size := _snprintf()(buffer, len(buffer), conversion, *operands)) >= len(buffer):
        buffer = ctypes.create_string_buffer(size + 1)
    return buffer.raw[: max(size, 0)]

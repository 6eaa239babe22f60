"""A piece of a Python function as compiled code, which declines whenever Python should run instead."""

from __future__ import annotations

import re
import threading
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from polymagic.compiled.function import CompiledFunction
from polymagic.compiled.pipeline import Pipeline
from polymagic.errors import DeviceError, PassError, ScheduleError, SourceError
from polymagic.frontends.entry import Cell, Entry, Inputs, Kinds, Same
from polymagic.frontends.python.pieces import Piece
from polymagic.frontends.streams import Stream
from polymagic.ir import nodes as ir
from polymagic.ir.operations import LIBRARY_MATH, const
from polymagic.ir.traverse import assigned, contains, mentioned, walk
from polymagic.options import Options
from polymagic.runtime.arguments.arrays import address_of, view
from polymagic.runtime.arguments.signature import Arguments
from polymagic.runtime.calls.call import Run
from polymagic.runtime.calls.fast_paths import FastPath
from polymagic.schedule.script import labels
from polymagic.schedule.steps import SECTION, Step, parse
from polymagic.schedule.tree import spelling

MOST_VERSIONS = 8
# Arrays of up to so many bytes are always saved, so that Python can raise a piece's error in its own way.
_SMALL = 1 << 16
_BYTES_IN_A_NANOSECOND = 8
# A call with new shapes is checked in full, which takes about so many nanoseconds. A piece with less work
# gets this many such calls, and one more for every so many that took a fast path.
_FULL_CHECK, _FREE_CHECKS, _HITS_FOR_A_CHECK = 500_000, 16, 64
# What the interpreter would not raise too.
_OURS = DeviceError, PassError, ScheduleError, SourceError, Warning

Cells = Mapping[str, types.CellType]


class Declined(Exception):
    """Raised when a piece leaves its statements to the interpreter, with nothing changed."""


class Failed(Exception):
    """Raised with the `error` of a piece whose writes cannot be undone."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


class NoWork(Exception):
    """Raised for a piece that has no loop once it is translated."""


@dataclass(frozen=True)
class Sighting:
    """A piece as one call met it: its lines in some `source`, and the interpreter's estimated time for them.

    The arguments have only the arrays that are on a GPU, which is all that a plan asks about.
    """

    source: str
    lines: tuple[int, int]
    pipeline: Pipeline
    arguments: Arguments
    nanoseconds: int

    @property
    def title(self) -> str:
        first, last = self.lines
        return f"line {first}" if first == last else f"lines {first} to {last}"


def loop_of(name: str) -> str:
    """The source's name for a loop of a schedule's, such as `i` for `i.2_tile`."""
    return re.sub(r"(\.\d+)?(_tile\d*|_phase)*$", "", name)


def steps_for(function: ir.Function, steps: Sequence[Step]) -> tuple[Step, ...]:
    """The steps that name something in a piece, and the sections all of whose loops it has."""
    known = labels(function) if steps else {}
    names = {*known.values(), *(spelling(each.name) for each in (*known, *mentioned(function.body)))}

    def has(name: str) -> bool:
        return re.sub(r"(_tile\d*|_phase)*$", "", name) in names

    groups: list[list[Step]] = [[]]
    for step in steps:
        if step.verb == SECTION:
            groups.append([])
        groups[-1].append(step)
    kept = []
    for step in groups[0]:
        own = tuple(pair for pair in step.arguments if has(pair[0]))
        if step.form.takes not in ("loops", "storage") or len(own) == len(step.arguments):
            kept.append(step)
        elif own and 1 in step.form.count:
            kept.append(replace(step, arguments=own))
    for heading, *rest in groups[1:]:
        if all(has(name) for step in rest if step.form.takes == "loops" for name in step.names):
            kept += [heading, *rest] if rest else []
    return tuple(kept)


class CompiledPiece(CompiledFunction):
    """A `Piece` under a program's options, with a bounded number of specialisations.

    `warned` has the warnings that the program has given. It `may_round_otherwise` than Python would.
    """

    def __init__(self, piece: Piece, name: str, source: str, options: Options, warned: set[str]) -> None:
        super().__init__(Cell(source, {}), Entry(name, tuple(piece.inputs)), options=options)
        self.piece, self._warned = piece, warned
        self._frames = threading.local()
        self._written: WeakKeyDictionary[FastPath, list[int]] = WeakKeyDictionary()
        self._written_names: set[str] = set()
        self._prepared: set[Pipeline] = set()
        self._hits = self._checks = 0
        self.may_round_otherwise = options.fast_math

    def _steps(self, kinds: Kinds) -> tuple[Step, ...]:
        return steps_for(self._functions[kinds], parse(self.options.schedule))

    def _classify(self, inputs: Inputs) -> tuple[Kinds, dict[str, Any]]:
        """A nested function is made anew in each call, so it is told by its code and not by its identity."""
        kinds, values = super()._classify(inputs)
        first: dict[int, int] = {}
        found = list(kinds)
        for k, kind in enumerate(kinds):
            if kind.fixed and kind.fixed.code and "<locals>" in kind.fixed.code.co_qualname:
                place = first.setdefault(id(kind.fixed.value), k)
                found[k] = replace(kind, fixed=_SameCode(kind.fixed.value, kind.fixed.code, place))
        return tuple(found), values

    def _gathered(self, args: Sequence[Any], cells: Cells) -> Inputs:
        inputs, check_results = self.piece.gather(args, cells)

        def translate(kinds: Kinds) -> ir.Function:
            if len(self._functions) >= MOST_VERSIONS:
                raise Declined
            check_results(function := inputs.translate(kinds))
            if not contains(function.body, ir.While):
                raise NoWork
            self.may_round_otherwise |= any(map(_may_round_otherwise, walk(function.body)))
            return function

        return replace(inputs, translate=translate)

    def _gather(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Inputs:
        return self._gathered(args, self._frames.cells)

    def sighting(self, args: Sequence[Any], cells: Cells, nanoseconds: int) -> Sighting:
        """Translate it for these arguments if that is still to do, and raise whatever refuses them."""
        pipeline, arguments = self._bind(self._gathered(args, cells), args, {})
        resident = {array: each for array, each in arguments.arrays.items() if each.on_device}
        return Sighting(
            self.source, self.piece.lines, pipeline, replace(arguments, arrays=resident), nanoseconds
        )

    def _written_by(self, args: Sequence[Any], cells: Cells, nanoseconds: int) -> list[Any]:
        """The arrays and the random streams that a run may change.

        It checks the arguments, unless they have a fast path.
        """
        if found := self._fast_paths.find(args, {}):
            self._hits += 1
            fast_path, _, arrays = found
            if (places := self._written.get(fast_path)) is None:
                names = [each.name for _, each in fast_path.views(arrays)]
                places = [k for k, name in enumerate(names) if name in self._written_names]
                self._written[fast_path] = places
            streams = [each for each in arrays if type(each) is Stream] if fast_path.code.streams else []
            return streams + [
                arrays[k] if type(arrays[k]) is np.ndarray else view("", arrays[k]).array for k in places
            ]
        # The simulator has no fast paths, and its time does not matter.
        if nanoseconds < _FULL_CHECK and self.options.target != "sim" and not self.may_round_otherwise:
            if self._checks >= _FREE_CHECKS + self._hits // _HITS_FOR_A_CHECK:
                raise Declined
            self._checks += 1
        pipeline, arguments = self._bind(self._gathered(args, cells), args, {})
        if pipeline not in self._prepared:  # so that a fault in compiling is not taken for the source's
            self.prepare(pipeline, arguments)
            self._prepared.add(pipeline)
        views = [each for array, each in arguments.arrays.items() if array in arguments.written]
        self._written_names.update(each.name for each in views)
        return [*arguments.streams, *(each.array for each in views)]

    def run(
        self, args: Sequence[Any], cells: Cells, nanoseconds: int, is_guarded: bool
    ) -> tuple[dict[str, Any], Run]:
        """Run it in the frame that has these `cells`, and give the variables that it assigned.

        If it fails and its writes can be undone, it declines, and Python then fails at the very statement,
        with all that comes before that done. `nanoseconds` is the interpreter's estimated time.
        """
        if is_guarded and "raise" in np.geterr().values():
            raise Declined
        written = self._written_by(args, cells, nanoseconds)
        rewinds = [each.snapshot() for each in written if type(each) is Stream]
        saved = _saved([each for each in written if type(each) is not Stream], nanoseconds, is_guarded)
        self._frames.cells = cells
        try:
            results = self(*args)
        except _OURS:
            raise
        except Exception as error:
            if saved is None:
                raise Failed(error) from None
            for array, contents in saved:
                array[...] = contents
            for rewind in rewinds:
                rewind()
            raise Declined from None
        finally:
            self._frames.cells = None
        assert self.last_run
        return _shared(results) if len(results) > 1 else results, self.last_run


@dataclass(frozen=True, eq=False)
class _SameCode(Same):
    """A key that is equal for functions with the same code, at the same first `place` among the inputs."""

    place: int

    def _key(self) -> object:
        return id(self.code), self.place


def _may_round_otherwise(node: ir.Node) -> bool:
    """Whether a node may be a library function, a sum of floats that NumPy orders, or a complex array."""
    match node:
        case ir.Op(name):
            return name in LIBRARY_MATH or name == "fma"
        case ir.While(_, body, source):
            return source.hidden and any(var.type.is_float for var in assigned(body))
        case ir.Load(array) | ir.Store(array):
            return array.type.is_float and array.shape[-1] == const(2)
    return False


def _saved(arrays: Sequence[Any], nanoseconds: int, is_guarded: bool) -> list[tuple[Any, Any]] | None:
    """Copy the arrays that a run may write, if that is cheap or if a handler may look at them."""
    size = sum([array.nbytes for array in arrays])
    if size > _SMALL:
        if not is_guarded:
            return None
        if size > _BYTES_IN_A_NANOSECOND * nanoseconds:
            raise Declined
    return [(array, array.copy()) for array in arrays]


def _shared(results: dict[str, Any]) -> dict[str, Any]:
    """Make one object of the results that are one array, as after `a = b = np.zeros(n)`."""
    seen: dict[tuple[object, ...], Any] = {}
    for name, value in results.items():
        if type(value) is np.ndarray and value.size:
            key = address_of(value), value.shape, value.strides, value.dtype
            results[name] = seen.setdefault(key, value)
    return results

"""A function under Numba's `@cuda.jit` as an open kernel of the IR, with what the module `cuda` has."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from polymagic.frontends.common import signless, views
from polymagic.frontends.common.kernels import FULL_MASK, PLACES, KernelWriter, open_kernel
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.entry import Kinds
from polymagic.frontends.python import arrays, calls, cuda_names, parameters
from polymagic.frontends.python.conversions import forced
from polymagic.frontends.python.cuda_types import NumbaTypes
from polymagic.frontends.python.definitions import Definition, dotted
from polymagic.frontends.python.elements import new_array
from polymagic.frontends.python.values import NONE, Dtype, Fixed, Scalar, Value, View, describe
from polymagic.ir import kernels
from polymagic.ir import nodes as ir
from polymagic.ir.operations import cast, const, dense, op
from polymagic.ir.types import F64

_ATOMICS = {"exch": "exchange", "and_": "and", "or_": "or"} | {
    name: name for name in ("add", "sub", "min", "max", "xor", "inc", "dec")
}
_SHUFFLES = {"shfl_sync": "index"} | {f"shfl_{kind}_sync": kind for kind in ("up", "down", "xor")}
_VOTES = {"ballot_sync": "ballot", "any_sync": "any", "all_sync": "all", "eq_sync": "uniform"}


@dataclass(frozen=True)
class _Name:
    """A function of the module `cuda`, by what follows the dot."""

    name: str


def _number(expr: ir.Expr, nonnegative: bool = False) -> Scalar:
    return Scalar((expr,), Dtype(expr.type), nonnegative)


def _real(value: Value) -> ir.Expr:
    if not isinstance(value, Scalar) or value.dtype.is_complex:
        raise Refusal(f"this takes a real number, not {describe(value)}")
    return value.expr


class Kernel(NumbaTypes):
    """The whole translator of a kernel. `_shared` has each shared array, by the call that makes it."""

    def translate(self, definition: Definition, keys: Mapping[Any, str], kinds: Kinds) -> ir.Function:
        self._shared: dict[object, ir.Array] = {}
        self._votes: list[ir.Array] = []
        function = super().translate(definition, keys, kinds)
        if function.outcome != ir.FixedResult():
            with self.at(definition.body[-1]):
                raise Refusal("a kernel cannot return a value", "Store it in an array.")
        return open_kernel(function, [*self._shared.values(), *self._votes], definition.text)

    def value(self, node: ast.expr) -> Value:
        path = dotted(node)
        if not (path and (names := cuda_names.within_cuda(path))) or path[0] in self.frame.definition.locals:
            return super().value(node)
        match names:
            case what, "x" | "y" | "z" as side if what in PLACES:
                return _number(kernels.place(PLACES[what], side), nonnegative=True)
            case ("laneid",):
                return _number(op("and", kernels.thread_number(), kernels.WARP - 1), nonnegative=True)
            case ("warpsize",):
                return _number(const(kernels.WARP), nonnegative=True)
        return Fixed(_Name(".".join(names)))

    def invoke(
        self, function: Value, args: Sequence[Value], kwargs: Mapping[str, Value], node: ast.expr
    ) -> Value:
        if not (isinstance(function, Fixed) and isinstance(function.value, _Name)):
            return super().invoke(function, args, kwargs, node)
        name = function.value.name
        if name not in _FUNCTIONS:
            raise Refusal(f"`cuda.{name}` is not supported")
        self._call_site = node
        return calls.checked(self, _FUNCTIONS[name], f"cuda.{name}", args, kwargs)

    @property
    def _writer(self) -> KernelWriter:
        return KernelWriter(self.code, self.span)

    def _along(self, ndim: Value, of_side: Callable[[str], ir.Expr]) -> Value:
        if (count := parameters.constant(ndim, "the number of dimensions")) not in (1, 2, 3):
            raise Refusal("a grid has 1, 2 or 3 dimensions")
        found = tuple(_number(of_side(side), nonnegative=True) for side in "xyz"[:count])
        return found if count > 1 else found[0]

    def grid(self, ndim: Value) -> Value:
        def position(side: str) -> ir.Expr:
            block, size, thread = (kernels.place(what, side) for what in ("block", "size", "thread"))
            return op("add", op("mul", block, size), thread)

        return self._along(ndim, position)

    def gridsize(self, ndim: Value) -> Value:
        return self._along(
            ndim, lambda side: op("mul", kernels.place("grid", side), kernels.place("size", side))
        )

    def _sizes(self, shape: Value) -> list[ir.Expr]:
        sizes = [
            parameters.constant(n, "an array's size")
            for n in (shape if isinstance(shape, tuple) else [shape])
        ]
        if min(sizes, default=-1) < 0:
            raise Refusal("an array in a kernel needs a shape, with no size below zero")
        return list(map(const, sizes))

    def local_array(self, shape: Value, dtype: Value) -> Value:
        return new_array(self, self.wanted_name, self._sizes(shape), parameters.dtype(dtype, Dtype(F64)))

    def shared_array(self, shape: Value, dtype: Value) -> Value:
        """An array in shared memory. Every one of size 0 is the launch's dynamic shared memory."""
        own, sizes = parameters.dtype(dtype, Dtype(F64)), self._sizes(shape)
        if is_dynamic := sizes == [const(0)]:
            sizes = [op("floordiv", kernels.DYNAMIC_BYTES, own.numpy.itemsize)]
        made = dense(self.wanted_name, own.type, [*sizes, const(2)] if own.is_complex else sizes, wraps=True)
        array = self._shared.setdefault("dynamic" if is_dynamic else self._call_site, made)
        if (array.type, array.shape) != (made.type, made.shape):
            raise Refusal(f"this is the memory of `{array.name}`, which has another type or shape")
        return View.whole(array, own)

    def _synchronised(self) -> KernelWriter:
        """Take every array as written, so that what was read before is not read again afterwards."""
        given = (each.storage for each in self._parameters if isinstance(each.storage, ir.Array))
        for array in (*given, *self._shared.values()):
            self.arrays.record_write(array)
        return self._writer

    def syncthreads(self) -> Value:
        self._synchronised().barrier()
        return NONE

    def syncwarp(self, mask: Value | None = None) -> Value:
        self._synchronised().sync_warp(FULL_MASK if mask is None else _real(mask))
        return NONE

    def counting_barrier(self, predicate: Value, *, kind: str) -> Value:
        return _number(self._synchronised().counting_barrier(kind, _real(predicate), self._votes))

    def shuffle(self, mask: Value, value: Value, lane: Value, *, kind: str) -> Value:
        return _number(
            self._writer.shuffle(kind, _real(mask), _real(value), _real(lane), const(kernels.WARP))
        )

    def vote(self, mask: Value, predicate: Value, *, kind: str) -> Value:
        return _number(self._writer.vote(kind, _real(mask), _real(predicate)))

    def atomic(self, ary: Value, idx: Value, val: Value, *, name: str, old: Value | None = None) -> Value:
        if not isinstance(ary, View) or ary.dtype.is_complex:
            raise Refusal(f"an atomic needs an array of real numbers, not {describe(ary)}")
        element = arrays.subscript(self, ary, idx if isinstance(idx, tuple) else [idx])
        if element.shape:
            raise Refusal(f"an atomic needs a subscript for each dimension of {describe(ary)}")
        value, *expected = (
            forced(self, _number(_real(x)), ary.dtype).expr for x in (val, old) if x is not None
        )
        self.arrays.record_write(ary.array)
        return _number(
            self._writer.atomic(name, ary.array, views.subscripts(element.axes, ()), value, *expected)
        )

    def count_bits(self, x: Value, *, name: str) -> Value:
        if not (number := _real(x)).type.is_integer:
            raise Refusal(f"this takes an integer, not {describe(x)}")
        return _number(cast(signless.count_bits(name, number, number.type.bits, self.code), number.type))

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        type = max((_real(each).type for each in (a, b, c)), key=lambda type: (type.is_float, type.bits))
        return _number(op("fma", *(cast(_real(each), type if type.is_float else F64) for each in (a, b, c))))

    def selp(self, test: Value, a: Value, b: Value) -> Value:
        return self.either(self.truth(test), lambda: a, lambda: b)


def _with(function: Callable[..., Value], **fixed: str) -> Callable[..., Value]:
    return functools.partial(function, **fixed)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "grid": Kernel.grid,
    "gridsize": Kernel.gridsize,
    "local.array": Kernel.local_array,
    "shared.array": Kernel.shared_array,
    "const.array_like": lambda b, ary: ary,
    "syncthreads": Kernel.syncthreads,
    "syncwarp": Kernel.syncwarp,
    "fma": Kernel.fma,
    "selp": Kernel.selp,
    "popc": _with(Kernel.count_bits, name="ctpop"),
    "clz": _with(Kernel.count_bits, name="ctlz"),
    "atomic.cas": lambda b, ary, idx, old, val: b.atomic(ary, idx, val, name="cas", old=old),
    "atomic.compare_and_swap": lambda b, ary, old, val: b.atomic(
        ary, _number(const(0)), val, name="cas", old=old
    ),
    **{f"atomic.{own}": _with(Kernel.atomic, name=name) for own, name in _ATOMICS.items()},
    **{f"syncthreads_{kind}": _with(Kernel.counting_barrier, kind=kind) for kind in ("count", "and", "or")},
    **{own: _with(Kernel.shuffle, kind=kind) for own, kind in _SHUFFLES.items()},
    **{own: _with(Kernel.vote, kind=kind) for own, kind in _VOTES.items()},
}

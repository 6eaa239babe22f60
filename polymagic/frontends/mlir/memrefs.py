"""The memref dialect. A view is a mapping of subscripts that is known while compiling, not a new address."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from polymagic.frontends.common.views import Axis, Index, permutation, subscripts
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.mlir import maps
from polymagic.frontends.mlir.builder import Builder, mixed
from polymagic.frontends.mlir.unit import Node, dense_values, numbers, symbol
from polymagic.frontends.mlir.values import DYNAMIC, Memref, Value
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, const, op, product, require, select, total

_LARGEST_GLOBAL = 1 << 28


def _index(b: Builder, node: Node) -> Index:
    operands = b.scalars(list(node.operands)[node.name.endswith("store") :])
    return (
        maps.apply(node.attributes["map"], iter(operands), b.span) if "map" in node.attributes else operands
    )


def _load(b: Builder, node: Node) -> Value:
    return b.load(b.memref(node.operands[0]), _index(b, node))


def _store(b: Builder, node: Node) -> None:
    b.store(b.memref(node.operands[1]), _index(b, node), b.scalars(node.operands)[0])


def _allocate(b: Builder, node: Node) -> Value:
    memref = b.array(b.name, node.result.type, iter(b.scalars(node.operands)))
    b.code.append(ir.Declare(memref.array, b.span))
    return memref


def _dim(b: Builder, node: Node) -> Value:
    memref, axis = b.memref(node.operands[0]), b.scalars(node.operands)[-1]
    extent = ZERO
    for d, each in enumerate(memref.shape):
        extent = select(op("eq", axis, d), each, extent)
    valid = op("and", op("le", 0, axis), op("lt", axis, len(memref.shape)))
    return require(valid, extent, IndexError, f"`{memref.name}` has no such dimension", b.span)


def _cast(b: Builder, node: Node) -> Value:
    memref = b.memref(node.operands[0])
    for extent, declared in zip(memref.shape, node.result.type.shape, strict=True):
        if declared != DYNAMIC:
            b.check(op("eq", extent, declared), f"the shape of `{memref.name}` contradicts the cast")
    return memref


def _copy(b: Builder, node: Node) -> None:
    source, target = map(b.memref, node.operands)
    for pair in zip(source.shape, target.shape, strict=True):
        b.check(op("eq", *pair), f"`{source.name}` and `{target.name}` differ in shape")
    b.each_element(source.shape, lambda index: b.store(target, index, b.load(source, index)))


def _view(b: Builder, source: Memref, shape: Index, below: Callable[[Index], Index]) -> Memref:
    return Memref(b.name, source.array, tuple(shape), lambda index: b.place(source, below(index)))


def _geometry(b: Builder, node: Node, skipped: int = 1) -> list[list[ir.Expr]]:
    dynamic = iter(b.scalars(list(node.operands)[skipped:]))
    return [mixed(numbers(node, f"static_{part}"), dynamic) for part in ("offsets", "sizes", "strides")]


def _subview(b: Builder, node: Node) -> Value:
    return part_of(b, b.memref(node.operands[0]), node, node.result.type, skipped=1)


def part_of(b: Builder, whole: Memref, node: Node, type: Any, skipped: int) -> Memref:
    """The view of some type that an operation's offsets, sizes and strides cut out."""
    offsets, sizes, strides = _geometry(b, node, skipped)
    # Which of several dimensions of size 1 are dropped makes no difference to the elements.
    wanted, kept = type.shape, list[int]()
    for d, size in enumerate(numbers(node, "static_sizes")):
        if wanted[len(kept) : len(kept) + 1] == [size]:
            kept.append(d)
    axes = [Axis(at, kept.index(d) if d in kept else None, strides[d]) for d, at in enumerate(offsets)]
    return _view(b, whole, [sizes[d] for d in kept], partial(subscripts, axes))


def _groups(node: Node) -> list[list[int]]:
    return [[d.value for d in group] for group in node.attributes["reassociation"]]


def _expand(b: Builder, node: Node) -> Value:
    dynamic, groups = iter(b.scalars(list(node.operands)[1:])), _groups(node)
    shape = mixed(numbers(node, "static_output_shape"), dynamic)

    def below(index: Index) -> Index:
        return [total(op("mul", index[d], product(shape[d + 1 : g[-1] + 1])) for d in g) for g in groups]

    return _view(b, b.memref(node.operands[0]), shape, below)


def _collapse(b: Builder, node: Node) -> Value:
    source, groups = b.memref(node.operands[0]), _groups(node)
    shape = tuple(product(source.shape[d] for d in group) for group in groups)
    if source.whole and len(groups) == 1:
        return Memref(b.name, source.array, shape, tuple)

    def below(index: Index) -> Index:
        found = [ZERO] * len(source.shape)
        for at, group in zip(index, groups, strict=True):
            for d in reversed(group[1:]):
                extent = op("max", source.shape[d], 1)
                at, found[d] = op("floordiv", at, extent), op("floormod", at, extent)
            found[group[0]] = at
        return found

    return _view(b, source, shape, below)


def _transpose(b: Builder, node: Node) -> Value:
    source = b.memref(node.operands[0])
    axes: list[ir.Expr] = [const(d) for d in range(len(source.shape))]
    order = [axes.index(axis) for axis in maps.apply(node.attributes["permutation"], iter(axes), b.span)]
    shape = [source.shape[d] for d in order]
    return _view(b, source, shape, partial(subscripts, permutation(order)))


def _reinterpret(b: Builder, node: Node) -> Value:
    source, type = b.memref(node.operands[0]), node.operands[0].type
    if not source.whole or "strided" in str(type) or "affine_map" in str(type):
        raise Refusal("only a whole memref with the default layout can be reinterpreted", "Use a subview.")
    (offset,), sizes, strides = _geometry(b, node)

    def locate(index: Index) -> tuple[ir.Expr]:
        return (total([offset, *(op("mul", *pair) for pair in zip(index, strides, strict=True))]),)

    return Memref(b.name, source.array, tuple(sizes), locate)


def _global(b: Builder, node: Node) -> Value:
    name, type, unit = symbol(node, "name"), node.result.type, b.unit
    if name not in unit.arrays:
        attributes = unit.globals[name].attributes
        if "initial_value" not in attributes:
            raise Refusal(f"`@{name}` is defined elsewhere", "Give it a value, or pass it as an argument.")
        if np.prod(type.shape, dtype=float) > _LARGEST_GLOBAL:
            raise Refusal(f"`@{name}` is past the limit of {_LARGEST_GLOBAL:,} elements in a global")
        array, start = b.array(name, type, iter(())).array, attributes["initial_value"]
        memory = np.zeros(type.shape, array.type.dtype)
        if start.__class__.__name__ != "UnitAttr":
            memory[...] = dense_values(start, array.type)
        unit.arrays[name], unit.statics[array] = array, memory
    return Memref.of(unit.arrays[name], type.rank)


OPERATIONS: dict[str, Callable[[Builder, Node], Value | None]] = {
    "memref.load": _load,
    "affine.load": _load,
    "memref.store": _store,
    "affine.store": _store,
    "memref.alloc": _allocate,
    "memref.alloca": _allocate,
    "memref.dim": _dim,
    "memref.rank": lambda b, node: const(len(b.memref(node.operands[0]).shape)),
    "memref.cast": _cast,
    "memref.copy": _copy,
    "memref.subview": _subview,
    "memref.expand_shape": _expand,
    "memref.collapse_shape": _collapse,
    "memref.transpose": _transpose,
    "memref.reinterpret_cast": _reinterpret,
    "memref.get_global": _global,
    "memref.assume_alignment": lambda b, node: b.memref(node.operands[0]),
    "memref.memory_space_cast": lambda b, node: b.memref(node.operands[0]),
    # Memory lasts for as long as anything can reach it.
    **dict.fromkeys(("memref.dealloc", "memref.prefetch", "affine.prefetch"), lambda b, node: None),
}

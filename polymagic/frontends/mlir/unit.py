"""A parsed and verified cell: its symbols, and where its operations and values stand in the text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.errors import SourceError, Span
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.mlir.lexical import prepared
from polymagic.frontends.mlir.trial import refuse_if_fatal
from polymagic.ir import nodes as ir
from polymagic.ir.types import Type

# An operation of MLIR's own bindings.
Node = Any

_FUNCTIONS = "func.func", "gpu.func"
_OLD_SYNTAX = re.compile(
    r"""\s*(%[^=]*=\s*)?"?(func\s|(std|loop)\.\w|(constant|alloca?|dealloc|load|store|dim|subview|select|cmp[if]
    |(add|sub|mul)[if]|(div|rem|neg|abs)f|(divi|remi)_\w+|index_cast|sitofp|fptosi|sqrt|exp|affine\.terminator)\b)""",
    re.VERBOSE,
)
_OLD_HINT = (
    "This looks like MLIR from before 2021. Today's syntax names each dialect: "
    "`func.func`, `arith.constant`, `arith.addf`, `memref.load`, `scf.for`."
)


def children(node: Node) -> Iterator[Node]:
    return (each.operation for region in node.regions for block in region.blocks for each in block.operations)


def walk(node: Node) -> Iterator[Node]:
    for child in children(node):
        yield child
        yield from walk(child)


def symbol(node: Node, attribute: str = "sym_name") -> str:
    return str(node.attributes[attribute].value)


def numbers(node: Node, attribute: str) -> list[int]:
    return [int(getattr(item, "value", item)) for item in node.attributes[attribute]]


def dense_values(attribute: Any, type: Type) -> NDArray[Any]:
    """The elements in a `dense<...>`. If they are all one, that has no dimensions."""
    if not hasattr(attribute, "is_splat"):
        raise Refusal("the value of a constant must be given as `dense<...>`")
    if attribute.is_splat:
        return np.array(type.convert(attribute.get_splat_value().value), type.dtype)
    return np.asarray(attribute).astype(type.dtype)


class Unit:
    """A parsed MLIR module, with its functions and globals by name.

    `statics` has the memory of the `globals` and of the tensors that are `constants`. It grows as functions
    that use them are read.
    """

    def __init__(self, text: str) -> None:
        try:
            from iree.compiler import ir as bindings
        except ImportError:
            hint = 'Install it from polymagic\'s folder with: pip install ".[mlir]"'
            raise SourceError("MLIR needs the package iree-base-compiler", Span(1), text, hint) from None
        self.text, self._lines = text, text.split("\n")
        self.functions: dict[str, Node] = {}
        self.globals: dict[str, Node] = {}
        self.arrays: dict[str, ir.Array] = {}
        self.constants: dict[Any, ir.Array] = {}
        self.has_tensors, self.has_gpu = "tensor" in text, "gpu.launch" in text
        self.statics: dict[ir.Array, NDArray[Any]] = {}
        refuse_if_fatal(plain := prepared(text), text)
        context = bindings.Context()
        context.enable_multithreading(False)
        try:
            self._module = bindings.Module.parse(plain, context)
        except bindings.MLIRError as error:
            raise self._invalid(error) from None
        self._gather(self._module.operation)

    def _invalid(self, error: Any) -> SourceError:
        first = next(iter(error.error_diagnostics), None)
        # Only a location that is made afresh has the class that tells its line.
        place = first and first.location.from_attr(first.location.attr, first.location.context)
        span = self.span(place) or Span(1)
        old = _OLD_SYNTAX.match(self._lines[span.line - 1])
        return SourceError(first.message if first else str(error), span, self.text, _OLD_HINT if old else "")

    def _gather(self, module: Node) -> None:
        for node in children(module):
            span = self.span(node.location) or Span(1)
            if node.name in ("builtin.module", "gpu.module"):
                self._gather(node)
            elif node.name == "memref.global" or (node.name in _FUNCTIONS and len(node.regions[0].blocks)):
                if symbol(node) in self.functions | self.globals:
                    raise SourceError(f"`@{symbol(node)}` is defined in two modules", span, self.text)
                (self.functions if node.name in _FUNCTIONS else self.globals)[symbol(node)] = node
            elif node.name != "func.func" and not node.name.startswith(("transform.", "sdy.mesh")):
                raise SourceError(f"`{node.name}` is not supported outside a `func.func`", span, self.text)

    def span(self, location: Any) -> Span | None:
        if not 0 < getattr(location, "start_line", 0) <= len(self._lines):
            return None
        line = self._lines[location.start_line - 1]
        before = line.encode(errors="replace")[: max(location.start_col - 1, 0)].decode(errors="ignore")
        word = re.match(r'[%@"]?[\w.$]*', line[len(before) :])
        return Span(location.start_line, len(before) + 1, max(1, word.end() if word else 1))

    def argument_name(self, argument: Any, default: str) -> str:
        """The name of a block's argument, read back from the text because the parser drops it."""
        span = self.span(argument.location)
        found = span and re.match(r"%([\w.$-]+)", self._lines[span.line - 1][span.column - 1 :])
        return _identifier(found[1]) if found else default

    def result_name(self, span: Span) -> str:
        found = re.search(r"%([\w.$-]+)(:\d+)?\s*=\s*$", self._lines[span.line - 1][: span.column - 1][-200:])
        return _identifier(found[1]) if found else "t"

    def parameters(self, function: Node) -> tuple[str, ...]:
        names: dict[str, None] = {}
        count = len(function.attributes["function_type"].value.inputs)
        for k, argument in enumerate(list(function.regions[0].blocks[0].arguments)[:count]):
            name = self.argument_name(argument, f"arg{k}")
            while name in names:
                name += "_"
            names[name] = None
        return tuple(names)


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", f"v{name}" if name[0].isdigit() else name)

"""The types, constants and operands in LLVM's canonical text, which has been verified already."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from polymagic.frontends.common.signless import holder
from polymagic.frontends.common.writer import Refusal
from polymagic.ir.types import F16, F32, F64, Type

NAME = r'(?:"[^"]*"|[-\w.$]+)'
_TOKEN = re.compile(r'[%@!$#c]?"[^"]*"|[%@!$#]?[-+\w.$]+|<\{|\}>|\S')
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">", "<{": "}>"}
_VALUE_WORDS = (
    "true", "false", "null", "undef", "poison", "zeroinitializer", "getelementptr", "addrspacecast",
    "bitcast", "inttoptr", "ptrtoint", "splat", "asm", "blockaddress",
)  # fmt: skip
_TYPE_WORDS = re.compile(
    r"i\d+|ptr|void|half|bfloat|float|double|\w*fp\d+|metadata|label|token|<\{?|[\[{%].*"
)
_FLOATS = {"half": F16, "float": F32, "double": F64}
_MOST_LEAVES = 1024


@dataclass(frozen=True)
class IrType:
    """A type of LLVM IR.

    `number` is an integer's width, a pointer's address space, or an array's length. `given` is a size and
    an alignment that the module's data layout sets.
    """

    kind: str
    number: int = 0
    members: tuple[IrType, ...] = ()
    packed: bool = False
    given: tuple[int, int] | None = None

    @property
    def scalar(self) -> Type:
        """The IR's type that holds a value of this one."""
        if self.kind == "int" and self.number <= 64:
            return holder(self.number)
        if self.kind in _FLOATS:
            return _FLOATS[self.kind]
        name = f"i{self.number}" if self.kind == "int" else self.kind
        place = " in memory, a phi or an argument" if self.kind == "int" and self.number <= 128 else ""
        raise Refusal(f"values of type `{name}`{place} are not supported")

    @property
    def bits(self) -> int:
        return self.number if self.kind == "int" else 8 * self.size

    @property
    def is_compound(self) -> bool:
        return self.kind in ("vector", "array", "struct")

    @property
    def parts(self) -> tuple[IrType, ...]:
        """The type of each member, element or lane."""
        return self.members if self.kind == "struct" else self.members * self.number

    @functools.cached_property
    def leaves(self) -> list[tuple[int, IrType]]:
        """The scalars that a value is made of, each after its offset in memory."""
        if not self.is_compound:
            return [(0, self)]
        found: list[tuple[int, IrType]] = []
        if self.number <= _MOST_LEAVES:
            starts = self.offsets if self.kind == "struct" else range(0, 1 << 62, self.members[0].size or 1)
            for start, part in zip(starts, self.parts, strict=False):
                found += [(start + offset, leaf) for offset, leaf in part.leaves]
        if max(self.number, len(found)) > _MOST_LEAVES:
            raise Refusal(f"past the limit of {_MOST_LEAVES:,} numbers in one value")
        return found

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's type with the same layout. A pointer is an integer, and fields are `f0`, `f1` and so on."""
        if self.kind == "struct":
            formats, names = (
                [each.dtype for each in self.members],
                [f"f{k}" for k in range(len(self.members))],
            )
            return np.dtype(
                {"names": names, "formats": formats, "offsets": self.offsets[:-1], "itemsize": self.size}
            )
        if self.is_compound:
            return np.dtype((self.members[0].dtype, (self.number,)))
        return np.dtype(
            f"{'f' if self.kind in _FLOATS else 'i'}{self.size}" if self.size <= 8 else f"V{self.size}"
        )

    @property
    def stored(self) -> int:
        """The bytes that a load or a store touches."""
        if self.kind == "vector":
            return -(-self.number * self.members[0].bits // 8)
        return -(-self.number // 8) if self.kind == "int" else self.size

    @property
    def alignment(self) -> int:
        if self.kind in ("array", "struct"):
            return 1 if self.packed else max((member.alignment for member in self.members), default=1)
        return self.given[1] if self.given else self.size

    @property
    def offsets(self) -> list[int]:
        """The offsets in bytes of a struct's members, and then of its end."""
        found = [0]
        for member in self.members:
            found[-1] += 0 if self.packed else -found[-1] % member.alignment
            found.append(found[-1] + member.size)
        return [*found[:-1], found[-1] + -found[-1] % self.alignment]

    @property
    def size(self) -> int:
        if self.kind in ("array", "struct"):
            return self.number * self.members[0].size if self.kind == "array" else self.offsets[-1]
        if self.given:
            return self.given[0]
        if self.kind in ("int", "vector"):
            return 1 << (max(1, self.stored) - 1).bit_length()
        return 8 if self.kind == "ptr" else self.scalar.size


@dataclass(frozen=True)
class Operand:
    """An operand of an instruction, with its type.

    `word` is a name, a number or a keyword. An aggregate or a constant expression has `parts`, and a GEP
    also the type that it steps `over`. A pointer may pass a copy of a struct, `byval`.
    """

    type: IrType
    word: str
    parts: tuple[Operand, ...] = ()
    over: IrType | None = None
    byval: IrType | None = None

    @property
    def number(self) -> int | float | None:
        if self.word in ("true", "false", "undef", "poison", "zeroinitializer"):
            return int(self.word == "true")
        if not re.match(r"[-+\d]", self.word):
            return None
        if self.word.startswith("0xH"):
            return float(struct.unpack(">e", bytes.fromhex(self.word[3:]))[0])
        if self.word.startswith("0x"):
            return float(struct.unpack(">d", int(self.word, 16).to_bytes(8))[0])
        return int(self.word) if self.type.kind == "int" else float(self.word)

    @property
    def leaves(self) -> list[Operand]:
        """The scalars that it is made of. Those of `%x` are named `%x#0`, `%x#1` and so on."""
        if not self.type.is_compound:
            return [self]
        types = [type for _, type in self.type.leaves]
        if self.word in _CLOSERS:
            return [leaf for part in self.parts for leaf in part.leaves]
        if self.word == "splat":
            return [self.parts[0]] * len(types)
        if self.word.startswith('c"'):
            return [Operand(types[0], str(byte)) for byte in self.data()]
        if self.word.startswith("%"):
            return [Operand(type, f"{self.word}#{k}") for k, type in enumerate(types)]
        if self.parts:
            raise Refusal(f"a constant `{self.word}` of vectors is not supported")
        return [Operand(type, "null" if type.kind == "ptr" else self.word) for type in types]

    def data(self) -> bytes:
        """A constant as it lies in memory."""
        if self.word.startswith('c"'):
            return re.sub(
                rb"\\(\\|..)",
                lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]),
                self.word[2:-1].encode(),
            )
        if self.type.kind == "vector" and self.parts:
            if (lane := self.type.members[0]).bits != 8 * lane.size:
                raise Refusal(f"a vector of `i{lane.number}` in memory is not supported")
            return b"".join(leaf.data().ljust(lane.size, b"\0") for leaf in self.leaves)
        if self.word in _CLOSERS:
            pieces = [part.data() for part in self.parts]
            ends = (
                self.type.offsets
                if self.type.kind == "struct"
                else range(0, self.type.size + 1, self.type.members[0].size)
            )
            return b"".join(
                piece.ljust(b - a, b"\0") for piece, a, b in zip(pieces, ends, ends[1:], strict=False)
            )
        if self.word in ("undef", "poison", "zeroinitializer", "null"):
            return b""
        if self.type.kind not in ("int", *_FLOATS) and self.type.kind != "ptr":
            raise Refusal(f"values of type `{self.type.kind}` are not supported")
        if (number := self.number) is None:
            raise Refusal("a global whose initial value holds an address is not supported")
        if self.type.kind == "int":
            return (int(number) % (1 << self.type.number)).to_bytes(self.type.size, "little")
        return struct.pack({16: "<e", 32: "<f", 64: "<d"}[self.type.scalar.bits], number)


def named_types(module: str) -> dict[str, str]:
    return dict(re.findall(rf"^(%{NAME}) = type (.*)", module, re.MULTILINE))


def sizes_in(layout: str) -> dict[str, tuple[int, int]]:
    """The size and alignment in bytes that a data layout gives to `p0`, `p1` and so on, `i64` and `f64`."""
    sizes = {"i64": (8, 4)} if layout else {}
    for space, size, alignment in re.findall(r"(?:^|-)p(\d*):(\d+):(\d+)", layout):
        sizes[f"p{space or 0}"] = int(size) // 8, int(alignment) // 8
    return sizes | {name: (8, int(bits) // 8) for name, bits in re.findall(r"(?:^|-)([if]64):(\d+)", layout)}


class Tokens:
    """A cursor over the words of one line of IR, which parses types and operands.

    `named` has the text of each named struct type, and `sizes` is from `sizes_in`.
    """

    def __init__(self, text: str, named: Mapping[str, str], sizes: Mapping[str, tuple[int, int]]) -> None:
        self.words, self.position, self._named, self._sizes = _TOKEN.findall(text), 0, named, sizes

    @property
    def next(self) -> str:
        return str(self.words[self.position]) if self.position < len(self.words) else ""

    def take(self) -> str:
        word, self.position = self.next, self.position + 1
        return word

    def accept(self, word: str) -> bool:
        self.position += (found := self.next == word)
        return found

    def skip(self) -> str:
        """Skip one word, or all that is in one pair of brackets."""
        if (word := self.take()) in _CLOSERS:
            while self.next and not self.accept(_CLOSERS[word]):
                self.skip()
        return word

    def flags(self) -> set[str]:
        """Take the words that stand before a type."""
        found = set()
        while self.next and not _TYPE_WORDS.fullmatch(self.next):
            found.add(self.skip())
        return found

    def type(self) -> IrType:
        word = self.take()
        if word in ("[", "<"):
            if self.next == "vscale":
                raise Refusal("scalable vectors are not supported", "Compile without SVE or RVV.")
            length, _, element, _ = int(self.take()), self.take(), self.type(), self.take()
            return IrType("array" if word == "[" else "vector", length, (element,))
        if word in ("{", "<{"):
            members = []
            while not self.accept(_CLOSERS[word]):
                members.append(self.type())
                self.accept(",")
            return IrType("struct", 0, tuple(members), packed=word != "{")
        if word.startswith("%"):
            return Tokens(self._named[word], self._named, self._sizes).type()
        if word == "ptr":
            space = 0
            if self.accept("addrspace"):
                _, space, _ = self.take(), int(self.take()), self.take()
            return IrType("ptr", space, given=self._sizes.get(f"p{space}", self._sizes.get("p0")))
        if re.fullmatch(r"i\d+", word):
            return IrType("int", int(word[1:]), given=self._sizes.get(word))
        return IrType(word, given=self._sizes.get("f64") if word == "double" else None)

    def operands(self) -> list[Operand]:
        """Parse typed values up to the end of the line or of the brackets."""
        found = []
        while self.next not in ("", ")"):
            found.append(self.operand())
        return found

    def operand(self, type: IrType | None = None) -> Operand:
        """Parse a value, after its type unless that is given, and then any comma."""
        type, copied = type or self.type(), None
        while self.next and not (self.next in _VALUE_WORDS or re.match(r'[-+\d%@!\[{<]|c"', self.next)):
            if self.accept("byval"):
                _, copied, _ = self.take(), self.type(), self.take()
            elif self.take() == "align" or self.next == "(":  # an attribute, with its own operand
                self.skip()
        word, over = self.take(), None
        parts: list[Operand] = []
        if word in _CLOSERS or word in _VALUE_WORDS[6:-2]:
            while word not in _CLOSERS and not self.accept("("):
                if self.take() == "inrange":
                    self.skip()
            if word == "getelementptr":
                over, _ = self.type(), self.take()
            while not self.accept(_CLOSERS.get(word, ")")):
                parts.append(self.operand())
                self.accept("to") and self.type()
        self.accept(",")
        return Operand(type, word, tuple(parts), over, copied)

"""The types, constants and operands in LLVM's canonical text, which has been verified already."""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from polymagic.frontends.common.signless import holder
from polymagic.frontends.common.writer import Refusal
from polymagic.ir.types import F32, F64, Type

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
NO_VECTORS = "Compile with -fno-vectorize -fno-slp-vectorize -fno-unroll-loops."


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
        if self.kind in ("float", "double"):
            return F32 if self.kind == "float" else F64
        if self.kind == "vector":
            raise Refusal("vectors are not supported", NO_VECTORS)
        name = f"i{self.number}" if self.kind == "int" else self.kind
        is_closed_form = name in ("i65", "i66", "i67")  # of a sum
        hint = "Compile with -mllvm -replexitval=never." if is_closed_form else ""
        raise Refusal(f"values of type `{name}` are not supported", hint)

    @property
    def stored(self) -> int:
        """The bytes that a load or a store touches."""
        return -(-self.number // 8) if self.kind == "int" else self.scalar.size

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
        if self.kind == "int":
            return 1 << (max(1, -(-self.number // 8)) - 1).bit_length()
        return 8 if self.kind == "ptr" else self.scalar.size


@dataclass(frozen=True)
class Operand:
    """An operand of an instruction, with its type.

    `word` is a name, a number or a keyword. An aggregate or a constant expression has `parts`, and a GEP
    also the type that it steps `over`.
    """

    type: IrType
    word: str
    parts: tuple[Operand, ...] = ()
    over: IrType | None = None

    @property
    def number(self) -> int | float | None:
        if self.word in ("true", "false", "undef", "poison", "zeroinitializer"):
            return int(self.word == "true")
        if not re.match(r"[-+\d]", self.word):
            return None
        if self.word.startswith("0x"):
            return float(struct.unpack(">d", int(self.word, 16).to_bytes(8))[0])
        return int(self.word) if self.type.kind == "int" else float(self.word)

    def data(self) -> bytes:
        """A constant as it lies in memory."""
        if self.word.startswith('c"'):
            return re.sub(
                rb"\\(\\|..)",
                lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]),
                self.word[2:-1].encode(),
            )
        if self.word in _CLOSERS and self.type.kind != "vector":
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
        if (number := self.number) is None:
            raise Refusal("a global whose initial value holds an address is not supported")
        if self.type.kind == "int":
            return (int(number) % (1 << self.type.number)).to_bytes(self.type.size, "little")
        return struct.pack("<f" if self.type.size == 4 else "<d", number)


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
            self.accept("vscale") and self.take()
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

    def operand(self, type: IrType | None = None) -> Operand:
        """Parse a value, after its type unless that is given, and then any comma."""
        type = type or self.type()
        while self.next and not (self.next in _VALUE_WORDS or re.match(r'[-+\d%@!\[{<]|c"', self.next)):
            if self.take() == "align" or self.next == "(":  # an attribute, with its own operand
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
        return Operand(type, word, tuple(parts), over)

"""A module of LLVM IR, verified and put in SSA form by LLVM, and read back from its canonical text."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import llvmlite.binding as llvm

from polymagic.errors import SourceError, Span
from polymagic.frontends.llvm.passes import simplified
from polymagic.frontends.llvm.syntax import NAME, IrType, Operand, Tokens, named_types, sizes_in
from polymagic.ir import address_spaces
from polymagic.ir.nodes import Coined

_OPCODES = r"(?:(?:must|no)?tail )?(?:call|store|br|ret|fence|unreachable|resume|indirectbr)(?![-\w.$:])"
_INSTRUCTION = re.compile(
    rf'^(\s*(?:%{NAME} *=(?! *(?:type|invoke|landingpad|callbr)\b)|{_OPCODES})(?:"[^"]*"|[^;"])*?)\s*(;.*)?$'
)
_UNWINDS = re.compile(rf'^((?:"[^"]*"|[^;"])*\bunwind label %{NAME}[^;]*?)\s*(;.*)?$')
_TARGET = re.compile(r'^ *target (?:triple|datalayout) *= *"[^"\n]*"', re.MULTILINE)
_ATTRIBUTES = r"(?m)^ *(attributes|define|declare)\b.*"
# These would keep the passes from running, or end the process in a machine that does not know them.
_OTHER_MACHINES = re.compile(
    r'(?<= )optnone\b|"(target-cpu|target-features|tune-cpu|target-abi)" *= *"[^"]*"'
)
_LINE_TAG = "polymagic.line"
_DEEPEST_BRACKETS = 200

# Otherwise LLVM verifies IR with debug information as it parses, and ends the process if it is invalid.
llvm.set_option("polymagic", "-disable-auto-upgrade-debug-info")


@dataclass(frozen=True, eq=False)
class Instruction:
    """One instruction of the canonical text.

    `text` follows the opcode. `line` is in the cell, and `origin` in the file it was compiled from.
    One with a `lane` stands for that leaf of an instruction on vectors or structs.
    """

    result: str
    opcode: str
    text: str
    line: int
    origin: str
    lane: int | None = None
    _leaves: dict[int, Instruction] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        """The word by which operands refer to the result."""
        return self.result if self.lane is None else f"{self.result}#{self.lane}"

    def leaf(self, lane: int) -> Instruction:
        return self._leaves.setdefault(lane, replace(self, lane=lane, _leaves={}))

    def own(self, operand: Operand) -> Operand:
        """As much of an operand as belongs to this lane."""
        return operand if self.lane is None or not operand.type.is_compound else operand.leaves[self.lane]

    def own_type(self, type: IrType) -> IrType:
        return type if self.lane is None or not type.is_compound else type.leaves[self.lane][1]


@dataclass(eq=False)
class Block:
    label: str
    instructions: list[Instruction] = field(default_factory=list)

    @property
    def successors(self) -> list[str]:
        return re.findall(rf"label (%{NAME})", self.instructions[-1].text)


@dataclass(eq=False)
class Function:
    name: str
    line: int
    header: str
    blocks: dict[str, Block] = field(default_factory=dict)


def plain(name: str) -> str:
    """A name without its sigil and quotes."""
    return name[1:].strip('"')


def _verified(text: str, shown: str) -> llvm.ModuleRef:
    try:
        module = llvm.parse_assembly(text)
        module.verify()
    except RuntimeError as error:
        if found := re.search(r"<string>:(\d+):(\d+): error: (.*)", str(error)):
            raise SourceError(found[3], Span(int(found[1]), int(found[2])), shown) from None
        cause, *details = str(error).strip().split("\n")
        names = re.findall(rf"%{NAME} =", " ".join(details))
        line = next((k for k, each in enumerate(shown.split("\n"), 1) if names and names[-1] in each), 1)
        raise SourceError(f"invalid IR: {cause}", Span(line), shown) from None
    return module


def _tagged(line: str, number: int) -> str:
    """A line with its number as metadata. The second line of an `invoke` has that of the first."""
    number -= line.lstrip().startswith("to label")
    found = _UNWINDS.match(line) if "unwind label" in line else _INSTRUCTION.match(line)
    return f"{found[1]}, !{_LINE_TAG} !{{i32 {number}}}" if found else line


def _without_unwinding(function: Function) -> None:
    """Turn each `invoke` into a call and a branch. Nothing is thrown here: a panic ends the whole call."""
    for block in function.blocks.values():
        if (last := block.instructions[-1]).opcode == "invoke":
            call, _, ways = last.text.rpartition(" to label ")
            target = function.blocks[block.successors[0]].instructions[-1]
            onward = replace(last, result="", opcode="br", text=f"label {ways.partition(' unwind ')[0]}")
            end = replace(onward, opcode="unreachable", text="") if target.opcode == "unreachable" else onward
            block.instructions[-1:] = replace(last, opcode="call", text=call), end


def _canonical(text: str, sizes: Mapping[str, tuple[int, int]]) -> str:
    """Verify a module and return its canonical text in SSA form.

    Each instruction is tagged with its line first, so that it can still be found afterwards.
    """
    depth = 0
    for bracket in re.finditer(r"[\[({<]|[\])}>]|\n", re.sub(r'"[^"\n]*"|;.*', "", text)):
        depth = 0 if bracket[0] == "\n" else depth + (1 if bracket[0] in "[({<" else -1)
        if depth > _DEEPEST_BRACKETS:  # LLVM's parser would overflow its stack
            raise SourceError(f"past the limit of {_DEEPEST_BRACKETS} nested brackets", Span(1))
    # LLVM takes these only at the top, and modules that were pasted together have them all over.
    shown, text = text, _TARGET.sub("", text)
    text = "".join(_TARGET.findall(shown)[:2]) + text
    _verified(text, shown)
    text = re.sub(_ATTRIBUTES, lambda line: _OTHER_MACHINES.sub('"ignored"', line[0]), text)
    lines = enumerate(text.split("\n"), 1)
    try:
        module = _verified("\n".join(_tagged(each, k) for k, each in lines), shown)
    except SourceError:  # an instruction is spread over several lines
        module = _verified(text, shown)
    return simplified(module, sizes)


class Module:
    def __init__(self, text: str) -> None:
        if stray := re.search("[\0\ud800-\udfff]", text):
            raise SourceError(
                f"the character {stray[0]!a} has no place in IR", Span(text.count("\n", 0, stray.start()) + 1)
            )
        text = re.sub(r'("[^"\n]*")|[^\S\n\t]', lambda m: m[1] or " ", text)  # web pages have other spaces
        self.text, self.lines = text, text.split("\n")
        triple, layout = (
            re.findall(rf'target {what} *= *"(.*?)"', text) or [""] for what in ("triple", "datalayout")
        )
        if layout[0].startswith("E"):
            line = text.count("\n", 0, text.index(layout[0] + '"')) + 1
            raise SourceError("a big-endian data layout is not supported", Span(line), text)
        self._sizes = sizes_in(layout[0])
        self.spaces = address_spaces.of_target(triple[0], layout[0])
        canonical = _canonical(text, self._sizes)
        canonical = re.sub(r"\[\n( {4}.*\n)*  \]", lambda m: " ".join(m[0].split()), canonical)
        canonical = re.sub(r"\n +(?=to label )", " ", canonical)
        self._metadata = dict(re.findall(r"^(!\d+) = (.*)", canonical, re.MULTILINE))
        self.named = named_types(canonical)
        self.globals = dict(re.findall(rf"^(@{NAME}) = (.*)", canonical, re.MULTILINE))
        self.functions: dict[str, Function] = {}
        self._scopes: dict[int, list[set[str]]] = {}
        for header, name, body in re.findall(
            rf"^define (.*?(@{NAME})\(.*) {{\n((?s:.*?))^}}", canonical, re.MULTILINE
        ):
            line = next(
                (k for k, each in enumerate(self.lines, 1) if "define" in each and f"{name}(" in each), 1
            )
            self.functions[name] = self._function(Function(name, line, header), body)

    def tokens(self, text: str) -> Tokens:
        return Tokens(text, self.named, self._sizes)

    def parameters(self, function: Function) -> list[Operand]:
        tokens, found = self.tokens(function.header.partition(f"{function.name}(")[2]), []
        while tokens.next not in (")", "..."):
            found.append(tokens.operand())
        return found

    def _function(self, function: Function, body: str) -> Function:
        unnamed = sum(each.word[1:].isdigit() for each in self.parameters(function))
        block, line = Block(f"%{unnamed}"), function.line
        for text in body.split("\n"):
            if label := re.match(rf"({NAME}):", text):
                block = Block(f"%{label[1]}")
            elif found := re.match(
                rf"  (?:(%{NAME}) = )?(?:(?:must|no)?tail )?([a-z_]+) ?(.*?)((?:, ![\w.]+ !\S+)*)$", text
            ):
                tags = dict(re.findall(r"!([\w.]+) (!\d+)", found[4]))
                line = int(self._metadata[tags[_LINE_TAG]][6:-1]) if _LINE_TAG in tags else line
                if _LINE_TAG in tags:
                    self._scopes[line] = [
                        self._versioned(tags.get(k, "")) for k in ("alias.scope", "noalias")
                    ]
                block.instructions.append(
                    Instruction(found[1] or "", found[2], found[3], line, self._origin(tags.get("dbg")))
                )
                function.blocks[block.label] = block
        if not re.search(r"(?m)^ +catch ", body):
            _without_unwinding(function)
        return function

    def _versioned(self, scopes: str) -> set[str]:
        """Those in a list of alias scopes that a vectoriser made. They hold for a whole run of its loop."""

        def nodes(name: str) -> list[str]:
            return re.findall(r"!\d+", self._metadata.get(name, ""))

        def is_versioned(scope: str) -> bool:
            return any("LVerDomain" in self._metadata[domain] for domain in nodes(scope)[1:2])

        return set(filter(is_versioned, nodes(scopes)))

    def never_alias(self, first: Span | None, second: Span | None) -> bool:
        """Whether the metadata of the accesses on two lines promises that they touch no common memory."""
        one, other = (self._scopes.get(each.line if each else 0, [set(), set()]) for each in (first, second))
        return any(own[0] and own[0] <= its[1] for own, its in ((one, other), (other, one)))

    def _origin(self, location: str | None) -> str:
        node = self._metadata.get(location or "", "")
        line = re.search(r"\bline: ([1-9]\d*)", node)
        while not node.startswith("!DIFile") and (
            up := re.search(r"\bfile: (!\d+)", node) or re.search(r"\bscope: (!\d+)", node)
        ):
            node = self._metadata[up[1]]
        file = re.search(r'filename: "(?:[^"]*/)?([^"]*)"', node)
        return f"{file[1] if file else 'the source'}:{line[1]}" if line else ""

    def span(self, line: int) -> Span:
        text = self.lines[line - 1].partition(";")[0].rstrip()
        return Span(line, len(text) - len(text.lstrip()) + 1, len(text.strip()))

    def spelling(self, instruction: Instruction) -> str:
        """A value's name as the user has it: the passes renumber those that have only a number.

        A value that they made of an alloca stands for that.
        """
        written = re.match(rf"\s*(%{NAME}) *=", self.lines[instruction.line - 1])
        name = written[1] if written and instruction.result[1:].isdigit() else instruction.result
        own = name
        while own and own not in self._written and not own[1:].isdigit():
            own = own.rpartition(".")[0]
        name, own = (each if each[1:].isdigit() else plain(each) for each in (name, own))
        if instruction.lane is not None:
            meaning = f"part {instruction.lane} of `{own}`"
            return Coined(f"{name}.{instruction.lane}").standing_for(own and meaning)
        return name if name == own else Coined(name).standing_for(own and f"`{own}`")

    @functools.cached_property
    def _written(self) -> set[str]:
        return set(re.findall(rf"%{NAME}", self.text))

    def block_name(self, instruction: Instruction) -> str:
        """The label above an instruction in the user's text."""
        labels = (re.match(rf"\s*({NAME}):", each) for each in reversed(self.lines[: instruction.line]))
        return next((f"%{label[1]}" for label in labels if label), "the first")

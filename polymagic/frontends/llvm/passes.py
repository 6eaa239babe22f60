"""Has LLVM put a module in SSA form, and leaves it nothing undefined to exploit while it does.

Its passes give an unwritten `alloca` any value they like, and delete an access past its end or a branch
to `unreachable`. All of those have a meaning here, so the canonical text spells that meaning out first.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import llvmlite.binding as llvm

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.llvm.syntax import NAME, IrType, Tokens, named_types

# A call that LLVM knows nothing of. It can neither delete that, nor promote memory that is passed to it.
OPAQUE = "polymagic.opaque"
_CALL = f"  call void (...) @{OPAQUE}"
_FUNCTION = re.compile(r"^(define .*\{\n)((?s:.*?))(?=^\})", re.MULTILINE)
_PARTS = re.compile(rf"  (?:(%{NAME}) = )?(?:(?:must|no)?tail )?([a-z_]+) ?(.*?)(?:, ![\w.]+ !\S+)*$")
_PROMISES = "nsw|nuw|nusw|exact|inbounds|samesign|fast|nnan|ninf|nsz|arcp|contract|afn|reassoc"
# Each round sees through one more level of pointers to pointers.
_MOST_ROUNDS = 8
# An offset in bytes, and the type that is read there or the number of bytes.
_Read = tuple[int, str | int]


class _MustStay(Exception):
    """Raised for an alloca that must stay in memory, since some access is not known to be within it."""


def simplified(module: llvm.ModuleRef, sizes: Mapping[str, tuple[int, int]]) -> str:
    """The canonical text, with registers for allocas and no needless blocks. `sizes` is from `sizes_in`."""
    llvm.initialize_native_target()
    # The passes take their costs from this machine, which must then be the module's.
    module.triple, module.data_layout = llvm.get_process_triple(), module.data_layout or "e-i64:64"
    for function in module.functions:  # so that a path to a null pointer is kept, and raises
        function.add_function_attribute("null_pointer_is_valid")
    text = _defined(str(module))
    if f"@{OPAQUE}(" not in text:
        text += f"\ndeclare void @{OPAQUE}(...)\n"
    text = re.sub(r"(?m)^  unreachable\b", rf"{_CALL}()\n\g<0>", text)
    allocas = _Allocas(sizes)
    for _ in range(_MOST_ROUNDS):
        if (ready := allocas.prepared(text)) is None:
            break
        text = _defined(_after("add_sroa_pass", ready))
    return _after("add_simplify_cfg_pass", text)


def _after(name: str, text: str) -> str:
    module, passes = llvm.parse_assembly(text), llvm.create_new_module_pass_manager()
    machine = llvm.Target.from_default_triple().create_target_machine()
    getattr(passes, name)()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
    return str(module)


def _defined(text: str) -> str:
    """Put zero for `undef` and `poison`, and drop each flag or assumption that could be untrue."""

    def word(found: re.Match[str]) -> str:
        return found[1] or (" zeroinitializer" if found[2] else "")

    def function(found: re.Match[str]) -> str:
        body = re.sub(r"(?m)^  (tail )?call void @llvm\.assume\(.*\n", "", found[2])
        return found[1] + re.sub(rf'("[^"]*")| (undef|poison)\b| (?:{_PROMISES})(?= )', word, body)

    return _FUNCTION.sub(function, text)


class _Allocas:
    """Prepares a module's allocas for promotion to registers.

    An alloca is promoted once every access is seen to be within it, and has zero in all that is read.

    Any other stays in memory, where the translation clears it and checks its accesses.
    """

    def __init__(self, sizes: Mapping[str, tuple[int, int]]) -> None:
        self._sizes, self._named, self._serials = sizes, dict[str, str](), itertools.count()
        self._rounds = self._released = 0

    def prepared(self, text: str) -> str | None:
        """The module for one run of SROA, or None if that has nothing new to promote."""
        self._rounds, self._released = self._rounds + 1, 0
        self._named = named_types(text)
        text = _FUNCTION.sub(lambda found: found[1] + self._function(found[2]), text)
        return text if self._released else None

    def _tokens(self, text: str) -> Tokens:
        return Tokens(text, self._named, self._sizes)

    def _function(self, body: str) -> str:
        held = set(re.findall(rf"(?m)^{re.escape(_CALL)}\(ptr.*?(%{NAME})\)", body))
        lines = [line for line in body.split("\n") if not line.startswith(f"{_CALL}(ptr")]
        users: dict[str, list[int]] = defaultdict(list)
        parsed = {k: found for k, line in enumerate(lines) if (found := _PARTS.match(line))}
        for k, found in parsed.items():
            for name in set(re.findall(rf"%{NAME}", found[3])) if "@llvm.dbg." not in found[3] else ():
                users[name].append(k)
        # SROA looks only at the first block.
        end = next((k for k, line in enumerate(lines) if not line), len(lines))
        for k, found in parsed.items():
            if found[2] != "alloca" or k > end:
                continue
            space = "".join(re.findall(r", (addrspace\(\d+\))$", found[3]))
            pointer, starts = f"ptr {space} {found[1]}", [k]
            try:
                reads = set(self._reads(found, parsed, users, starts))
            except (_MustStay, Refusal):
                lines[k] += f"\n{_CALL}({pointer})"
                continue
            if self._rounds == 1 or found[1] in held:
                self._released += 1
                for start, read in itertools.product(starts, sorted(reads, key=str)):
                    lines[start] += self._cleared(pointer, space, *read)
        return "\n".join(lines)

    def _cleared(self, pointer: str, space: str, offset: int, what: str | int) -> str:
        """The instructions that zero one part of an alloca.

        Zero is written as it will be read, so that SROA cuts the memory as it would have.
        """
        place = f"%{OPAQUE}.{next(self._serials)}"
        step = f"\n  {place} = getelementptr i8, {pointer}, i64 {offset}\n  "
        if isinstance(what, str):
            return f"{step}store {what} zeroinitializer, ptr {space} {place}, align 1"
        name = f"llvm.memset.p{space[10:-1] or 0}.i64"
        return f"{step}call void @{name}(ptr {space} {place}, i8 0, i64 {what}, i1 false)"

    def _reads(
        self,
        alloca: re.Match[str],
        parsed: Mapping[int, re.Match[str]],
        users: Mapping[str, list[int]],
        starts: list[int],
    ) -> Iterator[_Read]:
        """Yield each read of an alloca, and add to `starts` the lines at which its lifetime begins anew."""
        tokens, pointers = self._tokens(alloca[3]), [(alloca[1], 0)]
        tokens.flags()
        whole = tokens.type()
        if tokens.accept(",") and tokens.next not in ("align", "addrspace") and tokens.operand().word != "1":
            raise _MustStay
        for name, offset in pointers:
            for k in users.get(name, ()):
                result, opcode, text = parsed[k].groups()
                tokens = self._tokens(text)
                tokens.flags()
                if opcode in ("bitcast", "addrspacecast", "getelementptr"):
                    pointers.append((result, offset + (_step(tokens) if opcode == "getelementptr" else 0)))
                elif opcode == "call" and "@llvm.lifetime." in text:
                    if "@llvm.lifetime.start" in text:
                        starts.append(k)
                else:
                    size, read = _access(opcode, tokens, name)
                    if not 0 <= offset <= offset + size <= whole.size:
                        raise _MustStay
                    yield from [(offset, read)] if read else ()


def _step(tokens: Tokens) -> int:
    """The bytes by which a `getelementptr` moves."""
    type, _, _, offset = IrType("array", 1, (tokens.type(),)), tokens.take(), tokens.operand(), 0
    while tokens.next:
        index = tokens.operand()
        if not re.fullmatch(r"-?\d+", index.word) or not type.members:
            raise _MustStay
        if type.kind == "struct":
            offset, type = offset + type.offsets[int(index.word)], type.members[int(index.word)]
        else:
            offset, type = offset + int(index.word) * type.members[0].size, type.members[0]
    return offset


def _access(opcode: str, tokens: Tokens, pointer: str) -> tuple[int, str | int]:
    """How many bytes an instruction touches at a pointer, and as what it reads them, if it does."""
    first = tokens.position
    if opcode in ("load", "store"):
        type = tokens.type()
        size = type.stored if type.kind == "int" else type.size
        if opcode == "load":
            return size, " ".join(tokens.words[first : tokens.position])
        if tokens.operand(type).word != pointer:
            return size, 0
    elif opcode == "call" and re.match(r"void @llvm\.mem(set|cpy|move)\.", " ".join(tokens.words[first:])):
        tokens.position += 3
        _, source, length = tokens.operand(), tokens.operand(), tokens.operand()
        if length.word.isdigit():
            return int(length.word), int(length.word) if source.word == pointer else 0
    raise _MustStay

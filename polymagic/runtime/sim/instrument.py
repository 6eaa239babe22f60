"""Rewrites the optimised LLVM IR of GPU kernels, line by line, into checked code for the CPU."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from polymagic.codegen import targets
from polymagic.codegen.llvm import backend
from polymagic.codegen.llvm.by_hand import JOIN_MARKER, SITE_MARKER
from polymagic.codegen.llvm.kernels import STATEMENT_MARKER
from polymagic.errors import DeviceError
from polymagic.runtime.sim.layout import OFFSET_BITS, WARP, WIDEST_ACCESS, WIDEST_PIECE, WORD, Event, Wait
from polymagic.runtime.sim.operations import operations

_TARGET = targets.cuda()
_SPACE = r" addrspace\(\d+\)"
_ACCESS = re.compile(
    r"^  (?:%\S+ = )?(?P<verb>load|store|cmpxchg|atomicrmw)(?: weak| atomic| volatile)* (?P<before>.*?)"
    rf"(?P<space>ptr{_SPACE}) (?P<pointer>%[^\s,]+|null|poison|undef|\w+[^(,]*\(.*\)), (?P<after>.*)"
)
_CALL = re.compile(r"^  (?:(?P<result>%\S+) = )?(?:tail )?call [^@]*@(?P<name>[\w.]+)\((?P<arguments>.*)\)")
_BRANCH = re.compile(r"^  (?:br|switch) (?P<type>i\d+) (?P<value>[^,]+), label (?P<default>%[\w.$-]+)")
_UNCHECKED = re.compile(
    r"  (%\S+ = )?(load|store|cmpxchg|atomicrmw|(tail )?call) .*(addrspace|llvm\.nvvm|llvm\.\w*trap| asm )"
)
_REGISTERS = {
    intrinsic: place.replace(".", "_").upper() for place, (intrinsic, _) in _TARGET.registers.items()
}
_BARRIER = re.findall(r"@([\w.]+)", _TARGET.barrier[0])[0]
_COLLECTIVES = {each[1]: name for name, each in _TARGET.collectives.items()} | {_TARGET.shuffle[0]: "xor"}
_BANK_BYTES = 4

# The native functions that a kernel calls, with their declarations.
IMPORTS = {
    "polymagic_frame": "declare ptr @{}(ptr, i64)",
    "polymagic_note": "declare void @{}(ptr, i64, i64)",
} | {
    f"polymagic_{space}_{event}": "declare ptr @{}(ptr, ptr, i64, i64)"
    for space in ("global", "shared")
    for event in ("load", "store", "atomic")
}
_BEGIN_COROUTINE = """  %sim.id = call token @llvm.coro.id(i32 0, ptr null, ptr null, ptr null)
  %sim.size = call i64 @llvm.coro.size.i64()
  %sim.memory = call ptr @polymagic_frame(ptr %sim, i64 %sim.size)
  %sim.frame = call ptr @llvm.coro.begin(token %sim.id, ptr %sim.memory)"""
_END_COROUTINE = """sim.exit:
  %sim.last = call i8 @llvm.coro.suspend(token none, i1 true)
  br label %sim.pause
sim.pause:
  call void @llvm.coro.end(ptr %sim.frame, i1 false, token none)
  ret ptr %sim.frame"""


@dataclass(frozen=True)
class SharedArray:
    """An array in shared memory, whose place among the allocations is `number`.

    `position` is its place among the `shared` arrays of a hand-written kernel.
    """

    number: int
    name: str
    size: int
    itemsize: int
    position: int


class Site(NamedTuple):
    """An access of `size` bytes, or a branch, with its `origin` in `Tables.sites` if it has one.

    If it is in shared memory, so many lanes are served `together`.
    """

    event: Event
    together: int
    size: int
    origin: int


@dataclass
class Kernel:
    """What the simulator knows of an instrumented kernel.

    `sites` has each access and branch. `waits` has for each barrier and collective its number in
    `Tables.sites`, or 0 unless the kernel is hand-written.
    """

    parameters: list[str]
    shared: list[SharedArray] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    waits: dict[int, int] = field(default_factory=dict)


def instrument(llvm_ir: str) -> tuple[str, dict[str, Kernel]]:
    """Rewrite the LLVM IR of some kernels as checked code for the CPU.

    Each kernel `k` gets a function `k.start(sim, slots)`, as grid.ll expects.
    """
    module = backend.name_values(backend.parse(llvm_ir, _TARGET), _TARGET)
    text = str(module)
    if table := re.search(r"^@(?!.* addrspace\(3\) global .* undef)\S+", text, re.MULTILINE):
        raise DeviceError(f"the simulator has no memory for the global {table[0]}")
    kept = [line for line in text.splitlines() if line.startswith(("declare", "attributes", "!"))]
    parts = [line for line in kept if "llvm.nvvm" not in line]
    parts += [declaration.format(name) for name, declaration in IMPORTS.items()]
    kernels: dict[str, Kernel] = {}
    for header, body in re.findall(r"^define [^@]*(@.*) \{\n((?s:.*?))^\}", text, re.MULTILINE):
        name = header[1 : header.index("(")]
        arguments = [(re.sub(_SPACE, "", str(a.type)), a.name) for a in module.get_function(name).arguments]
        kernels[name] = kernel = Kernel([type for type, _ in arguments])
        for variable in module.global_variables:
            number = len(kernel.shared) + 1
            address = f"inttoptr (i64 {number << OFFSET_BITS} to {_TARGET.pointer('shared')})"
            body, uses = re.subn(rf"@{re.escape(variable.name)}(?![\w.])", address, body)
            if uses:
                own = re.sub(r"(\.\d+)+$", "", variable.name.removeprefix(f"{name}."))
                itemsize = _size(re.sub(r"\[\d+ x ", "", str(variable.global_value_type)))
                size, position = backend.size_of(variable, _TARGET), re.findall(r"\.(\d+)", variable.name)
                kernel.shared.append(SharedArray(number, own, size, itemsize, int([*position, 0][0])))
        parts += [*_Rewriter(name, kernel).function(arguments, body), *_starter(name, arguments)]
    return re.sub(_SPACE, "", "\n".join(parts)), kernels


def _size(type: str) -> int:
    found = re.match(r"(?:<(\d+) x )?(?:i(\d+)|(float)|double)", type)
    assert found, type
    return int(found[1] or 1) * (max(8, int(found[2])) // 8 if found[2] else 4 if found[3] else 8)


def _blocks(body: str) -> dict[str, list[str]]:
    """Split a function's body into the instructions under each label. A switch's several lines are one."""
    pieces = re.split(r"^([\w.$-]+):.*\n", body, flags=re.MULTILINE)[1:]
    return {
        label: re.sub(r"\n(?=    |  \])", " ", text).strip("\n").split("\n")
        for label, text in zip(pieces[::2], pieces[1::2], strict=True)
    }


def _loop_heads(blocks: Mapping[str, Sequence[str]]) -> set[str]:
    """Find the labels of the loop headers, so that every cycle passes through one."""

    def successors(label: str) -> Iterator[str]:
        return iter(re.findall(r"label %([\w.$-]+)", blocks[label][-1]))

    entry = next(iter(blocks))
    path, seen, heads = {entry: successors(entry)}, {entry}, set()
    while path:
        label = next(path[next(reversed(path))], None)
        if label is None:
            path.popitem()
        elif label in path:
            heads.add(label)
        elif label not in seen:
            seen.add(label)
            path[label] = successors(label)
    return heads


class _Rewriter:
    def __init__(self, name: str, kernel: Kernel) -> None:
        self._name, self._sites, self._waits = name, kernel.sites, kernel.waits
        self._origin, self._by_hand = 0, False
        self._lines: list[str] = []
        self._numbers = itertools.count(1)
        self._label = ""

    def function(self, arguments: list[tuple[str, str]], body: str) -> Iterator[str]:
        blocks, self._by_hand = _blocks(body), f"@{SITE_MARKER}(" in body
        heads, entry = _loop_heads(blocks), next(iter(blocks))
        # A suspension cuts its block in two, and the phis that follow must then name the last piece.
        last_pieces: dict[str, str] = {}
        for label, lines in blocks.items():
            phis = [line for line in lines if " = phi " in line]
            self._begin(label)
            self._lines += [_BEGIN_COROUTINE] if label == entry else phis
            if label in heads:
                self._pause_if_full()
            for counter, amount in operations(lines).items():
                at = self._word(counter.upper())
                self._do(f"store i64 {self._get(f'add i64 {self._load(at)}, {amount}')}, ptr {at}")
            for line in lines[len(phis) :]:
                self._instruction(line)
            last_pieces[label] = self._label
        text = re.sub(r", %([\w.$-]+) \]", lambda m: f", %{last_pieces[m[1]]} ]", "\n".join(self._lines))
        parameters = "".join(f", {type} %{own}" for type, own in arguments)
        yield f"define internal ptr @{self._name}(ptr %sim{parameters}) presplitcoroutine {{"
        yield from (text, _END_COROUTINE, "}")

    def _instruction(self, line: str) -> None:
        call = _CALL.match(line)
        if access := _ACCESS.match(line):
            self._access(access)
        elif call and call["name"] in _REGISTERS:
            self._do(f"{call['result']} = load i32, ptr {self._word(_REGISTERS[call['name']])}")
        elif call and call["name"] == STATEMENT_MARKER:
            self._do(f"store i64 1, ptr {self._word('WORKED')}")
        elif call and call["name"] == SITE_MARKER:
            self._origin = int(call["arguments"].split()[-1])
            if self._origin:
                self._do(f"store i64 1, ptr {self._word('WORKED')}")
        elif call and call["name"] == JOIN_MARKER:
            self._count_join()
        elif call and call["name"] == _BARRIER:
            self._suspend(Wait.ENDED + next(self._numbers))
        elif call and call["name"] in _COLLECTIVES:
            self._collective(_COLLECTIVES[call["name"]], call)
        elif branch := _BRANCH.match(line):
            self._branch(branch)
        elif line == "  ret void":
            if not self._by_hand:  # so that any thread that ends has gone past the barriers of the others
                self._count_join()
            self._do("br label %sim.exit")
        elif _UNCHECKED.match(line):
            raise self._refusal(line)
        else:
            self._lines.append(line)

    def _count_join(self) -> None:
        at = self._of_lane("JOINS", self._get(f"load i32, ptr {self._word('LANE')}"))
        self._do(f"store i64 {self._get(f'add i64 {self._load(at)}, 1')}, ptr {at}")

    def _refusal(self, line: str) -> DeviceError:
        return DeviceError(f"the simulator cannot check this instruction of {self._name}: {line.strip()}")

    def _access(self, access: re.Match[str]) -> None:
        """Rewrite a load, a store or an atomic with its checks and counts.

        A vector that is wider than a GPU's loads, or than its own alignment, goes in pieces.
        """
        line = access.string
        event = {"load": Event.LOAD, "store": Event.STORE}.get(access["verb"], Event.ATOMIC)
        size = _size(access["after" if event == Event.ATOMIC else "before"])
        if size > WIDEST_ACCESS:
            raise self._refusal(line)
        piece = math.gcd(size, WIDEST_PIECE, int(re.findall(r", align (\d+)", line)[0]))
        shared = access["space"] == _TARGET.pointer("shared")
        check = f"@polymagic_{'shared' if shared else 'global'}_{event.name.lower()}"
        # The first piece is checked last, so that its address leads nowhere if any has a fault.
        for offset in reversed(range(0, size, piece)):
            site = self._site(event, WARP * _BANK_BYTES // max(piece, _BANK_BYTES) if shared else 0, piece)
            at = self._get(f"getelementptr i8, ptr {access['pointer']}, i64 {offset}")
            real = self._get(f"call ptr {check}(ptr %sim, ptr {at}, i64 {piece}, i64 {site})")
        line = re.sub(r", !.*", "", line[: access.start("pointer")] + real + line[access.end("pointer") :])
        plain = event != Event.ATOMIC and " atomic " not in line
        self._lines.append(re.sub(r", align \d+", ", align 1", line) if plain else line)

    def _collective(self, name: str, call: re.Match[str]) -> None:
        """Rewrite a collective, or a shuffle by "xor", to offer its word, wait, and take its result."""
        mask, *operands = (argument.split()[-1] for argument in call["arguments"].split(", "))
        own = self._get(f"load i32, ptr {self._word('LANE')}")
        self._do(f"store i32 {mask}, ptr {self._of_lane('MASKS', own)}")
        if name != "sync":
            word = self._get(f"zext i1 {operands[0]} to i32") if name == "ballot" else operands[0]
            self._do(f"store i32 {word}, ptr {self._of_lane('OFFERED', own)}")
        self._suspend(Wait.PAUSED - 2 * next(self._numbers) - (name != "sync"))
        if name == "ballot":
            votes = self._get(f"load i32, ptr {self._word('BALLOT')}")
            self._get(f"and i32 {votes}, {mask}", call["result"])
        elif name != "sync":
            source = self._get(f"xor i32 {own}, {operands[1]}") if name == "xor" else operands[1]
            self._get(f"load i32, ptr {self._of_lane('RECEIVED', source)}", call["result"])

    def _of_lane(self, words: str, lane: str) -> str:
        """The address of a lane's word."""
        lane = self._get(f"and i32 {lane}, {WARP - 1}")
        return self._get(f"getelementptr i64, ptr {self._word(words)}, i32 {lane}")

    def _branch(self, branch: re.Match[str]) -> None:
        """Rewrite a branch to record its target, so that the cases of a switch that share one agree."""
        type, value = branch["type"], branch["value"]
        if branch.string.startswith("  br"):
            outcome = self._get(f"zext i1 {value} to i64")
        else:
            outcome, places = "0", {branch["default"]: 0}
            for case, label in re.findall(rf"{type} (\S+), label (\S+)", branch.string[branch.end() :]):
                place = places.setdefault(label, len(places))
                taken = self._get(f"icmp eq {type} {value}, {case}")
                outcome = self._get(f"select i1 {taken}, i64 {place}, i64 {outcome}")
        self._do(f"call void @polymagic_note(ptr %sim, i64 {self._site(Event.BRANCH)}, i64 {outcome})")
        self._lines.append(branch.string)

    def _pause_if_full(self) -> None:
        full = self._get(f"icmp ne i64 {self._load(self._word('FULL'))}, 0")
        pause, onwards = self._fresh(), self._fresh()
        self._do(f"br i1 {full}, label %{pause}, label %{onwards}")
        self._begin(pause)
        self._suspend(Wait.PAUSED)
        self._do(f"br label %{onwards}")
        self._begin(onwards)

    def _suspend(self, wait: int) -> None:
        self._waits[wait] = self._origin
        self._do(f"store i64 {wait:d}, ptr {self._word('WAIT')}")
        how, resumed = self._get("call i8 @llvm.coro.suspend(token none, i1 false)"), self._fresh()
        self._do(f"switch i8 {how}, label %sim.pause [i8 0, label %{resumed}]")
        self._begin(resumed)

    def _site(self, event: Event, together: int = 0, size: int = 0) -> int:
        self._sites.append(Site(event, together, size, self._origin))
        return len(self._sites) - 1

    def _word(self, name: str) -> str:
        return self._get(f"getelementptr i64, ptr %sim, i64 {WORD[name]}")

    def _load(self, at: str) -> str:
        return self._get(f"load i64, ptr {at}")

    def _fresh(self) -> str:
        return f"sim.own{next(self._numbers)}"

    def _begin(self, label: str) -> None:
        self._label = label
        self._lines.append(f"{label}:")

    def _do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def _get(self, instruction: str, result: str | None = None) -> str:
        result = result or f"%{self._fresh()}"
        self._do(f"{result} = {instruction}")
        return result


def _starter(name: str, arguments: list[tuple[str, str]]) -> Iterator[str]:
    yield f"define ptr @{name}.start(ptr %sim, ptr %slots) {{"
    for k, (type, _) in enumerate(arguments):
        yield f"  %at{k} = getelementptr i64, ptr %slots, i64 {k}\n  %arg{k} = load {type}, ptr %at{k}"
    values = "".join(f", {type} %arg{k}" for k, (type, _) in enumerate(arguments))
    yield f"  %frame = call ptr @{name}(ptr %sim{values})\n  ret ptr %frame\n}}"

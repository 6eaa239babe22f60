"""Rewrites the optimised LLVM IR of GPU kernels, line by line, into checked code for the CPU."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from polymagic.codegen import machine, targets
from polymagic.codegen.kernels import STATEMENT_MARKER
from polymagic.errors import DeviceError
from polymagic.runtime.sim.layout import OFFSET_BITS, Word

_TARGET = targets.cuda()
_SPACE = r" addrspace\(\d+\)"
_ACCESS = re.compile(
    rf"^  (?:%\S+ = )?(?P<verb>load|store|cmpxchg|atomicrmw)(?P<flags>(?: weak| atomic| volatile)*) "
    r"(?P<before>.*?)"
    rf"ptr{_SPACE} (?P<pointer>%[^\s,]+|null|poison|undef|\w+[^(,]*\(.*\)), (?P<after>.*)"
)
_CALL = re.compile(r"^  (?:(?P<result>%\S+) = )?(?:tail )?call [^@]*@(?P<name>[\w.]+)\(")
_REGISTERS = {
    intrinsic: Word[place.replace(".", "_").upper()] for place, (intrinsic, _) in _TARGET.registers.items()
}
_BARRIER = re.findall(r"@([\w.]+)", _TARGET.barrier[0])[0]
_DECLARATIONS = """
declare ptr @polymagic_access(ptr, ptr, i64, i64)
declare ptr @malloc(i64)
"""
_BEGIN_COROUTINE = """sim.entry:
  %sim.id = call token @llvm.coro.id(i32 0, ptr null, ptr null, ptr null)
  %sim.size = call i64 @llvm.coro.size.i64()
  %sim.memory = call ptr @malloc(i64 %sim.size)
  %sim.frame = call ptr @llvm.coro.begin(token %sim.id, ptr %sim.memory)"""
_END_COROUTINE = """sim.exit:
  %sim.last = call i8 @llvm.coro.suspend(token none, i1 true)
  br label %sim.pause
sim.pause:
  call void @llvm.coro.end(ptr %sim.frame, i1 false, token none)
  ret ptr %sim.frame"""


@dataclass
class Instrumented:
    """`shared` has the name and size of each shared array. They are allocations 1, 2 and so on."""

    text: str = ""
    parameters: dict[str, list[str]] = field(default_factory=dict)
    shared: list[tuple[str, int]] = field(default_factory=list)
    shared_bytes: dict[str, int] = field(default_factory=dict)


def instrument(llvm_ir: str) -> Instrumented:
    """Each kernel `k` gets a function `k.start(sim, slots)`, as checks.ll expects."""
    module = machine.name_values(machine.parse(llvm_ir, _TARGET), _TARGET)
    result = Instrumented(shared=[(v.name, machine.size_of(v, _TARGET)) for v in module.global_variables])
    text = str(module)
    if table := re.search(r"^@(?!.* addrspace\(3\) global .* undef)\S+", text, re.MULTILINE):
        raise DeviceError(f"the simulator has no memory for the global {table[0]}")
    kept = [line for line in text.splitlines() if line.startswith(("declare", "attributes", "!"))]
    parts = [line for line in kept if "llvm.nvvm" not in line] + [_DECLARATIONS]
    for header, body in re.findall(r"^define [^@]*(@.*) \{\n((?s:.*?))^\}", text, re.MULTILINE):
        name = header[1 : header.index("(")]
        result.shared_bytes[name] = 0
        for number, (variable, size) in enumerate(result.shared, 1):
            address = f"inttoptr (i64 {number << OFFSET_BITS} to {_TARGET.pointer('shared')})"
            body, uses = re.subn(rf"@{re.escape(variable)}(?![\w.])", address, body)
            result.shared_bytes[name] += size * bool(uses)
        arguments = [(re.sub(_SPACE, "", str(a.type)), a.name) for a in module.get_function(name).arguments]
        result.parameters[name] = [type for type, _ in arguments]
        parts += [*_kernel(name, arguments, body), *_starter(name, arguments)]
    result.text = re.sub(_SPACE, "", "\n".join(parts)).replace(f"@{_TARGET.math}", "@")
    return result


def _size(type: str) -> int:
    found = re.match(r"(?:<(\d+) x )?(?:i(\d+)|(float)|double)", type)
    assert found, type
    return int(found[1] or 1) * (max(8, int(found[2])) // 8 if found[2] else 4 if found[3] else 8)


def _kernel(name: str, arguments: list[tuple[str, str]], body: str) -> Iterator[str]:
    cooperative = _BARRIER in body
    numbers = itertools.count(1)
    lines: list[str] = []
    # A barrier cuts its block in two, and the phis that follow must then name the last piece.
    last_pieces: dict[str, str] = {}
    labels: list[str] = []

    def word(index: int) -> str:
        lines.append(f"  {(at := f'%sim.at{next(numbers)}')} = getelementptr i64, ptr %sim, i64 {index:d}")
        return at

    for line in body.splitlines():
        call = _CALL.match(line)
        if label := re.match(r"([\w.$-]+):", line):
            labels.append(label[1])
        elif access := _ACCESS.match(line):
            plain = access["verb"] in ("load", "store") and not access["flags"]
            kind = int(access["verb"] == "store") if plain else 2
            size = _size(access["before" if access["verb"] in ("load", "store") else "after"])
            real, what = f"%sim.real{next(numbers)}", f"ptr {access['pointer']}, i64 {size}, i64 {kind}"
            lines.append(f"  {real} = call ptr @polymagic_access(ptr %sim, {what})")
            line = line[: access.start("pointer")] + real + line[access.end("pointer") :]
            line = re.sub(r", !.*", "", re.sub(r", align \d+", ", align 1" if plain else r"\g<0>", line))
        elif call and call["name"] in _REGISTERS:
            line = f"  {call['result']} = load i32, ptr {word(_REGISTERS[call['name']])}"
        elif call and call["name"] == STATEMENT_MARKER:
            line = f"  store i64 1, ptr {word(Word.WORKED)}"
        elif call and call["name"] == _BARRIER:
            site = next(numbers)
            last_pieces[labels[-1]] = piece = f"sim.past{site}"
            line = (
                f"  store i64 {site}, ptr {word(Word.BARRIER)}\n"
                f"  %sim.how{site} = call i8 @llvm.coro.suspend(token none, i1 false)\n"
                f"  switch i8 %sim.how{site}, label %sim.pause [i8 0, label %{piece}]\n{piece}:"
            )
        elif line == "  ret void":
            line = "  br label %sim.exit" if cooperative else "  ret ptr null"
        elif re.match(
            r"  (%\S+ = )?(load|store|cmpxchg|atomicrmw|(tail )?call) .*(addrspace|llvm\.nvvm)", line
        ):
            raise DeviceError(f"the simulator cannot check this instruction of {name}: {line.strip()}")
        lines.append(line)

    text = re.sub(r"%([\w.$-]+) \]", lambda m: f"%{last_pieces.get(m[1], m[1])} ]", "\n".join(lines))
    parameters = "".join(f", {type} %{own}" for type, own in arguments)
    yield f"define internal ptr @{name}(ptr %sim{parameters}) {'presplitcoroutine ' * cooperative}{{"
    yield from (
        (_BEGIN_COROUTINE, f"  br label %{labels[0]}", text, _END_COROUTINE) if cooperative else (text,)
    )
    yield "}"


def _starter(name: str, arguments: list[tuple[str, str]]) -> Iterator[str]:
    yield f"define ptr @{name}.start(ptr %sim, ptr %slots) {{"
    for k, (type, _) in enumerate(arguments):
        yield f"  %at{k} = getelementptr i64, ptr %slots, i64 {k}\n  %arg{k} = load {type}, ptr %at{k}"
    values = "".join(f", {type} %arg{k}" for k, (type, _) in enumerate(arguments))
    yield f"  %frame = call ptr @{name}(ptr %sim{values})\n  ret ptr %frame\n}}"

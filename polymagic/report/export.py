"""A CUDA file for a paper's artefact, with a `main` that checks it against the sequential source."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.codegen.c.printer import TYPES, literal
from polymagic.codegen.c.program import program_text
from polymagic.compiled.pipeline import Pipeline
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import contains, mentioned, walk
from polymagic.runtime.arguments.arrays import View
from polymagic.runtime.arguments.copies import copied
from polymagic.runtime.arguments.signature import Arguments
from polymagic.saving import write_whole
from polymagic.schedule.steps import text

# A line of `main`, and the part of the data file that it reads.
Part = tuple[str, bytes]


def write(
    path: str | os.PathLike[str],
    pipeline: Pipeline,
    arguments: Arguments | None,
    sequential: Callable[[Arguments], Any],
) -> None:
    """Write a function as a CUDA file, and with `arguments` also a `main` and its data.

    `sequential` runs the source on some arguments, and gives what it returns.
    """
    if (path := Path(path)).suffix != ".cu":
        raise ValueError(f"the file's name must end in .cu, as nvcc requires, and {path.name!r} does not")
    if contains(pipeline.function.body, ir.Foreign):
        raise ValueError(
            "a function that prints, exits, reads a clock or draws from NumPy's generators cannot be "
            "exported; export the function that holds its loops, and pass the numbers in"
        )
    flags = "" if arguments else "-c "
    head = [
        f"// {_quoted(pipeline.function.name)}, compiled by polymagic"
        f" with fast_math={pipeline.fast_math} and the schedule {_quoted(text(pipeline.steps))}.",
        f"// Build it with: nvcc -O3 -std=c++17 -arch=native {flags}{_quoted(path.name)}",
        "",
    ]
    code, main = program_text(_with_premises(pipeline.gpu().function), pipeline.fast_math), ""
    if arguments:
        main, data = _main(pipeline, arguments, sequential, path.with_suffix(".cu.data").name)
        write_whole(path.with_suffix(".cu.data"), data)
    write_whole(path, "\n".join([*head, code, main]).encode())


def _with_premises(function: ir.Function) -> ir.Function:
    """The function, refusing the sizes that it was not translated for, as no caller is there to."""
    own = (each for each in function.premises if mentioned(each) <= set(function.inputs))
    checks = (
        ir.Check(each, ValueError, "this code was made for sizes that slice or broadcast otherwise")
        for each in own
    )
    return replace(function, body=(*checks, *function.body))


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def _main(
    pipeline: Pipeline, arguments: Arguments, sequential: Callable[[Arguments], Any], data_name: str
) -> tuple[str, bytes]:
    function = pipeline.function
    for view in (view for view in arguments.arrays.values() if view.on_device):
        raise ValueError(f"`{view.name}` is on a GPU; export needs NumPy's arrays")
    # Copies that keep the overlaps, and that nothing will write to.
    with copied(arguments).dense() as given:
        parts, addresses = _inputs(given)
    returned = sequential(after := copied(arguments))
    results = {var: f"result{k}" for k, var in enumerate(function.results)}
    values = [
        addresses[each] if isinstance(each, ir.Array) else literal(given.scalars[each], each.type)
        for each in function.inputs
    ]
    parts += [(f"{TYPES[var.type.dtype]} {name};", b"") for var, name in results.items()]
    call = f"polymagic::run({', '.join(['memory', *values, *results.values()])})"
    parts += [("pm::Memory memory;", b""), (f"float milliseconds = {call};", b"")]
    for array, view in given.arrays.items():
        if array in given.written:
            strides = [stride // view.array.itemsize for stride in view.array.strides]
            wanted = after.arrays[array].array
            parts.append(_compare(array.name, addresses[array], view.array.shape, strides, wanted))
    parts += _returned(function.outcome, returned, results, "the result")

    inexact = pipeline.fast_math
    bits = min(
        (n.type.bits for n in walk(function.body) if isinstance(n, ir.Op) and n.type.is_float), default=64
    )
    tolerance = float(np.sqrt(np.finfo(f"f{bits // 8}").eps)) if inexact else 0.0
    content = b"".join(data for _, data in parts)
    stamp = hashlib.sha256(content).hexdigest()
    same = (
        f"within {tolerance:.1e} of the sequential source" if inexact else "the bits of the sequential source"
    )
    lines = [
        f'pm::Data data(argc > 1 ? argv[1] : {_quoted(data_name)}, "{stamp}", {tolerance!r});',
        *(line for line, _ in parts),
        f'printf("%s\\n", data.wrong ? "WRONG" : "{same}");',
        'printf("%g ms from the first launch to the end of the last\\n", milliseconds);',
        "return data.wrong != 0;",
    ]
    main = [
        "int main(int argc, char **argv) try {",
        *(f"  {line}" for line in lines),
        "} catch (const std::exception &error) {",
        '  fprintf(stderr, "%s\\n", error.what());',
        "  return 2;",
        "}",
        "",
    ]
    return "\n".join(main), stamp.encode() + content


def _inputs(given: Arguments) -> tuple[list[Part], dict[ir.Array, str]]:
    """Store the arguments for `main`, and return the parts of the data file and each array's address.

    Arrays whose stretches of memory meet are stored together, so that they meet in the same way.
    """
    groups: list[dict[ir.Array, View]] = []
    for array, view in sorted(given.arrays.items(), key=lambda item: item[1].first):
        if not groups or view.first >= max(other.last for other in groups[-1].values()):
            groups.append({})
        groups[-1][array] = view
    parts, addresses = [], {}
    for k, group in enumerate(groups):
        first, last = min(v.first for v in group.values()), max(v.last for v in group.values())
        first -= first % 16
        memory = np.zeros(last - first, np.uint8)
        for array, view in group.items():
            old, shift = view.array, view.address - first
            np.ndarray(old.shape, old.dtype, memory, shift, old.strides)[...] = old
            addresses[array] = f"({TYPES[array.type.dtype]} *)(input{k}.data() + {shift})"
        parts.append((f"std::vector<char> input{k} = data.read<char>({memory.size});", memory.tobytes()))
    return parts, addresses


def _compare(name: str, address: str, shape: Any, strides: Any, wanted: NDArray[Any]) -> Part:
    lists = (f"{{{', '.join(map(str, each))}}}" for each in (shape, strides))
    return f"data.compare({_quoted(name)}, {address}, {', '.join(lists)});", wanted.tobytes()


def _returned(outcome: ir.Outcome, value: Any, names: dict[ir.Var, str], title: str) -> Iterator[Part]:
    match outcome:
        case ir.NumberResult(parts):
            for var, part in zip(parts, (value.real, value.imag), strict=False):
                yield _compare(
                    title, f"&{names[var]}", (), (), np.array(var.type.convert(part), var.type.dtype)
                )
        case ir.ArrayResult(type, is_complex, address, shape, strides):
            steps = [*(names[var] for var in strides[: value.ndim]), *(["1"] if is_complex else [])]
            extents = [*(names[var] for var in shape[: value.ndim]), *(["2"] if is_complex else [])]
            pointer = f"({TYPES[type.dtype]} *){names[address]}"
            yield _compare(title, pointer, extents, steps, np.asarray(value))
        case ir.NamedResults(entries):
            for name, each in entries:
                yield from _returned(each, value[name], names, name) if name in value else ()
        case ir.SequenceResult(_, items):
            yield from _returned(items, value, names, title)
        case ir.MaybeResult(inner, _) if value is not None:
            yield from _returned(inner, value, names, title)
        case ir.EitherResult(_, first, second):
            assert isinstance(first, ir.NumberResult)
            has_kind = first.native != isinstance(value, np.generic) and len(
                first.parts
            ) == 1 + np.iscomplexobj(value)
            is_first = has_kind and np.asarray(value).real.dtype == first.parts[0].type.dtype
            yield from _returned(first if is_first else second, value, names, title)
        case tuple():
            for each, item in zip(outcome, value, strict=True):
                yield from _returned(each, item, names, title)

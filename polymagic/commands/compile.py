"""`polymagic compile`: a file's plan, or the text of its stages."""

from __future__ import annotations

import contextlib
import sys
from argparse import Namespace
from typing import Any

import numpy as np

import polymagic
from polymagic.options import definitions


def run(settings: Namespace) -> None:
    """Print the plan or the chosen stages of a file.

    Headers and modules are found beside the file, as a C compiler and Python find them.
    """
    source, folder = settings.file.read_text(encoding="utf-8", errors="replace"), settings.file.parent
    args, kwargs = _arguments(settings.args, "--args")
    sys.path.insert(0, str(folder.resolve()))
    with contextlib.chdir("." if settings.file.suffix == ".py" else folder):
        _show(source, settings, args, kwargs)


def _show(source: str, settings: Namespace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    program = polymagic.compile(
        source,
        lang=settings.lang,
        function=settings.function,
        target=settings.target,
        device=settings.device,
        fast_math=settings.fast_math,
        strict=settings.strict,
        schedule=settings.schedule,
        defines=definitions(settings.defines),
    )
    if settings.launch:
        program = program[_arguments(settings.launch, "--launch")[0]]
    if program.is_by_hand and not settings.show:
        raise ValueError(f"`{program.name}` is written by hand and has no plan: try --show ptx")
    if program.is_kernel and not settings.launch:
        raise ValueError(f'`{program.name}` is a kernel: give its grid and block, as in --launch "4, 256"')
    try:
        if not program.split(args, kwargs):
            program.inspect(args, kwargs)
    except TypeError as error:
        hint = 'Give the arguments as in a call, such as: --args "np.zeros((9, 9)), 3"'
        raise TypeError(f"{error}\n{hint}") from None
    for stage in settings.show or ():
        print(program.code(stage, *args, arch=settings.arch, **kwargs))
    if not settings.show:
        print(program.title, program.plan(*args, **kwargs), sep="\n")


def _arguments(text: str, option: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    try:
        args, kwargs = eval(f"call({text})", {"np": np, "call": lambda *args, **kwargs: (args, kwargs)})
    except Exception as error:
        raise ValueError(f"{option} must be the arguments of a Python call: {error}") from None
    return args, kwargs

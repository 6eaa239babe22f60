"""Front ends, which write loop IR and know nothing of isl: `common`, and one folder a language."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from polymagic.errors import SourceError, Span
from polymagic.frontends import c, cuda, llvm, mlir, python
from polymagic.frontends.entry import LARGEST_SOURCE, Cell
from polymagic.ir.collector import rare_collections

LANGUAGES = ("c", "cuda", "python", "llvm", "mlir")
# Openings that no line of C has.
_PYTHON = r"^[ \t]*(def \w+ ?\(|for [\w, ()]+ in |(import|from) \w|while [^;{]*:[ \t]*(#.*)?$)"
_MLIR = r'(^|\{)[ \t]*("(func|gpu)\.func"|((func|gpu)\.)?func +(\w+ +)?@)'


@rare_collections()
def read(
    source: str, lang: str | None, defines: Mapping[str, object], variables: dict[str, Any] | None = None
) -> Cell:
    """Parse a cell, in the language that it looks like if none is given.

    A Python cell has the `variables` as its globals, and sees the `defines` in front of them.
    """
    if not isinstance(source, str):
        raise TypeError(f"source must be text, not {type(source).__name__}")
    if len(source) > LARGEST_SOURCE:
        raise SourceError("the source is past the limit of 1 MB", Span(1))
    if lang is not None and lang not in LANGUAGES:
        raise ValueError(f"the language must be one of {', '.join(LANGUAGES)}, not {lang!r}")
    text = re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff"))
    if (lang := lang or language(text)) == "llvm":
        return replace(llvm.read(text), lang=lang)
    if lang == "mlir":
        return replace(mlir.read(text), lang=lang)
    if lang == "c":
        return replace(c.read(text, defines), lang=lang)
    if lang == "cuda" and language(text) != "python":  # Numba's kernels are Python
        return replace(cuda.read(text, defines), lang=lang)
    return python.read(text, defines, {} if variables is None else variables)


def language(text: str) -> str:
    """Guess the language of some source."""
    if re.search(r"^[ \t]*define [^;\n]*@", text, re.MULTILINE):
        return "llvm"
    code = c.without_comments(text)
    if re.search(_PYTHON, code, re.MULTILINE):
        return "python"
    if re.search(_MLIR, code, re.MULTILINE):
        return "mlir"
    if re.search(r"\b__global__\b", code):
        return "cuda"
    try:  # statements on slices, for one
        return "python" if ast.parse(text.strip()).body else "c"
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return "c"

"""The Jupyter kernel: ipykernel with the extension loaded, and cells in other languages."""

from __future__ import annotations

import ast
import re
import tokenize
import warnings
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from ipykernel.zmqshell import ZMQInteractiveShell
from traitlets import Type

from polymagic.version import __version__

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|//[^\n]*", re.DOTALL)
# The head of a function, a declaration or a loop, even with a slip in it.
# Each repeat is bounded, since every cell is searched.
_FOREIGN = re.compile(
    r"""^[ \t]*(
        define\ [^;\n]{0,500}@
      | (module\b[^{\n]{0,200}\{\s{0,99})? (func\.func\ |func\ +@|"func\.func")
      | (extern\ "C"\ )?__global__\s | gpu\.(func|module)\ @
      | for\s{0,9}\(([^;:\n]{0,500}; | \s{0,9}(\w{1,99}\ {1,9}){0,3}\w{1,99}\ {0,9}=)
      | for\ [^;:\n]{0,200};[^;:\n]{0,200}; | (if|switch)\s{0,9}\([^:\n]{0,500}\)\s{0,99}\{
      | while\s{0,9}\([^:]{0,500}?[;{] | do\b\s{0,99}[^\n]{0,500}?[;{]
      | (void|char|short|int|long|float|double|unsigned|static|const|struct|typedef|\w{1,20}_t)\ [\ *]{0,9}\w
      | (\w{1,99}+[\s*]{1,99}+){1,9}\w{1,99}+\s{0,9}\([^{};]{0,2000}\)\s{0,99}\{
    )""",
    re.MULTILINE | re.VERBOSE,
)


def _looks_foreign(cell: str) -> bool:
    """Whether a cell's text looks like a language other than Python.

    Triple quotes mark Python that holds C in a string, and whose mistakes are Python's to report.
    """
    if '"""' in cell or "'''" in cell or not _FOREIGN.search(_COMMENT.sub(" ", cell)):
        return False
    from polymagic.frontends import language

    return language(cell) != "python"


class Shell(ZMQInteractiveShell):  # type: ignore[misc]
    def is_foreign(self, cell: str) -> bool:
        """Whether a cell is plainly C, CUDA C, LLVM IR or MLIR. Whatever IPython can parse is not."""
        if not _looks_foreign(cell):
            return False
        try:
            with warnings.catch_warnings(action="ignore"):
                # A line of C may end in `?`, for which IPython would make a request for help of it all.
                ast.parse(super().transform_cell(re.sub(r"(?m)\?[ \t]*$", "", cell)))
        except (SyntaxError, ValueError, RuntimeError, MemoryError, tokenize.TokenError):
            return True
        return False

    def transform_cell(self, raw_cell: str) -> str:
        if self.is_foreign(raw_cell):
            return f"get_ipython().run_cell_magic('polyacc', '', {raw_cell!r})\n"
        return str(super().transform_cell(raw_cell))


class Kernel(IPythonKernel):  # type: ignore[misc]
    implementation = "polymagic"
    implementation_version = __version__
    shell_class = Type(Shell)
    shell: Any

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.shell.extension_manager.load_extension("polymagic")

    def do_is_complete(self, code: str) -> Any:
        """Tell a console whether Enter should run the cell."""
        if not self.shell.is_foreign(code):
            return super().do_is_complete(code)
        depth = code.count("{") - code.count("}")
        if depth <= 0 and code.rstrip().endswith(("}", ";")):
            return {"status": "complete"}
        return {"status": "incomplete", "indent": "  " * max(depth, 1)}

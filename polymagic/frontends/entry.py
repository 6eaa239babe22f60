"""What a front end hands over, whatever its language, and the limits that all of them keep."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.frontends.records import Form
from polymagic.ir import nodes as ir
from polymagic.ir.types import Type

LARGEST_SOURCE = 1 << 20
DEEPEST_LOOPS = 24
MOST_STATEMENTS = 2000
BARE = "loops"


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or (hasattr(value, "__dlpack__") and not isinstance(value, type))


def is_data(value: object) -> bool:
    return isinstance(value, int | float | complex | np.generic | tuple | list) or is_array(value)


def code_of(value: object) -> CodeType | None:
    """The code of a Python function, which IPython's autoreload may replace in place, or else None."""
    return value.__code__ if isinstance(value, FunctionType) else None


@dataclass(frozen=True, eq=False)
class Same:
    """Wraps any object as a key to specialise on.

    Equal only for the same text, or for the very same object while it has the same `code`.
    """

    value: Any
    code: CodeType | None

    def _key(self) -> object:
        return self.value if isinstance(self.value, str) else (id(self.value), id(self.code))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


@dataclass(frozen=True)
class Kind:
    """What code is specialised on: a number (of rank 0), an array, a tuple of `items`, or a `fixed` object.

    A `native` number is Python's own. `single` has the dimensions of length 1, and `adjacent` those
    along which the elements are next to each other. An array of no dimensions `is_cell`.
    The `items` of a list or a record have its `form`.
    A `sample` is an array's shape or an integer's or a flag's value in one call, for the premises.
    """

    name: str
    type: Type | None = None
    rank: int = 0
    is_complex: bool = False
    native: bool = False
    layout: ir.Layout = "dense"
    single: tuple[int, ...] = ()
    adjacent: tuple[int, ...] = ()
    items: tuple[Kind, ...] = ()
    fixed: Same | None = None
    is_cell: bool = False
    form: Form | None = None
    sample: tuple[int, ...] = ()


Kinds = tuple[Kind, ...]


@dataclass(frozen=True)
class Watch:
    """A quick way to read again something that a call took from outside its arguments, such as a global.

    `name` is that of the input that it gave, or is empty, and `value` is what it was for that call."""

    name: str
    value: Any
    read: Callable[[], Any]


class Transparent:
    """A callable that does just what its `__wrapped__` does, if it has one, so a kernel may inline that."""

    __wrapped__: Any


@dataclass(frozen=True)
class Inputs:
    """The values of one call by name, and the translation for values of their kinds.

    Those named in `strict` must be data that we can use. Without `strided`, arrays are seen in C order.
    If it has `watches`, the values follow from the arguments, in the order of the parameters, and from those.
    """

    values: Mapping[str, Any]
    translate: Callable[[Kinds], ir.Function]
    strict: Set[str]
    strided: bool = False
    watches: Sequence[Watch] | None = None


@dataclass(frozen=True, eq=False)
class Entry:
    """Something in a cell that can be called.

    One that declares its types has `declared`. Any other must `gather` its inputs from the arguments
    and the notebook's variables, and can only `check` its syntax before that. Python can run in the
    interpreter where it cannot be compiled: it has its `function`, or the `definition` of its bare loops.
    One that `is_kernel` was written by hand for a GPU, and translates to an open kernel (see `ir.kernels`).
    """

    name: str
    parameters: tuple[str, ...]
    declared: Callable[[], ir.Function] | None = None
    gather: Callable[[Sequence[Any], Mapping[str, Any], Mapping[str, Any]], Inputs] | None = None
    check: Callable[[], None] = lambda: None
    helper: bool = False
    function: Callable[..., Any] | None = None
    definition: Any = None
    is_kernel: bool = False


@dataclass(frozen=True, eq=False)
class Cell:
    """A parsed source text, with an entry for each thing in it that can be called.

    `statics` has the memory of global variables, and grows as entries that use them are translated.

    `function` is the Python function that was given in place of a text, if one was.
    """

    text: str
    entries: Mapping[str, Entry]
    statics: dict[ir.Array, NDArray[Any]] = field(default_factory=dict)
    lang: str = "python"
    function: Callable[..., Any] | None = None


def by_name(
    title: str, names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    if len(args) > len(names):
        raise TypeError(f"{title} takes {len(names)} arguments, but {len(args)} were given")
    given = dict(zip(names, args, strict=False))
    for name in kwargs:
        if name in given or name not in names:
            raise TypeError(
                f"{title} {'got two values for' if name in given else 'has no parameter'} `{name}`"
            )
    return given | dict(kwargs)

"""The small subset of C that the generator builds, the printer prints and the oracle runs."""

from dataclasses import dataclass

# An expression is one of the nodes below, a variable's name (`str`), or a literal: `int`, `float` for a
# double, `numpy.float32` for a float. Names are unique within a function. A body is a tuple of statements.


@dataclass(frozen=True)
class Binary:
    op: str
    left: object
    right: object


@dataclass(frozen=True)
class Select:
    condition: object
    then: object
    otherwise: object


@dataclass(frozen=True)
class Cast:
    type: str
    value: object


@dataclass(frozen=True)
class Call:
    function: str
    value: object


@dataclass(frozen=True)
class Element:
    array: str
    subscripts: tuple


@dataclass(frozen=True)
class Declare:
    type: str
    name: str
    value: object


@dataclass(frozen=True)
class DeclareArray:
    """A local array or a parameter. A `pointer` has one extent, which the C source does not show."""

    type: str
    name: str
    extents: tuple
    pointer: bool = False


@dataclass(frozen=True)
class Assign:
    target: object
    op: str
    value: object


@dataclass(frozen=True)
class For:
    """The counter goes up by `step`: a number, or an expression that need not be affine."""

    counter: str
    declares: bool
    start: object
    condition: object
    step: object
    body: tuple


@dataclass(frozen=True)
class While:
    """A `do` loop is tested after its body."""

    condition: object
    body: tuple
    do: bool = False


@dataclass(frozen=True)
class Switch:
    """`cases` pairs a label, or None for `default`, with a body that falls through unless it jumps."""

    value: object
    cases: tuple


@dataclass(frozen=True)
class Point:
    """Declares a pointer to an element. It is then subscripted like an array."""

    type: str
    name: str
    element: Element


@dataclass(frozen=True)
class Advance:
    pointer: str
    step: int


@dataclass(frozen=True)
class Return:
    """Leaves early, with the function's `result` as it is then."""


@dataclass(frozen=True)
class If:
    condition: object
    then: tuple
    otherwise: tuple = ()


@dataclass(frozen=True)
class Jump:
    keyword: str


@dataclass(frozen=True)
class Function:
    """Takes the `int`s in `SIZES`, then `double alpha`, then `arrays`. Returns a double, or nothing."""

    arrays: tuple
    body: tuple
    result: object | None


SIZES = ("n", "m", "p")

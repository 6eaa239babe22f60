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
    counter: str
    declares: bool
    start: object
    condition: object
    step: int
    body: tuple


@dataclass(frozen=True)
class While:
    condition: object
    body: tuple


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

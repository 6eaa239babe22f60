"""Random arrays and subscripts, in bounds by construction for all sizes from 0."""

from dataclasses import dataclass

from .tree import Binary, DeclareArray, Element

SPILL = 2  # spare elements at the end of a flat array, for subscripts that leave their row


def plus(expression, constant):
    if isinstance(expression, int):
        return expression + constant
    return Binary("+" if constant > 0 else "-", expression, abs(constant)) if constant else expression


@dataclass(frozen=True)
class Counter:
    """Inside its loop, `low <= name < size - slack`."""

    name: str
    size: str
    low: int = 0
    slack: int = 0


@dataclass(frozen=True)
class Dimension:
    """`scale * size + pad` elements, or just `pad` if there is no size."""

    size: str | None
    pad: int = 0
    scale: int = 1

    @property
    def extent(self):
        if self.size is None:
            return self.pad
        return plus(self.size if self.scale == 1 else Binary("*", self.scale, self.size), self.pad)


@dataclass(frozen=True)
class Array:
    type: str
    name: str
    dimensions: tuple
    flat: bool = False

    @property
    def declaration(self):
        extents = tuple(dimension.extent for dimension in self.dimensions)
        if self.flat:
            count = extents[0] if len(extents) == 1 else Binary("*", *extents)
            return DeclareArray(self.type, self.name, (plus(count, SPILL),), pointer=True)
        return DeclareArray(self.type, self.name, extents)

    def at(self, subscripts, spill=0):
        if self.flat and len(subscripts) == 2:
            row, column = subscripts
            subscripts = [plus(Binary("+", Binary("*", row, self.dimensions[1].extent), column), spill)]
        return Element(self.name, tuple(subscripts))

    def reachable(self, counters):
        sizes = {counter.size for counter in counters}
        return all(dimension.pad or dimension.size in sizes for dimension in self.dimensions)


class Arrays:
    """A function's array parameters, made as its statements come to need them."""

    def __init__(self, rng, types):
        self.rng = rng
        self.types = types
        self.data = []
        self.tables = {}  # by size: that many ints, each below that size; never written

    def spanning(self, counters, avoid=()):
        """An array with a dimension for each counter: usually an old one, so that statements interact."""
        sizes = [counter.size for counter in counters]
        old = [a for a in self.data if [d.size for d in a.dimensions] == sizes and a not in avoid]
        if old and self.rng.random() < 0.85:
            return self.rng.choice(old)
        dimensions = tuple(
            Dimension(size, self.rng.choice([0, 0, 1, 3]), self.rng.choice([1] * 7 + [2])) for size in sizes
        )
        return self.add(dimensions, flat=self.rng.random() < 0.25)

    def add(self, dimensions, flat=False):
        self.data.append(Array(self.rng.choice(self.types), f"A{len(self.data)}", dimensions, flat))
        return self.data[-1]

    def table(self, size):
        return self.tables.setdefault(size, Array("int", f"index_{size}", (Dimension(size),)))

    def shifted(self, array, counters):
        """An element for each iteration of `counters`, no two the same."""
        return array.at([self._shift(*pair) for pair in zip(array.dimensions, counters, strict=True)])

    def anywhere(self, array, counters):
        """Any element of an array that is reachable from `counters`."""
        subscripts = []
        for dimension in array.dimensions:
            fitting = [counter for counter in counters if counter.size == dimension.size]
            subscripts.append(self._subscript(dimension, fitting, counters))
        return array.at(subscripts, spill=SPILL if self.rng.random() < 0.08 else 0)

    def _shift(self, dimension, counter):
        shift = self.rng.choice([0, self.rng.randint(-counter.low, counter.slack + dimension.pad)])
        return plus(counter.name, shift)

    def _subscript(self, dimension, fitting, counters):
        rng = self.rng
        if not fitting:
            if counters and dimension.pad > 1 and rng.random() < 0.5:
                return Binary("%", rng.choice(counters).name, dimension.pad)
            return rng.randrange(dimension.pad)
        counter = rng.choice(fitting)
        if dimension.scale == 2 and rng.random() < 0.7:
            doubled = plus(Binary("*", 2, counter.name), rng.randint(0, 1))
            return rng.choice([doubled, Binary("+", counter.name, rng.choice(fitting).name)])
        match rng.choices(["shifted", "reversed", "halved", "first", "indirect"], [40, 3, 2, 2, 1])[0]:
            case "reversed":
                return Binary("-", plus(counter.size, -1), counter.name)
            case "halved":
                return Binary("/", counter.name, 2)
            case "first":
                return 0
            case "indirect":
                return self.table(counter.size).at([counter.name])
        return self._shift(dimension, counter)

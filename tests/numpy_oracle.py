"""CPython with NumPy as the oracle for functions of arrays."""

import warnings
from dataclasses import dataclass

import numpy as np

import polymagic
from tests.oracle import on_every_thread


@dataclass
class Outcome:
    """What a call did: it gave `results` or raised an `error`, and left its `arguments` in some state."""

    arguments: tuple
    results: tuple = ()
    error: Exception | None = None

    @staticmethod
    def of(function, arguments):
        with warnings.catch_warnings(action="ignore"), on_every_thread():
            try:
                return Outcome(arguments, function(*arguments))
            except (ValueError, IndexError, TypeError, ArithmeticError) as error:
                return Outcome(arguments, error=error)

    def owners(self, value):
        """Which arguments something is a view of."""
        return [isinstance(value, np.ndarray) and np.shares_memory(value, each) for each in self.arguments]


def by_numpy(source):
    exec(source, variables := {"np": np})
    return variables["f"]


def compiled(source, target="serial"):
    """The function `f`, none of which may run in Python. Its first line is line 2."""
    return polymagic.compile(f"import numpy as np\n{source}", function="f", strict=True).using(
        target=target, threads=3
    )


def difference(got, want, is_close=False, signed_zeros=True):
    """Say how two results differ in type, dtype, shape or bits, if they do. A NaN's payload is not promised."""
    if isinstance(want, tuple):
        if not isinstance(got, tuple) or len(got) != len(want):
            return f"{got!r} for a tuple of {len(want)}"
        return next(
            filter(None, (difference(x, y, is_close, signed_zeros) for x, y in zip(got, want, strict=True))),
            None,
        )
    if type(got) is not type(want):
        return f"{type(got).__name__} for {type(want).__name__}"
    got, want = np.asarray(got), np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{got.shape} for {want.dtype}{want.shape}"
    if want.dtype.kind not in "fc":
        same = got == want
    elif is_close:
        tolerance = 64 * np.finfo(want.dtype).eps
        scale = np.max(np.abs(want), initial=1, where=np.isfinite(want))
        same = np.isclose(got, want, tolerance, tolerance * scale, equal_nan=True)
    elif not signed_zeros:
        same = (got == want) | (got != got) & (want != want)
    else:
        parts = (got.real, want.real), (got.imag, want.imag)
        same = np.all(
            [(x == y) & (np.signbit(x) == np.signbit(y)) | (x != x) & (y != y) for x, y in parts], 0
        )
    if same.all():
        return None
    first = tuple(np.argwhere(~same)[0].tolist())
    return f"{got[first]!r} for {want[first]!r} at {first}, and {np.count_nonzero(~same) - 1} more"


def differences(got, want, names, close=(), signed_zeros=True):
    """Compare two outcomes whose results have some names. Those that are `close` may differ in rounding."""
    if got.error or want.error:
        return [] if type(got.error) is type(want.error) else [f"{got.error!r} for {want.error!r}"]
    found = []
    for name, ours, theirs in zip(names, got.results, want.results, strict=True):
        if wrong := difference(ours, theirs, name in close, signed_zeros):
            found.append(f"{name}: {wrong}")
        elif got.owners(ours) != want.owners(theirs):
            found.append(f"{name}: {'a view' if any(got.owners(ours)) else 'a copy'}, unlike NumPy's")
    pairs = enumerate(zip(got.arguments, want.arguments, strict=True))
    return found + [
        f"argument {k}: {wrong}" for k, pair in pairs if (wrong := difference(*pair, False, signed_zeros))
    ]

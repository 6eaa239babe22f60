"""Four `float` kernels beside what the card can do: cuBLAS's matrix product, and a copy's bandwidth."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import numpy as np

from ..report import Table
from ..suite import Argument, Array, Size
from .card import Card, Resident, event_seconds, in_turns, require_close
from .record import Record

# The large arrays of the streaming kernels have 1 GiB each, which no cache holds.
MATMUL_SIDE: dict[Size, int] = {"small": 64, "large": 4096}
STREAM_SIDE: dict[Size, int] = {"small": 48, "large": 16384}
# A product in `float` has an error near 1e-6 at the large size, and one in TF32 near 3e-4.
_PRODUCT_TOLERANCE = 2e-5

_MATMUL = """
void matmul(int n, float A[n][n], float B[n][n], float C[n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {
      float sum = 0;
      for (int k = 0; k < n; k++)
        sum += A[i][k] * B[k][j];
      C[i][j] = sum;
    }
}"""
_SAXPY = """
void saxpy(int n, float a, float x[n], float y[n]) {
  for (int i = 0; i < n; i++)
    y[i] += a * x[i];
}"""
_TRANSPOSE = """
void transpose(int n, int m, float A[n][m], float B[m][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++)
      B[j][i] = A[i][j];
}"""
_STENCIL = """
void stencil(int n, int m, float A[n][m], float B[n][m]) {
  for (int i = 1; i < n - 1; i++)
    for (int j = 1; j < m - 1; j++)
      B[i][j] = 0.2f * (A[i - 1][j] + A[i][j - 1] + A[i][j] + A[i][j + 1] + A[i + 1][j]);
}"""


# For each contender, the operations or bytes of a run, and the seconds of each run.
Work = dict[str, tuple[float, list[float]]]


@dataclass(frozen=True)
class Stream:
    """`arguments` makes the kernel's from two square arrays, of which the last one is its output. It must
    read or write a whole array `passes` times."""

    name: str
    source: str
    passes: int
    arguments: Callable[[Array, Array], list[Argument]]


STREAMS = (
    Stream("saxpy", _SAXPY, 3, lambda x, y: [x.size, np.float32(1.25), x.ravel(), y.ravel()]),
    Stream("transpose", _TRANSPOSE, 2, lambda A, B: [*A.shape, A, B]),
    Stream("stencil", _STENCIL, 2, lambda A, B: [*A.shape, A, B]),
)


def forbid_tf32() -> None:
    """To be called before CuPy first multiplies. The check of cuBLAS's result confirms that it worked."""
    os.environ.update(CUPY_TF32="0", NVIDIA_TF32_OVERRIDE="0")


def _squares(count: int, side: int) -> list[Array]:
    rng = np.random.default_rng(side)
    return [rng.random((side, side), np.float32) - np.float32(0.5) for _ in range(count)]


def matmul(card: Card, size: Size, rounds: int, deadline: float) -> Work:
    side = MATMUL_SIDE[size]
    A, B, C = _squares(3, side)
    expected, data = A.astype(np.float64) @ B.astype(np.float64), Resident(card, [side, A, B, C])
    ours = card.compile(_MATMUL, fast_math=True)
    plain = ours.using(schedule="plain")

    def cublas() -> float:
        _, left, right, product = data.reset()
        return event_seconds(lambda: card.cupy.matmul(left, right, out=product))

    contenders: dict[str, Callable[[], float]] = {
        "ours": lambda: card.call(ours, *data.reset())[1],
        "plain": lambda: card.call(plain, *data.reset())[1],
    }
    if card.cupy:
        contenders["cuBLAS"] = cublas
    for name, contender in contenders.items():
        contender()
        require_close(f"the product ({name})", data.fetch()[-1], expected, _PRODUCT_TOLERANCE)
    samples = in_turns(list(contenders.values()), rounds, deadline)
    return {name: (2 * side**3, seconds) for name, seconds in zip(contenders, samples, strict=True)}


def bandwidth(stream: Stream, card: Card, size: Size, rounds: int, deadline: float) -> Work:
    """Bytes read plus bytes written, for the kernel and for a copy of one of its arrays to the other."""
    first, second = _squares(2, STREAM_SIDE[size])
    arguments = stream.arguments(first, second)
    data, ours = Resident(card, arguments), card.compile(stream.source)
    plain = ours.using(schedule="plain")
    ours.using(target="cpu")(*arguments)
    for name, program in (("our", ours), ("the plain", plain)):
        card.call(program, *data.reset())
        if not np.array_equal(card.download(data.arguments[-1]), arguments[-1]):
            raise AssertionError(f"wrong result: {name} mapping differs from cpu")
    contenders = [
        lambda: card.call(ours, *data.reset())[1],
        lambda: card.call(plain, *data.reset())[1],
        lambda: card.copy_seconds(data.reset()[-1], data.arguments[-2]),
    ]
    passes = {"ours": stream.passes, "plain": stream.passes, "copy": 2}
    samples = zip(passes.items(), in_turns(contenders, rounds, deadline), strict=True)
    return {name: (count * first.nbytes, seconds) for (name, count), seconds in samples}


def table(card: Card, record: Record, size: Size, rounds: int, deadline: float) -> dict[str, float | None]:
    """The share of its ceiling that each of these kernels reaches."""
    print(
        f"\nIn float: matmul at {MATMUL_SIDE[size]} with fast_math, beside cuBLAS without TF32; "
        f"the others on {STREAM_SIDE[size]} squared elements,\n"
        "beside a device-to-device copy. Bandwidth counts the fewest bytes that must be read and written."
    )
    rows = Table(["kernel", "unit", "ours", "plain", "ceiling", "share"])
    jobs: list[tuple[str, str, Callable[..., Work]]] = [("matmul", "GFLOP/s", matmul)]
    jobs += [(stream.name, "GB/s", functools.partial(bandwidth, stream)) for stream in STREAMS]
    shares: dict[str, float | None] = dict.fromkeys(name for name, _, _ in jobs)
    for name, unit, job in jobs:
        if not (work := record.attempt("ours", name, functools.partial(job, card, size, rounds, deadline))):
            rows.row([name, "FAILED"])
            continue
        for contender, (_, seconds) in work.items():
            record.add(contender, name, seconds)
        rates = [amount / median(seconds) for amount, seconds in work.values()]
        cells = [f"{rate / 1e9:.1f}" for rate in rates]
        if len(rates) == 3:
            shares[name] = rates[0] / rates[2]
            cells.append(f"{shares[name]:.1%}")
        rows.row([name, unit, *cells])
    return shares

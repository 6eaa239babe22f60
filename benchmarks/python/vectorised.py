"""The kernels as a NumPy user would write them, where there is a natural way. Sums may be reordered."""

import numpy as np

from ..suite import Array

_ROWS = 256  # at a time, where the whole of a broadcast would outgrow the caches


def matmul(A: Array, B: Array, C: Array) -> None:
    np.matmul(A, B, out=C)


def heat(steps: int, u: Array, v: Array) -> None:
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u, v = v, u


def nbody(position: Array, mass: Array, acceleration: Array) -> None:
    for i, own in enumerate(position):
        offsets = position - own
        squared = np.einsum("jk,jk->j", offsets, offsets) + 1e-3
        acceleration[i] = mass / (squared * np.sqrt(squared)) @ offsets


def spmv(starts: Array, columns: Array, values: Array, x: Array, y: Array) -> None:
    """No row may be empty."""
    np.add.reduceat(values * x[columns], starts[:-1], out=y)


def distances(X: Array, D: Array) -> None:
    for i, own in enumerate(X):
        offsets = X - own
        D[i] = np.sqrt(np.einsum("jk,jk->j", offsets, offsets))


def lu(A: Array) -> None:
    for k in range(len(A)):
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])


def convolution(image: Array, weights: Array, out: Array) -> None:
    height, width = out.shape
    out[:] = 0
    for (p, q), weight in np.ndenumerate(weights):
        out += image[p : p + height, q : q + width] * weight


def kmeans(points: Array, centres: Array, labels: Array) -> None:
    for first in range(0, len(points), _ROWS):
        offsets = points[first : first + _ROWS, None] - centres
        labels[first : first + _ROWS] = np.einsum("ick,ick->ic", offsets, offsets).argmin(axis=1)


def histogram(low: float, high: float, x: Array, counts: Array) -> None:
    counts += np.histogram(x, len(counts), (low, high))[0]

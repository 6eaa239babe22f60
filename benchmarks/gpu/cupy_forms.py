"""The kernels as a user of CuPy would write them, where that is natural. `xp` is CuPy or NumPy.

Each takes the C function's parameters, and returns new values for some of its arrays, by name.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

Results = dict[str, Any]
Form = Callable[..., Results]


def two_mm(
    xp: Any, n: int, p: int, q: int, m: int, alpha: float, beta: float, A: Any, B: Any, C: Any, D: Any, T: Any
) -> Results:
    T = alpha * (A @ B)
    return {"T": T, "D": T @ C + beta * D}


def three_mm(
    xp: Any, n: int, p: int, q: int, r: int, m: int, A: Any, B: Any, C: Any, D: Any, AB: Any, CD: Any, G: Any
) -> Results:
    AB, CD = A @ B, C @ D
    return {"AB": AB, "CD": CD, "G": AB @ CD}


def atax(xp: Any, n: int, m: int, A: Any, x: Any, y: Any, t: Any) -> Results:
    t = A @ x
    return {"t": t, "y": t @ A}


def bicg(xp: Any, n: int, m: int, A: Any, p: Any, r: Any, q: Any, s: Any) -> Results:
    return {"q": A @ p, "s": r @ A}


def cholesky(xp: Any, n: int, A: Any) -> Results:
    return {"A": xp.linalg.cholesky(A) + xp.triu(A, k=1)}


def correlation(xp: Any, n: int, m: int, X: Any, R: Any, mean: Any, sd: Any) -> Results:
    mean, sd = X.mean(axis=0), X.std(axis=0)
    X = (X - mean) / sd
    return {"X": X, "R": X.T @ X / n, "mean": mean, "sd": sd}


def covariance(xp: Any, n: int, m: int, X: Any, C: Any, mean: Any) -> Results:
    mean = X.mean(axis=0)
    X = X - mean
    return {"X": X, "C": X.T @ X / (n - 1), "mean": mean}


def doitgen(xp: Any, n: int, m: int, p: int, A: Any, C: Any) -> Results:
    return {"A": (A.reshape(n * m, p) @ C).reshape(n, m, p)}


def fdtd_2d(xp: Any, steps: int, n: int, m: int, c: float, Ex: Any, Ey: Any, Hz: Any, source: Any) -> Results:
    for t in range(steps):
        Ex[:, 1:] += c * (Hz[:, 1:] - Hz[:, :-1])
        Ey[1:] -= c * (Hz[1:] - Hz[:-1])
        Ey[0] = source[t]
        Hz[:-1, :-1] += c * ((Ex[:-1, 1:] - Ex[:-1, :-1]) - (Ey[1:, :-1] - Ey[:-1, :-1]))
    return {"Ex": Ex, "Ey": Ey, "Hz": Hz}


def floyd_warshall(xp: Any, n: int, D: Any) -> Results:
    for k in range(n):
        xp.minimum(D, D[:, k, None] + D[k], out=D)
    return {"D": D}


def gemm(xp: Any, n: int, m: int, p: int, alpha: float, beta: float, A: Any, B: Any, C: Any) -> Results:
    return {"C": alpha * (A @ B) + beta * C}


def gemver(
    xp: Any, n: int, m: int, alpha: float, beta: float, A: Any,
    u1: Any, v1: Any, u2: Any, v2: Any, y: Any, z: Any, x: Any, w: Any,
) -> Results:  # fmt: skip
    A += u1[:, None] * v1 + u2[:, None] * v2
    x = beta * (y @ A) + z
    return {"A": A, "x": x, "w": alpha * (A @ x)}


def gesummv(xp: Any, n: int, m: int, alpha: float, beta: float, A: Any, B: Any, x: Any, y: Any) -> Results:
    return {"y": alpha * (A @ x) + beta * (B @ x)}


def heat_3d(xp: Any, steps: int, n: int, m: int, p: int, r: float, U: Any, V: Any) -> Results:
    i = slice(1, -1)
    for old, new in [(U, V), (V, U)] * steps:
        around = (
            old[:-2, i, i] + old[2:, i, i] + old[i, :-2, i] + old[i, 2:, i] + old[i, i, :-2] + old[i, i, 2:]
        )
        new[i, i, i] = old[i, i, i] + r * (around - 6 * old[i, i, i])
    return {"U": U, "V": V}


def jacobi_1d(xp: Any, steps: int, n: int, a: Any, b: Any) -> Results:
    for old, new in [(a, b), (b, a)] * steps:
        new[1:-1] = (old[:-2] + old[1:-1] + old[2:]) / 3
    return {"a": a, "b": b}


def jacobi_2d(xp: Any, steps: int, n: int, m: int, A: Any, B: Any) -> Results:
    i = slice(1, -1)
    for old, new in [(A, B), (B, A)] * steps:
        new[i, i] = 0.2 * (old[:-2, i] + old[i, :-2] + old[i, i] + old[i, 2:] + old[2:, i])
    return {"A": A, "B": B}


def mvt(xp: Any, n: int, m: int, A: Any, u: Any, v: Any, x: Any, y: Any) -> Results:
    return {"x": x + A @ u, "y": y + v @ A}


def symm(xp: Any, n: int, m: int, alpha: float, beta: float, A: Any, B: Any, C: Any) -> Results:
    return {"C": alpha * ((xp.tril(A) + xp.tril(A, k=-1).T) @ B) + beta * C}


def syr2k(xp: Any, n: int, m: int, alpha: float, beta: float, A: Any, B: Any, C: Any) -> Results:
    half = A @ B.T
    return {"C": xp.tril(alpha * (half + half.T) + beta * C) + xp.triu(C, k=1)}


def syrk(xp: Any, n: int, m: int, alpha: float, beta: float, A: Any, C: Any) -> Results:
    return {"C": xp.tril(alpha * (A @ A.T) + beta * C) + xp.triu(C, k=1)}


def trmm(xp: Any, n: int, m: int, alpha: float, L: Any, B: Any) -> Results:
    return {"B": alpha * (B + xp.tril(L, k=-1).T @ B)}


# By the name of the C function.
FORMS: dict[str, Form] = {
    form.__name__: form
    for form in (
        two_mm, three_mm, atax, bicg, cholesky, correlation, covariance, doitgen, fdtd_2d, floyd_warshall,
        gemm, gemver, gesummv, heat_3d, jacobi_1d, jacobi_2d, mvt, symm, syr2k, syrk, trmm,
    )
}  # fmt: skip


def by_name(form: Form, arguments: Sequence[Any]) -> Results:
    return dict(zip(list(inspect.signature(form).parameters)[1:], arguments, strict=True))

"""NumPy's functions give NumPy's types, shapes, views, values and errors."""

import ast
import math

import numpy as np
import pytest

import polymagic
from polymagic.frontends.python import columns, dots
from tests.numpy_oracle import Outcome, by_numpy, compiled, difference, differences
from tests.oracle import TARGETS, is_parallel, on_every_thread


def values(n=7, m=5):
    """What the expressions below may name."""
    rng = np.random.default_rng(n)
    special = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-310, 3.0, np.inf, -np.inf, np.nan]
    return {
        "A": rng.uniform(-2, 2, (n, m)),
        "B": rng.uniform(-2, 2, (m, n)).astype("f4").T,
        "C": rng.uniform(-2, 2, (3, n, m)),
        "I": rng.integers(-9, 9, (n, m)).astype("i2"),
        "N": np.where(rng.random((n, m)) < 0.2, np.nan, rng.integers(-2, 3, (n, m))),
        "P": rng.uniform(-2, 2, (n, 3)),
        "x": rng.uniform(-2, 2, 2 * n)[::-2],
        "y": rng.uniform(-2, 2, m).astype("f4"),
        "z": rng.uniform(-2, 2, n) + 1j * rng.uniform(-2, 2, n),
        "k": rng.integers(0, max(m, 1), n),
        "u": rng.integers(0, 256, n).astype("u1"),
        "s": np.sort(rng.integers(-4, 4, m) / 2),
        "e": np.array(special),
        "n": n,
        "m": m,
        "h": 0.3,
    }


def function_of(lines):
    """The source of a function that runs statements and returns expressions, and its parameters."""
    nodes = [ast.parse(line).body[0] for line in lines]
    used = {n.id for node in nodes for n in ast.walk(node) if isinstance(n, ast.Name)}
    parameters = [name for name in values() if name in used]
    results = [line for line, node in zip(lines, nodes, strict=True) if isinstance(node, ast.Expr)]
    body = [f"r{results.index(line)} = {line}" if line in results else line for line in lines]
    body.append(f"return ({''.join(f'r{k}, ' for k in range(len(results)))})")
    return (
        f"def f({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in body),
        parameters,
        results,
    )


def items_of(text):
    return [item.strip() for line in text.strip().splitlines() for item in line.split(";")]


def assert_like_numpy(text, sizes=((7, 5), (4, 6)), targets=("serial",)):
    """An item that starts with `≈` is a sum or a library function."""
    items = items_of(text)
    close = [item.removeprefix("≈") for item in items if item.startswith("≈")]
    source, parameters, results = function_of([item.removeprefix("≈") for item in items])
    oracle = by_numpy(source)
    for target in targets:
        program = compiled(source, target)
        for size in sizes:
            got, want = (
                Outcome.of(each, tuple(map(values(*size).get, parameters))) for each in (program, oracle)
            )
            assert not want.error
            assert not (wrong := differences(got, want, results, close)), "\n".join(
                [f"{target} {size}", *wrong]
            )
    return program


AGREEING = {
    "sums": """
        ≈A.sum(); ≈B.sum(0); ≈np.sum(C, (0, 2), keepdims=True); I.sum(); u.sum(); I.sum(1, np.int8); (A > 0).sum(-1)
        ≈z.sum(); ≈A.mean(); ≈B.mean(1); ≈I.mean(0); ≈np.mean(B, dtype=np.float64); ≈A.prod(0); I.prod(1)
        ≈np.add.reduce(A); ≈np.add.reduce(A, 1, keepdims=True); ≈A[A > 0].sum(); ≈np.nansum(N, 0); ≈np.nanmean(N)
    """,
    "extremes": """
        A.max(); N.min(0); N.argmax(); N.argmin(1); I.argmax(0, keepdims=True); np.ptp(I, 1); u.min(); (A > 0).max(0)
        np.any(A > 1, 1); N.all(); np.count_nonzero(N, axis=0); np.maximum.reduce(I); np.nanmax(N + 3, 1); np.nanmin(N + 3)
        A[:0].max(initial=-1); I.min(0, initial=-3)
    """,
    "statistics": """
        ≈A.var(); ≈B.std(0, ddof=1); ≈np.var(I, 1, keepdims=True); ≈z.var(); ≈np.std(C, axis=(0, 1)); ≈B.var(dtype=np.float64)
        ≈np.average(A); ≈np.average(A, 0, x * x); ≈np.average(I, weights=B * B); ≈np.average(A, 1, y * y, keepdims=True)
        ≈np.cov(A); ≈np.cov(B.T, bias=True); ≈np.cov(x, k); ≈np.cov(x); ≈np.cov(I, rowvar=False, ddof=2); ≈np.corrcoef(A)
    """,
    "medians": """
        np.median(x); np.median(B, 0); np.median(I); np.median(N, 1, keepdims=True); np.median(e[:-1]); np.median(x[:0])
    """,
    "norms": """
        ≈np.linalg.norm(A); ≈np.linalg.norm(B, axis=1, keepdims=True); ≈np.linalg.norm(z); ≈np.linalg.norm(k, 1)
        ≈np.linalg.norm(x, np.inf); ≈np.linalg.norm(y, 3); ≈np.linalg.norm(A, 1); ≈np.linalg.norm(A, np.inf)
        ≈np.linalg.norm(I, 0, 0); ≈np.linalg.norm(A, "fro"); ≈np.linalg.norm(x, -np.inf); ≈np.linalg.norm(x, n)
    """,
    "products": """
        ≈A @ y; ≈x @ A; ≈A.T @ B; ≈B @ B.T; I @ I.T; ≈C @ A.T; ≈np.dot(x, x); ≈np.dot(C, y); ≈np.inner(A, B); ≈np.vdot(z, z * 1j)
        ≈np.tensordot(C, A); ≈np.einsum("ij,ij->i", A, B); ≈np.einsum("aij,kj", C, A); np.outer(x, y); np.outer(I, u)
        np.cross(P, P[0]); np.cross(P[1], P[2]); np.kron(I, I[:2, :3]); np.kron(k, y); ≈np.trace(A); I.trace(-1); ≈np.trace(C, 1, 1, 2)
    """,
    "convolutions": """
        ≈np.convolve(x, y); ≈np.convolve(x, y, "same"); np.convolve(k, I[0], "valid"); ≈np.correlate(x, y, "same")
        ≈np.correlate(z, z[:2], "full"); ≈np.correlate(y, x); np.polyval(y, A); np.polyval([1, 2, 3], h)
    """,
    "scans": """
        np.cumsum(A); B.cumsum(1); np.cumsum(u); np.cumprod(C, 1); (A > 0).cumsum(0); I.cumsum(-1, np.float32)
        np.maximum.accumulate(N + 3); np.diff(A); np.diff(u, 2); np.diff(A > 0, axis=0); np.diff(x, prepend=0, append=y)
        np.gradient(x); np.gradient(B, h, 2); np.gradient(I, axis=1); ≈np.trapezoid(A, x, axis=0); ≈np.trapezoid(y, dx=h)
    """,
    "ranges": """
        np.arange(n); np.arange(n, -m, -2); np.arange(1, n, dtype=np.uint8); np.arange(0, n, h); np.arange(6.0); np.arange(h, -1)
        np.arange(-0.0, 1, 0.1, np.float32); np.arange(y[0], 3, y[1] ** 2); np.arange(0, 5, 1.5, dtype=int); np.arange(u[0])
        np.linspace(-h, 1, n); np.linspace(0, n, m, endpoint=False, retstep=True); np.linspace(y[0], 2, 9); np.linspace(h, h, 3)
        np.linspace(-7, 9, m, dtype=int); np.linspace(h, 2, 1); np.linspace(0, 5e-324, 4); np.linspace(0, 1, 0); ≈np.logspace(0, 2, n)
    """,
    "grids": """
        np.eye(n); np.eye(n, m, -1, np.int8); np.identity(3); np.triu(A); np.tril(C, m - 6); np.triu(k, 1); np.tril(A > 0)
        np.meshgrid(x, y); np.meshgrid(k, y, s, indexing="ij"); np.meshgrid(x, y, s, sparse=True); np.diag(x, -2); np.diag(A, 1) + 0
        np.diagonal(C, -9, 1, 2).copy(); np.broadcast_to(y, (2, n, m)) * 2; np.fill_diagonal(A, 0); np.fill_diagonal(I, k[:2])
        np.indices((n, 2)); np.fromfunction(lambda i, j: i * h - j, (n, m)); np.tri(n, m, 1); np.triu_indices(m, 1)
        np.lib.stride_tricks.sliding_window_view(I, (2, 3)).max((2, 3)); np.select([A > 1, I > 0], [B, 2])
    """,
    "views": """
        A.reshape(-1); C.reshape(3, -1)[1]; x.reshape(1, n); A.T; np.transpose(C, (1, 0, 2)); np.moveaxis(C, 0, -1); np.flip(A)
        np.flip(C, (0, 2)); A.ravel(); A.T.ravel(); B.flatten(); np.expand_dims(A, -1); np.squeeze(A[:1], 0); A[None].squeeze()
        np.squeeze(A[n - 1 : n])
        np.atleast_2d(x); np.atleast_3d(x); np.fliplr(A); np.flipud(x); np.rot90(A); np.rot90(A, -1); (B + 1).reshape(m, n)
        np.array_split(x, 3)[1]; np.split(A, [1, -1], 1)[2]; np.split(C, 3)[0]; np.ascontiguousarray(A); np.ascontiguousarray(A.T)
        np.asanyarray(x); y[:1].item(); I.max().item()
        np.ndim(A); np.shape(C); np.size(A, 1); np.iscomplexobj(z); np.isscalar(h); np.zeros(2, np.result_type(I, B))
    """,
    "joins": """
        np.concatenate([A, B]); np.concatenate((I, P, I), -1); np.concatenate([x, [1, 2]]); np.concatenate((A, u), None)
        np.stack([A, B], 1); np.stack((h, n)); np.hstack((x, y, h)); np.hstack((A, P)); np.vstack((y, A)); np.dstack((A, I))
        np.column_stack((x, P, k)); np.append(x, 1); np.append(A, A[:1], 0); np.roll(A, 2); np.roll(C, (n, -9), (1, 2))
    """,
    "repeats": """
        np.repeat(A, 2); I.repeat(m, 0); np.repeat(x, k); np.repeat(h, 3); np.repeat(A[:, None], n, 1); np.repeat(x, 0)
        np.tile(x, 2); np.tile(y, (n, 1)); np.tile(I, (2, 1, 3)); np.pad(A, 1); np.pad(I, ((1, 2), (0, n)), constant_values=(7, 8.5))
        np.pad(A, (2, 9), "edge"); np.pad(x, 20, "wrap"); np.pad(B, 11, mode="reflect"); np.pad(I, (1, 13), "symmetric")
    """,
    "selections": """
        A[A > 0]; A[x > 0]; A[:, y > 0]; A[k % n]; A[k % n, k]; C[:, k % n, -k]; C[0, :, k]; A[[0, -1]]; A[k[:, None] % n, k]
        np.nonzero(I); np.where(x > 0); np.flatnonzero(B > 0); np.argwhere(I > 0); np.take(A, k); A.take(1, 0); np.take(A, 3)
        np.take(I, I, 1, mode="wrap"); np.take(x, I, mode="clip"); np.take_along_axis(A, k[:, None], 1); np.unravel_index(A.argmax(), A.shape)
    """,
    "writes": """
        t = y[k[:, None] * k % m] + 1; t.shape = n * n; t + 0
        A[A < 0] = 0; A[I > 0] += B[I > 0]; I[I < 0] = I[I < 0][::-1]; y[k] = x; s[k] += 1; C[:, k % n, k] = x; B[x > 0] = y
        np.add.at(s, k, x); np.maximum.at(I, (k % n, k), 3); A.reshape(-1)[::3] = 1; np.copyto(P, 2, where=P > 0); x[k % n] = x
    """,
    "searches": """
        np.searchsorted(s, I / 2); s.searchsorted(N, "right"); np.searchsorted(s, h); np.digitize(I, s); np.digitize(I, s[::-1], True)
        np.interp(A, s + np.arange(m), y); np.interp(e, [0, 1], [1, 3], -1, n); np.interp(h, [0.0], [2]); np.bincount(k)
        np.bincount(u, x, 300); np.bincount(k[:0], minlength=2)
    """,
    "histograms": """
        np.histogram(A); np.histogram(B, m); np.histogram(I, 6, (-3, 3)); ≈np.histogram(x, 3, weights=x); np.histogram(x[:0], 3)
        np.histogram(N, s); np.histogram(A, [0, 1, 2], weights=I); ≈np.histogram(y, density=True); np.histogram(k * 0, 2)
        np.histogram(np.linspace(0, 1, 101), 10); np.histogram(N, 4, range=(-h, 2)); np.histogram_bin_edges(u)
    """,
    "ufuncs": """
        np.less(A, B); np.greater_equal(u, -1); np.not_equal(1, h); np.bitwise_xor(I, 3); np.left_shift(u, 2); np.invert(I)
        np.signbit(e); np.reciprocal(e); np.heaviside(e, h); ≈np.logaddexp(e[:, None], e); np.gcd(I, 6); np.lcm.outer(I[0], k)
        np.fmod(I, I[0]); ≈np.float_power(I, 2); np.degrees(B); np.divmod(I, 4); np.modf(e); np.subtract.outer(x, y); np.sqrt([1, 4])
        np.clip(A, -1, h); I.clip(0); np.clip(u, None, 300); B.clip(max=y); np.round(A, 2); B.round(); np.round(I, -1); np.round(h)
        np.isclose(A, B, 0.5); np.isclose(e, e, equal_nan=True); np.allclose(A, A + 1e-9); np.array_equal(x, y); np.nan_to_num(e)
        np.clip(e, 0, None); np.clip(e, -0.0, 0.0); y.max().copy(); (A > 0) ** 2
        np.isposinf(e); np.isneginf(e); ≈np.angle(z); ≈np.sinc(I); np.where(A > 0, I, 2.5); np.add(u, u, dtype=np.int32)
    """,
    "out": """
        np.multiply(A, A, A); np.add(A[1:], A[:-1], out=A[1:]); np.divide(1, I, out=B, where=I != 0); np.clip(I, 0, 3, out=I)
        np.negative(x[::-1], out=x); np.max(P, axis=1, out=x); np.cumsum(k, out=k); np.dot(I[:, :1] * 1.0, np.ones((1, 3)), out=P)
    """,
    "complex numbers": """
        ≈np.sqrt(z); ≈np.log(z); ≈np.exp(z); ≈np.sin(z); ≈np.cosh(z); ≈z**h; ≈np.power(z[0], 1.0 - m); ≈z**z; ≈(z * 0) ** (k * 1.0)
        ≈np.sqrt(e.astype(complex)); ≈np.exp(e.astype(complex)); ≈np.log(e.astype(complex)); ≈np.cos(z.astype(np.complex64))
    """,
}  # fmt: skip


@pytest.mark.parametrize("topic", AGREEING)
def test_results_are_numpys(topic):
    assert_like_numpy(AGREEING[topic])


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_complex_root_is_rounded_as_numpys(dtype):
    z = np.array([1j, -3j, 0.7j, -7.5 - 0.3j, 0.1 + 2.5j], dtype)
    program = polymagic.compile("import numpy as np\ndef f(z):\n    return np.sqrt(z)", strict=True)
    assert program(z).tobytes() == np.sqrt(z).tobytes()


def test_empty_arrays_and_single_elements():
    text = """
        ≈x.sum(); ≈x.mean(); ≈x.var(); x.prod(); x.any(); ≈x @ x; np.cumsum(x); np.diff(x); np.roll(x, 3); np.tile(x, 2); x[x > 0]
        np.pad(x, 1); np.concatenate((x, x)); np.outer(x, x); np.diag(x); np.linspace(0, 1, n); np.linalg.norm(x, np.inf)
        np.searchsorted(x, h); np.repeat(x, k); np.eye(n, k=1); np.arange(h, n); x.reshape(-1, 1); x[k * 0]
    """
    assert_like_numpy(text, sizes=[(0, 3), (1, 3)])


def test_the_dtype_or_the_rank_that_only_corner_cases_have():
    text = """
        np.bincount(k, x, 2); np.array([i * 2 for i in range(n)]); np.array([[v * w for v in y] for w in x])
        np.sum([u[i] for i in range(0, n, 2)]); np.array([row + 1 for row in I], np.int8); np.select([h > 0], [n])
        np.where(h > 0, n, 2); np.where(n, y[0], h) * 2; np.digitize(h, s); np.nan_to_num(h); ≈np.sinc(h); np.nanmax(y)
        t = np.where(h > 0, h, 0); alias = t; t += 1; alias + 0
    """
    assert_like_numpy(text, sizes=[(4, 3), (0, 3)])


@pytest.mark.parametrize(
    "body",
    [
        "return np.cross(A[:, :2], A[0, :2]), np.cross(A[0, :3], A[1, :2])",
        "return (np.bincount(k[k > n], x[k > n], 2),)",
        "return (np.array([j for j in range(k.min())]),)",
        "return (math.trunc(B[0, 0]),)",
        "return (round(A[0, 0] > 0),)",
    ],
)
def test_what_the_sizes_do_not_tell_is_left_to_numpy(body):
    source = f"import math\ndef f(A, B, k, x, n):\n    {body}"
    arguments = tuple(map(values().get, "ABkxn"))
    with pytest.raises(polymagic.SourceError, match="line 4"):
        compiled(source)(*arguments)
    got, want = (Outcome.of(f, arguments) for f in (compiled(source).using(strict=False), by_numpy(source)))
    assert not differences(got, want, [body] * len(want.results))


UNREAD = """
    row = A[n]; A[n, :0] = 1; C[0][n][:0]; row = A[1:][n - 1]; t = I[k[0] + n, 0]; x[-n - 1]; np.take(A, n, 0); A[n, k[:0]]
    len(x[k + n]); A[:, :0][k + n]; A[k + n, :0] = 0; y[0] = np.where(k > n, u[k + n], 0).sum()
"""


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_a_subscript_is_checked_though_nothing_is_read_through_it(target):
    lines = [*items_of(UNREAD), "for i in range(n): t = k[i + 1]; u[i] = t if i + 1 < n else 0"]
    branches = "".join(f"    if case == {k}:\n        {line}\n" for k, line in enumerate(lines))
    source = f"def f(case, {', '.join(values())}):\n{branches}"
    for function in compiled(source, target), by_numpy(source):
        for k, line in enumerate(lines):
            assert type(Outcome.of(function, (k, *values().values())).error) is IndexError, line


def test_a_temporary_keeps_the_value_that_it_was_made_with():
    text = """
        t = A * 2; v = t[1:]; w = t + 1; A[0] = 7; t + A; t[1] = 0; v + w[1:]; low = x < 0; x[:] = 1; x[low] = 5
        g = np.roll(s, 1); s += 1; g - s; q = y[k]; k[:] = 0; q + y[k]; alias = I.reshape(-1); c = I + 1; alias[0] = 99; c + I
        (y + 1)[np.negative(y, out=y).argmax()]; (I + 1).dot(np.negative(I[0], out=I[0]))
    """
    assert_like_numpy(text)


def test_an_overlapping_copy_of_a_length_that_is_not_affine():
    source = """def f(y):
    t = np.nonzero(y)[0]
    for i in range(len(y)):
        for j in range(len(y)):
            flat = t.reshape(-1)
            t[1:] = t[:-1]
        for j in range(len(y)):
            y[1:] = y[:-1] + np.dot(y + t, t)
    return (t,)"""
    got, want = (Outcome.of(each, (np.ones(4),)) for each in (compiled(source), by_numpy(source)))
    assert not differences(got, want, ["t"])


@pytest.mark.parametrize("target", TARGETS[1:])
def test_routines_run_in_parallel(target):
    text = """
        np.cumsum(A, 1); np.pad(np.triu(A), 2, "reflect"); np.searchsorted(s, x); np.median(A, 1); np.histogram(x, 4); ≈A.std(0)
    """
    program = assert_like_numpy(text, sizes=[(40, 9)], targets=[target])
    assert target == "cpu" or is_parallel(program.last_run)


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_large_sums_have_the_bits_of_small_ones(target, monkeypatch):
    source = """def f(A, B, x):
    return A.sum(0), B.max(0), A.argmin(0), x @ B, (A * 1j + 1).mean(0), A.T @ A, B[:, :9].T @ B"""
    rng = np.random.default_rng(0)
    arguments = rng.normal(size=(1030, 37)), rng.normal(size=(1030, 41)).astype("f4"), rng.random(1030, "f4")
    small = compiled(source)(*arguments)
    for module, limit in ((columns, "_FEWEST_TERMS"), (columns, "_SHORTEST_SIDE"), (dots, "_MANY_ROWS")):
        monkeypatch.setattr(module, limit, 2)
    with on_every_thread():
        assert not difference(compiled(source, target)(*arguments), small)
    assert not difference(small, by_numpy(source)(*arguments), is_close=True)


def test_a_histogram_has_numpys_bins_beside_each_edge():
    source = "def f(x, low, high): return np.histogram(x, 77, (low, high))"
    program = compiled(source)
    for low, high in np.float32([[0.1, 0.8], [-3e4, 1e5], [1000, 1000.01]]):
        edges = np.histogram_bin_edges(np.zeros(1), 77, (low, high))
        x = np.concatenate(
            [edges, *(np.nextafter(edges, end) for end in (-np.inf, np.inf)), edges * (1 + 1e-8), [np.nan]]
        )
        assert not difference(program(x, low, high), by_numpy(source)(x, low, high))


FAULTY = """
    A.sum(2); np.cumsum(x, -2); np.flip(A, (0, 0)); np.transpose(A, (0,)); np.stack((A, B), 3); np.diff(A, axis=2); A + x
    A @ A; np.dot(x, y); A.reshape(3, -1); A.reshape(-1, -1); x[:0].max(); x[:0].argmin(); x[y > 0]; x[k + n]; A[k, k[:2]]
    np.concatenate((A, P)); np.vstack((x, y)); np.squeeze(A, 0); np.broadcast_to(x, (n, m)); np.repeat(x, -1); np.repeat(y, k)
    np.pad(x, -1); np.pad(x[:0], 1, "edge"); np.eye(-n); np.linspace(0, 1, -m); np.arange(0, n, 0); np.arange(0, e[-1])
    np.bincount(k - m); np.bincount(k, y); np.histogram(e); np.histogram(x, 0); np.histogram(x, s[::-1]); np.histogram(x, 3, (1, 0))
    np.interp(x, s, x); np.take(x, n); np.average(x, weights=x * 0); np.cross(x, x); np.add(A, A, out=P); np.gradient(x[:1])
    np.diag(C); np.einsum("ij,j", A, x); np.unravel_index(n * m, A.shape); np.trace(x); np.convolve(x[:0], y); np.diff(x, -1)
"""


def test_bad_shapes_axes_and_values_raise_numpys_error_with_the_line():
    calls = items_of(FAULTY)
    arguments = values()
    branches = "".join(f"    if case == {k}: return np.size({call})\n" for k, call in enumerate(calls))
    source = f"def f(case, {', '.join(arguments)}):\n{branches}    return 0"
    functions = compiled(source), by_numpy(source)
    for k, call in enumerate(calls):
        got, want = (Outcome.of(each, (k, *arguments.values())).error for each in functions)
        assert want and type(got) is type(want), call
        assert str(got).startswith(f"line {k + 3}: "), call


UNSUPPORTED = """
    A.sum(where=A > 0); A.sum(int(A[0, 0])); np.var(A, mean=h); np.pad(x, 1, "median"); np.histogram(x, "auto"); np.linspace(x, 1, 3)
    np.searchsorted(x, h, sorter=k); np.interp(x, s, s, period=1); np.cov(A, aweights=y); np.linalg.norm(A, 2); np.squeeze(A[: k[0]])
    np.concatenate((x, x), dtype=int); np.add(x, 1, where=x > 0); np.add(x, 1, casting="unsafe"); np.add(x, 1, out=k)
    np.cumsum(x, out=k); A.reshape(-1, order="F"); np.diagonal(A); B.reshape(-1); np.broadcast_to(y, (2, m)).fill(0)
    np.meshgrid(x, y, copy=False); np.median(z); np.cross(P, P, axis=0); np.einsum("ij,j", A, y, dtype=int)
"""


def test_an_argument_that_is_not_supported_is_refused():
    for call in items_of(UNSUPPORTED):
        source, parameters, _ = function_of([call])
        with pytest.raises(polymagic.SourceError, match="line 3"):
            compiled(source)(*map(values().get, parameters))
            pytest.fail(call)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_are_as_accurate_as_numpys_and_the_same_on_every_target(dtype):
    rng = np.random.default_rng(0)
    large = rng.normal(0, 1e6, 15_000)
    series = [np.full(30_000, 0.1), rng.lognormal(0, 5, 30_000), rng.permutation([*large, *(0.01 - large)])]
    source = "def f(x, X): return x.sum(), X.sum(), X.sum(1).max(), x @ np.ones_like(x)"
    programs = [compiled(source, target) for target in TARGETS]
    for x in (each.astype(dtype) for each in series):
        X = np.stack([x, x * 0])
        with on_every_thread():
            first, *others = (program(x, X) for program in programs)
        assert not any(difference(other, first) for other in others)
        exact = math.fsum(x.tolist())
        allowed = max(abs(float(x.sum()) - exact), float(np.spacing(dtype(abs(exact)))) / 2)
        assert all(abs(float(total) - exact) <= allowed for total in (first[0], first[1], first[3]))
        assert abs(float(first[2]) - max(exact, 0)) <= allowed


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_complex_powers_have_numpys_infinities_and_zeros():
    parts = [0.0, -0.0, 0.5, -2.5, np.inf, -np.inf, np.nan]
    x, y = np.meshgrid(*[[complex(a, b) for a in parts for b in parts]] * 2)
    got, want = polymagic.compile("def f(x, y):\n return x**y", target="serial", strict=True)(x, y), x**y
    np.testing.assert_allclose(got.view(float), want.view(float), rtol=1e-13, atol=1e-15)
    # A zero that takes its sign from a NaN has another on each kind of machine.
    settled = (want == 0) & ~np.isnan((y * np.log(x)).imag)
    assert np.array_equal(np.signbit(got[settled].view(float)), np.signbit(want[settled].view(float)))

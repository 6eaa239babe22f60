"""Kernels that were written for Numba, which need not be installed. Its rules for types are the oracle's."""

import numpy as np
import pytest

import polymagic

RANDOM = np.random.default_rng(0)

PRODUCT = """
from numba import cuda, float32
SIDE = 8

@cuda.jit
def product(A, B, C):
    a = cuda.shared.array(shape=(SIDE, SIDE), dtype=float32)
    b = cuda.shared.array((SIDE, SIDE), float32)
    column, row = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    total = 0
    for first in range(0, A.shape[1], SIDE):
        a[y, x] = A[row, first + x] if row < A.shape[0] and first + x < A.shape[1] else 0
        b[y, x] = B[first + y, column] if column < B.shape[1] and first + y < B.shape[0] else 0
        cuda.syncthreads()
        for k in range(SIDE):
            total += a[y, k] * b[k, x]
        cuda.syncthreads()
    if row < C.shape[0] and column < C.shape[1]:
        C[row, column] = total
"""


def test_a_tiled_product_adds_in_doubles_as_numba_does(target):
    A, B, C = RANDOM.random((13, 20), "f"), RANDOM.random((11, 20), "f").T, np.zeros((13, 11), "f")
    polymagic.compile(PRODUCT, target=target)[(2, 2), (8, 8)](A, B, C)
    assert (sum((A[:, k, None] * B[k]).astype(float) for k in range(20)).astype("f") == C).all()


def test_a_missing_barrier_names_the_element_and_the_lines():
    kernel = polymagic.compile(PRODUCT.replace("cuda.syncthreads()", "pass", 1), target="sim")
    with pytest.raises(
        polymagic.DeviceError, match=r"race on `a\[0\]\[1\]`: thread \(1, 0, 0\).* line 13, .* line 17"
    ):
        kernel[1, (8, 8)](*np.ones((3, 8, 8), "f"))


VARIOUS = """
import math
import numba
import numpy as np

@numba.cuda.jit("float32(float32)", device=True)
def twice(x):
    return 2.0 * x

@cuda.jit
def various(x, small, out, bins, largest):
    turned = cuda.shared.array(0, np.int32)
    own = cuda.local.array(2, numba.float64)
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        t = cuda.threadIdx.x
        turned[t] = small[i] * 2**28
        cuda.syncthreads()
        own[0], own[1] = x[i] * 0.1, twice(0.1)
        out[0, i], out[1, i], out[2, i] = own[0], own[1], math.sqrt(x[i])
        out[3, i] = small[i] * small[i] + 1 // 0 + int(math.floor(x[i] * 4))
        out[4, i] = turned[-1 - t]
        out[5, i] = cuda.shfl_xor_sync(-1, x[i] ** 2, 1) + cuda.popc(cuda.ballot_sync(-1, cuda.laneid < 5))
        out[6, i] = cuda.syncthreads_count(t % 2)
        cuda.atomic.add(bins, (small[i] % 2, small[i] % 3), 1)
        cuda.atomic.max(largest, 0, x[i])
"""


def test_types_intrinsics_and_a_device_function():
    x, small = RANDOM.random(64, "f"), RANDOM.integers(0, 100, 64, np.int8)
    out, bins, largest, wide = np.zeros((7, 64)), np.zeros((2, 3), "i"), np.zeros(1, "f"), small.astype(int)
    polymagic.compile(VARIOUS, target="sim")[1, 32, 0, 128](x, small, out, bins, largest)
    assert out.tolist() == np.array([
        x.astype(float) * 0.1, np.full(64, np.float32(0.2)), np.sqrt(x), wide * wide + np.floor(x * 4),
        (wide << 28).astype("i").reshape(2, 32)[:, ::-1].ravel(), (x * x)[np.arange(64) ^ 1].astype(float) + 5,
        np.full(64, 16),
    ]).tolist()  # fmt: skip
    assert bins.ravel().tolist() == np.bincount(small % 2 * 3 + small % 3).tolist() and largest == x.max()


def test_a_function_that_asks_where_its_thread_is_needs_no_decorator():
    def given(cuda):
        def shift(out, a):
            out[cuda.threadIdx.x + 1] = a[cuda.threadIdx.x]

        return shift

    kernel = polymagic.polyacc(given(None))
    kernel[1, 3](out := np.zeros(4), np.ones(3))
    assert out.tolist() == [0, 1, 1, 1] and kernel.last_run.target == "sim"
    with pytest.raises(IndexError, match=r"index 4 is out of bounds for `out`.* thread \(3, 0, 0\)"):
        kernel[1, 4](out, np.ones(4))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("print(x[0])", "`print` is not supported"),
        ("cuda.threadfence()", "`cuda.threadfence` is not supported"),
        ("return 1", "cannot return a value"),
        ("x[0] = cuda.shared.array(cuda.blockDim.x, np.float32)[0]", "must be a constant"),
        ("x[0] = np.ones(cuda.grid(1))[0]", "must be a constant"),
    ],
)
def test_nothing_of_a_kernel_runs_in_python(line, words):
    with pytest.raises(polymagic.SourceError, match=words):
        polymagic.compile(f"import numpy as np\n@cuda.jit\ndef k(x):\n    {line}\n")[1, 1](np.zeros(1))

"""The questions of each exercise in the course, with their answers and hints."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polymagic.course.questions import Question, choice, launch, number, points, truth
from polymagic.program import compile

_OUTER = """void outer(int n, int m, float x[n], float y[m], float A[n][m]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) A[i][j] = x[i] * y[j];
}"""
_MATMUL = """void matmul(int n, float A[n][n], float B[n][n], float C[n][n]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
    C[i][j] += A[i][k] * B[k][j];
}"""
_PLAIN_IDLE = 2 * 13 * 256 - 100 * 33
_LOOPS, _FATES = "i j both neither", "stored fused"
_TEMPORARIES = "Run the edited cell, and print the `temporaries` of its plan."


def _wastes_fewer(schedule: str) -> str | None:
    arrays = (np.zeros(shape, "f") for shape in [100, 33, (100, 33)])
    kernel = compile(_OUTER, target="sim", schedule=schedule).plan(*arrays).kernels[0]
    if (threads := math.prod(kernel.block)) != 256:
        return f"its blocks have {threads} threads, and should have 256"
    if kernel.points > 1:
        return f"each thread has {kernel.points} iterations, and should have one"
    if (idle := math.prod(kernel.grid) * threads - 100 * 33) >= _PLAIN_IDLE:
        return f"it leaves {idle:,} threads idle, which is no fewer. Which width rounds 33 up by little?"
    return None


def _counts_sectors(formula: Callable[[int, int], float]) -> str | None:
    for n, side in [(128, 64), (128, 16), (512, 32)]:
        if not math.isclose(given := formula(n, side), wanted := n**3 // (8 * side)):
            slips = {2.0: "Count one array, not both.", 8.0: "A sector holds 8 floats."}
            hint = slips.get(given / wanted, "How many blocks are there, and how much of `A` does each need?")
            return f"for n = {n} and T = {side} it gives {given:,g}, and should give {wanted:,}. {hint}"
    return None


def _least_offloaded(threads: int) -> Question:
    """The answer is worked out here, since an attached GPU changes the model's rates."""

    def least() -> int:
        program = compile(_MATMUL, threads=threads)
        squares = (np.lib.stride_tricks.as_strided(np.zeros(1, "f"), [2**k] * 2, [0, 0]) for k in range(16))
        return next((len(each) for each in squares if program.plan(each, each, each).offload), 2**16)

    return number(least, f"Double `n` until `decide` says that it is offloaded, with {threads} threads.")


def _is_first_hyperplane(row: Sequence[int]) -> str | None:
    if len(row) != 3 or not all(map(np.isreal, row)):
        return "it needs three numbers: the factors of t, i and j"
    for distance in [[0, 0, 1], [0, 1, -1], [1, -1, -1]]:  # the others are sums of these
        if (delay := np.dot(row, distance)) < 1:
            return f"it takes the distance {distance} to {delay}, which is less than 1"
    return None if tuple(row) == (4, 2, 1) else "that is a hyperplane, but there is one with smaller factors"


def _transpose() -> tuple[tuple[Any, ...], Any]:
    matrix = np.arange(128 * 128, dtype="f").reshape(128, 128)
    return (128, matrix, np.zeros_like(matrix)), matrix.T.copy()


def _product() -> tuple[tuple[Any, ...], Any]:
    left, right = np.random.default_rng(0).integers(1, 9, (2, 40, 40)).astype("f")
    return (40, left, right, np.zeros_like(left)), left @ right


EXERCISES: dict[str, dict[str, Question]] = {
    "1.1": {
        "parallel": choice("j", _LOOPS, "Run the edited cell, and read the verdict on each loop."),
        "launches": number(10, "Each iteration of the loop that is still sequential is a launch."),
    },
    "1.2": {
        "by_default": truth(False, 'Try `"fma" in matmul.code("ptx")`.'),
        "with_fast_math": truth(True, 'Try `"fma" in matmul.using(fast_math=True).code("ptx")`.'),
    },
    "2.1": {
        "domain": points("[n] -> { [i, j] : 0 <= i < n and i <= j < i + 4 }"),
        "even": points("[n] -> { [i, j] : 0 <= i < n and i <= j < i + 4 and (i + j) mod 2 = 0 }"),
    },
    "2.2": {
        "parallel": truth(True, "Which is the last element that is read, and the first that is written?")
    },
    "2.3": {"parallel": choice("neither", _LOOPS, "For each read, which iteration wrote that element?")},
    "3.1": {
        "reverse_i": truth(False, "Does any arrow go from one row to another?"),
        "reverse_j": truth(False, "Does any arrow stay within a row?"),
    },
    "4.1": {
        "blocks": number(26, "A block covers 8 values of `i` and 32 of `j`. Round up along each."),
        "idle": number(
            _PLAIN_IDLE,
            "Take the iterations from the threads of the whole grid.",
            {6656: "That is all the threads.", 3300: "That is the threads that work."},
        ),
        "schedule": Question("the text of a schedule", (str,), _wastes_fewer),
    },
    "4.2": {"iterations": number(8, 'The kernel\'s line in the plan says "each with ... iterations".')},
    "5.1": {
        "large": choice(
            "store_sectors", "load_sectors store_sectors", "Which array is now walked down its columns?"
        )
    },
    "5.2": {"sectors": Question("a function, as in lambda n, T: n * T", (Callable,), _counts_sectors)},
    "6.1": {"parallel": truth(False, "What does `total` hold when the second row starts?")},
    "6.2": {"reduction": truth(False, "Read the loop's verdict, and what its reason says of --fast-math.")},
    "6.3": {"helps": truth(False, "Is `total` still only ever updated?")},
    "7.1": {"with_8": _least_offloaded(8), "with_64": _least_offloaded(64)},
    "7.2": {"pays": truth(True, "Try more steps. Which of the costs grow with them?")},
    "7.3": {
        "factor": number(
            10,
            "At best the parallel part takes no time. How long does the rest take?",
            {100: "That would hold if a GPU thread were as fast as a core."},
        )
    },
    "8.1": {
        "blocks": number(4, "Each tile is a block, and so is the last, short one."),
        "threads": number(48, "The constant in the `affine.min` is the size of a block."),
    },
    "8.2": {"launched": truth(False, "Look at `square.last_run.launches` and `square.last_run.fallback`.")},
    "8.3": {"changed": number(0, "Look at `A` after the error. When is such a subscript checked?")},
    "9.1": {"compiled_again": truth(False, "Have the arguments' types changed, or only their values?")},
    "9.2": {"compiled_again": truth(True, "Can the same instructions add floats and doubles?")},
    "9.3": {
        "same_bits": truth(
            False, "Each addition rounds. Run the edited cell, and see what its `assert` does."
        ),
        "accepted": truth(True, "Run the benchmark again. Is NumPy still in the plot?"),
    },
    "10.1": {"traffic_moves": truth(False, "Is that factor timed, or counted?")},
    "10.3": {"drawn": truth(False, "Run the method's cell and Figure 1's again, and read the footnote.")},
    "11.1": {
        "distances": choice("stored", _FATES, _TEMPORARIES),
        "gaps": choice("fused", _FATES, _TEMPORARIES),
    },
    "11.2": {"weights": choice("fused", _FATES, _TEMPORARIES)},
    "11.3": {"parallel": truth(False, "Unlike `np.sum`, the loop spells out an order. Print its plan.")},
    "12.1": {"launch": launch(lambda: ((100, np.zeros(100, "f")), np.ones(100)))},
    "12.2": {"launch": launch(_transpose, bank_conflicts=0, load_sectors=2048, store_sectors=2048)},
    "12.3": {"launch": launch(lambda: ((np.arange(1, 257, dtype="f"), np.zeros(1, "f")), np.array([32896])))},
    "12.4": {"launch": launch(_product, load_sectors=2000)},
    "13.1": {"rows": number(2, "Count the coordinates to the right of the map's arrow.")},
    "13.2": {
        "row": Question("the factors, as in (2, 1, 1)", (tuple, list, np.ndarray), _is_first_hyperplane),
        "launches": number(218, "Each value that the row takes is a launch. `i` and `j` run from 1 to 48."),
    },
    "13.3": {"accepted": truth(False, "Print the map. In which direction does it run the sweeps?")},
}

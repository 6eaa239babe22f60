"""Each exercise of the course is solved by its worked answer, and a wrong answer is told what is wrong."""

import re
from pathlib import Path

import islpy as isl
import nbformat
import numpy as np
import pytest

import polymagic
from polymagic.course import check
from polymagic.course.exercises import EXERCISES

FILES = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
STRIP = "[n] -> { S[i, j] : 0 <= i < n and i <= j < i + 4 }"


@pytest.mark.filterwarnings("ignore::polymagic.FallbackWarning")
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_the_exercises_start_unsolved_and_their_answers_solve_them(
    file, shell, capsys, tmp_path, monkeypatch
):
    def verdicts(sources):
        """What each cell with a check prints, by its exercise."""
        printed = {}
        for source in sources:
            shell.run_cell(source.replace("%matplotlib inline", "").replace("--time", "")).raise_error()
            output = capsys.readouterr().out
            printed |= dict.fromkeys(re.findall(r'check\("(.*?)"', source), output)
        return printed

    monkeypatch.chdir(tmp_path)
    *cells, answers = nbformat.read(file, as_version=4).cells
    start = next(k for k, cell in enumerate(cells) if "## Exercises" in cell.source)
    needed = [cell.source for cell in cells if "needed" in cell.metadata.get("tags", ())]
    given = [cell.source for cell in cells[start:] if cell.cell_type == "code"]
    unsolved = verdicts(["%config PolyaccMagics.quiet = True", *needed, *given])
    solved = verdicts(re.findall(r"(?s)```\w+\n(.*?)```", answers.source))

    own = [name for name in EXERCISES if name.startswith(f"{int(file.name[:2])}.")]
    assert list(unsolved) == list(solved) == own
    for name in own:
        assert re.findall(r"(?m)^not yet: `(\w+)`: \w", unsolved[name]) == list(EXERCISES[name])
        assert solved[name].startswith("solved\n"), (name, solved[name])


@pytest.mark.parametrize(
    ("exercise", "name", "answer"),
    [
        ("1.1", "parallel", " J"),
        ("1.2", "by_default", np.False_),
        ("2.1", "domain", isl.Set(STRIP)),
        ("2.1", "domain", "[N]->{[a,b]: 0<=a<=N-1 and 0<=b-a<=3}"),
        ("2.1", "even", "[n] -> { T[i, j] : 0 <= i < n and i <= j < i + 4 and (i + j) % 2 == 0 }"),
        ("2.1", "even", "[n] -> { S[i, j] : 0 <= i < n and (j = i or j = i + 2) }"),
        ("4.1", "blocks", 26.0),
        ("4.1", "schedule", "block( j = 16,i = 16 )"),
        ("4.1", "schedule", "plain; block(i=128, j=2)"),
        ("5.2", "sectors", lambda size, side: (size // side) ** 2 * side * size // 8),
        ("13.2", "row", [4, 2, 1]),
    ],
)
def test_a_right_answer_may_be_put_in_other_words(exercise, name, answer):
    assert not EXERCISES[exercise][name].fault(answer)


@pytest.mark.parametrize(
    ("exercise", "name", "answer", "said"),
    [
        ("1.1", "parallel", ..., 'replace the ... with "i", "j", "both" or "neither"'),
        ("1.1", "parallel", "i", '"i" is wrong. Run the edited cell'),
        ("1.1", "parallel", "inner", 'give "i", "j", "both" or "neither", not \'inner\''),
        ("1.1", "loop", "j", "`loop` is not asked for, only `parallel`, `launches`"),
        (
            "2.1",
            "domain",
            STRIP.replace("j < i", "j <= i"),
            "with n = 1, it should not have the point i = 0, j = 4",
        ),
        ("2.1", "domain", STRIP.replace("0 <=", "0 <"), "it lacks the point i = 0"),
        ("2.1", "domain", "{ S[i, j] : 0 <= i < 6 and i <= j < i + 4 }", "one size and two counters"),
        ("2.1", "domain", "[n] -> { S[i] -> [i] }", "one set"),
        ("2.1", "domain", "0 <= i < n", "not isl's notation"),
        ("2.2", "parallel", "no", "give True or False, not 'no'"),
        ("2.2", "parallel", False, "False is wrong. Which is the last element"),
        ("4.1", "idle", 6656, "6,656 is too many. That is all the threads."),
        ("4.1", "schedule", "block(i=8, j=8)", "have 64 threads"),
        ("4.1", "schedule", "block(i=8, j=32)", "leaves 3,356 threads idle"),
        ("4.1", "schedule", "block(i=32, j=8); per_thread(i=2)", "each thread has 2 iterations"),
        ("4.1", "schedule", "block(k=256)", "`k`"),
        ("5.2", "sectors", lambda n, T: n**3 / T, "should give 4,096. A sector holds 8 floats."),
        ("5.2", "sectors", lambda n, T: 4096, "for n = 128 and T = 16 it gives 4,096"),
        ("5.2", "sectors", 4096, "give a function"),
        ("13.2", "row", (2, 1, 1), "the distance [0, 1, -1] to 0"),
        ("13.2", "row", (5, 2, 1), "one with smaller factors"),
        ("13.2", "row", ("4t", "2i", "j"), "three numbers"),
    ],
)
def test_a_wrong_answer_is_told_what_is_wrong(exercise, name, answer, said, capsys):
    check(exercise, **{name: answer})
    assert said in capsys.readouterr().out


def test_a_wrong_kernel_is_told_which_element_is_wrong():
    kernel = polymagic.compile(
        "__global__ void f(int n, float *x) { if (threadIdx.x < n - 1) x[threadIdx.x] += 1; }"
    )
    (question,) = EXERCISES["12.1"].values()
    assert (
        question.fault(kernel[1, 128]) == "element [99] of the result is 0, and should be 1 (wrong: 1 of 100)"
    )
    assert "needs its grid and block" in question.fault(kernel)

"""Hand-written kernels in the explorer, in a notebook and in a benchmark."""

import json

import numpy as np
import pytest
from IPython.utils.capture import capture_output

import polymagic
from polymagic.notebook.kernel import _looks_foreign
from polymagic.notebook.tooltip import tooltip
from tests.notebook.test_magic import run
from tests.views.pages import coloured, parts, picture, session, texts

TRANSPOSE = """\
__global__ void transpose(int n, const float *a, float *b) {
  __shared__ float tile[32][32];
  int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
  if (x < n && y < n) tile[threadIdx.y][threadIdx.x] = a[y * n + x];
  __syncthreads();
  x = blockIdx.y * 32 + threadIdx.x, y = blockIdx.x * 32 + threadIdx.y;
  if (x < n && y < n) b[y * n + x] = tile[threadIdx.x][threadIdx.y];
}
"""
LOOPS = "void f(int n, float a[n][n], float b[n][n]) { for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) b[j][i] = a[i][j]; }"
KERNEL = polymagic.compile(TRANSPOSE, target="sim")


def arguments(n):
    return n, np.arange(n * n, dtype="f").reshape(n, n), np.zeros((n, n), "f")


def launch(n=40, kernel=KERNEL, **settings):
    return session(kernel[(2, 2), (32, 32)], *arguments(n), **settings)


def test_the_memory_tab_has_a_threads_elements_and_the_cost_of_each_line():
    found = launch(scope="thread", pick={"kind": "thread", "at": (0, 1, 0, 0, 2 * 32 + 3)})
    drawn = picture(found, "memory")
    assert {at[1:] for at in coloured(drawn, "read", "a")} == {(2, 35)}
    assert {at[1:] for at in coloured(drawn, "write", "b")} == {(34, 3)}
    assert {at[1:] for at in coloured(drawn, "read", "tile")} == {(3, 2)}
    assert {"global: 1 sector, 100% used", "shared: 31 bank conflicts"} <= set(texts(drawn))
    (listing,) = parts(found, "memory", "listing")
    remarks = {each["text"] for each in listing["lines"][6]["remarks"]}
    # Each of the 40 rows is a full warp and one of 8 lanes.
    assert remarks == {
        "b: 80 requests, 2.5 sectors each, 200 in all",
        "tile: 80 requests, 1,520 bank conflicts",
    }


def test_the_grid_tab_follows_a_line_and_an_element():
    found = launch(line=4)
    lit = {at[4] for at in coloured(picture(found, "grid"), "lit", "block (1, 0)")}
    assert lit == {32 * y + x for y in range(32) for x in range(8)}
    found.change({"pick": {"kind": "element", "at": (1, 34, 3)}, "block": (1, 0)})
    assert coloured(picture(found, "grid"), "lit") == {(0, 1, 0, 0, 2 * 32 + 3)}
    assert found.page()["selection"] == [
        ["element", "b[34][3]"],
        ["line 7", "1 of this block's threads write it"],
    ]
    with pytest.raises(ValueError, match="no block"):
        found.change({"block": (2, 0)})


def test_the_explorer_shows_a_fault_and_leaves_the_arrays_alone():
    racy = polymagic.compile(TRANSPOSE.replace("__syncthreads();", ""), target="sim")[(2, 2), (32, 32)]
    found = session(racy, *(given := arguments(40)))
    assert "`tile[1][0]`" in parts(found, "grid", "note")[0]["text"] and picture(found, "grid")
    wild = session(KERNEL[(2, 2), (32, 32)], 64, *given[1:])
    assert "IndexError" in parts(wild, "memory", "note")[0]["text"] and picture(wild, "memory")
    assert not given[2].any()


def test_the_widget_answers_a_browsers_messages_with_json():
    explorer, answers = KERNEL[(2, 2), (32, 32)].explore(*arguments(40)), []
    explorer.send = answers.append
    element, thread = {"kind": "element", "at": [2, 0, 1]}, {"kind": "thread", "at": [0, 1, 1, 0, 33]}
    for change in ({"pick": element}, {"tab": "grid"}, {"corner:x": 1}, {"line": 7}, {"pick": thread}):
        explorer._handle_custom_msg({"id": 1, "change": change}, [])
        assert [part["type"] for part in json.loads(json.dumps(explorer.page))["parts"]].count("picture") == 1
    explorer._handle_custom_msg({"id": 2, "describe": thread}, [])
    assert answers[-1] == {"id": 2, "lines": [["thread", "(1, 1) of block (1, 1)"], ["warp", "1, lane 1"]]}


def test_a_cell_is_recognised_and_its_first_launch_is_explored(shell):
    with capture_output() as said:
        shell.run_cell_magic("polyacc", "--target sim", TRANSPOSE)
    assert "transpose[grid, block](...)" in said.stdout
    call = "transpose[1, (32, 32)](32, np.ones(1024, 'f'), b := np.zeros(1024, 'f'))"
    summary, explorer = run(shell, call)
    assert "line 7, read tile: 32 requests, 992 bank conflicts" in summary["text/plain"]
    assert "image/png" in explorer and shell.user_ns["b"].all() and not run(shell, call)


def test_a_benchmark_checks_a_kernel_against_plain_loops(target):
    def launched(source):
        return polymagic.compile(source, target=target)[lambda n, a, b: (-(-n // 32),) * 2, (32, 32)]

    rivals = {
        "loops": polymagic.compile(LOOPS, target="cpu"),
        "wrong": launched(TRANSPOSE.replace("= tile", "= -tile")),
    }
    timings = launched(TRANSPOSE).benchmark(
        arguments, [40], targets=[target], against=rivals, repeats=1, ceilings=False
    )
    own, loops, wrong = timings.results
    assert (own.status, loops.status, wrong.status) == (
        "simulated" if target == "sim" else "ok",
        "ok",
        "wrong",
    )
    assert own.check and bool(own.samples) == (target != "sim") and "argument 3 differs" in wrong.note


def test_our_jupyter_kernel_recognises_cuda_c_and_has_a_tooltip_for_it():
    assert _looks_foreign(TRANSPOSE) and _looks_foreign(f'extern "C" {TRANSPOSE}')
    sections = dict(tooltip(KERNEL, with_source=False))
    assert sections["Signature"] == "transpose(n, a, b)" and "written by hand" in sections["Plan"]

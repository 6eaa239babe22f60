"""The thread that is drawn for an iteration is the one that runs it.

Each program stores MARK in `who`. In the mapped kernels that constant is replaced by the thread's own
indices, so the simulator writes down who ran each iteration.
"""

import dataclasses

import numpy as np
import pytest

import polymagic
from polymagic.ir import nodes as ir
from polymagic.ir.operations import cast, op, total
from polymagic.ir.traverse import rewrite
from polymagic.lower.gpu.grid import place
from tests.views.pages import coloured, iteration, picture, session

MARK = 987654321
PLACES = ["thread.x", "thread.y", "thread.z", "block.x", "block.y", "block.z"]


def signed(program, *args):
    """Make a program's kernels store their indices, ten bits each, in place of MARK."""

    def rule(node):
        if isinstance(node, ir.Launch) and node.narrowed:
            return dataclasses.replace(node, narrowed=rewrite(node.narrowed, rule))
        if isinstance(node, ir.Const) and node.value == MARK:
            return cast(total(op("mul", place(name), 1024**k) for k, name in enumerate(PLACES)), node.type)
        return node

    mapped = program.inspect(args, {})[0].gpu()
    mapped.function = dataclasses.replace(mapped.function, body=rewrite(mapped.function.body, rule))
    return program


def nest(loops, work="", element="[i][j]", shape="[n][n]"):
    return f"void f(int n, long who{shape}, double A{shape}, double B{shape}) {{ {loops} {{ {work} who{element} = {MARK}; }} }}"


SQUARE = "for (int i = 1; i < n; i++) for (int j = 1; j < n; j++)"
TRIANGLE = "for (int i = 3; i < n; i++) for (int j = i; j < n; j++)"
PRODUCT = "double s = 0; for (int k = 0; k < n; k++) s += B[i][k] * B[k][j]; A[i][j] = s;"
WAVE = nest(SQUARE).replace(f"{MARK}", f"who[i - 1][j] + who[i][j - 1] == -7 ? 0 : {MARK}")
CASES = {
    "plain": (nest(TRIANGLE), "plain", 45),
    "vectors": (nest(TRIANGLE, "A[i][j] = B[i][j];"), None, 88),
    "vectors that are not aligned": (nest(TRIANGLE, "A[i][j] = B[i][j];"), None, 87),
    "register tiles": (nest(SQUARE, PRODUCT), None, 72),
    "transposition": (nest(SQUARE, "A[i][j] = B[j][i];"), None, 70),
    "wavefront of tiles": (WAVE, None, 75),
    "plain wavefront": (WAVE, "plain", 30),
    "host loop": (nest(TRIANGLE).replace(f"{MARK}", f"who[i - 1][n - 1 - j] == -7 ? 0 : {MARK}"), None, 30),
    "tiles of the user": (nest(SQUARE, PRODUCT), "tile(i=8, j=12); per_thread(i=2, j=3)", 30),
    "skewed by the user": (nest(TRIANGLE), "skew(j, i); reverse(i); bind(i=x)", 30),
    "wavefront of the user": (WAVE, "tile(i=4, j=4)", 15),
    "strip": (nest("for (int i = 0; i < n - 70; i++) for (int j = i; j < i + 70; j++)"), None, 110),
    "strides": (nest("for (int i = 1; i < n; i++) for (int j = 0; j < n; j++) if (j % 3 == 2)"), None, 70),
    "a block for each row": (nest(TRIANGLE), "nest 1 on gpu: parallel(i); spread(j=32)", 70),
    "teams along x": (nest(TRIANGLE), "nest 1 on gpu: parallel(i); spread(j=4); teams(i=8)", 30),
    "smaller tiles": (nest(SQUARE, PRODUCT), "nest 1 on gpu: parallel(i, j); per_thread(i=4, j=4); stage(B); shrink(j=16)", 72),
    "host loop in one block": (nest(TRIANGLE).replace(f"{MARK}", f"who[i - 1][n - 1 - j] == -7 ? 0 : {MARK}"), None, 40),
    "four loops": (nest(f"for (int a = 0; a < 3; a++) for (int b = 1; b < 3; b++) {SQUARE}", "", "[a][b][i][j]", "[3][3][n][n]"), None, 20),
}  # fmt: skip

ALTERNATIVES = "a block for each row", "teams along x", "smaller tiles", "host loop in one block"


def check(found, who, launches):
    context = found.context
    (statement,) = [
        s for s in context.region_plan.scop.statements if any(a.storage.name == "who" for a in s.accesses)
    ]
    points = np.argwhere(who >= 0)
    assert len(points) > 30
    for point in map(tuple, points.tolist()):
        thread = context.focus.owner(statement, point)
        assert (*thread.index, *thread.block) == tuple(who[point] >> 10 * k & 1023 for k in range(6)), point
    drawn = [(k.name, context.focus.launch(k, outer).grid, k.block) for k, outer in context.launches[0]]
    assert drawn == [(each.kernel, each.grid, each.block) for each in launches]

    # And the other way about, as the pictures have it.
    point = tuple(points[len(points) // 3].tolist())
    found.change({"pick": iteration(context.region_plan.scop.statements.index(statement), *point)})
    thread, grid = found.context.focus.thread, picture(found, "grid")
    assert coloured(grid, "lit") == {found.context.focus.at(thread)}
    own = [dot["at"][1:] for dot in picture(found, "iterations")["dots"] if dot.get("lit")]
    assert own and all(who[tuple(at[: who.ndim])] == who[point] for at in own)


@pytest.mark.parametrize("name", CASES)
def test_the_thread_drawn_is_the_one_that_ran(name):
    source, schedule, n = CASES[name]
    shape = (3, 3, n, n) if name == "four loops" else (n, n)
    program = signed(polymagic.compile(source, target="sim", schedule=schedule))
    program(n, who := np.full(shape, -1), np.zeros(shape), np.ones(shape))
    found = session(source, options={"schedule": schedule}, sizes={"n": n})
    check(found, who, program.last_run.launches)
    kernel = found.context.thread.kernel
    assert kernel.is_wavefront == name.startswith("wavefront of")
    assert bool(kernel.outer) == ("wavefront" in name or "host loop" in name)
    assert kernel.placement.is_alternative == (name in ALTERNATIVES)
    assert name != "register tiles" or len(kernel.tiling.points) == 16


def test_the_sources_own_mapping():
    pytest.importorskip("iree.compiler")
    dims = [
        f"#gpu.loop_dim_map<processor = {p}, map = (d) -> (d), bound = (d) -> (d)>"
        for p in ("block_y", "thread_x")
    ]
    source = f"""func.func @f(%n: index, %who: memref<?x?xi64>) {{
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %c5 = arith.constant 5 : index
      %mark = arith.constant {MARK} : i64
      scf.parallel (%i, %j) = (%c1, %c2) to (%c5, %n) step (%c1, %c1) {{
        memref.store %mark, %who[%i, %j] : memref<?x?xi64>
      }} {{mapping = [{", ".join(dims)}]}}
      return
    }}"""
    program = signed(polymagic.compile(source, target="sim"))
    program(300, who := np.full((5, 300), -1))
    check(session(source, sizes={"n": 300}), who, program.last_run.launches)


@pytest.mark.parametrize("name", ["plain", "vectors", "register tiles"])
def test_as_many_threads_are_drawn_at_work_as_the_simulator_counts(name):
    source, schedule, n = CASES[name]
    program = polymagic.compile(source, target="sim", schedule=schedule)
    program(n, np.zeros((n, n), np.int64), np.zeros((n, n)), np.ones((n, n)))
    grid = picture(session(source, options={"schedule": schedule}, sizes={"n": n}), "grid")
    assert len(coloured(grid, "work")) == program.last_run.counters.working_threads

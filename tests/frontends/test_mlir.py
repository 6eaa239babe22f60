import itertools
import operator
import re
import sys

import numpy as np
import pytest

import polymagic
from polymagic import views
from polymagic.errors import FallbackWarning

pytest.importorskip("iree.compiler")

TARGETS = ("serial", "cpu", "sim")
CONSTANTS = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3, 4, 8))
V, M = "memref<?xf64>", "memref<?x?xf64>"


def function(signature, body, before=""):
    """`%n` is the first extent of `%A`, where that is a `V` or an `M`."""
    size = "".join(f"%n = memref.dim %A, %c0 : {t}" for t in (V, M) if f"%A: {t}" in signature)
    end = "" if "->" in signature.rpartition(")")[2] or ") -> (" in signature else "return"
    return f"{before}\nfunc.func @f{signature} {{\n{CONSTANTS}\n{size}\n{body}\n{end}\n}}"


def data(*shape):
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(float)


def agrees(source, oracle, *args, targets=TARGETS):
    """Gives the program of the last target."""
    program = polymagic.compile(source)
    for target in targets:
        got, wanted = ([a.copy() if isinstance(a, np.ndarray) else a for a in args] for _ in range(2))
        program = program.using(target=target)
        np.testing.assert_equal(program(*got), oracle(*wanted))
        np.testing.assert_equal(got, wanted)
    return program


def table(type, lines, *columns):
    """Each line is an operation on `%x` and `%y` that ends in its result's type."""
    body = [f"%{v} = memref.load %{v.upper()}[%i] : memref<?x{type}>" for v in "xy"]
    outputs = []
    for k, (text, result) in enumerate(lines):
        body += [f"%r{k} = {text}", f"memref.store %r{k}, %R{k}[%i] : memref<?x{result}>"]
        outputs.append(np.zeros(len(columns[0]), {"i1": bool, "i8": "i1", "i32": "i4", "f64": "f8"}[result]))
    results = "".join(f", %R{k}: memref<?x{result}>" for k, (_, result) in enumerate(lines))
    loop = f"%m = memref.dim %X, %c0 : memref<?x{type}>\naffine.for %i = 0 to %m {{\n" + "\n".join(body) + "}"
    source = function(f"(%X: memref<?x{type}>, %Y: memref<?x{type}>{results})", loop)
    polymagic.compile(source, target="serial")(*columns, *outputs)
    return outputs


def test_each_integer_operation_says_how_it_reads_its_operands():
    x, y = np.array(list(itertools.product([-128, -7, -1, 0, 1, 6, 127], [-128, -3, 1, 2, 7])), "i1").T.copy()
    u, v, wide = x.view("u1"), y.view("u1"), x.astype(int)
    wanted = {
        "addi": x + y, "muli": x * y, "divsi": np.trunc(wide / y), "remsi": np.fmod(x, y), "divui": u // v,
        "remui": u % v, "floordivsi": wide // y, "ceildivsi": -(-wide // y), "ceildivui": np.ceil(u / v),
        "minui": np.minimum(u, v), "maxsi": np.maximum(x, y), "shrui": u >> (v & 7), "shrsi": x >> (y & 7),
    }  # fmt: skip
    lines = [(f"arith.{name} %x, %y : i8", "i8") for name in wanted]
    lines += [(f"math.{name} %x : i8", "i8") for name in ("ctpop", "ctlz", "cttz")]
    lines += [("arith.cmpi ugt, %x, %y : i8", "i1"), ("arith.trunci %x : i8 to i1", "i1")]
    lines += [("arith.extui %x : i8 to i32", "i32"), ("arith.uitofp %x : i8 to f64", "f64")]
    counts = [
        [8 - int(n).bit_length() for n in u],
        [(n & -n).bit_length() - 1 if n else 8 for n in u.tolist()],
    ]
    expected = [*wanted.values(), np.bitwise_count(u), *counts, u > v, x & 1, u, u]
    for line, got, each in zip(lines, table("i8", lines, x, y), expected, strict=True):
        assert got.tolist() == np.array(each).astype(int).astype(got.dtype).tolist(), line


@pytest.mark.parametrize("bits", [8, 64])
def test_wide_products_carries_and_powers(bits):
    t, top = f"i{bits}", 1 << bits
    body = f"""%s:2 = arith.mulsi_extended %x, %y : {t}
    %u:2 = arith.mului_extended %x, %y : {t}
    %a:2 = arith.addui_extended %x, %y : {t}, i1
    %p = math.ipowi %x, %y : {t}
    return %s#0, %s#1, %u#1, %p, %a#1 : {t}, {t}, {t}, {t}, i1"""
    program = polymagic.compile(function(f"(%x: {t}, %y: {t}) -> ({t}, {t}, {t}, {t}, i1)", body))
    for x, y in itertools.product([-top // 2, -77, -1, 1, 3, top // 2 - 1], repeat=2):
        power = pow(x, abs(y), top) if y >= 0 or abs(x) == 1 else 0
        wanted = x * y, x * y >> bits, (x % top) * (y % top) >> bits, power, x % top + y % top >= top
        assert [n % top for n in program(x, y)] == [n % top for n in wanted]


def test_true_is_minus_one_to_a_signed_operation():
    x, y = np.array([False, False, True, True]), np.array([False, True, False, True])
    lines = [("arith.addi %x, %y : i1", "i1"), ("arith.cmpi slt, %x, %y : i1", "i1")]
    lines += [("arith.extsi %x : i1 to i32", "i32"), ("arith.extui %x : i1 to i32", "i32")]
    np.testing.assert_equal(table("i1", lines, x, y), [x ^ y, x > y, -1 * x, 1 * x])


def test_comparisons_and_extremes_of_floats_know_nan_and_signed_zeros():
    x, y = np.array(list(itertools.product([np.nan, -0.0, 0.0, 1.5], repeat=2))).T.copy()
    nan = np.isnan(x + y)
    tests = {name: getattr(operator, name)(x, y) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
    wanted = {f"o{name}": held & ~nan for name, held in tests.items()} | {"ord": ~nan, "uno": nan}
    wanted |= {f"u{name}": held | nan for name, held in tests.items()} | {"true": nan | ~nan}
    lines = [(f"arith.cmpf {name}, %x, %y : f64", "i1") for name in wanted]
    lines += [(f"arith.{name} %x, %y : f64", "f64") for name in ("maxnumf", "minimumf")]
    *got, least = table("f64", lines, x, y)
    np.testing.assert_equal(got[:-1], list(wanted.values()))
    np.testing.assert_array_equal(got[-1], np.fmax(x, y))
    np.testing.assert_array_equal(least, np.minimum(x, y))
    assert (np.signbit(least) == np.signbit(x) | np.signbit(y))[~nan].all()


def test_calls_swaps_while_and_several_results():
    helper = """func.func private @gcd(%a: i32, %b: i32) -> i32 {
      %zero = arith.constant 0 : i32
      %r:2 = scf.while (%x = %a, %y = %b) : (i32, i32) -> (i32, i32) {
        %go = arith.cmpi ne, %y, %zero : i32
        scf.condition(%go) %x, %y : i32, i32
      } do {
      ^bb0(%x: i32, %y: i32):
        %m = arith.remsi %x, %y : i32
        scf.yield %y, %m : i32, i32
      }
      return %r#0 : i32
    }"""
    body = """%g = func.call @gcd(%p, %q) : (i32, i32) -> i32
    %r:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%x = %p, %y = %q) -> (i32, i32) { scf.yield %y, %x : i32, i32 }
    %h = scf.while (%x = %w) : (f64) -> f64 {
      %root = math.sqrt %x : f64
      %two = arith.constant 2.0 : f64
      %go = arith.cmpf ogt, %root, %two : f64
      scf.condition(%go) %root : f64
    } do { ^bb0(%x: f64): scf.yield %x : f64 }
    return %g, %r#0, %r#1, %h : i32, i32, i32, f64"""
    source = function("(%p: i32, %q: i32, %w: f64) -> (i32, i32, i32, f64)", body, helper)
    agrees(source, lambda p, q, w: (6, q, p, 2.0), 84, 18, 256.0)
    assert polymagic.compile(source)(q=4, p=6, w=1) == (2, 4, 6, 1.0)


def test_affine_bounds_sets_and_reductions():
    body = f"""%s = affine.parallel (%i) = (max(1, %k)) to (min(symbol(%n), 30)) step (2) reduce ("addf") -> f64 {{
      %v = affine.if affine_set<(i) : (i mod 3 == 0, 20 - i >= 0)>(%i) -> f64 {{
        %a = affine.load %A[(%i - 2) ceildiv 3 + 1] : {V}
        affine.yield %a : f64
      }} else {{
        %a = affine.load %A[-%i + symbol(%n) - 1] : {V}
        affine.yield %a : f64
      }}
      affine.yield %v : f64
    }}
    return %s : f64"""

    def oracle(A, k):
        return sum(A[-((2 - i) // 3) + 1] if i % 3 == 0 and i <= 20 else A[-1 - i] for i in range(k, 30, 2))

    agrees(function(f"(%A: {V}, %k: index) -> f64", body), oracle, data(40), 3)


def test_linalg_keeps_its_lines_and_checks_shapes():
    body = f"""%z = arith.constant 0.0 : f64
    linalg.fill ins(%z : f64) outs(%C : {M})
    linalg.matmul ins(%A, %B : {M}, {M}) outs(%C : {M}) loc("model.py":900:1)
    linalg.generic {{indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}}
      ins(%C : {M}) outs(%S : {V}) {{
    ^bb0(%c: f64, %s: f64):
      %j = linalg.index 1 : index
      %odd = arith.index_cast %j : index to i1
      %t = arith.addf %c, %s : f64
      %u = arith.select %odd, %t, %s : f64
      linalg.yield %u : f64
    }}"""
    source = function(f"(%A: {M}, %B: {M}, %C: {M}, %S: {V})", body)

    def oracle(A, B, C, S):
        C[...] = A @ B
        S += C[1::2].sum(0)

    program = agrees(source, oracle, data(5, 4), data(4, 6), data(5, 6), data(6))
    line = 1 + next(k for k, text in enumerate(source.split("\n")) if "matmul" in text)
    verdicts = [loop.verdict for loop in program.plan().loops if loop.line == line]
    assert verdicts == ["parallel", "parallel", "sequential"]
    with pytest.raises(ValueError, match=f"line {line}.*`B`"):
        program(data(5, 4), data(3, 6), data(5, 6), data(6))


def test_a_convolution_a_transpose_and_a_map():
    body = f"""linalg.conv_1d ins(%A, %K : {V}, {V}) outs(%B : {V})
    linalg.map {{ arith.mulf }} ins(%B, %B : {V}, {V}) outs(%B : {V})
    linalg.transpose ins(%P : {M}) outs(%Q : {M}) permutation = [1, 0]"""

    def oracle(A, K, B, P, Q):
        B[:], Q[:] = (B + np.correlate(A, K)) ** 2, P.T

    source = function(f"(%A: {V}, %K: {V}, %B: {V}, %P: {M}, %Q: {M})", body)
    agrees(source, oracle, data(9), data(3), data(7), data(2, 3), data(3, 2), targets=["cpu"])


ROW = "memref<3xf64, strided<[2], offset: ?>>"


def test_views_globals_and_a_returned_allocation():
    body = f"""%row = memref.subview %A[%k, 1] [1, 3] [1, 2] : memref<4x8xf64> to {ROW}
    %g = memref.get_global @weights : memref<3xf64>
    memref.copy %g, %row : memref<3xf64> to {ROW}
    %cube = memref.expand_shape %A [[0], [1, 2]] output_shape [4, 2, 4] : memref<4x8xf64> into memref<4x2x4xf64>
    %tall = memref.collapse_shape %cube [[0, 1], [2]] : memref<4x2x4xf64> into memref<8x4xf64>
    %t = memref.transpose %tall (i, j) -> (j, i) : memref<8x4xf64> to memref<4x8xf64, strided<[1, 4]>>
    %out = memref.alloc() : memref<4x8xf64>
    memref.copy %t, %out : memref<4x8xf64, strided<[1, 4]>> to memref<4x8xf64>
    %flat = memref.reinterpret_cast %A to offset: [0], sizes: [32], strides: [1] : memref<4x8xf64> to memref<32xf64>
    %x = affine.load %flat[19] : memref<32xf64>
    memref.store %x, %s[] : memref<f64>
    return %out : memref<4x8xf64>"""
    weights = 'memref.global "private" constant @weights : memref<3xf64> = dense<[0.5, 1.5, 2.5]>'

    def oracle(A, k, s):
        A[k, 1:7:2] = 0.5, 1.5, 2.5
        s[...] = A.flat[19]
        return A.reshape(8, 4).T

    source = function("(%A: memref<4x8xf64>, %k: index, %s: memref<f64>) -> memref<4x8xf64>", body, weights)
    agrees(source, oracle, data(4, 8), 2, np.array(0.0))


@pytest.mark.parametrize("target", TARGETS)
def test_a_subview_has_bounds_of_its_own(target):
    body = f"""%row = memref.subview %A[%c1] [3] [2] : {V} to {ROW}
    scf.for %i = %c0 to %k step %c1 {{ memref.store %x, %row[%i] : {ROW} }}"""
    program = polymagic.compile(function(f"(%A: {V}, %k: index, %x: f64)", body), target=target)
    A = np.zeros(40)
    with pytest.raises(IndexError, match=r"index 3 .*`row`"):
        program(A, 4, 1.0)
    assert not A.any()
    program(A[::2], 3, 1.0)
    assert A.nonzero()[0].tolist() == [2, 6, 10]


def test_buffers_swap_through_iter_args():
    body = f"""%T = memref.alloc(%n) : {V}
    %r:2 = scf.for %t = %c0 to %c3 step %c1 iter_args(%from = %A, %to = %T) -> ({V}, {V}) {{
      linalg.add ins(%from, %from : {V}, {V}) outs(%to : {V})
      scf.yield %to, %from : {V}, {V}
    }}
    memref.copy %r#0, %A : {V} to {V}
    memref.dealloc %T : {V}"""
    agrees(function(f"(%A: {V})", body), lambda A: np.copyto(A, 8 * A), data(9))


def test_a_step_must_be_positive():
    body = f"scf.for %i = %c0 to %n step %k {{ memref.store %x, %A[%i] : {V} }}"
    source = function(f"(%A: {V}, %k: index, %x: f64)", body)
    program = agrees(source, lambda A, k, x: A[::k].fill(x), data(20), 3, 0.5)
    with pytest.raises(ValueError, match="step"):
        program(data(20), 0, 0.5)


def parallel(counters, stops, processors, body, steps=None):
    maps = (
        f"#gpu.loop_dim_map<processor = {p}, map = (d) -> (d), bound = (d) -> (d)>"
        for p in processors.split()
    )
    zeros, ones = (", ".join([c] * len(processors.split())) for c in ("%c0", "%c1"))
    loop = f"scf.parallel ({counters}) = ({zeros}) to ({stops}) step ({steps or ones})"
    return f"{loop} {{\n{body}\n}} {{mapping = [{', '.join(maps)}]}}\n"


def doubled(index, type=V):
    return f"%a = memref.load %A[{index}] : {type}\n%d = arith.addf %a, %a : f64\nmemref.store %d, %A[{index}] : {type}"


def double(A, *_):
    A *= 2


def shapes(program):
    return [(launch.grid, launch.block) for launch in program.last_run.launches]


def test_a_mapping_is_kept_though_another_would_be_chosen():
    loops = parallel("%i, %j", "%n, %c3", "thread_x block_y", doubled("%i, %j", M))
    program = agrees(function(f"(%A: {M})", loops), double, data(700, 3))
    assert shapes(program) == [((1, 3, 1), (256, 1, 1))]
    assert [loop.gpu for loop in program.plan().loops] == [("thread x",), ("block y",)]
    assert views.figure(program, "grid").findobj(lambda artist: "block y (j)" in str(artist))
    assert all(program.code(stage) for stage in ("schedule", "host", "cuda", "ptx"))


@pytest.mark.parametrize(("tile", "threads"), [(8, 8), (5000, 1024)])
def test_the_block_is_the_bound_of_a_tile_within_the_limits(tile, threads):
    inner = parallel("%j", "%w", "thread_x", "%k = arith.addi %i, %j : index\n" + doubled("%k"))
    width = f"%w = affine.min affine_map<(i)[n] -> ({tile}, n - i)>(%i)[%n]\n"
    loops = f"%t = arith.constant {tile} : index\n" + parallel("%i", "%n", "block_x", width + inner, "%t")
    program = agrees(function(f"(%A: {V})", loops), double, data(2 * tile + 3), targets=["sim"])
    assert shapes(program) == [((3, 1, 1), (threads, 1, 1))]
    assert not program.plan().notes
    program(np.zeros(0))


@pytest.mark.parametrize(("room", "threads"), [("n - i", 9), ("2 - i", 256)])
def test_a_product_is_bounded_only_if_no_factor_is_negative(room, threads):
    width = f"%w = affine.min affine_map<(i)[n] -> (3, {room})>(%i)[%n]\n%s = arith.muli %w, %w : index\n"
    loops = parallel("%i", "%n", "block_x", width + parallel("%j", "%s", "thread_x", doubled("%i, %j", M)))

    def oracle(A):
        for i in range(8):
            A[i, : min(3, (8 if "n" in room else 2) - i) ** 2] *= 2

    program = agrees(function(f"(%A: {M})", loops), oracle, data(8, 25))
    assert shapes(program) == [((8, 1, 1), (threads, 1, 1))]
    assert "proved" in program.plan().loops[1].reason and not program.plan().notes


def test_the_threads_of_a_block_share_what_stands_between_its_loops():
    fill = f"%a = memref.load %A[%i, %j] : {M}\nmemref.store %a, %T[%j] : memref<8xf64>"
    mirror = f"""%k = affine.apply affine_map<(j) -> (7 - j)>(%j)
    %a = memref.load %T[%k] : memref<8xf64>
    %b = arith.addf %a, %old : f64
    memref.store %b, %A[%i, %j] : {M}"""
    body = f"""%T = memref.alloca() : memref<8xf64>
    %old = memref.load %A[%i, %c0] : {M}
    {doubled("%i, %c1", M).replace("%a", "%first")}
    {parallel("%j", "%c8", "thread_x", fill)}
    {parallel("%j", "%c4", "thread_y", mirror)}"""

    def oracle(A):
        A[:, 1] *= 2
        A[:, :4] = A[:, 7:3:-1] + A[:, :1]

    program = agrees(function(f"(%A: {M})", parallel("%i", "%n", "block_x", body)), oracle, data(5, 8))
    assert shapes(program) == [((5, 1, 1), (8, 4, 1))]
    assert program.last_run.launches[0].shared_bytes == 64


def test_a_failed_check_between_barriers_is_an_index_error():
    inner = parallel("%j", "%c8", "thread_x", f"%k = arith.muli %j, %j : index\n{doubled('%i, %k', M)}")
    body = f"scf.for %t = %c0 to %k0 step %c1 {{ {inner} }}"
    program = polymagic.compile(
        function(f"(%A: {M}, %k0: index)", parallel("%i", "%n", "block_x", body)), target="sim"
    )
    with pytest.raises(IndexError):
        program(data(5, 20), 1000)


def test_forall_is_mapped_too():
    body = f"""scf.forall (%k, %j) in (6, 2) {{
      %p:2 = affine.delinearize_index %k into (2, 3) : index, index
      %q = affine.linearize_index [%p#1, %j] by (3, 2) : index
      {doubled("%p#0, %q", M)}
    }} {{mapping = [#gpu.block<x>, #gpu.thread<y>]}}"""
    assert shapes(agrees(function(f"(%A: {M})", body), double, data(2, 6))) == [((6, 1, 1), (1, 2, 1))]


def test_a_mapped_reduction_keeps_its_order():
    reduce = "scf.reduce(%a : f64) { ^bb0(%x: f64, %y: f64): %z = arith.addf %x, %y : f64  scf.reduce.return %z : f64 }"
    loop = parallel("%i", "%n", "thread_x", f"%a = memref.load %A[%i] : {V}\n{reduce}")
    body = "%s = " + loop.replace("step (%c1)", "step (%c1) init (%w) -> f64") + "return %s : f64"
    source = function(f"(%A: {V}, %w: f64) -> f64", body)
    program = agrees(source, lambda A, w: np.cumsum([w, *A])[-1], data(300) / 7, 0.1)
    assert "reduction" in program.plan().notes[0]


def test_one_thread_does_a_blocks_copy_and_each_thread_its_own_while():
    line = "memref<8xf64, strided<[1], offset: ?>>"
    halve = f"""%a = memref.load %T[%j] : memref<8xf64>
    %h = scf.while (%x = %a) : (f64) -> f64 {{
      %y = arith.mulf %x, %half : f64
      %go = arith.cmpf ogt, %y, %half : f64
      scf.condition(%go) %y : f64
    }} do {{ ^bb0(%x: f64): scf.yield %x : f64 }}
    memref.store %h, %row[%j] : {line}"""
    body = f"""%T = memref.alloca() : memref<8xf64>
    %row = memref.subview %A[%i, 0] [1, 8] [1, 1] : memref<4x8xf64> to {line}
    memref.copy %row, %T : {line} to memref<8xf64>
    {parallel("%j", "%c8", "thread_x", halve)}"""

    def oracle(A, half):
        A *= half
        while (more := half < A).any():
            A[more] *= half

    source = function("(%A: memref<4x8xf64>, %half: f64)", parallel("%i", "%c4", "block_x", body))
    assert shapes(agrees(source, oracle, data(4, 8), 0.5)) == [((4, 1, 1), (8, 1, 1))]


def test_a_loop_around_a_mapped_one_launches_it():
    loops = f"scf.for %t = %c0 to %c3 step %c1 {{ {parallel('%i', '%n', 'block_x', doubled('%i'))} }}"
    program = agrees(function(f"(%A: {V})", loops), lambda A: np.copyto(A, 8 * A), data(6))
    assert shapes(program) == [((6, 1, 1), (1, 1, 1))] * 3


SHIFT = f"%k = arith.addi %i, %c1 : index\n%a = memref.load %A[%i] : {V}\nmemref.store %a, %A[%k] : {V}"
SCRATCH = f"""%a = memref.load %A[%i] : {V}
memref.store %a, %T[] : memref<f64>
scf.for %t = %c0 to %c1 step %c1 {{
  %b = memref.load %T[] : memref<f64>
  %d = arith.addf %b, %b : f64
  memref.store %d, %A[%i] : {V}
}}"""
SQUARES = "%s = arith.muli %i, %i : index\n" + parallel("%j", "%s", "thread_x", doubled("%i"))


@pytest.mark.parametrize(
    ("body", "oracle", "words"),
    [
        (SHIFT, lambda A: A[:5].fill(A[0]), r"i=1 reads A\[1\]"),
        (SCRATCH, lambda A: double(A[:4]), "`T`"),
        (SQUARES, lambda A: np.copyto(A[:4], A[:4] * 2 ** np.arange(4) ** 2), "loop j"),
        (
            SQUARES.replace("%A[%i]", "%A[%j]"),
            lambda A: np.copyto(A, A * [8, 4, 4, 4, 2, 2, 2, 2, 2]),
            "loop i",
        ),
    ],
    ids=["shift", "scratch", "not affine", "same elements"],
)
def test_iterations_that_conflict_run_in_their_original_order(body, oracle, words):
    source = function(
        f"(%A: {V})", "%T = memref.alloca() : memref<f64>\n" + parallel("%i", "%c4", "block_x", body)
    )
    with pytest.warns(FallbackWarning, match=words):
        program = agrees(source, oracle, data(9))
    assert not shapes(program) and "conflict" in program.plan().notes[0]


LOOKUP = "%k = memref.load %P[%j] : memref<?xindex>\n"
# A bound that is not linear, and that is 9 for the one block.
NINE = "%t = arith.addi %i, %c3 : index\n%s = arith.muli %t, %t : index\n"


def in_a_block(body):
    return parallel("%i", "%c1", "block_x", NINE + parallel("%j", "%s", "thread_x", body))


@pytest.mark.parametrize(
    "loops",
    [parallel("%j", "%n", "thread_x", LOOKUP + doubled("%k")), in_a_block(LOOKUP + doubled("%k"))],
    ids=["linear bound", "other bound"],
)
def test_a_scatter_is_mapped_only_on_a_claim(loops):
    source = function(f"(%A: {V}, %P: memref<?xindex>)", loops)

    def oracle(A, P):
        for k in P:
            A[k] *= 2

    with pytest.warns(FallbackWarning, match="not proved"):
        program = agrees(source, oracle, data(9), np.arange(9) // 3)
    assert not shapes(program) and program.plan().loops[-1].verdict == "sequential"
    (step,) = re.findall(r"`(assume_parallel\(.*?\))`", program.plan().notes[0])
    for target in TARGETS:
        program = program.using(schedule=step, target=target)
        program(A := data(9), np.arange(9)[::-1])
        assert A.tolist() == (2 * data(9)).tolist()
    loop = program.plan().loops[-1]
    assert len(shapes(program)) == 1 and loop.gpu == ("thread x",) and "you claim" in loop.reason
    with pytest.raises(polymagic.DeviceError, match="race"):
        program(A, np.arange(9) // 3)


def test_a_claim_covers_only_the_loop_that_it_names():
    loops = parallel("%i, %j", "%c2, %c4", "block_x thread_x", LOOKUP + doubled("%k"))
    source = function(f"(%A: {V}, %P: memref<?xindex>)", loops)
    program = polymagic.compile(source, target="sim", schedule="assume_parallel(j)")
    with pytest.warns(FallbackWarning, match=r"assume_parallel\(i\)"):
        program(A := np.ones(4), np.arange(4))
    assert A.tolist() == [4] * 4


def test_a_claim_accepts_a_conflict_that_the_sizes_avoid():
    body = SHIFT.replace("%c1", "%d")
    source = function(f"(%A: {V}, %d: index)", parallel("%i", "%c4", "block_x", body))
    program = polymagic.compile(source, target="sim", schedule="assume_parallel(i)")
    program(A := np.arange(8.0), 4)
    assert A.tolist() == [0, 1, 2, 3] * 2 and shapes(program) == [((4, 1, 1), (1, 1, 1))]


def test_a_stride_that_no_guard_tests_proves_nothing():
    source = function(f"(%A: {V}, %e: index)", in_a_block("%k = arith.muli %j, %e : index\n" + doubled("%k")))
    with pytest.warns(FallbackWarning):
        agrees(source, lambda A, d: np.copyto(A, 512 * A), np.ones(1), 0, targets=["sim"])


def test_a_proof_is_not_relied_on_for_numbers_beyond_its_limit():
    """The three subscripts differ unless the sum wraps."""
    body = "%k = affine.apply affine_map<(j)[d] -> ((j + d) mod 3)>(%j)[%e]\n" + doubled("%k")
    loops = in_a_block(f"%few = arith.cmpi slt, %j, %c3 : index\nscf.if %few {{ {body} }}")
    program = agrees(function(f"(%A: {V}, %e: index)", loops), double, data(3), 7, targets=["sim"])
    assert shapes(program) == [((1, 1, 1), (9, 1, 1))]
    with pytest.raises(OverflowError, match="beyond 2"):
        program(data(3), 2**63 - 2)


def test_a_subscript_that_could_wrap_proves_nothing():
    step = f"%far = arith.constant {1 << 62} : index\n%k = arith.muli %j, %far : index\n"
    body = step + f"%z = arith.cmpi eq, %k, %c0 : index\nscf.if %z {{ {doubled('%k')} }}"
    with pytest.warns(FallbackWarning):
        agrees(function(f"(%A: {V})", in_a_block(body)), lambda A: np.copyto(A, 8 * A), np.ones(1))


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        ("// old\nfunc @f() {\n return\n}", 2, "before 2021"),
        ("func.func @f() {\n %c = constant 0 : index\n return\n}", 2, "before 2021"),
        ("func.func @f(%x: f32) {\n\n %y = arith.addi %x, %x : i32\n return\n}", 3, "different type"),
        ("func.func @f(%x: f32) -> f64 {\n return %x : f32\n}", 2, "match"),
        ("func.func @f(%x: f32,\n %t: tensor<*xf32>) {\n return\n}", 2, "ranked"),
        ("func.func @f(%x: f32) {\n %h = arith.truncf %x : f32 to bf16\n return\n}", 2, "bf16"),
        ("func.func @f(%A: memref<*xf32>) {\n return\n}", 1, "ranked"),
        ("func.func @f() {\n func.call @f() : () -> ()\n return\n}", 2, "recursion"),
        ("func.func private @g()\nfunc.func @f() {\n func.call @g() : () -> ()\n return\n}", 3, "no body"),
        ("!m = memref<4xi1>\nfunc.func @f(%A: !m) {\n" + "".join(f"linalg.{name} ins(%A, %A : !m, !m) outs(%A : !m)\n" for name in ("add", "sub", "mul")) + "return }", 4, "linalg"),
        ("func.func @f() {\n cf.br ^next\n^next:\n return\n}", 2, "structured"),
        ("func.func @f() {\n %t = gpu.thread_id x\n return\n}", 2, "gpu.thread_id"),
        ("func.func @f() {\n" + "scf.execute_region {" * 50_000, 2, "limit"),
        ("func.func private @g()\n#m = affine_map<(d) -> (" + "-" * 500_000 + "d)>", 2, "limit"),
        ("func.func @f() {\n" + "".join(f"affine.for %i{k} = 0 to 2 {{\n" for k in range(25)) + "}" * 25 + "return }", 26, "24"),
    ],
    ids=itertools.count(),
)  # fmt: skip
def test_bad_input_is_refused_at_its_line(source, line, words):
    with pytest.raises(polymagic.SourceError, match=words) as caught:
        polymagic.compile(source)
    assert caught.value.line == line


def test_locations_and_many_globals_are_no_obstacle():
    lines = [f"memref.global @g{k} : memref<2xi32> = dense<{k}> loc(#loc1)" for k in range(120)]
    body = """%g = memref.get_global @g7 : memref<2xi32> loc(fused["a)":1:2, #loc1])
    return %g : memref<2xi32>"""
    source = function("() -> memref<2xi32>", body, "\n".join(lines)) + '\n#loc1 = loc("x.py":5:1)'
    assert polymagic.compile(source)().tolist() == [7, 7]


def test_without_the_extra_the_error_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "iree.compiler", None)
    with pytest.raises(polymagic.SourceError, match=r'pip install "\.\[mlir\]"'):
        polymagic.compile("func.func @f() { return }")


def test_bitcast_keeps_the_bits():
    source = "func.func @f(%x: f32) -> i32 {\n %b = arith.bitcast %x : f32 to i32\n return %b : i32\n}"
    assert polymagic.compile(source)(-1.5) == np.float32(-1.5).view(np.int32)

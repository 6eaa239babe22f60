"""MLIR on tensors, in StableHLO as JAX writes it and in the tensor and linalg dialects, against NumPy."""

import re

import numpy as np
import pytest

import polymagic

pytest.importorskip("iree.compiler")
on_each_target = pytest.mark.parametrize("target", ["serial", "cpu", "sim"])


def spelt(text):
    """`T4x6` is `tensor<4x6xf32>`, and `T` has rank 0. `I` is for i32, `U` for ui8, and `B` for i1."""
    types = {"T": "f32", "I": "i32", "U": "ui8", "B": "i1"}

    def tensor(found):
        return f"tensor<{found[2] + 'x' if found[2] else ''}{types[found[1]]}>"

    return re.sub(r"(?<![\w%])([TIUB])([\d?x]*)(?![\w?])", tensor, text).replace("hlo.", "stablehlo.")


def data(*shape):
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype("f4")


def agrees(text, target, args, wanted):
    program, before = polymagic.compile(spelt(text), target=target), [np.copy(each) for each in args]
    got = program(*args)
    for ours, theirs in zip(got if isinstance(got, tuple) else [got], wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    np.testing.assert_equal(list(args), before)
    return program


LAYER = """#loc1 = loc("x")
module @jit_layer attributes {mhlo.num_partitions = 1 : i32} {
  func.func public @main(%x: T8x5 loc(#loc1), %w: T5x3) -> (T8x3 {jax.result_info = "result"}, T8) {
    %b = hlo.constant dense<[1.0, -2.0, 3.0]> : T3
    %0 = hlo.dot_general %x, %w, contracting_dims = [1] x [0] : (T8x5, T5x3) -> T8x3 loc(#loc1)
    %1 = hlo.broadcast_in_dim %b, dims = [1] : (T3) -> T8x3
    %2 = hlo.add %0, %1 : T8x3
    %3 = call @relu(%2) : (T8x3) -> T8x3
    %low = hlo.constant dense<0xFF800000> : T
    %4 = hlo.reduce(%2 init: %low) applies hlo.maximum across dimensions = [1] : (T8x3, T) -> T8
    return %3, %4 : T8x3, T8
  }
  func.func private @relu(%x: T8x3) -> T8x3 {
    %zero = hlo.constant dense<0.0> : T8x3
    %0 = hlo.maximum %x, %zero : T8x3
    return %0 : T8x3
  }
}"""


@on_each_target
def test_a_layer_as_jax_exports_it(target):
    x, w = data(8, 5), data(5, 3)
    y = x @ w + np.float32([1, -2, 3])
    program = agrees(LAYER, target, (x, w), (np.maximum(y, 0), y.max(1)))
    product = [loop.verdict for loop in program.plan().loops if loop.line == 5]
    assert product == ["parallel", "parallel", "sequential"]


SHAPES = """func.func @f(%x: T4x6) -> (T3x8, T2x3, T6x10, T8x6, T4x6, T2x3, T4x6) {
  %nine = hlo.constant dense<9.0> : T
  %zero = hlo.constant dense<0.0> : T
  %t = hlo.transpose %x, dims = [1, 0] : (T4x6) -> T6x4
  %0 = hlo.reshape %t : (T6x4) -> T3x8
  %r = hlo.reverse %x, dims = [1] : T4x6
  %1 = hlo.slice %r [1:3, 0:6:2] : (T4x6) -> T2x3
  %2 = hlo.pad %x, %nine, low = [2, -1], high = [0, 0], interior = [0, 1] : (T4x6, T) -> T6x10
  %i = hlo.iota dim = 1 : T4x6
  %3 = hlo.concatenate %x, %i, dim = 0 : (T4x6, T4x6) -> T8x6
  %4 = "hlo.reduce_window"(%x, %zero) <{padding = dense<[[0, 0], [5, 0]]> : tensor<2x2xi64>,
      window_dimensions = array<i64: 1, 6>}> ({
    ^bb0(%a: T, %b: T): %c = hlo.add %a, %b : T hlo.return %c : T }) : (T4x6, T) -> T4x6
  %5 = "hlo.reduce_window"(%x, %nine) <{window_dimensions = array<i64: 2, 2>,
      window_strides = array<i64: 2, 2>}> ({
    ^bb0(%a: T, %b: T): %c = hlo.minimum %a, %b : T hlo.return %c : T }) : (T4x6, T) -> T2x3
  %s:2 = "hlo.sort"(%x, %i) <{dimension = 1 : i64, is_stable = true}> ({
    ^bb0(%a: T, %b: T, %p: T, %q: T):
      %c = hlo.compare LT, %a, %b, TOTALORDER : (T, T) -> B
      hlo.return %c : B }) : (T4x6, T4x6) -> (T4x6, T4x6)
  return %0, %1, %2, %3, %4, %5, %s#1 : T3x8, T2x3, T6x10, T8x6, T4x6, T2x3, T4x6
}"""


@on_each_target
def test_shapes_windows_and_sorting(target):
    x, padded = data(4, 6), np.full((6, 11), 9, "f4")
    padded[2:, ::2] = x
    wanted = (
        x.T.reshape(3, 8),
        x[1:3, ::-2],
        padded[:, 1:],
        np.concatenate([x, np.indices(x.shape, "f4")[1]]),
        x.cumsum(1),
        x.reshape(2, 2, 3, 2).min((1, 3)),
        x.argsort(1, kind="stable").astype("f4"),
    )
    agrees(SHAPES, target, (x,), wanted)


INDEXING = """func.func @f(%x: T5x2, %at: I4x1, %k: I, %u: U4, %v: U4) -> (T4x2, T5x2, T2x2, U4, U4, T1x2x3) {
  %0 = "hlo.gather"(%x, %at) <{dimension_numbers = #hlo.gather<offset_dims = [1], collapsed_slice_dims = [0],
      start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 2>}> : (T5x2, I4x1) -> T4x2
  %1 = "hlo.scatter"(%x, %at, %0) <{scatter_dimension_numbers = #hlo.scatter<update_window_dims = [1],
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
    ^bb0(%a: T, %b: T): %c = hlo.add %a, %b : T hlo.return %c : T }) : (T5x2, I4x1, T4x2) -> T5x2
  %2 = hlo.dynamic_slice %x, %k, %k, sizes = [2, 2] : (T5x2, I, I) -> T2x2
  %3 = hlo.divide %u, %v : U4
  %4 = hlo.shift_left %u, %v : U4
  %image = hlo.reshape %x : (T5x2) -> T1x5x2
  %taps = hlo.constant dense<[[[1.0, 0.0, 2.0], [0.0, 1.0, 3.0]], [[4.0, 1.0, 0.0], [0.0, 5.0, 1.0]]]> : T2x2x3
  %5 = hlo.convolution(%image, %taps) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
      window = {stride = [3], pad = [[1, 0]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
      : (T1x5x2, T2x2x3) -> T1x2x3
  return %0, %1, %2, %3, %4, %5 : T4x2, T5x2, T2x2, U4, U4, T1x2x3
}"""


@on_each_target
def test_places_out_of_range_are_clamped_or_dropped(target):
    x, at, taps = (
        data(5, 2),
        np.int32([[3], [9], [3], [-1]]),
        [[[1, 0, 2], [0, 1, 3]], [[4, 1, 0], [0, 5, 1]]],
    )
    summed, taps = x.copy(), np.float32(taps)
    summed[3] *= 3
    convolved = np.array([[x[0] @ taps[1], x[2] @ taps[0] + x[3] @ taps[1]]])
    u, v = np.uint8([200, 7, 5, 100]), np.uint8([2, 0, 9, 2])
    wanted = x[[3, 4, 3, 0]], summed, x[3:], np.uint8([100, 255, 0, 50]), u << v, convolved
    agrees(INDEXING, target, (x, at, 7, u, v), wanted)


LOOP = """func.func @f(%x: T6, %n: I) -> (T6, T6, T6, T6) {
  %zero = hlo.constant dense<0> : I
  %one = hlo.constant dense<1> : I
  %y = hlo.negate %x : T6
  %r:4 = hlo.while(%i = %zero, %a = %y, %b = %y, %c = %x) : I, T6, T6, T6
  cond {
    %more = hlo.compare LT, %i, %n : (I, I) -> B
    hlo.return %more : B
  } do {
    %back = hlo.reverse %a, dims = [0] : T6
    %item = hlo.slice %y [0:1] : (T6) -> T1
    %new = hlo.dynamic_update_slice %a, %item, %i : (T6, T1, I) -> T6
    %sum = hlo.add %back, %new : T6
    %next = hlo.add %i, %one : I
    %chosen = "hlo.case"(%i) ({ hlo.return %sum : T6 }, { hlo.return %new : T6 }) : (I) -> T6
    hlo.return %next, %b, %chosen, %sum : I, T6, T6, T6
  }
  return %r#1, %r#2, %r#3, %x : T6, T6, T6, T6
}"""


@on_each_target
def test_an_update_leaves_alone_what_is_still_to_be_read(target):
    x = data(6)
    a, b, c = -x, -x, x
    for i in range(4):
        new = np.where(np.arange(6) == i, -x[0], a)
        a, b, c = b, new if i else a[::-1] + new, a[::-1] + new
    agrees(LOOP, target, (x, 4), (a, b, c, x))


LINALG = """func.func @f(%A: T?x?, %v: T?) -> (T?x?, T?, T?, T?, f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %A, %c0 : T?x?
  %empty = tensor.empty(%n, %n) : T?x?
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : T?x?) -> T?x?
  %square = linalg.matmul ins(%A, %A : T?x?, T?x?) outs(%zeros : T?x?) -> T?x?
  %row = tensor.extract_slice %square[1, 0] [1, %n] [1, 1] : T?x? to T?
  %changed = tensor.insert_slice %v into %square[1, 0] [1, %n] [1, 1] : T? into T?x?
  %twice = arith.addf %v, %v : T?
  %filled = scf.for %i = %c0 to %n step %c1 iter_args(%t = %v) -> T? {
    %x = tensor.extract %twice[%i] : T?
    %u = tensor.insert %x into %t[%i] : T?
    scf.yield %u : T?
  }
  %padded = tensor.pad %filled low[1] high[%n] { ^bb0(%k: index): tensor.yield %zero : f32 } : T? to T?
  %start = tensor.from_elements %zero : T
  %total = linalg.reduce { arith.addf } ins(%row : T?) outs(%start : T) dimensions = [0]
  %sum = tensor.extract %total[] : T
  return %changed, %row, %padded, %twice, %sum : T?x?, T?, T?, T?, f32
}"""


@on_each_target
def test_linalg_and_the_tensor_dialect(target):
    A, v = data(5, 5), data(5)
    changed = np.where(np.arange(5)[:, None] == 1, v, A @ A)
    wanted = changed, (A @ A)[1], np.pad(2 * v, (1, 5)), 2 * v, float((A @ A)[1].sum())
    program = agrees(LINALG, target, (A, v), wanted)
    assert [loop.verdict for loop in program.plan(A, v).loops if loop.name == "i"] == ["parallel"]
    with pytest.raises(ValueError, match="shape"):
        program(A, v[:4])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("%y = hlo.custom_call @lapack_sgetrf(%x) : (T4x4) -> T4x4", "lapack_sgetrf"),
        ("%y = hlo.cholesky %x, lower = true : T4x4", "cholesky"),
        ("%y = hlo.convert %x : (T4x4) -> tensor<4x4xbf16>", "bf16"),
        ("%y = hlo.constant dense_resource<elided> : T4x4", "dense<"),
    ],
)
def test_what_is_refused_has_its_line(line, cause):
    with pytest.raises(polymagic.SourceError, match=cause) as caught:
        polymagic.compile(spelt(f"func.func @f(%x: T4x4) {{\n {line}\n return\n}}"))
    assert caught.value.line == 2

"""The verifier catches planted faults, and accepts what the front ends and the mappings write."""

import pytest

import polymagic
from benchmarks.suite import KERNELS
from polymagic.errors import Span
from polymagic.ir import nodes as ir
from polymagic.ir import verifier
from polymagic.ir.operations import ONE, TRUE, ZERO, cast, const, dense, op
from polymagic.ir.types import BOOL, F32, F64, I32, I64, INDEX
from polymagic.ir.verifier import InvalidIR, verify

n, i, j, x = ir.Var("n", I64), ir.Var("i", I64), ir.Var("j", I64), ir.Var("x", F64)
A, LOCAL, V = dense("A", F64, [n, n]), dense("T", F64, [n]), ir.Array("V", F64, (n, n), (ONE, n), "strided")
OUT, LOOP = ir.Label("out"), ir.SourceLoop("i", Span(1))
THREAD = ir.Op("thread.x", (), I64)


def function(*body):
    return ir.Function("f", tuple(map(ir.Parameter, (n, x, A, V))), (), (), body, ())


def kernel(*body, **more):
    return ir.Launch("kernel", (ONE, ONE, ONE), (32, 1, 1), body, **more)


FAULTS = {
    "the value for `x` is i64, not f64": [ir.Assign(x, n)],
    "the value for `A` is f32, not f64": [ir.Store(A, (n, n), const(1, F32))],
    "no operation add(f64, i64) -> f64": [ir.Assign(x, op("neg", ir.Op("add", (x, n), F64)))],
    "no operation shl(f64, f64)": [ir.Assign(x, op("shl", x, x))],
    "no operation sqrt(i64)": [ir.Assign(i, op("sqrt", n))],
    "no operation lt(i64, i64) -> i64": [ir.Assign(i, ir.Op("lt", (n, n), I64))],
    "no operation select(i64, f64, f64)": [ir.Assign(x, ir.Op("select", (n, x, x), F64))],
    "no operation bitcast(f64) -> i32": [ir.Assign(ir.Var("k", I32), ir.Op("bitcast", (x,), I32))],
    "no operation mystery": [ir.Assign(x, ir.Op("mystery", (x,), F64))],
    "`within` has no failure": [ir.Assign(i, ir.Op("within", (n, n), I64))],
    "1 is no constant of f64": [ir.Assign(x, ir.Const(1, F64))],
    "the condition is i64": [ir.If(n, ())],
    "a bound or the step is i32": [ir.For(i, ZERO, cast(n, I32), ())],
    "a subscript is i32": [ir.Assign(x, ir.Load(A, (n, cast(n, I32))))],
    "a subscript is ix32": [kernel(ir.Store(A, (cast(n, INDEX),), x))],
    "`A` has rank 2, but 3 subscripts": [ir.Store(A, (n, n, n), x)],
    "`V` has rank 2, but 1 subscripts": [ir.Store(V, (n,), x)],
    "a block holds a tuple": [(ir.Assign(i, n),)],
    "no scope `out`": [ir.Scope(OUT, ()), ir.Leave(OUT)],
    "no scope `out` can be left": [ir.Scope(OUT, (ir.Tasks(i, n, (ir.Leave(OUT),)),))],
    "`i` is used": [ir.Assign(j, i), ir.Assign(i, n)],
    "`T` is used": [ir.Store(LOCAL, (ZERO,), x), ir.Declare(LOCAL)],
    "`j` is used": [ir.Declare(dense("U", F64, [j]))],
    "`j` is used where": [kernel(ir.Assign(j, THREAD)), ir.Assign(i, j)],
    "`i` is used where": [ir.Disjoint((ir.Assign(i, n),), ()), ir.Assign(j, i)],
    "a Barrier stands outside a kernel": [ir.Barrier()],
    "an atomic Store stands outside a kernel": [ir.Tasks(i, n, (ir.Store(A, (i,), x, atomic="add"),))],
    "`thread.x` stands outside a kernel": [kernel(ir.Assign(i, THREAD)), ir.Assign(i, THREAD)],
    "a kernel cannot run Tasks": [kernel(ir.If(TRUE, (ir.Tasks(i, n, ()),)))],
    "a kernel cannot run Launch": [kernel(narrowed=kernel(kernel()))],
    "a task cannot run Tasks": [ir.Tasks(i, n, (ir.Tasks(j, n, ()),))],
    "lanes cannot run Lanes": [ir.Lanes(i, ZERO, 4, (ir.Lanes(j, ZERO, 4, ()),))],
    "differs from lane to lane": [ir.Lanes(i, ZERO, 4, (ir.If(op("lt", i, n), ()),))],
    "control flow differs": [ir.Lanes(i, ZERO, 4, (ir.Assign(j, i), ir.For(ir.Var("k", I64), ZERO, j, ())))],
    "Packed must hold": [kernel(ir.Packed((ir.Assign(i, n),)))],
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_planted_fault_is_caught_each_time(words):
    for _ in range(2):
        with pytest.raises(InvalidIR) as caught:
            verify(function(*FAULTS[words]))
        assert words in str(caught.value)


def test_the_error_names_the_pass_and_shows_the_statement():
    with pytest.raises(InvalidIR) as caught:
        verifier.after("tiling", (ir.For(i, ZERO, n, (ir.Store(A, (i, i), i),)),))
    assert str(caught.value) == "after tiling: the value for `A` is i64, not f64\n    A[i, i]? = i"


def test_the_hook_does_nothing_unless_it_is_enabled(monkeypatch):
    monkeypatch.setattr(verifier, "enabled", False)
    wrong = (ir.Assign(x, n),)
    assert verifier.after("tiling", wrong) is wrong


def test_a_definition_may_come_from_an_earlier_iteration_or_from_one_path():
    flag = ir.Var("flag", BOOL)
    body = ir.If(flag, (ir.Assign(j, i),)), ir.Assign(i, n), ir.Assign(flag, TRUE)
    verify(function(ir.While(TRUE, body, LOOP), ir.Assign(i, j)))


def test_a_block_is_a_fragment_of_either_side():
    verify((ir.Assign(i, op("add", j, THREAD)), ir.Barrier(), ir.Leave(OUT)))
    verify((ir.Tasks(i, j, ()),))
    with pytest.raises(InvalidIR, match="a kernel cannot run Tasks"):
        verify((kernel(ir.Tasks(i, j, ())),))


@pytest.mark.parametrize("machine", ["serial", "cpu", "gpu"])
def test_a_mapped_product_is_well_formed(machine):
    source = next(each.source for each in KERNELS if each.name == "gemm")
    verify(polymagic.compile(source).specialisations()[0].mapped(machine).function)

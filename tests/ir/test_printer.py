"""The printer spells every node, and the same code always gives the same text."""

import typing

import polymagic
from polymagic.errors import Span
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, TRUE, ZERO, cast, const, dense, op, usually
from polymagic.ir.printer import printed
from polymagic.ir.traverse import walk
from polymagic.ir.types import F32, I32, I64, INDEX

SAXPY = "void f(int n, float a, float x[n], float *y) { for (int i = 0; i < n; i++) y[i] += a * x[i]; }"


def translated(source):
    return polymagic.compile(source).specialisations()[0].function


def test_a_source_function():
    assert printed(translated(SAXPY)).splitlines() == [
        "function f(n: i32, a: f32, x: f32[i64(n)], y: f32[y_size] {flat}):",
        "  extent y_size: i64",
        "  i: i32 = 0i32",
        "  while i < n {loop=i}:",
        "    y[i64(i)]? = y[i64(i)]? + a * x[i64(i)]?",
        "    i = i + 1i32",
    ]


def test_the_text_does_not_depend_on_serials():
    assert printed(translated(SAXPY)) == printed(translated(SAXPY))
    older, newer = ir.Var("x", I64), ir.Var("x", I64)
    texts = {printed((ir.Assign(a, ONE), ir.Assign(b, a))) for a, b in ((older, newer), (newer, older))}
    assert texts == {"x: i64 = 1\nx'2: i64 = x"}


def test_every_kind_of_node():
    n, i, k, x = ir.Var("n", I64), ir.Var("i", I64), ir.Var("k", INDEX), ir.Var("x", F32)
    A, T, V = dense("A", F32, [n, n]), dense("T", F32, [const(8)]), ir.Array("V", F32, (n,), (n,), "strided")
    out, loop = ir.Label("out"), ir.SourceLoop("w", Span(1))
    store = ir.Store(A, (i, ZERO), const(-1.5, F32), checked=False)
    load = ir.Assign(x, ir.Load(T, (k,), checked=False))
    kernel = (
        ir.Assign(k, cast(ir.Op("thread.x", (), I64), INDEX)),
        ir.Packed((load,)),
        ir.Barrier(),
        ir.Collective(n, "ballot", (ONE, TRUE)),
        ir.Store(A, (ZERO,), x, atomic="add"),
    )
    block = (
        ir.Declare(A),
        ir.Allocate(dense("B", I32, [n], wraps=True)),
        ir.Rebind(V, A, op("add", n, 1)),
        ir.Check(usually(op("lt", ZERO, ir.Address(A, I64)), ""), ValueError, "null"),
        ir.Assume(op("checked_mul", n, n), 0, 9, loop, final=True),
        ir.Scope(out, (ir.While(TRUE, (ir.If(op("eq", n, 0), (), (ir.Leave(out),)),), loop, once=True),)),
        ir.For(i, ZERO, n, (ir.Instance("S0", (store,), (A,)),), const(2), jam=ir.Jam(4, True), unroll=0),
        ir.Disjoint((ir.Tasks(ir.Var("t", I64), n, (ir.Lanes(i, ZERO, 4, (store,)),)),), (x,)),
        ir.Fallback((), (), (n,), str),
        ir.Foreign(n, "printf", (ONE,), is_request=True, text="%d"),
        ir.Track(A, True),
        ir.Need(A, "device", ZERO, n, TRUE, True),
        ir.Launch("kernel0", (n, ONE, ONE), (32, 1, 1), kernel, (T,)),
    )
    assert {type(node) for node in walk(block)} == set(typing.get_args(ir.Node))
    assert printed(block).splitlines() == [
        "declare A: f32[n, n] {zeroed}",
        "allocate B: i32[n] {wraps}",
        "rebind V: f32[n] strided(n) = &A + (n + 1)",
        "check usually(0 < &A) else ValueError('null')",
        "assume checked_mul(n, n) in [0, 9] {final}",
        "scope out:",
        "  while true {loop=w, once}:",
        "    if n == 0:",
        "      pass",
        "    else:",
        "      leave out",
        "for i: i64 in range(0, n, 2) {jam=4 lanes, unroll=full}:",
        "  instance S0 {accumulators=A}:",
        "    A[i, 0] = -1.5f32",
        "disjoint -> (x):",
        "  tasks t: i64 in range(n):",
        "    lanes i in 0 + range(4):",
        "      A[i, 0] = -1.5f32",
        "fallback(n) -> ():",
        "  pass",
        "n: i64 = foreign printf(1)",
        "track A {zeroed}",
        "need A[0 : n] on device {reads=true, writes}",
        "launch kernel0 grid(n, 1, 1) block(32, 1, 1) {shared=T: f32[8]}:",
        "  k: ix32 = ix32(thread.x)",
        "  packed:",
        "    x = T[k]",
        "  barrier",
        "  n = warp ballot(1, true)",
        "  A[0]? = x {atomic=add}",
    ]

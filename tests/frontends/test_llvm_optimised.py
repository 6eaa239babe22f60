"""IR as optimisers emit it: vectors, unrolled loops, struct values and wide integers, against LLVM's JIT."""

import ctypes
import re
import shutil
import subprocess
import warnings

import llvmlite.binding as llvm
import numpy as np
import pytest

import polymagic
from tests.frontends.test_llvm import needs_clang, rotated, through_clang

on_each_target = pytest.mark.parametrize("target", ["serial", "cpu", "sim"])


def machine(level):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple().create_target_machine(opt=level)


def optimised(text):
    """What LLVM's own -O3 makes of a module."""
    module, target = llvm.parse_assembly(text), machine(3)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    options = llvm.create_pipeline_tuning_options(3)
    options.loop_vectorization = options.loop_interleaving = options.loop_unrolling = True
    builder = llvm.create_pass_builder(target, options)
    builder.getModulePassManager().run(module, builder)
    assert re.search(r"<\d x ", str(module))
    return str(module)


def native(text):
    """The function `f` of a module, which takes `i64` and pointers, as LLVM runs it."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine(0))
    engine.finalize_object()

    def call(*args):
        words = [arg.ctypes.data if isinstance(arg, np.ndarray) else arg for arg in args]
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(args))(engine.get_function_address("f"))(*words)

    return call


def agrees(text, target, *makers):
    program, oracle = polymagic.compile(text, lang="llvm", function="f", target=target), native(text)
    for make in makers:
        got, want = make(), make()
        program(*got)
        oracle(*want)
        np.testing.assert_equal(got, want)
    return program


def verdicts(program):
    return [loop.verdict for loop in program.plan().loops]


NEST = """define void @f(i64 %n, ptr %A, ptr %B) {
entry:
  %any = icmp sgt i64 %n, 0
  br i1 %any, label %rows, label %exit
rows:
  %i = phi i64 [ 0, %entry ], [ %i1, %row_end ]
  %row = mul nsw i64 %i, %n
  br label %columns
columns:
  %j = phi i64 [ 0, %rows ], [ %j1, %columns ]
  %k = add nsw i64 %row, %j
  %p = getelementptr inbounds double, ptr %A, i64 %k
  %q = getelementptr inbounds double, ptr %B, i64 %j
  %a = load double, ptr %p
  %b = load double, ptr %q
  %half = fmul double %a, 0.5
  %sum = fadd double %half, %b
  store double %sum, ptr %p
  %j1 = add nsw i64 %j, 1
  %more = icmp slt i64 %j1, %n
  br i1 %more, label %columns, label %row_end
row_end:
  %i1 = add nsw i64 %i, 1
  %again = icmp slt i64 %i1, %n
  br i1 %again, label %rows, label %exit
exit:
  ret void
}"""


def sized(n):
    return lambda: (n, np.arange(n * n + 9.0), np.arange(n + 9.0) / 7)


@on_each_target
def test_a_vectorised_nest_is_as_parallel_as_its_source(target):
    program = agrees(optimised(NEST), target, *map(sized, (0, 1, 3, 4, 7, 8, 21)))
    assert verdicts(program) == ["parallel", "parallel"]
    assert program.last_run.fallback is None


@pytest.mark.parametrize("shift", [0, 1, 5])
def test_a_vectorised_nest_is_right_for_arrays_that_overlap(shift):
    with warnings.catch_warnings(action="ignore"):
        agrees(optimised(NEST), "cpu", lambda: (13, (whole := np.arange(200.0))[shift:], whole[1:]))


def test_an_access_past_the_end_of_a_vectorised_loop_raises():
    with pytest.raises(IndexError):
        polymagic.compile(optimised(NEST), target="cpu")(8, np.ones(63), np.ones(8))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (r"fadd <", "fsub <"),
        (r"fadd double", "fsub double"),
        (r"(getelementptr .*i8, ptr %[\w.]+), i64 16\b", r"\1, i64 24"),
        (r"(%cmp\.n = icmp) eq", r"\1 ne"),
        (r"(%cmp\.n = icmp) eq", r"\1 uge"),
        (r"\[ %n\.vec, ", "[ 0, "),
    ],
)
def test_loops_that_were_edited_apart_keep_their_meaning(old, new):
    edited, count = re.subn(old, new, optimised(NEST), count=1)
    assert count
    agrees(edited, "serial", *map(sized, (1, 5, 7) if new.endswith("ne") else (1, 5, 7, 8)))


@pytest.mark.parametrize(
    ("old", "new", "n"),
    [
        (r"(%min\.iters\.check = icmp ult i64 %\w+), \d+", r"\1, 1", 1),
        (r"(icmp eq i64 %index\.next), %n\.vec", r"\1, %n", 9),
    ],
    ids=["no whole vector", "a bound that it steps over"],
)
def test_a_loop_that_was_edited_to_miss_its_end_raises(old, new, n):
    edited, count = re.subn(old, new, optimised(NEST), count=1)
    assert count
    with pytest.raises(IndexError), warnings.catch_warnings(action="ignore"):
        polymagic.compile(edited, target="serial")(*sized(n)())


# Its vector loop is no copy of the scalar one where `A` is a little ahead of `B`, and nothing tests that.
UNCHECKED = """define void @f(i64 %n, ptr %A, ptr %B) {
entry:
  %most = and i64 %n, -2
  br label %vector
vector:
  %v = phi i64 [ 0, %entry ], [ %v2, %vector ]
  %from = getelementptr i64, ptr %B, i64 %v
  %to = getelementptr i64, ptr %A, i64 %v
  %two = load <2 x i64>, ptr %from, align 8
  store <2 x i64> %two, ptr %to, align 8
  %v2 = add i64 %v, 2
  %ends = icmp eq i64 %v2, %most
  br i1 %ends, label %exit, label %vector
exit:
  ret void
}"""


def test_a_vector_loads_all_its_lanes_before_it_stores_any():
    with warnings.catch_warnings(action="ignore"):
        agrees(UNCHECKED, "cpu", lambda: (10, (whole := np.arange(12))[1:], whole))


def test_a_vector_loop_with_no_test_before_it_raises_for_a_count_of_zero():
    more = """%rest = icmp eq i64 %n, %most
  br i1 %rest, label %done, label %last
last:
  %p = getelementptr i64, ptr %B, i64 %most
  %q = getelementptr i64, ptr %A, i64 %most
  %one = load i64, ptr %p
  store i64 %one, ptr %q
  br label %done
done:
  ret void"""
    program = agrees(
        UNCHECKED.replace("ret void", more), "serial", lambda: (5, np.arange(9), np.ones(9, int))
    )
    with pytest.raises(IndexError), warnings.catch_warnings(action="ignore"):
        program(1, np.arange(9), np.ones(9, int))


def table(*lines):
    """A loop that stores each `%r` of some lines. It has `%x`, `%y` and `%z` from four numbers in `%A`."""
    body = """%first = shl i64 %i, 2
  %at = getelementptr i64, ptr %A, i64 %first
  %x = load <4 x i64>, ptr %at, align 8
  %y = trunc <4 x i64> %x to <4 x i32>
  %z = sitofp <4 x i32> %y to <4 x double>
  %a = extractelement <4 x i64> %x, i32 0
  %b = extractelement <4 x i64> %x, i32 1
  %m = icmp slt <4 x i64> %x, zeroinitializer"""
    for k, line in enumerate(lines):
        type, _, code = re.sub(r"%([rstu])\b", rf"%\g<1>{k}", line).partition(": ")
        body += f"\n  {code.replace('; ', chr(10))}"
        body += f"\n  %o{k} = getelementptr [{len(lines)} x [4 x i64]], ptr %B, i64 %i, i64 {k}"
        body += f"\n  store {type} %r{k}, ptr %o{k}, align 8"
    return rotated(body, "ptr %A, ptr %B")


def numbers(text):
    edges = [0, 1, -1, 2, 1 << 31, 1 << 32, -(1 << 63), (1 << 63) - 1]
    random = np.random.default_rng(0)
    A = np.concatenate([random.choice(edges, 600), random.integers(-(1 << 63), (1 << 63) - 1, 200)])
    return lambda: (200, A.copy(), np.zeros((200, text.count("\n  store "), 4), np.int64))


V, W = "<4 x i64>", "<4 x i32>"
VECTORS = table(
    f"{V}: %r = mul {V} %x, <i64 1, i64 -2, i64 3, i64 4>",
    f"{V}: %r = select <4 x i1> %m, {V} %x, {V} splat (i64 7)",
    f"{V}: %r = shufflevector {V} %x, {V} splat (i64 9), {W} <i32 3, i32 4, i32 0, i32 0>",
    f"{V}: %s = and i64 %b, 3; %r = insertelement {V} %x, i64 5, i64 %s",
    f"i64: %s = and i64 %b, 3; %r = extractelement {V} %x, i64 %s",
    f"{V}: %s = call <4 x double> @llvm.fabs.v4f64(<4 x double> %z); %r = bitcast <4 x double> %s to {V}",
    f"<2 x i64>: %r = bitcast {W} %y to <2 x i64>",
    f"{V}: %s = bitcast i64 %a to <4 x i16>; %r = sext <4 x i16> %s to {V}",
    "i64: %s = bitcast <4 x i1> %m to i4; %r = zext i4 %s to i64",
    f"i64: %r = call i64 @llvm.vector.reduce.umax.v4i64({V} %x)",
    f"i64: %r = call i64 @llvm.vector.reduce.xor.v4i64({V} %x)",
    "i64: %s = call double @llvm.vector.reduce.fadd.v4f64(double 0.1, <4 x double> %z);"
    " %r = bitcast double %s to i64",
    *(
        f"i64: %s = sitofp i64 %a to double; %t = call double @llvm.powi.f64.i32(double %s, i32 {n});"
        " %r = bitcast double %t to i64"
        for n in (0, 7, -5)
    ),
    f"{V}: %r = call {V} @llvm.masked.load.v4i64.p0(ptr align 8 %at, <4 x i1> %m, {V} splat (i64 3))",
    f"{V}: %s = and {V} %x, splat (i64 63); %t = getelementptr i64, ptr %A, {V} %s;"
    f" %r = call {V} @llvm.masked.gather.v4i64.v4p0(<4 x ptr> align 8 %t, <4 x i1> %m, {V} %x)",
)
OVERFLOWS = table(
    *(
        f"i64: %s = call {{i64, i1}} @llvm.{kind}.with.overflow.i64(i64 %a, i64 %b);"
        " %t = extractvalue {i64, i1} %s, 1; %u = extractvalue {i64, i1} %s, 0;"
        " %r = select i1 %t, i64 77, i64 %u"
        for kind in ("sadd", "uadd", "ssub", "usub", "smul", "umul")
    ),
    *(
        f"i64: %s = {extend} i64 %a to {t}; %t = {extend} i64 %b to {t}; %u = {name} {t} %s, %t;"
        f" %u.1 = {shift} {t} %u, {count}; %r = trunc {t} %u.1 to i64"
        for extend, t, name, shift, count in [
            ("zext", "i65", "mul", "lshr", 1),
            ("zext", "i128", "mul", "lshr", 64),
            ("sext", "i128", "mul", "ashr", 70),
            ("sext", "i67", "sub", "ashr", 5),
            ("zext", "i128", "add", "lshr", 3),
            ("sext", "i96", "xor", "shl", 9),
        ]
    ),
    *(
        f"i64: %s = sext i64 %a to i80; %t = zext i64 %b to i80; %u = icmp {test} i80 %s, %t;"
        " %r = zext i1 %u to i64"
        for test in ("slt", "uge", "eq")
    ),
)


@on_each_target
@pytest.mark.parametrize("text", [VECTORS, OVERFLOWS], ids=["vectors", "overflows"])
def test_instructions(text, target):
    agrees(text, target, numbers(text))


def test_masked_lanes_are_neither_touched_nor_checked():
    text = f"""define void @f(i64 %n, ptr %A) {{
  %s = insertelement {V} poison, i64 %n, i32 0
  %t = shufflevector {V} %s, {V} poison, {W} zeroinitializer
  %m = icmp ult {V} <i64 0, i64 1, i64 2, i64 3>, %t
  %x = call {V} @llvm.masked.load.v4i64.p0(ptr align 8 %A, <4 x i1> %m, {V} poison)
  %y = add {V} %x, %t
  call void @llvm.masked.store.v4i64.p0({V} %y, ptr align 8 %A, <4 x i1> %m)
  ret void
}}"""
    program = agrees(text, "cpu", lambda: (3, np.arange(3)))
    with pytest.raises(IndexError):
        program(4, np.arange(3))


STRUCTS = """%P = type { double, i32, [2 x float] }
define { double, i32 } @parts(ptr byval(%P) %p) {
  %whole = load %P, ptr %p
  store double 0.0, ptr %p
  %x = extractvalue %P %whole, 0
  %k = extractvalue %P %whole, 1
  %y = extractvalue %P %whole, 2, 1
  %wide = fpext float %y to double
  %sum = fadd double %x, %wide
  %one = insertvalue { double, i32 } poison, double %sum, 0
  %both = insertvalue { double, i32 } %one, i32 %k, 1
  ret { double, i32 } %both
}
""" + rotated("""%p = getelementptr %P, ptr %A, i64 %i
  %got = call { double, i32 } @parts(ptr byval(%P) %p)
  %sum = extractvalue { double, i32 } %got, 0
  %narrow = fptrunc double %sum to float
  %q = getelementptr %P, ptr %p, i64 0, i32 2, i64 0
  store float %narrow, ptr %q""")
POINT = np.dtype([("x", "f8"), ("k", "u4"), ("ys", "f4", 2)], align=True)


def points():
    return 50, np.array([(k / 3, k, (0, k * 2)) for k in range(50)], POINT)


@on_each_target
def test_structs_are_values_and_come_as_structured_arrays(target):
    assert verdicts(agrees(STRUCTS, target, points)) == ["parallel"]


def test_a_struct_comes_back_as_a_tuple():
    assert polymagic.compile(STRUCTS, function="parts")(points()[1][3:4]) == (7.0, 3)


@pytest.mark.parametrize("fields", ["f8,u4,f4,f4", "f8,f4,f4,f4,i4"])
def test_another_layout_is_refused_with_the_one_that_fits(fields):
    program = polymagic.compile(STRUCTS, function="f")
    with pytest.raises(TypeError, match="laid out differently") as caught:
        program(1, np.zeros(1, fields))
    program(1, np.zeros(1, eval(re.search(r"needs (np\.dtype\(.*\)), or", str(caught.value))[1])))


def test_lines_are_right_in_a_module_with_a_struct():
    lines = STRUCTS.split("\n")
    (loop,) = polymagic.compile(STRUCTS, function="f").plan().loops
    assert "label %loop, label %exit" in lines[loop.line - 1]
    with pytest.raises(polymagic.SourceError) as caught:
        polymagic.compile(STRUCTS.replace("%sum = fadd double %x, %wide", "%sum = va_arg ptr %p, double"))
    assert "%sum = fadd" in lines[caught.value.line - 1]


# Each is the body of a loop over `j` in one over `i`, and what -O3 does to it that the others lack.
BODIES = {
    "overlap within one array": "A[i * n + j] -= A[i * n + n] * B[j]",
    "a stride that may be 1": "A[i * n + j] += B[j * n + i]",
    "a store under a condition": "if (B[j] > 3) A[i * n + j] = i",
    "an unrolled sum": "A[i] += B[j] / 3",
    "a counter of 32 bits": "A[(unsigned)i * (unsigned)n + (unsigned)j] = B[j]",
}


@needs_clang
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_clang_at_o3_is_as_parallel_as_at_o1(body):
    loops = "for (long i = 0; i < n; i++) for (long j = 0; j < n; j++)"
    low, high = (
        through_clang(f"void f(long n, double *A, double *B) {{ {loops} {body}; }}", flag)
        for flag in ("-O1", "-O3")
    )
    makers = (lambda n=n: (n, np.arange(500.0), np.arange(500.0) % 7) for n in (1, 4, 19))
    assert verdicts(agrees(high, "cpu", *makers)) == verdicts(polymagic.compile(low))


@needs_clang
def test_a_pointer_that_walks_while_it_is_below_an_end():
    text = through_clang(
        "void f(long n, double *A, double *B) { for (double *e = A + n; A < e;) *A++ = *B++ / 3; }", "-O3"
    )
    assert verdicts(agrees(text, "cpu", *map(sized, (0, 1, 4, 19)))) == ["parallel"]


RUST = """#[no_mangle] pub fn f(n: usize, a: &[f64], b: &mut [f64]) {
    let mut roots = vec![0.0; n];
    for (root, x) in roots.iter_mut().zip(a) { *root = x.sqrt(); }
    for i in 0..n { for j in 0..n { b[i * n + j] = roots[j] + i as f64; } }
}"""


@pytest.mark.skipif(not shutil.which("rustc"), reason="rustc, which writes the IR, is not installed")
def test_rust_with_its_checks():
    command = ["rustc", "-O", "--crate-type=lib", "--emit=llvm-ir=-", "-"]
    text = subprocess.run(command, input=RUST, capture_output=True, text=True, check=True).stdout
    program, a = polymagic.compile(text, lang="llvm", function="f", target="cpu"), np.arange(11.0)
    program(11, a, 11, b := np.zeros((11, 11)), 121)
    assert np.array_equal(b, np.sqrt(a) + a[:, None])
    assert set(verdicts(program)) == {"parallel"}
    with pytest.raises(RuntimeError, match="unreachable"), warnings.catch_warnings(action="ignore"):
        program(11, a, 11, b, 120)

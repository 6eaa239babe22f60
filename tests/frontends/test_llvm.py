"""Cells of LLVM IR, against NumPy, and against the random nests' interpreter by way of clang."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import polymagic
from polymagic.ir import address_spaces
from tests.differential.cases import make_case
from tests.differential.compare import compare

CLANG = shutil.which("clang-22") or shutil.which("clang")
needs_clang = pytest.mark.skipif(not CLANG, reason="clang, which writes the IR, is not installed")
on_each_target = pytest.mark.parametrize("target", ["serial", "cpu", "sim"])
AMD_2017 = 'target datalayout = "e-p:32:32-p1:64:64"\ntarget triple = "amdgcn--amdhsa"\n'


def through_clang(source, flags):
    command = [CLANG, "-w", "-xc", "-", "-S", "-emit-llvm", "-ffp-contract=off", *flags.split(), "-o", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout


def rotated(body, parameters="ptr %A", before="", after="ret void", type="void"):
    """A loop of `%i` from 0 to `%n`, whose body starts on line 7."""
    return f"""define {type} @f(i64 %n, {parameters}) {{
entry:
  {before}
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  {body}
  %next = add nsw i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %exit
exit:
  {after}
}}
"""


def doubling(pointer="ptr", type="double"):
    body = f"""%p = getelementptr {type}, {pointer} %A, i64 %i
  %x = load {type}, {pointer} %p
  %y = {"add" if type[0] == "i" else "fadd"} {type} %x, %x
  store {type} %y, {pointer} %p"""
    return rotated(body, f"{pointer} %A")


@on_each_target
@pytest.mark.parametrize("pointer", ["ptr", "double*", "ptr addrspace(1)"])
def test_every_kind_of_pointer(pointer, target):
    program = polymagic.compile(doubling(pointer), target=target)
    program(90, A := np.arange(100.0))
    assert A.tolist() == [*range(0, 180, 2), *range(90, 100)]
    assert [(loop.name, loop.verdict) for loop in program.plan().loops] == [("i", "parallel")]


@on_each_target
def test_a_rotated_loop_runs_once_whatever_its_bound(target):
    polymagic.compile(doubling(), target=target)(-5, A := np.ones(3))
    assert A.tolist() == [2, 1, 1]


@on_each_target
def test_an_access_past_the_argument_raises(target):
    with pytest.raises(IndexError):
        polymagic.compile(doubling(), target=target)(11, np.ones(10))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_odd_widths_wrap_in_arrays_of_either_sign(dtype):
    polymagic.compile(doubling(type="i3"), target="cpu")(8, A := np.arange(8, dtype=dtype))
    assert A.tolist() == [2 * k % 8 for k in range(8)]


@on_each_target
def test_malloc_is_returned_as_an_array(target):
    source = rotated(
        "%p = getelementptr i64, ptr %new, i64 %i\n  %x = mul i64 %i, %k\n  store i64 %x, ptr %p",
        "i64 %k",
        before="%bytes = shl i64 %n, 3\n  %new = call ptr @malloc(i64 %bytes)",
        after="ret ptr %new",
        type="ptr",
    )
    made = polymagic.compile(source + "declare ptr @malloc(i64)", target=target)(50, 3)
    assert made.tolist() == list(range(0, 150, 3))


@needs_clang
@on_each_target
@pytest.mark.parametrize("flags", ["-O0", "-O1"])
def test_memory_from_an_earlier_iteration_lasts(flags, target):
    source = """void *calloc(unsigned long, unsigned long);
    void f(long n, long *A) {
      long *old = calloc(n, 8);
      for (long t = 0; t < n; t++) {
        long *row = calloc(n, 8);
        row[0] = 1;
        for (long i = 1; i < n; i++) row[i] = old[i - 1] + old[i];
        old = row;
      }
      for (long i = 0; i < n; i++) A[i] = old[i];
    }"""
    polymagic.compile(through_clang(source, flags), target=target)(6, A := np.zeros(6, np.int64))
    assert A.tolist() == [1, 5, 10, 10, 5, 1]


COMPARING = """define i1 @f(ptr %A, ptr %B) {
  %x = load double, ptr %A
  store double %x, ptr %B
  %p = getelementptr double, ptr %A, i64 2
  %same = icmp eq ptr %p, %B
  ret i1 %same
}"""


@on_each_target
def test_the_addresses_of_arguments_can_be_compared(target):
    program, A = polymagic.compile(COMPARING, target=target), np.zeros(8)
    assert [program(A, B) for B in (A[1:], A[2:], A.copy()[2:])] == [False, True, False]
    with pytest.raises(polymagic.SourceError, match="`B` only marks"):
        polymagic.compile(COMPARING.replace("store", ";"))


@needs_clang
@pytest.mark.parametrize("flags", ["-O0", "-O1"])
def test_each_iteration_has_its_own_array_of_variable_length(flags):
    source = """void f(int n, int m, double A[n][m]) {
      for (int i = 0; i < n; i++) {
        double row[m];
        for (int j = 0; j < m; j++) row[m - 1 - j] = A[i][j];
        for (int j = 0; j < m; j++) A[i][j] += row[j];
      }
    }"""
    program, A = polymagic.compile(through_clang(source, flags), target="sim"), np.arange(60.0).reshape(20, 3)
    expected = A + A[:, ::-1]
    program(20, 3, A)
    assert A.tolist() == expected.tolist()
    assert program.plan().loops[0].verdict == "parallel"


def test_an_external_global_is_planned_but_not_called():
    source = rotated("%p = getelementptr float, ptr @G, i64 %i\n  store float %x, ptr %p", "float %x")
    program = polymagic.compile(source + "@G = external global [64 x float]")
    assert ".entry" in program.code("ptx")
    with pytest.raises(TypeError, match="`G`"):
        program(4, 1.0)


def test_modules_that_were_pasted_together():
    header = 'target triple = "x86_64-unknown-linux-gnu"\n'
    source = (
        header + doubling().replace("  ", "\xa0\xa0") + header + doubling(type="float").replace("@f", "@g")
    )
    polymagic.compile(source, function="g", target="cpu")(2, A := np.ones(2, np.float32))
    assert A.tolist() == [2, 2]


@needs_clang
def test_reasons_name_the_line_of_the_original_source():
    source = "void f(int n, double *A) {\n\n  for (int i = 1; i < n; i++) A[i] += A[i / 2];\n}"
    (loop,) = polymagic.compile(through_clang(source, "-O1 -g")).plan().loops
    assert loop.verdict == "sequential"
    assert ":3]" in loop.reason


def _clamped(value, bits):
    return max(-(1 << bits - 1), min(value, (1 << bits - 1) - 1))


INTRINSICS = {
    "sadd.sat": lambda a, b, bits: _clamped(a + b, bits),
    "ssub.sat": lambda a, b, bits: _clamped(a - b, bits),
    "scmp": lambda a, b, bits: (a > b) - (a < b),
    "ucmp": lambda a, b, bits: (a % 2**bits > b % 2**bits) - (a % 2**bits < b % 2**bits),
    "bswap": lambda a, b, bits: int.from_bytes((a % 2**bits).to_bytes(bits // 8), "little"),
    "bitreverse": lambda a, b, bits: int(f"{a % 2**bits:0{bits}b}"[::-1], 2),
    "ctpop": lambda a, b, bits: (a % 2**bits).bit_count(),
    "ctlz": lambda a, b, bits: bits - (a % 2**bits).bit_length(),
    "cttz": lambda a, b, bits: (a & -a).bit_length() - 1 if a else bits,
}


def mapping(call, given, made):
    """`call` of `%a` and `%b` for the elements of two arrays, into a third."""
    body = f"""%p = getelementptr {given}, ptr %A, i64 %i
  %q = getelementptr {given}, ptr %B, i64 %i
  %r = getelementptr {made}, ptr %C, i64 %i
  %a = load {given}, ptr %p
  %b = load {given}, ptr %q
  %c = call {made} {call}
  store {made} %c, ptr %r"""
    return polymagic.compile(rotated(body, "ptr %A, ptr %B, ptr %C"), target="cpu")


@pytest.mark.parametrize("bits", [16, 64])
@pytest.mark.parametrize("name", INTRINSICS)
def test_integer_intrinsics(name, bits):
    type, high = f"i{bits}", 2 ** (bits - 1) - 1
    second = f", {type} %b" if name.endswith(("sat", "cmp")) else ", i1 false" * name.endswith("z")
    values = [0, 1, -1, 2, 384, -77, high, high - 1, ~high, -high]
    A, B = (np.array(each, f"int{bits}").ravel() for each in np.meshgrid(values, values))
    mapping(f"@llvm.{name}({type} %a{second})", type, type)(len(A), A, B, C := np.zeros_like(A))
    expected = [INTRINSICS[name](a, b, bits) % 2**bits for a, b in zip(A.tolist(), B.tolist(), strict=True)]
    assert C.view(f"uint{bits}").tolist() == expected


@pytest.mark.parametrize("bit", range(1, 10))
def test_each_class_of_float(bit):
    A = np.array([np.nan, -np.inf, -1, -1e-320, -0.0, 0.0, 1e-320, 1, np.inf])
    mapping(f"@llvm.is.fpclass(double %a, i32 {1 << bit})", "double", "i1")(9, A, A, C := np.zeros(9, bool))
    assert np.flatnonzero(C).tolist() == [bit - 1]


@needs_clang
@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib", 6),
        ("nvptx64 -march=sm_80", 6),
        ("i386-linux", 4),
        ("wasm32", 6),
    ],
)
def test_ir_for_other_machines_keeps_its_layout(target, words):
    source = "struct S { int *p; double d; int c; };\nvoid f(int n, struct S *s) { while (n--) s[n].c = 7; }"
    program = polymagic.compile(through_clang(source, f"-O1 --target={target}"), target="sim")
    program(3, A := np.zeros((3, words), np.int32))
    assert A.tolist() == [[0] * (3 if words == 4 else 4) + [7] + [0] * (words == 6)] * 3


@needs_clang
def test_strings_tables_and_three_byte_structs():
    source = """struct Rgb { char r, g, b; };
    void f(int n, struct Rgb *A, struct Rgb *B, int *byval) {
      for (int i = 0; i < n; i++) {
        B[i] = A[n - 1 - i];
        switch (byval[i]) { case 0: byval[i] = 31; break; case 1: byval[i] = 17; break;
          case 2: byval[i] = 5; break; case 3: byval[i] = 99; break; default: byval[i] = " optnone "[i]; }
      }
    }"""
    for flags in ("-O0", "-O1"):
        program = polymagic.compile(through_clang(source, f"{flags} -fno-discard-value-names"), target="sim")
        A, B, K = (
            np.arange(-9, 9, dtype=np.int8).reshape(6, 3),
            np.zeros((6, 3), np.int8),
            np.arange(6, dtype=np.int32),
        )
        program(6, A, B, K)
        assert B.tolist() == A[::-1].tolist()
        assert K.tolist() == [31, 17, 5, 99, *b"no"]


@needs_clang
@pytest.mark.parametrize("seed", range(12))
def test_random_nests_by_way_of_clang(seed):
    case = make_case(seed)
    flags = ("-O0", "-O1 -g", "-O2", "-O3")[seed % 4]
    compiled = polymagic.compile(through_clang(case.source, flags))
    for target in ("cpu", "sim"):
        for call, expected in case.calls:
            if not expected.out_of_bounds:  # IR no longer says where a row ends
                compare(compiled.using(target=target), call, expected)


def returning(body, helpers=""):
    """A function of `%c`, `%k` and an array of four i32. `at(n)` is the address of element n of `%t`."""
    body = re.sub(
        r"(%\w+) = at\((.*?)\)", r"\1 = getelementptr i32, ptr %t, i64 \2", body.replace("; ", "\n  ")
    )
    return f"define i32 @f(i1 %c, i64 %k, ptr %A) {{\nentry:\n  {body}\n}}\n{helpers}"


IF_C = "br i1 %c, label %yes, label %end; yes:; {}; br label %end; end:"
READ = "%x = load i32, ptr %t; ret i32 %x"
TWO = "%t = alloca [2 x i32]; store i64 -1, ptr %t"
THRICE = """br label %loop; loop:; %i = phi i32 [0, %entry], [%j, %loop]; %s = phi i32 [0, %entry], [%x, %loop]
  {}; %old = load i32, ptr %p; %x = add i32 %s, %old; store i32 7, ptr %p
  %j = add i32 %i, 1; %go = icmp slt i32 %j, 3; br i1 %go, label %loop, label %end; end:; ret i32 %x"""
BEGIN = "call void @llvm.lifetime.start.p0(ptr %t)"
COPY = "call void @llvm.memcpy.p0.p0.i64(ptr {}, ptr {}, i64 {}, i1 false)"
SOMETIMES = f"%t = alloca i32; {IF_C.format('store i32 7, ptr %t')}; {READ}"
# The results with `%c` set and clear.
FRESH = {
    "unwritten": ("%t = alloca i32; %y = load i32, ptr %t; %x = or i32 %y, 2; ret i32 %x", 2, 2),
    "one path": (SOMETIMES, 7, 0),
    "one byte": (f"%t = alloca i32; {IF_C.format('store i8 -1, ptr %t')}; {READ}", 255, 0),
    "one element": (f"%t = alloca [9 x i32]; %p = at(5); {IF_C.format('store i32 7, ptr %p')}; %x = load i32, ptr %p; ret i32 %x", 7, 0),
    "copied": (f"%u = alloca {{i32, i32}}; %t = alloca [2 x i32]; {IF_C.format('store i32 7, ptr %u')}; {COPY.format('%t', '%u', 8)}; {READ}", 7, 0),
    "through a pointer": (f"%h = alloca ptr; %t = alloca i32; store ptr %t, ptr %h; %p = load ptr, ptr %h; {IF_C.format('store i32 7, ptr %p')}; {READ}", 7, 0),
    "renumbered": (f"%0 = alloca ptr; %1 = alloca i32; %2 = alloca i32; store ptr %2, ptr %0; %t = load ptr, ptr %0; {IF_C.format('store i32 7, ptr %t')}; {READ}", 7, 0),
    "branched on": ("%t = alloca i1; %b = load i1, ptr %t; br i1 %b, label %a, label %z; a:; ret i32 1; z:; ret i32 2", 2, 2),
    "in a helper": ("%x = call i32 @g(i1 %c); ret i32 %x", 7, 0),
    "carried": ("%p = alloca i32; " + THRICE.format(""), 14, 14),
    "in a loop": (THRICE.format("%p = alloca i32"), 0, 0),
    "lifetimes": ("%t = alloca i32; %p = at(0); " + THRICE.format(BEGIN), 0, 0),
    "lifetimes in memory": ("%t = alloca [4 x i32]; %p = at(%k); " + THRICE.format(BEGIN), 0, 0),
    "undef": (IF_C.format("") + "; %x = phi i32 [7, %yes], [undef, %entry]; ret i32 %x", 7, 0),
    "poison": (IF_C.format("") + "; %x = phi i32 [7, %yes], [poison, %entry]; ret i32 %x", 7, 0),
    "untrue hint": (IF_C.format("call void @llvm.assume(i1 false)") + "; %x = phi i32 [7, %yes], [0, %entry]; ret i32 %x", 7, 0),
}  # fmt: skip


@on_each_target
@pytest.mark.parametrize("name", FRESH)
def test_what_was_never_written_is_zero(name, target):
    body, *expected = FRESH[name]
    helper = returning(SOMETIMES).replace("@f(i1 %c, i64 %k, ptr %A)", "@g(i1 %c)")
    program = polymagic.compile(returning(body, helper), function="f", target=target)
    assert [program(c, 1, np.ones(4, np.int32)) for c in (True, False)] == expected


OUTSIDE = {
    "load": "%p = at(2); %y = load i32, ptr %p; store i32 %y, ptr %A",
    "store": "%p = at(2); store i32 1, ptr %p",
    "before": "%p = at(-1); store i32 1, ptr %p",
    "astride": "%p = at(1); store i64 1, ptr %p",
    "member": "%p = getelementptr [2 x i32], ptr %t, i64 0, i64 5; store i32 1, ptr %p",
    "memset": "call void @llvm.memset.p0.i64(ptr %t, i8 0, i64 12, i1 false)",
    "copy in": COPY.format("%t", "%A", 12),
    "copy out": COPY.format("%A", "%t", 12),
    "held pointer": "store ptr %t, ptr %h; %q = load ptr, ptr %h; %p = getelementptr i32, ptr %q, i64 2; store i32 1, ptr %p",
    "held index": "store i64 2, ptr %h; %e = load i64, ptr %h; %p = at(%e); store i32 1, ptr %p",
    "selected": "%q = at(2); %p = select i1 %c, ptr %q, ptr %t; store i32 1, ptr %p",
    "in a helper": "call void @g()",
    "null": "%p = select i1 %c, ptr null, ptr %A; store i32 1, ptr %p",
}  # fmt: skip


@on_each_target
@pytest.mark.parametrize("name", OUTSIDE)
def test_an_access_outside_an_alloca_raises_when_it_is_reached(name, target):
    helper = "define void @g() {\n  %t = alloca i32\n  store i64 1, ptr %t\n  ret void\n}"
    source = returning(f"%h = alloca i64; {TWO}; {IF_C.format(OUTSIDE[name])}; {READ}", helper)
    program = polymagic.compile(source, function="f", target=target)
    assert program(False, 0, np.ones(4, np.int32)) == -1
    with pytest.raises(IndexError):
        program(True, 0, np.ones(4, np.int32))


def test_a_pointer_that_was_never_set_raises():
    body = f"%h = alloca ptr; {IF_C.format('store ptr %A, ptr %h')}; %t = load ptr, ptr %h; {READ}"
    program = polymagic.compile(returning(body))
    assert program(True, 0, np.full(4, 5, np.int32)) == 5
    with pytest.raises(IndexError):
        program(False, 0, np.full(4, 5, np.int32))


@on_each_target
@pytest.mark.parametrize(
    "branch", ["br i1 %c, label %never, label %end", "switch i64 %k, label %never [i64 0, label %end]"]
)
def test_a_branch_to_unreachable_raises(branch, target):
    program = polymagic.compile(returning(f"{branch}; never:; unreachable; end:; ret i32 3"), target=target)
    assert program(False, 0, np.ones(4, np.int32)) == 3
    with pytest.raises(RuntimeError, match="unreachable"):
        program(True, 1, np.ones(4, np.int32))


def test_an_untrue_nsw_decides_no_branch():
    body = """%x = load i32, ptr %A; %y = add nsw i32 %x, 1; %z = load i32, ptr @G; %p = icmp sle i32 %z, %x
  br i1 %p, label %a, label %end; a:; store i32 0, ptr @G; %q = icmp sle i32 %z, %y
  br i1 %q, label %b, label %end; b:; store i32 0, ptr %A; br label %end; end:; ret i32 0"""
    polymagic.compile(returning(body, "@G = global i32 0"))(True, 0, A := np.full(4, 2**31 - 1, np.int32))
    assert A[0] == 2**31 - 1


@needs_clang
@pytest.mark.parametrize("flags", ["-O0", "-O1"])
def test_local_structs_and_arrays_leave_a_loop_parallel(flags):
    source = """struct P { double x, y; const double *from; };
    void f(int n, double *A, double *B) {
      for (int i = 0; i < n; i++) {
        struct P p, q, *r = &q;
        double t[4];
        p.from = A, p.x = A[i], p.y = 2;
        *r = p;
        for (int j = 0; j < 4; j++) t[j] = q.x * j;
        B[i] = t[i & 3] * q.y + q.from[i];
      }
    }"""
    program, A = polymagic.compile(through_clang(source, flags), target="sim"), np.arange(50.0)
    program(50, A, B := np.zeros(50))
    assert B.tolist() == (A * (A % 4) * 2 + A).tolist()
    assert program.plan().loops[0].verdict == "parallel" and len(program.plan().loops) <= 2


IRREDUCIBLE = """define void @f(i1 %c) {
  br i1 %c, label %a, label %b
a:
  store volatile i32 1, ptr @G
  br label %b
b:
  store volatile i32 2, ptr @G
  br label %a
}
@G = global i32 0"""


@pytest.mark.parametrize(
    ("source", "lines", "cause"),
    [
        (rotated("%x = add i64 %i, %nothing"), [7], "undefined"),
        (rotated("%x = add i64 %y, 1\n  %y = add i64 %x, 1"), [7, 8], "invalid IR"),
        (
            rotated("%x = add i64 %x, 1") + '!llvm.module.flags = !{!{i32 2, !"Debug Info Version", i32 3}}',
            [7, 14],
            "",
        ),
        (rotated("call void @g()") + "declare void @g()", [7], "no body"),
        (rotated('call void asm sideeffect "nop", ""()'), [7], "inline assembly"),
        (rotated("%x = atomicrmw add ptr %A, i32 1 seq_cst"), [7], "atomic"),
        (rotated("call void @f(i64 %n, ptr %A)"), [7], "recursi"),
        (doubling(type="fp128"), [7], "fp128"),
        (doubling(type="<vscale x 4 x float>"), [7, 8], "scalable"),
        (IRREDUCIBLE, range(2, 9), "irreducible"),
        ('target triple = "nvptx64-nvidia-cuda"\n' + doubling("ptr addrspace(4)"), [11], "constant space"),
        (AMD_2017 + doubling("ptr addrspace(2)"), [12], "constant space"),
        ("define void @f(ptr %A) {\n  store " + "[1 x " * 5000, [1], "limit"),
    ],
)
def test_bad_input_is_refused_at_its_line(source, lines, cause):
    with pytest.raises(polymagic.SourceError, match=cause or None) as caught:
        polymagic.compile(source)
    assert caught.value.line in lines


@pytest.mark.parametrize(
    ("triple", "layout", "names"),
    [
        ("nvptx64-nvidia-cuda", "", "flat global - shared constant private"),
        ("amdgcn-amd-amdhsa", "e-p:64:64-p3:32:32", "flat global region shared constant private"),
        ("amdgcn--amdhsa-amdgiz", "e-p:32:32", "flat global region shared constant private"),
        ("amdgcn--amdhsa", "e-p:32:32-p1:64:64", "private global constant shared flat region"),
    ],
)
def test_address_spaces_follow_the_triple(triple, layout, names):
    spaces, names = address_spaces.of_target(triple, layout), names.split()
    assert spaces.numbers == {name: k for k, name in enumerate(names) if name != "-"}
    assert [k for k in range(6) if spaces.may_alias(1, k)] == sorted([1, names.index("flat")])
    assert all(spaces.may_alias(names.index("flat"), k) for k in range(6))

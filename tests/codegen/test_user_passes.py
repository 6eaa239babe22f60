"""A user's passes change all of a function's code, never reach another program, and cannot end the process."""

import re

import numpy as np
import pytest

import polymagic
from tests.views.pages import parts, session

TRIPLE = """void f(int n, int m, double x[n][m], double y[n][m]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) x[i][j] = y[i][j] * 3;
}"""
DEBUG_FLAG = '\n!llvm.module.flags = !{!77}\n!77 = !{i32 2, !"Debug Info Version", i32 3}\n'


def replacing(old, new):
    return lambda text: text.replace(old, new)


def adding(text):
    return text.replace("fmul double", "fadd double").replace("fmul <", "fadd <")


def result(program):
    program(x=(x := np.zeros((2000, 4))), y=np.full((2000, 4), 2.0))
    assert (x == x[0, 0]).all()
    return x[0, 0]


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_passes_run_in_order_and_no_cache_serves_anothers_code(target):
    plain, verb = polymagic.compile(TRIPLE, target=target), ["fadd"]

    def changing(text):
        return text.replace("fmul", verb[0])

    assert result(plain) == 6 and result(plain.using(passes=[changing])) == 5
    verb[0] = "fsub"
    assert result(plain.using(passes=[changing])) == -1
    assert result(plain.using(passes=[adding, replacing("3.000000e+00", "8.0")])) == 10
    assert result(plain) == result(polymagic.compile(TRIPLE, target=target)) == 6


def test_the_fallback_and_python_in_place_get_them_too():
    data = np.ones((3, 4))
    with pytest.warns(polymagic.FallbackWarning):
        polymagic.compile(TRIPLE, target="cpu", passes=[adding])(x=data[1:], y=data[:2])
    assert data[:, 0].tolist() == [1, 4, 7]
    source = "def f(x):\n  seen = {}\n  for i in range(len(x)):\n    x[i] *= 3.0\n  return seen"
    program = polymagic.compile(source, target="cpu", passes=[adding])
    program(x := np.ones(100_000))
    assert (x == 4).all()
    with pytest.raises(polymagic.PassError):
        program.using(passes=[len])(x)


@pytest.mark.parametrize(
    ("target", "broken", "words"),
    [
        ("serial", lambda text: None, "as text, not NoneType"),
        ("serial", lambda text: 1 / 0, "raised ZeroDivisionError"),
        ("serial", replacing("fmul", "mul"), "invalid operand type"),
        ("serial", lambda text: text + "define i8 @g() { %a = add i8 %a, 1 ret i8 %a }" + DEBUG_FLAG, "own value"),
        ("serial", lambda text: text.partition("define")[0], "must keep the function"),
        ("serial", lambda text: text + "declare void @nowhere() define void @g() { call void @nowhere() ret void }", "nowhere"),
        ("sim", lambda text: text + "define double @g(double %a) { %b = call double @llvm.exp.f64(double %a) ret double %b }", "exp"),
    ],
)  # fmt: skip
def test_a_bad_pass_is_an_error_that_names_it(target, broken, words):
    with pytest.raises(polymagic.PassError, match=f"(?s)pass 2 .*{words}"):
        result(polymagic.compile(TRIPLE, target=target, passes=[str, broken]))


def test_a_hand_written_kernel_gets_them_too():
    plain = polymagic.compile("__global__ void f(double *x) { x[threadIdx.x] *= 3; }", target="sim")
    plain[1, 32](x := np.ones(32))
    (changed := plain.using(passes=[adding])[1, 32])(x)
    assert (x == 6).all() and re.search(r"\A--- before pass 1(?s:.*)\n\+.* fadd", changed.code("changes", x))


def test_the_simulator_refuses_inline_assembly():
    def approximating(text):
        call = r'call double asm "rcp.approx.ftz.f64 $0, $1;", "=d,d"(double \1)'
        return re.sub(r"fmul double (\S+), 3.0+e\+00", call, text) if "nvptx" in text else text

    with pytest.raises(polymagic.DeviceError, match="cannot check this instruction"):
        result(polymagic.compile(TRIPLE, target="sim", schedule="plain", passes=[approximating]))


def test_what_cannot_take_passes_says_so(tmp_path):
    with pytest.raises(TypeError, match="list of functions"):
        polymagic.compile(TRIPLE, passes=adding)
    with pytest.raises(ValueError, match="CUDA C"):
        polymagic.compile(TRIPLE, passes=[adding]).export(tmp_path / "f.cu")


def test_the_code_tab_shows_what_each_stage_changes():
    program = polymagic.compile(TRIPLE, target="sim", schedule="plain", passes=[adding])
    found, whole = session(program, stage="changes"), program.code("changes")
    for maker, gone, new in [
        ("modelling", "while", "for"),
        ("mapping", "for", "launch"),
        ("pass 1 (adding)", "fmul", "fadd"),
        ("optimisation", "alloca", "fadd"),
    ]:
        found.change({"maker": maker})
        lines = [
            "".join(text for text, _ in line["tokens"])
            for line in parts(found, "code", "listing")[1]["lines"]
        ]
        assert "\n".join(lines[:9]) in whole and lines[0] == f"--- before {maker}"
        assert all(
            any(each[0] == sign and word in each for each in lines)
            for sign, word in [("-", gone), ("+", new)]
        )

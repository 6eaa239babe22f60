import gc
import re

import islpy as isl
import numpy as np
import pytest
from IPython.core.error import UsageError
from IPython.core.pylabtools import print_figure
from IPython.utils.capture import capture_output

import polymagic
from polymagic import views

SCALE = "void scale(int n, double A[n]) { for (int i = 0; i < n; i++) A[i] *= FACTOR; }"


def run(shell, cell):
    with capture_output() as captured:
        shell.run_cell(cell).raise_error()
    return [output.data for output in captured.outputs]


def pictures(outputs):
    return sum("image/png" in output for output in outputs)


def test_a_function_cell_defines_summarises_and_draws(shell):
    outputs = run(shell, f"%%polyacc c -D FACTOR='1 + 2' --show cuda --name triple  # a remark\n{SCALE}")
    assert "loop i (line 2) is parallel" in outputs[0]["text/plain"]
    assert "application/vnd.jupyter.widget-view+json" in outputs[1] and "image/png" in outputs[1]
    assert pictures(outputs) == 1 and "__global__" in outputs[-1]["text/plain"]
    run(shell, "A = np.ones(3); scale(A); triple(A=A)")
    assert shell.user_ns["A"].tolist() == [9, 9, 9]


def test_bare_loops_run_once_and_their_scalars_come_back_in_kind(shell):
    run(shell, "A = np.ones(50); n = 50; total = np.float32(1); i = 'left over'")
    loop = "int seen = 0;\nfor (i = 0; i < n; i++) { A[i] += 1; total += A[i]; seen++; }"
    assert pictures(run(shell, f"%%polyacc --time --name again\n{loop}")) == 2
    ns = shell.user_ns
    assert (
        (ns["A"] == 2).all()
        and (ns["i"], ns["seen"], ns["total"]) == (50, 50, 101)
        and type(ns["total"]) is np.float32
    )
    assert ns["again"].using(target="serial")(n=1)["total"] == 104


def test_no_run_needs_no_variables(shell):
    run(shell, "%%polyacc --no-run --name clear\nfor (int i = 0; i < n; i++) A[i] = 0;")
    run(shell, "n, A = 2, np.ones(3); clear()")
    assert shell.user_ns["A"].tolist() == [0, 0, 1]


def test_a_timed_function_plots_each_new_size(shell):
    assert run(shell, f"%%polyacc --time --quiet -DFACTOR=2\n{SCALE}") == []
    assert [
        pictures(run(shell, f"A = np.ones({n}); scale(A); assert (A == 2).all()")) for n in (5, 5, 6)
    ] == [1, 0, 1]


def test_a_tuned_function_searches_at_its_first_call_and_still_runs_once(shell):
    run(shell, f"%%polyacc --tune --budget 0.5 --quiet -DFACTOR=2\n{SCALE}")
    calls = (f"A = np.ones({n}); scale(A); assert (A == 2).all()" for n in (50, 60))
    assert [pictures(run(shell, call)) for call in calls] == [1, 0]
    scale = shell.user_ns["scale"]
    assert scale.tuning.settings["chosen"] == (scale.schedule or "default")


def test_config_sets_defaults(shell):
    run(shell, "%config PolyaccMagics.target = 'sim'\n%config PolyaccMagics.quiet = True")
    assert run(shell, f"%%polyacc -D FACTOR=2\n{SCALE}") == []
    assert shell.user_ns["scale"].options.target == "sim"


def test_a_whole_file_keeps_pythons_names(shell, capsys):
    source = """#include <stdio.h>
    static int max(int a, int b) { return a > b ? a : b; }
    int larger(int a) { return max(a, 3); }
    void report(int a) { printf("<%d>", a); }
    void ask(int *a) { scanf("%d", a); }
    int main() { report(larger(1)); }"""
    run(shell, f"%%polyacc\n{source}")
    assert shell.user_ns["larger"](1) == 3 and "max" not in shell.user_ns
    with pytest.raises(polymagic.SourceError, match="scanf"):
        shell.user_ns["ask"](None)
    assert shell.user_ns["main"]() == 0 and capsys.readouterr().out.endswith("<3>")


@pytest.mark.parametrize("start", ["\ufeff", "\n\n", "\ufeff\r\n"])
def test_a_cell_as_windows_saves_it(shell, start):
    run(shell, f"{start}%%polyacc --quiet -D FACTOR=2\r\n\r\n{SCALE}\r\n")
    assert "scale" in shell.user_ns


def test_an_error_has_the_line_and_a_caret_and_none_of_our_traceback(shell):
    with capture_output() as captured:
        result = shell.run_cell("%%polyacc\nvoid f(double *A) {\n  A[0] = oops;\n}")
    assert isinstance(result.error_in_exec, polymagic.SourceError)
    assert (
        captured.stdout.startswith("SourceError: line 3")
        and "^^^^" in captured.stdout
        and ".py" not in captured.stdout
    )


@pytest.mark.parametrize(
    "line",
    [
        "--target gpu",
        "--threads many",
        "--show all",
        "--name 1st",
        "-D 'X",
        "--fast",
        "--tune --budget 0",
        "--tune --target sim",
    ],
)
def test_a_bad_option_fails_the_cell(shell, line):
    with pytest.raises(UsageError):
        run(shell, f"%%polyacc -D FACTOR=2 {line}\n{SCALE}")


def test_the_first_output_leads_with_verdicts_and_sets_names_as_code(shell):
    source = "float f(int n, float x[n]) { float s = 0; for (int i = 0; i < n; i++) s += x[i]; return s; }"
    summary, _ = run(shell, f"%%polyacc\n{source}")
    shown, folded = summary["text/html"].split("<details>")
    assert "sequential" in shown and "<code>s</code>" in shown and "`" not in shown + folded
    assert "kernel0" in folded and "kernel0" not in shown


def test_source_text_stays_text(shell):
    source = "void $a$(int $n$, int *K, double *A) { for (int $i$ = 0; $i$ < $n$; $i$++) A[$i$ + (K[0] < K[1])] = 1; } // <img src=x>"
    outputs = run(shell, f"%%polyacc --show host\n{source}")
    assert pictures(outputs) == 1 and "K[0] &lt; K[1]" in outputs[0]["text/html"]
    assert not any("<img" in output.get("text/html", "") for output in outputs)


def test_a_view_is_shown_when_pyplot_is_in_use():
    assert print_figure(views.draw_isl("{ [i] : 0 <= i < 3 }")).startswith(b"\x89PNG")


def test_a_matrix_of_unknown_shape_is_planned_at_the_assumed_size(shell):
    matrix = "memref<?x?xf32>"
    body = f"linalg.fill ins(%x : f32) outs(%A : {matrix})\nreturn"
    run(shell, f"%%polyacc --quiet\nfunc.func @f(%A: {matrix}, %x: f32) {{\n{body}\n}}")
    plan = shell.user_ns["f"].plan()
    assert max(each.bytes for each in plan.transfers) == 4 * 1024**2 and "taken as 1024" in plan.reason


def test_other_defines_still_follow_the_notebooks_globals(shell):
    run(shell, "dt, K = 1, 9\ndef helper(x): return x + 1")
    run(shell, "%%polyacc --quiet -D K=2\ndef f(x):\n    return helper(x) * K * dt")
    run(shell, "import pickle\nq = f.using(defines={'K': 3})\nbefore = q(1)\ndt = 10")
    run(shell, "assert (before, q(1), f(1), K, pickle.loads(pickle.dumps(q))(1)) == (6, 60, 40, 9, 60)")


def test_a_define_hides_a_global_from_its_cell_alone(shell):
    run(shell, "rate, dt = 2.0, 1\ndef earlier(): return rate")
    cell = """import math, dataclasses
double: int = 2 * rate
@dataclasses.dataclass
class Settings:
    rate: int = rate
    step: int = dt
settings, table = Settings(), tuple(rate * k for k in range(2))
def helper(by=rate): return by + rate
def f(): return rate * dt, earlier(), helper(), double, settings.rate, table[1], more, T(1)"""
    run(shell, f"%%polyacc --quiet -D rate=5 -D more=rate+dt -D T=np.float32\n{cell}")
    ns = shell.user_ns
    assert ns["f"]() == (5, 2, 10, 10, 5, 5, 6, 1) and ns["helper"]() == 10
    assert (ns["rate"], ns["double"], ns["math"].pi > 3) == (2, 10, True) and not {"more", "T"} & set(ns)
    run(shell, "rate, dt, double = 3.0, 10, 0")
    assert ns["f"]()[:4] == (50, 3, 10, 0)


def test_bare_loops_see_defines_and_give_back_only_what_they_assign(shell):
    run(shell, "n, total, x = 100, 100, np.arange(5)")
    cell = "import math\ndef scaled(v): return v * n\nfor i in range(n): total += scaled(x[i])"
    run(shell, f"%%polyacc --quiet -D n=3 -D total=1 --name again\n{cell}")
    run(shell, "assert (n, total, i, scaled(1), math.pi > 3) == (100, 10, 2, 3, True)")
    run(shell, "x = x * 2\nimport pickle\nsent = pickle.loads(pickle.dumps(again))")
    run(shell, "assert again()['total'] == sent()['total'] == 19 and again(n=2)['total'] == 5")
    run(shell, "assert again.using(defines={'n': 'np.int64(2)', 'total': 0})()['total'] == 4 and n == 100")


def test_a_cell_that_fails_leaves_no_define_behind(shell):
    run(shell, "rate = 2")
    with pytest.raises(polymagic.SourceError, match="ZeroDivisionError"):
        run(shell, "%%polyacc -D rate=0\nperiod = 1 / rate\ndef f(): return period")
    assert shell.user_ns["rate"] == 2


def test_a_helper_that_reads_what_bare_loops_assign_runs_in_python(shell):
    run(shell, "k, x = 7, np.zeros(3)\ndef current(): return k")
    with pytest.raises(polymagic.SourceError, match="`current` reads the global `k`"):
        run(shell, "%%polyacc --quiet --strict\nfor k in range(3): x[k] = current()")
    run(shell, "%%polyacc --quiet\nfor k in range(3): x[k] = current()")
    run(shell, "assert x.tolist() == [0, 1, 2]")


def test_a_cells_decorators_stay_python_and_its_defaults_can_be_set(shell):
    cell = """def twice(g):
    def wrapper(x, by=1): return g(g(x)) + by
    return wrapper
def same(g): return g
@twice
@same
def f(x): return 3 * x"""
    run(shell, f"%%polyacc --quiet\n{cell}")
    run(shell, "assert f(1) == f(1) == 10 and f.name == 'f' and twice(abs)(-1) == 2 and same(len) is len")
    run(shell, "f.__defaults__ = (5,)\nassert f(1) == 14")


def test_a_cells_schedule_is_checked_at_once_and_spares_helpers(shell):
    source = "double twice(double x) { return 2 * x; }\nvoid f(int n, double A[n]) { for (int i = 0; i < n; i++) A[i] = twice(A[i]); }"
    run(shell, f"%%polyacc --quiet --schedule 'tile(i=4)'\n{source}")
    run(shell, "assert twice(2) == 4 and f.schedule == 'tile(i=4)'")
    with pytest.raises(polymagic.ScheduleError, match=r"for `g`: .*no loop `i`"):
        run(shell, f"%%polyacc --quiet --schedule 'tile(i=4)'\n{source}\nvoid g(int *A) {{ A[0] = 1; }}")
    with pytest.raises(UsageError, match="quotes"):
        shell.run_cell_magic("polyacc", "--schedule tile(i=4, j=2)", source)


def test_a_cell_of_isl_is_drawn_with_the_loops_that_scan_it(shell):
    triangle = "[n] -> { S[row, column] : 0 <= column <= row < n }"
    outputs = run(shell, f"%%polyacc isl -D n=4 --name points\n# a -> b\n{triangle}")
    assert pictures(outputs) == 1 and shell.user_ns["points"].is_equal(isl.UnionSet(triangle))
    assert "for (int column = 0; column <= row; column += 1)" in outputs[-1]["text/plain"]
    (loops,) = run(shell, "%%polyacc --quiet\n{ S[i, j] -> [j, i] : 0 <= j < i < 9 }")
    assert "S(c1, c0);" in loops["text/plain"]
    assert "lower bound" in run(shell, "%%polyacc isl --quiet\n{ [i] : i < 3 }")[0]["text/plain"]
    for cell, error, words in [
        ("\n{ S[i] : i < n }", ValueError, "not isl's notation"),
        (f"-D n=x\n{triangle}", ValueError, "whole number"),
        (f"-D m=3\n{triangle}", TypeError, "no parameter `m`"),
    ]:
        with pytest.raises(error, match=words):
            run(shell, f"%%polyacc isl {cell}")


def printed(shell, cell):
    with capture_output() as captured:
        shell.run_cell(cell)
    return re.sub(r"\x1b\[[\d;]*m", "", captured.stdout)


@pytest.mark.parametrize("above", ["", "\n\n", "# why\n", "// why?\n\n", "/* two\nlines */\n"])
def test_lines_are_numbered_as_the_cells_own_whatever_is_above_the_magic(shell, above):
    cell = f"{above}%%polyacc\nvoid f(double *A) {{\n  A[0] = oops;\n}}"
    line = cell.split("\n").index("  A[0] = oops;") + 1
    assert printed(shell, cell).startswith(f"SourceError: line {line}: ")


def test_a_traceback_has_the_users_frames_unless_the_fault_is_ours(shell, monkeypatch):
    run(shell, f"%%polyacc --quiet -D FACTOR=2\n{SCALE}")
    run(shell, "%%polyacc --quiet\ndef look(table):\n    print()\n    return table['key']")
    run(shell, "def outer(): scale('text')")
    run(shell, "%%polyacc --quiet\nvoid put(int k, double A[2]) {\n  A[k] = 1;\n}")
    for call, words in [
        ("outer()", ["outer()", "scale('text')", "TypeError"]),
        ("put(7, np.ones(2))", ["IndexError", "line 3: index 7"]),
        ("scale.using(schedule='tile(z=4)').plan()", ["ScheduleError"]),
        ("look({})", ["look({})", "----> 4     return table['key']", "KeyError"]),
        ("%%polyacc --quiet\nfor k in range(2):\n    {}[k]", ["----> 3     {}[k]", "KeyError"]),
    ]:
        text = printed(shell, call)
        assert all(word in text for word in words) and ".py" not in text and "get_ipython" not in text, text
    assert "function.py" in printed(shell, "%xmode Verbose\nouter()")
    monkeypatch.delattr(shell.user_ns["scale"], "_fast_paths")
    assert "function.py" in printed(shell, "%xmode Context\nouter()")


@pytest.mark.parametrize("cell", ["x = (1,", "if True:\nx = 1", "eval('1 +')"])
def test_a_mistake_in_python_is_shown_as_without_the_extension(shell, cell):
    ours = printed(shell, cell)
    shell.set_custom_exc((), None)
    assert re.sub(r"In\[\d+\]", "", ours) == re.sub(r"In\[\d+\]", "", printed(shell, cell))


def test_help_is_on_the_magic_and_on_the_users_function(shell):
    assert "--schedule" in printed(shell, "%%polyacc --help")
    run(shell, f"%%polyacc --quiet -D FACTOR=2\n{SCALE}")
    brief, full = (shell.object_inspect_text("scale", detail) for detail in (0, 1))
    assert "scale(n: int32, A: float64[n])" in brief and SCALE not in brief and SCALE in full
    assert "CellProgram" not in brief + full


@pytest.fixture
def timed(monkeypatch):
    """The schedule and the arguments of each comparison, which measures nothing."""
    calls = []

    def compare(program, args, kwargs, *rest):
        calls.append((program.schedule, *args))
        return polymagic.Timings("f", "", [])

    monkeypatch.setattr("polymagic.timing.sweep.compare", compare)
    return calls


def test_a_changed_integer_is_timed_but_not_for_ever(shell, timed):
    source = "void f(int steps, double A[1]) { for (int t = 0; t < steps; t++) A[0] += 1; }"
    run(shell, f"%%polyacc --time --quiet\n{source}")
    for cell in ("A = np.zeros(1); f(1, A); f(1, A); f(2, A)", "for k in range(10, 90): f(k, A)", "f(89, A)"):
        run(shell, cell)
    assert [steps for _, steps, _ in timed] == [1, 2, *range(10, 18), 89]


def test_measure_takes_the_latest_call_and_the_tuned_schedule(shell, timed, monkeypatch):
    shown = []
    monkeypatch.setattr("polymagic.notebook.cell.display", lambda each, **_: shown.append(each))
    run(shell, f"%%polyacc -D FACTOR=2\n{SCALE}")
    shown[-1].show(tab="timing", measure=True)
    assert "Call the function first" in shown[-1].page["parts"][1]["text"]
    run(shell, "scale(np.ones(4)); scale(B := np.ones(4)); scale.schedule = 'unroll(i=2)'")
    shown[-1].show(measure=True)
    assert timed[0][0] == "unroll(i=2)" and timed[0][1] is shell.user_ns["B"]
    run(shell, f"%%polyacc -D FACTOR=2\n{SCALE}")
    run(shell, "scale(B)")
    shown[-1].show(measure=True)
    assert len(timed) == 2 and timed[1][0] == ""
    run(shell, "%%polyacc\nfor (int i = 0; i < 4; i++) B[i] = 0;")
    gc.collect()
    shown[-1].show(measure=True)
    assert len(timed) == 3


@pytest.mark.parametrize("more", ["", "\n    print(end='')"])
def test_a_calling_cell_that_runs_again_shows_its_explorer_and_its_plot_again(shell, timed, more):
    def run_as(cell_id, cell):
        shell.get_parent = lambda: {"metadata": {"cellId": cell_id}}
        return pictures(run(shell, cell)), len(timed)

    run(shell, f"%%polyacc --time\ndef f(x):\n    for i in range(len(x)):\n        x[i] = i{more}")
    assert [run_as(each, "f(np.ones(9000))") for each in "aba"] == [(1, 1), (0, 1), (1, 2)]


@pytest.mark.parametrize("more", ["", "\n  print(end='')"])
def test_a_schedule_that_is_tuned_for_a_cpu_can_be_pasted(shell, more):
    steps = "interchange(i, j); tile(i=256, j=256, k=64); per_thread(i=8, j=4)"
    source = "def f(A, C):\n  for i in range(len(A)):\n    for j in range(len(A)):\n      for k in range(len(A)):\n        C[i, j] += A[i, k] * A[k, j]"
    run(shell, f'%%polyacc --schedule "{steps}"\n{source}{more}')
    run(shell, "C = np.zeros((99, 99)); f(np.ones((99, 99)), C); assert (C == 99).all()")
    f, args = shell.user_ns["f"], np.ones((2, 99, 99))
    assert any("for the CPU alone" in note for note in f.plan(*args).notes)
    assert "tile(i=256" in f.code("steps", *args) and "Error:" not in shell.object_inspect_text("f")
    for other in (f.using(target="sim"), f.using(schedule="block(i=64, j=64)")):
        with pytest.raises(polymagic.ScheduleError, match="a block would have"):
            other.plan(*args)
    with pytest.raises(polymagic.ScheduleError, match="is illegal"):
        f.using(schedule="per_thread(k=2)").plan(*args)


def test_the_option_to_paste_has_the_target_if_tuning_chose_one(shell, monkeypatch):
    def search(program, *given, budget):
        tuned = program.using(target="cpu", schedule="unroll(i=2)")
        tuned.tuning = polymagic.Timings("f", "", [], notes=["found"])
        return tuned

    monkeypatch.setattr("polymagic.tuning.search.search", search)
    run(shell, f"%%polyacc --tune --quiet -DFACTOR=2\n{SCALE}")
    assert "with: --target cpu --schedule 'unroll(i=2)'" in printed(shell, "scale(np.ones(4))")


def test_a_warning_is_at_the_users_line(shell):
    run(
        shell,
        "%%polyacc\nvoid f(int n, double x[n], double y[n]) { for (int i = 0; i < n; i++) y[i] = x[i]; }",
    )
    with pytest.warns(polymagic.FallbackWarning) as caught:
        shell.user_ns["f"]((data := np.ones(9))[:-1], data[1:])
    assert caught[0].filename == __file__

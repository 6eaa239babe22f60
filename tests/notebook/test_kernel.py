import os
import re

import jupyter_kernel_test
import pytest
from jupyter_client.manager import start_new_kernel

from polymagic.commands import main

NAME = "polymagic-under-test"
C = "void scale(int n, double A[n]) {\n  for (int i = 0; i < n; i++)\n    A[i] *= 2;\n}"


@pytest.fixture(scope="module", autouse=True)
def kernelspec(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    assert main(["install-kernel", "--name", NAME, "--prefix", str(prefix)]) == 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUPYTER_PATH", str(prefix / "share" / "jupyter"), prepend=os.pathsep)
        patch.setenv("IPYTHONDIR", str(prefix / "ipython"))
        yield


class TestProtocol(jupyter_kernel_test.KernelTests):
    kernel_name, language_name, file_extension = NAME, "python", ".py"
    code_hello_world = "print('hello, world')"
    code_stderr = "import sys; print('test', file=sys.stderr)"
    completion_samples = (
        {"text": "zi", "matches": {"zip"}},
        {"text": "%%polyacc --ta", "matches": {"--target"}},
    )
    complete_code_samples = ("1", "print('hello')", C)
    incomplete_code_samples = ("def f(x):", "void f(int n) {", "for (int i = 0; i < n; i++)")
    invalid_code_samples = ("import = 7q",)
    code_page_something = "zip?"
    code_generate_error = "void f(int n) { oops(n); }"
    code_execute_result = ({"code": "1 + 2 + 3", "result": "6"},)
    code_display_data = ({"code": "display({'text/html': '<b>x</b>'}, raw=True)", "mime": "text/html"},)
    # Not "range": IPython itself numbers the current session 0 in its reply, which that check refuses.
    code_history_pattern, supported_history_operations = "1 + 2*", ("tail", "search")
    code_inspect_sample = "zip"
    code_clear_output = "from IPython.display import clear_output; clear_output()"


@pytest.fixture(scope="module")
def client(kernelspec):
    manager, client = start_new_kernel(kernel_name=NAME)
    run(client, "import numpy as np, polymagic\n%config PolyaccMagics.quiet = True")
    yield client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def run(client, cell, error=None):
    reply = client.execute_interactive(cell, timeout=120, output_hook=lambda message: None)["content"]
    assert reply.get("ename") == error, reply.get("evalue")
    return reply


@pytest.mark.parametrize(
    "cell",
    [
        "int twice(int x) { return 2 * x; }",
        "// don't\n#include <stdint.h>\n/* a */ static inline int32_t\ntwice(int32_t x)\n{\n  return 2 * x;\n}",
        "; ModuleID = 'a.c'\ndefine i32 @twice(i32 %x) {\nentry:\n%0 = add i32 %x, %x\nret i32 %0\n}",
        "func.func @twice(%x: i32) -> i32 {\n%0 = arith.addi %x, %x : i32\nreturn %0 : i32\n}",
        "#m = affine_map<(i) -> (2 * i)>\nmodule { func.func @twice(%x: index) -> index {\n%0 = affine.apply #m(%x)\nreturn %0 : index\n} }",
    ],
)
def test_other_languages_need_no_magic(client, cell):
    run(client, "twice = None")
    run(client, cell)
    run(client, "assert twice(21) == 42")


def test_bare_loops_of_c_run_once(client):
    run(client, "n = 5; A = np.zeros(n)")
    run(client, "double step = 1;\nfor (int i = 0; i < n; i++)\n  A[i] += i * step;")
    run(client, "assert A.tolist() == [0, 1, 2, 3, 4]")


@pytest.mark.parametrize(
    "cell",
    [
        f'text = """\n{C}\n"""',
        "text = '\\\nfor (int i = 0; i < n; i++) A[i] = 0;'",
        "define = np.eye(2)\ndefine @ define",
        "for (i) in range(3): pass; pass",
        "#include <math.h>\n# void f(int n) {}",
        f"%%script true\n{C}",
        "sx f() { true; }; f",
        "import asyncio\nawait asyncio.sleep(0)",
    ],
)
def test_python_stays_python(client, cell):
    run(client, cell)


@pytest.mark.parametrize(
    "cell",
    [
        f'text = """\n{C}\n"""\nprint(text',
        "print 'a'",
        "def f(n):\n  for (i = 0; i < n; i++):\n    pass",
        "def f(x) {",
    ],
)
def test_a_mistake_in_python_is_pythons_to_report(client, cell):
    run(client, cell, "SyntaxError")


def test_a_mistake_in_c_has_the_cells_own_line(client):
    reply = run(client, "\nvoid f(double *A) {\n  A[0] = oops;\n}", "SourceError")
    assert reply["traceback"][0].startswith("SourceError: line 3") and len(reply["traceback"]) < 5


def tooltip(client, code, detail=0):
    text = client.inspect(code, detail_level=detail, reply=True, timeout=60)["content"]["data"]["text/plain"]
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def test_shift_tab_shows_the_signature_and_the_plan(client):
    run(client, C)
    text = tooltip(client, "scale(")
    assert (
        text.startswith("Signature: scale(n: int32, A: float64[n])") and "loop i (line 2) is parallel" in text
    )
    assert C not in text and C in tooltip(client, "scale", 1)
    run(client, "wrong = scale.using(schedule='reverse(k)')")
    assert "ScheduleError" in tooltip(client, "wrong")
    assert "Signature" in tooltip(client, "len")


def test_shift_tab_shows_a_python_function_as_it_was_called(client):
    run(
        client,
        "@polymagic.polyacc\ndef total(A):\n  'Running sums.'\n  for i in range(1, len(A)):\n    A[i] += A[i - 1]",
    )
    assert "first call" in tooltip(client, "total") and "Running sums." in tooltip(client, "total")
    run(client, "total(np.ones(4, 'f'))")
    assert "total(A: float32[:])" in tooltip(client, "total") and "is sequential" in tooltip(client, "total")


@pytest.mark.parametrize(
    "cell",
    [
        "void f(int n, double A[n] {\n  A[0] = 1;\n}",
        "int f(int x)\n  return x;\n}",
        "for (int i = 0, i < n, i++)\n  A[i] = 0;",
        "for i = 0; i < n; i++)\n  A[i] = 0;",
        "if (n > 0) {\n  A[0] = 0\n}",
        "void f(double *A) {\n    A[0] = 1\n  A[1] = 'a;\n",
    ],
)
def test_a_slip_in_c_is_reported_as_c(client, cell):
    run(client, cell, "SourceError")


@pytest.mark.parametrize(
    "cell",
    [
        "while (k < 3)\n  k++;",
        "do {\n  k++;\n} while (k < 3);",
        "do k++; while (k < 3);",
        "for (int i = 0; i < 3; i++) {\n  k += i < 9 ?\n    1 : 0;\n}",
        "for (int i = 0; i < 3; i++) k++;  // is it three?",
        "// three times\n%%polyacc\nfor (int i = 0; i < 3; i++) k++;",
    ],
)
def test_any_loop_of_c_runs(client, cell):
    run(client, "k = 0")
    run(client, cell)
    run(client, "assert k == 3")


def test_a_question_mark_shows_the_users_function(client):
    run(client, C)
    brief, full = (run(client, cell)["payload"][0]["data"]["text/plain"] for cell in ("scale?", "scale??"))
    assert "scale(n: int32, A: float64[n])" in brief and C in full


@pytest.mark.parametrize("typed", ["tile(i=4); un", "tile(i=4);un", "tile(i=4); ", "tile(i=4);"])
@pytest.mark.parametrize("start", ['%%polyacc --schedule "', 'scale.using(schedule="'])
def test_completion_goes_on_after_a_step(client, start, typed):
    run(client, C)
    cell, place = f'{start}{typed}"\n{C * start.startswith("%")}', len(start + typed)
    reply = client.complete(cell, place, reply=True, timeout=120)["content"]
    made = [cell[: reply["cursor_start"]] + match for match in reply["matches"]]
    assert start + typed.removesuffix("un") + "unroll" in made

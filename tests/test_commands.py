import json
import subprocess
import sys

import pytest

import polymagic
from polymagic.commands import main

SCALE = "void scale(int n, double A[n]) { for (int i = 0; i < n; i++) A[i] *= FACTOR; }"
KERNEL = "__global__ void k(float *x) { x[threadIdx.x] = blockDim.x; }"
PYTHON = "def twice(A):\n    for i in range(len(A)):\n        A[i] *= 2\n"


@pytest.fixture
def compile_file(tmp_path, capsys):
    def compile_file(source, *words):
        (file := tmp_path / "source").write_text(source)
        status = main(["compile", str(file), *words])
        return status, *capsys.readouterr()

    return compile_file


def test_compile_prints_the_plan_or_just_the_stages(compile_file):
    assert "loop i (line 1) is parallel" in compile_file(SCALE, "-D", "FACTOR")[1]
    program = polymagic.compile(SCALE, defines={"FACTOR": 3}, schedule="plain")
    words = "-DFACTOR=3", "--schedule", "plain", "--show", "cuda", "--show", "ptx", "--arch", "sm_90"
    expected = f"{program.code('cuda')}\n{program.code('ptx', arch='sm_90')}\n"
    assert compile_file(SCALE, *words) == (0, expected, "")


def test_a_hand_written_kernel_is_shown_for_a_launch(compile_file):
    assert "= 48.0f;" in compile_file(KERNEL, "--launch", "4, (48, 2)", "--show", "cuda")[1]


def test_python_takes_its_types_from_the_arguments(compile_file):
    assert "float" in compile_file(PYTHON, "--show", "cuda", "--args", "A=np.ones(9, 'f')")[1]


@pytest.mark.parametrize(
    ("source", "words", "message"),
    [
        (SCALE, (), "SourceError: line 1"),
        (SCALE, ("-DFACTOR", "--schedule", "reverse(k)"), "ScheduleError"),
        (SCALE, ("-DFACTOR", "--show", "ptx", "--arch", "z80"), "z80"),
        (PYTHON, (), "--args"),
        (KERNEL, (), "has no plan: try --show"),
        (KERNEL, ("--show", "ptx"), "--launch"),
        (SCALE, ("-DFACTOR", "--launch", "1, 2"), "no hand-written kernel"),
        (PYTHON, ("--args", "np.ones("), "--args must be"),
    ],
)
def test_a_mistake_is_a_short_message(compile_file, source, words, message):
    status, output, errors = compile_file(source, *words)
    assert (status, output) == (1, "") and message in errors and "Traceback" not in errors


def test_the_module_exits_with_the_status(tmp_path):
    command = [sys.executable, "-m", "polymagic", "compile", str(tmp_path / "absent.c")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and done.stderr.startswith("FileNotFoundError")


def doctor(capsys):
    assert main(["doctor"]) == 0
    return {line[:12].strip(): line[13:].split(None, 1) for line in capsys.readouterr().out.splitlines()[1:]}


def test_doctor_gives_a_fix_for_what_is_missing(capsys, monkeypatch, tmp_path, cupy):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "pyopencl", None)  # PoCL ends the process if it finds no linker
    monkeypatch.setitem(sys.modules, "cupy", None)
    rows = doctor(capsys)
    assert {rows[name][0] for name in ("cores", "target cpu", "target sim")} == {"ok"}
    assert {rows[name][0] for name in ("GPU", "driver", "CuPy", "target cuda")} == {"missing"}
    assert "pip install" in rows["CuPy"][1] and "nvidia-smi" in rows["driver"][1]


def test_doctor_tries_a_gpu(capsys, monkeypatch, tmp_path, cupy):
    (tool := tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\ncase $1 in *name) echo Card;; *) echo 580.1;; esac"
    )
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(cupy, "__version__", "14", raising=False)
    rows = doctor(capsys)
    assert [rows[name][1] for name in ("GPU", "driver", "CuPy", "target cuda")] == [
        "Card",
        "580.1",
        "14",
        "ran a loop",
    ]


def test_the_installed_kernel_runs_this_python(monkeypatch, tmp_path):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    assert main(["install-kernel"]) == 0
    assert json.loads((tmp_path / "kernels/polymagic/kernel.json").read_text())["argv"][0] == sys.executable


def test_compile_finds_a_header_beside_the_file_and_passes_over_a_latin_1_comment(tmp_path, capsys):
    (tmp_path / "factor.h").write_text("#define FACTOR 2\n")
    (file := tmp_path / "scale.c").write_bytes(f'// café\n#include "factor.h"\n{SCALE}'.encode("latin-1"))
    assert main(["compile", str(file)]) == 0 and "is parallel" in capsys.readouterr().out

"""`python -m benchmarks --gpu` against the stand-in for CuPy, whose clock counts operations and not time."""

import os
import sys

import numpy as np
import pytest

import polymagic
from benchmarks import gpu, trials
from benchmarks.__main__ import main
from benchmarks.gpu import card, ceilings, checks
from benchmarks.gpu.cupy_forms import FORMS, by_name
from benchmarks.suite import KERNELS

BY_NAME = {kernel.name: kernel for kernel in KERNELS}


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {**os.environ, "CUPY_TF32": "1"})
    monkeypatch.setattr(checks, "SANITIZERS", {"cuda": [("no-such-sanitizer",)]})


@pytest.fixture
def check(tmp_path, monkeypatch):
    """The stand-in cannot be interrupted within a kernel, so that check is left to the tests of OpenCL."""
    monkeypatch.setattr(checks, "interrupt", lambda card, kind: "not tried")

    def run(*names, **settings):
        settings = {"size": "small", "rounds": 1, "programs": 0, "output": tmp_path / "card.json"} | settings
        return gpu.check_and_measure([BY_NAME[name] for name in names], gpu.Settings(**settings))

    return run


def rows(output):
    lines = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in output.splitlines() if line[:1] == "|"
    ]
    return {first: rest for first, *rest in lines}


@pytest.mark.parametrize("kernel", [k for k in KERNELS if k.function in FORMS], ids=lambda k: k.name)
def test_cupys_form_gives_every_array_that_the_loops_change(cupy, kernel):
    form, arguments = FORMS[kernel.function], kernel.arguments("small")
    after = by_name(form, trials.run(polymagic.compile(kernel.source, target="serial"), arguments).arguments)
    results = form(cupy, *card.Resident(card.CudaCard(), arguments).arguments)
    for name, before in by_name(form, arguments).items():
        np.testing.assert_allclose(
            results[name].get() if name in results else before, after[name], atol=1e-11
        )


def test_it_prints_and_saves_each_check_kernel_and_target(cupy, check, monkeypatch, capsys, tmp_path):
    names = "gemm", "deriche", "jacobi-1d"
    monkeypatch.setattr(gpu, "KERNELS", names)
    assert check(*names, rounds=2, programs=2)
    table = rows(output := capsys.readouterr().out)
    gemm, deriche, jacobi = (dict(zip(table["kernel"], table[name], strict=True)) for name in names)
    assert gemm["rounds"] == "2" and gemm["CuPy"] and not deriche["CuPy"]
    assert jacobi["in graphs"] == jacobi["launches"] and "480 of 480 launches were replayed" in output
    assert "Targets, on stand-in" in output and "not measured" not in output
    assert "no-such-sanitizer: not run" in output and os.environ["CUPY_TF32"] == "0"
    # By the stand-in's clock a kernel takes as long as a copy, which moves two arrays to saxpy's three.
    assert "saxpy at 80% of copy bandwidth: 150.0%, reached" in output
    saved = polymagic.Timings.load(tmp_path / "card.json")
    assert "- transpose at 80% of copy bandwidth: 100.0%, reached" in saved.notes and not saved.problems
    assert (saved["check", "gemm"].note, saved["check", "deriche"].note) == (
        "the bits of serial",
        "the bits of serial",
    )
    assert (
        len(saved["plain", "gemm"].samples) == 2 and saved["check", "random program 1"].device == "stand-in"
    )


def test_a_failure_is_reported_and_the_rest_still_runs(cupy, check, monkeypatch, capsys):
    def like_tf32(left, right, out):
        out[...] = (left @ right) * np.float32(1.0003)

    cupy.matmul = like_tf32
    monkeypatch.setattr(ceilings, "STREAMS", ())
    monkeypatch.setattr(gpu, "_BUDGET", 0)
    monkeypatch.setitem(FORMS, "mvt", lambda xp, n, m, A, u, v, x, y: {"x": x})
    assert not check("mvt", rounds=5)
    assert rows(output := capsys.readouterr().out)["mvt"][-1] == "1"
    assert "FAILED matmul (ours): AssertionError: wrong result: the product (cuBLAS)" in output
    assert "FAILED mvt (CuPy)" in output and output.count("not measured") == 2


def test_wrong_kernels_fail_their_checks(cupy, check, capsys, tmp_path):
    cupy.card.sim.launch = lambda *call: None
    assert not check("mvt")
    assert capsys.readouterr().out.count("not measured") == 5
    wrong = [each.size for each in polymagic.Timings.load(tmp_path / "card.json") if each.status == "wrong"]
    assert wrong == ["mvt", "graphs", "matmul", "saxpy", "transpose", "stencil"]


def test_nothing_starts_after_the_cut_off(cupy, check, capsys):
    assert not check("mvt", minutes=0)
    assert "out of time; give it more with --minutes" in capsys.readouterr().out and not cupy.card.executed


def test_a_sanitizers_finding_is_a_failure(cupy, check, monkeypatch, capsys):
    finds = sys.executable, "-c", "import sys; sys.exit('Invalid read in ' + sys.argv[-1])"
    monkeypatch.setattr(checks, "SANITIZERS", {"cuda": [finds]})
    monkeypatch.setattr(ceilings, "STREAMS", ())
    assert not check("mvt") and "AssertionError: Invalid read in mvt" in capsys.readouterr().out


def test_a_run_in_the_original_order_is_not_timed(cupy):
    program, x = polymagic.compile(ceilings.STREAMS[0].source, target="cuda"), np.ones(9, "f4")
    with pytest.raises(AssertionError, match="the original order ran"):
        card.CudaCard().call(program, 8, 1, x[:-1], x[1:])


def test_without_a_gpu_it_says_what_is_missing_and_prints_no_figure(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert main(["--gpu"]) == 1
    output = capsys.readouterr()
    assert "CuPy is not installed" in output.err and not output.out

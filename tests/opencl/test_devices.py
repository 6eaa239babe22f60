"""Choosing a device, refusing one that would change a result, and what else knows of the target."""

import _thread
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import polymagic
from benchmarks.gpu import card, checks
from polymagic import commands
from polymagic.runtime.device import opencl, rates
from polymagic.runtime.device.requirements import Requirement
from tests.oracle import assert_like_gcc
from tests.views.pages import session

HEAVY = (
    "void f(int n, int m, T x[n]) {\nfor (int i = 0; i < n; i++) for (int j = 0; j < m; j++)\nx[i] = STEP; }"
)
MATMUL = """void f(int n, double A[n][n], double B[n][n], double C[n][n]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++) C[i][j] += A[i][k] * B[k][j];
}"""
DTYPES = {"int": "i4", "float": "f4", "double": "f8"}


def heavy(type="int", step="x[i] / 2 + 1", **options):
    """A program that pays on a typical GPU, after one call."""
    program = polymagic.compile(HEAVY, defines={"T": type, "STEP": step}, threads=1, **options)
    program(1000, x := np.zeros(20_000, DTYPES[type]))
    assert (x > 0).all()
    return program


@pytest.fixture
def device(monkeypatch, typical_rates):
    """The only device there is, which a test may describe as it likes. There is no CUDA."""
    only = opencl.Hardware(opencl.hardware()[0].device)
    only.name, only.is_gpu, only.lacks = "Trial GPU 9000", True, []
    monkeypatch.setattr(opencl, "_discover", lambda: (only,))
    monkeypatch.setattr(polymagic.runtime.device.cuda, "is_available", lambda: False)
    return only


def test_auto_uses_an_opencl_gpu_where_it_pays(device):
    program = heavy()
    run = program.last_run
    assert (run.target, run.device) == ("opencl", device.name) and run.gpu_seconds > 0
    assert f"with {device.name} attached it is offloaded" in repr(program.plan(1000, np.zeros(20_000, "i4")))
    program(3, np.zeros(10, "i4"))
    assert program.last_run.target == "cpu"


def test_auto_never_uses_an_opencl_cpu_and_its_time_is_no_gpus(device):
    device.is_gpu = False
    assert heavy().last_run.target == heavy(device="trial").last_run.target == "cpu"
    run = heavy(target="opencl").last_run
    assert run.device == "Trial GPU 9000 (not a GPU)" and run.gpu_seconds is None and run.device_seconds > 0


def test_auto_prefers_cuda_unless_another_device_is_named(cupy, monkeypatch):
    other = opencl.Hardware(opencl.hardware()[0].device)
    other.name, other.is_gpu = "Other", True
    monkeypatch.setattr(opencl, "_discover", lambda: (other,))
    assert [heavy(device=name).last_run.target for name in (None, "other")] == ["cuda", "opencl"]


@pytest.mark.parametrize(
    ("lack", "changed", "unchanged", "words"),
    [
        (
            Requirement.DOUBLES,
            ("float", "x[i] * 0.1 + 1"),
            ("float", "x[i] * 0.1f + 1"),
            "lacks doubles.*line 3",
        ),
        (
            Requirement.DENORMALS,
            ("float", "x[i] * 0.5f + 1"),
            ("double", "x[i] / 2 + 1"),
            "lacks denormal floats",
        ),
        (
            Requirement.EXACT_DIVISION,
            ("float", "x[i] / 3 + 1"),
            ("float", "x[i] * 0.5f + 1"),
            "lacks correctly",
        ),
    ],
)
def test_a_device_gets_only_the_programs_that_it_would_not_change(device, lack, changed, unchanged, words):
    device.lacks = [lack]
    assert heavy(*unchanged).last_run.target == "opencl"
    passed_over = heavy(*changed)
    assert passed_over.last_run.target == "cpu" and lack.feature in passed_over.plan().reason
    with pytest.raises(polymagic.DeviceError, match=f"Trial GPU 9000 {words}"):
        heavy(*changed, target="opencl")


def test_code_without_doubles_never_names_them():
    source = "void f(int n, float x[n], int k[n]) { for (int i = 0; i < n; i++) k[i] = x[i] < 0.5f ? x[i] * 3 : INFINITY; }"
    assert "double" not in polymagic.compile(f"#include <math.h>\n{source}").code("opencl")


@pytest.mark.parametrize("name", ["trial", " GPU 9", "TRIAL GPU 9000"])
def test_a_device_is_chosen_by_a_part_of_its_name(device, monkeypatch, name):
    first = opencl.Hardware(device.device)
    first.name = "First"
    monkeypatch.setattr(opencl, "_discover", lambda: (first, device))
    assert heavy(target="opencl", device=name).last_run.device == device.name


@pytest.mark.parametrize("target", ["opencl", "auto"])
def test_a_name_that_no_device_has_is_an_error_that_lists_them(device, target):
    with pytest.raises(polymagic.DeviceError, match=r"no OpenCL device has 'radeon'.*Trial GPU 9000"):
        heavy(target=target, device="radeon")


@pytest.mark.parametrize("target", ["cpu", "sim", "cuda"])
def test_other_targets_ignore_the_name(device, target):
    assert polymagic.compile(MATMUL, target=target, device="radeon").plan().kernels


def test_auto_passes_over_a_device_whose_buffers_are_too_small(device, monkeypatch):
    small = opencl.OpenCL(device)
    small.largest_buffer = 50_000
    monkeypatch.setattr(polymagic.runtime.device.attached, "gpus", lambda name: [small])
    program = heavy()
    assert (program.last_run.target, program.last_run.fallback) == ("cpu", None)
    assert "larger than one buffer" in program.plan(1000, np.zeros(20_000, "i4")).reason


def test_compiling_does_not_count_against_a_time_limit(device):
    device.build = lambda source: time.sleep(0.6) or opencl.Hardware.build(device, source)
    timings = polymagic.compile(MATMUL).benchmark(
        lambda n: list(np.ones((3, n, n))), [8], targets=["opencl"], repeats=1, limit=0.5, ceilings=False
    )
    assert timings["opencl", 8].status == "ok"


def test_the_plan_fits_a_small_local_memory(device):
    usual = polymagic.compile(MATMUL, target="opencl").plan().kernels[0].shared_bytes
    device.limits = replace(device.limits, shared_bytes=usual // 2)
    assert 0 < polymagic.compile(MATMUL, target="opencl").plan().kernels[0].shared_bytes <= usual // 2
    assert_like_gcc(MATMUL, "70, f8(70, 70), f8(70, 70), f8(70, 70)", targets=["opencl"])


def test_auto_goes_to_the_cpu_if_the_driver_fails(device):
    device.build = lambda source: opencl.Hardware.build(device, "not a program")
    with pytest.warns(polymagic.FallbackWarning, match="ran on the CPU, because OpenCL failed on Trial"):
        assert heavy().last_run.target == "cpu"
    with pytest.raises(polymagic.DeviceError, match="OpenCL failed"):
        heavy(target="opencl")


def test_rates_are_measured_once_and_kept_on_disk(monkeypatch):
    device, measured, measure = opencl.OpenCL(opencl.hardware()[0]), [], rates.measure
    monkeypatch.setattr(rates, "measure", lambda device: measured.append(measure(device)) or measured[0])
    for _ in range(2):
        monkeypatch.setattr(rates, "_known", {})
        assert [rates.rates_of(device)] == measured
    assert all(value > 0 for value in vars(measured[0]).values())
    assert measured[0].thread_operations < 1e11 and measured[0].copy_bandwidth < 1e13


@pytest.mark.parametrize("kind", checks.LONG)
def test_an_interrupt_stops_endless_kernels(kind):
    source = f"{checks.HEAD} {{ {checks.LONG[kind]} }}"
    program = polymagic.compile(source, target="opencl", schedule=checks.SCHEDULES.get(kind))
    program(1, *(arrays := np.ones((2, 64, 64), "i4")))
    assert bool(program.last_run.launches[0].shared_bytes) == (kind == "barriers")
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        program(2**35, *arrays)
    # On a busy machine the call may return before its kernels have stopped. Left alone they would take hours.
    deadline, ends = time.monotonic() + 60, list(opencl.hardware()[0].abandoned)
    while any(end.command_execution_status > 0 for end in ends):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    checks.long_call(card.find("opencl", None), kind, 3, program)


def test_a_kernel_that_cannot_be_stopped_is_left_behind(device, monkeypatch):
    interrupt = opencl.OpenCL.interrupt
    monkeypatch.setattr(opencl.OpenCL, "interrupt", lambda self, flag: None)
    program = polymagic.compile(f"{checks.HEAD} {{ {checks.LONG['a loop']} }}", target="opencl")
    program(1, *(arrays := np.ones((2, 64, 64), "i4")))
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        program(2**35, *arrays)
    (stuck := opencl.OpenCL(device))._queue = device.abandoned.popitem()[1]
    interrupt(stuck, 0)
    stuck._queue.commands.finish()


def test_a_device_with_its_own_memory_runs_and_reports_failures(device):
    device.shares_memory = False
    program = polymagic.compile(
        "def f(a, k):\n  for i in range(len(a)):\n    a[i] = k[k[i]]", target="opencl"
    )
    with pytest.raises(IndexError, match="index 9 "):
        program(np.zeros(5), np.full(5, 9))
    program(a := np.zeros(5), np.full(5, 3))
    assert (a == 3).all()


def test_threads_share_a_program():
    program = polymagic.compile(MATMUL, target="opencl")

    def is_right(seed):
        A, B = np.random.default_rng(seed).integers(9, size=(2, 40, 40)).astype(float)
        program(A, B, C := np.zeros((40, 40)))
        return (C == A @ B).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(40)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_does_not_wait_for_its_parents_driver(device):
    programs, (ours, theirs) = (
        [heavy(), heavy(device="trial"), heavy(target="opencl")],
        multiprocessing.Pipe(),
    )

    def child():
        for program in programs:
            try:
                program(1000, np.zeros(20_000, "i4"))
                theirs.send(program.last_run.target)
            except polymagic.DeviceError as error:
                theirs.send(str(error))

    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    answers = [ours.recv() for _ in programs if ours.poll(60)]
    process.kill()
    assert answers[:2] == ["cpu", "cpu"] and "spawn" in answers[2]


def test_timings_name_the_device(device, tmp_path):
    device.is_gpu = False
    program = polymagic.compile(MATMUL, target="opencl")
    program.benchmark(lambda n: list(np.ones((3, n, n))), [32], repeats=2, ceilings=False).save(
        tmp_path / "t.json"
    )
    timings = polymagic.Timings.load(tmp_path / "t.json")
    result, line = timings["opencl", 32], "opencl ran on Trial GPU 9000 (not a GPU)"
    assert (
        result.counts and result.check == "exact" and not result.gpu_samples and result.phases["kernel0"] > 0
    )
    assert result.machine.gpu is None and line in repr(timings) and line in timings.to_latex()
    figure = timings.plot().figure
    assert any(
        line in " ".join(text.get_text().split()) for text in figure.findobj(lambda a: hasattr(a, "get_text"))
    )


def test_the_explorer_opens_on_opencl_and_names_the_device(device):
    opened = session(polymagic.compile(MATMUL, target="opencl"))
    assert "__kernel" in str(opened.parts("code")) and "runs it on Trial GPU 9000" in str(
        opened.parts("summary")
    )


def test_doctor_lists_each_device_with_what_it_lacks(device, capsys):
    device.lacks = [Requirement.DOUBLES]
    assert commands.main(["doctor"]) == 0
    lines = {line[:13].strip(): line[13:] for line in capsys.readouterr().out.splitlines()}
    assert "Trial GPU 9000" in lines["OpenCL"] and "lacks doubles" in lines["OpenCL"]
    assert "GB/s" in lines["offload"] and "ran a loop" in lines["target opencl"]

"""What calls must do, given how CuPy and CUDA treat streams, GPUs, forks, errors and interrupts."""

import _thread
import multiprocessing
import threading
import tracemalloc

import numpy as np
import pytest

import polymagic
from polymagic.runtime.device import cuda
from tests.runtime import stand_in

AXPY = "void f(int n, float a, float x[n], float y[n]) { for (int i = 0; i < n; i++) y[i] += a * x[i]; }"
HEAVY = """
void f(int n, int m, float x[n], int calls[1]) {
  BEFORE
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) x[i] = x[i] * 0.5f + 1;
}"""


def worth_a_gpu(target="auto", before=""):
    """A program that `auto` sends to the GPU, and its arguments: a count, zeros that it turns into twos,
    and a counter that only the code `before` the loops touches."""
    program = polymagic.compile(HEAVY.replace("BEFORE", before), target=target, threads=1)
    return program, (1000, np.zeros(20_000, "f4"), np.zeros(1, "i4"))


def ones(n=300):
    return np.ones(n, "f4")


def axpy():
    return polymagic.compile(AXPY, target="cuda")


def run_out_of_memory(card):
    card.largest_block = 4096


def lose_the_context_in_a_kernel(card, status=700):
    card.after_kernel = lambda: card.lose(status)


def lose_the_context_now(card):
    card.lose(700)


FAULTS = [run_out_of_memory, lose_the_context_in_a_kernel, lose_the_context_now]


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize("step", [2, -1])
def test_a_strided_output_is_complete_when_the_call_returns(cupy, target, step):
    x, y = cupy.asarray(ones()), cupy.asarray(ones(300 * abs(step)))
    polymagic.compile(AXPY, target=target)(2, x, y[::step])
    with cupy.cuda.Stream(non_blocking=True):
        assert (y.get()[::step] == 3).all()
    assert not cupy.card.pending


def test_kernels_follow_the_work_on_the_callers_per_thread_stream(cupy, monkeypatch):
    cupy = stand_in.install(monkeypatch, per_thread=True)
    x, y = cupy.asarray(ones()), cupy.asarray(ones())
    cupy.cuda.get_current_stream().synchronize()
    x[...] = 5
    axpy()(2, x, y)
    assert (y.get() == 11).all()


@pytest.mark.parametrize("resident", [False, True])
def test_work_on_one_gpu_makes_no_context_on_another(cupy, monkeypatch, resident):
    cupy = stand_in.install(monkeypatch, gpus=2)
    cupy.cuda.Device(1).use()
    y = cupy.asarray(ones()) if resident else ones()
    axpy()(2, ones(), y)
    assert ((y.get() if resident else y) == 3).all() and cupy.card.contexts == {1}


def in_a_fork(job):
    """What it returns there, or the type and the text of what it raises."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def answer():
        try:
            theirs.send(job())
        except Exception as error:
            theirs.send((type(error).__name__, str(error)))

    (child := context.Process(target=answer)).start()
    try:
        assert ours.poll(60), "the child gave no answer"
        return ours.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("target", ["auto", "cuda"])
@pytest.mark.parametrize("called_before", [False, True])
def test_a_fork_knows_that_it_cannot_use_its_parents_gpu(cupy, target, called_before):
    parents, arguments = worth_a_gpu(target)
    parents(*arguments)
    assert parents.last_run.target == "cuda"

    def call():
        program, arguments = worth_a_gpu(target, before="calls[0]++;")
        (program := parents if called_before else program)(*arguments)
        return program.last_run.target, bool((arguments[1] == 2).all())

    answer = in_a_fork(call)
    if target == "auto":
        assert answer == ("cpu", True)
    else:
        assert answer[0] == "DeviceError" and "spawn" in answer[1], answer


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_gpu_is_a_device_error(cupy, fault):
    fault(cupy.card)
    with pytest.raises(polymagic.DeviceError):
        axpy()(2, ones(2000), ones(2000))


@pytest.mark.parametrize("fault", FAULTS)
def test_auto_falls_back_while_no_argument_has_been_written(cupy, fault):
    program, arguments = worth_a_gpu()
    fault(cupy.card)
    with pytest.warns(polymagic.FallbackWarning):
        program(*arguments)
    assert program.last_run.target == "cpu" and (arguments[1] == 2).all()


@pytest.mark.parametrize("fault", [run_out_of_memory, lose_the_context_in_a_kernel])
def test_auto_does_not_start_again_once_the_host_has_written_an_argument(cupy, fault):
    program, arguments = worth_a_gpu(before="calls[0]++; if (calls[0] < 0) return;")
    fault(cupy.card)
    with pytest.raises(polymagic.DeviceError):
        program(*arguments)
    assert arguments[2][0] == 1


def test_auto_does_not_start_again_once_a_kernel_has_written_an_argument(cupy):
    program, (count, x, calls) = worth_a_gpu()
    lose_the_context_in_a_kernel(cupy.card)
    with pytest.raises(polymagic.DeviceError):
        program(count, cupy.asarray(x), calls)
    assert cupy.card.executed == 1


def test_an_array_on_the_gpu_takes_no_memory_on_the_host(cupy):
    program, x, y = axpy(), cupy.asarray(ones(1 << 18)), cupy.asarray(ones(1 << 18))
    program(2, x, y)
    tracemalloc.start()
    try:
        program(2, x, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes // 2 and (y.get() == 5).all()


def test_overlap_is_decided_without_the_gpu(cupy):
    both = cupy.asarray(ones(600))
    axpy()(2, both[::2], both[1::2])
    assert both.get().tolist() == [1, 3] * 300
    with pytest.raises(ValueError, match="overlaps"):
        axpy()(2, both[:300], both[::2])
    assert cupy.card.shares_memory_calls == 0


@pytest.mark.parametrize(
    ("status", "watchdog", "blamed"),
    [(702, True, True), (702, False, True), (719, True, True), (999, True, True), (719, False, False)],
)
def test_the_watchdog_is_named_where_it_may_have_ended_a_kernel(cupy, status, watchdog, blamed):
    cupy.card.watchdog = watchdog
    lose_the_context_in_a_kernel(cupy.card, status)
    with pytest.raises(polymagic.DeviceError) as caught:
        axpy()(2, ones(), ones())
    assert ("watchdog" in str(caught.value)) == blamed


@pytest.mark.parametrize("per_thread", [False, True])
@pytest.mark.parametrize("resident", [False, True])
def test_an_interrupt_stops_a_kernel_that_never_ends(cupy, monkeypatch, resident, per_thread):
    cupy = stand_in.install(monkeypatch, per_thread=per_thread)
    program, y = axpy(), cupy.asarray(ones()) if resident else ones()
    cupy.cuda.get_current_stream().synchronize()
    begun = cupy.card.hold()
    threading.Thread(target=lambda: begun.wait(60) and _thread.interrupt_main(), daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        program(2, ones(), y)
    assert not cupy.card.hung and not cupy.card.pending
    program(2, ones(), y := ones())
    assert (y == 3).all()


def test_an_interrupt_is_not_lost_while_the_stream_is_at_earlier_work(cupy, monkeypatch):
    program, y, wait = axpy(), cupy.asarray(ones()), cuda.Cuda.wait
    program(2, x := cupy.asarray(ones()), y)

    def pressed(self, mark):
        monkeypatch.setattr(cuda.Cuda, "wait", wait)
        raise KeyboardInterrupt

    monkeypatch.setattr(cuda.Cuda, "wait", pressed)
    cupy.card.hold(patience=2)
    with pytest.raises(KeyboardInterrupt):
        program(2, x, y)
    assert not cupy.card.hung and not cupy.card.pending

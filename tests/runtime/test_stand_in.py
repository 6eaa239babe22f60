"""The stand-in for CuPy, against the real one's signatures and against what CUDA documents."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import polymagic
from polymagic.codegen import targets
from polymagic.codegen.llvm import backend
from tests.runtime import stand_in
from tests.runtime.stand_in import errors, survey

# `make test` puts the wheel here, off the path, since every process would otherwise import it.
WHEEL = Path(__file__).parents[2] / ".venv" / "cupy"
OURS_ALONE = {"card", "cuda.Stream.pending"}
# Setting this needs the driver.
OUT_OF_REACH = {"cuda.driver.CUDADriverError.status"}
PYTHONS_OWN = {"__module__", "__doc__", "__dict__", "__weakref__", "__init__", "__hash__", "__annotations__"}
PYTHONS_OWN |= {"__firstlineno__", "__static_attributes__"}

# Arguments for each C type, and for `Function.__call__`, whose signature is not in the wheel.
NUMBERS = "0 -1 True np.int32(0) np.uint64(0) 2**31 2**63 2**64 None '0' (0,)".split()
CALLS = [
    *(f"runtime.setDevice({n})" for n in NUMBERS),
    *(f"runtime.memcpyAsync({n}, 0, 0, 4, 0)" for n in [*NUMBERS, "0.0"]),
    *(f"runtime.memcpyAsync(0, 0, {n}, 4, 0)" for n in NUMBERS),
    *(f"cuda.MemoryPointer(cuda.BaseMemory(), {n})" for n in NUMBERS),
    *(f"launch((1,), (1,), (), {n})" for n in NUMBERS if n not in ("True", "2**31", "2**63")),
    *(f"cuda.Module().load({v})" for v in ("b''", "''", "bytearray()", "np.bytes_()")),
    *(f"launch({v}, (1,), (), 0, cuda.Stream.null)" for v in ("[1]", "1", "None", "('1',)", "(1, 2**31)")),
    *(f"launch((1,), {v}, ())" for v in ("(1,)", "[1]", "np.ones(3, int)")),
    *(f"launch((1,), (1,), {v}, 0, cuda.Stream.null)" for v in ("[1]", "None", "iter([])", "[np.ones(2)]")),
    "launch(grid=(1,), block=(1,), args=(), shared_mem=0, stream=None, enable_cooperative_groups=False)",
    "launch((1,), (1,), (), 0, None, False)",
    "launch((1,), (1,), (), 0, None, False, 0)",
    "launch((1,), (1,))",
    "launch((1,), (1,), (), shared=0)",
    "cuda.MemoryPointer(0, 0)",
    "cuda.Function(0, 'f')",
    "cuda.Function(cuda.Module(), b'f')",
    "cuda.Graph()",
    "cuda.Event(interprocess=True)",
    "cuda.Stream.null.begin_capture()",
    "cupy.from_dlpack(np.ones(1))",
    "cupy.ndarray(-1)",
    "cupy.ndarray(1, object)",
    "cupy.ndarray(1, 'f4', 4096)",
    "str(cuda.memory.OutOfMemoryError(1024, 2048))",
    *(f"str(runtime.CUDARuntimeError({status}))" for status in errors.MESSAGES),
]


def places(cupy):
    """The dotted name of all that it offers. An instance of each class gives the attributes."""
    array, cuda = cupy.empty(1), cupy.cuda
    examples = [array, array.flags, array.data, array.data.mem, array.device, cuda.Stream(), cuda.Event()]
    examples += [cuda.Module(), cuda.runtime.CUDARuntimeError(1), cuda.driver.CUDADriverError(1)]
    attributes = {type(example): vars(example) for example in examples}

    def walk(namespace, prefix):
        for name, value in vars(namespace).items():
            if isinstance(value, SimpleNamespace):
                yield from walk(value, f"{prefix}{name}.")
                continue
            yield prefix + name
            for member in [*vars(value), *attributes.get(value, ())] if isinstance(value, type) else ():
                if member not in PYTHONS_OWN and (member.endswith("__") or not member.startswith("_")):
                    yield f"{prefix}{name}.{member}"

    return sorted(set(walk(cupy, "")) - OURS_ALONE - OUT_OF_REACH)


@pytest.fixture(scope="module")
def real():
    if not (WHEEL / "cupy").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"CuPy's wheel is not in {WHEEL}")
    with pytest.MonkeyPatch.context() as patch:
        asked = json.dumps({"places": places(stand_in.install(patch)), "calls": CALLS})
    # With every GPU hidden, no call gets further than its arguments.
    environment = {**os.environ, "PYTHONPATH": str(WHEEL), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-P", survey.__file__]
    done = subprocess.run(command, input=asked, env=environment, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout)


def is_unknowable(place, theirs):
    """The wheel has no signature for an operator, nor for a class that only CuPy constructs."""
    untold = isinstance(theirs, dict) and theirs.get("parameters", ()) is None
    return untold and place.endswith(("__", ".BaseMemory"))


@pytest.mark.xdist_group("real CuPy")
def test_every_name_is_cupys_with_its_parameters_value_and_bases(cupy, real):
    differences = {}
    for place, theirs in real["places"].items():
        ours = survey.describe(cupy, place, is_real=False)
        if place == "cuda.MemoryPool":  # only the default pool is offered
            ours["parameters"] = theirs["parameters"]
        # An instance's attribute is known from `places`, even where no instance can be made without
        # arguments.
        ours = "attribute" if ours == "missing" else ours
        if ours != theirs and not is_unknowable(place, theirs):
            differences[place] = ours, theirs
    assert not differences
    assert {"cuda.runtime.memcpyAsync", "ndarray.data", "cuda.Event.ptr"} <= real["places"].keys()


@pytest.mark.xdist_group("real CuPy")
def test_it_refuses_the_arguments_that_cupy_refuses(cupy, real):
    outcomes = {call: (survey.outcome(cupy, call), theirs) for call, theirs in real["calls"].items()}
    assert not [(call, ours, theirs) for call, (ours, theirs) in outcomes.items() if ours != theirs]
    assert {"TypeError", "OverflowError", None} <= set(real["calls"].values())


def test_every_c_type_is_enforced(cupy):
    for place in places(cupy):
        value = cupy
        for name in place.split("."):
            value = getattr(value, name, None)
        function = value.__init__ if isinstance(value, type) else value
        assert hasattr(function, "__wrapped__") or not getattr(function, "__annotations__", None), place


def on_another_thread(job):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(job).result()


def status_of(call, *args, error=errors.CUDARuntimeError):
    with pytest.raises(error) as caught:
        call(*args)
    return caught.value.status


def doubler(cupy):
    """A launch on the current stream that doubles an array, with that array and the kernel's stop flag."""
    source = "void f(float x[32]) { for (int i = 0; i < 32; i++) x[i] *= 2; }"
    kernels = polymagic.compile(source).inspect((), {})[0].kernel_code()
    module = cupy.cuda.Module()
    module.load(backend.assembly(kernels.shown(usual=False).llvm_ir("sm_90"), targets.cuda("sm_90")).encode())
    state, x = cupy.asarray(np.zeros(4, "i8")), cupy.asarray(np.ones(32, "f4"))
    function, block = module.get_function("kernel0"), kernels.launches[0].block
    switches = [np.int8(0)] * len(kernels.launches[0].switches)
    return lambda grid=(1,): function(grid, block, (state, x, *switches)), x, state


def test_views_share_memory_and_an_assignment_is_pending(cupy):
    want = np.arange(12.0).reshape(3, 4) * (1 + 2j)
    a = cupy.asarray(want)
    assert a[::-1, 1::2].data.ptr == a.data.ptr + 9 * 16 and a[::-1, 1::2].strides == (-64, 32)
    assert np.array_equal(a[..., None].view(a.real.dtype).get(), want[..., None].view("f8"))
    a[::-1, 1::2] = a[:, ::2].copy(order="C")
    want[::-1, 1::2] = want[:, ::2].copy()
    assert cupy.card.pending == 2 and np.array_equal(a.get(), want)
    assert np.array_equal(cupy.ndarray((3,), a.dtype, a.data + 16, (64,)).get(), want[:, 1])
    with pytest.raises(ValueError, match="non-scalar"):
        a[...] = want


def test_a_query_runs_one_piece_of_work(cupy):
    launch, x, _ = doubler(cupy)
    cupy.cuda.Stream.null.synchronize()
    launch(), launch()
    event = cupy.cuda.Stream.null.record()
    assert [cupy.cuda.runtime.eventQuery(event.ptr) for _ in range(4)] == [600, 600, 0, 0]
    assert cupy.cuda.Stream.null.done and (x.get() == 4).all()


@pytest.mark.parametrize("non_blocking", [False, True])
def test_only_blocking_streams_are_ordered_with_the_legacy_one(cupy, non_blocking):
    (a := cupy.asarray(np.zeros(3))).get()
    a[...] = 1
    with cupy.cuda.Stream(non_blocking=non_blocking):
        assert a.get()[0] == (0 if non_blocking else 1)


def test_each_thread_has_its_own_default_stream(monkeypatch):
    cupy = stand_in.install(monkeypatch, per_thread=True)
    stream, a = cupy.cuda.get_current_stream(), cupy.asarray(np.ones(3))
    on_another_thread(stream.synchronize)
    assert stream.ptr == 2 and cupy.card.pending == 1 and a.get().all()


def test_a_foreign_arrays_stream_is_waited_for(cupy):
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        a = cupy.asarray(np.arange(4))
    shared = cupy.from_dlpack(stand_in.Foreign(a[::-1], theirs))
    assert type(shared) is cupy.ndarray and shared.get().tolist() == [3, 2, 1, 0]


def test_a_new_thread_is_on_gpu_0_and_leaving_a_device_makes_a_context_there(monkeypatch):
    cupy = stand_in.install(monkeypatch, gpus=2)
    device = cupy.cuda.Device(1).use()
    assert cupy.empty(1).device.id == 1 and on_another_thread(cupy.cuda.runtime.getDevice) == 0
    assert cupy.card.contexts == {1}
    on_another_thread(lambda: device.__enter__().__exit__())
    assert cupy.card.contexts == {0, 1} and status_of(cupy.cuda.Device(2).use) == 101


def test_a_bad_launch_is_the_drivers_error(monkeypatch):
    cupy = stand_in.install(monkeypatch, gpus=2)
    launch, *_ = doubler(cupy)
    assert status_of(launch, (1, 1 << 16), error=errors.CUDADriverError) == 1
    with cupy.cuda.Device(1):
        assert status_of(launch, error=errors.CUDADriverError) == 400


def test_the_pool_reuses_addresses_and_has_a_capacity(cupy):
    cupy.card.capacity, cupy.card.pool_for_each_stream = 2048, True
    address, pool = cupy.cuda.alloc(1000).ptr, cupy.get_default_memory_pool()
    assert pool.free_bytes() == 1024 and cupy.cuda.runtime.memGetInfo() == (1024, 2048)
    with cupy.cuda.Stream():
        assert cupy.cuda.alloc(1000).ptr != address
    kept = cupy.cuda.alloc(900)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.cuda.alloc(1025)
    assert kept.ptr == address and pool.free_bytes() == 0


def test_memory_is_reused_in_the_order_of_its_stream(cupy):
    first = cupy.asarray(np.ones(8))
    address, copy = first.data.ptr, first.copy()
    del first
    second = cupy.asarray(np.zeros(2))
    assert second.data.ptr == address and copy.get().all() and not second.get().any()


def test_a_lost_context_stays_lost(cupy):
    (launch, x, _), runtime, stream = doubler(cupy), cupy.cuda.runtime, cupy.cuda.Stream(non_blocking=True)
    with stream:
        stream.begin_capture()
        launch()
        graph = stream.end_capture()
    cupy.card.after_kernel = lambda: cupy.card.lose(719)
    launch()
    event = cupy.cuda.Stream.null.record()
    for call in (event.synchronize, x.get, graph.launch, cupy.cuda.Event, runtime.memGetInfo):
        assert status_of(call) == 719
    assert status_of(launch, error=errors.CUDADriverError) == 719
    assert runtime.eventQuery(event.ptr) == runtime.streamQuery(0) == 719 and not event.done


def test_a_fork_cannot_use_what_its_parent_initialised(cupy, monkeypatch):
    runtime = cupy.cuda.runtime
    runtime.getDeviceCount()
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: -1)
        assert runtime.getDeviceCount() == 1 and runtime.streamQuery(0) == 3
        assert status_of(cupy.cuda.Device) == status_of(cupy.cuda.alloc, 8) == 3


def test_a_held_kernel_ends_when_another_stream_sets_its_flag(cupy):
    (launch, _, state), runtime, begun = doubler(cupy), cupy.cuda.runtime, cupy.card.hold()
    launch()
    assert {runtime.streamQuery(0) for _ in range(9)} == {600} and begun.is_set()
    one, other = np.ones(1, "i8"), cupy.cuda.Stream(non_blocking=True)
    copy = state.data.ptr, one.ctypes.data, 8, runtime.memcpyDefault, other.ptr
    threading.Timer(0.01, runtime.memcpyAsync, copy).start()
    cupy.cuda.Stream.null.synchronize()
    assert cupy.card.executed == 1 and not cupy.card.hung


def test_a_held_kernel_blocks_a_copy_on_a_blocking_stream(cupy):
    launch, _, state = doubler(cupy)
    cupy.card.hold(patience=0.05)
    launch()
    with cupy.cuda.Stream() as stream, pytest.raises(stand_in.Misuse, match="never ends"):
        state[0] = 1
        stream.synchronize()
    assert cupy.card.hung

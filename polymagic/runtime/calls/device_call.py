"""A call that uses a device: for its kernels, or only because some of its arrays live there.

It runs on the calling thread. Its host program listens for an interrupt, and so does every wait.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
from collections.abc import Sequence
from typing import Any

from polymagic.codegen.abi import FAILED_PLACE, KERNEL_SLOTS, LISTEN
from polymagic.errors import DeviceError
from polymagic.ir import nodes as ir
from polymagic.runtime.arguments.signature import Arguments
from polymagic.runtime.calls.call import Call, Run, raise_failure
from polymagic.runtime.calls.coherence import Coherence, Footprint
from polymagic.runtime.device.interface import Device, thread_name
from polymagic.runtime.device.kernel_code import KernelCode
from polymagic.runtime.device.launches import Launcher
from polymagic.runtime.host import heap
from polymagic.runtime.host.executable import HostCode
from polymagic.runtime.host.results import Views
from polymagic.runtime.host.team import Team

_KernelState = ctypes.c_int64 * KERNEL_SLOTS


def footprints(code: HostCode, arguments: Arguments) -> list[Footprint]:
    views = (
        (k, each, arguments.arrays[each]) for k, each in enumerate(code.inputs) if isinstance(each, ir.Array)
    )
    return [
        Footprint(
            slot,
            view.name,
            view.first - view.address,
            view.last - view.address,
            view.array.itemsize,
            view.on_device,
            array in arguments.written,
        )
        for slot, array, view in views
    ]


class DeviceCall(Call):
    """A call that serves the host program's launches and copies on a device.

    Once it `expects` some footprints, it can `execute` one call after another, until one raises.
    """

    device: Device
    _coherence: Coherence | None = None
    _launcher: Launcher | None = None
    _state: int | None = None

    def __init__(
        self, run: Run, code: HostCode, threads: int, device: Device, kernels: KernelCode | None = None
    ) -> None:
        super().__init__(run, code, threads)
        self.device, self.kernels = device, kernels

    def expects(self, footprints: Sequence[Footprint]) -> None:
        self._coherence = coherence = Coherence(self.device, footprints, self._flush, self._check_kernels)
        self._launcher = (
            Launcher(self.device, self.kernels, coherence.device_address) if self.kernels else None
        )
        self._has_residents = any(each.on_device for each in footprints)

    @property
    def can_start_again(self) -> bool:
        """Whether the CPU could take over from its kernels, since none of the caller's memory has changed."""
        coherence = self._coherence
        written = coherence and (coherence.has_written or (coherence.kernels_write and self.run.launches))
        return bool(self.kernels) and not (written or self.code.streams or self._output)

    def __call__(self, arguments: Arguments, limit: float = math.inf) -> Any:
        with self.device.reporting():
            with arguments.dense() as dense:
                self.expects(footprints(self.code, dense))
                result = self.execute(*self._pack(dense), limit)
            if any(view.is_copy and view.on_device for view in dense.arrays.values()):
                # CuPy has only queued the copies back.
                self.device.open()
                self.device.close()
        return result

    def execute(self, slots: Any, arrays: Sequence[Any], views: Views, limit: float = math.inf) -> Any:
        device, coherence, launcher, run = self.device, self._coherence, self._launcher, self.run
        assert coherence
        coherence.begin(slots)
        try:
            device.open(limit)
            if self._has_residents:
                arrays, views = (), self._as_twins(arrays, views)
            if launcher:
                with self._locked(arrays, views):
                    result = self._offload(launcher, slots, arrays, views, limit)
            else:
                for each in coherence.footprints:
                    coherence.need("host", slots[each.slot], each.low, each.high, True, each.written)
                result = super().execute(slots, arrays, views, limit)
            run.transfers, run.counters = coherence.finish(), device.counters()
            device.close()
        except BaseException:
            self._abort()
            with device.reporting():
                raise
        finally:
            self._generators, self._state = (), None
            if launcher:
                run.launches, run.replayed = launcher.launched, launcher.replayed
        return result

    def _as_twins(self, arrays: Sequence[Any], views: Views) -> Views:
        """The arguments' views, under the host addresses that the code knows them by."""
        coherence = self._coherence
        assert coherence
        return lambda _: [(coherence.host_address(at) if v.on_device else at, v) for at, v in views(arrays)]

    def _offload(
        self, launcher: Launcher, slots: Any, arrays: Sequence[Any], views: Views, limit: float
    ) -> Any:
        device, run = self.device, self.run
        self._state = state = device.new_state()
        self._checked, run.device = 0, device.label
        launcher.begin(state)
        self._blocks: set[tuple[int, int]] = set()
        self._team = team = Team.hire(self._threads, self.code.entry, self._request)
        try:
            if device.blocks:
                team.lead(
                    lambda: self._host_program(slots),
                    lambda: device.interrupt(state),
                    limit,
                    self._show_output,
                )
            else:
                self._host_program(slots)
            run.device_seconds = launcher.finish()
            run.gpu_seconds = run.device_seconds if device.is_gpu else None
            return self._outcome(slots, arrays, views)
        finally:
            team.dismiss()
            self._show_output()

    def _host_program(self, slots: Any) -> None:
        self._team.run(self._team.state, slots)
        if self._team.error:
            raise self._team.error
        # A kernel's failure came before any of the host's, and may be its cause.
        self._check_kernels()

    def _abort(self) -> None:
        """Stop the kernels and wait for them.

        No kernel may write to the caller's arrays after the call, so a second interrupt has to wait.
        """
        while True:
            with contextlib.suppress(KeyboardInterrupt):
                with contextlib.suppress(DeviceError), self.device.reporting():
                    self.device.abort(self._state)
                return

    def _flush(self) -> None:
        if self._launcher:
            self._launcher.flush()

    def _check_kernels(self) -> None:
        """Launch what is held back, wait for it, and raise if a check has failed."""
        if not (launcher := self._launcher):
            return
        launcher.flush()
        if self._checked < len(launcher.launched):
            assert self.kernels and self._state is not None
            self._checked = len(launcher.launched)
            launcher.wait()
            if self.kernels.tables.failures:
                self.device.copy_out(
                    ctypes.addressof(state := _KernelState()), self._state, ctypes.sizeof(state)
                )
                try:
                    raise_failure(self.kernels.tables, state)
                except Exception as error:
                    if self.kernels.by_hand:
                        error.args = (f"{error}, in {thread_name(state[FAILED_PLACE:])}",)
                    raise

    def _fetch(self, address: int, size: int) -> None:
        assert self._coherence
        self._coherence.need("host", address, 0, size, reads=True, writes=False)

    def _request(self, number: int, slots: Any) -> int:
        """Answer a request of the host program's. The commonest come first."""
        if number == LISTEN:
            self.device.check_time()
            return 1
        request, coherence = self.code.tables.requests[number - 1], self._coherence
        assert coherence and self._launcher
        if type(request) is ir.Need:
            address, low, high, start, stop, reads = slots[:6]
            start, stop, size = (
                low if low > start else start,
                high if high < stop else stop,
                request.array.type.size,
            )
            coherence.need(request.side, address, start * size, stop * size, reads, request.writes)
        elif type(request) is ir.Launch:
            self._launcher.add(request, slots)
        elif type(request) is ir.Track:
            coherence.track(request.array, slots[0], slots[1], request.zeroed)
        elif type(request) is ir.Allocate:
            before, self._blocks = self._blocks, set(heap.extents(self._team.state))
            for freed in sorted(before - self._blocks):
                coherence.forget(*freed)
            coherence.track(request.array, slots[0], slots[1], zeroed=True)
        else:
            self._check_kernels()
            return self._serve(number, slots)
        return 1


class CallPool:
    """A pool of device calls like a `first` one.

    Those that are `idle` keep what they have worked out, for the next to use.
    """

    def __init__(self, first: DeviceCall, arguments: Arguments) -> None:
        self._code, self._kernels, self._device = first.code, first.kernels, first.device
        self._footprints = footprints(first.code, arguments)
        self.idle: list[DeviceCall] = []

    def take(self, run: Run, threads: int) -> DeviceCall:
        try:
            call = self.idle.pop()
        except IndexError:
            call = DeviceCall(run, self._code, threads, self._device.another(), self._kernels)
            call.expects(self._footprints)
        call.run = run
        return call

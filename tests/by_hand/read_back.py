"""Reads our own CUDA C back in as hand-written kernels. As a script, it does so for the whole benchmark suite."""

import functools

import numpy as np

import polymagic
from benchmarks.suite import KERNELS
from polymagic.codegen.c.cuda import general
from polymagic.ir import nodes as ir
from polymagic.ir.liveness import kernel_arguments
from polymagic.runtime.calls.call import Run
from polymagic.runtime.calls.device_call import DeviceCall
from polymagic.runtime.sim import Simulator
from polymagic.runtime.sim.layout import OFFSET_BITS


class _Recorder(Simulator):
    """Keeps each launch, with the device's memory before and after."""

    def __init__(self):
        super().__init__()
        self.launches = []

    def _memory(self):
        return {number: each.memory.copy() for number, each in self._allocations.items()}

    def launch(self, module, name, grid, block, args):
        before = self._memory()
        super().launch(module, name, grid, block, args)
        self.launches.append((name, grid, block, [each.item() for each in args[1:]], before, self._memory()))


def check(source, *args):
    """Repeat each launch of a call with the kernel's text, compare every byte, and return their number."""
    program, recorder = polymagic.compile(source, target="sim"), _Recorder()
    (pipeline, arguments), text = program.bind(args, {}), program.code("cuda")
    DeviceCall(Run("sim"), pipeline.host_code("gpu"), 1, recorder, pipeline.kernel_code())(arguments)
    launches = {each.name: each for each in pipeline.kernel_code().launches}
    read = functools.cache(lambda name: polymagic.compile(text, function=name, target="sim"))
    for name, grid, block, slots, memory, expected in recorder.launches:
        given, values = dict(zip(kernel_arguments(launches[name]), slots, strict=True)), []
        if f"// {name} is left out" in text:  # the kernel with the whole tile must do the same
            name = name.rpartition("_")[0]
            block = launches[name].block
        for parameter in kernel_arguments(general(launches[name])):
            if isinstance(parameter, ir.Array):
                number, start = divmod(given[parameter], 1 << OFFSET_BITS)
                given[parameter] = memory[number][start:].view(parameter.type.dtype)
            values.append(given[parameter])
        failed = [np.zeros(1, "i4")] if "failed)" in read(name).title else []
        read(name)[grid, block](*values, *failed)
        assert all(np.array_equal(memory[k], expected[k]) for k in memory) and not np.any(failed), name
    return len(recorder.launches)


if __name__ == "__main__":
    for kernel in KERNELS:
        print(kernel.name, check(kernel.source, *kernel.arguments("small")), "launches", flush=True)

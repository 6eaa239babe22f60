"""Hand-written kernels: `kernel[grid, block]`, and the short pipeline of code that is mapped already."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import cloudpickle

from polymagic.codegen.llvm.backend import COMPILING
from polymagic.codegen.llvm.kernels import shared_bytes
from polymagic.codegen.targets import CUDA_LIMITS
from polymagic.compiled import offload
from polymagic.compiled.in_place import InPlaceFunction
from polymagic.compiled.mapping import Mapped
from polymagic.compiled.pipeline import Machine, Pipeline
from polymagic.errors import DeviceError, ScheduleError
from polymagic.frontends.entry import Cell, Entry, Inputs, Kinds
from polymagic.ir import kernels, verifier
from polymagic.ir import nodes as ir
from polymagic.ir.kernels import Dim3
from polymagic.ir.liveness import kernel_arguments
from polymagic.ir.operations import TRUE, reach
from polymagic.ir.traverse import rewrite
from polymagic.lower.gpu.transfers import with_host_needs
from polymagic.options import Options, Passes
from polymagic.runtime.arguments.signature import Arguments
from polymagic.runtime.calls.call import Call, Run
from polymagic.runtime.device.interface import Device
from polymagic.runtime.host.executable import HostCode, compile_host
from polymagic.runtime.sim import Simulator

Sides = int | Sequence[int]


def _sides(what: str, given: Any, most: Dim3) -> Dim3:
    sides = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not (1 <= len(sides) <= 3 and all(isinstance(side, numbers.Integral) for side in sides)):
        raise TypeError(f"the {what} must be an integer, or a tuple of up to three, not {given!r}")
    x, y, z = (*map(int, sides), 1, 1)[:3]
    if not all(1 <= side <= limit for side, limit in zip((x, y, z), most, strict=True)):
        raise ValueError(f"the sides of a {what} must be from 1 to {most}, not {given!r}")
    return x, y, z


@dataclass(frozen=True)
class Configuration:
    """What stands in the brackets of a launch. The `grid` may be a function of the call's arguments."""

    grid: Dim3 | Callable[..., Sides]
    block: Dim3
    shared_bytes: int = 0

    @staticmethod
    def of(key: Any) -> Configuration:
        if not (isinstance(key, tuple) and 2 <= len(key) <= 4):
            raise TypeError(
                "launch a kernel as kernel[grid, block](*args), or [grid, block, 0, shared_bytes]"
            )
        grid, block, stream, dynamic = (*key, 0, 0)[:4]
        if stream not in (0, None):
            hint = "Dynamic shared memory comes fourth, as in Numba: [grid, block, 0, shared_bytes]"
            raise ValueError(f"the third item is the stream, which must be 0 for the current one. {hint}")
        if not isinstance(dynamic, numbers.Integral) or int(dynamic) < 0:
            raise ValueError(f"the bytes of dynamic shared memory must be a whole number, not {dynamic!r}")
        if math.prod(sides := _sides("block", block, CUDA_LIMITS.block)) > CUDA_LIMITS.threads:
            raise ValueError(f"a block has at most {CUDA_LIMITS.threads} threads, not {math.prod(sides)}")
        return Configuration(
            grid if callable(grid) else _sides("grid", grid, CUDA_LIMITS.grid), sides, int(dynamic)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (cloudpickle.dumps(self.grid), self.block, self.shared_bytes)

    def grid_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Dim3:
        return (
            _sides("grid", self.grid(*args, **kwargs), CUDA_LIMITS.grid) if callable(self.grid) else self.grid
        )


def _unpickled(grid: bytes, block: Dim3, shared_bytes: int) -> Configuration:
    return Configuration(cloudpickle.loads(grid), block, shared_bytes)


class MappedPipeline(Pipeline):
    """The pipeline of a function that launches kernels itself, and so has no model and no schedule."""

    def model(self) -> NoReturn:
        raise TypeError(
            f"`{self.function.name}` is written by hand for a GPU, so it has no plan and no schedule"
        )

    def mapped(self, kind: Machine) -> Mapped:
        if kind != "gpu":
            raise ValueError(
                f'`{self.function.name}` is written for a GPU: use the target "sim", "cuda" or "opencl"'
            )
        with COMPILING:
            if "mapped" not in self.built:
                body = with_host_needs(rewrite(self.function.body, self._with_needs))
                self.built["mapped"] = Mapped(verifier.after("launching", replace(self.function, body=body)))
        return self.built["mapped"]  # type: ignore[no-any-return]

    def _with_needs(self, node: ir.Node) -> ir.Node | ir.Block:
        if not isinstance(node, ir.Launch):
            return node
        if (size := shared_bytes(node)) > CUDA_LIMITS.shared_bytes:
            raise DeviceError(f"{node.name}: {size:,} bytes of shared memory are past the limit of 48 KB")
        arrays = (each for each in kernel_arguments(node) if isinstance(each, ir.Array))
        return (*(ir.Need(a, "device", *reach(a), TRUE, a in self.signature().written) for a in arrays), node)

    def host_code(self, kind: Machine) -> HostCode:
        function = self.mapped(kind).function
        with COMPILING:
            if "host" not in self.built:
                image = compile_host(function, self.fast_math, True, self.passes)
                self.built["host"] = HostCode(function, image, self.fast_math, self.passes)
        return self.built["host"]  # type: ignore[no-any-return]


class LaunchableFunction(InPlaceFunction):
    """A compiled function that may be a hand-written kernel, or launch some.

    Brackets give a kernel its `configuration`. What they return shares the kernel's code and its `last_run`.
    """

    configuration: Configuration | None = None
    _unconfigured: Self | None = None
    __iter__ = None

    def __init__(
        self, cell: Cell, entry: Entry, *, options: Options, variables: dict[str, Any] | None = None
    ) -> None:
        options = replace(options, strict=True) if entry.is_kernel else options
        super().__init__(cell, entry, options=options, variables=variables)
        self._configured: dict[object, ir.Function] = {}
        self._mapped: dict[tuple[ir.Function, bool, Passes], MappedPipeline] = {}
        self._launches = entry.is_kernel or any(map(kernels.is_by_hand, self._functions.values()))
        self._check_target()

    @property
    def is_by_hand(self) -> bool:
        """Whether it is a hand-written kernel, or a function that launches some."""
        return self._launches

    @property
    def is_kernel(self) -> bool:
        """Whether it needs a grid and a block."""
        return self._entry.is_kernel

    def _check_target(self) -> None:
        if self._launches and self.options.schedule:
            raise ScheduleError(f"`{self.name}` is written by hand for a GPU, so it takes no schedule")
        if self._launches and self.options.target in ("cpu", "serial"):
            raise ValueError(f'`{self.name}` is written for a GPU: use the target "sim", "cuda" or "opencl"')

    def _with_other_lines(self, error: Any, inputs: Inputs | None) -> Any:
        return error if self._entry.is_kernel else super()._with_other_lines(error, inputs)

    def _may_run_in_place(self, error: Exception) -> bool:
        return not self._entry.is_kernel and super()._may_run_in_place(error)

    def using(self, **changes: Any) -> Self:
        other = super().using(**changes)
        other.configuration, other._unconfigured = self.configuration, None
        other._check_target()
        return other

    def __getitem__(self, key: Any) -> Self:
        if not self._entry.is_kernel:
            raise TypeError(f"`{self.name}` is no hand-written kernel, so it is called without [grid, block]")
        other = copy.copy(self)
        other.configuration, other._unconfigured = Configuration.of(key), self._unconfigured or self
        return other

    def _needed_configuration(self) -> Configuration:
        if not self.configuration:
            raise TypeError(
                f"`{self.name}` is a kernel, which needs its grid and block: {self.name}[grid, block]"
            )
        return self.configuration

    def _pipeline(self, kinds: Kinds) -> Pipeline:
        if not self._launches:
            return super()._pipeline(kinds)
        function = self._functions[kinds]
        if self._entry.is_kernel:
            given = self._needed_configuration()
            if (key := (kinds, given.block, given.shared_bytes)) not in self._configured:
                self._configured[key] = kernels.configured(function, given.block, given.shared_bytes)
            function = self._configured[key]
        if (own := (function, self.options.fast_math, self.options.passes)) not in self._mapped:
            self._mapped[own] = MappedPipeline(
                function, self.options.fast_math, (), passes=self.options.passes
            )
        return self._mapped[own]

    def _bind(
        self, inputs: Inputs | None, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Pipeline, Arguments]:
        pipeline, arguments = super()._bind(inputs, args, kwargs)
        if self._entry.is_kernel:
            grid = self._needed_configuration().grid_for(args, kwargs)
            arguments.scalars.update(zip(kernels.GRID, grid, strict=True))
        return pipeline, arguments

    def _place(self, pipeline: Pipeline, arguments: Arguments) -> tuple[Run, Device | None]:
        """Where a call is to run. For hand-written kernels, `auto` is a GPU or else the simulator."""
        if not (self._launches and self.options.target == "auto"):
            return super()._place(pipeline, arguments)
        able = (gpu for gpu in offload.gpus(self.options) if not gpu.shortfall(pipeline.kernel_code()))
        device = next(able, None) or Simulator()
        return Run(device.target), device

    def before_launch(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """A hook for subclasses, which runs before each call of hand-written code."""

    def _first_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Call, Arguments] | None:
        if not self._launches:
            return super()._first_call(args, kwargs)
        self.before_launch(args, kwargs)
        pipeline, arguments = self.bind(args, kwargs)
        call = self.prepare(pipeline, arguments)
        (self._unconfigured or self).last_run = call.run
        return call, arguments

    def _on_the_cpu_instead(self, error: DeviceError, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self._launches:
            raise error
        return super()._on_the_cpu_instead(error, args, kwargs)

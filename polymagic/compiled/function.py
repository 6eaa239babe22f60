"""A function under some options: binds a call's arguments, compiles for them, and runs the code."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import types
from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

from numpy.typing import NDArray

from polymagic import frontends, interrupts
from polymagic.codegen.llvm.backend import COMPILING
from polymagic.compiled import offload
from polymagic.compiled.pipeline import Machine, Pipeline
from polymagic.errors import DeviceError, FallbackWarning, SourceError, warn_the_caller
from polymagic.frontends import python
from polymagic.frontends.entry import Cell, Entry, Inputs, Kinds, Transparent
from polymagic.frontends.python import sizes
from polymagic.frontends.python.definitions import Overlay
from polymagic.ir import nodes as ir
from polymagic.machine.gpu import Limits
from polymagic.options import DEVICE_TARGETS, Options, Passes
from polymagic.runtime.arguments.arrays import View
from polymagic.runtime.arguments.kinds import classify
from polymagic.runtime.arguments.signature import Arguments
from polymagic.runtime.calls.call import Call, Run
from polymagic.runtime.calls.device_call import DeviceCall
from polymagic.runtime.calls.fast_paths import FastPath, FastPaths, NoFastPath
from polymagic.runtime.device import attached, cuda
from polymagic.runtime.device.interface import Device
from polymagic.runtime.host.team import usable_cores
from polymagic.runtime.sim import Simulator
from polymagic.schedule.steps import Step, parse, text

MACHINES: dict[str, Machine] = {
    "auto": "gpu", "cuda": "gpu", "opencl": "gpu", "sim": "gpu", "cpu": "cpu", "serial": "serial",
}  # fmt: skip
# How many translations for one set of types may have premises about the sizes, and how many if they
# cannot do without, as when an axis is an argument.
_MOST_SAMPLES, _MOST_VERSIONS = 4, 64
_INSTEAD = "the call ran on the CPU, because {}"


def _of_the_function(name: str) -> property:
    """Make a property that forwards to the Python function behind a program.

    Setting it on a program must do what it would have done to the function that the program replaced.
    """
    return property(
        lambda self: getattr(self._entry.function, name),
        lambda self, value: setattr(self._entry.function, name, value),
    )


class CompiledFunction(Transparent):
    """A function or some bare loops that can be called, with a pipeline for each set of argument types."""

    __code__, __defaults__, __kwdefaults__ = map(
        _of_the_function, ("__code__", "__defaults__", "__kwdefaults__")
    )

    def __init__(
        self, cell: Cell, entry: Entry, *, options: Options, variables: dict[str, Any] | None = None
    ) -> None:
        """Check an entry of a cell, and translate it now if it declares its types.

        Bare loops look in `variables` for whatever a call does not give them.
        """
        self._cell, self._entry, self.options, self._variables = cell, entry, options, variables
        self._functions: dict[Kinds, ir.Function] = {}
        self._versions: dict[Kinds, list[Kinds]] = {}
        self._pipelines: dict[tuple[Kinds, bool, tuple[Step, ...], Limits, Passes], Pipeline] = {}
        self._fast_paths = FastPaths()
        self._warned: set[str] = set()
        self.schedule = text(parse(options.schedule))
        self.name, self.source = entry.name, cell.text
        self.title = f"{entry.name}({', '.join(entry.parameters)})"
        self.last_run: Run | None = None
        if entry.function:  # which also lets other kernels call it as a helper
            functools.update_wrapper(self, entry.function, updated=())
        with COMPILING:
            self._check()
            if entry.declared:
                self._functions[()] = entry.declared()

    def _check(self) -> None:
        self._entry.check()

    @classmethod
    def from_source(
        cls, source: str, options: Options, lang: str | None = None, function: str | None = None
    ) -> Self:
        """Read a source, and take its `function`, or else its one entry that nothing calls."""
        with interrupts.never_lost():
            cell = frontends.read(source, lang, options.defines)
        names = (
            [function]
            if function
            else [name for name, e in cell.entries.items() if not e.helper] or list(cell.entries)
        )
        if len(names) != 1 or names[0] not in cell.entries:
            raise ValueError(f"say which with function=, one of: {', '.join(cell.entries)}")
        return cls(cell, cell.entries[names[0]], options=options)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Bind `self` in a class, as the function that it replaces would."""
        binder = getattr(type(function := self._entry.function), "__get__", None)
        bound = binder(function, instance, owner) if binder else None
        return types.MethodType(self, bound.__self__) if isinstance(bound, types.MethodType) else self

    def __copy__(self) -> Self:
        vars(other := object.__new__(type(self))).update(vars(self))
        return other

    @property
    def globals(self) -> dict[str, NDArray[Any]]:
        """The memory of the cell's global and static variables, to read or to set between calls."""
        return {array.name: memory for array, memory in self._cell.statics.items() if " " not in array.name}

    def using(self, **changes: Any) -> Self:
        """The same program under other options. It shares its globals, unless `defines` change."""
        options = dataclasses.replace(self.options, **changes)
        if options.defines != self.options.defines:
            if self._cell.function:
                cell = python.read_function(self._cell.function, options.defines)
                return self._from_cell(cell, next(iter(cell.entries.values())), options, None)
            function = self._entry.function
            variables = Overlay(self._variables or getattr(function, "__globals__", {}))
            given = variables if function or self._variables is not None else None
            cell = frontends.read(self.source, self._cell.lang, options.defines, given)
            return self._from_cell(cell, cell.entries[self.name], options, given)
        other = copy.copy(self)
        other.options, other.last_run, other._warned, other._fast_paths = options, None, set(), FastPaths()
        other.schedule = text(parse(options.schedule))
        return other

    def _from_cell(
        self, cell: Cell, entry: Entry, options: Options, variables: dict[str, Any] | None
    ) -> Self:
        """Construct what `using` returns when it has had to read the source again."""
        return type(self)(cell, entry, options=options, variables=variables)

    def apart(self, **changes: Any) -> Self:
        """As `using`, but what it compiles is freed with it."""
        other = self.using(**changes)
        other._pipelines = {}
        return other

    def _steps(self, kinds: Kinds) -> tuple[Step, ...]:
        return parse(self.options.schedule)

    def _pipeline(self, kinds: Kinds) -> Pipeline:
        key = (
            kinds,
            self.options.fast_math,
            self._steps(kinds),
            offload.limits(self.options),
            self.options.passes,
        )
        return self._pipelines.get(key) or self._pipelines.setdefault(
            key, Pipeline(self._functions[kinds], *key[1:])
        )

    def specialisations(self) -> list[Pipeline]:
        """The pipelines so far: for the declared types, or for each set of types that arguments have had."""
        return [self._pipeline(kinds) for kinds in self._functions]

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Pipeline, Arguments]:
        """The pipeline for these arguments, and their checked values."""
        return self._bind(self._gather(args, kwargs), args, kwargs)

    def _gather(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Inputs | None:
        return self._entry.gather(args, kwargs, self._variables or {}) if self._entry.gather else None

    def _classify(self, inputs: Inputs) -> tuple[Kinds, dict[str, Any]]:
        return classify(inputs)

    def _version(self, inputs: Inputs, kinds: Kinds) -> Kinds:
        """The key of a translation whose premises hold for a call. The last resort is one that has none."""
        versions = self._versions.setdefault(general := sizes.general(kinds), [])
        if sizes.can_sample(kinds):
            for each in versions:
                if sizes.serves(self._functions[each], kinds):
                    return each

        def translated(key: Kinds) -> Kinds:
            if key not in self._functions:
                with COMPILING:
                    self._functions[key] = inputs.translate(key)
                versions.append(key)
            return key

        if len(versions) >= _MOST_SAMPLES or not sizes.can_sample(kinds):
            try:
                return translated(general)
            except SourceError:
                if len(versions) >= _MOST_VERSIONS or not sizes.can_sample(kinds):
                    raise
        return translated(kinds)

    def _bind(
        self, inputs: Inputs | None, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Pipeline, Arguments]:
        kinds: Kinds = ()
        if inputs:
            args, (kinds, kwargs) = (), self._classify(inputs)
            kinds = self._version(inputs, kinds)
        pipeline = self._pipeline(kinds)
        arguments = pipeline.signature().bind(args, kwargs)
        if externals := pipeline.function.externals:
            names = ", ".join(f"`{array.name}`" for array in externals)
            raise TypeError(
                f"{self.name} can be planned but not called: nothing here defines the memory of {names}"
            )
        for array in pipeline.function.statics:
            memory = self._cell.statics[array]
            arguments.arrays[array] = View(array.name, memory, original=memory)
        return pipeline, arguments

    def inspect(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Pipeline, Arguments | None]:
        """As `bind`, but a function that declares its types needs no arguments."""
        if self._entry.declared and not args and not kwargs:
            return self._pipeline(()), None
        return self.bind(args, kwargs)

    @property
    def threads(self) -> int:
        return int(self.options.threads or usable_cores())

    def _place(self, pipeline: Pipeline, arguments: Arguments) -> tuple[Run, Device | None]:
        """Where a call is to run, and the device for its kernels."""
        target = self.options.target
        if target == "auto" and attached.gpus(self.options.device):
            choice = offload.offload(pipeline, arguments, self.options)
            if choice.pays and choice.gpu:
                return Run(choice.gpu.target), choice.gpu
            return Run("cpu", _INSTEAD.format(choice.reason) if choice.has_failed else None), None
        if target in DEVICE_TARGETS:
            return Run(target), offload.device_for(pipeline, self.options)
        return Run("cpu" if target == "auto" else target), Simulator() if target == "sim" else None

    def prepare(self, pipeline: Pipeline, arguments: Arguments) -> Call:
        """Choose the target and compile for it, but do not run yet."""
        run, device = self._place(pipeline, arguments)
        pipeline = pipeline.for_cpu(arguments) if run.target == "cpu" else pipeline
        code, kernels = pipeline.host_code(MACHINES[run.target]), pipeline.kernel_code() if device else None
        if resident := [(view.name, view.array) for view in arguments.arrays.values() if view.on_device]:
            if device and device.target != "cuda":
                raise DeviceError(
                    f"`{resident[0][0]}` is on a GPU of CUDA's, out of the reach of {device.name}"
                )
            device = cuda.Cuda(resident)
        return (
            DeviceCall(run, code, self.threads, device, kernels) if device else Call(run, code, self.threads)
        )

    def before_new_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """A hook for subclasses, which runs before a call.

        It is skipped when the arguments have the form of an earlier call's.
        """

    def _first_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Call, Arguments] | None:
        """Ready a call that has no fast path. A subclass gives None for one that is to run in place."""
        return self._checked_call(args, kwargs)

    def _call_in_place(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def _checked_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Call, Arguments]:
        """Check the arguments in full, and keep a fast path for others like them."""
        self.before_new_call(args, kwargs)
        with interrupts.never_lost():
            pipeline, arguments = self._bind(inputs := self._gather(args, kwargs), args, kwargs)
        for remark in (each for each in pipeline.function.remarks if each not in self._warned):
            self._warned.add(remark)
            warn_the_caller(f"`{self.name}`, {remark}", RuntimeWarning)
        with interrupts.never_lost():
            call, signature = self.prepare(pipeline, arguments), pipeline.signature()
        watches = inputs.watches if inputs else ()
        if call.run.target != "sim" and watches is not None:
            names = list(inputs.values if inputs else signature.by_name(args, kwargs))
            is_choice = self.options.target == "auto" and attached.gpus(self.options.device)
            strict = inputs.strict if inputs else ()
            with contextlib.suppress(NoFastPath):
                given, decisive = (names, args, kwargs), set(pipeline.bounds() if is_choice else ())
                if call.run.target == "cpu":
                    decisive.update(var for var, _ in pipeline.for_cpu(arguments).fixed)
                self._fast_paths.add(
                    FastPath(signature, call, given, watches, strict, arguments, decisive), args, kwargs
                )
        return call, arguments

    def _on_the_cpu_instead(self, error: DeviceError, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run a call on the CPU after a GPU that `auto` chose has failed.

        The next call makes the choice anew.
        """
        self._fast_paths.clear()
        pipeline, arguments = self.bind(args, kwargs)
        call = self.using(target="cpu").prepare(pipeline, arguments)
        self.last_run, call.run.fallback = call.run, _INSTEAD.format(error)
        return call(arguments)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call: Call | None = None
        try:
            if found := self._fast_paths.find(args, kwargs):
                fast_path, slots, arrays = found
                self.last_run = run = Run(fast_path.target)
                if pool := fast_path.pool:
                    call = taken = pool.take(run, self.threads)
                    result = taken.execute(slots, arrays, fast_path.views)
                    pool.idle.append(taken)
                else:
                    result = Call(run, fast_path.code, self.threads).execute(slots, arrays, fast_path.views)
            elif first := self._first_call(args, kwargs):
                call, arguments = first
                self.last_run = run = call.run
                result = call(arguments)
            else:
                return self._call_in_place(args, kwargs)
        except DeviceError as error:
            if not (self.options.target == "auto" and isinstance(call, DeviceCall) and call.can_start_again):
                raise
            result = self._on_the_cpu_instead(error, args, kwargs)
            run = cast(Run, self.last_run)
        if run.fallback and run.target != "serial" and run.fallback not in self._warned:
            self._warned.add(run.fallback)
            warn_the_caller(run.fallback, FallbackWarning)
        return result

"""`Program`: a function or some bare loops from a cell, with the options to run it under."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import importlib
import json
import pickle
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import NDArray

from polymagic import export, frontends, offload, pickling
from polymagic.codegen import targets
from polymagic.codegen.machine import COMPILING, object_code
from polymagic.errors import DeviceError, FallbackWarning
from polymagic.frontends import python
from polymagic.frontends.entry import Cell, Entry, Inputs, Kinds, Transparent
from polymagic.frontends.python.definitions import Overlay
from polymagic.ir import nodes as ir
from polymagic.listings import listing
from polymagic.lower.gpu.grid import Limits
from polymagic.options import DEVICE_TARGETS, Options
from polymagic.plan import Plan, make_plan
from polymagic.roofline import H100, Card, Roofline, make_roofline
from polymagic.runtime import attached, cuda
from polymagic.runtime.arguments import Arguments
from polymagic.runtime.arrays import View
from polymagic.runtime.call import Call, Run
from polymagic.runtime.copies import copied
from polymagic.runtime.device import Device
from polymagic.runtime.device_call import DeviceCall
from polymagic.runtime.kinds import sort
from polymagic.runtime.routes import NoRoute, Route, Routes
from polymagic.runtime.sim import Simulator
from polymagic.runtime.team import usable_cores
from polymagic.schedule.steps import Step, parse, text
from polymagic.stages import Machine, Stages

if TYPE_CHECKING:
    from polymagic.timing import Timings

MACHINES: dict[str, Machine] = {
    "auto": "gpu", "cuda": "gpu", "opencl": "gpu", "sim": "gpu", "cpu": "cpu", "serial": "serial",
}  # fmt: skip
_INSTEAD = "the call ran on the CPU, because {}"


def compile(
    source: str,
    *,
    lang: str | None = None,
    function: str | None = None,
    target: str = "auto",
    fast_math: bool = False,
    schedule: str | None = None,
    defines: Mapping[str, object] | None = None,
    threads: int | None = None,
    device: str | None = None,
) -> Program:
    """A `Program` for one function of the source, or for its bare loops.

    `function` may be left out if only one function, `main` aside, is not called by another.
    """
    options = Options(target, bool(fast_math), schedule, threads, dict(defines or {}), device)
    cell = frontends.read(source, lang, options.defines)
    names = (
        [function]
        if function
        else [name for name, e in cell.entries.items() if not e.helper] or list(cell.entries)
    )
    if len(names) != 1 or names[0] not in cell.entries:
        raise ValueError(f"say which with function=, one of: {', '.join(cell.entries)}")
    return Program(cell, cell.entries[names[0]], options=options)


def polyacc(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """A decorator that makes a `Program` of a Python function. It takes the options of `compile`."""
    if function is None:
        return functools.partial(polyacc, **options)
    chosen = Options(**options)
    cell = python.read_function(function, chosen.defines)
    return Program(cell, *cell.entries.values(), options=chosen)


def _of_the_function(name: str) -> property:
    """Setting it on a program must do what it would have done to the function that the program replaced."""
    return property(
        lambda self: getattr(self._entry.function, name),
        lambda self, value: setattr(self._entry.function, name, value),
    )


def _unpickled(content: bytes) -> Program:
    recipe: pickling.Recipe = pickle.loads(content)
    program = Program(*recipe.read(), options=recipe.options, variables=recipe.variables)
    recipe.restore(program._cell, program._functions.values())
    return program


class Program(Transparent):
    """Call it to run it. Arrays change in place. It returns what the function does, or for bare
    loops a dict of the variables that they assign."""

    # The search that chose its schedule, if `tune` made it.
    tuning: Timings | None = None
    __code__, __defaults__, __kwdefaults__ = map(
        _of_the_function, ("__code__", "__defaults__", "__kwdefaults__")
    )

    def __init__(
        self, cell: Cell, entry: Entry, *, options: Options, variables: dict[str, Any] | None = None
    ) -> None:
        """Bare loops look in `variables` for whatever a call does not give them."""
        self._cell, self._entry, self.options, self._variables = cell, entry, options, variables
        self._functions: dict[Kinds, ir.Function] = {}
        self._stages: dict[tuple[Kinds, bool, tuple[Step, ...], Limits], Stages] = {}
        self._routes = Routes()
        self._warned: set[str] = set()
        self.schedule = text(parse(options.schedule))
        self.name, self.source = entry.name, cell.text
        self.title = f"{entry.name}({', '.join(entry.parameters)})"
        self.last_run: Run | None = None
        if entry.function:  # which also lets other kernels call it as a helper
            functools.update_wrapper(self, entry.function, updated=())
        with COMPILING:
            entry.check()
            if entry.declared:
                self._functions[()] = entry.declared()

    def __repr__(self) -> str:
        return f"<Program {self.title} on {self.options.target}>"

    def __copy__(self) -> Program:
        vars(other := object.__new__(type(self))).update(vars(self))
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self._cell, self._entry, self.options, self._variables, self._functions.values()
        return _unpickled, (pickling.dumps(*parts),), {"tuning": self.tuning}

    @property
    def globals(self) -> dict[str, NDArray[Any]]:
        """The memory of the cell's global and static variables, to read or to set between calls."""
        return {array.name: memory for array, memory in self._cell.statics.items()}

    def using(self, **changes: Any) -> Program:
        """The same program under other options. It shares its globals, unless `defines` change."""
        options = dataclasses.replace(self.options, **changes)
        if options.defines != self.options.defines:
            if self._cell.function:
                cell = python.read_function(self._cell.function, options.defines)
                return Program(cell, *cell.entries.values(), options=options)
            function = self._entry.function
            variables = Overlay(self._variables or getattr(function, "__globals__", {}))
            given = variables if function or self._variables is not None else None
            cell = frontends.read(self.source, self._cell.lang, options.defines, given)
            return Program(cell, cell.entries[self.name], options=options, variables=given)
        other = copy.copy(self)
        other.options, other.last_run, other._warned, other._routes = options, None, set(), Routes()
        other.schedule, other.tuning = text(parse(options.schedule)), None
        return other

    def apart(self, **changes: Any) -> Program:
        """As `using`, but what it compiles is freed with it."""
        other = self.using(**changes)
        other._stages = {}
        return other

    def _pipeline(self, kinds: Kinds) -> Stages:
        key = kinds, self.options.fast_math, parse(self.options.schedule), offload.limits(self.options)
        return self._stages.get(key) or self._stages.setdefault(key, Stages(self._functions[kinds], *key[1:]))

    def specialisations(self) -> list[Stages]:
        """The pipeline for the declared types, or for each set of types that arguments have had."""
        return [self._pipeline(kinds) for kinds in self._functions]

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Stages, Arguments]:
        """The pipeline for these arguments, and their checked values."""
        return self._bind(self._gather(args, kwargs), args, kwargs)

    def _gather(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Inputs | None:
        return self._entry.gather(args, kwargs, self._variables or {}) if self._entry.gather else None

    def _bind(
        self, inputs: Inputs | None, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Stages, Arguments]:
        kinds: Kinds = ()
        if inputs:
            args, (kinds, kwargs) = (), sort(inputs)
            if kinds not in self._functions:
                with COMPILING:
                    self._functions[kinds] = inputs.translate(kinds)
        stages = self._pipeline(kinds)
        arguments = stages.signature().bind(args, kwargs)
        if externals := stages.function.externals:
            names = ", ".join(f"`{array.name}`" for array in externals)
            raise TypeError(
                f"{self.name} can be planned but not called: nothing here defines the memory of {names}"
            )
        for array in stages.function.statics:
            memory = self._cell.statics[array]
            arguments.arrays[array] = View(array.name, memory, original=memory)
        return stages, arguments

    def inspect(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Stages, Arguments | None]:
        """As `bind`, but a function that declares its types needs no arguments."""
        if self._entry.declared and not args and not kwargs:
            return self._pipeline(()), None
        return self.bind(args, kwargs)

    @property
    def threads(self) -> int:
        return int(self.options.threads or usable_cores())

    def plan(self, /, *args: Any, **kwargs: Any) -> Plan:
        return make_plan(*self.inspect(args, kwargs), self.options)

    def code(self, stage: str, /, *args: Any, arch: str | None = None, **kwargs: Any) -> str:
        """The text of a stage: model, dependences, schedule, host, cuda, opencl, llvm, ptx, amdgcn or asm."""
        stages, _ = self.inspect(args, kwargs)
        return listing(stages, stage, MACHINES[self.options.target], arch)

    def explore(self, /, *args: Any, **kwargs: Any) -> Any:
        """The explorer, a widget. The views stand on this module, and are imported only now."""
        return importlib.import_module("polymagic.views").explore(self, *args, **kwargs)

    def remember(self, key: str, derive: Callable[[], Any], /, *args: Any, **kwargs: Any) -> Any:
        """What `derive` gives, by way of JSON and the cache on disk. It may depend on the source, the
        options, and the kinds, sizes and scalars of these arguments; `key` must tell anything else."""
        stages, arguments = self.inspect(args, kwargs)
        scalars = arguments and [arguments.scalars.get(each) for each in stages.function.inputs]  # type: ignore[arg-type]
        arrays = arguments and [(view.array.shape, view.on_device) for view in arguments.arrays.values()]
        devices = offload.attached_names(self.options)
        whole = (
            "derived",
            key,
            self.source,
            self.title,
            self.options.target,
            self.threads,
            scalars,
            arrays,
            devices,
        )
        return json.loads(stages.kept(whole, lambda: json.dumps(derive()).encode()))

    def amd_object(self, /, *args: Any, arch: str, **kwargs: Any) -> bytes:
        """The kernels as an ELF object for an AMD GPU, for `ld.lld -shared` to link."""
        target = targets.amd(arch)
        with COMPILING:
            return object_code(self.code("llvm", *args, arch=arch, **kwargs), target)

    def roofline(self, /, *args: Any, card: Card = H100, **kwargs: Any) -> Roofline:
        """A model of the kernels' time on a card, not a measurement. It simulates a call on copies."""
        stages, arguments = self.bind(args, kwargs)
        call = self.using(target="sim").prepare(stages, arguments)
        call(copied(arguments))
        return self.model_of(call.run, stages, card)

    @staticmethod
    def model_of(run: Run, stages: Stages, card: Card) -> Roofline:
        return make_roofline(run, lambda: listing(stages, "ptx", "gpu", card.arch), card)

    def benchmark(self, make_args: Callable[[Any], Any], sizes: Iterable[Any], **options: Any) -> Timings:
        """Time it at each size, on `make_args(size)`. The main options are `targets`, `against` (other
        callables by name), `threads`, `schedules` and `executor`; docs/timing.md has them all."""
        sweep = importlib.import_module("polymagic.timing.sweep")  # which stands on this module
        return cast("Timings", sweep.benchmark(self, make_args, sizes, **options))

    def tune(self, /, *args: Any, **kwargs: Any) -> Program:
        """The program under the fastest schedule found for these arguments, which are left as they are.
        It also takes `budget` in seconds, `space`, `executor` and `progress`."""
        names = ("budget", "space", "executor", "progress")
        options = {name: kwargs.pop(name) for name in names if name in kwargs}
        search = importlib.import_module("polymagic.timing.search").search
        return cast(Program, search(self, args, kwargs, **options))

    def export(self, path: str | PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        """Write a CUDA file that builds without polymagic. With arguments, it has a `main` that runs on
        them and checks the result, and a data file is written beside it."""
        if not isinstance(path, str | PathLike):
            raise TypeError(f"export's first argument must be the file's path, not {type(path).__name__}")
        stages, arguments = self.inspect(args, kwargs)
        serial = self.using(target="serial", fast_math=False, schedule=None)
        export.write(path, stages, arguments, lambda given: serial.prepare(*serial.bind(args, kwargs))(given))

    def _place(self, stages: Stages, arguments: Arguments) -> tuple[Run, Device | None]:
        """Where a call is to run, and the device for its kernels."""
        target = self.options.target
        if target == "auto" and attached.gpus(self.options.device):
            choice = offload.offload(stages, arguments, self.options)
            if choice.pays and choice.gpu:
                return Run(choice.gpu.target), choice.gpu
            return Run("cpu", _INSTEAD.format(choice.reason) if choice.has_failed else None), None
        if target in DEVICE_TARGETS:
            return Run(target), offload.device_for(stages, self.options)
        return Run("cpu" if target == "auto" else target), Simulator() if target == "sim" else None

    def prepare(self, stages: Stages, arguments: Arguments) -> Call:
        """Choose the target and compile for it, but do not run yet."""
        run, device = self._place(stages, arguments)
        code, kernels = stages.host_code(MACHINES[run.target]), stages.kernel_code() if device else None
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
        """For a subclass to add to. It is skipped when the arguments have the form of an earlier call's."""

    def _first_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Call, Arguments]:
        """Check the arguments in full, and keep a route for others like them."""
        self.before_new_call(args, kwargs)
        stages, arguments = self._bind(inputs := self._gather(args, kwargs), args, kwargs)
        for remark in (each for each in stages.function.remarks if each not in self._warned):
            self._warned.add(remark)
            warnings.warn(f"`{self.name}`, {remark}", RuntimeWarning, stacklevel=3)
        call, signature = self.prepare(stages, arguments), stages.signature()
        watches = inputs.watches if inputs else ()
        if call.run.target != "sim" and watches is not None:
            names = list(inputs.values if inputs else signature.by_name(args, kwargs))
            is_choice = self.options.target == "auto" and attached.gpus(self.options.device)
            with contextlib.suppress(NoRoute):
                given, decisive = (names, args, kwargs), call.code.bounds if is_choice else ()
                self._routes.add(Route(signature, call, given, watches, arguments, decisive), args, kwargs)
        return call, arguments

    def _on_the_cpu_instead(self, error: DeviceError, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """After a GPU that `auto` chose has failed. The next call makes the choice anew."""
        self._routes.clear()
        stages, arguments = self.bind(args, kwargs)
        call = self.using(target="cpu").prepare(stages, arguments)
        self.last_run, call.run.fallback = call.run, _INSTEAD.format(error)
        return call(arguments)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call: Call | None = None
        try:
            if found := self._routes.find(args, kwargs):
                route, slots, arrays = found
                self.last_run = run = Run(route.target)
                if repeats := route.repeats:
                    call = taken = repeats.take(run, self.threads)
                    result = taken.execute(slots, arrays, route.views)
                    repeats.idle.append(taken)
                else:
                    result = Call(run, route.code, self.threads).execute(slots, arrays, route.views)
            else:
                call, arguments = self._first_call(args, kwargs)
                self.last_run = run = call.run
                result = call(arguments)
        except DeviceError as error:
            if not (self.options.target == "auto" and isinstance(call, DeviceCall) and call.can_start_again):
                raise
            result = self._on_the_cpu_instead(error, args, kwargs)
            run = cast(Run, self.last_run)
        if run.fallback and run.target != "serial" and run.fallback not in self._warned:
            self._warned.add(run.fallback)
            warnings.warn(run.fallback, FallbackWarning, stacklevel=2)
        return result

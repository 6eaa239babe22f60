"""`Program`, the public face of a compiled function, with its reports, timings and views."""

from __future__ import annotations

import functools
import json
import pickle
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import islpy as isl

from polymagic.codegen import targets
from polymagic.codegen.llvm.backend import COMPILING, object_code
from polymagic.compiled import offload, pickling
from polymagic.compiled.function import MACHINES
from polymagic.compiled.pipeline import Pipeline
from polymagic.frontends import python
from polymagic.options import Options, Pass
from polymagic.report import export
from polymagic.report.listings import listing, steps_text
from polymagic.report.plan import Plan, gpu_refusal, joined_plan, make_plan
from polymagic.roofline import H100, Card, Roofline, roofline_of
from polymagic.runtime.arguments.copies import copied
from polymagic.runtime.arguments.signature import Arguments
from polymagic.scop.named import NamedScop, names_of, nests_of
from polymagic.tuning.tunable import TunableFunction

if TYPE_CHECKING:
    from polymagic.timing import Timings

_COMMENTS = {"host": "//", "cuda": "//", "opencl": "//", "ptx": "//", "llvm": ";", "amdgcn": ";"}


def compile(
    source: str,
    *,
    lang: str | None = None,
    function: str | None = None,
    target: str = "auto",
    fast_math: bool = False,
    schedule: str | isl.Schedule | isl.UnionMap | None = None,
    defines: Mapping[str, object] | None = None,
    threads: int | None = None,
    device: str | None = None,
    strict: bool = False,
    passes: Sequence[Pass] = (),
) -> Program:
    """Make a `Program` of one function of the source, or of its bare loops.

    `function` may be left out if only one function, `main` aside, is not called by another. Python that
    cannot be compiled runs in the interpreter, in its place, unless `strict` refuses it. Each of the `passes`
    takes and returns LLVM IR as text, before it is optimised.
    """
    given: Any = schedule, threads, dict(defines or {}), device, bool(strict), passes
    options = Options(target, bool(fast_math), *given)
    return Program.from_source(source, options, lang, function)


def polyacc(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """A decorator that makes a `Program` of a Python function. It takes the options of `compile`."""
    if function is None:
        return functools.partial(polyacc, **options)
    if isinstance(function, types.MethodType):
        return types.MethodType(polyacc(function.__func__, **options), function.__self__)
    chosen = Options(**options)
    cell = python.read_function(function, chosen.defines)
    return Program(cell, *cell.entries.values(), options=chosen)


def _unpickled(content: bytes) -> Program:
    recipe: pickling.Recipe = pickle.loads(content)
    program = Program(*recipe.read(), options=recipe.options, variables=recipe.variables)
    recipe.restore(program._cell, program._functions.values())
    return program


class Program(TunableFunction):
    """A compiled function, or some bare loops. Call it to run it: arrays change in place, and it returns
    what the function does, or for bare loops a dict of the variables that they assign."""

    def __repr__(self) -> str:
        return f"<Program {self.title} on {self.options.target}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._entry.function and pickling.is_pickling(self._entry):  # it is among its own globals
            return pickling.itself, (self._entry.function,)
        parts = self._cell, self._entry, self.options, self._variables, self._functions.values()
        return (
            _unpickled,
            (pickling.dumps(*parts),),
            {"tuning": self.tuning, "configuration": self.configuration},
        )

    def plan(self, /, *args: Any, **kwargs: Any) -> Plan:
        if split := self.split(args, kwargs):
            return joined_plan(split, self.options)
        return make_plan(*self.inspect(args, kwargs), self.options)

    def code(self, stage: str, /, *args: Any, arch: str | None = None, **kwargs: Any) -> str:
        """The text of a stage, such as "steps", "schedule", "cuda" or "ptx". docs/api.md lists them all."""
        if not (split := self.split(args, kwargs)):
            return self._listing(*self.inspect(args, kwargs), stage, arch)
        comment = _COMMENTS.get(stage, "#")
        texts = [(each, self._listing(each.pipeline, each.arguments, stage, arch)) for each in split.pieces]
        parts = [f"{comment} {each.title}\n{text}" for each, text in texts if each.nanoseconds and text]
        return "\n".join([*(f"{comment} {note}" for note in split.notes), *parts])

    def _listing(self, pipeline: Pipeline, arguments: Arguments | None, stage: str, arch: str | None) -> str:
        if arch is None and self.options.target == "auto":
            if gpu_refusal(pipeline, self.options):
                return listing(pipeline, stage, "cpu", arch, arguments)
            if stage == "steps":  # a call may run on either
                return steps_text(pipeline, ["cpu", "gpu"], arguments)
        return listing(pipeline, stage, MACHINES[self.options.target], arch, arguments)

    def scops(self, /, *args: Any, **kwargs: Any) -> list[NamedScop]:
        """The model of each nest as islpy objects in the source's names, for writing a `schedule` in."""
        model = self.inspect(args, kwargs)[0].model()
        with COMPILING:
            names = names_of(model)
            return [names[region].named(region.loop.source.span.line) for region in nests_of(model)]

    def explore(self, /, *args: Any, **kwargs: Any) -> Any:
        """The explorer, a widget with linked views of the plan."""
        from polymagic.views import explore

        return explore(self, *args, **kwargs)

    def remember(self, key: str, derive: Callable[[], Any], /, *args: Any, **kwargs: Any) -> Any:
        """Return what `derive` gives, kept as JSON in the cache on disk.

        It may depend on the source, the options, and the kinds, sizes and scalars of these arguments; `key`
        must tell anything else.
        """
        split = self.split(args, kwargs)
        pipeline, arguments = (
            (split.main.pipeline, split.main.arguments) if split else self.inspect(args, kwargs)
        )
        scalars = arguments and [arguments.scalars.get(each) for each in pipeline.function.inputs]  # type: ignore[arg-type]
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
            *(split.notes if split else ()),
        )
        return json.loads(pipeline.kept(whole, lambda: json.dumps(derive()).encode()))

    def amd_object(self, /, *args: Any, arch: str, **kwargs: Any) -> bytes:
        """The kernels as an ELF object for an AMD GPU, for `ld.lld -shared` to link."""
        target = targets.amd(arch)
        self.inspect(args, kwargs)  # which refuses a function that is not compiled whole
        with COMPILING:
            return object_code(self.code("llvm", *args, arch=arch, **kwargs), target)

    def roofline(self, /, *args: Any, card: Card = H100, **kwargs: Any) -> Roofline:
        """Model the kernels' time on a card, which is not a measurement. It simulates a call on copies."""
        pipeline, arguments = self.bind(args, kwargs)
        call = self.using(target="sim").prepare(pipeline, arguments)
        call(copied(arguments))
        return roofline_of(call.run, pipeline, card)

    def benchmark(self, make_args: Callable[[Any], Any], sizes: Iterable[Any], **options: Any) -> Timings:
        """Time it at each size, on `make_args(size)`. The main options are `targets`, `against` (other
        callables by name), `threads`, `schedules` and `executor`; docs/timing.md has them all."""
        from polymagic.timing.sweep import benchmark

        return benchmark(self, make_args, sizes, **options)

    def tune(self, /, *args: Any, **kwargs: Any) -> Program:
        """Search for the fastest schedule on copies of these arguments, and return the program under it.

        It also takes `budget` in seconds, `space`, `executor` and `progress`.
        """
        from polymagic.tuning.search import search

        names = ("budget", "space", "executor", "progress")
        options = {name: kwargs.pop(name) for name in names if name in kwargs}
        return search(self, args, kwargs, **options)

    def export(self, path: str | PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        """Write a CUDA file that builds without polymagic. With arguments, it has a `main` that runs on
        them and checks the result, and a data file is written beside it."""
        if not isinstance(path, str | PathLike):
            raise TypeError(f"export's first argument must be the file's path, not {type(path).__name__}")
        if self.options.passes:
            raise ValueError("an exported file is CUDA C, which passes over LLVM IR cannot change")
        if self.is_by_hand:
            raise TypeError(f"`{self.name}` is written by hand for a GPU, and only plain loops are exported")
        pipeline, arguments = self.inspect(args, kwargs)
        serial = self.using(target="serial", fast_math=False, schedule=None)
        export.write(
            path, pipeline, arguments, lambda given: serial.prepare(*serial.bind(args, kwargs))(given)
        )

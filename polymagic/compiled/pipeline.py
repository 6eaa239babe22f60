"""The pipeline for one function. Each stage is built when it is first needed, and then kept."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, Literal, TypeVar

from polymagic.codegen import targets
from polymagic.codegen.abi import Tables
from polymagic.codegen.llvm import backend
from polymagic.compiled.mapping import Mapped, mapped
from polymagic.compiled.versions import Fixed, chosen_sizes, for_any_sizes
from polymagic.errors import SourceError, Span
from polymagic.ir import nodes as ir
from polymagic.ir.digest import Digest
from polymagic.ir.liveness import deciding_integers
from polymagic.ir.specialisation import inner_sizes, specialised
from polymagic.machine.gpu import Limits
from polymagic.options import NO_PASSES, Passes
from polymagic.runtime import cache
from polymagic.runtime.arguments.signature import Arguments, Signature
from polymagic.runtime.device.kernel_code import KernelCode
from polymagic.runtime.host import serialisation
from polymagic.runtime.host.executable import HostCode, Image, compile_host, host_module
from polymagic.schedule.script import Script, requests
from polymagic.schedule.steps import Step, text
from polymagic.scop.regions import Model
from polymagic.scop.search import build_model
from polymagic.scop.verdicts import Addresses, Known, Verdict, verdicts

Machine = Literal["serial", "cpu", "gpu"]
F = TypeVar("F", bound=Callable[..., Any])

_MOST_VERSIONS = 6


def _stage(build: F) -> F:
    @functools.wraps(build)
    def cached(self: Pipeline, *args: Hashable) -> Any:
        key = build.__name__, *args
        if key not in self.built:
            with backend.COMPILING:
                try:
                    self.built[key] = self.built[key] if key in self.built else build(self, *args)
                except RecursionError:
                    cause = f"`{self.function.name}` is nested too deeply"
                    raise SourceError(cause, Span(1), hint="Split it into steps.") from None
        return self.built[key]

    return cached  # type: ignore[return-value]


class Pipeline:
    """The stages of a function, or of its version for the `fixed` values of some sizes."""

    def __init__(
        self,
        function: ir.Function,
        fast_math: bool,
        steps: tuple[Step, ...],
        limits: Limits = targets.CUDA_LIMITS,
        passes: Passes = NO_PASSES,
        fixed: Fixed = (),
    ) -> None:
        self.fixed, self._versions = fixed, dict[Fixed, Pipeline]()
        self.function, self.fast_math, self.steps, self.limits = function, fast_math, steps, limits
        self.passes = passes
        self.built: dict[Hashable, Any] = {}

    def under(self, steps: tuple[Step, ...]) -> Pipeline:
        """A new pipeline for the same function, with these steps."""
        return Pipeline(self.function, self.fast_math, steps, self.limits, self.passes, self.fixed)

    def for_cpu(self, arguments: Arguments | None) -> Pipeline:
        """The pipeline whose code a CPU runs for a call: this one, or a version for its short extents."""
        if self.fixed or not arguments:
            return self
        with backend.COMPILING:
            fixed, steps = chosen_sizes(self.function, self._inner_sizes(), arguments.scalars, self.steps)
            is_asked = any(step.verb == "specialize" for step in steps)
            if fixed and fixed not in self._versions and (is_asked or len(self._versions) < _MOST_VERSIONS):
                self._versions[fixed] = Pipeline(
                    self.function, self.fast_math, steps, self.limits, self.passes, fixed
                )
            return self._versions.get(fixed, self)

    @_stage
    def _inner_sizes(self) -> list[ir.Var]:
        return inner_sizes(self.function)

    @_stage
    def source(self) -> ir.Function:
        """The function that is modelled and mapped."""
        return specialised(self.function, dict(self.fixed)) if self.fixed else self.function

    @_stage
    def digest(self) -> Digest:
        return Digest(self.source())

    def kept(self, key: tuple[object, ...], build: Callable[[], bytes]) -> bytes:
        """Through the cache on disk. The translated function stands for all that went into it: source,
        macros, kinds of arguments, constants and helpers. Nothing can stand for a user's passes."""
        if self.passes:
            return build()
        return cache.kept((self.digest().text, self.fast_math, text(self.steps), *key), build)

    @_stage
    def signature(self) -> Signature:
        return Signature(self.function)

    @_stage
    def bounds(self) -> set[ir.Storage]:
        """The integers that decide how much work a call is."""
        return deciding_integers(self.function.body)

    @_stage
    def model(self) -> Model:
        return build_model(self.source(), self.fast_math, requests(self.function, self.steps))

    @_stage
    def script(self, kind: Machine) -> Script:
        """The user's steps for a machine, checked.

        Even the source's own order does not pass over a bad one.
        """
        return Script(
            self.model(),
            self.steps if self.fixed else for_any_sizes(self.steps),
            None if kind == "serial" else kind,
        )

    def verdicts(
        self, arguments: Known | None = None, addresses: Addresses | None = None
    ) -> dict[ir.SourceLoop, Verdict]:
        model = self.model()
        with backend.COMPILING:
            return verdicts(model, arguments, addresses)

    def gpu(self) -> Mapped:
        return self.mapped("gpu")

    @_stage
    def mapped(self, kind: Machine) -> Mapped:
        machine = self.limits if kind == "gpu" else targets.processor() if kind == "cpu" else None
        return mapped(self.model(), self.script(kind), machine)

    @_stage
    def host_code(self, kind: Machine) -> HostCode:
        """A GPU's host program is not cached, since it refers to kernels, which are compiled as they run."""

        def image() -> Image:
            return compile_host(self.mapped(kind).function, self.fast_math, kind == "gpu", self.passes)

        if kind == "gpu":
            return HostCode(self.mapped(kind).function, image(), self.fast_math, self.passes)
        content = self.kept(
            ("code", kind), lambda: serialisation.to_bytes(image(), self.digest(), self.model())
        )
        return HostCode(
            self.function,
            serialisation.from_bytes(content, self.digest(), self.model),
            self.fast_math,
            self.passes,
        )

    @_stage
    def host_llvm(self, kind: Machine) -> str:
        tables = Tables(tracks=kind == "gpu")
        return str(host_module(self.mapped(kind).function, self.fast_math, tables, passes=self.passes))

    @_stage
    def kernel_code(self) -> KernelCode:
        return KernelCode(self.gpu().function.body, self.fast_math, self.passes)

"""The text of each stage of the pipeline."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from polymagic.codegen import targets
from polymagic.codegen.c import cuda_kernels, outline
from polymagic.codegen.c.printer import LINK
from polymagic.codegen.llvm import backend
from polymagic.compiled.pipeline import Machine, Pipeline
from polymagic.compiled.versions import specializing
from polymagic.ir.operations import product
from polymagic.ir.text import text
from polymagic.options import STAGES
from polymagic.report.changes import differences, makers
from polymagic.runtime.arguments.signature import Arguments
from polymagic.schedule.listing import described, section
from polymagic.scop.model import Statement
from polymagic.scop.named import Names, names_of
from polymagic.scop.regions import Region

_IN_C = "host", "cuda", "opencl"


def _machine(stage: str, kind: Machine, arch: str | None) -> Machine:
    """What a stage is shown for: the program's own kind of machine, unless the stage or `arch` says which."""
    if stage in ("ptx", "amdgcn") or (stage != "asm" and arch not in ("cpu", None)):
        return "gpu"
    return "cpu" if kind == "gpu" and (stage == "asm" or arch == "cpu") else kind


def _shown(pipeline: Pipeline, stage: str, kind: Machine, arguments: Arguments | None) -> Pipeline:
    """The version of a function that a stage is shown for. Only the CPU's own stages have several."""
    is_own = kind == "cpu" and stage in ("steps", "schedule", "changes", "llvm", "asm")
    return pipeline.for_cpu(arguments) if is_own else pipeline


def listing(
    pipeline: Pipeline, stage: str, kind: Machine, arch: str | None, arguments: Arguments | None = None
) -> str:
    """The text of one stage. `kind` is the machine of the program's target."""
    if stage not in STAGES:
        raise ValueError(f"the stage must be one of {', '.join(STAGES)}, not {stage!r}")
    kind = _machine(stage, kind, arch)
    pipeline = _shown(pipeline, stage, kind, arguments)
    with backend.COMPILING:
        if stage in ("model", "dependences"):
            describer = _model if stage == "model" else _dependences
            return "\n\n".join("\n".join(describer(*each)) for each in names_of(pipeline.model()).items())
        if stage == "changes":
            return "\n\n".join(differences(pipeline, kind, arch, makers(pipeline)).values())
        if stage == "schedule":
            pipeline.model()  # which a hand-written kernel refuses
            schedules = pipeline.mapped(kind).schedules
            return "\n\n".join(f"{_title(r)}\n{described(each.tree)}" for r, each in schedules.items())
        if stage == "steps":
            return steps_text(pipeline, [kind])
        if stage in _IN_C:
            return _in_c(pipeline, stage, linked=False)
        if kind != "gpu":
            target, llvm_ir = targets.host(), pipeline.host_llvm(kind)
        else:
            choose = {"ptx": targets.cuda, "amdgcn": targets.amd}.get(stage, targets.gpu)
            target = choose(arch or (targets.amd().cpu if stage == "amdgcn" else targets.DEFAULT_ARCH))
            llvm_ir = pipeline.kernel_code().shown().llvm_ir(target.cpu)
        return llvm_ir if stage == "llvm" else backend.assembly(llvm_ir, target)


def steps_text(pipeline: Pipeline, kinds: Sequence[Machine], arguments: Arguments | None = None) -> str:
    with backend.COMPILING:
        return "".join(f"{line}\n" for line, _ in _steps(pipeline, kinds, arguments))


def _steps(
    pipeline: Pipeline, kinds: Sequence[Machine], arguments: Arguments | None = None
) -> Iterator[tuple[str, int | None]]:
    """Each line of a schedule that would give the same loops, with its nest's line of the source."""
    yield from ((str(step), None) for step in pipeline.script(kinds[0]).claims)
    for kind in kinds:
        own = pipeline.for_cpu(arguments) if kind == "cpu" else pipeline
        yield from ((f"{step}  # {step.why}", None) for step in specializing(own.fixed))
        script, schedules = own.script(kind), own.mapped(kind).schedules
        for number, (region, given) in enumerate(script.given.items(), 1):
            schedule, line = schedules.get(region) or given.undone(), region.loop.source.span.line
            yield from ((each, line) for each in section(schedule, number, script.target or "cpu", line))


def _in_c(pipeline: Pipeline, stage: str, linked: bool) -> str:
    if stage == "host":
        return outline.host_text(pipeline.gpu().function, linked)
    if stage == "cuda":
        smaller = [each.kernel for each in pipeline.gpu().placements if each.is_alternative and each.tile]
        launches = [each for each in pipeline.kernel_code().launches if each.name not in smaller]
        note = "".join(f"// {name} is left out: it only has a smaller tile.\n" for name in smaller)
        return cuda_kernels.kernels_text(launches, pipeline.fast_math, linked) + note
    return pipeline.kernel_code().shown().opencl_c(linked)


def linked_listing(
    pipeline: Pipeline, stage: str, kind: Machine, arch: str | None, arguments: Arguments | None = None
) -> list[tuple[str, int | None]]:
    """Each line of a stage, and the line of the source that it comes from, if that is known."""
    pipeline = _shown(pipeline, stage, _machine(stage, kind, arch), arguments)
    with backend.COMPILING:
        if stage == "steps":
            return list(_steps(pipeline, [_machine(stage, kind, arch)]))
        marked = (
            _in_c(pipeline, stage, linked=True) if stage in _IN_C else listing(pipeline, stage, kind, arch)
        )
    lines = [line.partition(LINK) for line in marked.rstrip("\n").split("\n")]
    if stage in ("model", "dependences", "schedule"):
        mapped = pipeline.mapped(_machine(stage, kind, arch))
        regions = mapped.schedules if stage == "schedule" else pipeline.model().regions.values()
        return list(_by_statement([text for text, _, _ in lines], iter(regions)))
    loops = {each.kernel: each.region.loop.source.span.line for each in pipeline.gpu().placements}
    kernels = (re.search(r"\bkernel\d+(?=[(<:])", text) for text, _, _ in lines)
    return [
        (text, int(origin) if origin else loops.get(kernel[0]) if kernel else None)
        for (text, _, origin), kernel in zip(lines, kernels, strict=True)
    ]


def _by_statement(lines: list[str], regions: Iterator[Region]) -> Iterator[tuple[str, int | None]]:
    """A line of isl's notation belongs to the loop that it heads, or to its last statement."""
    statements: dict[str, Statement] = {}
    for line in lines:
        if line.startswith("# loops at"):
            region = next(regions)
            statements = {s.name: s for s in region.scop.statements}
            yield line, region.loop.source.span.line
        else:
            named = [statements[name] for name in re.findall(r"\bS\d+(?=\b|_\d)", line) if name in statements]
            head = re.match(r" *(?:parallel|for) (\w+?)(?:\.\d+)?(?:_tile\d*|_phase)?[ :]", line)
            loops = (loop.source for s in named for loop in s.loops if head and loop.counter.name == head[1])
            spans = [*(loop.span for loop in loops if loop), *(s.span for s in reversed(named) if s.span)]
            yield line, spans[0].line if spans else None


def _title(region: Region) -> str:
    names = [f"{name} = {text(product(atoms))}" for atoms, name in region.scop.parameters.names.items()]
    title = f"# loops at line {region.loop.source.span.line}"
    return f"{title}, with {', '.join(names)}" if names else title


def _heading(region: Region, names: Names) -> str:
    """The title of a region in the source's names, with what any parameter that is no variable stands for."""
    pairs = ((names.parameters[own], meaning) for own, meaning in names.meanings.items())
    others = ", ".join(f"{name} = {meaning}" for name, meaning in pairs if name != meaning)
    return f"# loops at line {region.loop.source.span.line}" + (f", with {others}" if others else "")


def _model(region: Region, names: Names) -> Iterator[str]:
    """Each line is a comment, or a set or a map that isl can read."""
    scop = region.scop
    yield _heading(region, names)
    for statement in scop.statements:
        instances = names.instances(statement)
        domain = names.renamed(statement.domain.apply(instances))
        yield f"{domain}  # line {statement.span.line}" if statement.span else str(domain)
        for access in statement.accesses:
            verb = f"{'' if access.certain and access.exact else 'may '}{'write' if access.write else 'read'}"
            relation = names.access(access, instances).gist_domain(domain).drop_unused_params()
            yield f"    {relation}  # {verb}{', private' if access.storage in scop.private else ''}"
    for assumption in scop.assumptions:
        yield from (f"# unless {assumption.reason}:", str(names.renamed(assumption.violated)))


def _dependences(region: Region, names: Names) -> Iterator[str]:
    yield _heading(region, names)
    for d in region.scop.dependences:
        yield f"# {'flow' if d.kind == 'flow' else 'anti or output'} of {d.storage.name}:"
        yield str(names.dependence(d, names.instances(d.source), names.instances(d.sink)))
    if not region.scop.dependences:
        yield "# none"

"""LLVM itself: optimising a module, and turning it into PTX, assembly or code in this process.

Modules live in the global context. One of their own could be freed before them, when a traceback holds both.
"""

from __future__ import annotations

import contextlib
import ctypes
import ctypes.util
import functools
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import llvmlite.binding as llvm

from polymagic import interrupts
from polymagic.codegen import targets
from polymagic.codegen.llvm import calls, library
from polymagic.codegen.targets import Target
from polymagic.ir.collector import rare_collections

# Unrolling is only a hint. This pass would warn, in the notebook, of each loop that LLVM leaves rolled.
llvm.set_option("polymagic", "-opt-disable=transform-warning")
# A loop that stores to only some fields of each element, as to three colours of four, can then use masks.
llvm.set_option("polymagic", "-enable-masked-interleaved-mem-accesses")


class _Compiling:
    """The lock that every stage of compilation holds: neither isl's context nor LLVM's is safe to share."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._entries: list[contextlib.ExitStack] = []

    def __enter__(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.lock)
            interrupts.settle()
            stack.enter_context(interrupts.never_lost())
            stack.enter_context(rare_collections())
            self._entries.append(stack.pop_all())

    def __exit__(self, *_: object) -> None:
        self._entries.pop().close()


COMPILING = _Compiling()
# A child would inherit the lock, and half-changed contexts, from a thread that it does not have.
os.register_at_fork(
    before=COMPILING.lock.acquire,
    after_in_parent=COMPILING.lock.release,
    after_in_child=COMPILING.lock.release,
)


@functools.cache
def _machine(target: Target, level: int = 3) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    found = llvm.Target.from_triple(target.triple)
    return found.create_target_machine(
        target.cpu, target.features, level, target.relocation, codemodel="small"
    )


def parse(text: str, target: Target) -> Any:
    layout = _machine(target).target_data
    module = interrupts.aside(lambda: llvm.parse_assembly(f'target datalayout = "{layout}"\n{text}'))
    module.triple = target.triple
    interrupts.aside(module.verify)
    return module


def parse_whole(text: str) -> Any:
    """Read and verify a module that states its own target."""
    (module := llvm.parse_assembly(text)).verify()
    return module


def optimize(module: Any, target: Target, level: int = 3) -> Any:
    options = llvm.create_pipeline_tuning_options(level)
    options.loop_vectorization = not target.kernel_convention
    options.loop_unrolling = bool(target.kernel_convention)
    options.slp_vectorization = level == 3 and not target.kernel_convention
    builder = llvm.create_pass_builder(_machine(target), options)
    return _run(builder.getModulePassManager(), module, builder)


def _run(manager: Any, module: Any, builder: Any) -> Any:
    def run() -> None:
        manager.run(module, builder)
        # llvmlite's own `close` finds the empty method of another base class, and leaks 90 KB.
        llvm.newpassmanagers.NewPassManager._dispose(manager)
        manager.detach()

    interrupts.aside(run)
    return module


def name_values(module: Any, target: Target) -> Any:
    """Give every block and value a name, so that lines can be put in between."""
    manager = llvm.create_new_module_pass_manager()
    manager.add_instruction_namer_pass()
    builder = llvm.create_pass_builder(_machine(target), llvm.create_pipeline_tuning_options(0))
    return _run(manager, module, builder)


@functools.cache
def _definition(variant: calls.Variant, target: Target) -> bytes:
    return bytes(optimize(parse(library.definition(variant, target), target), target, 1).as_bitcode())


def _completed(module: Any, target: Target) -> Any:
    """Add to an optimised module the elementary functions that it calls."""
    if not any(function.name.startswith(calls.PREFIX) for function in module.functions):
        return module
    counts = Counter(calls.called(str(module)))
    inlined = library.inlined(counts)
    for variant in counts:
        module.link_in(llvm.parse_bitcode(_definition(variant, target)))
        function = module.get_function(variant.symbol)
        function.linkage = "internal"
        function.add_function_attribute("alwaysinline" if variant in inlined else "noinline")
    for variable in module.global_variables:
        if variable.name == calls.OFFERED:
            variable.linkage = "internal"
    manager = llvm.create_new_module_pass_manager()
    manager.add_always_inliner_pass()
    manager.add_global_dead_code_eliminate_pass()
    return _run(
        manager, module, llvm.create_pass_builder(_machine(target), llvm.create_pipeline_tuning_options(0))
    )


def _emitted(emit: Callable[[], Any]) -> Any:
    """Run a back end that keeps conditional moves. An x86's would make branches of many that depend on data.

    The option is the whole process's, which Numba may share, so it is put back.
    """

    def run() -> Any:
        llvm.set_option("polymagic", "-x86-cmov-converter=false")
        try:
            return emit()
        finally:
            llvm.set_option("polymagic", "-x86-cmov-converter=true")

    return interrupts.aside(run) if "x86" in llvm.get_process_triple() else interrupts.aside(emit)


def assembly(optimized: str, target: Target) -> str:
    """Compile a module to assembly, which for NVIDIA is PTX."""
    module = _completed(llvm.parse_assembly(optimized), target)
    return str(_emitted(lambda: _machine(target).emit_assembly(module)))


def object_code(optimized: str, target: Target) -> bytes:
    module = _completed(llvm.parse_assembly(optimized), target)
    return bytes(interrupts.aside(lambda: _machine(target).emit_object(module)))


@functools.cache
def _prepare_process() -> None:
    _machine(targets.host())
    ctypes.CDLL(ctypes.util.find_library("m"), ctypes.RTLD_GLOBAL)


class Library:
    """Object code that is loaded into this process.

    Index it by name for an address, and keep it while the code may run.

    Each has a linker of its own, since a shared one keeps 9 KB for every library that it ever had.
    """

    def __init__(
        self, image: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None
    ) -> None:
        _prepare_process()
        builder = llvm.JITLibraryBuilder().add_object_img(image)
        for name in exports:
            builder.export_symbol(name)
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        # The older linker maps code and constants apart, and aborts if they land more than 2 GB apart.
        linker = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        self._code = builder.add_current_process().link(linker, "polymagic")
        # In this order, which the collector would not keep. At exit, another thread may still be in the code.
        weakref.finalize(self, _unload, self._code, linker).atexit = False

    def __getitem__(self, name: str) -> int:
        return int(self._code[name])


def _unload(code: Any, linker: Any) -> None:
    code.close()
    linker.close()


def native_object(module: Any, level: int = 3) -> bytes:
    module = _completed(module, targets.host())
    return bytes(_emitted(lambda: _machine(targets.host(), level).emit_object(module)))


def load(
    module: Any, exports: Iterable[str], imports: Mapping[str, int] | None = None, level: int = 3
) -> Any:
    return Library(native_object(module, level), exports, imports)


def load_text(text: str, exports: Iterable[str]) -> Any:
    with COMPILING:
        return load(optimize(parse(text, targets.host()), targets.host(), 2), exports)


def size_of(variable: Any, target: Target) -> int:
    return int(_machine(target).target_data.get_abi_size(variable.global_value_type))

"""A stand-in for CuPy, whose memory and kernels are the simulator's. It refuses what CuPy or CUDA would.

Work on a stream runs only when something waits for it, so a missing wait shows as a wrong result. The
clock of its events counts operations, and is no time at all.

test_stand_in.py compares every public name with CuPy's own, and only `cupy.card` and `Stream.pending` are
not CuPy's. What CUDA might let pass by luck is a `Misuse`, which nothing can mistake for an error of CUDA's.
"""

import sys
from types import SimpleNamespace

from polymagic.codegen.llvm import backend
from tests.runtime.stand_in import arrays, card, dlpack, errors, kernels, memory, runtime, streams
from tests.runtime.stand_in.dlpack import Foreign, JaxArray
from tests.runtime.stand_in.errors import Misuse

__all__ = ["Foreign", "JaxArray", "Misuse", "install", "module"]


def _namespace(*members, **named):
    return SimpleNamespace(**{member.__name__: member for member in members}, **named)


def module():
    """A new tree of CuPy's names, which a test may change."""
    cuda = _namespace(
        runtime.Device,
        streams.Event,
        streams.Graph,
        streams.Stream,
        streams.get_current_stream,
        streams.get_elapsed_time,
        kernels.Function,
        kernels.Module,
        memory.BaseMemory,
        memory.MemoryPointer,
        memory.MemoryPool,
        memory.alloc,
        driver=_namespace(errors.CUDADriverError),
        memory=_namespace(errors.OutOfMemoryError),
        runtime=_namespace(errors.CUDARuntimeError, **{name: getattr(runtime, name) for name in runtime.API}),
    )
    return _namespace(
        arrays.ndarray,
        arrays.asarray,
        arrays.empty,
        arrays.matmul,
        arrays.minimum,
        arrays.shares_memory,
        arrays.tril,
        arrays.triu,
        dlpack.from_dlpack,
        memory.get_default_memory_pool,
        cuda=cuda,
        linalg=_namespace(arrays.cholesky),
        _core=_namespace(flags=_namespace(arrays.Flags)),
    )


def install(monkeypatch, gpus=1, per_thread=False):
    """Make it the module `cupy`, whose `card` tells what it saw and has the settings.

    `per_thread` is CUPY_CUDA_PER_THREAD_DEFAULT_STREAM.
    """
    cupy, assembly = module(), backend.assembly
    cupy.card = installed = card.Card(gpus, per_thread)

    def remember(llvm_ir, target):
        installed.sources[(ptx := assembly(llvm_ir, target)).encode()] = llvm_ir
        return ptx

    monkeypatch.setattr(card.Card, "installed", installed)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(backend, "assembly", remember)
    return cupy

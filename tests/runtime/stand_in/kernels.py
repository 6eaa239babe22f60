"""CuPy's modules and their functions, which call the driver, and so raise its errors."""

import math

import numpy as np

from polymagic.codegen.targets import CUDA_LIMITS
from tests.runtime.stand_in import errors
from tests.runtime.stand_in.arrays import ndarray
from tests.runtime.stand_in.c_types import convert, size_t, typed
from tests.runtime.stand_in.card import Card
from tests.runtime.stand_in.errors import CUDADriverError, modelled, require
from tests.runtime.stand_in.memory import MemoryPointer
from tests.runtime.stand_in.streams import ptr_of


class Module:
    def __init__(self):
        self._loaded = self._gpu = None

    @typed
    def load(self, cubin: bytes):
        card = Card.installed
        card.ensure_context()
        self._gpu = card.context(CUDADriverError)
        card.outside_capture()
        require(cubin in card.sources and b".target sm_90" in cubin, errors.INVALID_PTX, CUDADriverError)
        self._loaded = card.sim.load(card.sources[cubin])

    def get_function(self, name):
        return Function(self, name.decode() if isinstance(name, bytes) else name)


def _scalar(value):
    value = value.data if isinstance(value, ndarray) else value
    if value is None or isinstance(value, MemoryPointer):
        return np.uint64(0 if value is None else value.ptr)
    if isinstance(value, np.ndarray) and value.size == 1:
        return value.flat[0]
    if not isinstance(value, int | float | complex | np.number | np.bool_):
        raise TypeError(f"Unsupported type {type(value)}")
    return np.array(value)[()]


class Function:
    @typed
    def __init__(self, module: Module, funcname: str):
        Card.installed.context(CUDADriverError)
        Card.installed.outside_capture()
        require(module._loaded, errors.INVALID_HANDLE, CUDADriverError)
        require(funcname in module._loaded.kernels, errors.NOT_FOUND, CUDADriverError)
        self._module, self._name = module, funcname

    @typed
    def __call__(
        self,
        grid: tuple,
        block: tuple,
        args,
        shared_mem: size_t = 0,
        stream=None,
        enable_cooperative_groups=False,
    ):
        grid, block = (tuple(convert(int, max(1, n)) for n in (*sides, 1, 1)[:3]) for sides in (grid, block))
        card, ptr, values = Card.installed, ptr_of(stream), [_scalar(args[k]) for k in range(len(args))]
        card.ensure_context()
        modelled(not shared_mem and not enable_cooperative_groups)
        gpu, queue = card.context(CUDADriverError), card.queue(ptr)
        require(gpu == queue.gpu == self._module._gpu, errors.INVALID_HANDLE, CUDADriverError)
        sides = zip((*grid, *block), (*CUDA_LIMITS.grid, *CUDA_LIMITS.block), strict=True)
        fits = all(side <= most for side, most in sides) and math.prod(block) <= CUDA_LIMITS.threads
        require(fits, errors.INVALID_VALUE, CUDADriverError)
        launch = gpu, self._module._loaded, self._name, grid, block, values
        queue.enqueue(lambda: card.execute(*launch), flag=int(values[0]) if values else 0)

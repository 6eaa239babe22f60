"""Arrays from other libraries."""

from contextlib import nullcontext

from tests.runtime.stand_in import runtime
from tests.runtime.stand_in.arrays import CUDA_MEMORY, Capsule, ndarray
from tests.runtime.stand_in.card import LEGACY
from tests.runtime.stand_in.streams import ptr_of

MANAGED_MEMORY = 13


def from_dlpack(array, *, device=None, copy=None):
    if hasattr(capsule := array, "__dlpack_device__"):
        kind, gpu = array.__dlpack_device__()
        if device is not None:
            raise NotImplementedError("from_dlpack() does not support device yet.")
        if kind not in (CUDA_MEMORY, MANAGED_MEMORY):
            raise TypeError(f"Unsupported array type: {kind}")
        with runtime.visiting(gpu):
            stream = ptr_of() or LEGACY
            try:
                capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=copy)
            except TypeError:
                if copy is not None:
                    raise
                capsule = array.__dlpack__(stream=stream)
    if not isinstance(capsule, Capsule) or capsule.array is None:
        raise ValueError("A DLPack tensor object cannot be consumed multiple times, or was not a capsule")
    shared, capsule.array = capsule.array, None
    # DLPack counts strides in elements, and CuPy rounds down to them.
    strides = [stride - stride % shared.itemsize for stride in shared.strides]
    return ndarray(shared.shape, shared.dtype, shared.data, strides)


class Foreign:
    """One of the stand-in's arrays, seen only through DLPack, as a tensor of PyTorch's is. Its library
    works on its own `stream`, if that is given."""

    def __init__(self, array, stream=None):
        self._array, self._stream = array, stream

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options):
        with self._stream or nullcontext():
            return self._array.__dlpack__(**options)


class JaxArray(Foreign):
    __module__ = "jaxlib._jax"

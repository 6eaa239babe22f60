"""CuPy's exceptions, and CUDA's statuses."""

INVALID_VALUE, NOT_INITIALIZED, INVALID_DEVICE, INVALID_PTX = 1, 3, 101, 218
INVALID_HANDLE, ILLEGAL_STATE, NOT_FOUND, NOT_READY, ILLEGAL_ADDRESS = 400, 401, 500, 600, 700
CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 900, 901

MESSAGES = {
    1: "cudaErrorInvalidValue: invalid argument",
    2: "cudaErrorMemoryAllocation: out of memory",
    3: "cudaErrorInitializationError: initialization error",
    101: "cudaErrorInvalidDevice: invalid device ordinal",
    400: "cudaErrorInvalidResourceHandle: invalid resource handle",
    600: "cudaErrorNotReady: device not ready",
    700: "cudaErrorIllegalAddress: an illegal memory access was encountered",
    702: "cudaErrorLaunchTimeout: the launch timed out and was terminated",
    719: "cudaErrorLaunchFailure: unspecified launch failure",
    900: "cudaErrorStreamCaptureUnsupported: operation not permitted when stream is capturing",
    999: "cudaErrorUnknown: unknown error",
}


class Misuse(AssertionError):
    """On a real card this would crash, hang, or work only by luck."""


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status
        super().__init__(MESSAGES.get(status, f"cudaError {status}"))


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        self.status = status
        super().__init__(f"CUDA_ERROR {status}")


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes).")


def require(condition, status, error=CUDARuntimeError):
    if not condition:
        raise error(status)


def modelled(condition):
    if not condition:
        raise NotImplementedError("CuPy allows this, but the stand-in does not model it")

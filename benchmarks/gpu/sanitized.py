"""What runs under a sanitizer: `python -m benchmarks.gpu.sanitized TARGET KERNEL...`."""

import sys

from ..suite import KERNELS
from . import card, checks

if __name__ == "__main__":
    device = card.find(sys.argv[1], None)
    for kernel in (kernel for kernel in KERNELS if kernel.name in sys.argv[2:]):
        checks.against_serial(device, device.compile(kernel.source), kernel)

"""Twelve kernels in plain Python loops, timed beside Numba and NumPy: `python -m benchmarks --python`."""

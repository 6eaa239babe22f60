"""Classic kernels in C and in Python, and the command that times them: `python -m benchmarks`."""

"""Thirty classic kernels, and the command that times them: `python -m benchmarks`."""

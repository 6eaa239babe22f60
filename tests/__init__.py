"""The tests. `python -m benchmarks --gpu` borrows their random programs."""

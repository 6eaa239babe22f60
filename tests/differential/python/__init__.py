"""Random Python programs and every scalar operation, with CPython and NumPy as the oracle."""

"""Tiles: a block runs a box of iterations, with its data in shared memory and in registers."""

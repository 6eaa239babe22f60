"""Tiles: a block runs a box of iterations, with its data in shared memory and in registers.

`choice` decides what is kept there, and `code` writes the result.
"""

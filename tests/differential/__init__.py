"""Random C and Python, run on every target and on an oracle that shares no code with the compiler.

`python -m tests.differential [--of c|python|scalars] FIRST LAST` runs any range of seeds.
"""

"""Random C loop nests, run on every target and on an oracle that shares no code with the compiler.

`python -m tests.differential FIRST LAST` runs any range of seeds.
"""

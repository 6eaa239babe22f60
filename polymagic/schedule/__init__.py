"""Schedules: the order in which a nest's instances run, and how its loops use the machine.

A schedule is a `tree`, made from the source's loops by a list of `steps`. The user's text and `auto` both
only choose steps. `legality` checks the tree that results, and the lowering carries it out.
"""

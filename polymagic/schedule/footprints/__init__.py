"""Footprints: which elements a tile touches.

`auto` weighs promotions by them, and the lowering makes those.
"""

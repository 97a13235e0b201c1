"""Reduces the CPU time that the viewer and the agent spend in the garbage collector."""

import gc


def tune_gc() -> None:
    """Exempt existing objects, mostly made by imports, from collection, and collect less often."""
    gc.freeze()
    gc.set_threshold(20_000)

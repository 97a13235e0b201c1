"""Reduces the CPU time that the viewer and the agent spend in the garbage collector."""

import gc


def tune_gc() -> None:
    """Exempt existing objects, mostly made by imports, from collection, and collect less often."""
    gc.freeze()
    # Textual's strips and pyroute2's messages are cycles. With the default thresholds for the
    # older generations, those would pile up there for most of an hour.
    gc.set_threshold(10_000, 3, 3)

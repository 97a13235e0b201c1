import gc


def calm_garbage_collector() -> None:
    """What exists by now, mostly made by imports, is not searched for cycles again and again."""
    gc.freeze()
    gc.set_threshold(20_000)

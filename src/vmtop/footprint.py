"""Keeps the viewer and the agent small."""

import gc
import importlib
import sys

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def calm_garbage_collector() -> None:
    """What exists by now, mostly made by imports, is not searched for cycles again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def stay_small() -> None:
    """To be called before any thread starts, and before anything imports asyncio."""
    _tune_malloc()
    _load_asyncio_without_tls()


def _tune_malloc() -> None:
    """glibc keeps a heap for each thread, and once it has freed a large buffer it puts the next
    ones in those heaps too, where they leave holes. With 1,000 VMs that wastes 10 MiB."""
    import ctypes  # Not at the top, where it would delay the agent's start.

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 128 << 10)  # The default, but once set it no longer rises.


def _load_asyncio_without_tls() -> None:
    """It would load OpenSSL if it could, which takes 4 MiB, and nothing here speaks TLS."""
    if "ssl" not in sys.modules:
        sys.modules["ssl"] = None  # type: ignore[assignment]  # The way to make an import fail.
        try:
            importlib.import_module("asyncio")
        finally:
            del sys.modules["ssl"]

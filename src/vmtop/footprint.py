"""Keeps the viewer and the agent small."""

import gc
import importlib
import sys


def calm_garbage_collector() -> None:
    """What exists by now, mostly made by imports, is not searched for cycles again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def load_asyncio_without_tls() -> None:
    """It would load OpenSSL if it could, which takes 4 MiB, and nothing here speaks TLS."""
    if "ssl" not in sys.modules:
        sys.modules["ssl"] = None  # type: ignore[assignment]  # The way to make an import fail.
        try:
            importlib.import_module("asyncio")
        finally:
            del sys.modules["ssl"]

import subprocess
import sys

_ARENAS = """
import ctypes, threading
thread = threading.Thread(target=bytearray, args=(10_000,))
thread.start()
thread.join()
ctypes.CDLL(None).malloc_stats()
"""
_LARGE_BUFFERS = """
import ctypes
bytearray(8 << 20)
kept = [bytearray(1 << 20) for _ in range(50)]
ctypes.CDLL(None).malloc_stats()
"""


def _run(code, small):
    first = "from vmtop.footprint import stay_small; stay_small()\n" if small else ""
    command = [sys.executable, "-c", first + code]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def test_threads_share_one_heap():
    assert "Arena 1:" in _run(_ARENAS, small=False)
    assert "Arena 1:" not in _run(_ARENAS, small=True)


def test_large_buffers_stay_out_of_the_heap():
    def mapped(small):
        return int(_run(_LARGE_BUFFERS, small).split("max mmap regions =")[1].split()[0])

    assert mapped(small=False) < 50 <= mapped(small=True)


def test_tls_is_loaded_only_by_what_asks_for_it():
    code = "import asyncio, sys; print('_ssl' in sys.modules); import ssl; print(ssl.HAS_SNI)"
    assert _run(code, small=False).split() == ["True", "True"]
    assert _run(code, small=True).split() == ["False", "True"]

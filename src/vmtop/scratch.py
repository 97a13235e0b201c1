"""Anonymous temporary files."""

import os
import tempfile
from typing import IO


def scratch_file() -> IO[bytes]:
    """Open one in memory if possible, since /tmp may be full or on a hung disk. A Python that was
    built for an old glibc has no memfd_create."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("vmtop"), "w+b")
    return tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)

"""Keeps open the files that are read in every tick: a pread costs a tenth of open, read, close."""

import os
import resource

from vmtop.collectors.system.hostfs import open_file, read_bytes

SPARE_FDS = 512  # For sockets, probes and every other read.


class CachedFiles:
    def __init__(self, directory: str, keep: bool) -> None:
        self._directory, self._keep = directory, keep
        self._fds: dict[str, int] = {}

    def read(self, name: str) -> bytes:
        if (fd := self._fds.get(name)) is not None:
            return os.pread(fd, 2048, 0)
        path = f"{self._directory}/{name}"
        if not self._keep:
            return read_bytes(path)
        fd = self._fds[name] = open_file(path)
        try:
            return os.pread(fd, 2048, 0)
        finally:
            # The kernel allocates the lowest free fd, so all lower ones are in use.
            if fd >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_FDS:
                os.close(self._fds.pop(name))

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.popitem()[1])

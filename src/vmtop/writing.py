"""Writes to a file descriptor, retrying after short writes."""

import os


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]

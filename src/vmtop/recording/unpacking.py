"""Decompresses a recording into an anonymous file, because readers need to seek."""

import io
import os
import shutil
import tempfile
from typing import IO

from vmtop.compression import Damaged, decompressed
from vmtop.errors import VmtopError
from vmtop.recording.format import FILE_HEAD, check_file_head
from vmtop.scratch import scratch_file

# Records are compressed already, so a real recording expands by far less.
MAX_EXPANSION = 20
MAX_MEMORY_BYTES = 64 << 20


def _temporary_file(packed_bytes: int, may_use_memory: bool) -> tuple[IO[bytes], int, str]:
    """Return a temporary file, its size limit, and a description of that limit."""
    limit = max(MAX_EXPANSION * packed_bytes, MAX_MEMORY_BYTES)
    bound = f"{limit >> 20} MiB, far more than a recording does"
    if may_use_memory and limit == MAX_MEMORY_BYTES:
        return scratch_file(), limit, bound
    directory = tempfile.gettempdir()
    if (room := shutil.disk_usage(directory).free // 2) < limit:
        limit, bound = room, f"half of the free space in {directory} (TMPDIR)"
    return tempfile.TemporaryFile(), limit, bound


def unpack(path: str, file: io.BufferedReader, may_use_memory: bool) -> tuple[int, str]:
    """Returns a descriptor of the recording, and why its end is missing, if it is."""
    copy, damage = None, ""
    try:
        with decompressed(path, file) as stream:
            head = stream.read(len(FILE_HEAD))
            check_file_head(path if stream is file else f"the content of {path}", head)
            copy, limit, bound = _temporary_file(os.fstat(file.fileno()).st_size, may_use_memory)
            copy.write(head)
            while data := stream.read1(1 << 16):
                if copy.tell() + len(data) > limit:
                    raise VmtopError(f"{path} expands to over {bound}; decompress it first")
                copy.write(data)
    except Damaged as error:
        if copy is None:
            raise
        damage = str(error)
    except OSError as error:
        raise VmtopError(f"cannot decompress {path}: {error.strerror}") from error
    assert copy
    with copy:
        return os.dup(copy.fileno()), damage

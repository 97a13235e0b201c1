"""Reads compressed files, whose format is recognized by its magic number."""

import contextlib
import importlib
import io
import zlib
from collections.abc import Iterator
from typing import IO, Any

import zstandard

from vmtop.errors import VmtopError

# The modules are imported on demand, because a Python may be built without lzma or bz2.
_FORMATS = {
    b"\x1f\x8b": ("gzip", "gzip"),
    b"\xfd7zXZ\0": ("xz", "lzma"),
    b"BZh": ("bzip2", "bz2"),
    b"\x28\xb5\x2f\xfd": ("zstd", "zstandard"),
}
_UNPACK_WITH = {
    (0, b"PK\x03\x04"): ("a zip archive", "unzip"),
    (257, b"ustar\0"): ("a tar archive", "tar xf"),
    (257, b"ustar  \0"): ("a tar archive", "tar xf"),
    (0, b"7z\xbc\xaf\x27\x1c"): ("a 7z archive", "7z x"),
    (0, b"\x04\x22\x4d\x18"): ("compressed with lz4", "lz4 -d"),
}
_HEAD_BYTES = 512


class Damaged(VmtopError):
    """A compressed file is truncated or corrupt. The data read so far is still valid."""


class _Zstd(io.RawIOBase):
    """A zstd reader that raises on a truncated file, which zstandard's own reader does not."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._frame = file, zstandard.ZstdDecompressor().decompressobj()
        self._ready = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready:
            # 1 KiB of input expands to 32 MiB at most.
            data = (self._frame.eof and self._frame.unused_data) or self._file.read(1024)
            if self._frame.eof:
                if not data:
                    return 0
                self._frame = zstandard.ZstdDecompressor().decompressobj()
            elif not data:
                raise EOFError
            self._ready = memoryview(self._frame.decompress(data))
        count = min(len(buffer), len(self._ready))
        buffer[:count], self._ready = self._ready[:count], self._ready[count:]
        return count


def _refuse_archive(name: str, head: bytes) -> None:
    for (offset, magic), (what, command) in _UNPACK_WITH.items():
        if head.startswith(magic, offset):
            raise VmtopError(f"{name} is {what}; unpack it first, with: {command} {name}")


@contextlib.contextmanager
def decompressed(name: str, file: io.BufferedReader) -> Iterator[io.BufferedReader]:
    """The content as a stream, which is `file` itself if that is not compressed."""
    _refuse_archive(name, head := file.peek(_HEAD_BYTES))
    found = next((each for magic, each in _FORMATS.items() if head.startswith(magic)), None)
    if found is None:
        yield file
        return
    kind, module_name = found
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        why = f"this Python has no {module_name} module; decompress it first"
        raise VmtopError(f"{name} is compressed with {kind}, and {why}") from error
    lzma_error: type[Exception] = getattr(module, "LZMAError", OSError)
    try:
        with io.BufferedReader(_Zstd(file)) if kind == "zstd" else module.open(file) as stream:
            _refuse_archive(name, stream.peek(_HEAD_BYTES))
            yield stream
    except EOFError as error:
        raise Damaged(f"{name} is compressed with {kind}, and is cut short") from error
    except (OSError, zlib.error, lzma_error, zstandard.ZstdError) as error:
        if getattr(error, "errno", None):
            raise
        raise Damaged(f"{name} is compressed with {kind}, and is damaged ({error})") from error

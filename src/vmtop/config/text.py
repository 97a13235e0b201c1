"""Files that people write, however their editor saves them."""

import codecs
import os

from vmtop.errors import VmtopError

MAX_BYTES = 1 << 20


def read_typed(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise VmtopError(f"cannot read {path}: {error.strerror}") from error
    if len(raw) > MAX_BYTES:
        raise VmtopError(f"{path} is over {MAX_BYTES >> 20} MiB")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise VmtopError(
            f"{path}, line {line}: this is not UTF-8; save the file as UTF-8"
        ) from error
    if "\0" in text:
        raise VmtopError(f"{path} has NUL bytes, as UTF-16 or a binary file does; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")

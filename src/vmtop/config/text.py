"""Reads a config file or a host list: UTF-8, with or without a BOM, and any line endings."""

import os

from vmtop.errors import VmtopError

MAX_BYTES = 1 << 20


def read_text_file(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise VmtopError(f"cannot read {path}: {error.strerror}") from error
    if len(raw) > MAX_BYTES:
        raise VmtopError(f"{path} is over {MAX_BYTES >> 20} MiB")
    try:
        text = raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise VmtopError(
            f"{path}, line {line}: this is not UTF-8, but perhaps UTF-16 or Latin-1; "
            "save the file as UTF-8"
        ) from error
    if "\0" in text:
        raise VmtopError(f"{path} has NUL bytes, as UTF-16 or a binary file does; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")

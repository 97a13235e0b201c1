"""The counters of SMB shares. The kernel prints them under a spinlock, from memory."""

import re
from typing import NamedTuple

from vmtop.collectors.base import Unavailable
from vmtop.collectors.system.hostfs import HostFs, read_text
from vmtop.sample.core import MISSING
from vmtop.sample.remote_stores import Export, FilesystemIo, RemoteFilesystem

_NUMBER = "([0-9]{1,18})"
_REQUESTS = re.compile(rf"^(?:Reads|Writes): {_NUMBER} (?:total|sent) {_NUMBER} failed", re.M)
_BYTES = re.compile(rf"Bytes (?:read|written): {_NUMBER}\b")


class Share(NamedTuple):
    connected: bool
    counters: str


def read_shares(fs: HostFs) -> dict[str, list[Share]]:
    """Returns them by //server/share in lower case. Each user of a share has its own entry."""
    shares: dict[str, list[Share]] = {}
    for block in re.split(r"\n[0-9]+\) ", read_text(f"{fs.proc}/fs/cifs/Stats") or "")[1:]:
        header, _, counters = block.partition("\n")
        name, _, state = header.partition("\t")
        share = Share("DISCONNECTED" not in state, counters)
        shares.setdefault(name.replace("\\", "/").lower(), []).append(share)
    return shares


def describe(export: Export, source: str, shares: dict[str, list[Share]]) -> RemoteFilesystem:
    if not (entries := shares.get("/".join(source.lower().split("/")[:4]))):
        raise Unavailable(MISSING, f"/proc/fs/cifs/Stats lacks the share at {export.mount}")
    text = "\n".join(share.counters for share in entries)
    requests, sizes = _REQUESTS.findall(text), _BYTES.findall(text)
    io = FilesystemIo(
        sum(int(sent) for sent, _ in requests),
        sum(map(int, sizes)) if sizes else None,
        sum(int(failed) for _, failed in requests),
    )
    state = "connected" if all(share.connected for share in entries) else "disconnected"
    return RemoteFilesystem(export, state, io=io if requests else None)

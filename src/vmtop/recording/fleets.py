"""A fleet's recording is a directory, with a flight recorder's directory for each host."""

import glob
import os
from urllib.parse import quote, unquote

_SUFFIX = ".host"


def directory_of(fleet: str, host: str) -> str:
    return os.path.join(fleet, quote(host, safe="@") + _SUFFIX)


def hosts_in(fleet: str) -> dict[str, str]:
    """Map each host to its directory."""
    names = sorted(glob.glob(f"*{_SUFFIX}", root_dir=fleet, include_hidden=True))
    return {unquote(name.removesuffix(_SUFFIX)): os.path.join(fleet, name) for name in names}


def is_fleet(path: str | None) -> bool:
    return path is not None and os.path.isdir(path) and bool(hosts_in(path))

"""What a config file holds. The reader is loaded only if there is one."""

import os
from pathlib import Path

from msgspec import Struct, field


class Config(Struct):
    path: Path | None = None  # Where choices are saved.
    theme: str | None = None
    interval_s: float | None = None
    qmp: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)  # By table.
    sort: dict[str, str] = field(default_factory=dict)


def load_config(named: str | None) -> Config:
    """Its themes and thresholds take effect at once."""
    top = os.environ.get("XDG_CONFIG_HOME", "")
    top = top if os.path.isabs(top) else os.path.expanduser("~/.config")
    path = Path(named or f"{top}/vmtop/config.toml")
    if not (named or os.path.exists(path)):
        return Config(path)
    from vmtop.config.reader import read_config

    return read_config(path)

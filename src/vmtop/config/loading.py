"""Finds the config file, and reads it if it exists."""

import os
from pathlib import Path

from vmtop.config.config import Config


def load_config(named_path: str | None) -> Config:
    """Read the named file or the default one. Themes, thresholds and mutes take effect at once."""
    base = os.environ.get("XDG_CONFIG_HOME", "")
    base = base if os.path.isabs(base) else os.path.expanduser("~/.config")
    path = Path(named_path or f"{base}/vmtop/config.toml")
    if not (named_path or os.path.exists(path)):
        return Config(path)
    from vmtop.config.reader import read_config  # Its imports would delay every start.

    return read_config(path)

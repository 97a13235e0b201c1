"""The settings of a config file."""

from pathlib import Path

from msgspec import Struct, field


class Config(Struct):
    path: Path | None = None  # Where the column chooser saves its layout.
    theme: str | None = None
    interval_s: float | None = None
    mouse: bool = True
    qmp: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)  # By table.
    sort: dict[str, str] = field(default_factory=dict)

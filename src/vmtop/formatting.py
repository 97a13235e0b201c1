"""Short text forms of name lists and durations, for status lines and events."""


def name_some(names: list[str], limit: int = 3) -> str:
    """List at most `limit` names and count the rest, to stay short with a thousand VMs."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(sorted(names)[:limit]) + rest


def format_duration(seconds: float) -> str:
    """The two largest units, as in 4m05s."""
    whole = round(abs(seconds))
    for size, unit, part, part_unit in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if whole >= size:
            return f"{whole // size}{unit}{whole % size // part:02}{part_unit}"
    return f"{whole}s"

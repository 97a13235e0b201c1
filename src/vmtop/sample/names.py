def name_some(names: list[str], limit: int = 3) -> str:
    """For a status line, which must stay short on a host with a thousand VMs."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(sorted(names)[:limit]) + rest

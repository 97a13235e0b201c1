"""Escapes suggested shell commands so that they are safe to display and still work when pasted."""


def pasteable(command: str, banned: str = "") -> str:
    """Return an equivalent POSIX shell command with no unprintable or `banned` characters."""
    if command.isprintable() and not any(each in command for each in banned):
        return command
    special = banned + "\\%'"
    escaped = "".join(c if c.isprintable() and c not in special else _octal(c) for c in command)
    return f"""eval "$(printf '{escaped}')\""""


def _octal(character: str) -> str:
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))

"""Makes untrusted text safe to print on a terminal."""


def printable(text: str) -> str:
    """Escape control characters, which a terminal would otherwise interpret."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)

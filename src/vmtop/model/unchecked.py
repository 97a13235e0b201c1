"""Something that is present on the host and not understood."""

from typing import NamedTuple


class Unchecked(NamedTuple):
    """Each domain reports its own. They become rows of the `unchecked` table."""

    source: str  # The name of the source that saw it.
    subject: str  # What is not checked, in a few words: "store health", "link team0".
    why: str
    fix: str | None = None
    vm_keys: tuple[str, ...] = ()  # Empty if it concerns no VM in particular.

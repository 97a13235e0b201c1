"""`vmtop doctor`: the status of each source, with the cause and fix of any problem."""

import textwrap

from vmtop import __version__
from vmtop.fields.text import printable
from vmtop.model.frame import Frame

_INDENT = 22


def write_report(frame: Frame, width: int) -> str:
    def wrapped(head: str, text: str) -> str:
        return textwrap.fill(
            head.ljust(_INDENT) + printable(text),
            max(width, 60),
            subsequent_indent=" " * _INDENT,
            break_long_words=False,
            break_on_hyphens=False,
        )

    lines = [f"vmtop {__version__} on {printable(frame.sample.host)}", ""]
    for source in frame.sources:
        lines.append(wrapped(printable(f"{source.name:<11}{source.status}"), source.detail or ""))
        if source.fix:
            lines.append(wrapped("fix: ".rjust(_INDENT), source.fix))
    return "\n".join(lines) + "\n"

"""A profile as text."""

from vmtop.export.dump import aligned
from vmtop.fields.profile import LOCKS, SYMBOLS, SYSCALLS, describe
from vmtop.fields.text import printable
from vmtop.model.frame import Frame
from vmtop.sample.profile import PROFILE

TOP_ROWS = 20


def profile_text(frame: Frame) -> str:
    profile = frame.sample.reading(PROFILE).data
    blocks = [printable(describe(profile))] if profile else []
    for table in (SYMBOLS, LOCKS, SYSCALLS):
        if rows := table.sorted(getattr(frame, table.id))[:TOP_ROWS]:
            blocks.append(f"{table.title}\n{aligned(table.fields, rows)}")
        else:
            unknown = table is LOCKS and profile and profile.locks is None
            blocks.append(f"{table.title}: {'unknown before Linux 5.19' if unknown else 'none'}")
    return "\n\n".join(blocks) + "\n"

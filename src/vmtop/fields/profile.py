from dataclasses import replace

from vmtop.fields.field import Field, Table
from vmtop.fields.text import printable
from vmtop.fields.units import INTEGER, MILLISECONDS, PERCENT, TEXT
from vmtop.fields.vms import VM
from vmtop.model.tracing.profile import StackRow
from vmtop.sample.profile import Profile


def folded_stacks(rows: list[StackRow]) -> str:
    """For flamegraph.pl or speedscope."""
    return "".join(f"{printable(row.stack)} {row.samples}\n" for row in rows)


def describe(profile: Profile) -> str:
    samples = sum(stack.samples for stack in profile.stacks)
    lost = f", {profile.lost:,} lost" if profile.lost else ""
    whose, seconds = profile.vm or "The host", profile.duration_ns / 1e9
    return f"{whose}: {samples:,} samples in {seconds:.0f} s at {profile.hz} Hz{lost}"


# fmt: off
_SAMPLES = Field("samples", "SAMPLES", INTEGER, 3, "How often it was found on a CPU.")
_TIMES = (
    Field("count", "COUNT", INTEGER, 1, "How many ended during the profile."),
    Field("mean_ms", "MEAN", MILLISECONDS, 1, "Their mean time.", "total / count"),
    Field("max_ms", "MAX", MILLISECONDS, 2, "The longest."),
    Field("total_ms", "TOTAL", MILLISECONDS, 0, "Their time in all."),
)

SYMBOLS = Table("symbols", "Symbols", "Of the latest profile: one row for each function that was running. A program without symbols goes by its file's name.", sort="", fields=(
    Field("symbol", "SYMBOL", TEXT, 0, "The function, or `(idle)`.", width=36),
    Field("side", "SIDE", TEXT, 3, "`kernel`, `user`, or `none` without a stack.", width=6),
    Field("share_pct", "SHARE%", PERCENT, 0, "Samples in the function itself.", "samples / all samples"),
    Field("cumulative_pct", "CUMUL%", PERCENT, 1, "Its share, and that of every function with a larger one.", "the running sum of share_pct"),
    Field("inclusive_pct", "INCL%", PERCENT, 2, "Samples in it or in what it called.", "samples with it on the stack / all samples"),
    _SAMPLES,
    Field("owner", "MOSTLY IN", TEXT, 2, "The VM or program with most of its samples.", width=18),
))

STACKS = Table("stacks", "Stacks", "Of the latest profile: one row for each call stack.", sort="samples", fields=(
    _SAMPLES,
    Field("stack", "STACK", TEXT, 8, "Folded: the outermost first, with `;` between and `_[k]` after the kernel's.", width=60),
))

LOCKS = Table("locks", "Lock waits", "Of the latest profile: one row for each place that waited for a kernel lock. It needs Linux 5.19.", sort="total_ms", fields=(
    Field("site", "CALL SITE", TEXT, 0, "The function that wanted the lock.", width=24),
    Field("lock", "IN", TEXT, 3, "The locking function.", width=20),
    *_TIMES,
))

SYSCALLS = Table("syscalls", "System calls", "Of the latest profile: one row for each thread of a VM and each call, with the time that it slept. A vCPU runs its guest inside `ioctl`.", sort="total_ms", fields=(
    replace(VM, key_id=""),  # A profile has only the text of its label.
    Field("thread", "THREAD", TEXT, 0, "What the thread does, or its name.", width=16),
    Field("tid", "TID", INTEGER, 3, "Its id."),
    Field("call", "CALL", TEXT, 0, "The system call.", width=16),
    *_TIMES,
))
# fmt: on

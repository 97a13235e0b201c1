"""Fields of a profile, and its text forms: folded stacks and a one-line summary."""

from dataclasses import replace

from vmtop.fields.field import Field, Table
from vmtop.fields.text import printable
from vmtop.fields.units import INTEGER, MILLISECONDS, PERCENT, TEXT
from vmtop.fields.vms import VM
from vmtop.model.tracing.profile import StackRow
from vmtop.sample.profile import Profile


def folded_stacks(rows: list[StackRow]) -> str:
    """Format stacks as input for flamegraph.pl or speedscope."""
    return "".join(f"{printable(row.stack)} {row.samples}\n" for row in rows)


def describe(profile: Profile) -> str:
    samples = sum(stack.samples for stack in profile.stacks)
    lost = f", {profile.lost:,} lost" if profile.lost else ""
    whose, seconds = profile.vm or "The host", profile.duration_ns / 1e9
    return f"{whose}: {samples:,} samples in {seconds:.0f} s at {profile.hz} Hz{lost}"


# fmt: off
_SAMPLES = Field("samples", "SAMPLES", INTEGER, 3, "The number of samples in which it was on a CPU.")
_TIMES = (
    Field("count", "COUNT", INTEGER, 1, "The number that completed during the profile."),
    Field("mean_ms", "MEAN", MILLISECONDS, 1, "The mean time.", "total / count"),
    Field("max_ms", "MAX", MILLISECONDS, 2, "The longest time."),
    Field("total_ms", "TOTAL", MILLISECONDS, 0, "The total time."),
)

SYMBOLS = Table("symbols", "Symbols", "One row for each function that was running during the latest profile. A program without symbols is listed by its file name.", sort="", fields=(
    Field("symbol", "SYMBOL", TEXT, 0, "The function, or `(idle)`.", width=36),
    Field("side", "SIDE", TEXT, 3, "`kernel` or `user`, or `none` if the sample has no stack.", width=6),
    Field("share_pct", "SHARE%", PERCENT, 0, "The share of samples in the function itself.", "samples / all samples"),
    Field("cumulative_pct", "CUMUL%", PERCENT, 1, "The function's share, plus the shares of all functions with a larger one.", "the running sum of share_pct"),
    Field("inclusive_pct", "INCL%", PERCENT, 2, "The share of samples in the function or its callees.", "samples with it on the stack / all samples"),
    _SAMPLES,
    Field("owner", "MOSTLY IN", TEXT, 2, "The VM or program that accounts for most of the function's samples.", width=18),
))

STACKS = Table("stacks", "Stacks", "One row for each call stack in the latest profile.", sort="samples", fields=(
    _SAMPLES,
    Field("stack", "STACK", TEXT, 8, "The stack in folded form: outermost frame first, `;` between frames, and `_[k]` after kernel frames.", width=60),
))

LOCKS = Table("locks", "Lock waits", "One row for each call site that waited for a kernel lock during the latest profile. Needs Linux 5.19.", sort="total_ms", fields=(
    Field("site", "CALL SITE", TEXT, 0, "The function that tried to take the lock.", width=24),
    Field("lock", "IN", TEXT, 3, "The locking function.", width=20),
    *_TIMES,
))

SYSCALLS = Table("syscalls", "System calls", "One row for each VM thread and system call in the latest profile. Times include sleeping in the call. A vCPU runs its guest inside `ioctl`.", sort="total_ms", fields=(
    replace(VM, key_id=""),  # A profile stores only the VM's label, not its key.
    Field("thread", "THREAD", TEXT, 0, "The thread's role, or its name.", width=16),
    Field("tid", "TID", INTEGER, 3, "The thread's id."),
    Field("call", "CALL", TEXT, 0, "The system call.", width=16),
    *_TIMES,
))
# fmt: on

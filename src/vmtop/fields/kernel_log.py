"""Fields of the kernel's messages."""

from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import INTEGER, SECONDS, TEXT
from vmtop.model.host.kernel_log import KernelRow


def _write_time(row: KernelRow) -> str:
    return row.logged[5:19].replace("T", " ")


# fmt: off
KERNEL_LOG = Table("kernel_log", "Kernel log", "One row for each of the latest 200 messages of the kernel that vmtop recognizes, or that are errors. They include those from before vmtop started. A message that repeats within a minute stays one row.", sort="", fields=(
    Field("logged", "TIME", TEXT, 4, "When it was last logged, in the host's zone.", width=14, write=_write_time),
    Field("age_s", "AGO", SECONDS, 0, "The time since it was last logged.", width=6),
    Field("kind", "KIND", TEXT, 1, "`oom-kill`, `allocation-failed`, `crash`, `hung-task`, `lockup`, `hardware-error`, `io-error`, `io-timeout`, `disk-reset`, `fs-error`, `path-down`, `path-up`, `array-degraded`, `server-down`, `server-up`, `pool-low`, `pool-full`, `pool-failed`, `pool-ok`, `link-down`, `link-up`, `tx-hang`, `bridge-loop`, `table-full`, `split-lock`, `kvm-error`, `kvm-notice` or `other`.", width=12),
    Field("severity", "SEVERITY", TEXT, 6, "As in `events`.", width=8, judge=limits.judge_severity),
    Field("count", "TIMES", INTEGER, 3, "How often it was logged. The kernel limits the rate of many messages, so it may have happened more often."),
    Field("vm", "VM", TEXT, 2, "The VM whose process, thread or tap it names. For one that was killed before vmtop started, the name in its cgroup.", width=14, key_id="vm_key"),
    Field("store", "STORE", TEXT, 2, "The stores that have the device or the server.", width=18),
    Field("link", "LINK", TEXT, 2, "The link that it names.", width=10),
    Field("device", "DEVICE", TEXT, 5, "The block device or the NVMe controller that it concerns.", width=8),
    Field("server", "SERVER", TEXT, 7, "The NFS or SMB server that it names.", width=14),
    Field("pid", "PID", INTEGER, 7, "The process or the thread that it names."),
    Field("task", "TASK", TEXT, 7, "The name of that process or thread.", width=15),
    Field("text", "MESSAGE", TEXT, 0, "The part of the message that vmtop recognizes.", width=40),
))
# fmt: on

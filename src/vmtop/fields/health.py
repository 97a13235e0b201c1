"""Fields of the VMs that have ended, and of the signs that a running one fails."""

from vmtop.fields.field import Field, Level, Limits, Table
from vmtop.fields.units import BYTE_RATE, BYTES, FLAG, INTEGER, PERCENT, RATE, SECONDS, TEXT
from vmtop.fields.vms import VM
from vmtop.model.vms.endings import DEATHS, UNKNOWN


def _judge_ending(ending: str) -> Level:
    if ending in DEATHS:
        return Level.CRITICAL
    return Level.WARNING if ending == UNKNOWN else Level.NORMAL


# fmt: off
ENDED_VMS = Table("ended_vms", "Ended VMs", "One row for each VM that has died in the last 10 minutes or ended for an unknown reason, or has ended in an orderly way in the last 2. The figures are those of its last interval. Such a VM is in no other table.", sort="", fields=(
    Field("name", "NAME", TEXT, 0, "The name that it had. For a VM that died before vmtop started, the name or id in its cgroup, or else `qemu-` and a pid.", width=18, key_id="key"),
    Field("pid", "PID", INTEGER, 7, "The process id that it had.", width=7),
    Field("ending", "ENDING", TEXT, 0, "`oom-killed`, `crashed` or `killed` if it died. Otherwise `exited`, `stopped`, `migrated`, `not-started` or `unknown`.", width=11, judge=_judge_ending),
    Field("age_s", "AGO", SECONDS, 0, "Time since it ended.", width=6),
    Field("reason", "REASON", TEXT, 1, "The reason, as far as it is known.", width=34, former_title="BECAUSE"),
    Field("exit_status", "STATUS", TEXT, 5, "The signal that ended its process, or the status with which that exited.", width=9),
    Field("runs_again", "AGAIN", FLAG, 4, "Whether a VM of that name or id runs now."),
    Field("last_state", "STATE", TEXT, 7, "Its last known run state.", width=9),
    Field("uptime_s", "UP", SECONDS, 6, "For how long it had run.", width=6),
    Field("manager", "MANAGER", TEXT, 9, "Its manager, as in `vms`.", width=16),
    Field("id", "ID", TEXT, 8, "Its id with its manager, as in `vms`.", width=18),
    Field("cpu_pct", "CPU%", PERCENT, 2, "CPU time of all its threads; 100 is one core."),
    Field("memory_bytes", "MEM", BYTES, 6, "The guest's memory when it started."),
    Field("rss_bytes", "RSS", BYTES, 1, "Memory resident on the host."),
    Field("swap_bytes", "SWAP", BYTES, 7, "Memory that the host had swapped out."),
    Field("ios_per_s", "IOPS", RATE, 3, "Reads, writes and flushes of its disks."),
    Field("net_bytes_per_s", "NET/s", BYTE_RATE, 3, "Bytes through its taps, both ways."),
))

VM_HEALTH = Table("vm_health", "VM health", "One row for each VM, with the signs that it is about to fail or has locked up.", sort="files_pct", fields=(
    VM,
    Field("open_files", "FILES", INTEGER, 1, "File descriptors that its process has open. The count may be a few seconds old."),
    Field("file_limit", "LIMIT", INTEGER, 1, "The soft limit on them. Unknown if there is none.", "RLIMIT_NOFILE"),
    Field("files_pct", "FILES%", PERCENT, 0, "The share of the limit that is used.", "files / limit", judge=Limits(75, 90)),
    Field("spinning_s", "SPINNING", SECONDS, 0, "For how long a vCPU has not halted while the guest has neither used its disks nor sent a packet. Unknown at other times.", width=8),
    Field("usual_requests_per_s", "USUAL IOPS", RATE, 2, "While it spins, its reads, writes and flushes before that. If vmtop saw none, the mean since the VM started."),
    Field("usual_packets_per_s", "USUAL PKT/s", RATE, 2, "The same for the packets that it sent."),
    Field("unreported_s", "NO REPORT", SECONDS, 1, "Time since its balloon driver last reported, once it has missed two reports. Needs Proxmox, or a libvirt that polls the balloon.", width=9),
))
# fmt: on

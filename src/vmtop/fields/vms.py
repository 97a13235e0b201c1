"""Fields of VMs, their vCPUs and their disks."""

from vmtop.fields import limits
from vmtop.fields.field import Field, Level, Table
from vmtop.fields.units import (
    BYTE_RATE,
    BYTES,
    INTEGER,
    MILLISECONDS,
    PERCENT,
    RATE,
    SECONDS,
    TEXT,
)
from vmtop.model.spans import SAMPLED
from vmtop.model.vms.rows import VmRow
from vmtop.sample.core import STALE

VM = Field("vm", "VM", TEXT, 0, "The VM's name.", width=18, key_id="vm_key")
_IO_SOURCES = (
    "The source of the disk figures: `qmp` or `libvirt`. For a VM without a monitor it is `cgroup`, "
    "`bpf` or `ftrace`, perhaps `-sampled`, which see requests only once they reach a host device. "
    "A cgroup counts a flush as a write."
)


def _write_exits(row: VmRow) -> str:
    if row.exits_per_s is None and row.user_exits_per_s:
        return ">" + RATE.show(row.user_exits_per_s)
    return (
        "~" if (row.exits_source or "").endswith(SAMPLED) and row.exits_per_s else ""
    ) + RATE.show(row.exits_per_s)


def _write_iops(row: VmRow) -> str:
    return STALE if row.monitor_status == STALE else RATE.show(row.ios_per_s)


# fmt: off
VMS = Table("vms", "VMs", "One row for each VM.", sort="cpu_pct", fields=(
    Field("name", "NAME", TEXT, 0, "The name that the VM's manager gives it. Failing that, QEMU's -name, or the program's name and pid.", width=18, key_id="key"),
    Field("pid", "PID", INTEGER, 7, "The process id.", width=7),
    Field("state", "STATE", TEXT, 1, "QEMU's run state, or `stopped` if a signal has stopped the process. Without a monitor, it is `running` if a vCPU ran or is halted inside KVM, and otherwise unknown.", width=9, judge=limits.judge_state),
    Field("state_reason", "REASON", TEXT, 6, "The reason for the state, or a note that the VM is migrating.", width=20, former_title="BECAUSE"),
    Field("finding", "FINDING", TEXT, 6, "The kind of the worst finding that has this VM as a victim.", width=16, judge=lambda _: Level.WARNING),
    Field("accelerator", "ACCEL", TEXT, 9, "`kvm`, or `tcg` for software emulation, which is many times slower.", judge=limits.warn_of("tcg")),
    Field("uptime_s", "UP", SECONDS, 9, "Time since the VM's process started.", "uptime - start time", width=6),
    Field("manager", "MANAGER", TEXT, 10, "`libvirt`, `nova`, `proxmox`, `kubevirt`, `incus`, `lxd`, `ganeti`, `firecracker` or `cloud-hypervisor`.", width=16),
    Field("id", "ID", TEXT, 8, "The VM id under Proxmox, or the libvirt domain's name under Nova and KubeVirt.", width=18),
    Field("project", "PROJECT", TEXT, 8, "The VM's project in Nova or Incus, or its Kubernetes namespace.", width=14),
    Field("vcpus", "VCPU", INTEGER, 4, "vCPUs present.", width=4),
    Field("cpu_pct", "CPU%", PERCENT, 0, "CPU time of all its threads, and of its vhost threads in the kernel; 100 is one core.", "Δprocess CPU clock / Δt"),
    Field("guest_pct", "GUEST%", PERCENT, 5, "The part of CPU% spent in guest code.", "sum over vCPUs"),
    Field("vcpu_host_pct", "HOST%", PERCENT, 5, "The part of CPU% that vCPUs spent in KVM and QEMU, mostly on exits and halt polling.", "sum over vCPUs"),
    Field("emulator_pct", "EMU%", PERCENT, 5, "The part of CPU% spent in QEMU's main loop and worker threads.", "cpu - vCPUs - iothreads - vhost"),
    Field("iothread_pct", "IOTH%", PERCENT, 7, "The part of CPU% spent in iothreads.", "Δrun / Δt, in schedstat"),
    Field("vhost_pct", "VHOST%", PERCENT, 8, "The part of CPU% spent in vhost threads.", "Δrun / Δt, in schedstat"),
    Field("steal_pct", "STEAL%", PERCENT, 1, "Time in which a vCPU wanted a CPU and had none, as top in the guest shows it.", "mean over vCPUs", judge=limits.STEAL),
    Field("loop_pct", "LOOP%", PERCENT, 10, "CPU time of the busiest event loop: the main loop or an iothread. An iothread's time includes polling.", "Δrun / Δt, in schedstat"),
    Field("loop_wait_pct", "LOOP WAIT%", PERCENT, 10, "Time spent waiting for a CPU by the event loop that waited longest: the main loop or an iothread.", "Δrun_delay / Δt, in schedstat"),
    Field("blocked_in", "BLOCKED IN", TEXT, 11, "The kernel function in which the VM's threads are blocked. While its disks complete requests, only threads that stay blocked count.", "wchan", width=20),
    Field("memory_bytes", "MEM", BYTES, 8, "The guest's memory, with its DIMMs and the plugged part of its virtio-mem devices."),
    Field("rss_bytes", "RSS", BYTES, 3, "Memory resident on the host, excluding hugetlb pages.", "VmRSS"),
    Field("swap_bytes", "SWAP", BYTES, 6, "Memory that the host has swapped out.", "VmSwap", judge=limits.SWAPPED),
    Field("ios_per_s", "IOPS", RATE, 1, "Reads and writes of its disks; `stale` while QEMU does not answer.", "sum over vm_disks", write=_write_iops),
    Field("io_bytes_per_s", "IO/s", BYTE_RATE, 3, "Bytes read and written.", "sum over vm_disks"),
    Field("await_ms", "AWAIT", MILLISECONDS, 1, "Mean time of a read or write in QEMU, throttling included.", "Δtime / Δrequests, over all its disks", judge=limits.LATENCY),
    Field("net_bytes_per_s", "NET/s", BYTE_RATE, 2, "Bytes through its taps, both ways.", "rx + tx"),
    Field("rx_bytes_per_s", "RX/s", BYTE_RATE, 9, "Bytes that the guest received.", "sum over vm_nics"),
    Field("tx_bytes_per_s", "TX/s", BYTE_RATE, 9, "Bytes that the guest sent.", "sum over vm_nics"),
    Field("drops_per_s", "DROP/s", RATE, 6, "Packets that the VM's taps and their qdiscs dropped.", "sum over vm_nics", judge=limits.LOSS),
    Field("exits_per_s", "EXIT/s", RATE, 2, "Exits from guest code to KVM. On screen `~` marks an estimate from sampling, and `>` a lower bound: only the exits that reached QEMU are known.", "Δexits / Δt", judge=limits.EXITS, write=_write_exits),
    Field("user_exits_per_s", "UEXIT/s", RATE, 10, "Exits that KVM passed on to QEMU.", "kvm_userspace_exit events / Δt", judge=limits.EXITS),
    Field("exits_source", "EXITS FROM", TEXT, 8, "The source of the exit count: `debugfs`, `bpf`, `ftrace`, `qmp`, `libvirt`, `perf`, `bpf-sampled` or `ftrace-sampled`. `threads` means that no vCPU ran, so there were no exits. `userspace` means that only the exits that reached QEMU are known.", width=14),
    Field("monitor", "MONITOR", TEXT, 10, "The source of the VM's state and disk figures: `qmp` or `libvirt`.", width=7),
    Field("monitor_status", "ANSWER", TEXT, 10, "The status of the monitor for this VM.", width=7, judge=limits.judge_status),
    Field("monitor_detail", "WHY", TEXT, 11, "Why the VM has no monitor, or why that does not respond or provides only some figures.", width=32),
    Field("memory_source", "MEM FROM", TEXT, 12, "The source of MEM: `qmp`, `libvirt`, or `start` if only the size that the VM was started with is known.", width=8),
    Field("vhost_wait_pct", "VHOST-WAIT%", PERCENT, 9, "The longest time for which one of its vhost threads waited for a CPU. Unknown if it has none.", "Δwait / Δt, in schedstat", judge=limits.STEAL),
    Field("io_source", "IO FROM", TEXT, 10, _IO_SOURCES, width=11),
))

VCPUS = Table("vcpus", "vCPUs", "One row for each vCPU whose thread is known.", sort="vm", fields=(
    VM,
    Field("index", "VCPU", INTEGER, 0, "The vCPU's number."),
    Field("tid", "TID", INTEGER, 4, "The vCPU's thread id on the host.", width=7),
    Field("cpu_pct", "CPU%", PERCENT, 0, "Time on a host CPU.", "Δrun / Δt, in schedstat"),
    Field("guest_pct", "GUEST%", PERCENT, 2, "The part of CPU% spent in guest code. Unknown under TCG.", "Δguest_time / Δt, in stat"),
    Field("host_pct", "HOST%", PERCENT, 2, "The part of CPU% spent in KVM and QEMU.", "cpu - guest"),
    Field("steal_pct", "STEAL%", PERCENT, 0, "Time spent waiting for a host CPU.", "Δrun_delay / Δt, in schedstat", judge=limits.STEAL),
))

VM_DISKS = Table("vm_disks", "VM disks", "One row for each disk of a VM.", sort="ios_per_s", fields=(
    VM,
    Field("name", "DISK", TEXT, 0, "The drive's id, or its target name in libvirt.", width=14),
    Field("ios_per_s", "IOPS", RATE, 6, "Reads and writes.", "reads + writes"),
    Field("reads_per_s", "r/s", RATE, 0, "Reads completed.", "Δrd_operations / Δt"),
    Field("writes_per_s", "w/s", RATE, 0, "Writes completed.", "Δwr_operations / Δt"),
    Field("flushes_per_s", "f/s", RATE, 4, "Flushes completed.", "Δflush_operations / Δt"),
    Field("bytes_per_s", "IO/s", BYTE_RATE, 7, "Bytes read and written.", "read + written"),
    Field("read_bytes_per_s", "rB/s", BYTE_RATE, 1, "Bytes read.", "Δrd_bytes / Δt"),
    Field("write_bytes_per_s", "wB/s", BYTE_RATE, 1, "Bytes written.", "Δwr_bytes / Δt"),
    Field("await_ms", "AWAIT", MILLISECONDS, 0, "Mean time of a read or write in QEMU, throttling included.", "Δ(rd + wr total_time) / Δ(rd + wr operations)", judge=limits.LATENCY),
    Field("read_await_ms", "r_await", MILLISECONDS, 5, "Mean time of a read.", "Δrd_total_time / Δrd_operations", judge=limits.LATENCY),
    Field("write_await_ms", "w_await", MILLISECONDS, 5, "Mean time of a write.", "Δwr_total_time / Δwr_operations", judge=limits.LATENCY),
    Field("flush_await_ms", "f_await", MILLISECONDS, 5, "Mean time of a flush.", "Δflush_total_time / Δflush_operations"),
    Field("cache_mode", "CACHE", TEXT, 3, "The configured cache mode. Unknown for a disk that was hot-plugged over QMP.", width=12),
    Field("file", "IMAGE", TEXT, 4, "The image's path or URL, with credentials removed.", width=30),
    Field("store", "STORE", TEXT, 9, "The store that holds the image, as in `stores`.", width=24),
    Field("source", "FROM", TEXT, 8, _IO_SOURCES, width=11),
))
# fmt: on

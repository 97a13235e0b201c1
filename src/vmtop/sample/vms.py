"""VMs as /proc shows them. Every source keys a VM by "PID@START_TIME", which is never reused."""

from collections.abc import Collection

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import (
    Address,
    DeviceNumber,
    DriveName,
    FilesystemType,
    Identifier,
    LinkName,
    Mac,
    Path,
    Plain,
    PoolName,
    VmKey,
    VmName,
)

# Any of iops, read_iops, write_iops, bps, read_bps and write_bps. Empty for no limit.
IoLimits = dict[Plain, int]

BY_FALLBACK, BY_DEFAULT, BY_MANAGER = "fallback", "default", "manager"  # Ways into TCG.

# (guest write cache, O_DIRECT, flushes ignored)
CACHE_FLAGS = {
    "none": (True, True, False),
    "writeback": (True, False, False),
    "writethrough": (False, False, False),
    "directsync": (False, True, False),
    "unsafe": (True, False, True),
}


def is_on_the_network(file: str) -> bool:
    protocol, colon, _ = file.partition(":")
    return bool(colon) and "/" not in protocol


def namesakes(file: str, paths: Collection[str]) -> list[str]:
    """The paths that end in the most of the file's own components, and at least in its name."""
    parts = file.split("/")
    for start in range(len(parts)):
        if found := [
            path for path in paths if path.split("/")[start - len(parts) :] == parts[start:]
        ]:
            return sorted(found)
    return []


def cache_mode_of(writeback: bool, direct: bool, no_flush: bool) -> str:
    flags = (writeback, direct, False)
    return "unsafe" if no_flush else next(mode for mode, own in CACHE_FLAGS.items() if own == flags)


class Server(Struct, frozen=True, omit_defaults=True):
    host: Address | None = None  # A name or an address, as configured.
    port: int | None = None
    socket: Path | None = None


class Remote(Struct, frozen=True, omit_defaults=True):
    """A disk that QEMU itself reaches over the network. It holds no credentials."""

    protocol: Plain  # rbd, nbd, iscsi, gluster, nfs, ssh, http and so on
    servers: tuple[Server, ...] = ()  # Empty if a file names them, such as ceph.conf.
    pool: PoolName | None = None  # Ceph's pool[/namespace], an iSCSI target or a Gluster volume.
    image: Path | None = None  # An image, an NBD export, a LUN or a path.


class Drive(Struct, frozen=True, omit_defaults=True):
    file: Path | None = None
    cache_mode: Plain | None = None  # As configured; the guest may have switched its write cache.
    effective_cache_mode: Plain | None = None
    format: Plain | None = None
    read_only: bool | None = None
    aio: Plain | None = None
    iothread: Identifier | None = None  # "" for the main loop.
    queues: int | None = None
    limits: IoLimits | None = None
    backing: tuple[Path, ...] | None = None  # From the one below the image to the base.
    snapshots: tuple[Identifier, ...] | None = None  # Those inside the image.
    size_bytes: int | None = None
    allocated_bytes: int | None = None
    io_status: Plain | None = None  # ok, failed or nospace
    remote: Remote | None = None
    throttle_group: Identifier | None = None  # The disks of one group share its limits.
    limits_are_current: bool = False  # If not, they are those that the VM was started with.

    @property
    def bypasses_qemu(self) -> bool:
        """Another process serves a vhost-user disk, so QEMU has no counters for it."""
        return self.remote is not None and self.remote.protocol == "vhost-user"


class Service(Struct, frozen=True, omit_defaults=True):
    """A guest agent, a shared directory or a display."""

    kind: Plain  # agent, 9p, virtiofs, vnc, websocket or spice
    tag: Identifier | None = None
    path: Path | None = None
    address: Address | None = None
    port: int | None = None
    connected: bool | None = None
    clients: tuple[Address, ...] | None = None


class Nic(Struct, frozen=True):
    mac: Mac | None = None
    macvtap: bool = False
    bridge: LinkName | None = None  # As libvirt's configuration has it, and so is the next.
    is_set_down: bool = False


class Image(Struct, frozen=True):
    """The device and filesystem of an open file."""

    device: DeviceNumber | None
    mount: Path | None = None  # None if the file is itself a device.
    filesystem: FilesystemType | None = None
    volume: DeviceNumber | None = None  # The filesystem's own number, which NFS has too.


class Vm(Struct, frozen=True):
    pid: int
    name: VmName
    accelerator: Plain | None = None
    vcpus: int | None = None
    memory_bytes: int | None = None
    netns: Plain = ""  # Empty for the host's own network namespace.
    nics: dict[LinkName, Nic] | None = None  # By host interface; None where fds are unreadable.
    macs: tuple[Mac, ...] = ()
    drives: dict[DriveName, Drive] = {}
    devices: tuple[DeviceNumber, ...] = ()  # The block devices under its open images.
    images: dict[Path, Image] = {}
    manager: Plain | None = None
    id: VmName | None = None  # Its name in its manager's commands, if that differs.
    project: Identifier | None = None
    started_ms: int | None = None  # Since boot.
    max_vcpus: int | None = None
    services: tuple[Service, ...] = ()
    uuid: Identifier | None = None
    # The key in `images` of each disk that is named by another path, such as a link in /dev.
    open_as: dict[Path, Path] | None = None  # None in older recordings.
    buffered_images: tuple[Path, ...] = ()  # Those that it writes through the host's page cache.
    no_monitor: Plain = ""  # Why its manager leaves vmtop no monitor: one of a few sentences.
    unintended_tcg: Plain = ""  # If it seems to run under TCG by mistake, how it came to.

    def open_path(self, file: str | None) -> str | None:
        """The key of a disk's file in `images`, or None if that is unknown."""
        if file is None or file in self.images:
            return file
        if self.open_as is not None or is_on_the_network(file):
            return (self.open_as or {}).get(file)
        paths = namesakes(file, self.images)
        return paths[0] if len(paths) == 1 else None


class Vms(Struct, frozen=True):
    vms: dict[VmKey, Vm]
    in_pid_namespace: bool = False  # If so, the host may have more VMs.


USE_HOST_PIDS = "run vmtop in the host's pid namespace, or on the host's /proc with --root"


class ThreadTimes(Struct, frozen=True):
    tid: int
    run_ns: int
    wait_ns: int  # Runnable, but off the CPU. The kernel adds a wait when it ends.
    guest_ns: int | None = None


class Process(Struct, frozen=True, omit_defaults=True):
    state: Plain  # The letter in /proc/PID/stat.
    cpu_ns: int  # Of all threads, including those that have exited.
    rss_bytes: int | None = None
    swap_bytes: int | None = None
    vcpus: dict[int, ThreadTimes] = {}  # By vCPU index; empty unless all of them are known.
    iothreads: dict[int, ThreadTimes] = {}  # By thread id.
    halted: bool = False  # Its first vCPU sleeps inside KVM, so the guest is not paused.
    main: ThreadTimes | None = None
    # vhost workers that are QEMU's own threads, as since Linux 6.4.
    vhosts: dict[int, ThreadTimes] = {}
    kernel_vhosts: dict[int, ThreadTimes] = {}  # Their time is not in cpu_ns.
    major_faults: int | None = None
    hugetlb_bytes: int | None = None
    # The wchan of each blocked thread. While I/O completes, only threads that stay blocked.
    blocked: dict[int, Plain] = {}
    # How long each has been blocked, if it was seen in an earlier reading.
    blocked_ms: dict[int, int] = {}
    io_stopped_ns: int | None = None  # When a steady flow of I/O ended, unless it has resumed.
    queued_on: tuple[int, ...] = ()  # The CPUs of its runnable threads that have waited for long.


class Processes(Struct, frozen=True):
    vms: dict[VmKey, Process]


VMS = Source("vms", Vms)
THREADS = Source("threads", Processes)

"""Pools that fill, arrays and paths that fail, an NFS server in trouble, and look-alikes."""

import shlex

from benchmarks.blind.draws import BEFORE, DISK, STEP, Case, Draw
from benchmarks.blind.hosts.nested import NestedHost
from tests.support.core import Lab
from tests.support.hypervisor import servers
from tests.support.hypervisor.host import spare_disk
from tests.support.pools import Breakable

CHUNK_SECTORS = 128  # A thin pool allocates 64 KiB at a time.
IQN = "iqn.2026-01.example:san"
# Creates thin devices, each of which takes a block of the pool's metadata. The arguments are the
# pool, their number and the pause between them. dmsetup would need a process for each.
_SNAPSHOTS = """
import fcntl, struct, sys, time
control, pool = open("/dev/mapper/control"), sys.argv[1].encode()
for number in range(1000, 1000 + int(sys.argv[2])):
    header = struct.pack("3I2I28x128s136x", 4, 0, 0, 512, 312, pool)
    message = bytes(8) + b"create_thin %d" % number
    fcntl.ioctl(control, 0xC138FD0E, (header + message).ljust(512, b"\\0"))
    time.sleep(float(sys.argv[3]))
"""


class Host(NestedHost):
    """Its guests write to one store. A fault that has begun cannot be taken back."""

    def __init__(self, lab: Lab, draw: Draw) -> None:
        super().__init__(lab)
        self.draw, self._works = draw, (draw.subject, *draw.bystanders[:1])
        self.names = [work.name for work in self._works]
        self.neighbour = draw.others[0].name

    def start(self, image: str, *defines: str) -> None:
        """`image` has {} in place of a guest's name."""
        for work in self._works:
            writer = work._replace(is_writing=True)
            self.workers.append(self.tenant(writer, image.format(work.name), *defines))
        self.wait_for_work()

    def start_neighbour(self, image: str, stride: int) -> None:
        """It is idle until it gets a load."""
        work = self.draw.others[0]._replace(is_writing=True, sectors=CHUNK_SECTORS)
        self.tenant(work, image.format(work.name), "LOAD=0", f"STRIDE={stride}")

    def turn(self, level: float) -> None:
        if level:
            self.begin()

    def begin(self) -> None:
        raise NotImplementedError


class Pool(Host):
    """A neighbour fills the pool or only overwrites its own blocks, or a copy takes all of it."""

    image: str
    incident_s = 30  # vmtop warns only of writing that goes on.

    def start_guests(self) -> None:
        self.is_copy = self.draw.fault.startswith("full")
        if not self.is_copy:
            self.start_neighbour(self.image, 0 if self.draw.is_healthy else CHUNK_SECTORS)
        self.start(self.image, "STRIDE=8")

    def culprits(self) -> list[str]:
        return [] if self.is_copy or self.draw.is_healthy else [self.neighbour]

    def begin(self) -> None:
        if self.is_copy:
            copy = f"dd if=/dev/zero of={self.image.format(self.neighbour)} bs=4M oflag=direct"
            self.sh(f"chrt --idle 0 {copy} count=80 &>/dev/null &")
        else:
            self.set_load(self.neighbour, 1)


class ThinPool(Pool):
    image = "/dev/pve/{}"

    def __init__(self, lab: Lab, draw: Draw) -> None:
        super().__init__(lab, draw)
        size_mib = 96 + round(64 * (1 - draw.strength))
        self.sh(f"""
            exec >/dev/null; vgcreate -q -s 1M pve {spare_disk("a")}
            lvcreate -qy -Zn -L {size_mib}M -c 64k --poolmetadatasize 2M --monitor n \\
                --poolmetadataspare n --errorwhenfull {"ny"[draw.seed % 2]} -T pve/data
            for name in {self.neighbour} {" ".join(self.names)}; do
                lvcreate -qy -V 1G --monitor n -n $name -T pve/data
            done
        """)
        self.start_guests()


class ThinMetadata(ThinPool):
    """A backup job leaves its snapshots behind, or takes a few."""

    def start_guests(self) -> None:
        self.start(self.image, "STRIDE=8")

    def culprits(self) -> list[str]:
        return []

    def begin(self) -> None:
        count, pause_s = (6, 0) if self.draw.is_healthy else (600, 0.2 * (1 - self.draw.strength))
        job = ("python3", "-Sc", _SNAPSHOTS, "pve-data-tpool", str(count), str(pause_s))
        self.sh(f"{shlex.join(job)} &>/tmp/snapshots.log &")


class ZfsPool(Pool):
    image = "/dev/zvol/rpool/{}"

    def __init__(self, lab: Lab, draw: Draw) -> None:
        super().__init__(lab, draw)
        # Overwritten blocks stay allocated for some seconds, which alone fills much of a tiny pool.
        size_mib = 2000 if draw.is_healthy else 400 - round(60 * draw.strength)
        vdev = Breakable(self.hypervisor, "vdev", "a", size_mib=size_mib)
        self.sh(f"""
            modprobe zfs; zpool create -O compression=off rpool {vdev.path}
            for name in {self.neighbour} {" ".join(self.names)}; do
                zfs create -s -V 1G rpool/$name
            done
            udevadm settle
        """)
        self.start_guests()


class Mirror(Host):
    """An md mirror loses a disk, and may have a spare to rebuild on. Or it is scrubbed."""

    def __init__(self, lab: Lab, draw: Draw) -> None:
        super().__init__(lab, draw)
        self.part, self._works = f"md{draw.seed % 100}", self._works[:1]
        spare = f"--spare-devices 1 {spare_disk('c')}" * (draw.strength < 0.5)
        self.sh(f"""
            mdadm -q --create /dev/{self.part} --run --assume-clean --bitmap none --level 1 \\
                --raid-devices 2 {spare_disk("a")} {spare_disk("b")} {spare}
            echo 1000 | tee /sys/block/{self.part}/md/sync_speed_{{min,max}}
        """)
        self.start(f"/dev/{self.part}")

    def begin(self) -> None:
        if self.draw.is_healthy:
            self.sh(f"echo check >/sys/block/{self.part}/md/sync_action")
        else:
            self.sh(f"mdadm -q /dev/{self.part} --fail $(realpath {spare_disk('b')})")


class Multipath(Host):
    """One of two portals of an iSCSI target refuses its connections, or a third is added."""

    def __init__(self, lab: Lab, draw: Draw) -> None:
        super().__init__(lab, draw)
        self.part, self._works = "mpatha", self._works[:1]
        servers.iscsi_target(self.hypervisor, IQN, spare_disk("a"))
        self.sh(f"""
            exec >/dev/null; modprobe -a dm_multipath nft_reject_inet
            printf 'defaults {{\\nuser_friendly_names yes\\nfind_multipaths yes\\n}}\\n' \\
                >/etc/multipath.conf
            systemctl restart multipathd
            for n in 1 2 3; do iscsiadm -m node -T {IQN} -p 127.0.0.$n -o new; done
            for n in 1 2; do iscsiadm -m node -T {IQN} -p 127.0.0.$n --login; done
        """)
        self.hypervisor.until(f"[ -b /dev/mapper/{self.part} ]", "multipathd")
        self.start(f"/dev/mapper/{self.part}")

    def begin(self) -> None:
        if self.draw.is_healthy:
            self.sh(f"iscsiadm -m node -T {IQN} -p 127.0.0.3 --login")
            return
        portal = f"127.0.0.{1 + self.draw.seed % 2}"
        self.sh(f"""
            nft 'add table inet san
                add chain inet san out {{ type filter hook output priority 0; }}
                add rule inet san out ip daddr {portal} tcp dport 3260 reject with tcp reset'
        """)


class Nfs(Host):
    """The server stops or its disk slows. Or a neighbour begins a light job."""

    def __init__(self, lab: Lab, draw: Draw) -> None:
        super().__init__(lab, draw)
        self._disk, image = servers.nfs_export(self.hypervisor, "vms"), "/mnt/vms/{}.raw"
        version = "3,nolock" if draw.seed % 2 else "4.2"
        self.sh(f"""
            cd /srv/vms; truncate -s 16M {{{self.neighbour},{",".join(self.names)}}}.raw
            mount --mkdir -t nfs -o vers={version} 127.0.0.1:/srv/vms /mnt/vms
        """)
        if draw.fault == "busier-nfs":
            self.start_neighbour(image, 0)
        self.start(image)

    def begin(self) -> None:
        match self.draw.fault:
            case "stopped-nfs":
                self.sh("rpc.nfsd 0")
            case "slow-nfs":
                self._disk.delay(round(40 * 8**self.draw.strength))
            case "busier-nfs":
                self.set_load(self.neighbour, 1)


def _case(stage: type[Host], layer: str | None, store: str, foretells: bool = False) -> Case:
    return Case(stage, layer, (STEP, BEFORE), (store,), foretells)


CASES = {
    "filling-thin-pool": _case(ThinPool, DISK, "thin", foretells=True),
    "full-thin-pool": _case(ThinPool, DISK, "thin"),
    "filling-thin-metadata": _case(ThinMetadata, DISK, "thin", foretells=True),
    "thin-snapshots": _case(ThinMetadata, None, "thin"),
    "filling-zfs-pool": _case(ZfsPool, DISK, "zfs", foretells=True),
    "full-zfs-pool": _case(ZfsPool, DISK, "zfs"),
    "rewritten-zfs-pool": _case(ZfsPool, None, "zfs"),
    "degraded-array": _case(Mirror, DISK, "md", foretells=True),
    "scrubbed-array": _case(Mirror, None, "md"),
    "lost-path": _case(Multipath, DISK, "iscsi", foretells=True),
    "added-path": _case(Multipath, None, "iscsi"),
    "stopped-nfs": _case(Nfs, DISK, "nfs"),
    "slow-nfs": _case(Nfs, DISK, "nfs"),
    "busier-nfs": _case(Nfs, None, "nfs"),
}

"""Synthetic hosts whose VMs lie on stores of many kinds."""

from tests.support.samples import disk, last_frame, monitors, process, sample
from vmtop.model.frame import Model
from vmtop.sample.core import OK
from vmtop.sample.disks import Disks
from vmtop.sample.monitor import DriveCounters, Monitor
from vmtop.sample.resources import Space, Volumes
from vmtop.sample.sockets import Peer, Sockets, Wait
from vmtop.sample.vms import Drive, Image, Processes, Remote, Server, Vm, Vms


class Guest:
    """A VM with one disk, `vda`. It has no monitor if `iops` is None."""

    def __init__(self, place, iops=0, ms=1, size=4096, **settings):
        self.iops, self.ms, self.size, self.images = iops, ms, size, {}
        if isinstance(place, Image):
            file = f"{place.mount or '/dev'}/{settings.pop('file', 'image')}"
            self.drive, self.images = Drive(file, "none", **settings), {file: place}
        elif isinstance(place, Remote):
            self.drive = Drive(f"{place.protocol}:{place.image}", "none", remote=place, **settings)
        else:
            self.drive = Drive(place, "none", **settings)

    def vm(self, pid, name):
        devices = tuple(image.device for image in self.images.values() if image.device)
        drives = {"vda": self.drive}
        return Vm(pid, name, drives=drives, devices=devices, images=self.images, max_vcpus=1)

    def monitor(self, tick):
        count = self.iops * tick
        io = DriveCounters(0, 0, 0, count, count * self.size, round(count * self.ms * 1e6), 0, 0)
        return Monitor(OK, "", "running", {"vda": self.drive}, {"vda": io})


def host(tick, guests, devices=None, **sources):
    polled = {name: each.monitor(tick) for name, each in guests.items() if each.iops is not None}
    return sample(
        tick,
        vms=Vms({name: each.vm(pid, name) for pid, (name, each) in enumerate(guests.items(), 100)}),
        threads=Processes({name: process(tick / 10) for name in guests}),
        diskstats=Disks(devices or {}),
        qmp=monitors(tick, **polled),
        **sources,
    )


def frame_of(guests, devices=None, vm_patterns=(), **sources):
    model = Model(vm_patterns)
    return [model.advance(host(tick, guests, devices, **sources)) for tick in (1, 2)][-1]


def rbd(pool, image, *hosts):
    return Remote("rbd", tuple(Server(each) for each in hosts), pool, image)


def production_host(tick):
    """Ceph with an OSD that has stopped, NBD, LVM and a filesystem."""
    on_xfs = Image("259:1", "/var/lib/libvirt/images", "xfs", "259:1")
    guests = {
        "db-1": Guest(rbd("vms", "vm-101-disk-0"), 40, 61),
        "backup": Guest(rbd("vms", "vm-102-disk-0"), 900, 34, 1 << 20),
        "web-1": Guest(rbd("vms", "vm-103-disk-0"), 12, 28),
        "build": Guest(Remote("nbd", (Server("10.0.0.9", 10809),), None, "build"), 150, 2),
        "mail": Guest(Image("253:0"), 80, 4, file="vg0/mail"),
        "wiki": Guest(Image("253:1"), None, file="vg0/wiki"),
        "dns": Guest(on_xfs, 3, 0.3, file="dns.qcow2"),
    }
    work = {"writes": 95 * tick, "write_sectors": 760 * tick, "write_ms": 300 * tick}
    devices = {
        "sda": disk("8:0", **work, busy_ms=310 * tick),
        "dm-0": disk("253:0", "dm", ("sda",), "vg0-mail"),
        "dm-1": disk("253:1", "dm", ("sda",), "vg0-wiki"),
        "nvme0n1": disk("259:0"),
        "nvme0n1p1": disk("259:1", "partition", ("nvme0n1",)),
    }
    peers = {
        1: Peer("10.0.0.1", 3300, 3, 0, 0, 210, 2000, 90 * tick, 0),
        2: Peer("10.0.0.2", 6800, 3, 0, 0, 340, 4, tick << 29, 2 * tick),
        3: Peer("10.0.0.3", 6804, 2, 3 << 20, 0, 410, 12_000, 0, 0),
        4: Peer("10.0.0.9", 10809, 1, 0, 0, 1200, 4, tick << 19, 0),
    }
    connected = {"db-1": (1, 2, 3), "backup": (1, 2, 3), "web-1": (1, 2), "build": (4,)}
    sockets = Sockets(peers, connected, {"db-1": {3: Wait("no reply", 12_000)}})
    space = Volumes({"259:1": Space(900 << 30, 350 << 30)}, ())
    return host(tick, guests, devices, sockets=sockets, space=space)


def production_frame():
    return last_frame(production_host(1), production_host(2))

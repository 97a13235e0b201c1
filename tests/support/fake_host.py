"""A /proc and /sys made of plain files, for faults and for hosts that the lab cannot build."""

import os
import shutil

import psutil

from vmtop.collectors.system.hostfs import HostFs
from vmtop.collectors.vms.discovery import DiscoveryCollector
from vmtop.collectors.vms.guest import Guests
from vmtop.collectors.vms.threads import ThreadCollector

KVM_FDS = {9: "/dev/kvm", 10: "anon_inode:kvm-vm", 11: "anon_inode:kvm-vcpu:0"}


def stat_line(pid, comm, state="S", start=100, threads=1, user=0, guest=0):
    fields = [state, *[0] * 49]
    fields[11], fields[17], fields[19], fields[40] = user, threads, start, guest
    return b"%d (%s) %s\n" % (pid, os.fsencode(comm), " ".join(map(str, fields)).encode())


class FakeHost:
    def __init__(self, root):
        self.root = root
        self.write("proc/stat", "cpu  1 0 1 1 0 0 0 0 0 0\ncpu0 1 0 1 1 0 0 0 0 0 0\nbtime 1\n")
        sizes = {
            "MemTotal": 8192,
            "MemFree": 1024,
            "MemAvailable": 2048,
            "SwapTotal": 0,
            "SwapFree": 0,
        }
        self.write("proc/meminfo", "".join(f"{name}: {kib} kB\n" for name, kib in sizes.items()))
        self.write("proc/sys/kernel/hostname", "hv-9\n")
        self.write("proc/diskstats", "")
        self.write("proc/net/dev", "Inter-|\n face |\n")
        self.process(1, ["init"])

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.root / "draft"
        draft.write_bytes(os.fsencode(content))
        draft.replace(path)

    def process(self, pid, argv, fds=None, threads=(), start=100, state="S"):
        """`threads` names the threads after the main one. Their ids follow the pid."""
        self.end(pid)
        comm = os.path.basename(argv[0])[:15]
        for tid, name in enumerate((comm, *threads), pid):
            self.write(f"proc/{pid}/task/{tid}/stat", stat_line(tid, name, start=start))
            self.write(f"proc/{pid}/task/{tid}/schedstat", "1000 0 1\n")
        self.write(f"proc/{pid}/cmdline", "\0".join(argv) + "\0")
        self.write(f"proc/{pid}/status", "VmRSS:\t 2048 kB\nVmSwap:\t 512 kB\n")
        (self.root / f"proc/{pid}/fd").mkdir()
        for fd, target in (fds or {}).items():
            (self.root / f"proc/{pid}/fd/{fd}").symlink_to(target)
        self.write(f"proc/{pid}/stat", stat_line(pid, comm, state, start, len(threads) + 1))

    def qemu(self, pid, name, *arguments, fds=None, **options):
        argv = ["/usr/bin/qemu-system-x86_64", "-name", name, *arguments]
        self.process(pid, argv, KVM_FDS | (fds or {}), ("call_rcu", "CPU 0/KVM"), **options)

    def end(self, pid):
        shutil.rmtree(self.root / f"proc/{pid}", ignore_errors=True)

    @property
    def fs(self):
        return HostFs(str(self.root))

    def finder(self, monkeypatch):
        """Returns a function that runs one tick of discovery, and returns the guests by name."""
        fs, guests = self.fs, Guests()
        monkeypatch.setattr(psutil, "PROCFS_PATH", fs.proc)
        discovery, threads = DiscoveryCollector(fs, guests), ThreadCollector(fs, guests)

        def tick():
            discovery.read()
            threads.read()
            return {guest.vm.name: guest for guest in guests.all}

        tick.guests = guests
        tick.threads = lambda name: guests.threads[tick()[name].key]
        return tick

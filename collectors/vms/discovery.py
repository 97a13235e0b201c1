"""Finds the VMs among the host's processes, and publishes a description of each."""

import dataclasses
import os
import re
import time

import psutil
from msgspec.structs import replace

from vmtop.collectors.base import RUN_AS_ROOT, BlockingCollector, Result
from vmtop.collectors.system.hostfs import HostFs, as_text, read_bytes, read_link, read_text
from vmtop.collectors.system.process_walk import ProcessWalk
from vmtop.collectors.vms import fds as open_files
from vmtop.collectors.vms.changes import Changes
from vmtop.collectors.vms.cmdline.config import Config, parse_cloud_hypervisor, parse_config
from vmtop.collectors.vms.disks import find_disks
from vmtop.collectors.vms.emulation import unintended_tcg
from vmtop.collectors.vms.facts import NO_DEVICES, Devices
from vmtop.collectors.vms.guest import Guest, Guests
from vmtop.collectors.vms.images import OpenFiles
from vmtop.collectors.vms.managers import Identity, identify, with_config_file
from vmtop.collectors.vms.nics import find_macs, find_nics
from vmtop.collectors.vms.roles import VHOST
from vmtop.collectors.vms.stat import TICK_NS, Stat, parse_stat
from vmtop.collectors.vms.visibility import Visibility
from vmtop.formatting import name_some
from vmtop.sample.core import PARTIAL, STARTING
from vmtop.sample.labels import label_vms
from vmtop.sample.vms import VMS, Nic, Vm, Vms

# Reading every process in every tick is what makes top expensive. A process is read in every
# tick while it is new, as it may be about to exec QEMU, and after that once in ROUND_S.
NEW_S = 4
ROUND_S, KERNEL_ROUND_S = 10, 120
PREVIEW_VMS = 32  # About a screenful. The first paint does not wait for the rest.
MAX_COMMAND_BYTES = 256 << 10
_KERNEL = ("kernel thread",)

_QEMU = re.compile(r"qemu-system-.*|qemu-kvm|kvm")
_OTHER_MONITORS = re.compile(r"firecracker.*|cloud-hyperviso.*|crosvm")
_QEMU_FLAGS = frozenset(("-accel", "-enable-kvm", "-machine", "-nodefaults", "-qmp", "-smp"))


class DiscoveryCollector(BlockingCollector[Vms]):
    source = VMS

    def __init__(self, fs: HostFs, guests: Guests) -> None:
        self._fs, self._guests = fs, guests
        self._found: dict[int, Guest] = {}
        self._examined_cpu_ns: dict[int, int] = {}  # Each VM's CPU time when its fds were read.
        self._images_seen: dict[int, int] = {}  # Each VM's images_generation at that time.
        self._due_s: dict[int, float] = {}
        self._new_until_s: dict[int, float] = {}
        self._signatures: dict[int, tuple[object, ...]] = {}
        self._vhosts: dict[int, int] = {}  # The thread that each vhost kernel thread serves.
        self._unreadable: set[int] = set()  # Processes that could not be read, and may be VMs.
        self._visibility, self._sees_kernel_threads = Visibility(fs), False
        self._vms = Vms({}, self._visibility.in_pid_namespace)
        self._labels: dict[str, str] = {}
        self._listed_summary: str | None = None
        self._vms_changed = False
        self._changes = Changes(guests, guests.threads, guests.qmp, guests.libvirt)
        self._own_pid = os.getpid() if fs.shares_pids else None  # It has every VM's files open.
        self._walk = self.walk = ProcessWalk()

    def read(self) -> Result[Vms]:
        now_s, due_s, complete = time.monotonic(), self._due_s, self._guests.complete
        preview = not due_s
        summary = self._task_summary()
        pids = due_s if summary and summary == self._listed_summary else psutil.pids()
        for pid in due_s.keys() - pids if pids is not due_s else ():
            self._vms_changed |= pid in self._found
            for table in (self._found, due_s, self._new_until_s, self._signatures, self._vhosts):
                table.pop(pid, None)
            self._unreadable.discard(pid)
            self._forget_examination(pid)
        outdated = self._outdated_pids(now_s) | self._unreadable
        for pid in self._walk.over([p for p in pids if due_s.get(p, 0) <= now_s or p in outdated]):
            new_until_s = self._new_until_s.setdefault(pid, now_s + NEW_S if complete else 0)
            if pid in outdated or not (self._has_slept(pid) or pid == self._own_pid):
                self._inspect(pid)
            # Spread the reads over the round, so that no single tick does them all.
            round_s = KERNEL_ROUND_S if self._signatures.get(pid) == _KERNEL else ROUND_S
            later_s = now_s + round_s - (now_s + pid * 0.618) % round_s
            due_s[pid] = now_s if now_s < new_until_s else later_s
            if preview and len(self._found) >= PREVIEW_VMS:
                break
        else:
            self._listed_summary, complete = summary, True
        if self._vhosts or any(guest.kernel_vhosts for guest in self._guests.all):
            self._assign_vhosts()
        if self._vms_changed:
            self._vms_changed = False
            self._publish()
        self._guests.complete = complete  # Must follow the update of `all`.
        return self._report()

    def _outdated_pids(self, now_s: float) -> set[int]:
        """The VMs that have new images, or that the thread collector has lost or not yet read."""
        guests, seen = self._guests, self._images_seen
        outdated = {
            guest.key: guest.vm.pid
            for guest in self._changes.take(now_s)
            if guests.threads[guest.key].process is None
            or guests.monitor(guest).images_generation != seen.get(guest.vm.pid, 0)
        }
        self._changes.look_again(outdated)
        return set(outdated.values())

    def _forget_examination(self, pid: int) -> None:
        self._examined_cpu_ns.pop(pid, None)
        self._images_seen.pop(pid, None)

    def _publish(self) -> None:
        found = self._found.copy()
        if (vms := {guest.key: guest.vm for guest in found.values()}) != self._vms.vms:
            self._vms = replace(self._vms, vms=vms)
            self._labels = {key: str(label) for key, label in label_vms(vms).items()}
        for pid, guest in found.items():
            if guest.label != (label := self._labels[guest.key]):
                found[pid] = self._found[pid] = dataclasses.replace(guest, label=label)
        self._guests.all = tuple(found.values())

    def _task_summary(self) -> str | None:
        """The thread count and the last pid. If neither changed, no process started or exited."""
        loadavg = read_text(f"{self._fs.proc}/loadavg") if self._fs.shares_pids else None
        return loadavg and loadavg.partition("/")[2]

    def _assign_vhosts(self) -> None:
        served: dict[int, list[int]] = {}
        for pid, tid in self._vhosts.items():
            served.setdefault(tid, []).append(pid)
        for pid, guest in self._found.copy().items():
            tids = served.keys() & {pid, *self._guests.threads[guest.key].tids}
            vhosts = tuple(sorted(vhost for tid in tids for vhost in served[tid]))
            if vhosts != guest.kernel_vhosts:
                self._found[pid] = dataclasses.replace(guest, kernel_vhosts=vhosts)
                self._vms_changed = True

    def _has_slept(self, pid: int) -> bool:
        """A VM that has not run since it was last examined has opened no file."""
        guest = self._found.get(pid)
        process = self._guests.threads[guest.key].process if guest else None
        if process is None or not self._fs.shares_pids:
            return False
        before_ns, self._examined_cpu_ns[pid] = self._examined_cpu_ns.get(pid), process.cpu_ns
        return before_ns == process.cpu_ns

    def _report(self) -> Result[Vms]:
        if not self._guests.complete:
            return Result(self._vms, STARTING, "looking for more VMs")
        if hidden := self._visibility.what_is_hidden(self._guests.all, self._sees_kernel_threads):
            return Result(self._vms, PARTIAL, *hidden)
        if denied := [guest.label for guest in self._guests.all if guest.fds is None]:
            detail = f"may not see the taps and images of {name_some(denied)}"
            return Result(self._vms, PARTIAL, detail, RUN_AS_ROOT)
        if self._unreadable:
            detail = (
                f"cannot read process {name_some(list(map(str, self._unreadable)))}, perhaps a VM"
            )
            return Result(self._vms, PARTIAL, detail, RUN_AS_ROOT if os.geteuid() else "")
        return Result(self._vms, detail=f"VMs: {len(self._vms.vms)}")

    def _inspect(self, pid: int) -> None:
        directory = f"{self._fs.proc}/{pid}"
        known, guest = self._found.get(pid), None
        self._unreadable.discard(pid)
        try:
            stat = parse_stat(read_bytes(f"{directory}/stat"))
            # A process cannot become a VM without changing one of these.
            signature = (stat.comm, stat.start_ticks, stat.threads, stat.virtual_bytes)
            if stat.kernel_thread and (match := VHOST.fullmatch(stat.comm)):
                self._vhosts[pid] = int(match[1])
            if not stat.kernel_thread and (known or self._signatures.get(pid) != signature):
                guest = self._examine(pid, directory, stat, known)
            self._signatures[pid] = _KERNEL if stat.kernel_thread else signature
            self._sees_kernel_threads |= stat.kernel_thread
        except (FileNotFoundError, ProcessLookupError):  # The process has exited.
            self._signatures.pop(pid, None)
        except (OSError, ValueError):
            self._signatures.pop(pid, None)
            self._unreadable.add(pid)
        if guest:
            self._found[pid] = guest
        else:
            self._found.pop(pid, None)
        self._vms_changed |= guest is not known

    def _examine(self, pid: int, directory: str, stat: Stat, known: Guest | None) -> Guest | None:
        devices, is_outdated = NO_DEVICES, False
        if known and known.start_ticks == stat.start_ticks:
            monitor = self._guests.monitor(known)
            devices = monitor.devices
            is_outdated = self._images_seen.get(pid, 0) != monitor.images_generation
            self._images_seen[pid] = monitor.images_generation
        else:
            known = None
            self._forget_examination(pid)
        fds = open_files.read_fds(directory)
        if known and fds and fds == known.fds and not is_outdated:
            return known
        command = read_bytes(f"{directory}/cmdline")[:MAX_COMMAND_BYTES]
        argv = os.fsdecode(command).rstrip("\0").split("\0")
        holds_kvm = fds is not None and open_files.KVM_VM in fds.values()
        programs = [
            os.path.basename(each) for each in (argv[0], read_link(f"{directory}/exe") or "")
        ]
        qemu = any(map(_QEMU.fullmatch, programs)) or _has_qemu_flags(argv, stat)
        if not (holds_kvm or qemu or (fds is None and _OTHER_MONITORS.fullmatch(programs[0]))):
            return None
        program = next(filter(_OTHER_MONITORS.fullmatch, programs), "")
        argv = with_config_file(self._fs, argv)
        config = (parse_cloud_hypervisor if program.startswith("cloud") else parse_config)(argv)
        if config.probe or stat.state == "Z":
            return None
        identity = identify(self._fs, pid, argv, config, program)
        aliases = dict(known.vm.open_as or {}) if known else {}
        aliases |= {name: as_text((fds or {}).get(fd, "")) for name, fd in devices.fdsets}
        files = OpenFiles(self._fs, directory, fds or {}, config, aliases)
        vm = self._describe(pid, directory, stat, config, identity, fds, qemu)
        vm = self._with_devices(vm, directory, config, fds, files, devices)
        if vm.accelerator == "tcg" and fds is not None:
            vm = replace(vm, unintended_tcg=unintended_tcg(self._fs, config, programs, vm.manager))
        in_ram = files.memory_is_in_ram()
        stats_fds = open_files.keeps_stats_fds(fds or {})
        if known is None:
            key = f"{pid}@{stat.start_ticks}"
            return Guest(
                key, directory, stat.start_ticks, config, vm, fds, stats_fds, self._fs, in_ram
            )
        if (known.config, known.vm, known.fds) == (config, vm, fds):
            return known
        vm = known.vm if vm == known.vm else vm  # Later stages skip an unchanged one by identity.
        return dataclasses.replace(
            known, config=config, vm=vm, fds=fds, keeps_stats_fds=stats_fds, memory_is_in_ram=in_ram
        )

    def _describe(
        self,
        pid: int,
        directory: str,
        stat: Stat,
        config: Config,
        identity: Identity,
        fds: open_files.Fds | None,
        qemu: bool,
    ) -> Vm:
        accelerator, vcpus = config.accelerator, config.vcpus if qemu else None
        if fds is not None:
            if open_files.KVM_VM in fds.values():
                accelerator, vcpus = "kvm", open_files.count_vcpus(fds) or vcpus
            elif accelerator is None and stat.threads > 2:  # QEMU has started without KVM.
                accelerator = "tcg"
        netns = read_link(f"{directory}/ns/net")
        return Vm(
            pid=pid,
            name=identity.name or f"{as_text(stat.comm)}-{pid}",
            accelerator=accelerator,
            vcpus=vcpus,
            memory_bytes=config.memory_bytes,
            netns=netns if netns and self._fs.netns not in (None, netns) else "",
            manager=identity.manager,
            id=identity.id,
            project=identity.project,
            started_ms=stat.start_ticks * TICK_NS // 10**6,
            max_vcpus=config.max_vcpus if qemu or config.drives else None,
            services=config.services,
            uuid=as_text(config.uuid) if config.libvirt and config.uuid else None,
            no_monitor=identity.no_monitor,
        )

    def _with_devices(
        self,
        vm: Vm,
        directory: str,
        config: Config,
        fds: open_files.Fds | None,
        files: OpenFiles,
        reported: Devices,
    ) -> Vm:
        if fds is None:
            nics = {n: Nic(mac) for n, mac in config.tap_macs.items() if not n.isdigit()} or None
        else:
            nics = find_nics(open_files.find_taps(self._fs, directory, fds), config, reported.nics)
        disks = find_disks(self._fs, files, config, reported.files, bool(vm.no_monitor))
        return replace(
            vm,
            nics=nics,
            macs=find_macs(config, reported.nics),
            drives=disks.drives,
            devices=tuple(sorted({each.device for each in disks.images.values() if each.device})),
            images=disks.images,
            open_as=disks.open_as,
            buffered_images=disks.buffered_images,
        )


def _has_qemu_flags(argv: list[str], stat: Stat) -> bool:
    """Detects a renamed QEMU. Wrappers such as sudo have its flags too, but not its threads."""
    return (
        stat.threads > 2 and len(argv) > 1 and argv[1][:1] == "-" and bool(_QEMU_FLAGS & set(argv))
    )

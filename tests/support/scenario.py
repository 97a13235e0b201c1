"""A small host with incidents, to try vmtop on: `python -m tests.support.scenario`, as root."""

import signal
from dataclasses import dataclass

from tests.support import devices, guests, overlay
from tests.support.core import Lab
from tests.support.needs import ACCEL


@dataclass
class Scenario:
    host: overlay.Host
    vms: dict[str, guests.Guest]
    store: devices.Device
    lab: Lab

    def start_backup(self):
        """A guest that reads db-1's store as fast as it can."""
        offset = 2 * guests.DISK_BYTES
        image = guests.boot_disk(self.lab, "read", 127, onto=self.store.path, offset=offset)
        drive = f"cache=none,offset={offset},file.locking=off"
        return guests.disk_guest(self.lab, "backup", image, drive=drive, prefix=self.host.prefix)


def start_scenario(lab):
    """db-1 is on a store that is easy to saturate. legacy starts an exit storm on QMP `cont`."""
    network = overlay.start_overlay(lab)
    host, store = network.near, devices.limited_device(lab, bytes_per_s=600_000)
    vms = {}

    def worker(name, number, *arguments, drive="cache=none", onto=None, **work):
        mac = f"52:54:00:0a:00:{number:02x}"
        image = guests.boot_disk(lab, mac=mac, onto=onto, **work)
        arguments = (*host.plug(f"tap{number}", mac), *arguments)
        vms[name] = guests.disk_guest(
            lab, name, image, *arguments, drive=drive, accel=ACCEL, prefix=host.prefix, wait=False
        )

    def add_rom_guest(name, number, mode, *arguments):
        arguments = (*host.plug(f"tap{number}", f"52:54:00:0a:00:{number:02x}"), *arguments)
        vms[name] = guests.rom_guest(lab, name, mode, *arguments, prefix=host.prefix, wait=False)

    worker("db-1", 1, "-smp", "2", "-m", "512", io="write", hz=40, onto=store.path)
    worker("web-1", 2, "-m", "256", io="read", hz=25, sectors=32)
    worker("web-2", 3, "-m", "256", io="read", hz=19, sectors=16)
    add_rom_guest("mail", 4, "idle", "-smp", "2", "-m", "128")
    add_rom_guest("legacy", 5, "pio", "-S")
    for number in (1, 2):
        network.far.talker(f"far-{number}", f"tap{number}", f"52:54:00:0b:00:{number:02x}", hz=19)
    for name in vms.keys() - {"legacy"}:
        vms[name].wait_until_running()
    return Scenario(host, vms, store, lab)


if __name__ == "__main__":
    with Lab() as lab:
        scenario = start_scenario(lab)
        scenario.vms["legacy"].qmp("cont")
        scenario.start_backup()
        print("The guests run until Ctrl-C. Watch them with:")
        print(*scenario.host.prefix, "vmtop", flush=True)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        signal.sigwait({signal.SIGINT, signal.SIGTERM})

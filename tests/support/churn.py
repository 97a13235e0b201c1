"""Creates and removes VMs, disks and links several times a second."""

import threading

from tests.support import devices, guests
from tests.support.core import Lab


class Churn(threading.Thread):
    """Each VM lives for four rounds, and is then replaced by one with the same name."""

    def __init__(self, lab, host, pause_s=0.0):
        super().__init__(daemon=True)
        self._host, self._pause_s, self._rom = host, pause_s, guests.rom(lab, "idle")
        self._stopping, self._error, self.rounds = threading.Event(), None, 0
        self.start()
        lab.callback(self.stop)

    def _start_vm(self, lab, slot):
        tap, image = f"brief{slot}", lab.path(".img")
        image.write_bytes(bytes(1 << 16))
        disk = f"file={devices.loop_device(lab, image).path},format=raw,if=virtio,cache=none"
        nic = self._host.plug(tap, f"52:54:00:ff:00:{slot:02x}")
        lab.callback(self._host.ip, f"link del {tap}")
        arguments = ("-bios", self._rom, "-drive", disk, *nic)
        guests.start_guest(lab, f"brief-{slot}", *arguments, prefix=self._host.prefix)

    def run(self):
        labs = {}
        try:
            while not self._stopping.wait(self._pause_s):
                if (slot := self.rounds % 4) in labs:
                    labs[slot].close()
                labs[slot] = Lab()
                self._start_vm(labs[slot], slot)
                self.rounds += 1
        except Exception as error:
            self._error = error
        for lab in labs.values():
            lab.close()

    def stop(self):
        self._stopping.set()
        self.join()
        assert self._error is None, self._error

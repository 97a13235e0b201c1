"""VMs, disks and links that come and go several times a second."""

import threading

from tests.support import devices, guests
from tests.support.core import Lab


class Churn(threading.Thread):
    """Each lives for a few rounds, and the next takes its name."""

    def __init__(self, lab, host, pause_s=0.0):
        super().__init__(daemon=True)
        self._host, self._pause_s, self._rom = host, pause_s, guests.rom(lab, "idle")
        self._ending, self._error, self.rounds = threading.Event(), None, 0
        self.start()
        lab.callback(self.stop)

    def _renew(self, lab, place):
        tap, image = f"brief{place}", lab.path(".img")
        image.write_bytes(bytes(1 << 16))
        disk = f"file={devices.loop_device(lab, image).path},format=raw,if=virtio,cache=none"
        nic = self._host.plug(tap, f"52:54:00:ff:00:{place:02x}")
        lab.callback(self._host.ip, f"link del {tap}")
        arguments = ("-bios", self._rom, "-drive", disk, *nic)
        guests.start_guest(lab, f"brief-{place}", *arguments, prefix=self._host.prefix)

    def run(self):
        labs = {}
        try:
            while not self._ending.wait(self._pause_s):
                if (place := self.rounds % 4) in labs:
                    labs[place].close()
                labs[place] = Lab()
                self._renew(labs[place], place)
                self.rounds += 1
        except Exception as error:
            self._error = error
        for lab in labs.values():
            lab.close()

    def stop(self):
        self._ending.set()
        self.join()
        assert self._error is None, self._error

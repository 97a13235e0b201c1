"""A draw's store, and the guests that work on it."""

import itertools
import os
from pathlib import Path

from benchmarks.blind import draws
from benchmarks.blind.draws import Draw, Work
from benchmarks.blind.server import Server
from tests.support import devices, guests
from tests.support.core import Lab

BUSY = 0x80  # In a tenant's load: it never sleeps.


class Store:
    def __init__(self, lab: Lab, draw: Draw) -> None:
        self.server = Server(draw.latency_ms, draw.capacity_per_s, 100e6)
        lab.callback(self.server.close)
        self.numbers = itertools.count()
        self.kind, self.path = draw.store, f"nbd://127.0.0.1:{self.server.port}/vms"
        if draw.store != draws.NBD:
            address = f"server.type=inet,server.host=127.0.0.1,server.port={self.server.port}"
            export = devices.exported if draw.store == draws.BLOCK else devices.exported_file
            self.path = export(lab, "--blockdev", f"nbd,node-name=top,{address}").path


class Tenant:
    def __init__(
        self,
        lab: Lab,
        work: Work,
        store: Store,
        spins: int = 0,
        prefix: tuple[object, ...] = (),
        arguments: tuple[object, ...] = (),
    ) -> None:
        defines = [f"SECTORS={work.sectors}", f"THINK_US={work.think_ms * 1000}", f"SPINS={spins}"]
        defines.append(f"NUMBER={next(store.numbers)}")
        source = Path(__file__).with_name("tenant.asm")
        # The guests share a FUSE store's one file, and writers would contend for its lock.
        defines += ["WRITE"] * (work.is_writing and store.kind != draws.FUSE)
        boot = guests.assemble(lab, source, *defines)
        self._serial, locking = (
            lab.path(".serial"),
            ",file.locking=off" * store.path.startswith("/"),
        )
        os.mkfifo(f"{self._serial}.in"), os.mkfifo(f"{self._serial}.out")
        self.name, self.guest = (
            work.name,
            guests.start_guest(
                lab,
                work.name,
                *("-drive", f"file={boot},format=raw,if=ide", "-serial", f"pipe:{self._serial}"),
                *("-drive", f"file={store.path},id=vda,format=raw,if=none,cache=none{locking}"),
                *("-device", "virtio-blk-pci,drive=vda,id=data,addr=9,disable-modern=on,vectors=0"),
                *arguments,
                accel="tcg",
                prefix=prefix,
                wait=False,
            ),
        )

    def set_load(self, load: int) -> None:
        Path(f"{self._serial}.in").write_bytes(bytes([load]))

    def rounds(self) -> int:
        return self.guest.marker.stat().st_size

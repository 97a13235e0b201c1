"""Finds a VM's threads that are blocked in the kernel, and measures for how long."""

import contextlib

from vmtop.collectors.system.hostfs import list_dir, read_bytes, read_text
from vmtop.collectors.vms.guest import Guest
from vmtop.collectors.vms.stat import parse_stat

# A wait for a FUSE server is interruptible, so the thread's state is S.
_FUSE_WAITS = ("request_wait_answer", "fuse_")


class BlockedThreads:
    def __init__(self) -> None:
        self.places: dict[int, str] = {}  # The wchan, by thread id.
        self._since: dict[int, tuple[str | None, float]] = {}  # Its schedstat, and since when.

    def scan(self, guest: Guest, now_s: float) -> None:
        """Look at all threads."""
        names = list_dir(f"{guest.directory}/task")
        self._inspect(guest, [int(name) for name in names if name.isdigit()], now_s)

    def recheck(self, guest: Guest, now_s: float) -> None:
        """Look only at those that were blocked."""
        if self.places:
            self._inspect(guest, list(self.places), now_s)

    def durations_ms(self, now_s: float) -> dict[int, int]:
        """Of the threads that have not run since an earlier look."""
        return {tid: round((now_s - s) * 1000) for tid, (_, s) in self._since.items() if s < now_s}

    def _inspect(self, guest: Guest, tids: list[int], now_s: float) -> None:
        images = guest.vm.images.values()
        on_fuse = any((image.filesystem or "").startswith(("fuse", "virtiofs")) for image in images)
        places, since = {}, {}
        for tid in tids:
            directory = f"{guest.directory}/task/{tid}"
            with contextlib.suppress(OSError, ValueError):  # Threads end in mid-scan.
                state = parse_stat(read_bytes(f"{directory}/stat")).state
                if state != "D" and not (on_fuse and state == "S"):
                    continue
                place = read_text(f"{directory}/wchan") or ""
                if state == "D" or place.startswith(_FUSE_WAITS):
                    times, old = read_text(f"{directory}/schedstat"), self._since.get(tid)
                    places[tid] = place
                    since[tid] = old if old and times and old[0] == times else (times, now_s)
        self.places, self._since = places, since

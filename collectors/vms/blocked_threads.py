"""Finds a VM's threads that are blocked in the kernel, and measures for how long."""

import contextlib

from vmtop.collectors.system.hostfs import list_dir, read_bytes, read_text
from vmtop.collectors.vms.guest import Guest
from vmtop.collectors.vms.stat import state_of

# A wait for a FUSE server is interruptible, so the thread's state is S.
_FUSE_WAITS = ("request_wait_answer", "fuse_")


class BlockedThreads:
    def __init__(self) -> None:
        self.wchans: dict[int, str] = {}  # The wchan, by thread id.
        self._since: dict[int, tuple[str | None, float]] = {}  # schedstat, and when first seen.

    def scan(self, guest: Guest, now_s: float) -> None:
        """Inspects all of the VM's threads."""
        names = list_dir(f"{guest.directory}/task")
        self._inspect(guest, [int(name) for name in names if name.isdigit()], now_s)

    def recheck(self, guest: Guest, now_s: float) -> None:
        """Inspects only the threads that were blocked."""
        if self.wchans:
            self._inspect(guest, list(self.wchans), now_s)

    def durations_ms(self, now_s: float) -> dict[int, int]:
        """Covers only the threads that have not run since an earlier inspection."""
        return {tid: round((now_s - s) * 1000) for tid, (_, s) in self._since.items() if s < now_s}

    def _inspect(self, guest: Guest, tids: list[int], now_s: float) -> None:
        images = guest.vm.images.values()
        on_fuse = any((image.filesystem or "").startswith(("fuse", "virtiofs")) for image in images)
        wchans, since = {}, {}
        for tid in tids:
            directory = f"{guest.directory}/task/{tid}"
            with contextlib.suppress(OSError, ValueError):  # Threads can exit during the scan.
                state = state_of(read_bytes(f"{directory}/stat"))
                if state != "D" and not (on_fuse and state == "S"):
                    continue
                wchan = read_text(f"{directory}/wchan") or ""
                if state == "D" or wchan.startswith(_FUSE_WAITS):
                    times, old = read_text(f"{directory}/schedstat"), self._since.get(tid)
                    wchans[tid] = wchan
                    since[tid] = old if old and times and old[0] == times else (times, now_s)
        self.wchans, self._since = wchans, since

"""A store that fails requests or stops answering, and look-alikes."""

from benchmarks.blind import draws
from benchmarks.blind.draws import BEFORE, DISK, STEP, Case, Draw, Staged
from benchmarks.blind.tenants import Store, Tenant
from tests.support.core import Lab, wait_for


class Host(Staged):
    def __init__(self, lab: Lab, draw: Draw) -> None:
        self._draw, self._store = draw, Store(lab, draw)
        self.workers = [Tenant(lab, work, self._store) for work in (draw.subject, *draw.bystanders)]
        for tenant in self.workers:
            tenant.guest.wait_until_running()
            tenant.set_load(1)
        lab.callback(self.turn, 0)  # A QEMU cannot exit while its requests are held.
        if draw.fault == "old-errors":
            server = self._store.server
            server.error_share = 1
            wait_for(lambda: server.errors > 20, "errors")
            server.error_share = 0

    def culprits(self) -> list[str]:
        return []

    def turn(self, level: float) -> None:
        match self._draw.fault:
            case "failing-store":
                self._store.server.error_share = level * 0.02 * 50**self._draw.strength
            case "stopped-store":
                self._store.server.hold(bool(level))
            case "ended-job":
                for tenant in self.workers:
                    tenant.set_load(round(1 - level))


CASES = {
    # The guests ignore errors, so they do not slow.
    "failing-store": Case(Host, DISK, foretells=True),
    "stopped-store": Case(Host, DISK, (STEP, BEFORE)),
    "old-errors": Case(Host, None, (BEFORE,)),
    "ended-job": Case(Host, None, (STEP,), (draws.NBD,), foretells=True),
}

"""The base class of the always-on probes, each of which provides one part of a Trace."""

from vmtop.collectors.base import in_thread
from vmtop.collectors.tracing.bpf.module import Hook, Links, Module, Part
from vmtop.collectors.tracing.totals.owners import Owners
from vmtop.collectors.vms.guest import Guests

LONG_INTERVAL_S = 2.5  # Maps are sized to hold about this much, and are drained between readings.


class Probes:
    part: Part
    needs: tuple[Hook, ...]  # The part is of no use unless the kernel has one of these.

    def __init__(self, module: Module, budget: float, owners: Owners) -> None:
        self.module, self._budget, self._owners = module, budget, owners
        self.cost_ns = 0
        self._links = Links()

    @staticmethod
    def is_wanted(guests: Guests) -> bool:
        """Whether the host has anything for these probes to see."""
        return True

    async def run(self) -> None:
        """Attach, and keep the cost within the budget until cancelled."""
        raise NotImplementedError

    def drain(self) -> None:
        """Add the kernel's tallies to the totals."""
        raise NotImplementedError

    def snapshot(self) -> object:
        raise NotImplementedError

    def sampling(self) -> str:
        """Describe how events are sampled, if they are."""
        raise NotImplementedError

    async def remove_stale(self) -> None:
        """Remove the map entries of threads and devices that have gone."""
        raise NotImplementedError

    async def detach(self) -> None:
        links, self._links = self._links, Links()
        await in_thread(links.close)  # It waits for RCU grace periods.

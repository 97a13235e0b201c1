"""The memory tables of a frame."""

from functools import cached_property

from vmtop.model.memory.holders import MemoryHolderRow, derive_memory_holders
from vmtop.model.memory.host import HostMemoryRow, derive_host_memory
from vmtop.model.memory.limits import MemoryLimitRow, derive_memory_limits
from vmtop.model.memory.vms import VmMemoryRow, derive_vm_memory
from vmtop.model.memory.writers import WriterRow, derive_writers
from vmtop.model.spans import Spans
from vmtop.model.storage.disks import DiskRow
from vmtop.model.vms.rows import VmRow
from vmtop.sample.core import Sample
from vmtop.sample.memory import MEMORY
from vmtop.sample.vms import Vm


class MemoryTables:
    """A base class of Frame, which supplies these."""

    sample: Sample
    _spans: Spans
    _all_vms: dict[str, Vm]

    @property
    def vms(self) -> list[VmRow]:
        raise NotImplementedError

    @cached_property
    def disks(self) -> list[DiskRow]:
        raise NotImplementedError

    def memory_of(self, vm: VmRow) -> VmMemoryRow:
        return derive_vm_memory(vm, self._spans, self.sample.wall_ns)

    @cached_property
    def vm_memory(self) -> list[VmMemoryRow]:
        return list(map(self.memory_of, self.vms))

    @cached_property
    def host_memory(self) -> list[HostMemoryRow]:
        return [derive_host_memory(self._spans)]

    @cached_property
    def memory_limits(self) -> list[MemoryLimitRow]:
        return list(derive_memory_limits(self._spans.of(MEMORY), self._all_vms))

    @cached_property
    def memory_holders(self) -> list[MemoryHolderRow]:
        return list(derive_memory_holders(self._spans, self._all_vms))

    @cached_property
    def writers(self) -> list[WriterRow]:
        return list(derive_writers(self._spans, self.disks))

"""What a VM's blocked threads wait for, by the kernel function in which they sleep."""

import re

from vmtop.model.frame import Frame
from vmtop.model.vms.rows import SOMEWHERE, VmRow

AT_LIMIT_SHARE = 0.9  # Of the memory limit. A cgroup is charged for more than QEMU's RSS.
_CGROUP_MEMORY = re.compile(r"mem_cgroup_|memcg|try_charge|reclaim_high")
_HOST_MEMORY = re.compile(
    r"reclaim|shrink_|try_to_free_|congestion_wait|too_many_isolated|alloc_pages|compact_"
)
# The cgroup freezer, post-copy migration, and pages that are swapped in or moved.
_OTHER = re.compile(r"refrigerator|userfault|async_pf|swap_|swapin|migration_entry_wait")
_UNTELLING = (SOMEWHERE, "schedule_timeout", "schedule_timeout_killable")


def waits_for_storage(vm: VmRow) -> bool:
    """False if any thread waits for memory, because its locks can block the others."""
    places = vm.blocked_in
    return bool(
        places and not any(p.search(places) for p in (_CGROUP_MEMORY, _HOST_MEMORY, _OTHER))
    )


def waits_for_host_memory(vm: VmRow) -> bool:
    return bool(_HOST_MEMORY.search(vm.blocked_in or ""))


def memory_limit(frame: Frame, vm: VmRow) -> int | None:
    return next(row.memory_limit_bytes for row in frame.vm_setup if row.key == vm.key)


def is_held_by_memory(frame: Frame, vm: VmRow) -> bool:
    """Whether its cgroup's memory limit blocks the VM. If wchan is hidden, its RSS decides."""
    if vm.blocked_in not in _UNTELLING:
        return bool(_CGROUP_MEMORY.search(vm.blocked_in or ""))
    limit = memory_limit(frame, vm)
    return limit is not None and (vm.rss_bytes or 0) >= limit * AT_LIMIT_SHARE

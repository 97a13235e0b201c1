"""The steps of a disk request that are timed only on request, for one VM."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import Plain, VmKey
from vmtop.sample.trace import Latencies

# In order. The time that QEMU reports for a request lies between `submit` and `complete`.
STEPS = (
    "to_kvm",  # From kvm_exit until KVM handles the doorbell write.
    "wake",  # Until virtqueue_pop.
    "submit",  # Until block_acct_start.
    "complete",  # From block_acct_done until virtio_notify.
    "signal",  # Until KVM raises the interrupt.
    "to_guest",  # Until kvm_entry, if the vCPU was outside the guest.
)


class Step(Struct, frozen=True):
    count: int
    total_ns: int


class Layers(Struct, frozen=True):
    vm: VmKey
    began_ns: int
    until_ns: int
    steps: dict[Plain, Step]
    requests: Latencies  # From block_acct_start to block_acct_done.


LAYERS = Source("layers", Layers)

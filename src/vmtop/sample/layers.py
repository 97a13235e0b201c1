"""The steps of a disk request that are timed only on request, for one VM."""

from msgspec import Struct

from vmtop.sample.core import Source
from vmtop.sample.names import Plain, VmKey
from vmtop.sample.trace import Latencies

# In their order. QEMU's own account of a request lies between `submit` and `complete`.
STEPS = (
    "to_kvm",  # kvm_exit, to KVM's seeing the write to the doorbell,
    "wake",  # to virtqueue_pop,
    "submit",  # to block_acct_start.
    "complete",  # block_acct_done, to virtio_notify,
    "signal",  # to KVM's raising the interrupt,
    "to_guest",  # to kvm_entry, if the vCPU was outside the guest.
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

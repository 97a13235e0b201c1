"""What the diagnosis remembers from one frame to the next. The values are immutable.

Recordings store them as checkpoints, so the types limit what a file can make of them. Times are
those of `Sample.time_ns`.
"""

from typing import Annotated

from msgspec import Meta, Struct

from vmtop.model.findings import Symptom
from vmtop.model.stores.topology import DiskKey

Amount = Annotated[float, Meta(ge=0, le=1e18)]
Positive = Annotated[float, Meta(ge=1e-9, le=1e18)]
Time = Annotated[int, Meta(ge=0, le=2**60)]


class UsualLatency(Struct, frozen=True, array_like=True, gc=False):
    """Of one kind of request to one VM disk."""

    recent_ms: Positive
    settled_ms: Positive  # It rises so slowly that a drift does not become usual.
    size_bytes: Positive
    watched_s: Amount = 0
    is_seeded: bool = False  # Whether it began as the mean since the VM started.
    spread: Amount = 0  # The mean distance of an interval from recent_ms, as a natural logarithm.


class UsualLoad(Struct, frozen=True, array_like=True, gc=False):
    """Of a VM disk or a host device, while none of its neighbours suffered."""

    ios_per_s: Amount
    bytes_per_s: Amount
    watched_s: Amount = 0
    paused_s: Amount = 0  # For how long a busy disk has completed nothing, up to a limit.


class UsualLoss(Struct, frozen=True, array_like=True, gc=False):
    """Of the packets for a VM's NIC."""

    packets_per_s: Amount  # Those that it receives.
    lost_share: Amount


class Fill(Struct, frozen=True, array_like=True, gc=False):
    """How full a pool or a filesystem is, and a moving mean of its growth."""

    used_pct: float
    metadata_used_pct: float
    pct_per_s: float = 0
    metadata_pct_per_s: float = 0
    watched_s: Amount = 0


class Baselines(Struct, frozen=True):
    latencies: dict[DiskKey, dict[str, UsualLatency]] = {}  # By read, write or flush.
    disk_loads: dict[DiskKey, UsualLoad] = {}
    idle_s: dict[DiskKey, Amount] = {}  # Of the disks that have been idle whenever watched.
    device_loads: dict[str, UsualLoad] = {}
    stores: dict[DiskKey, int] = {}  # A checksum of the store on which each baseline was learned.
    cpu_pcts: dict[str, Amount] = {}  # Of the VMs that have been busy, as the next.
    steal_pcts: dict[str, Amount] = {}
    fills: dict[str, Fill] = {}  # By the key of a store or a volume.
    losses: dict[tuple[str, str], UsualLoss] = {}  # Of the NICs that have been busy.


class Sighting(Struct, frozen=True, array_like=True, gc=False):
    """One interval with a symptom."""

    began_ns: Time
    ended_ns: Time
    weight_s: Amount


class Burst(Struct, frozen=True, array_like=True, gc=False):
    began_ns: Time
    ended_ns: Time
    lost_s: Amount  # By the worst victim.


class Start(Struct, frozen=True, array_like=True, gc=False):
    """The first interval of an episode."""

    began_ns: Time
    ended_ns: Time


class Episode(Struct, frozen=True, omit_defaults=True):
    """The history of one cause's symptoms."""

    start: Start
    last_ns: Time
    last_seq: int
    victim_keys: tuple[str, ...] = ()
    seen_s: Amount = 0
    seen_count: int = 0
    is_unbroken: bool = True
    sightings: tuple[Sighting, ...] = ()  # The recent ones, until it is confirmed.
    confirmed_ns: Time | None = None
    ends_ns: Time = 0  # When it is over, unless the symptom shows again.
    bursts: tuple[Burst, ...] = ()
    recurs: bool = False
    was_shown: bool = False  # Whether it was a finding in the last frame.
    # The latest symptoms with their seq. They hold commands, so a file never supplies them.
    voters: tuple[tuple[int, Symptom], ...] = ()


class DiagnosisState(Struct, frozen=True):
    boot_id: str = ""
    run: int = 0
    seq: int = 0
    time_ns: Time = 0
    baselines: Baselines = Baselines()
    episodes: dict[str, Episode] = {}  # By cause.

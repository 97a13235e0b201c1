"""Fields of the fleet view: its hosts, and the VMs of all hosts."""

from dataclasses import replace

from vmtop.fields import limits
from vmtop.fields.field import Field, Level, Table
from vmtop.fields.host import SYSTEM
from vmtop.fields.units import INTEGER, TEXT
from vmtop.fields.vms import VMS
from vmtop.model.fleet import DOWN


def _borrowed(table: Table, name: str, priority: int, title: str = "") -> Field:
    return replace(table[name], priority=priority, write=None, title=title or table[name].title)


# fmt: off
MEMBERS = Table("hosts", "Hosts", "One row for each host, worst first.", sort="", fields=(
    Field("name", "HOST", TEXT, 0, "The host's name, as given to ssh.", width=18),
    Field("status", "STATUS", TEXT, 1, "`up`, `connecting`, or `down` while no samples arrive.", width=10, judge=lambda status: Level.CRITICAL if status == DOWN else Level.NORMAL),
    Field("vms", "VMS", INTEGER, 1, "The number of VMs on the host."),
    _borrowed(SYSTEM, "cpu_pct", 1, "CPU%"),
    _borrowed(SYSTEM, "memory_used_bytes", 4, "MEM"),
    _borrowed(SYSTEM, "disk_ios_per_s", 3, "IOPS"),
    _borrowed(SYSTEM, "io_pressure_pct", 5, "PSI IO"),
    Field("severity", "SEVERITY", TEXT, 6, "The severity of the host's worst finding.", width=8, judge=limits.judge_severity),
    Field("findings", "FOUND", INTEGER, 5, "The number of findings on the host."),
    Field("summary", "WORST FINDING", TEXT, 0, "The host's worst finding, or why the host is down or its verdict is unknown.", width=36),
))

FLEET_VMS = Table("fleet_vms", "VMs", "One row for each VM of every host.", sort="cpu_pct", fields=(
    VMS["name"],
    Field("host", "HOST", TEXT, 0, "The host that runs the VM.", width=14),
    Field("moving_to", "MOVING TO", TEXT, 2, "The host that the VM is migrating to.", width=14, judge=lambda _: Level.WARNING),
    *(_borrowed(VMS, *each) for each in (("state", 2), ("finding", 4), ("cpu_pct", 1), ("steal_pct", 2), ("rss_bytes", 3), ("ios_per_s", 2), ("await_ms", 2), ("net_bytes_per_s", 3))),
    Field("macs", "MAC", TEXT, 6, "The MAC addresses of the VM's NICs.", width=17),
))
# fmt: on

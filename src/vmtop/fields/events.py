"""Fields of the event log."""

from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import SECONDS, TEXT

# fmt: off
EVENTS = Table("events", "Events", "One row for each change since the previous sample.", sort="", fields=(
    Field("kind", "KIND", TEXT, 2, "`finding`, `finding-ended`, `vm-started`, `vm-ended`, `vm-state`, `vm-disk`, `vcpus`, `vm-memory`, `snapshot`, `job`, `migration`, `container`, `device`, `link`, `address`, `route`, `fdb-added`, `fdb-moved`, `fdb-removed`, `source`, `clock`, `kernel`, `profile` or `layers`. `more` counts the events beyond the first 200. The timeline adds `note`, `gap`, `reboot` and `lost`.", width=12),
    Field("severity", "SEVERITY", TEXT, 4, "`routine`, `info`, `warning` or `critical`. Routine events are not shown on the timeline.", width=8, judge=limits.judge_severity),
    Field("vm", "VM", TEXT, 3, "The VM that the event concerns.", width=18, key_id="vm_key"),
    Field("text", "WHAT", TEXT, 0, "What happened.", width=40),
    Field("age_s", "AGO", SECONDS, 5, "For a message that the kernel logged before vmtop started, how long before this sample that was."),
))
# fmt: on

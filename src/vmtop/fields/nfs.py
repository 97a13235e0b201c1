"""Fields of the operations of NFS mounts."""

from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import BYTE_RATE, MILLISECONDS, RATE, TEXT

# fmt: off
NFS_OPERATIONS = Table("nfs_operations", "NFS operations", "One row for each operation that has been used on an NFS export, with the figures of `nfsiostat`. They include users other than VMs. The kernel counts a request when it completes.", sort="ops_per_s", fields=(
    Field("store", "EXPORT", TEXT, 0, "The server and the export.", width=24),
    Field("operation", "OPERATION", TEXT, 0, "The procedure. For NFSv4, the main operation of a compound.", width=16),
    Field("ops_per_s", "OPS/s", RATE, 0, "Requests completed.", "Δops / Δt"),
    Field("bytes_per_s", "B/s", BYTE_RATE, 3, "Bytes sent and received, including RPC headers.", "Δ(sent + received) / Δt"),
    Field("await_ms", "AWAIT", MILLISECONDS, 0, "Mean time of a request (nfsiostat's `avg exe`). Unknown if none completed.", "Δexecute ms / Δops", judge=limits.LATENCY),
    Field("queue_ms", "QUEUE", MILLISECONDS, 1, "Mean time on this host before a request was last sent.", "Δqueue ms / Δops", judge=limits.LATENCY),
    Field("rtt_ms", "RTT", MILLISECONDS, 0, "Mean time from sending a request to its reply, which the network and the server take.", "Δrtt ms / Δops", judge=limits.LATENCY),
    Field("retransmits_per_s", "RETRANS/s", RATE, 1, "Transmissions of a request after its first.", "Δ(transmissions - ops) / Δt"),
    Field("timeouts_per_s", "TIMEOUT/s", RATE, 2, "Times that a request's timer expired without a reply.", "Δtimeouts / Δt"),
    Field("errors_per_s", "ERR/s", RATE, 2, "Requests that failed. Some do in normal use, such as a LOOKUP of a missing file. Unknown before Linux 5.3.", "Δerrors / Δt"),
))
# fmt: on

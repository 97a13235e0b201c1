"""Fields of busy host processes, and of VMs that wait for kernel locks."""

from vmtop.fields.field import Field, Table
from vmtop.fields.units import INTEGER, PERCENT, TEXT
from vmtop.fields.vms import VM

# fmt: off
PROGRAMS = Table("programs", "Programs", "The eight busiest processes other than VMs. They are listed only while such processes use at least 30% of a core in total.", sort="cpu_pct", fields=(
    Field("name", "PROGRAM", TEXT, 0, "The process's name.", width=18),
    Field("pid", "PID", INTEGER, 1, "The process id."),
    Field("cpu_pct", "CPU%", PERCENT, 0, "CPU time; 100 is one core.", "Δ(utime + stime) / Δt"),
))

LOCK_WAITS = Table("lock_waits", "VMs waiting for locks", "One row for each VM that waited for a kernel mutex or semaphore. Needs BPF and Linux 5.19.", sort="wait_pct", fields=(
    VM,
    Field("wait_pct", "WAIT%", PERCENT, 0, "Time that the VM's threads waited; 100 is one thread waiting all the time.", "contention_end - contention_begin"),
    Field("rival", "RIVAL", TEXT, 0, "The VM or program that waited longest for the same locks.", width=18, key_id="rival_key"),
    Field("rival_wait_pct", "ITS WAIT%", PERCENT, 1, "Time that the rival waited."),
))
# fmt: on

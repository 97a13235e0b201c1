from vmtop.fields.field import Field, Table
from vmtop.fields.units import INTEGER, PERCENT, TEXT
from vmtop.fields.vms import VM

# fmt: off
PROGRAMS = Table("programs", "Programs", "The eight busiest processes that are no VMs, while such processes take 30% of a core in all.", sort="cpu_pct", fields=(
    Field("name", "PROGRAM", TEXT, 0, "Its name.", width=18),
    Field("pid", "PID", INTEGER, 1, "Its process id."),
    Field("cpu_pct", "CPU%", PERCENT, 0, "CPU time; 100 is one core.", "Δ(utime + stime) / Δt"),
))

LOCK_WAITS = Table("lock_waits", "VMs waiting for locks", "One row for each VM that waited for a mutex or semaphore of the kernel. It needs BPF and Linux 5.19.", sort="wait_pct", fields=(
    VM,
    Field("wait_pct", "WAIT%", PERCENT, 0, "Time that its threads waited; 100 is one thread all the time.", "contention_end - contention_begin"),
    Field("rival", "RIVAL", TEXT, 0, "The VM or program that waited most for the same locks.", width=18, key_id="rival_key"),
    Field("rival_wait_pct", "ITS WAIT%", PERCENT, 1, "The time that that one waited."),
))
# fmt: on

"""Parses the line in /proc/PID/stat and /proc/PID/task/TID/stat."""

import os
from typing import NamedTuple

TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
_PF_EXITING, _PF_KTHREAD = 0x4, 0x200000


class Stat(NamedTuple):
    comm: bytes
    state: str
    kernel_thread: bool
    cpu_ns: int
    threads: int
    start_ticks: int
    virtual_bytes: int
    rss_pages: int
    guest_ns: int
    major_faults: int
    processor: int
    has_exited: bool  # Or is still releasing its memory, which can take minutes.
    nice: int
    wait_status: int  # Once it has exited. 0 for a reader who may not trace it.


def state_of(line: bytes) -> str:
    return line.rpartition(b") ")[2][:1].decode()


def parse_stat(line: bytes) -> Stat:
    """A comm may hold any bytes, so the line is split at its last `)`. Raises ValueError."""
    head, _, tail = line.rpartition(b")")
    fields = tail.split()
    if len(fields) < 22:
        raise ValueError("short stat line")
    return Stat(
        comm=head.partition(b"(")[2],
        state=fields[0].decode(),
        kernel_thread=bool(int(fields[6]) & _PF_KTHREAD),
        cpu_ns=(int(fields[11]) + int(fields[12])) * TICK_NS,  # User time includes guest time.
        threads=int(fields[17]),
        start_ticks=int(fields[19]),
        virtual_bytes=int(fields[20]),
        rss_pages=int(fields[21]),
        guest_ns=int(fields[40]) * TICK_NS if len(fields) > 40 else 0,
        major_faults=int(fields[9]),
        processor=int(fields[36]) if len(fields) > 36 else 0,
        has_exited=fields[0] in (b"Z", b"X") or bool(int(fields[6]) & _PF_EXITING),
        nice=int(fields[16]),
        wait_status=int(fields[49]) if len(fields) > 49 else 0,
    )

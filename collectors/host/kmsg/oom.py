"""Assembles the many messages of an OOM report. mm/oom_kill.c prints them under one lock."""

import heapq
import mmap
import re
from typing import NamedTuple

from msgspec.structs import replace

from vmtop.collectors.host.kmsg.records import Record
from vmtop.sample.kernel_log import OOM_KILL, LogEntry, MemoryHolder, OomKill

MAX_HOLDERS = 8
_MAX_TASKS = 100_000
_REPORT_NS = 120 * 10**9  # A serial console takes long to print a large table.
_N = r"\d{1,13}"
_INVOKED = re.compile(r"(?s)(.{0,64}) invoked oom-killer: gfp_mask=")
_LIMIT = re.compile(rf"memory: usage \d+kB, limit ({_N})kB")
_HEADER = re.compile(r"\[ *pid *\] +(uid .*) name$")
_ROW = re.compile(r"\[ *(\d{1,9})\] ")
_SUMMARY = re.compile(  # From Linux 5.0.
    r"(?s)oom-kill:constraint=CONSTRAINT_(\w+),.*?(?:,oom_memcg=(.*?))?(?:,task_memcg=(.*?))?,task="
)
_OLD_SUMMARY = re.compile(r"Task in (/.*) killed as a result of limit of (/.*)")
_SCOPE = r"(?P<scope>Memory cgroup out|Out) of memory(?: \(oom_kill_allocating_task\))?: "
_CHOSEN = re.compile(_SCOPE + "Kill process ")  # Before Linux 5.1.
_KILLED = re.compile(
    rf"(?s)(?:{_SCOPE})?Killed process (?P<pid>\d{{1,9}}) \((?P<task>.{{0,64}})\)"
    rf"(?:,? (?:UID \d+, )?total-vm:(?P<size>{_N})kB, anon-rss:(?P<anon>{_N})kB"
    rf"(?:, file-rss:(?P<file>{_N})kB)?(?:, shmem-rss:(?P<shmem>{_N})kB)?|$)"
)
_SCOPES = {"NONE": "host", "MEMCG": "cgroup", "CPUSET": "cpuset", "MEMORY_POLICY": "mempolicy"}
_SCOPES |= {"Out": "host", "Memory cgroup out": "cgroup"}


class _Task(NamedTuple):
    """Sizes are in pages."""

    name: str
    size: int
    rss: int
    swap: int


class OomReports:
    def __init__(self) -> None:
        self._begin(0)

    def _begin(self, stamp_ns: int) -> None:
        self._began_ns, self._kill = stamp_ns, OomKill()
        self._columns: list[str] = []
        self._tasks: dict[int, _Task] = {}

    def take(self, record: Record) -> LogEntry | bool:
        """Returns the entry at a report's last message, and else whether the message is part of a
        report."""
        text = record.text
        if record.stamp_ns - self._began_ns > _REPORT_NS:
            self._begin(record.stamp_ns)
        if match := _ROW.match(text):
            self._add_task(int(match[1]), text[match.end() :])
        elif match := _INVOKED.match(text):
            self._begin(record.stamp_ns)
            self._kill = OomKill(invoker=match[1])
        elif match := _HEADER.match(text):
            self._columns = match[1].split()
        elif match := _LIMIT.match(text):
            self._kill = replace(self._kill, limit_bytes=int(match[1]) * 1024)
        elif match := _SUMMARY.match(text):
            scope = _SCOPES.get(match[1])
            self._kill = replace(self._kill, scope=scope, cgroup=match[2], victim_cgroup=match[3])
        elif match := _OLD_SUMMARY.match(text):
            self._kill = replace(self._kill, cgroup=match[2], victim_cgroup=match[1])
        elif match := _CHOSEN.match(text):
            self._kill = replace(self._kill, scope=self._kill.scope or _SCOPES[match["scope"]])
        elif match := _KILLED.match(text):
            return self._finish(match, record.stamp_ns)
        return bool(match)

    def _add_task(self, pid: int, text: str) -> None:
        *numbers, name = text.split(None, len(self._columns)) or [""]
        row = dict(zip(self._columns, numbers, strict=False))
        wanted = row.get("total_vm", ""), row.get("rss", ""), row.get("swapents", "0")
        if len(self._tasks) < _MAX_TASKS and all(re.fullmatch("[0-9]{1,13}", n) for n in wanted):
            self._tasks[pid] = _Task(name[:64], *map(int, wanted))

    def _finish(self, killed: re.Match[str], stamp_ns: int) -> LogEntry:
        pid = int(killed["pid"])
        page_bytes = _page_bytes(self._tasks.get(pid), killed["size"])
        largest = heapq.nlargest(MAX_HOLDERS, self._tasks.items(), key=lambda item: item[1].rss)
        parts_kb = [int(part) for part in killed.group("anon", "file", "shmem") if part]
        kill = replace(
            self._kill,
            scope=self._kill.scope or _SCOPES.get(killed["scope"]),
            rss_bytes=sum(parts_kb) * 1024 if parts_kb else None,
            holders=tuple(
                MemoryHolder(holder, task.name, task.rss * page_bytes, task.swap * page_bytes)
                for holder, task in largest
            ),
        )
        self._begin(stamp_ns)
        text = killed.string[: killed.end("task") + 1]
        return LogEntry(OOM_KILL, 0, 0, pid=pid, task=killed["task"], oom=kill, text=text)


def _page_bytes(victim: _Task | None, size_kb: str | None) -> int:
    """The report has the victim's size both in pages and in kB."""
    if victim and victim.size and size_kb:
        page_kb = round(int(size_kb) / victim.size)
        if page_kb in (4, 16, 64):
            return page_kb * 1024
    return mmap.PAGESIZE

import asyncio
import os
import threading

import pytest

from tests.support.core import wait_for
from vmtop.collectors import scheduler
from vmtop.collectors.base import BlockingCollector, Result, Unavailable
from vmtop.collectors.kvm import debugfs
from vmtop.collectors.sample_writer import SampleWriter
from vmtop.sample.core import Source
from vmtop.sample.wire import protocol


class Scripted(BlockingCollector):
    def __init__(self, name, read):
        self.source, self._read, self.calls = Source(name, int), read, 0

    def read(self):
        self.calls += 1
        return Result(self._read())


async def tick_until(ticker, check):
    async with asyncio.timeout(60):
        while True:
            if check(sample := await ticker.tick(0.05)):
                return sample


async def test_a_hung_read_goes_stale_is_not_restarted_and_holds_up_nothing(host, monkeypatch):
    monkeypatch.setattr(scheduler, "STALE_AFTER_NS", 10**8)
    release = threading.Event()
    hung, sound = Scripted("hung", release.wait), Scripted("sound", int)
    ticker = scheduler.Scheduler(host.fs, [hung, sound])
    await tick_until(
        ticker, lambda s: s.sources["hung"].status == "stale" and s.sources["sound"].seq > 9
    )
    assert hung.calls == 1
    release.set()
    await tick_until(ticker, lambda s: s.sources["hung"].status == "ok")


@pytest.mark.parametrize(
    ("error", "status"),
    [(PermissionError(), "denied"), (FileNotFoundError(), "missing"), (KeyError(), "error")],
)
async def test_a_collector_that_raises_is_reported(host, error, status):
    def fail():
        raise error

    ticker = scheduler.Scheduler(host.fs, [Scripted("broken", fail)])
    sample = await tick_until(ticker, lambda s: s.sources["broken"].seq)
    assert (sample.sources["broken"].status, sample.sources["broken"].data) == (status, None)


async def test_an_absent_source_rests_until_its_time_or_another_vm(host, monkeypatch):
    def lack():
        raise Unavailable("unused", "there is none")

    monkeypatch.setattr(scheduler, "ABSENT_EVERY_NS", 10**15)
    vms = [1]
    finder, absent, idle = Scripted("vms", lambda: vms[0]), Scripted("a", lack), Scripted("b", lack)
    absent.is_often_absent = True
    ticker = scheduler.Scheduler(host.fs, [finder, absent, idle])
    await tick_until(ticker, lambda s: all(each.seq for each in s.sources.values()))
    await tick_until(ticker, lambda _, enough=idle.calls + 3: idle.calls > enough)
    calls = absent.calls
    await tick_until(ticker, lambda _, enough=idle.calls + 3: idle.calls > enough)
    assert absent.calls == calls
    vms[0] = 2
    await tick_until(ticker, lambda _: absent.calls == calls + 1)
    monkeypatch.setattr(scheduler, "ABSENT_EVERY_NS", 0)
    await tick_until(ticker, lambda _: absent.calls > calls + 3)


def test_a_stalled_viewer_loses_samples_and_then_gets_the_latest():
    reader, writer = os.pipe()
    closed = threading.Event()
    sample_writer = SampleWriter(writer, closed.set)
    for number in range(100):
        sample_writer.offer({"number": number, "bulk": str(number) * 100_000})
    numbers = []
    with open(reader, "rb") as stream:
        assert stream.readline() == protocol.GREETING
        for tree in protocol.decode(stream):
            numbers.append(tree["number"])
            if tree["number"] == 99:
                break
    assert len(numbers) < 10
    sample_writer.offer({})
    wait_for(closed.is_set, "the outlet to notice that its reader has gone")
    os.close(writer)


def test_debugfs_is_tried_only_once_when_the_kernel_refuses(host, monkeypatch):
    tries = []

    def refuse(path):
        tries.append(path)
        raise PermissionError

    host.qemu(10, "db")
    host.write("sys/kernel/debug/kvm/10-11/exits", "5\n")
    tick = host.finder(monkeypatch)
    tick()
    monkeypatch.setattr(debugfs, "read_bytes", refuse)
    collector = debugfs.DebugfsCollector(host.fs, tick.guests)
    for _ in range(3):
        with pytest.raises(Unavailable) as caught:
            collector.read()
        assert caught.value.status == "denied"
    assert len(tries) == 1


async def test_an_unused_source_keeps_its_reading_until_the_reason_changes(host):
    reason = ["there is none"]

    def lack():
        raise Unavailable("unused", reason[0])

    unused = Scripted("a", lack)
    ticker = scheduler.Scheduler(host.fs, [unused])
    first = (await tick_until(ticker, lambda s: s.sources["a"].seq)).sources["a"]
    assert (await tick_until(ticker, lambda s: unused.calls > 3)).sources["a"] is first
    reason[0] = "no VM runs"
    await tick_until(ticker, lambda s: s.sources["a"].detail == "no VM runs")

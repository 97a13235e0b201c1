"""Runs `vmtop dump`, and waits for a frame that meets a condition."""

import contextlib
import json
import os
import queue
import re
import subprocess
import threading
import time
from typing import NamedTuple

import pytest

from tests.support.core import TIMEOUT_S, VMTOP
from tests.support.terminal import Terminal


class Frame(dict):
    def rows(self, table, **wanted):
        return [row for row in self[table] if wanted.items() <= row.items()]

    def row(self, table, **wanted):
        """Raises LookupError if there is none."""
        return self.rows(table, **wanted)[0]

    def vm(self, name):
        return self.row("vms", name=name)

    def disk(self, name):
        return self.row("disks", name=name)

    def source(self, name):
        return self.row("sources", name=name)


class Tracer(NamedTuple):
    name: str
    options: tuple

    def watch(self, lab, *arguments, **options):
        """Start `vmtop dump`, and wait until this tracer supplies the figures."""
        watch = Watch(lab, *arguments, *self.options, **options)
        if self.name == "bpf":
            watch.until(lambda frame: "stands by" in frame.source("ftrace")["detail"])
        return watch


class Watch:
    def __init__(
        self, lab, *arguments, interval_s=0.5, prefix=(), vmtop=VMTOP, timeout_s=TIMEOUT_S, **popen
    ):
        command = (*prefix, *vmtop, "dump", "--format", "json", "-d", interval_s, *arguments)
        self.process = lab.spawn(*command, stdout=subprocess.PIPE, **popen)
        self._lines, self._timeout_s = queue.Queue(), timeout_s
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()

    def _read(self):
        with contextlib.suppress(ValueError):  # The lab has closed the pipe.
            for line in self.process.stdout:
                self._lines.put(line)
        self._lines.put(None)

    def next(self):
        line = self._lines.get(timeout=self._timeout_s)
        assert line, "vmtop has exited"
        return Frame(json.loads(line))

    def fresh(self):
        """A frame whose whole interval lies after this call."""
        for _ in range(self._lines.qsize() + 2):
            self.next()
        return self.next()

    def until(self, check):
        """Return the first frame for which `check` is true.

        A missing row, and arithmetic on an unknown figure, both mean "not yet".
        """
        deadline = time.monotonic() + self._timeout_s
        while True:
            frame = self.next()
            try:
                assert check(frame), f"never true; last frame: {frame}"
                return frame
            except (AssertionError, LookupError, TypeError):
                if time.monotonic() > deadline:
                    raise


class CheckedWatch(Watch):
    """Fails on any frame with an impossible figure."""

    def next(self):
        frame = super().next()
        for table in ("vms", "vm_disks", "vm_nics", "disks", "links", "system"):
            numbers = (v for row in frame[table] for v in row.values() if type(v) is float)
            assert min(numbers, default=0) >= 0, frame[table]
        assert all((vm["cpu_pct"] or 0) <= 150 * os.cpu_count() for vm in frame["vms"])
        return frame


def agree(watch, count, figure):
    """Wait until `figure(frame)` is within a tenth of the rate at which `count()` grows."""

    def close_enough(_):
        before, began_s = count(), time.monotonic()
        frame = watch.fresh()
        truth = (count() - before) / (time.monotonic() - began_s)
        assert figure(frame) == pytest.approx(truth, rel=0.1)
        return truth > 0

    watch.until(close_enough)


def reads(name):
    return lambda frame: frame.vm(name)["ios_per_s"] > 0


class DumpAndDashboard:
    """`vmtop dump` and the dashboard, side by side, with no tracing."""

    def __init__(self, lab, view, prefix=(), options=()):
        options = ("--trace-budget", "0", *options)
        self.watch = Watch(lab, *options, prefix=prefix)
        command = (*prefix, *VMTOP, *options, "-d", "0.5", "--view", view)
        self.terminal = Terminal(lab, *command, size=(150, 45))
        self._events = []
        self.until(lambda frame: not frame.rows("vms", monitor_status=None), "own CPU")

    def until(self, check, *patterns):
        """Wait for `check` to hold in dump, and then for each pattern to show on screen."""

        def record_events_and_check(frame):
            self._events += [event["text"] for event in frame["events"]]
            self.terminal.pump(0)
            return check(frame)

        frame = self.watch.until(record_events_and_check)
        self.terminal.until(lambda text: all(re.search(each, text) for each in patterns))
        return frame

    def logs(self, *patterns):
        """Wait for events that match. The dashboard is left on the Events view."""
        self.terminal.type("18")
        self.until(
            lambda _: all(re.search(p, "\n".join(self._events)) for p in patterns), *patterns
        )

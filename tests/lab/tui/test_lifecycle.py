"""The real program on a real pty: how it starts, draws and ends."""

import contextlib
import os
import re
import signal
from pathlib import Path

import psutil
import pytest

from tests.support import guests
from tests.support.core import VMTOP, Namespace, wait_for
from tests.support.needs import need
from tests.support.terminal import Terminal
from tests.support.watch import Watch
from vmtop.collectors.tracing.ftrace.instance import Instance


@pytest.fixture
def tracefs(lab):
    """Seen through a mount of our own, so that vmtop has to make do without one."""
    need("root")
    mounts = Namespace(lab, "mount")
    place = lab.path("-tracefs")
    place.mkdir()
    mounts.run("mount", "-t", "tracefs", "none", place)
    return Path(f"/proc/{mounts.pid}/root{place}")


def start(lab, *arguments, **options):
    terminal = Terminal(lab, *VMTOP, "-d", "0.2", *arguments, **options)
    terminal.until_textual_is_live()
    return terminal


def agent_of(process):
    (agent,) = psutil.Process(process.pid).children()
    return agent


def instances(tracefs, agent):
    return list(tracefs.glob(f"instances/vmtop-{agent.pid}-*"))


def tracing(tracefs, agent):
    def found():
        with contextlib.suppress(FileNotFoundError):  # A new instance shows before its files do.
            return [
                place
                for place in instances(tracefs, agent)
                if (place / "tracing_on").read_text() == "1\n" and (place / "set_event").read_text()
            ]

    return wait_for(found, "tracing")


def wait_until_ended(process):
    def ended():
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(ended, f"{process} to end")


@pytest.mark.parametrize(
    ("end", "code"),
    [
        (lambda terminal: terminal.type("q"), 0),
        (lambda terminal: terminal.type("\x03"), 0),
        (lambda terminal: terminal.process.terminate(), 143),
    ],
    ids=["q", "ctrl-c", "SIGTERM"],
)
def test_a_clean_end_restores_the_terminal_and_leaves_nothing(lab, tracefs, end, code):
    mounts, top = Path("/proc/mounts").read_text(), (tracefs / "set_event").read_text()
    terminal = start(lab)
    agent = agent_of(terminal.process)
    tracing(tracefs, agent)
    assert (Path("/proc/mounts").read_text(), (tracefs / "set_event").read_text()) == (mounts, top)
    assert terminal.modes() != terminal.modes_before
    end(terminal)
    assert terminal.wait() == code
    assert (agent.is_running(), instances(tracefs, agent)) == (False, [])
    assert terminal.modes() == terminal.modes_before
    assert re.search(rb"\x1b\[\?1049l.*\x1b\[\?25h", terminal.output[-200:])


def test_an_instance_is_removed_even_while_its_filter_is_being_changed(tracefs, monkeypatch):
    instance = Instance(str(tracefs), "test")
    (place,) = tracefs.glob(f"instances/vmtop-{os.getpid()}-*")
    with open(place / "events/block/block_rq_issue/filter") as in_use:
        monkeypatch.setattr("time.sleep", lambda _: in_use.close())
        instance.close()
    assert not place.exists()


@pytest.mark.parametrize("stalled", [False, True], ids=["flowing", "stalled"])
def test_a_dropped_connection_ends_everything(lab, tracefs, stalled):
    terminal = start(lab)
    agent = agent_of(terminal.process)
    tracing(tracefs, agent)
    if stalled:
        terminal.stall()
    terminal.hang_up()
    assert terminal.process.wait(60) == 129
    wait_until_ended(agent)
    assert instances(tracefs, agent) == []


def test_killing_the_viewer_leaves_nothing(lab, tracefs):
    terminal = start(lab)
    agent = agent_of(terminal.process)
    tracing(tracefs, agent)
    terminal.process.kill()
    wait_until_ended(agent)
    assert instances(tracefs, agent) == []


def test_killing_the_agent_stops_tracing_and_the_next_start_sweeps_up(lab, tracefs):
    foreign = tracefs / f"instances/other-tool-{os.getpid()}"
    foreign.mkdir()
    lab.callback(foreign.rmdir)
    # Once BPF is up, ftrace would rest.
    bystander, terminal = agent_of(start(lab, "--no-bpf").process), start(lab, "--no-bpf")
    agent = agent_of(terminal.process)
    tracing(tracefs, bystander)
    (left, *_) = tracing(tracefs, agent)
    agent.kill()
    terminal.until("killed by signal 9")
    wait_for(lambda: (left / "tracing_on").read_text() == "0\n", "tracing to stop")
    Watch(lab).until(lambda frame: frame.source("ftrace")["status"] == "ok")
    assert instances(tracefs, agent) == []
    assert foreign.exists()
    assert tracing(tracefs, bystander)


def test_the_screen_ticks_on_beside_a_stopped_qemu(lab):
    guests.rom_guest(lab, "sick").process.send_signal(signal.SIGSTOP)
    guests.rom_guest(lab, "well", "spin")
    terminal = start(lab)
    text = terminal.until(
        lambda text: re.search(r"(?s)well +running +(1 +)?\d\d.*!sick +stopped.*stale", text)
    )
    assert "qmp stale: sick: QEMU is stopped" in text
    clock = re.search(r"\d\d:\d\d:\d\d", text)[0]
    terminal.until(lambda text: clock not in text)

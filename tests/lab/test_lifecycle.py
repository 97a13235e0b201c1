"""The real program on a real pty: how it starts, draws and ends."""

import contextlib
import os
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import guests
from tests.support.core import VMTOP, Namespace, wait_for
from tests.support.needs import need
from tests.support.terminal import UTF8, Terminal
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
    terminal.until("LIVE")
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


_WITH_A_GATE = """
import sys
from vmtop.cli.main import main
gate = sys.argv[1]
sys.addaudithook(lambda event, given: event == "import" and given[0] == "textual" and open(gate))
sys.exit(main([]))
"""


def start_without_textual(lab):
    """Textual does not load until the gate is opened."""
    os.mkfifo(gate := lab.path(".fifo"))
    terminal = Terminal(lab, sys.executable, "-c", _WITH_A_GATE, gate)
    terminal.until(lambda text: "LIVE" in text or "Looking for VMs" in text)
    return terminal, gate


def test_the_first_page_does_not_wait_for_textual_and_early_keys_count(lab):
    terminal, gate = start_without_textual(lab)
    terminal.type("d600\r")
    lab.callback(os.close, os.open(gate, os.O_RDWR))
    terminal.until("LIVE 600s")
    assert b"d600" not in terminal.output
    assert terminal.output.count(b"\x1b[?1049h") == 1
    terminal.type("q")
    assert (terminal.wait(), terminal.modes()) == (0, terminal.modes_before)
    assert terminal.output.count(b"\x1b[?1049l") == 1


def test_sigterm_on_the_first_page_restores_the_terminal(lab):
    terminal, _ = start_without_textual(lab)
    terminal.process.terminate()
    assert (terminal.wait(), terminal.modes()) == (143, terminal.modes_before)
    assert terminal.output.endswith(b"\x1b[?1049l\x1b[?25h")


def test_an_instance_is_removed_even_while_its_filter_is_being_changed(tracefs, monkeypatch):
    instance = Instance(str(tracefs), "test")
    (place,) = tracefs.glob(f"instances/vmtop-{os.getpid()}-*")
    with open(place / "events/block/block_rq_issue/filter") as in_use:
        monkeypatch.setattr("time.sleep", lambda _: in_use.close())
        instance.close()
    assert not place.exists()


def stall(terminal):
    """Stop the terminal's output, and make vmtop draw until it can write no more."""
    terminal.stop_output()
    terminal.type("23" * 200)
    threads = Path(f"/proc/{terminal.process.pid}/task")
    wait_for(
        lambda: any(t.read_text().startswith("1 0x1 ") for t in threads.glob("*/syscall")),
        "a blocked write",
    )


@pytest.mark.parametrize("stalled", [False, True], ids=["flowing", "stalled"])
def test_a_dropped_connection_ends_everything(lab, tracefs, stalled):
    terminal = start(lab)
    agent = agent_of(terminal.process)
    tracing(tracefs, agent)
    if stalled:
        stall(terminal)
    terminal.hang_up()
    assert terminal.process.wait(60) == 129
    wait_until_ended(agent)
    assert instances(tracefs, agent) == []


def test_a_hang_up_without_a_signal_ends_it_too(lab):
    terminal = start(lab, controlling=False)
    terminal.hang_up()
    assert terminal.process.wait(60) == 129


def test_sigterm_works_while_the_terminal_is_stalled(lab):
    terminal = start(lab)
    stall(terminal)
    terminal.process.terminate()
    assert terminal.process.wait(60) == 143
    assert terminal.modes() == terminal.modes_before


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


def test_stray_bytes_a_resize_and_a_new_interval(lab):
    terminal = start(lab, stderr=lab.enter_context(open(lab.path(".log"), "w")))  # noqa: SIM115
    terminal.type(b"\xff\xfe7")
    terminal.until("SOURCE")
    terminal.resize(130, 40)
    terminal.until(lambda _: "? help" in terminal.screen.display[39])
    terminal.type("d600\r")
    terminal.until("LIVE 600s")
    terminal.type("d0.1\r")
    clock = re.search(r"\d\d:\d\d:\d\d", terminal.until("LIVE 0.1s"))[0]
    terminal.until(lambda text: clock not in text)


def colour_codes(lab, **env):
    terminal = start(lab, env=UTF8 | env)
    terminal.until("r_await")
    return {
        int(n) for sgr in re.findall(rb"\x1b\[([\d;]+)m", terminal.output) for n in sgr.split(b";")
    }


def test_no_color_writes_no_colour(lab):
    assert colour_codes(lab, NO_COLOR="1") <= {0, 1, 2, 7, 39, 49}


def test_a_terminal_with_16_colours_gets_only_those(lab):
    codes = colour_codes(lab, TERM="xterm")
    assert 32 in codes
    assert not codes & {38, 48}


@pytest.mark.parametrize("env", [{"LANG": "C"}, {"LC_ALL": "POSIX"}, {}])
def test_a_locale_without_utf8_gets_ascii(lab, env):
    terminal = start(lab, env={"TERM": "xterm-256color"} | env)
    assert "+- Disks" in terminal.until("r_await")
    assert terminal.output.isascii()

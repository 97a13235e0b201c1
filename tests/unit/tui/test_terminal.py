"""The real program on a pty: first paint, signals, resizing, colours and locales."""

import os
import re
import sys

import pytest

from tests.support.core import VMTOP
from tests.support.fake_host import FakeHost
from tests.support.terminal import UTF8, Terminal


def fake_root(lab):
    host = FakeHost(lab.path("-host"))
    host.write("proc/diskstats", "8 0 sda" + " 1" * 11)
    return "--root", host.root


def start(lab, **options):
    terminal = Terminal(lab, *VMTOP, "-d", "0.2", *fake_root(lab), **options)
    terminal.until_textual_is_live()
    return terminal


_WITH_A_GATE = """
import sys
from vmtop.cli.main import main
gate = sys.argv[1]
sys.addaudithook(lambda event, given: event == "import" and given[0] == "textual" and open(gate))
sys.exit(main(sys.argv[2:]))
"""


def start_without_textual(lab):
    """Textual does not load until the gate is opened."""
    os.mkfifo(gate := lab.path(".fifo"))
    terminal = Terminal(lab, sys.executable, "-c", _WITH_A_GATE, gate, *fake_root(lab))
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


def test_sigterm_while_textual_loads_restores_the_terminal(lab):
    terminal, _ = start_without_textual(lab)
    terminal.process.terminate()
    assert (terminal.wait(), terminal.modes()) == (143, terminal.modes_before)
    assert terminal.output.endswith(b"\x1b[?1049l\x1b[?25h")


def test_a_hang_up_without_a_signal_ends_it_too(lab):
    terminal = start(lab, controlling=False)
    terminal.hang_up()
    assert terminal.process.wait(60) == 129


def test_sigterm_works_while_the_terminal_is_stalled(lab):
    terminal = start(lab)
    terminal.stall()
    terminal.process.terminate()
    assert terminal.process.wait(60) == 143
    assert terminal.modes() == terminal.modes_before


def test_sigterm_works_while_the_first_page_is_stalled(lab):
    terminal = Terminal(lab, *VMTOP, *fake_root(lab), stalled=True)
    terminal.until_a_write_blocks()
    terminal.process.terminate()
    assert terminal.process.wait(60) == 143
    assert terminal.modes() == terminal.modes_before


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


def test_a_key_and_a_setting_hand_the_mouse_to_the_terminal(lab):
    def has_mouse(terminal):
        return terminal.output.rfind(b"?1000h") > terminal.output.rfind(b"?1000l")

    terminal = start(lab)
    assert has_mouse(terminal)
    terminal.type("S")
    terminal.until(lambda _: not has_mouse(terminal))
    (config := lab.path(".toml")).write_text("mouse = false")
    terminal = Terminal(lab, *VMTOP, "--config", config, *fake_root(lab))
    terminal.until("? help")
    assert not has_mouse(terminal)
    terminal.type("S")
    terminal.until(lambda _: has_mouse(terminal))
    terminal.type("q")
    assert (terminal.wait(), has_mouse(terminal)) == (0, False)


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

"""Recording real guests, on real disks that fill and hang."""

import contextlib
import json
import re
import signal

from tests.support import devices, guests, overlay
from tests.support.core import VMTOP, vmtop, wait_for
from tests.support.terminal import Terminal
from vmtop.errors import VmtopError
from vmtop.recording.files import FileRecording
from vmtop.recording.reader import Reader


def samples(path):
    with contextlib.suppress(VmtopError):
        return [entry.sample for entry in Reader(FileRecording(str(path))).read()]
    return []


def ticks_on(terminal):
    clock = re.search(r"\d\d:\d\d:\d\d", terminal.text)[0]
    terminal.until(lambda text: clock not in text.partition("\n")[0])


def test_a_replay_prints_what_was_printed_live(lab):
    host, path, live = overlay.start_overlay(lab).near, lab.path(".vmtop"), lab.path(".txt")
    host.talker("secret-web", "tap1", "52:54:00:aa:bb:01")
    guests.disk_guest(lab, "secret-db", guests.boot_disk(lab, "write", hz=50))
    storm = guests.rom_guest(lab, "storm", "pio")
    with open(live, "w") as output:
        process = lab.spawn(*host.prefix, *VMTOP, "--record", path, "-d", "0.2", stdout=output)
    wait_for(lambda: len(samples(path)) > 20, "samples")
    storm.qmp("stop")
    wait_for(lambda: "storm went from running to paused" in live.read_text(), "the event")
    wait_for(lambda: len(samples(path)) > 35, "a second key")
    process.send_signal(signal.SIGTERM)
    process.wait(60)
    assert vmtop("replay", path).stdout.startswith(live.read_text())
    assert re.search(r"secret-db +virtio0 .* none", live.read_text())

    cut = lab.path(".vmtop")
    assert vmtop("cut", path, "-o", cut, "--anonymize").returncode == 0
    everything = repr([entry.tree for entry in Reader(FileRecording(str(cut))).read()])
    for name in ("secret", "hv-1", "52:54:00", "239.1.1", str(lab.directory)):
        assert name in repr(samples(path))
        assert name not in everything
    rates = [
        [sorted(repr(vm["ios_per_s"]) for vm in json.loads(line)["vms"]) for line in lines]
        for file in (path, cut)
        for lines in [vmtop("dump", "--from", file, "--format", "json").stdout.splitlines()]
    ]
    assert rates[0] == rates[1]


def test_a_full_disk_stops_the_recording_and_not_the_dashboard(lab):
    point = devices.filesystem(lab, 2 << 20)
    terminal = Terminal(lab, *VMTOP, "--record", point / "a", "-d", "0.1", size=(140, 30))
    terminal.until(lambda _: len(samples(point / "a")) > 2)
    with contextlib.suppress(OSError), open(point / "filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(1024))
    terminal.until(lambda text: re.search("Recording has stopped: .* No space left", text))
    ticks_on(terminal)
    terminal.type("w")
    terminal.until("● rec")
    terminal.type("q")
    assert terminal.wait() == 0
    assert len(samples(*lab.directory.glob("vmtop-*.vmtop"))) > len(samples(point / "a")) > 2


def test_a_hung_disk_freezes_neither_the_screen_nor_quitting_and_loses_nothing(lab):
    point = devices.filesystem(lab)
    terminal = Terminal(lab, *VMTOP, "--record", point / "a", "-d", "0.2", size=(140, 30))
    terminal.until(lambda _: samples(point / "a"))
    with devices.frozen(point):
        before = len(samples(point / "a"))
        terminal.until("disk has not answered")
        ticks_on(terminal)
    terminal.until(
        lambda text: "not answered" not in text and len(samples(point / "a")) > before + 9
    )
    numbers = [sample.seq for sample in samples(point / "a")]
    assert numbers == list(range(1, len(numbers) + 1))
    with devices.frozen(point):
        terminal.until("disk has not answered")
        terminal.type("q")
        assert terminal.wait() == 0
        assert "its disk hangs" in terminal.text


def test_a_stalled_terminal_costs_the_recording_no_sample(lab):
    path = lab.path(".vmtop")
    terminal = Terminal(lab, *VMTOP, "--record", path, "-d", "0.1")
    terminal.until("● rec")
    terminal.stop_output()
    wait_for(lambda: len(samples(path)) > 100, "samples while the terminal is stalled")
    numbers = [sample.seq for sample in samples(path)]
    assert numbers == list(range(1, len(numbers) + 1))
    terminal.start_output()
    guests.rom_guest(lab, "newcomer")
    terminal.until("newcomer")


def test_a_replay_follows_a_running_flight_recorder(lab):
    directory = lab.path("-flight")
    lab.spawn(*VMTOP, "record", directory, "--rotate", "1s", "--keep", "20", "-d", "0.2")
    wait_for(lambda: len(samples(directory)) > 2, "samples")
    terminal = Terminal(lab, *VMTOP, "replay", directory)
    terminal.until("REPLAY")
    terminal.type("L")
    guests.rom_guest(lab, "newcomer")
    terminal.until(lambda text: re.search("newcomer +running", text))

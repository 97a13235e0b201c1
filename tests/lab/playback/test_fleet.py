"""Two hosts in namespaces, each behind its own sshd."""

import json
import re
import subprocess

from tests.support import guests, overlay
from tests.support.core import VMTOP, vmtop, wait_for
from tests.support.fake_host import FakeHost
from tests.support.ssh import Ssh
from tests.support.terminal import Terminal

QUICK = ("--trace-budget", "0", "-d", "0.3")
MAC = "52:54:00:00:00:01"


def shows(terminal, pattern):
    return terminal.until(lambda text: re.search(pattern, text))


def stale_entries_in(recording):
    done = vmtop("dump", "findings", "--from", recording, "--format", "json")
    return {
        (frame["host"], row["victim"], row["summary"])
        for frame in map(json.loads, done.stdout.splitlines())
        for row in frame["findings"]
        if row["kind"] == "fdb-stale"
    }


def test_a_migration_and_the_entry_that_it_leaves_behind_live_and_replayed(lab):
    network, ssh = overlay.start_overlay(lab, "pid", "mount"), Ssh(lab)
    near, far, rom, way = network.near, network.far, guests.rom(lab, "idle"), lab.path(".way")
    ssh.add("hv-1", near.prefix)
    ssh.add("hv-2", far.prefix)
    ssh.add("slow", agent="cat > /dev/null")
    far.bridge(f"fdb add {MAC} dev vxlan100 dst 10.0.0.1 self static")
    source = guests.start_guest(
        lab, "db", "-bios", rom, *near.plug("tap0", MAC), prefix=near.prefix
    )
    (hosts := lab.path(".txt")).write_text("\ufeffslow\r\nhv-1  # first\r\n\r\nhv-2\r\n")
    options = ("--hosts", hosts, "--record", recording := lab.path("-fleet"), *QUICK)
    terminal = Terminal(lab, *VMTOP, *options, env=ssh.env, size=(130, 30))
    shows(terminal, r"(?s)slow +(connecting|down).*hv-1 +up +1 .*hv-2 +up +0 .*db +hv-1 +running")

    arriving = ("-bios", rom, *far.plug("tap0", MAC), "-incoming", f"unix:{way}")
    target = guests.start_guest(lab, "db", *arriving, prefix=far.prefix, wait=False)
    shows(terminal, r"db +hv-1 +hv-2 +running")
    terminal.type("/db\r")
    terminal.until("Nothing matches")
    terminal.type("\r")
    shows(terminal, r"vmtop +hv-1 ")
    wait_for(way.exists, "the target")
    source.qmp("migrate", uri=f"unix:{way}")
    shows(terminal, r"(?s)vmtop +hv-2 .*Followed db from hv-1 to hv-2")
    assert target.qmp("query-status")["running"]

    near.bridge(f"fdb replace {MAC} dev vxlan100 dst 10.0.0.1 self static")
    terminal.type("\x1b")
    terminal.until("Top exits")
    terminal.type("\x1b")
    stale = "db runs on hv-2, but hv-1 sends its packets to 10.0.0.1 (hv-1)."
    terminal.until(f"hv-1: {stale}")
    wait_for(lambda: stale_entries_in(recording), "dump, which compares hosts twice a second")
    near.bridge(f"fdb replace {MAC} dev vxlan100 dst 10.0.0.2 self static")
    terminal.until(lambda text: "sends its packets" not in text)
    terminal.type("q")
    assert terminal.wait() == 0

    assert stale_entries_in(recording) == {("hv-1", "db", stale)}
    replay = Terminal(lab, *VMTOP, "replay", recording, size=(130, 30))
    shows(replay, r"(?s)fleet +REPLAY.*db +hv-1 ")
    replay.type("L")
    shows(replay, r"db +hv-2 +running")
    replay.type("T" * 400)  # At the very start, only the host that connected first has a sample.
    shows(replay, r"(?s)PAUSED.*hv-2 +(up +0|down) ")
    replay.type(" ")
    shows(replay, r"db +hv-1 ")


def test_dump_gives_every_host_that_answers_and_names_the_rest(lab):
    ssh, host = Ssh(lab), FakeHost(lab.path("-host"))
    for name in "ab":
        ssh.add(name)
    ssh.add("bare", agent=None)
    (config := lab.path(".toml")).write_text('hosts = ["a", "b"]')
    options = ("--fleet", "--config", config, "--host", "bare", "--root", host.root, *QUICK)
    done = vmtop(
        "dump",
        "system",
        "-n",
        2,
        "--format",
        "json",
        *options,
        env=ssh.env,
        stdin=subprocess.DEVNULL,
    )
    assert len(done.stdout.splitlines()) == 4
    assert (done.returncode, "bare has no vmtop" in done.stderr) == (1, True)

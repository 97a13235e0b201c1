import json
import subprocess
import sys

import pytest

from tests.support.core import VMTOP, run, vmtop
from tests.support.watch import Watch
from vmtop.cli.parser import make_parser, parse_arguments
from vmtop.fields.tables import TABLES


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-d 0", "'0' is not a number from 0.1 to 3600"),
        ("dump -d nan", "'nan' is not a number"),
        ("dump -n 0", "'0' is not a whole number"),
        ("dump vm", "no table 'vm'; choose from "),
        ("dump --format xml", "invalid choice"),
        ("--theme neon", "high-contrast"),
        ("doctor --root /nowhere", "'/nowhere' has no proc directory"),
        ("dupm", "invalid choice"),
    ],
)
def test_a_usage_error_names_its_cause(line, words, capsys):
    with pytest.raises(SystemExit) as caught:
        parse_arguments(line.split())
    assert caught.value.code == 2
    assert words in capsys.readouterr().err


def test_options_and_tables_may_come_in_any_order():
    parsed = parse_arguments(["-d", "3", "dump", "VM-Disks", "--format", "JSON", "fdb"])
    assert (parsed.interval_s, parsed.tables, parsed.format) == (3, ["vm_disks", "fdb"], "json")


def test_help_names_every_table(capsys):
    with pytest.raises(SystemExit):
        make_parser().parse_args(["dump", "--help"])
    assert set(TABLES) <= set(capsys.readouterr().out.replace(",", " ").split())


def test_a_fixture_host_shows_its_own_figures_and_none_of_ours(host):
    host.qemu(10, "db", "-drive", "file=/a.img,if=virtio,cache=unsafe")
    host.write("proc/diskstats", "8 0 sda" + " 1" * 11)
    done = vmtop("dump", "--root", host.root, "-n", "2", "-d", "0.3", "--format", "json")
    assert (done.returncode, done.stderr) == (0, "")
    _, frame = map(json.loads, done.stdout.splitlines())
    assert (frame["host"], frame["links"], frame["fdb"]) == ("hv-9", [], [])
    assert [(vm["name"], vm["rss_bytes"]) for vm in frame["vms"]] == [("db", 2 << 20)]
    assert [(disk["name"], disk["reads_per_s"]) for disk in frame["disks"]] == [("sda", 0)]
    assert frame["vm_disks"][0]["cache_mode"] == "unsafe"


def test_the_first_frame_covers_a_whole_interval(lab, host):
    frame = Watch(lab, "vms", "--root", host.root, interval_s=0.4).next()
    assert list(frame) == ["time", "interval_s", "host", "vms"]
    assert frame["interval_s"] >= 0.39


def test_doctor_gives_the_command_that_fixes_a_source(host):
    host.qemu(10, "db")
    done = vmtop("doctor", "--root", host.root, "-d", "0.2")
    report = " ".join(done.stdout.split())
    assert done.returncode == 0
    assert "diskstats ok" in report
    assert "fix: mount -t tracefs tracefs /sys/kernel/tracing" in report
    assert "qmp missing db: no QMP socket fix: start QEMU with -qmp" in report


def test_without_a_terminal_it_dumps_and_a_closed_pipe_ends_it_quietly(lab, host):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = lab.spawn(*VMTOP, "--root", host.root, "-d", "0.1", **pipes)
    assert process.stdout.readline().startswith(b"hv-9  20")
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (0, b"")


def test_a_full_disk_is_one_line(host):
    with open("/dev/full", "w") as full:
        done = vmtop("dump", "--root", host.root, "-d", "0.1", stdout=full)
    assert done.returncode == 1
    assert done.stderr == "vmtop: cannot write the output: No space left on device\n"


def test_building_the_parser_imports_nothing_heavy():
    """Every command's module is imported at start-up, so it must defer its heavy imports."""
    code = "import sys, vmtop.cli.parser as p; p.make_parser(); print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", code).split())
    heavy = {"vmtop.model.frame", "vmtop.fields.tables", "vmtop.collectors", "vmtop.playback"}
    heavy |= {"asyncio", "prometheus_client", "rich", "shtab", "textual"}
    assert "vmtop.cli.commands.serve" in loaded
    assert not loaded & heavy

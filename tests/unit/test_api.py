"""The public API, compared with `vmtop dump` and `vmtop check`."""

import gzip
import json
import pickle
import re
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import psutil
import pytest

import vmtop
from tests.support.core import TIMEOUT_S
from tests.support.core import vmtop as run_vmtop
from tests.support.samples import record, steady_host

TOP = Path(__file__).parents[2]
GOLDEN = TOP / "tests/fixtures/golden/format-1.vmtop"


def dump(*arguments):
    done = run_vmtop("dump", "--format", "json", *map(str, arguments))
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def as_dumped(frame):
    return {"time": frame.time, "interval_s": frame.interval_s, "host": frame.host, **frame.tables}


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)


@pytest.fixture(scope="module")
def golden_dump():
    frames, errors = dump("--from", GOLDEN)
    assert (len(frames) > 10, errors) == (True, "")
    return frames


def test_the_golden_recording_gives_what_dump_gives(golden_dump):
    recording = vmtop.open_recording(GOLDEN)
    frames = list(recording)
    assert list(map(as_dumped, frames)) == golden_dump
    assert [frame.findings for frame in frames] == [each["findings"] for each in golden_dump]
    assert recording.warnings == []
    assert next(iter(recording)) == frames[0] == pickle.loads(pickle.dumps(frames[0]))


def test_a_range_and_vm_patterns_select_what_they_do_in_dump(golden_dump):
    begin, name = golden_dump[3]["time"], golden_dump[3]["vms"][0]["name"]
    expected, _ = dump("--from", GOLDEN, "--begin", begin, "--end", "+3s", "--vm", name)
    assert 0 < len(expected) < len(golden_dump)
    for time, vms in ((begin, name), (datetime.fromisoformat(begin), iter([name]))):
        recording = vmtop.open_recording(GOLDEN, begin=time, end="+3s", vms=vms)
        assert list(map(as_dumped, recording)) == expected


def test_a_compressed_file_and_a_directory_open_too(tmp_path):
    record(path := tmp_path / "a.vmtop", map(steady_host, range(1, 6)))
    expected = list(vmtop.open_recording(path))
    assert len(expected) == 4
    (packed := tmp_path / "a.vmtop.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()
    assert list(vmtop.open_recording(packed)) == expected == list(vmtop.open_recording(tmp_path))


def test_damage_is_a_warning_and_is_not_printed(tmp_path, capfd):
    record(path := tmp_path / "a.vmtop", map(steady_host, range(1, 6)))
    path.write_bytes(path.read_bytes()[:-5])
    (tmp_path / "b.vmtop").write_text("not a recording")
    expected, errors = dump("--from", tmp_path)
    recording = vmtop.open_recording(tmp_path)
    for _ in range(2):
        assert list(map(as_dumped, recording)) == expected
        assert [f"vmtop: {line}" for line in recording.warnings] == errors.splitlines()
    assert [line.split(":")[0] for line in recording.warnings] == ["skipped", "lost"]
    assert capfd.readouterr() == ("", "")


def test_the_verdict_is_unknown_at_first_and_trouble_with_findings():
    path = TOP / "tests/fixtures/incidents/a-quota-holds-a-vm.running.vmtop"
    frames = list(vmtop.open_recording(path))
    checked = run_vmtop("check", "--from", str(path), "-n", "1", "--format", "json")
    assert frames[0].verdict.status == "unknown"
    assert frames[0].verdict.reasons == json.loads(checked.stdout)["reasons"]
    assert any(frame.findings for frame in frames)
    assert all((frame.verdict.status == "trouble") == bool(frame.findings) for frame in frames)


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        (TOP / "no-such-file", {}, "No such file"),
        (TOP / "LICENSE", {}, "not a vmtop recording"),
        (GOLDEN, {"begin": "teatime"}, "is not a time"),
        (GOLDEN, {"end": datetime(2001, 1, 1)}, "no sample lies in that range"),
    ],
)
def test_a_bad_recording_or_range_raises_at_once(path, options, message):
    with pytest.raises(vmtop.VmtopError, match=message):
        vmtop.open_recording(path, **options)


@pytest.fixture
def no_leaks():
    """Gives a function that lists new child processes, and fails the test if any are left."""
    me = psutil.Process()
    children, descriptors = set(me.children()), me.num_fds()
    yield lambda: list(set(me.children()) - children)
    assert set(me.children()) <= children
    assert me.num_fds() <= descriptors


def test_a_watched_host_gives_what_dump_gives(host, no_leaks):
    host.qemu(10, "db-1")
    host.qemu(20, "web-1")
    expected = dump("--root", host.root, "-d", "0.1", "-n", "3", "--vm", "db-*")[0][-1]
    with vmtop.watch(root=host.root, interval_s=0.1, vms="db-*") as frames:
        frame = [next(frames) for _ in range(3)][-1]
    assert list(frames) == []
    assert (frame.host, list(as_dumped(frame))) == ("hv-9", list(expected))
    (vm,), (dumped,) = frame.tables["vms"], expected["vms"]
    assert list(vm) == list(dumped)
    assert all(vm[name] == dumped[name] for name in ("name", "key", "rss_bytes", "await_ms"))


def test_an_exception_in_the_block_stops_the_agent(host, no_leaks):
    with pytest.raises(KeyboardInterrupt), vmtop.watch(root=host.root):  # noqa: PT012
        (agent,) = no_leaks()
        raise KeyboardInterrupt
    assert not agent.is_running()


def test_an_agent_that_dies_is_an_error(host, no_leaks):
    with vmtop.watch(root=host.root, interval_s=0.1) as frames:
        next(frames)
        no_leaks()[0].kill()
        with pytest.raises(vmtop.VmtopError, match="killed by signal 9"):
            list(frames)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interval_s": 0}, "interval_s must be from 0.1 to 3600"),
        ({"interval_s": float("nan")}, "interval_s must be"),
        ({"root": TOP / "docs"}, "has no proc directory"),
        ({"host": "-V"}, "is not a host"),
        ({"host": ""}, "is not a host"),
    ],
)
def test_bad_arguments_to_watch_start_nothing(options, message, no_leaks):
    with pytest.raises(vmtop.VmtopError, match=message), vmtop.watch(**options):
        pass


_WATCH_QUIETLY = """
import signal, sys, vmtop
signal.signal = None
with vmtop.watch(root=sys.argv[1], interval_s=0.2) as frames:
    next(frame for frame in frames if frame.verdict.status == "ok")
"""


def test_watching_reaches_ok_without_output_warnings_or_signal_handlers(host):
    done = python("-W", "always::ResourceWarning", "-c", _WATCH_QUIETLY, host.root)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_importing_the_package_loads_almost_nothing():
    code = "import sys; old = {*sys.modules}; import vmtop; print(*sorted({*sys.modules} - old))"
    assert python("-c", code).stdout.split() == ["vmtop", "vmtop.errors"]


def test_the_manual_has_every_public_name():
    manual = (TOP / "docs/python.md").read_text()
    promised = re.search(r"(?s)names on this page:(.*?)\.", manual)[1]
    assert sorted(re.findall(r"`(\w+)`", promised)) == sorted(vmtop.__all__)
    assert all(callable(getattr(vmtop, name)) for name in vmtop.__all__)
    assert not hasattr(vmtop, "Excerpt")


def test_the_pandas_example_prints_the_means_of_dump(golden_dump):
    done = python(TOP / "examples/data_frame.py", GOLDEN)
    assert (done.returncode, done.stderr) == (0, "")
    printed = {words[-4]: words[-3] for words in map(str.split, done.stdout.splitlines()[2:])}
    rows = [vm for frame in golden_dump for vm in frame["vms"]]
    assert printed.keys() == {vm["key"] for vm in rows}
    for key, mean in printed.items():
        values = [vm["cpu_pct"] for vm in rows if vm["key"] == key and vm["cpu_pct"] is not None]
        assert float(mean) == pytest.approx(sum(values) / len(values), abs=0.006)

"""Times the commands that read a recording, and seeks in the dashboard, beside the baseline."""

import itertools
import random
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from benchmarks import baseline, samples
from benchmarks.meter import running
from benchmarks.results import Line
from tests.support.core import VMTOP, Lab

SAMPLES, NAMES, SEEKS = 1200, 400, 60
COMMANDS = {
    "`check --from`": "check --from FILE",
    "`report`": "report FILE --force -o OUT.html",
    "`diff`": "diff FILE",
    "`dump vms --from`": "dump vms --format csv --from FILE",
    "`dump --from`, every table": "dump --format json --from FILE",
}
_ANONYMIZE = "cut FILE --anonymize --force -o OUT.vmtop"


def _seconds(vmtop: Sequence[str], command: str, path: Path) -> float:
    words = command.replace("FILE", str(path)).replace("OUT", f"{path}-out").split()
    began_s = time.monotonic()
    status = subprocess.run([*vmtop, *words], stdout=subprocess.DEVNULL, check=False).returncode
    assert status == 0 or (words[0] == "check" and status in (1, 2, 3)), f"{command} failed"
    return time.monotonic() - began_s


def _long_recording(files: Lab, count: int) -> Path:
    trees = samples.continued(samples.of_busy_host(files)[baseline.COMMIT])
    return samples.write(files.path(".vmtop"), itertools.islice(trees, count))


def reading(files: Lab) -> Iterator[Line]:
    long, short = _long_recording(files, SAMPLES), _long_recording(files, SAMPLES // 10)
    for name, command in COMMANDS.items():
        ours_s, theirs_s = (_seconds(each, command, long) for each in (VMTOP, baseline.vmtop()))
        measure = f"{name}, {SAMPLES:,} samples, s"
        yield Line(measure, ours_s, baseline.COMMIT, theirs_s, 1 / 3)
        yield Line(measure, ours_s, f"with {SAMPLES // 10}", _seconds(VMTOP, command, short), 10)


def anonymizing(files: Lab) -> Iterator[Line]:
    trees = samples.of_busy_host(files)[baseline.COMMIT]
    few, many = (
        samples.write(files.path(".vmtop"), itertools.islice(samples.with_churn(trees), count))
        for count in (NAMES, 10 * NAMES)
    )
    ours_s, theirs_s = (_seconds(each, _ANONYMIZE, few) for each in (VMTOP, baseline.vmtop()))
    yield Line(f"`cut --anonymize`, {NAMES} names, s", ours_s, baseline.COMMIT, theirs_s, 0.2)
    many_s = _seconds(VMTOP, _ANONYMIZE, many)
    yield Line(f"`cut --anonymize`, {10 * NAMES:,} names, s", many_s, f"with {NAMES}", ours_s, 10)


def _seek_times_ms(vmtop: Sequence[str], path: Path, first_s: int, home: Path) -> list[float]:
    """From the Enter that ends a typed time, until the title shows that time."""
    rng, times_ms = random.Random(1), []
    with running((*vmtop, "replay", path), home) as run:
        run.wait_for("guest-")
        run.drain(3)
        run.press(" ")
        for _ in range(SEEKS):
            target = datetime.fromtimestamp(first_s + rng.randrange(200, 3500), UTC)
            run.press("b")
            run.drain(0.3)
            run.press(f"{target:%Y-%m-%dT%H:%M:%S}Z")
            run.drain(0.3)
            times_ms += run.time_keys([("\r", rf"\A.*{target:%M:%S}")], quiet_s=0.15)
    return sorted(times_ms)


def seeking(files: Lab) -> Iterator[Line]:
    path = _long_recording(files, 3600)
    first_s = samples.of_busy_host(files)[baseline.COMMIT][0]["wall_ns"] // 10**9
    ours, theirs = (
        _seek_times_ms(each, path, first_s, files.directory) for each in (VMTOP, baseline.vmtop())
    )
    medians = statistics.median(ours), statistics.median(theirs)
    yield Line("Seek in an hour, p50 ms", medians[0], baseline.COMMIT, medians[1], 1)
    yield Line("Seek in an hour, the slowest, ms", ours[-1], baseline.COMMIT, theirs[-1], 1)

"""`vmtop probe disk`, compared with fio."""

import json

import pytest

from tests.support import devices
from tests.support.cgroups import Cgroup
from tests.support.core import VMTOP, run
from tests.support.needs import need


@pytest.mark.slow
def test_the_disk_probe_agrees_with_fio_and_leaves_nothing(lab):
    need("fio")
    cgroup, point = Cgroup(lab, "blkio"), devices.filesystem(lab)
    cgroup.limit_writes(point, 50)  # So that the device sets the pace, and not the machine's mood.
    options = ("--method", "o_dsync", "-n", "150", "--seconds", "600", "--format", "json")
    (ours,) = json.loads(run(*cgroup.prefix, *VMTOP, "probe", "disk", point, *options))["methods"]
    assert [path.name for path in point.iterdir()] == ["lost+found"]
    job = ("--name=a", f"--directory={point}", "--rw=write", "--bs=8k", "--size=1200k")
    options = ("--overwrite=1", "--sync=dsync", "--output-format=json")
    theirs = json.loads(run(*cgroup.prefix, "fio", *job, *options))["jobs"][0]
    assert ours["mean_us"] == pytest.approx(theirs["write"]["lat_ns"]["mean"] / 1000, rel=0.25)

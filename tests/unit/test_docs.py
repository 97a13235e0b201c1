"""The manual agrees with the code."""

import re
import typing

import pytest

from scripts.reference import DOCS, PAGES
from tests.support.doc_references import ROOT, missing_references
from vmtop.collectors.monitors.libvirt import api
from vmtop.collectors.monitors.qmp.client import Query

GUIDES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]
# Names that belong to other software, names and values of examples, and one build product.
EXCEPTIONS = {
    "CONTRIBUTING.md": "vmtop.sample.host.OOM vmtop.sample.host.OomKills",
    "architecture.md": "DataTable",
    "check.md": "hidepid",
    "dashboard.md": "biolatency kvm_stat GAVG KAVG DAVG",
    "findings.md": "--crowd --family ionice lvextend renice md0_raid5 txg_sync z_wr_iss statfs",
    "fleet.md": "ControlPersist ProxyCommand",
    "latency.md": "kvm_write_tsc_offset",
    "memory.md": "kvm_try_async_get_page",
    "metrics.md": "clsact fdb/show netdev_max_backlog nfsiostat raid1 raidz2",
    "network-stores.md": "ctrl_loss_tmo dev_loss_tmo fc_host mds_sessions mdsc nfsiostat nuse "
    "sshfs statfs",
    "network.md": "bond/show bridge/dump-flows clsact fdb/show genev_sys_6081 gre memory/show "
    "ofproto/list wireguard",
    "pools.md": "ZFS_IOC_POOL_STATS lvs mdadm mpatha zfs_txg_history zpool",
    "prometheus.md": "vm_disk",
    "python.md": "NOPASSWD vmtop.something",
    "queries.md": "NOWAIT lseek rbd_read rbd_snap_list rbd_stat",
    "recording.md": "aabb.ccdd.eeff enxaabbccddeeff tap3",
    "safety.md": "unix_diag",
    "sources.md": "sock_diag",
    "stores.md": "backup.example.org own_ sock_diag statfs tank tcp_diag",
    "testing.md": "--save-fixtures",
    "tracing.md": "EPT_MISCONFIG EPT_VIOLATION EXTERNAL_INTERRUPT HVC64 PAUSE_INSTRUCTION "
    "VMCALL npf nvme0c0n1",
    "usage.md": "noexec dist/vmtop",
    "vms.md": "--id",
}


@pytest.mark.parametrize("name", PAGES)
def test_generated_pages_are_current(name):
    assert (DOCS / name).read_text() == PAGES[name](), "run `make docs`"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_everything_that_a_page_names_exists(page):
    assert missing_references(page) - set(EXCEPTIONS.get(page.name, "").split()) == set()


@pytest.mark.parametrize(
    ("text", "right", "wrong", "reported"),
    [
        ("[a]({})", "page.md", "gone.md", "gone.md"),
        ("# The `top`, again\n[a](#{})", "the-top-again", "the-end", "#the-end"),
        ("`tests/{}/`", "unit", "units", "tests/units/"),
        ("`{}.py`", "test_docs", "test_dogs", "test_dogs.py"),
        ("```sh\ncp contrib/{} /etc\n```", "vmtop-serve.service", "x.yml", "contrib/x.yml"),
        ("`{}`", "missing_references", "_no_such_function", "_no_such_function"),
        ("`Table.{}()`", "matches", "no_such_method", "Table.no_such_method"),
        ("`vmtop.fields.{}`", "units", "unit", "vmtop.fields.unit"),
        ("```python\nfrom vmtop import {}\n```", "watch", "look", "vmtop.look"),
        ("`python -m benchmarks.{}`", "soak", "soap", "benchmarks.soap"),
        ("`python -m benchmarks.soak --{}`", "steady", "calm", "benchmarks.soak --calm"),
        ("`make check {}`", "test", "tests", "make tests"),
        ("`vmtop {} FILE`", "replay", "play", "vmtop play"),
        ("`vmtop probe {} DIR`", "disk", "tape", "vmtop probe tape"),
        ("`vmtop dump {}`", "disks", "drives", "vmtop dump drives"),
        ("Run:\n\n    vmtop {} FILE --anonymize\n", "cut", "replay", "vmtop replay --anonymize"),
        ("`--{}`", "no-bpf", "no-ebpf", "--no-ebpf"),
    ],
)
def test_a_planted_mistake_is_reported(tmp_path, text, right, wrong, reported):
    page = tmp_path / "page.md"
    page.write_text(text.format(right))
    assert missing_references(page) == set()
    page.write_text(text.format(wrong))
    assert missing_references(page) == {reported}


def test_the_manual_says_what_every_query_touches():
    calls = [name for name in api.SIGNATURES if re.fullmatch(r"virDomain(?!.*Free).*", name)]
    page = (DOCS / "queries.md").read_text()
    assert [name for name in (*typing.get_args(Query), *calls) if f"`{name}`" not in page] == []

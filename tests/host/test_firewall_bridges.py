"""Faults that began before vmtop started, behind Proxmox's firewall bridges. They need no nested
host, only namespaces."""

import shutil

import pytest

from benchmarks.blind.failures.clients import Client, Network
from tests.support import saved_hosts
from tests.support.core import VMTOP
from tests.support.watch import Watch

KINDS = {"left-bridge": "net-cut-off", "shared-address": "net-duplicate-ip"}
NO_TRACING = "--no-bpf", "--trace-budget", 0


@pytest.mark.parametrize("fault", KINDS)
def test_a_fault_is_found(lab, request, fault):
    host = (network := Network(lab, kinds=("pid", "mount"))).host
    web = Client(network, "web", 101, 25, None)
    other = Client(network, "flooder", 102, 25, None, other_address=web.address)
    for client in (web, other):
        client.plug(has_firewall=True).guest.wait_until_running()
    if fault == "left-bridge":
        host.ip(f"link set {web.port} nomaster")
    other.set_load(uses_other_address=fault == "shared-address")
    with Watch(lab, *NO_TRACING, prefix=host.prefix) as watch:
        watch.until(lambda frame: frame.row("findings", kind=KINDS[fault]))
    host.run(*VMTOP, "record", file := lab.path(".vmtop"), "-n", 8, *NO_TRACING)
    assert "web" in saved_hosts.frames(file)[-1].row("findings", kind=KINDS[fault])["all_victims"]
    if request.config.getoption("--save-fixtures"):
        shutil.copyfile(file, saved_hosts.FIXTURES / f"net-{fault}.vmtop")

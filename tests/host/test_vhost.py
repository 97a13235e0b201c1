"""A Linux guest on vhost-net behind libvirt's rate limits, against schedstat and tc."""

import json

from tests.support.hypervisor import domains
from tests.support.saved_hosts import amount_of

GUEST, MAC, TAP = "10.0.20.5", "52:54:00:00:01:00", "tap100i0"
TOTALS = f"""
tc -s qdisc show dev {TAP} | grep -A1 -E 'root|ingress' | grep -oP 'dropped \\K\\d+' | paste -sd+
for task in /proc/$(</run/libvirt/qemu/web.pid)/task/*; do
    [[ $(<$task/comm) != vhost-* ]] || cut -d' ' -f2 $task/schedstat
done
"""


def totals(host):
    return [sum(map(int, line.split("+"))) for line in host.sh(TOTALS).splitlines()]


def test_the_wait_of_a_vhost_thread_and_the_drops_of_a_rate_limit(hypervisor):
    host = hypervisor
    host.sh("ip link add br0 up type bridge; ip address add 10.0.20.1/24 dev br0")
    nic = f"<target dev='{TAP}'/><mac address='{MAC}'/>"
    domains.linux_domain(host, "web", "br0", GUEST, "10.0.20.1", 0.1, nic)
    host.sh(f"virsh -q domiftune web {TAP} --outbound 1,1,2")
    before = totals(host)
    recording = host.record("vhost", samples=30)
    drops, wait_ns = (now - was for was, now in zip(before, totals(host), strict=True))
    host.save("vhost.json", json.dumps({"drops": drops, "wait_ns": wait_ns}) + "\n")
    # The tools' totals also cover the time in which the agent started.
    assert 0 < amount_of(recording, "vm_nics", "limit_drops_per_s") <= drops
    assert 0 < amount_of(recording, "paths", "vhost_wait_pct") * 1e7 <= wait_ns

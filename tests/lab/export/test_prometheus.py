"""A real Prometheus scrapes vmtop during a real incident, in a network namespace."""

import json
import signal
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.support import devices, guests, overlay
from tests.support.core import VMTOP, run, wait_for
from tests.support.needs import HAS_KVM, need

CONTRIB = Path(__file__).parents[3] / "contrib"
_CONFIG = """
global: {{scrape_interval: 1s, evaluation_interval: 1s}}
rule_files: [{}]
scrape_configs: [{{job_name: vmtop, static_configs: [{{targets: ["127.0.0.1:9879"]}}]}}]
"""


def get(host, url):
    done = subprocess.run(
        [*host.prefix, "busybox", "wget", "-Yoff", "-qO-", url], capture_output=True
    )
    return done.stdout.decode()


def query(host, expression):
    reply = get(host, f"http://127.0.0.1:9090/api/v1/query?{urlencode({'query': expression})}")
    return json.loads(reply)["data"]["result"] if reply else []


def test_it_is_scraped_every_panel_has_data_and_an_incident_fires_an_alert(lab):
    need("prometheus", "promtool", "busybox")
    host = overlay.start_overlay(lab).near
    host.ip("link set lo up")
    (config := lab.path(".yml")).write_text(_CONFIG.format(CONTRIB / "prometheus-rules.yml"))
    run("promtool", "check", "config", config)
    flags = (f"--config.file={config}", f"--storage.tsdb.path={lab.path('-tsdb')}")
    lab.spawn(
        *host.prefix,
        "prometheus",
        *flags,
        "--web.listen-address=127.0.0.1:9090",
        "--log.level=error",
    )
    store, odd = devices.limited_device(lab), 'a"b\\c\nd'
    image = guests.boot_disk(lab, "read", hz=40, onto=store.path)
    guests.disk_guest(
        lab, "mail", image, *host.plug("tap0", "52:54:00:00:00:01"), prefix=host.prefix
    )
    for _ in range(2):
        guests.rom_guest(lab, odd)
    server = lab.spawn(*host.prefix, *VMTOP, "serve", "--no-bpf", stderr=subprocess.PIPE)
    assert server.stderr.readline() == b"vmtop: serving http://127.0.0.1:9879/metrics\n"

    def reads_agree():
        rates = query(host, 'rate(vmtop_vm_disk_requests_total{vm="mail",op="read"}[4s])')
        return rates and float(rates[0]["value"][1]) == pytest.approx(40, rel=0.2)

    wait_for(reads_agree, "the true rate")
    metrics = get(host, "http://127.0.0.1:9879/metrics")
    run("promtool", "check", "metrics", input=metrics)
    assert len(query(host, 'vmtop_vm_vcpus{vm=~"a.b.*"}')) == 2
    assert get(host, "http://10.0.0.1:9879/metrics") == ""

    store.daemon.send_signal(signal.SIGSTOP)
    lab.callback(store.daemon.send_signal, signal.SIGCONT)
    firing = 'ALERTS{alertstate="firing",kind="disk-stalled",victim="mail"}'
    wait_for(lambda: query(host, firing), "the alert")
    for panel in json.loads((CONTRIB / "grafana-dashboard.json").read_text())["panels"]:
        if panel["title"] == "KVM exits" and not HAS_KVM:
            continue
        expression = panel["targets"][0]["expr"].replace("$__rate_interval", "2m")
        expression = expression.replace("$instance", ".*").replace("$vm", ".*")
        wait_for(lambda e=expression: query(host, e), panel["title"])
    taken = subprocess.run([*host.prefix, *VMTOP, "serve"], capture_output=True, text=True)
    assert taken.stderr == "vmtop: cannot listen on 127.0.0.1:9879: Address already in use\n"
    store.daemon.send_signal(signal.SIGCONT)
    server.terminate()
    assert server.wait(60) == 0

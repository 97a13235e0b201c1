"""libvirt domains with memory devices, flash and network disks, against virsh and QEMU."""

import json

import pytest

from tests.support.hypervisor import domains, servers
from tests.support.hypervisor.qemu_state import without_zeros

IQN = "iqn.2026-01.example:payroll"
TOKEN = "signature4711"
FILES = {
    "vda": "rbd:tenants/ledger",
    "vdb": "nbd://127.0.0.1/journal",
    "vdc": f"iscsi://127.0.0.1/{IQN}/1",
    "vdd": "http://127.0.0.1:8000/installer",
    "vde": "/srv/pool/volume",
    "vdf": "/srv/cached",
    "vdg": "vhost-user:/run/served.sock",
}


def source(protocol, name, port, more=""):
    host = f"<host name='127.0.0.1' port='{port}'/>"
    return f"<source protocol='{protocol}' name='{name}' {more}>{host}</source>"


def memory(model, mib, target="", source=""):
    size = f"<size unit='MiB'>{mib}</size><node>0</node>"
    return f"<memory model='{model}'>{source}<target>{size}{target}</target></memory>"


def monitor(host, command):
    return json.loads(host.sh(f"virsh qemu-monitor-command books {command}"))["return"]


@pytest.fixture(scope="module")
def host(hypervisor):
    hypervisor.sh("""
        cd /srv; mkdir pool; truncate -s 16M lun pool/volume cached served
        truncate -s 128M nvdimm; chmod a+rw nvdimm
        systemd-run -q python3 -Sc '
import http.server as h
class Ranges(h.SimpleHTTPRequestHandler):
    def do_HEAD(self, length=1 << 24):
        self.send_response(200 if self.command == "HEAD" else 206)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Length", length)
        self.end_headers()
h.HTTPServer(("127.0.0.1", 8000), Ranges).serve_forever()'
        systemd-run -q -p UMask=0 qemu-storage-daemon \\
            --blockdev file,node-name=d,filename=/srv/served \\
            --export vhost-user-blk,id=e,node-name=d,addr.type=unix,addr.path=/run/served.sock
        virsh -q pool-create-as images dir --target /srv/pool
    """)
    servers.ceph(hypervisor, "tenants")
    hypervisor.sh("rbd create -s 16M tenants/ledger")
    servers.nbd_server(hypervisor, 10809, "memory", "16M")
    servers.iscsi_target(hypervisor, IQN, "/srv/lun")
    mapping = "<iothreads><iothread id='1'/><iothread id='2'/></iothreads>"
    devices = [
        domains.disk(source("rbd", "tenants/ledger", 3300), "vda"),
        domains.disk(source("nbd", "journal", 10809), "vdb"),
        domains.disk(source("iscsi", f"{IQN}/1", 3260), "vdc"),
        domains.disk(
            source("http", "installer", 8000, f"query='{TOKEN}'"), "vdd", more="<readonly/>"
        ),
        "<disk type='volume'><driver name='qemu' type='raw' queues='2'>"
        f"{mapping}</driver><source pool='images' volume='volume'/><target dev='vde'/></disk>",
        domains.disk(
            "/srv/cached",
            "vdf",
            "type='raw' cache='unsafe' copy_on_read='on'",
            "<throttlefilters><throttlefilter group='tenant'/></throttlefilters>",
        ),
        "<disk type='vhostuser'><driver name='qemu' type='raw'/>"
        "<source type='unix' path='/run/served.sock'/><target dev='vdg'/></disk>",
        memory("dimm", 256),
        memory("nvdimm", 128, source="<source><path>/srv/nvdimm</path></source>"),
        memory(
            "virtio-mem", 512, "<block unit='MiB'>2</block><requested unit='MiB'>64</requested>"
        ),
    ]
    hypervisor.write(
        "/tmp/books.xml",
        f"""<domain type='kvm'>
          <name>books</name><maxMemory slots='4' unit='GiB'>4</maxMemory><iothreads>2</iothreads>
          <memoryBacking><source type='memfd'/><access mode='shared'/></memoryBacking>
          <cpu><numa><cell id='0' cpus='0' memory='128' unit='MiB'/></numa></cpu>
          <os>
            <type machine='q35'>hvm</type>
            <loader readonly='yes' type='pflash'>/usr/share/OVMF/OVMF_CODE_4M.fd</loader>
            <nvram template='/usr/share/OVMF/OVMF_VARS_4M.fd'/>
          </os>
          <features><acpi/></features>
          <throttlegroups><throttlegroup>
            <group_name>tenant</group_name><total_iops_sec>250</total_iops_sec>
          </throttlegroup></throttlegroups>
          <devices><memballoon model='virtio'/>{"".join(devices)}</devices>
        </domain>""",
    )
    hypervisor.sh("virsh -q create --paused /tmp/books.xml")
    return hypervisor


@pytest.fixture(scope="module")
def frame(host):
    command_line = host.sh("cat /proc/$(cat /run/libvirt/qemu/books.pid)/cmdline")
    saved = {"argv": command_line.rstrip("\0").split("\0"), "xml": host.sh("virsh dumpxml books")}
    with host.watch() as watch:
        frame = watch.until(lambda frame: frame.row("vm_storage", name="vda", io_status="ok"))
    saved["query-block"] = without_zeros(monitor(host, "query-block"))
    host.save("domain-setup.json", json.dumps(saved, separators=(",", ":")) + "\n")
    return frame


def test_disks_are_those_that_virsh_lists(host, frame):
    listed = dict(line.split() for line in host.sh("virsh -q domblklist books").splitlines())
    files = {row["name"]: row["file"] for row in frame["vm_storage"]}
    assert files == FILES
    assert TOKEN not in json.dumps(frame)
    assert listed.keys() == files.keys()
    assert all(files[name].endswith(each) for name, each in listed.items() if each != "-")
    assert frame.row("vm_storage", name="vde", iothread="iothread1, iothread2")
    assert frame.row("vm_storage", name="vdf", cache_mode="unsafe")
    assert frame.row("io_limits", disk="vdf", kind="iops", limit=250)
    assert frame.vm("books")["monitor_status"] == "ok"
    assert frame.row("vm_disks", name="vda")


def test_memory_is_what_qemu_counts_as_ram(host, frame):
    """The balloon counts DIMMs and no NVDIMM. A paused guest has plugged no virtio-mem."""
    devices = {each["type"]: each["data"] for each in monitor(host, "query-memory-devices")}
    ram = monitor(host, "query-balloon")["actual"] + devices["virtio-mem"]["size"]
    assert frame.vm("books")["memory_bytes"] == ram == 384 << 20

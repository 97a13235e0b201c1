"""QEMU with disks as Proxmox 9 gives them: nested nodes, each disk under a throttle filter."""

import json
import os

import pytest

from tests.support.hypervisor import servers
from tests.support.hypervisor.qemu_state import Qemu, open_flags, without_zeros
from vmtop.sample.vms import CACHE_FLAGS

RELAXED_LIMITS = True
LIMITS = {"iops-total": 300, "bps-write": 1 << 20}


def group(disk, limits):
    return {"qom-type": "throttle-group", "id": f"throttle-drive-{disk}", "limits": limits}


def image(disk, storage, mode="none", format_="raw", **more):
    _, direct, no_flush = CACHE_FLAGS[mode]
    cache = {"cache": {"direct": direct, "no-flush": no_flush}}
    below = storage | cache | {"node-name": f"e-{disk}"}
    return {"driver": format_, "node-name": f"f-{disk}", "file": below, **cache, **more}


def throttled(disk, node):
    names = {"node-name": f"drive-{disk}", "throttle-group": f"throttle-drive-{disk}"}
    return {"driver": "throttle", "file": node, **names}


def file(name, aio="threads"):
    return {"driver": "file", "filename": f"/srv/{name}", "aio": aio}


def device(disk, mode="none"):
    cache = "on" if CACHE_FLAGS[mode][0] else "off"
    names = {"id": disk, "drive": f"drive-{disk}"}
    return {"driver": "scsi-hd", "bus": "hba.0", "write-cache": cache, **names}


def arguments(disk, storage, mode="none", limits=None, **more):
    node = throttled(disk, image(disk, storage, mode, **more))
    return "-object", group(disk, limits or {}), "-blockdev", node, "-device", device(disk, mode)


@pytest.fixture(scope="module")
def qemu(hypervisor):
    servers.nbd_server(hypervisor, 10809, "memory", "16M")
    hypervisor.sh(f"""
        cd /srv; truncate -s 16M {" ".join(CACHE_FLAGS)} base later moved
        qemu-img create -q -f qcow2 -F raw -b /srv/base overlay
        cp /usr/share/OVMF/OVMF_VARS_4M.fd vars
    """)
    code = {"driver": "file", "filename": "/usr/share/OVMF/OVMF_CODE_4M.fd"}
    nbd = {"driver": "nbd", "export": "vol"}
    nbd["server"] = {"type": "inet", "host": "127.0.0.1", "port": "10809"}
    return Qemu(
        hypervisor,
        "shop",
        *("-S", "-m", "size=128,slots=4,maxmem=4G", "-object", "iothread,id=io"),
        *("-object", "memory-backend-ram,id=mem0,size=256M", "-device", "pc-dimm,memdev=mem0"),
        *("-blockdev", code | {"node-name": "pflash0", "read-only": True}),
        *("-object", group("efidisk0", {})),
        *("-blockdev", throttled("efidisk0", image("efidisk0", file("vars"), "writeback"))),
        *("-machine", "q35,pflash0=pflash0,pflash1=drive-efidisk0"),
        *("-device", "virtio-scsi-pci,id=hba,iothread=io"),
        *(word for mode in CACHE_FLAGS for word in arguments(mode, file(mode), mode)),
        *arguments("overlay", file("overlay", "io_uring"), limits=LIMITS, format_="qcow2"),
        *arguments("remote", nbd, "unsafe"),
    )


def save(host, qemu, name):
    disks = [each["qdev"] for each in qemu.qmp("query-blockstats")]
    queries = ["query-status", "query-blockstats", "query-block", "query-cpus-fast"]
    commands = [(query, {}) for query in (*queries, "query-iothreads")]
    commands += [("query-named-block-nodes", {"flat": True})]
    commands += [
        ("qom-get", {"path": f"/objects/throttle-drive-{disk}", "property": "limits"})
        for disk in disks
        if "/" not in disk
    ]
    replies = without_zeros(qemu.replies(*commands))
    saved = {"argv": qemu.argv, "files": open_flags(host, qemu.pid)}
    saved["replies"] = [[*command, reply] for command, reply in zip(commands, replies, strict=True)]
    host.save(f"{name}.json", json.dumps(saved, separators=(",", ":")) + "\n")


def limits(frame):
    return {(row["disk"], row["kind"]): row["limit"] for row in frame["io_limits"]}


@pytest.mark.parametrize("options", [(), ("--blocking-queries",)])
def test_settings_are_those_of_the_nodes_below_the_filter(hypervisor, qemu, options):
    with hypervisor.watch(*options) as watch:
        frame = watch.until(
            lambda f: f.row("vm_storage", io_status="ok") and f.row("findings", kind="unsafe-cache")
        )
    rows = {row["name"]: row for row in frame["vm_storage"]}
    assert rows.keys() == {*CACHE_FLAGS, "overlay", "remote"}
    nodes = {node["node-name"]: node for node in qemu.qmp("query-named-block-nodes")}
    blocks = {block["qdev"]: block["inserted"] for block in qemu.qmp("query-block")}
    flags = open_flags(hypervisor, qemu.pid)
    for name, row in rows.items():
        cache = nodes[f"e-{name}"]["cache"]
        truth = (blocks[name]["cache"]["writeback"], cache["direct"], cache["no-flush"])
        assert CACHE_FLAGS[row["cache_mode"]] == truth
        assert row["effective_cache_mode"] == (row["cache_mode"] if options else None)
        assert (row["format"], row["iothread"]) == (nodes[f"f-{name}"]["drv"], "io")
        if name != "remote":
            assert bool(flags[row["file"]] & os.O_DIRECT) == cache["direct"]
    assert (rows["remote"]["file"], rows["overlay"]["aio"]) == ("nbd://127.0.0.1/vol", "io_uring")
    assert rows["none"]["backing_depth"] == 0
    assert rows["overlay"]["backing"] == ("/srv/base" if options else None)
    assert limits(frame) == {("overlay", "iops"): 300, ("overlay", "write_bps"): 1 << 20}
    assert frame.vm("shop")["memory_bytes"] == sum(qemu.qmp("query-memory-size-summary").values())


def test_changes_at_run_time_are_followed(hypervisor, qemu):
    with hypervisor.watch(interval_s=4) as watch:
        watch.until(lambda frame: frame.row("vm_storage", io_status="ok"))
        target = image("moved", file("moved"))
        mirror = {"job-id": "move", "device": "drive-none", "target": "f-moved", "sync": "full"}
        replies = qemu.replies(
            ("blockdev-add", target), ("blockdev-mirror", mirror | {"replaces": "f-none"})
        )
        assert all("return" in reply for reply in replies), replies
        watch.until(lambda _: qemu.qmp("query-block-jobs")[0]["ready"])
        qemu.qmp("job-complete", id="move")
        watch.until(lambda frame: frame.row("vm_storage", name="none", file="/srv/moved"))
        changed = {"path": "throttle-drive-overlay", "property": "limits"}
        replies = qemu.replies(
            ("qom-set", changed | {"value": {"iops-total": 5000, "bps-write": 0}}),
            ("object-add", group("later", {"iops-read": 70})),
            ("blockdev-add", throttled("later", image("later", file("later"), "unsafe"))),
            ("device_add", device("later")),
        )
        assert all("return" in reply for reply in replies), replies
        expected = {("overlay", "iops"): 5000, ("later", "read_iops"): 70}
        watch.until(lambda frame: limits(frame) == expected)
    save(hypervisor, qemu, "nested-nodes")
    with hypervisor.watch("--blocking-queries", interval_s=4) as watch:
        frame = watch.until(lambda frame: limits(frame) == expected)
    assert frame.row("vm_storage", name="later", file="/srv/later", effective_cache_mode="unsafe")
    assert frame.row("vm_storage", name="none", file="/srv/moved", effective_cache_mode="none")

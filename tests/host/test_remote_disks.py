"""Guests on the kernel's iSCSI, NVMe-oF and NBD devices, with lost paths and a stopped target."""

import json
import re

import pytest

from tests.support.hypervisor import domains, servers
from tests.support.remote_stores import limit_guests, starts_and_exits, store_of

IQN, NQN = "iqn.2026-01.example:san", "nqn.2026-01.example:fast"
LUN, NAMESPACE = f"{IQN} lun 1", f"{NQN} ns 7"
NVMET = "/sys/kernel/config/nvmet"
FILES = (
    *(f"/sys/class/iscsi_session/*/{name}" for name in ("targetname", "state")),
    "/sys/class/iscsi_session/*/device/target*/*/block/*/size",
    "/sys/class/iscsi_connection/*/persistent_*",
    *(f"/sys/block/sd?/device/{name}" for name in ("state", "ioerr_cnt", "iotmo_cnt")),
    *(f"/sys/class/nvme/*/{name}" for name in ("transport", "subsysnqn", "state", "uevent")),
    *(f"/sys/class/nvme/*/nvme*/{name}" for name in ("nsid", "ana_state")),
    *(f"/sys/block/{name}" for name in ("nvme*/size", "nbd0/size", "nbd0/pid", "nbd1/size")),
    "/proc/diskstats",
)


def nvme_target(host):
    host.sh(f"""
        modprobe -a nvmet-tcp nvme-tcp; truncate -s 64M /srv/ns; cd {NVMET}
        mkdir -p subsystems/{NQN}/namespaces/7; echo 1 >subsystems/{NQN}/attr_allow_any_host
        losetup -f --show /srv/ns >subsystems/{NQN}/namespaces/7/device_path
        echo 1 >subsystems/{NQN}/namespaces/7/enable
        for n in 1 2; do
            mkdir ports/$n; cd ports/$n
            echo tcp >addr_trtype; echo ipv4 >addr_adrfam
            echo 127.0.0.$n >addr_traddr; echo 4420 >addr_trsvcid
            ln -s {NVMET}/subsystems/{NQN} subsystems/; cd ../..
            nvme connect -t tcp -a 127.0.0.$n -s 4420 -n {NQN} --reconnect-delay 2
        done
    """)
    host.until(f"ls $(dirname $(grep -l {NQN} /sys/block/nvme?n?/device/subsysnqn))", "a namespace")
    return "/dev/" + host.sh(f"grep -l {NQN} /sys/block/nvme?n?/device/subsysnqn").split("/")[3]


@pytest.fixture(scope="module")
def host(hypervisor):
    hypervisor.sh("truncate -s 64M /srv/lun1 /srv/lun2")
    servers.iscsi_target(hypervisor, IQN, "/srv/lun1", "/srv/lun2")
    hypervisor.sh(f"""
        for portal in 127.0.0.1 127.0.0.2; do iscsiadm -m node -T {IQN} -p $portal -o new; done
        iscsiadm -m node --login
    """)
    lun = f"/dev/disk/by-path/ip-127.0.0.1:3260-iscsi-{IQN}-lun-1"
    hypervisor.until(f"test -b {lun}", "the LUN")
    domains.disk_domain(hypervisor, "db", lun)
    domains.disk_domain(hypervisor, "fast", nvme_target(hypervisor))
    servers.nbd_server(hypervisor, 10809, "memory", "64M")
    hypervisor.sh("modprobe nbd; nbd-client 127.0.0.1 /dev/nbd0")
    domains.disk_domain(hypervisor, "web", "/dev/nbd0")
    limit_guests(hypervisor)
    return hypervisor


@pytest.fixture(scope="module")
def watch(host):
    with host.watch() as watch:
        watch.until(lambda f: all(store_of(f, vm)["own_ios_per_s"] for vm in ("db", "fast", "web")))
        yield watch


def iscsiadm_paths(host):
    paths = set()
    for session in host.sh("iscsiadm -m session -P 3").split("Current Portal")[1:]:
        portal = re.search(r"Persistent Portal: (\S+),", session)[1]
        state = re.search(r"iSCSI Session State: (\S+)", session)[1]
        disk = re.search(r"Lun: 1\n\s+Attached scsi disk (\w+)\s+State: (\S+)", session)
        paths.add((portal, disk[1], f"{state}, {disk[2]}"))
    return paths


def nvme_paths(host, device):
    (subsystem,) = json.loads(host.sh(f"nvme list-subsys -o json {device}"))[0]["Subsystems"]
    return {
        (path["Name"], ":".join(re.findall(r"\btr\w+=([^,]+)", path["Address"])), path["State"])
        for path in subsystem["Paths"]
    }


def paths(frame, store, *fields):
    return {tuple(map(row.get, fields)) for row in frame.rows("store_members", store=store)}


def test_a_lun_has_the_paths_of_iscsiadm(host, watch):
    frame = watch.fresh()
    assert (store_of(frame, "db")["name"], store_of(frame, "db")["health"]) == (LUN, "ok")
    assert paths(frame, LUN, "address", "device", "state") == iscsiadm_paths(host)
    assert frame.row("stores", name=f"{IQN} lun 2")["vms"] is None


def test_a_namespace_has_the_paths_of_nvme_list_subsys(host, watch):
    frame = watch.fresh()
    assert (store_of(frame, "fast")["name"], store_of(frame, "fast")["health"]) == (NAMESPACE, "ok")
    expected = nvme_paths(host, frame.row("store_users", vm="fast")["image"])
    assert len(expected) == 2
    assert paths(frame, NAMESPACE, "name", "address", "state") == {
        (name, address, f"{state}, optimized") for name, address, state in expected
    }


@pytest.mark.parametrize("vm", ["db", "fast", "web"])
def test_a_stores_own_requests_are_those_of_its_only_guest(watch, vm):
    def agrees(frame):
        store = store_of(frame, vm)
        return store["ios_per_s"] > 0 and abs(store["own_ios_per_s"] / store["ios_per_s"] - 1) < 0.2

    assert store_of(watch.until(agrees), vm)["health"] == "ok"


def test_a_portal_has_the_round_trip_of_ss(host, watch):
    host.sh("tc qdisc add dev lo root netem delay 25ms")

    def agrees(frame):
        rtt_ms = float(re.search(r" rtt:([\d.]+)", host.sh("ss -ti dst 127.0.0.1:3260"))[1])
        row = frame.row("store_members", store=LUN, address="127.0.0.1:3260")
        return rtt_ms > 45 and row["rtt_ms"] == pytest.approx(rtt_ms, rel=0.1)

    watch.until(lambda _: agrees(watch.fresh()))
    watch.until(lambda frame: store_of(frame, "fast")["rtt_ms"] > 45)
    host.sh("tc qdisc del dev lo root")


def test_a_lost_path_degrades_its_store(host, watch):
    host.sh(f"""
        rm {NVMET}/ports/2/subsystems/{NQN}
        nft 'add table ip lab; add chain ip lab out {{ type filter hook output priority 0; }}'
        nft add rule ip lab out ip daddr 127.0.0.2 tcp dport 3260 reject with tcp reset
    """)
    watch.until(
        lambda f: store_of(f, "db")["health"] == store_of(f, "fast")["health"] == "degraded"
    )
    watch.until(lambda f: paths(f, LUN, "address", "device", "state") == iscsiadm_paths(host))
    frame = watch.until(lambda f: "127.0.0.2:4420 is connecting" in store_of(f, "fast")["detail"])
    assert "127.0.0.2:3260 is FAILED" in store_of(frame, "db")["detail"]
    host.capture("remote-disks-lost-paths", *FILES)
    host.record("remote-disks-lost-paths", samples=5)

    host.sh(f"nft delete table ip lab; ln -s {NVMET}/subsystems/{NQN} {NVMET}/ports/2/subsystems/")
    watch.until(lambda f: store_of(f, "db")["health"] == store_of(f, "fast")["health"] == "ok")


def test_an_inaccessible_ana_group_is_a_lost_path(host, watch):
    host.sh(f"echo inaccessible >{NVMET}/ports/1/ana_groups/1/ana_state")
    frame = watch.until(lambda f: store_of(f, "fast")["health"] == "degraded")
    assert "127.0.0.1:4420 is live, inaccessible" in store_of(frame, "fast")["detail"]
    host.sh(f"echo optimized >{NVMET}/ports/1/ana_groups/1/ana_state")


def test_stopped_servers_are_stalled_and_do_not_hold_vmtop_up(host, watch):
    host.sh("systemctl kill -s STOP tgt nbd-10809")
    watch.until(lambda f: store_of(f, "db")["health"] == store_of(f, "web")["health"] == "stalled")
    watch.until(lambda f: all("FAILED" in state for (state,) in paths(f, LUN, "state")))
    assert {watch.next().source("remote_disks")["status"] for _ in range(5)} == {"ok"}
    assert starts_and_exits(host)[-1].row("stores", name=LUN)["health"] in ("stalled", "failed")

    host.sh("systemctl kill -s CONT tgt nbd-10809")
    watch.until(lambda frame: store_of(frame, "db")["health"] == "ok")

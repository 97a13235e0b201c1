"""The kernel's NFS, iSCSI, NVMe-oF, NBD, Ceph, SMB and FUSE clients, against their own tools.

Most tests copy the host's files and run the collectors on the copy, which an emulated host cannot
make stale. The tests share one host, and run in order.
"""

import json
import re

import pytest

from tests.support.hypervisor import domains, servers
from tests.support.remote_stores import assert_matches_mountstats, read_copy

V4, V3, POD = "127.0.0.1:/srv/vms", "[::1]:/srv/old", "127.0.0.2:/srv/old"
IQN, NQN = "iqn.2026-01.example:san", "nqn.2026-01.example:fast"
LUN, NAMESPACE = f"{IQN} lun 1", f"{NQN} ns 7"
NVMET = "/sys/kernel/config/nvmet"
DISK_FILES = (
    *(f"/sys/class/iscsi_session/*/{name}" for name in ("targetname", "state")),
    "/sys/class/iscsi_session/*/device/target*/*/block/*/size",
    "/sys/class/iscsi_connection/*/persistent_*",
    *(f"/sys/block/sd?/device/{name}" for name in ("state", "ioerr_cnt", "iotmo_cnt")),
    *(f"/sys/class/nvme/*/{name}" for name in ("transport", "subsysnqn", "state", "uevent")),
    *(f"/sys/class/nvme/*/nvme*/{name}" for name in ("nsid", "ana_state")),
    *(f"/sys/block/{name}" for name in ("nvme*/size", "nbd0/size", "nbd0/pid", "nbd1/size")),
    "/proc/diskstats",
)
SOURCES = ("nfs", "remote_fs", "remote_disks", "portals")
MOUNTS = ("/proc/1/mountinfo", "/proc/1/net/dev")
NFS_FILES = (
    *MOUNTS,
    "/proc/1/mountstats",
    "/sys/fs/nfs/0:*/nfs_client/switch/xprt_switch_info",
    "/sys/kernel/sunrpc/xprt-switches/*/xprt-*/dstaddr",
)
RBD_ATTRIBUTES = ("pool", "pool_ns", "name", "current_snap", "cluster_fsid", "config_info")
CEPHFS_FILES = ("bdi", "status", "client_options", "metrics/latency", "metrics/size", "osdc")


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
def nfs(hypervisor):
    """Returns the device below the export that the guest db writes to."""
    device = servers.nfs_export(hypervisor, "vms")
    servers.nfs_export(hypervisor, "old")
    hypervisor.sh(f"""
        exportfs -o rw,sync,no_root_squash,no_subtree_check '[::1]:/srv/old'
        mount --mkdir -t nfs -o vers=4.2,nconnect=2 {V4} '/mnt/my vms'
        mount --mkdir -t nfs -o vers=4.2,nconnect=2 {V4} /mnt/again
        mount --mkdir -t nfs -o vers=3,nolock '{V3}' /mnt/old
    """)
    domains.disk_domain(hypervisor, "db", "/mnt/my vms/db.img")
    domains.boot_sector(hypervisor, "/srv/old/pod.img", "write")
    hypervisor.sh(f"""
        systemd-run -q --scope --slice machine unshare --mount sh -ec '
            mount --mkdir -t nfs -o vers=3,nolock {POD} /mnt/pod
            qemu-system-x86_64 -name pod -accel kvm -m 32 -nodefaults -display none -daemonize \\
                -drive file=/mnt/pod/pod.img,if=virtio,format=raw,cache=none' >/dev/null 2>&1
        # The BIOS spins while a request waits, which would starve the host.
        systemctl set-property --runtime machine.slice CPUQuota=10%
    """)
    return device


@pytest.fixture(scope="module")
def disks(hypervisor):
    """Returns the device of the NVMe namespace."""
    hypervisor.sh("truncate -s 64M /srv/lun1 /srv/lun2")
    servers.iscsi_target(hypervisor, IQN, "/srv/lun1", "/srv/lun2")
    hypervisor.sh(f"""
        for portal in 127.0.0.1 127.0.0.2; do iscsiadm -m node -T {IQN} -p $portal -o new; done
        iscsiadm -m node --login
    """)
    servers.nbd_server(hypervisor, 10809, "memory", "64M")
    hypervisor.sh("modprobe nbd; nbd-client -nonetlink 127.0.0.1 /dev/nbd0 >/dev/null 2>&1")
    return nvme_target(hypervisor)


@pytest.fixture(scope="module")
def ceph(hypervisor):
    servers.ceph(hypervisor)
    hypervisor.sh("""
        exec >/dev/null
        rbd namespace create vms/tenant; rbd create -s 64 vms/a; rbd create -s 64 vms/tenant/b
        rbd map vms/a; rbd map vms/tenant/b
        printf '%s\\n' 'osd pool create meta 1' 'osd pool create data 1' 'fs new files meta data' |
            ceph
        ceph-mds -i a 2>&1; mkdir /mnt/ceph
    """)
    hypervisor.until("mount -i -t ceph 127.0.0.1:6789:/ /mnt/ceph -o name=admin", "CephFS")


@pytest.fixture(scope="module")
def filesystems(hypervisor):
    hypervisor.sh("""
        mkdir -p '/srv/my vms' /srv/{ssh,smb} /mnt/{bound,ssh,smb}
        systemd-run -q --unit bindfs bindfs -f '/srv/my vms' /mnt/bound
        printf '#!/bin/sh\\nexec /usr/lib/openssh/sftp-server' >/srv/sftp; chmod +x /srv/sftp
        systemd-run -q sshfs -f -o ssh_command=/srv/sftp localhost:/srv/ssh /mnt/ssh
        printf '%s\\n' '[global]' 'map to guest = bad user' '[vms]' 'path = /srv/smb' \\
            'guest ok = yes' 'read only = no' >/etc/ksmbd/ksmbd.conf
        chmod 777 /srv/smb; modprobe -a ksmbd cifs; systemctl start ksmbd
    """)
    options = "user=guest,password=,nobrl,ip=127.0.0.1"
    hypervisor.until(f"mount -t cifs -o {options} //localhost/vms /mnt/smb", "the SMB server")
    hypervisor.until("mountpoint /mnt/bound && mountpoint /mnt/ssh", "bindfs and sshfs")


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


def assert_paths_agree(host, namespace, stores):
    assert {(m.address, m.device, m.state) for m in stores[LUN].members} == iscsiadm_paths(host)
    found = {(m.name, m.address, m.state.partition(",")[0]) for m in stores[NAMESPACE].members}
    assert found == nvme_paths(host, namespace)
    assert len(found) == len(stores[LUN].members) == 2


def test_a_slow_nfs_server_has_the_figures_of_mountstats(hypervisor, nfs, tmp_path):
    nfs.delay(200)
    hypervisor.sh("""
        writes() { awk '$1 == "WRITE:" { print $2; exit }' /proc/1/mountstats; }
        wait_for_writes() { n=$(writes); until (($(writes) > n + $1)); do sleep 1; done; }
        wait_for_writes 1; cat /proc/1/mountstats >/tmp/before
        wait_for_writes 5; cat /proc/1/mountstats >/tmp/after
        mountstats iostat --file /tmp/after --since /tmp/before /mnt/again >/tmp/oracle
    """)
    files = hypervisor.capture("nfs-slow", *MOUNTS, "/tmp/before", "/tmp/after", "/tmp/oracle")
    nfs.delay(0)
    assert_matches_mountstats(files, tmp_path, V4)


def test_paths_are_those_of_iscsiadm_and_nvme_list_subsys(hypervisor, disks, tmp_path):
    stores = read_copy(tmp_path, hypervisor.capture("remote-disks", *DISK_FILES))
    assert_paths_agree(hypervisor, disks, stores)
    assert {name: store.health for name, store in stores.items()} == {
        LUN: "ok",
        f"{IQN} lun 2": "ok",
        NAMESPACE: "ok",
        "nbd0": None,
    }


def test_a_lost_path_degrades_its_store(hypervisor, disks, tmp_path):
    hypervisor.sh(f"""
        rm {NVMET}/ports/2/subsystems/{NQN}
        nft 'add table ip lab; add chain ip lab out {{ type filter hook output priority 0; }}'
        nft add rule ip lab out ip daddr 127.0.0.2 tcp dport 3260 reject with tcp reset
    """)
    lost = "grep blocked /sys/block/sd?/device/state && grep connecting /sys/class/nvme/*/state"
    hypervisor.until(lost, "both paths to fail")
    stores = read_copy(tmp_path, hypervisor.capture("remote-disks-lost-paths", *DISK_FILES))
    assert_paths_agree(hypervisor, disks, stores)
    assert stores[LUN].health == stores[NAMESPACE].health == "degraded"


def test_an_smb_share_counts_what_was_written(hypervisor, filesystems, tmp_path):
    patterns = (*MOUNTS, "/proc/fs/cifs/Stats")
    before = hypervisor.capture("smb", *patterns)
    hypervisor.sh("dd if=/dev/zero of=/mnt/smb/a bs=4k count=25 oflag=direct status=none")
    share = read_copy(tmp_path, before, hypervisor.capture("smb", *patterns))["//localhost/vms"]
    assert (share.health, share.ios_per_s, share.bytes_per_s) == ("ok", 25, 25 * 4096)


def test_ceph_has_the_images_of_showmapped_and_counts_what_was_written(hypervisor, ceph, tmp_path):
    patterns = (
        *MOUNTS,
        *(f"/sys/bus/rbd/devices/*/{name}" for name in RBD_ATTRIBUTES),
        *(f"/sys/kernel/debug/ceph/*/{name}" for name in CEPHFS_FILES),
    )
    before = hypervisor.capture("kernel-ceph", *patterns)
    hypervisor.sh("dd if=/dev/zero of=/mnt/ceph/a bs=4k count=25 oflag=direct status=none")
    stores = read_copy(tmp_path, before, hypervisor.capture("kernel-ceph", *patterns))
    mapped = json.loads(hypervisor.sh("rbd showmapped --format json"))
    assert {(f"/dev/{m.device}", m.name) for m in stores["vms"].members if m.device} == {
        (each["device"], f"{each['namespace']}/{each['name']}".lstrip("/")) for each in mapped
    }
    files = stores["127.0.0.1:/"]
    assert (files.health, files.ios_per_s, files.bytes_per_s) == ("ok", 25, 25 * 4096)
    assert files.await_ms > 0


def healths(frame):
    return {row["name"]: row["health"] for row in frame["stores"]}


@pytest.fixture(scope="module")
def guest(hypervisor, disks, filesystems, ceph):
    """A paused guest with an image on each kind of store. Returns the store of each image."""
    stores = {
        f"/dev/disk/by-path/ip-127.0.0.1:3260-iscsi-{IQN}-lun-1": LUN,
        disks: NAMESPACE,
        "/dev/nbd0": "nbd0",
        "/dev/rbd0": "vms",
        "/mnt/ceph/vm.img": "127.0.0.1:/",
        "/mnt/bound/vm.img": "/mnt/bound",
        "/mnt/ssh/vm.img": "localhost:/srv/ssh",
        "/mnt/smb/vm.img": "//localhost/vms",
    }
    drives = (
        f"-drive file={path},if=virtio,format=raw,cache=writethrough,file.locking=off"
        for path in stores
    )
    hypervisor.sh(f"""
        truncate -s 1M /mnt/{{ceph,bound,ssh,smb}}/vm.img
        qemu-system-x86_64 -name many -accel kvm -m 32 -nodefaults -display none -daemonize \\
            -S {" ".join(drives)} >/dev/null
    """)
    return stores


def test_vmtop_starts_and_exits_while_the_servers_are_stopped(hypervisor, nfs, guest):
    hypervisor.sh("""
        rpc.nfsd 0
        systemctl kill -s STOP tgt bindfs; kill -STOP $(cat /run/ceph/osd.0.pid)
        systemd-run -q dd if=/dev/zero of=/dev/rbd0 bs=4k count=1 oflag=direct
    """)
    with hypervisor.watch(interval_s=3) as watch:
        for name in (V4, POD, "/mnt/bound", "vms"):
            watch.until(lambda frame, name=name: healths(frame)[name] == "stalled")
        frame = watch.until(lambda f: {f.source(name)["status"] for name in SOURCES} == {"ok"})
    hypervisor.until("! pgrep -f '[-]m vmtop'", "the agent to exit")
    assert healths(frame)[LUN] in ("stalled", "failed")
    assert healths(frame)[V3] != "stalled"
    assert frame.row("stores", name=NAMESPACE)["rtt_ms"] > 0
    for vm, stores in (("many", set(guest.values())), ("db", {V4}), ("pod", {POD})):
        assert {row["store"] for row in frame.rows("store_users", vm=vm)} == stores
    assert frame.row("store_members", store=V4)["connections"] == 2
    assert POD not in hypervisor.sh("cat /proc/mounts")
    hypervisor.capture("nfs-stopped", *NFS_FILES)

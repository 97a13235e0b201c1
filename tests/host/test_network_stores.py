"""The kernel's NFS, iSCSI, NVMe-oF, NBD, Ceph and SMB clients, against their own tools.

The tests copy the host's files and run the collectors on the copy, which an emulated host cannot
make stale. The tests share one host, and run in order.
"""

import json
import re

import pytest

from tests.support.hypervisor import domains, servers
from tests.support.remote_stores import assert_matches_mountstats, read_copy

V4, V3 = "127.0.0.1:/srv/vms", "[::1]:/srv/old"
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
    # The BIOS spins while a request waits, which would starve the host.
    hypervisor.sh("systemctl set-property --runtime machine.slice CPUQuota=10%")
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
def smb(hypervisor):
    hypervisor.sh("""
        mkdir /srv/smb /mnt/smb
        printf '%s\\n' '[global]' 'map to guest = bad user' '[vms]' 'path = /srv/smb' \\
            'guest ok = yes' 'read only = no' >/etc/ksmbd/ksmbd.conf
        chmod 777 /srv/smb; modprobe -a ksmbd cifs; systemctl start ksmbd
    """)
    options = "user=guest,password=,nobrl,ip=127.0.0.1"
    hypervisor.until(f"mount -t cifs -o {options} //localhost/vms /mnt/smb", "the SMB server")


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


def test_a_slow_nfs_server_has_the_figures_of_nfsiostat(hypervisor, nfs, tmp_path):
    """nfsiostat is stopped while the guest writes, so that one report covers all the writes."""
    nfs.delay(200)
    hypervisor.sh("""
        writes() { awk '$1 == "WRITE:" { print $2; exit }' /proc/1/mountstats; }
        reported() { grep -A1 write: /tmp/oracle | awk '$1 + 0 > 0' | wc -l; }
        virsh -q suspend db; cat /proc/1/mountstats >/tmp/before; n=$(writes); : >/tmp/oracle
        PYTHONUNBUFFERED=1 nfsiostat 1 /mnt/again >>/tmp/oracle &
        until (($(reported) == 1)); do sleep 1; done; kill -STOP $!
        virsh -q resume db; until (($(writes) > n + 5)); do sleep 1; done; virsh -q suspend db
        cat /proc/1/mountstats >/tmp/after
        : >/tmp/oracle; kill -CONT $!; until (($(reported))); do sleep 1; done; kill $!
        virsh -q resume db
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


def test_an_smb_share_counts_what_was_written(hypervisor, smb, tmp_path):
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


def test_a_stopped_nfs_server_is_stalled_and_an_idle_mount_is_not(hypervisor, nfs, tmp_path):
    hypervisor.sh("rpc.nfsd 0")
    hypervisor.until("grep lease_expired=[1-9] /proc/1/mountstats", "the lease to expire")
    stores = read_copy(tmp_path, *[hypervisor.capture("nfs-stopped", *NFS_FILES)] * 3)
    assert {name: stores[name].health for name in (V4, V3)} == {V4: "stalled", V3: None}
    assert stores[V4].members[0].connections == 2

"""Storage servers inside the nested host. All listen on its loopback."""

from tests.support.hypervisor.host import spare_disk

DELAYED_MIB = 256
_CEPH_CONF = """
[global]
fsid = 0a1b2c3d-0000-4000-8000-000000000001
mon host = [v2:127.0.0.1:3300,v1:127.0.0.1:6789]
public addr = 127.0.0.1
auth cluster required = none
auth service required = none
auth client required = none
osd pool default size = 1
osd crush chooseleaf type = 0
osd class dir = /usr/lib/x86_64-linux-gnu/rados-classes
osd objectstore = memstore
memstore device bytes = 1073741824
mon data = /srv/ceph/mon
osd data = /srv/ceph/osd
pid file = /run/ceph/$name.pid
log file = /srv/ceph/$name.log
"""


class DelayedDevice:
    """A dm-delay device, whose latency can change. They share the spare disk d."""

    def __init__(self, host, name):
        self._host, self._name, self.path = host, name, f"/dev/mapper/{name}"
        count = len(host.sh("dmsetup ls --target delay | grep '(' || :").splitlines())
        sectors = DELAYED_MIB * 2048
        self._table = f"0 {sectors} delay {spare_disk('d')} {count * sectors}"
        host.sh(f"dmsetup create {name} --table '{self._table} 0'")

    def delay(self, ms):
        name, table = self._name, f"{self._table} {ms}"
        resume = f"dmsetup resume --nolockfs --noudevsync {name}"
        self._host.sh(f"dmsetup reload {name} --table '{table}'; {resume}")


def nfs_export(host, name):
    """Export /srv/NAME over NFS 3 and 4, and return the device below it."""
    device = DelayedDevice(host, name)
    host.sh(f"""
        mkfs.ext4 -q -N 64 -E nodiscard {device.path}; mount --mkdir {device.path} /srv/{name}
        echo '/srv/{name} 127.0.0.0/8(rw,sync,no_root_squash,no_subtree_check)' >>/etc/exports
        printf '[nfsd]\\ngrace-time=10\\nlease-time=10\\nthreads=4\\n' >/etc/nfs.conf
        systemctl start nfs-server; exportfs -r
    """)
    return device


def iscsi_target(host, iqn, *devices, number=1):
    """Serve devices or files as LUNs 1, 2 and so on, on port 3260."""
    tgtadm = f"tgtadm --lld iscsi --tid {number} --op"
    luns = (
        f"{tgtadm} new --mode logicalunit --lun {lun} -b {device} --bsoflags direct"
        for lun, device in enumerate(devices, 1)
    )
    host.sh(f"""
        systemctl start tgt; {tgtadm} new --mode target -T {iqn}
        {"; ".join(luns)}
        {tgtadm} bind --mode target -I ALL
    """)


def nbd_server(host, port, *arguments):
    """Run nbdkit with a plugin and its filters, as the unit nbd-PORT."""
    nbdkit = f"nbdkit --foreground --ipaddr 127.0.0.1 --port {port} {' '.join(arguments)}"
    host.sh(f"systemd-run -q --unit nbd-{port} {nbdkit}")
    host.until(f"ss -Hltn sport = {port} | grep .", "nbdkit")


def ceph(host, pool="vms"):
    """A monitor and one OSD in memory, with an RBD pool. Their pids are in /run/ceph/."""
    host.write("/etc/ceph/ceph.conf", _CEPH_CONF)
    host.sh(f"""
        exec >/dev/null; mkdir -p /srv/ceph/{{mon,osd}} /run/ceph
        monmaptool --create --fsid $(ceph-conf fsid) \\
            --addv a '[v2:127.0.0.1:3300,v1:127.0.0.1:6789]' /srv/ceph/monmap
        ceph-mon -i a --mkfs --monmap /srv/ceph/monmap; ceph-mon -i a 2>&1
        printf '%s\\n' 'osd create' 'osd pool create {pool} 8' | ceph
        ceph-osd -i 0 --mkfs; ceph-osd -i 0 2>&1
        rbd pool init {pool}
    """)

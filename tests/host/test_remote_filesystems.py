"""Guests on bindfs, GlusterFS, sshfs and SMB, with a stopped daemon and a stopped server."""

import pytest

from tests.support.hypervisor import domains
from tests.support.remote_stores import limit_guests, starts_and_exits, store_of

FUSE = {"bound": "fuse", "gluster": "glusterfs", "ssh": "sshfs"}


@pytest.fixture(scope="module")
def host(hypervisor):
    hypervisor.sh("""
        exec >/dev/null; mkdir -p '/srv/my vms' /srv/{brick,ssh,smb} /mnt/{bound,gluster,ssh,smb}
        systemd-run -q --unit bindfs bindfs -f '/srv/my vms' /mnt/bound
        ip link add gl type dummy; ip address add 192.0.2.1/32 dev gl; ip link set gl up
        systemctl start glusterd
        gluster --mode=script volume create vms 192.0.2.1:/srv/brick force
        gluster --mode=script volume start vms
        mount -t glusterfs 192.0.2.1:/vms /mnt/gluster

        printf '#!/bin/sh\\nexec /usr/lib/openssh/sftp-server' >/srv/sftp; chmod +x /srv/sftp
        systemd-run -q sshfs -f -o ssh_command=/srv/sftp localhost:/srv/ssh /mnt/ssh

        printf '%s\\n' '[global]' 'map to guest = bad user' '[vms]' 'path = /srv/smb' \\
            'guest ok = yes' 'read only = no' >/etc/ksmbd/ksmbd.conf
        chmod 777 /srv/smb; modprobe ksmbd; systemctl start ksmbd
    """)
    hypervisor.until(
        "mount -t cifs -o guest,user=x,nobrl,ip=127.0.0.1 //localhost/vms /mnt/smb", "SMB"
    )
    hypervisor.until("mountpoint /mnt/bound && mountpoint /mnt/ssh", "bindfs and sshfs")
    for name in (*FUSE, "smb"):
        domains.boot_sector(hypervisor, image := f"/mnt/{name}/vm.img", "write")
        disk = domains.disk(image, driver="type='raw' cache='writethrough'")
        domains.domain(hypervisor, name, disk)
    limit_guests(hypervisor)
    return hypervisor


@pytest.fixture(scope="module")
def watch(host):
    with host.watch() as watch:
        yield watch


def test_they_are_named_as_findmnt_names_them_and_their_health_is_unknown(host, watch):
    frame = watch.until(lambda f: all(store_of(f, vm)["ios_per_s"] for vm in FUSE))
    for vm, kind in FUSE.items():
        store, source = store_of(frame, vm), host.sh(f"findmnt -no SOURCE /mnt/{vm}").strip()
        assert (store["kind"], store["name"], store["health"]) == (kind, source, None)
    assert frame.source("remote_fs")["status"] == "ok"


def test_an_smb_share_has_its_guests_bytes_and_stalls_without_its_server(host, watch):
    def agrees(frame):
        store = store_of(frame, "smb")
        return abs(store["own_bytes_per_s"] / max(store["bytes_per_s"], 1) - 1) < 0.2

    host.capture("smb", "/proc/fs/cifs/Stats", "/proc/1/mountinfo", "/proc/1/net/dev")
    store = store_of(watch.until(agrees), "smb")
    assert (store["kind"], store["name"], store["health"]) == ("cifs", "//localhost/vms", "ok")
    host.sh("systemctl stop ksmbd")
    watch.until(lambda frame: store_of(frame, "smb")["detail"] == "the share is disconnected")


def test_a_stopped_daemon_is_stalled_and_does_not_hold_vmtop_up(host, watch):
    host.sh("systemctl kill -s STOP bindfs")
    watch.until(lambda frame: store_of(frame, "bound")["health"] == "stalled")
    frames = [watch.next() for _ in range(5)]
    assert {frame.source("remote_fs")["status"] for frame in frames} == {"ok"}
    assert store_of(frames[-1], "bound")["in_flight"] >= 1
    assert store_of(frames[-1], "gluster")["health"] is None
    assert starts_and_exits(host)[-1].row("stores", kind="fuse")["health"] == "stalled"
    host.record("fuse-stopped", samples=6)

    host.sh("systemctl kill -s CONT bindfs")
    watch.until(lambda frame: store_of(frame, "bound")["health"] is None)

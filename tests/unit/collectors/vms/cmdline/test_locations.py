"""One image gets one name, however a command line, QMP or libvirt spells it."""

import json

import msgspec
import pytest

from vmtop.collectors.monitors.libvirt.description import describe
from vmtop.collectors.vms.cmdline.block_nodes import locate_image
from vmtop.collectors.vms.cmdline.config import parse_config
from vmtop.sample.vms import Remote, Server, is_on_the_network

SECRET = "hunter2"
MONITORS = (Server("10.0.0.1", 3300), Server("fd00::2", 3300), Server("mon3"))


def inet(host, port):
    return {"type": "inet", "host": host, "port": str(port)}


def network(protocol, name, inner):
    return f"<disk type='network'><source protocol='{protocol}' name='{name}'>{inner}</source>"


# The name, its parts, QEMU's file names for it, its -blockdev options and libvirt's element.
IMAGES = [
    (
        "rbd:fast/tenant/web@base",
        Remote("rbd", MONITORS, "fast/tenant", "web@base"),
        [
            rf"rbd:fast/tenant/web@base:key={SECRET}:mon_host=10.0.0.1\:3300;[fd00\:\:2]\:3300;mon3",
            r"rbd:fast/tenant/web@base:mon host=[v2\:10.0.0.1\:3300/0],[v2\:[fd00\:\:2]\:3300]"
            " mon3",
        ],
        {
            "driver": "rbd",
            "pool": "fast",
            "namespace": "tenant",
            "image": "web",
            "snapshot": "base",
            "server": [inet("10.0.0.1", 3300), inet("fd00::2", 3300), inet("mon3", 0)],
            "=keyvalue-pairs": f'["key", "{SECRET}"]',
        },
        network(
            "rbd",
            "fast/tenant/web",
            "<host name='10.0.0.1' port='3300'/><host name='fd00::2' port='3300'/>"
            "<host name='mon3'/><snapshot name='base'/>",
        ),
    ),
    (
        "rbd:vms/a:b",
        Remote("rbd", (), "vms", "a:b"),
        [r"rbd:vms/a\:b:conf=/etc/ceph/ceph.conf:id=admin"],
        {"driver": "rbd", "pool": "vms", "image": "a:b", "conf": "/etc/ceph/ceph.conf"},
        network("rbd", f"vms/a:b:key={SECRET}", ""),
    ),
    (
        "nbd://filer/vol 1",
        Remote("nbd", (Server("filer", 10809),), None, "vol 1"),
        ["nbd://filer/vol%201", "nbd+tcp://filer:10809/vol 1", "nbd:filer:10809:exportname=vol 1"],
        {"driver": "nbd", "server": inet("filer", 10809), "export": "vol 1"},
        network("nbd", "vol 1", "<host name='filer'/>"),
    ),
    (
        "nbd://[::1]:7000",
        Remote("nbd", (Server("::1", 7000),)),
        ["nbd://[::1]:7000/", "nbd:[::1]:7000"],
        {"driver": "nbd", "host": "::1", "port": "7000"},
        network("nbd", "", "<host name='::1' port='7000'/>"),
    ),
    (
        "nbd+unix:///vol?socket=/run/n.sock",
        Remote("nbd", (Server(socket="/run/n.sock"),), None, "vol"),
        ["nbd:unix:/run/n.sock:exportname=vol"],
        {"driver": "nbd", "server": {"type": "unix", "path": "/run/n.sock"}, "export": "vol"},
        network("nbd", "vol", "<host transport='unix' socket='/run/n.sock'/>"),
    ),
    (
        "iscsi://san/iqn.2026-01.lab:db/3",
        Remote("iscsi", (Server("san", 3260),), "iqn.2026-01.lab:db", "3"),
        [
            f"iscsi://admin%a/{SECRET}@san:3260/iqn.2026-01.lab%3Adb/3",
            f"iscsi://san/iqn.2026-01.lab:db/3?target_password=a@{SECRET}",
        ],
        {
            "driver": "iscsi",
            "portal": "san:3260",
            "target": "iqn.2026-01.lab:db",
            "lun": 3,
            "password": SECRET,
        },
        network("iscsi", "iqn.2026-01.lab:db/3", "<host name='san' port='3260'/>"),
    ),
    (
        "iser://[fd00::9]/t/0",
        Remote("iser", (Server("fd00::9", 3260),), "t", "0"),
        [],
        {"driver": "iscsi", "transport": "iser", "portal": "[fd00::9]:3260", "target": "t"},
        network("iscsi", "t", "<host name='fd00::9' transport='iser'/>"),
    ),
    (
        "gluster://g1/vol/images/a.qcow2",
        Remote("gluster", (Server("g1", 24007),), "vol", "images/a.qcow2"),
        ["gluster+tcp://g1:24007/vol/images/a.qcow2"],
        {
            "driver": "gluster",
            "volume": "vol",
            "path": "/images/a.qcow2",
            "server": [inet("g1", 24007)],
        },
        network("gluster", "vol/images/a.qcow2", "<host name='g1'/>"),
    ),
    (
        "nfs://filer/export/a.img",
        Remote("nfs", (Server("filer"),), None, "/export/a.img"),
        ["nfs://filer/export/a.img?uid=107&gid=107"],
        {"driver": "nfs", "server": {"type": "inet", "host": "filer"}, "path": "/export/a.img"},
        network("nfs", "/export/a.img", "<host name='filer'/>"),
    ),
    (
        "ssh://box:2222/srv/a.img",
        Remote("ssh", (Server("box", 2222),), None, "/srv/a.img"),
        [f"ssh://{SECRET}@box:2222/srv/a.img?host_key_check=no"],
        {"driver": "ssh", "server": inet("box", 2222), "path": "/srv/a.img", "user": SECRET},
        network("ssh", "srv/a.img", "<host name='box' port='2222'/>"),
    ),
    (
        "https://cdn/v@2/a.iso",
        Remote("https", (Server("cdn", 443),), None, "/v@2/a.iso"),
        [
            f"https://u:{SECRET}@cdn:443/v@2/a.iso?by=a@{SECRET}",
            f"https://cdn/v@2/a.iso;session={SECRET}",
            f"https://cdn/v@2/a.iso#{SECRET}",
        ],
        {"driver": "https", "url": f"https://cdn:443/v@2/a.iso?sig={SECRET}", "cookie": SECRET},
        network(
            "https",
            f"v@2/a.iso?sig={SECRET}",
            f"<host name='cdn'/><cookies><cookie name='a'>{SECRET}</cookie></cookies>",
        ),
    ),
    (
        "nvme://0000:3b:00.0/2",
        Remote("nvme", (), "0000:3b:00.0", "2"),
        [],
        {"driver": "nvme", "device": "0000:3b:00.0", "namespace": 2},
        "<disk type='nvme'><source namespace='2'><address bus='0x3b' slot='0x00'/></source>",
    ),
    (
        "vhost-user:/run/spdk/0",
        Remote("vhost-user", (Server(socket="/run/spdk/0"),)),
        None,
        {"driver": "virtio-blk-vhost-user", "path": "/run/spdk/0"},
        "<disk type='vhostuser'><source type='unix' path='/run/spdk/0'/>",
    ),
    (
        "vdpa:/dev/vhost-vdpa-0",
        Remote("vdpa", (), "/dev/vhost-vdpa-0"),
        None,
        {"driver": "virtio-blk-vhost-vdpa", "path": "/dev/vhost-vdpa-0"},
        "<disk type='vhostvdpa'><source dev='/dev/vhost-vdpa-0'/>",
    ),
]


def dotted(value, prefix):
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return [f"{prefix}={str(value).replace(',', ',,')}"]
    return [part for key, inner in value.items() for part in dotted(inner, f"{prefix}.{key}")]


def configured(*words):
    (disk,) = parse_config(["qemu", *words, "-device", "virtio-blk,drive=top"]).drives
    return disk.drive


@pytest.mark.parametrize(
    ("name", "remote", "files", "node", "xml"), IMAGES, ids=[each[0] for each in IMAGES]
)
def test_every_spelling_gives_the_same_image_and_no_secret(name, remote, files, node, xml):
    options, nested = ",".join(dotted(node, "file")), {"driver": "raw", "file": node}
    names = [*(files or ()), f"json:{json.dumps(nested)}"]
    names += [name] if files is not None and remote.protocol != "rbd" else []
    domain = f"<domain><devices>{xml}<target dev='vda'/></disk></devices></domain>"
    drives = [
        *(configured("-drive", f"id=top,file={file.replace(',', ',,')}") for file in names),
        configured("-drive", f"id=top,format=raw,{options}"),
        configured("-blockdev", f"raw,node-name=top,{options}"),
        configured("-blockdev", json.dumps(node | {"node-name": "top"})),
        configured("-blockdev", json.dumps(nested | {"node-name": "top"})),
        configured(
            *("-blockdev", json.dumps(node | {"node-name": "below"})),
            *("-blockdev", "raw,node-name=top,file=below"),
        ),
        describe(domain.encode(), []).drives["vda"],
    ]
    for found in (*drives, *map(locate_image, names)):
        assert (found.file, found.remote) == (name, remote)
        assert SECRET.encode() not in msgspec.json.encode(found)
    assert {drive.aio for drive in drives} == {None}
    assert is_on_the_network(name)


def test_a_backup_that_a_vm_runs_from_is_named():
    options = "repository=ann@pbs!token@vault:tank,snapshot=vm/7/2026,archive=drive-scsi0.img.fidx"
    drive = configured("-blockdev", f"pbs,node-name=top,{options},password={SECRET}")
    assert drive.file == "pbs://vault/tank/vm/7/2026/drive-scsi0.img.fidx"
    assert (drive.remote.servers, drive.remote.pool) == ((Server("vault", 8007),), "tank")


def test_servers_keep_their_order_in_a_qmp_reply():
    hosts = {f"server.{n}.host": f"mon{n}" for n in (10, 2, 0, 1)}
    location = locate_image(f"json:{json.dumps({'driver': 'rbd', **hosts})}")
    assert [each.host for each in location.remote.servers] == ["mon0", "mon1", "mon2", "mon10"]


@pytest.mark.parametrize(
    "file",
    [
        f"https://u:{SECRET}/x@cdn/a.iso",
        f"https://u:{SECRET}?x@cdn/a.iso",
        f"iscsi://u%{SECRET}?x@san/t/1",
        f"other:{SECRET}",
        f"other://u:{SECRET}@host/a?k={SECRET}",
        f'json:{{"password": "{SECRET}"',
        f"blkdebug::rbd:a/b:key={SECRET}",
    ],
)
def test_a_malformed_or_unknown_name_keeps_no_secret(file):
    assert SECRET not in repr(locate_image(file))


@pytest.mark.parametrize(
    "file",
    [
        "/srv/a:b.img",
        "file:/srv/a:b.img",
        "zeroinit:/srv/a:b.img",
        "blkdebug:/etc/rules:/srv/a:b.img",
        'json:{"driver": "luks", "file": {"driver": "file", "filename": "/srv/a:b.img"}}',
    ],
)
def test_a_file_behind_a_prefix_is_local(file):
    assert locate_image(file) == ("/srv/a:b.img", None, True)


def test_an_unknown_driver_is_named_by_its_server():
    drive = configured("-blockdev", f"other,node-name=top,server.host=h,server.port=9,key={SECRET}")
    assert (drive.file, drive.remote) == ("other://h:9", Remote("other", (Server("h", 9),)))

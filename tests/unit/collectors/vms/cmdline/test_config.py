import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vmtop.collectors.vms.cmdline.block_nodes import locate_image
from vmtop.collectors.vms.cmdline.config import parse_config


def config(line):
    return parse_config(["qemu", *shlex.split(line)])


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("-name db", "db"),
        ("--name guest=db,debug-threads=on", "db"),
        ("-name a,,b,process=x", "a,b"),
        ("-name first -name second", "second"),
        ("-name db -name debug-threads=on", "db"),
        ("--id fc-7", "fc-7"),
        ("-name", None),
        ("-name caf\udce9", "caf\\xe9"),
    ],
)
def test_name(line, name):
    assert config(line).name == name


@pytest.mark.parametrize("size", ["2048", "2G", "2g", "size=2097152k", "2048M,slots=4,maxmem=8G"])
def test_memory_in_every_spelling(size):
    assert config(f"-m {size}").memory_bytes == 2 << 30


@pytest.mark.parametrize(
    ("line", "vcpus"),
    [
        ("", 1),
        ("-smp 4,maxcpus=16", 4),
        ("-smp sockets=2,cores=3,threads=2", 12),
        ("-smp many", None),
        ("-readconfig /run/incus/qemu.conf", None),
    ],
)
def test_vcpus(line, vcpus):
    assert config(line).vcpus == vcpus


@pytest.mark.parametrize("mode", ["none", "writeback", "writethrough", "directsync", "unsafe"])
def test_cache_mode_of_a_drive(mode):
    (disk,) = config(f"-drive file=/a,,b.img,if=virtio,cache={mode}").drives
    assert (disk.name, disk.drive.file, disk.drive.cache_mode) == ("virtio0", "/a,b.img", mode)


@pytest.mark.parametrize(("write_cache", "mode"), [("on", "none"), ("off", "directsync")])
def test_json_options_are_not_escaped(write_cache, mode):
    argv = ["qemu", "-blockdev", '{"driver":"file","filename":"/a,,b","node-name":"s"}']
    argv += ["-blockdev", '{"node-name":"f","driver":"raw","file":"s","cache":{"direct":true}}']
    argv += ["-device", f'{{"drive":"f","id":"disk0","write-cache":"{write_cache}"}}']
    (disk,) = parse_config(argv).drives
    assert (disk.name, disk.drive.file, disk.drive.cache_mode) == ("disk0", "/a,,b", mode)


@pytest.mark.parametrize(
    ("file", "shown"),
    [
        ("iscsi://admin%hunter2@san/iqn.x/1", "iscsi://san/iqn.x/1"),
        ("rbd:pool/disk:id=admin:key=hunter2", "rbd:pool/disk"),
        ("https://store/a.img?token=hunter2", "https://store/a.img"),
        ('json:{"password":"hunter2"}', None),
        ("/srv/a:b.img", "/srv/a:b.img"),
    ],
)
def test_credentials_stay_in_the_agent(file, shown):
    assert locate_image(file).file == shown


@pytest.mark.parametrize(
    ("line", "paths"),
    [
        ("-qmp unix:/a,server,nowait", ["/a"]),
        ("-qmp-pretty unix:/a,server=on,wait=off", ["/a"]),
        ("-chardev socket,id=m,path=/a,server=on,wait=off -mon m,mode=control", ["/a"]),
        ("-chardev socket,id=m,path=/a,server=on,wait=off -qmp chardev:m", ["/a"]),
        ("-monitor unix:/human,server,nowait", []),
        ("-chardev socket,id=m,path=/human,server=on,wait=off -mon m,mode=readline", []),
        ("-chardev socket,id=charmonitor,path=/l,server,nowait -mon charmonitor,mode=control", []),
        ("-qmp unix:/run/ganeti/a.kvmd,server,nowait", []),
        ("-qmp unix:/var/run/ganeti/kvm-hypervisor/ctrl/a.example.org.qmp,server,nowait", []),
        ("-qmp unix:/run/vc/vm/41cb92/qmp.sock,server=on,wait=off", []),
        ("-qmp unix:/home/ann/.lima/default/qmp.sock,server=on,wait=off", []),
        ("-chardev socket,id=x,path=/run/xen/qmp-libxl-3,server,nowait -mon x,mode=control", []),
        ("-qmp unix:/run/qemu-server/104.qmp,server,nowait", ["/run/qemu-server/104.qmp"]),
        ("-qmp unix:/run/incus/a/qemu.monitor,server,nowait", []),
        ("-chardev socket,id=e,path=/run/qmeventd.sock,reconnect=5 -mon e,mode=control", []),
        ("-chardev socket,id=qga,path=/agent,server=on,wait=off", []),
        ("-qmp tcp:localhost:4444,server,nowait", []),
    ],
)
def test_only_shared_qmp_sockets_are_candidates(line, paths):
    assert [socket.path for socket in config(line).qmp_sockets] == paths


def test_a_socket_that_holds_up_the_start_is_known():
    assert config("-qmp unix:/a,server").waits_for_client
    assert config("-qmp unix:/a,server,nowait -serial unix:/b,server=on").waits_for_client
    assert not config("-qmp unix:/a,server,nowait").waits_for_client


FLAGS = ["-name", "-m", "-smp", "-drive", "-blockdev", "-device", "-chardev", "-mon", "-qmp"]
FLAGS += ["-netdev", "-accel", "-machine"]
PARTS = ["file=a", "node-name=a", "drive=a", "id=a", "server", "cache=x", "=", ",", "{", "9e99"]
PARTS += ['{"file":[1]}', "unix:", "tap"]
values = st.lists(st.sampled_from(PARTS) | st.text(max_size=4), max_size=4).map(",".join)


@given(st.lists(st.sampled_from(FLAGS) | values, max_size=12))
def test_no_command_line_breaks_the_parser(words):
    parsed = parse_config(["qemu", *words])
    assert parsed.vcpus is None or parsed.vcpus > 0


@pytest.mark.parametrize(
    ("more", "is_probe"),
    [("", True), ("-name db", False), ("-m 512", False), ("-hda a.img", False)],
)
def test_a_qemu_that_is_stopped_and_empty_only_lists_its_capabilities(more, is_probe):
    """Incus starts one, and then kills it."""
    line = f"qemu-system-x86_64 -S -nodefaults -machine q35 -drive if=pflash,file=code.fd {more}"
    assert parse_config(line.split()).probe == is_probe

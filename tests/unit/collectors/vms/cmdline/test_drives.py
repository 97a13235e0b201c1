import json
import shlex

import pytest

from vmtop.collectors.vms.cmdline.config import parse_config
from vmtop.sample.vms import CACHE_FLAGS

FILTERS = ["throttle", "copy-on-read", "zeroinit", "alloc-track", "preallocate", "compress"]
IMAGE = {"driver": "file", "filename": "/a.img"}


def config(*words):
    """A dict is one JSON argument."""
    split = ([json.dumps(w)] if isinstance(w, dict) else shlex.split(w) for w in words)
    return parse_config(["qemu", *(word for each in split for word in each)])


def drive(top, *words, device=""):
    line = ("-blockdev", top | {"node-name": "top"}, f"-device virtio-blk,drive=top{device}")
    (disk,) = config(*words, *line).drives
    return disk.drive


@pytest.mark.parametrize("driver", FILTERS)
@pytest.mark.parametrize("mode", CACHE_FLAGS)
@pytest.mark.parametrize("nested", [True, False])
def test_a_filter_hides_no_setting(driver, mode, nested):
    write_cache, direct, no_flush = CACHE_FLAGS[mode]
    flags = {"cache": {"direct": direct, "no-flush": no_flush}, "read-only": True}
    image = {"driver": "qcow2", "file": IMAGE | flags | {"aio": "io_uring"}, **flags}
    found = drive(
        {"driver": driver, "file": image if nested else "image"},
        *(() if nested else ("-blockdev", image | {"node-name": "image"})),
        device=f",write-cache={'on' if write_cache else 'off'}",
    )
    assert (found.file, found.format, found.aio) == ("/a.img", "qcow2", "io_uring")
    assert (found.cache_mode, found.read_only) == (mode, True)


def test_cache_flags_are_inherited_unless_a_lower_node_has_its_own():
    top = {"driver": "raw", "cache": {"direct": True, "no-flush": True}}
    assert drive(top | {"file": IMAGE}).cache_mode == "unsafe"
    assert drive(top | {"file": IMAGE | {"cache": {"no-flush": False}}}).cache_mode == "none"


def test_a_backing_file_lends_no_setting():
    base = {"driver": "raw", "read-only": True, "cache": {"no-flush": True}, "file": IMAGE}
    found = drive({"driver": "qcow2", "backing": base, "file": IMAGE | {"filename": "/top.img"}})
    assert (found.file, found.cache_mode, found.read_only) == ("/top.img", "writeback", False)


@pytest.mark.parametrize(
    ("options", "format_"),
    [
        ("file=/a.img", None),
        ("file=/a.img,format=luks", "luks"),
        ("driver=qcow2,file.driver=luks,file.file.filename=/a.img", "qcow2"),
        ("driver=host_device,filename=/a.img", "raw"),
        ("format=alloc-track,file.driver=qcow2,file.file.filename=/a.img,backing=pbs", "qcow2"),
        ("driver=blkdebug,image.driver=vmdk,image.file.filename=/a.img", "vmdk"),
        ("driver=quorum,children.0.driver=raw,children.0.file.filename=/a.img", "raw"),
    ],
)
def test_format(options, format_):
    (disk,) = config(f"-drive {options}").drives
    assert (disk.drive.file, disk.drive.format) == ("/a.img", format_)


def test_the_tightest_of_stacked_throttle_groups_applies():
    inner = {"driver": "throttle", "throttle-group": "tenant", "file": IMAGE}
    found = drive(
        {"driver": "throttle", "throttle-group": "own", "file": inner},
        "-object throttle-group,id=own,x-iops-total=500,x-bps-read=1000 -object",
        {"qom-type": "throttle-group", "id": "tenant", "limits": {"iops-total": 200}},
    )
    assert (found.limits, found.throttle_group) == ({"iops": 200, "read_bps": 1000}, "own")


def test_nodes_that_refer_to_each_other_end():
    found = drive({"driver": "raw", "file": "loop"}, "-blockdev raw,node-name=loop,file=top")
    assert found.file is None


@pytest.mark.parametrize(
    "flash",
    [
        "-drive if=pflash,unit=1,id=drive-efidisk0,file=/vars.fd",
        "-pflash /vars.fd",
        "-drive if=none,id=v,file=/vars.fd -machine q35,pflash1=v",
        "-blockdev file,node-name=v,filename=/vars.fd -machine pflash0=v",
        "-drive if=mtd,file=/vars.fd",
        "-drive if=none,id=v,file=/vars.fd -global spapr-nvram.drive=v",
        "-blockdev file,node-name=v,filename=/vars.fd -device at24c-eeprom,drive=v",
    ],
)
def test_firmware_is_no_disk(flash):
    parsed = config(flash, "-drive if=virtio,file=/a.img")
    assert [disk.name for disk in parsed.drives] == ["virtio0"]
    assert parsed.flash_files == ("/vars.fd",)


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("-hdb /a -cdrom /b", ["ide0-hd1", "ide1-cd0"]),
        ("-M q35 -hdb /a -cdrom /b", ["ide1-hd0", "ide2-cd0"]),
        ("-hda /b -drive file=/a", ["ide0-hd1", "ide0-hd0"]),
        ("-drive file=/a,bus=1,unit=1 -drive file=/b,unit=0", ["ide1-hd1", "ide0-hd0"]),
        ("-M virt -drive file=/a -drive file=/b", ["virtio0", "virtio1"]),
    ],
)
def test_a_drive_with_no_id_is_known_by_qemus_name(line, names):
    assert all(name in disk.aliases for name, disk in zip(names, config(line).drives, strict=True))


def test_a_disk_is_served_by_its_controllers_iothread_or_by_several():
    mapping = {"iothread-vq-mapping": [{"iothread": "a"}, {"iothread": "b"}]}
    parsed = config(
        "-object iothread,id=a -object iothread,id=b",
        "-device virtio-scsi-pci,id=fast,iothread=a -device virtio-scsi-pci,id=slow",
        *(f"-drive if=none,id=d{n},file=/{n}" for n in range(4)),
        "-device scsi-hd,drive=d0,bus=fast.0 -device scsi-hd,drive=d1,bus=slow.0",
        "-device scsi-hd,drive=d2 -device",
        {"driver": "virtio-blk-pci", "drive": "d3", **mapping},
    )
    assert [disk.drive.iothread for disk in parsed.drives] == ["a", "", None, "a, b"]


def test_a_vhost_user_disk_has_a_socket_and_no_known_cache_mode():
    line = "-chardev socket,id=c,path=/run/spdk/0 -device vhost-user-blk-pci,chardev=c,id=data"
    (disk,) = config(line).drives
    assert (disk.name, disk.drive.file) == ("data", "vhost-user:/run/spdk/0")
    assert disk.drive.cache_mode is None


@pytest.mark.parametrize(
    ("line", "mib"),
    [
        ("-m 1G -device pc-dimm,memdev=m", 1536),
        ("-m 1G -device virtio-mem-pci,memdev=m,requested-size=128M", 1152),
        ("-m 1G -device virtio-mem-pci,memdev=m", 1024),
        ("-m 1G -device nvdimm,memdev=m", 1024),
        ("-m 1G -device virtio-pmem-pci,memdev=m", 1024),
        ("-m 512 -numa node,memdev=m", 512),
        ("-machine memory-backend=m", 512),
        ("-m 1G -device pc-dimm,memdev=unknown", None),
    ],
)
def test_memory_devices(line, mib):
    parsed = config("-object memory-backend-ram,id=m,size=536870912", line)
    assert parsed.memory_bytes == (mib and mib << 20)

import pytest

from vmtop.collectors.monitors.libvirt.description import describe
from vmtop.collectors.vms.cmdline.config import parse_config

SOURCE = "<source file='/a.img'/>"


def domain(devices, outside=""):
    return f"<domain>{outside}<devices>{devices}</devices></domain>".encode()


def drive(inner, kind="file", bus="virtio", devices="", outside="", configured=()):
    disk = f"<disk type='{kind}'>{inner}<target dev='vda' bus='{bus}'/></disk>"
    return describe(domain(disk + devices, outside), [], configured).drives["vda"]


@pytest.mark.parametrize(
    ("inner", "mode"),
    [
        ("", "writeback"),
        ("<shareable/>", "none"),
        ("<shareable/><readonly/>", "writeback"),
        ("<shareable/><driver cache='directsync'/>", "directsync"),
    ],
)
def test_a_shared_disk_bypasses_the_page_cache_by_default(inner, mode):
    assert drive(SOURCE + inner).cache_mode == mode


def test_an_encrypted_raw_image_has_qemus_name_for_its_format():
    source = "<source file='/a.img'><encryption format='luks'/></source>"
    assert drive(f"<driver type='raw'/>{source}").format == "luks"
    assert drive(f"<driver type='qcow2'/>{source}").format == "qcow2"


def test_the_tightest_of_a_disks_own_limits_and_its_groups_applies():
    groups = "".join(
        f"<throttlegroup><group_name>{name}</group_name>"
        f"<total_iops_sec>{iops}</total_iops_sec></throttlegroup>"
        for name, iops in (("tenant", 200), ("other", 5))
    )
    found = drive(
        f"{SOURCE}<throttlefilters><throttlefilter group='tenant'/></throttlefilters><iotune>"
        "<total_iops_sec>500</total_iops_sec><read_bytes_sec>9</read_bytes_sec></iotune>",
        outside=f"<throttlegroups>{groups}</throttlegroups>",
    )
    assert (found.limits, found.throttle_group) == ({"iops": 200, "read_bps": 9}, "tenant")


def test_a_disk_is_served_by_its_controllers_iothread_or_by_several():
    controllers = "<controller type='scsi' index='0'/>"
    controllers += "<controller type='scsi' index='1'><driver iothread='2'/></controller>"
    on_scsi = [
        drive(f"{SOURCE}<address controller='{index}'/>", bus="scsi", devices=controllers).iothread
        for index in range(3)
    ]
    assert on_scsi == ["", "iothread2", None]
    several = "<driver><iothreads><iothread id='1'/><iothread id='3'/></iothreads></driver>"
    assert drive(SOURCE + several).iothread == "iothread1, iothread3"


def test_a_pools_volume_gets_its_image_from_the_command_line_until_it_is_replaced():
    node = "iscsi,node-name=libvirt-1-storage,portal=san,target=t,lun=2"
    argv = ["qemu", "-blockdev", node, "-device", "virtio-blk,drive=libvirt-1-storage"]
    first, later = (
        drive(
            f"<source pool='luns' volume='unit:0:0:2' index='{index}'/>",
            kind="volume",
            configured=parse_config(argv).drives,
        )
        for index in (1, 11)
    )
    assert (first.file, first.remote.pool) == ("iscsi://san/t/2", "t")
    assert (later.file, later.remote) == ("luns/unit:0:0:2", None)


def test_memory_is_what_the_guest_has_as_ram():
    devices = "".join(
        f"<memory model='{model}'><target><size>1000</size>{more}</target></memory>"
        for model, more in (("dimm", ""), ("nvdimm", ""), ("virtio-mem", "<current>30</current>"))
    )
    assert describe(domain(devices, "<memory>3500</memory>"), []).memory_bytes == 1530 << 10


@pytest.mark.parametrize(("stats", "period_s"), [("<stats period='10'/>", 10), ("", None)])
def test_how_often_the_balloon_driver_is_asked(stats, period_s):
    xml = domain(f"<memballoon model='virtio'>{stats}</memballoon>", "")
    assert describe(xml, []).report_period_s == period_s

"""Requests that fail under libvirt, which passes on no count of them."""

from tests.support import devices, guests
from tests.support.libvirt import Libvirt
from tests.support.watch import Watch


def test_a_disk_whose_reads_all_fail(lab):
    boot = guests.boot_disk(lab, "read", 8, 20)
    image = devices.exported_file(lab, "--blockdev", f"file,node-name=top,filename={boot}")
    libvirt = Libvirt(lab)
    libvirt.create("db", image.path)
    arguments = ("vms", "findings", "--vm", "db", "--trace-budget", "0")
    with Watch(lab, *arguments, prefix=libvirt.prefix, timeout_s=20) as watch:
        frame = watch.until(lambda frame: frame.vm("db")["ios_per_s"] > 10)
        assert not frame.rows("findings", kind="disk-errors")
        image.daemon.kill()
        frame = watch.until(lambda frame: frame.row("findings", kind="disk-errors"))
    summary = frame.row("findings", kind="disk-errors")["summary"]
    assert summary.startswith("db gets I/O errors: all reads on vda fail.")
    assert frame.vm("db")["state"] == "running"

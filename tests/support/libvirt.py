"""A private libvirtd, in its own namespaces and with no systemd."""

import contextlib
import os
import select
import signal
import subprocess
import uuid
from pathlib import Path

from tests.support.core import Namespace, wait_for
from tests.support.needs import HAS_KVM, QEMU, need

_PRIVATE = ("/run", "/etc/libvirt", "/var/lib/libvirt", "/var/log/libvirt", "/var/cache/libvirt")
_QEMU_CONF = 'user="root"\ngroup="root"\ncgroup_controllers=[]\nnamespaces=[]\nremember_owner=0\n'
_DOMAIN = """
<domain type='{accel}'>
  <name>{name}</name><memory unit='MiB'>32</memory><vcpu current='1'>2</vcpu>
  <os><type arch='x86_64' machine='pc'>hvm</type>{loader}</os>{more}
  <devices>
    <disk type='file' device='disk'>
      <driver name='qemu' type='raw' cache='none' {driver}/>
      <source file='{image}'/><target dev='vda' bus='virtio'/>
    </disk>
    <interface type='ethernet'><model type='virtio'/><rom enabled='no'/></interface>
    <controller type='usb' model='none'/><memballoon model='virtio'/>{devices}
  </devices>
</domain>
"""


class Libvirt(Namespace):
    def __init__(self, lab):
        need("root", "libvirtd", "virsh", *QEMU)
        super().__init__(lab, "mount", "net")
        self._lab, self._root = lab, Path(f"/proc/{self.pid}/root")
        for target in _PRIVATE:
            self.run("mount", "-t", "tmpfs", "tmpfs", target)
        (self._root / "etc/libvirt/qemu.conf").write_text(_QEMU_CONF + 'stdio_handler="file"\n')
        (self._root / "etc/libvirt/libvirtd.conf").write_text(
            f'auth_unix_ro="none"\nauth_unix_rw="none"\nhost_uuid="{uuid.uuid4()}"\n'
        )
        lab.callback(self._kill_guests)
        self.start_daemon()

    def start_daemon(self):
        self.daemon = self._lab.spawn(*self.prefix, "libvirtd", stderr=subprocess.DEVNULL)
        query = [*self.prefix, "virsh", "-r", "-c", "qemu:///system", "list"]
        wait_for(lambda: subprocess.run(query, capture_output=True).returncode == 0, "libvirtd")

    def virsh(self, *arguments):
        return self.run("virsh", "-c", "qemu:///system", *arguments)

    def create(self, name, image, rom=None, more="", devices="", driver=""):
        """With a ROM the guest uses KVM if available. Without, it boots the image under TCG."""
        accel = "kvm" if rom and HAS_KVM else "qemu"
        loader = f"<loader type='rom'>{rom}</loader>" if rom else ""
        xml = self._lab.path(".xml")
        xml.write_text(
            _DOMAIN.format(
                name=name,
                image=image,
                accel=accel,
                loader=loader,
                more=more,
                devices=devices,
                driver=driver,
            )
        )
        self.virsh("create", xml)
        return int((self._root / f"run/libvirt/qemu/{name}.pid").read_text())

    def _kill_guests(self):
        """Guests outlive libvirtd, so kill them, including any that migrated here."""
        for file in (self._root / "run/libvirt/qemu").glob("*.pid"):
            with contextlib.suppress(OSError):
                pidfd = os.pidfd_open(pid := int(file.read_text()))
                if self._lab.directory.name in Path(f"/proc/{pid}/cmdline").read_text():
                    _kill(pidfd)

    def status_xml(self, name):
        return (self._root / f"run/libvirt/qemu/{name}.xml").read_text()


def _kill(pidfd):
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(pidfd, signal.SIGKILL)
    select.select([pidfd], [], [], 10)
    os.close(pidfd)

"""A Linux guest of libvirt whose balloon takes memory that it uses, or only memory that is cold.

It needs nothing of the host's kernel, so it runs under TCG on this machine.
"""

import re

from benchmarks.blind.draws import BEFORE, BLOCK, MEMORY, RAMP, STEP, Case, Draw, Staged
from tests.support import devices, nested
from tests.support.core import Lab, run, wait_for
from tests.support.libvirt import Libvirt

SIZE_MIB, WORKING_MIB, COLD_MIB = 320, 64, 64
# The strongest draws leave so little that the kernel panics. Others do so now and then.
FATAL_STRENGTH, LEAST_MIB = 0.7, 48
BOOT_S = 150
# Each round reads a MiB from tmpfs, which the guest can swap out.
_INIT = f"""
mkdir /dev /tmp; mount -t devtmpfs none /dev; mount -t tmpfs -o size=100% none /tmp; cd /tmp
until swapon /dev/vda; do sleep 1; done
dd if=/dev/zero of=cold bs=1M count={COLD_MIB}; dd if=/dev/zero of=hot bs=1M count={WORKING_MIB}
exec 3>/dev/ttyS0
while :; do
  dd if=hot of=/dev/null bs=1M count=1 skip=$((RANDOM % {WORKING_MIB})) status=none
  printf . >&3; usleep $think_us
done
"""
_DOMAIN = """
<domain type='qemu'>
  <name>{name}</name><memory unit='MiB'>{size_mib}</memory><features><acpi/></features>
  <os>
    <type arch='x86_64' machine='pc'>hvm</type><kernel>{kernel}</kernel><initrd>{initrd}</initrd>
    <cmdline>quiet mitigations=off cryptomgr.notests think_us={think_us}</cmdline>
  </os>
  <devices>
    <disk type='block'>
      <driver name='qemu' type='raw' cache='none'/>
      <source dev='{swap}'/><target dev='vda' bus='virtio'/>
    </disk>
    <serial type='file'><source path='{marker}'/></serial><controller type='usb' model='none'/>
    <memballoon model='virtio'><stats period='2'/></memballoon>
  </devices>
</domain>
"""


class Host(Staged):
    def __init__(self, lab: Lab, draw: Draw) -> None:
        self._draw, self.libvirt, self._marker = draw, Libvirt(lab), lab.path(".out")
        self.name, self.workers, self.prefix = draw.subject.name, [self], self.libvirt.prefix
        swap = devices.limited_device(lab, draw.capacity_per_s // 3)
        run("mkswap", swap.path, 256 << 10)
        modules = "virtio_pci", "virtio_blk", "virtio_balloon"
        (xml := lab.path(".xml")).write_text(
            _DOMAIN.format(
                name=self.name,
                size_mib=SIZE_MIB,
                kernel=nested.kernel_image(),
                initrd=nested.guest_initrd(lab, _INIT, modules),
                think_us=draw.subject.think_ms * 1000,
                swap=swap.path,
                marker=self._marker,
            )
        )
        self.libvirt.virsh("create", xml)
        wait_for(lambda: self.rounds() > 100, "the guest's work", BOOT_S)
        report = self.libvirt.virsh("dommemstat", self.name)
        self._usable_mib = int(re.search(r"usable (\d+)", report)[1]) >> 10

    def rounds(self) -> int:
        return self._marker.stat().st_size

    def culprits(self) -> list[str]:
        return []

    def left_mib(self, level: float) -> int:
        lost_mib = COLD_MIB + WORKING_MIB * level * (0.3 + 0.4 * self._draw.strength)
        lost_mib += SIZE_MIB * (level == 1 and self._draw.strength > FATAL_STRENGTH)
        taken_mib = self._usable_mib + (COLD_MIB / 4 if self._draw.is_healthy else lost_mib)
        return max(SIZE_MIB - round(taken_mib) * bool(level), LEAST_MIB)

    def turn(self, level: float) -> None:
        self.leave(self.left_mib(level))

    def leave(self, left_mib: int) -> None:
        self.libvirt.virsh("setmem", self.name, f"{left_mib}M", "--live")


CASES = {
    "balloon": Case(Host, MEMORY, (STEP, RAMP, BEFORE), (BLOCK,)),
    "balloon-takes-cold-pages": Case(Host, None, (STEP, BEFORE), (BLOCK,)),
}

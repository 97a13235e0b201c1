"""What libvirt's XML says of a NIC's bridge and link reaches the VM's sample."""

from vmtop.collectors.monitors.libvirt.description import describe
from vmtop.collectors.vms.cmdline.config import parse_config
from vmtop.collectors.vms.fds import Tap
from vmtop.collectors.vms.nics import find_nics
from vmtop.sample.vms import Nic

XML = """<domain><devices>
  <interface type='network'><mac address='52:54:00:00:00:01'/><target dev='vnet0'/>
    <source network='default' bridge='virbr0'/></interface>
  <interface type='ethernet'><mac address='52:54:00:00:00:02'/><target dev='vnet1'/>
    <link state='down'/></interface>
</devices></domain>"""


def test_a_bridge_and_a_link_that_is_set_down():
    taps = [Tap(name=f"vnet{number}", fd=str(20 + number), macvtap=False) for number in range(2)]
    assert find_nics(taps, parse_config(["qemu"]), describe(XML, ()).nics) == {
        "vnet0": Nic("52:54:00:00:00:01", bridge="virbr0"),
        "vnet1": Nic("52:54:00:00:00:02", is_set_down=True),
    }

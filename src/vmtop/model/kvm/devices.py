"""Names the device behind an I/O port, or behind a guest's physical address."""

from collections.abc import Iterable

from vmtop.sample.exits import PciRegion

LOCAL_APIC, IO_APIC, GIC, HPET = "the local APIC", "the I/O APIC", "the GIC", "the HPET"
IN_KERNEL = (LOCAL_APIC, IO_APIC, GIC)  # KVM emulates these itself, as a rule.

_PORTS = (
    (0x20, 0x21, "the PIC"),
    (0x40, 0x43, "the PIT"),
    (0x60, 0x64, "the keyboard controller"),
    (0x70, 0x71, "the RTC"),
    (0x80, 0x80, "the POST and delay port"),
    (0x170, 0x177, "IDE"),
    (0x1F0, 0x1F7, "IDE"),
    (0x2F8, 0x2FF, "serial port 2"),
    (0x3B0, 0x3DF, "VGA"),
    (0x3F8, 0x3FF, "serial port 1"),
    (0x608, 0x60B, "the ACPI timer"),
    (0xB008, 0xB00B, "the ACPI timer"),
    (0xCF8, 0xCFF, "PCI configuration"),
)
_X86 = (
    (0xA0000, 0xBFFFF, "VGA"),
    (0xFEC00000, 0xFEC00FFF, IO_APIC),
    (0xFED00000, 0xFED003FF, HPET),
    (0xFED40000, 0xFED44FFF, "the TPM"),
    (0xFED90000, 0xFED90FFF, "the IOMMU"),
    (0xFEE00000, 0xFEE00FFF, LOCAL_APIC),
    (0xFFC00000, 0xFFFFFFFF, "the firmware's flash"),
)
# QEMU's machine `virt`, from hw/arm/virt.c.
_ARM64 = (
    (0, 0x07FFFFFF, "the firmware's flash"),
    (0x08000000, 0x08FFFFFF, GIC),
    (0x09000000, 0x09000FFF, "the serial port"),
    (0x09010000, 0x09010FFF, "the RTC"),
    (0x09020000, 0x09020017, "fw_cfg"),
    (0x09030000, 0x09030FFF, "the GPIO controller"),
    (0x09050000, 0x0906FFFF, "the IOMMU"),
    (0x0A000000, 0x0A003FFF, "a virtio-mmio device"),
    (0x3EFF0000, 0x3EFFFFFF, "a PCI device's I/O port"),
    (0x3F000000, 0x3FFFFFFF, "PCI configuration"),
    (0x4010000000, 0x401FFFFFFF, "PCI configuration"),
)
_MODELS = {
    "e1000": "8086:100e 8086:100c 8086:100f",
    "e1000e": "8086:10d3",
    "igb": "8086:10c9",
    "rtl8139": "10ec:8139",
    "vmxnet3": "15ad:07b0",
    "ahci": "8086:2922",
    "nvme": "1b36:0010 8086:5845",
    "lsi53c895a": "1000:0012",
    "megasas": "1000:0060 1000:0079",
    "pvscsi": "15ad:07c0",
    "xhci": "1b36:000d 1033:0194",
    "ehci": "8086:24cd 8086:293a 8086:293c",
    "intel-hda": "8086:2668 8086:293e",
    "VGA": "1234:1111",
    "cirrus-vga": "1013:00b8",
    "qxl": "1b36:0100",
    "virtio-net": "1af4:1000 1af4:1041",
    "virtio-blk": "1af4:1001 1af4:1042",
    "virtio-balloon": "1af4:1002 1af4:1045",
    "virtio-serial": "1af4:1003 1af4:1043",
    "virtio-scsi": "1af4:1004 1af4:1048",
    "virtio-rng": "1af4:1005 1af4:1044",
    "virtio-gpu": "1af4:1050",
    "ivshmem": "1af4:1110",
}
_MODEL_BY_ID = {pci_id: model for model, ids in _MODELS.items() for pci_id in ids.split()}


def _number(text: str) -> int:
    try:
        return int(text, 16)
    except ValueError:
        return -1


def _find(table: Iterable[tuple[int, int, str]], number: int) -> str | None:
    return next((name for first, last, name in table if first <= number <= last), None)


def device_at_port(port: str) -> str | None:
    return _find(_PORTS, _number(port))


def device_at_address(address: str, is_arm64: bool, regions: Iterable[PciRegion]) -> str | None:
    """A guest places its PCI devices itself, so only QEMU knows where they are."""
    number = _number(address)
    for region in (each for each in regions if 0 <= number - each.address < each.size_bytes):
        model = _MODEL_BY_ID.get(region.pci_id, f"device {region.pci_id}")
        return f"{model} at PCI {region.slot}" + (f", id {region.id}" if region.id else "")
    return _find(_ARM64 if is_arm64 else _X86, number)

"""Matches a VM's disks to its open files."""

from vmtop.sample.vms import Image, Vm, is_on_the_network


def find_image(vm: Vm, file: str | None) -> Image | None:
    """The file's device and filesystem. QEMU may name it by a relative path or through a link."""
    if file is None or is_on_the_network(file):
        return None
    if image := vm.images.get(vm.open_path(file) or ""):
        return image
    # An older recording has no links, but may have all of a VM's files in one place.
    places = set(vm.images.values()) if vm.open_as is None else set()
    return places.pop() if len(places) == 1 else None

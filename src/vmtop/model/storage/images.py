"""Matches a VM's disks to its open files."""

import os

from vmtop.sample.vms import Image, Vm, is_on_the_network


def find_path(vm: Vm, file: str | None) -> str | None:
    """The path under which the VM has the file open, or None if that is ambiguous."""
    if file is None or file in vm.images:
        return file
    paths = [path for path in vm.images if os.path.basename(path) == os.path.basename(file)]
    return paths[0] if len(paths) == 1 and not is_on_the_network(file) else None


def find_image(vm: Vm, file: str | None) -> Image | None:
    """The file's device and filesystem. QEMU may name it by a relative path or through a link."""
    if file is None or is_on_the_network(file):
        return None
    if file in vm.images:
        return vm.images[file]
    name = os.path.basename(file)
    namesakes = {image for path, image in vm.images.items() if os.path.basename(path) == name}
    candidates = namesakes or set(vm.images.values())
    return candidates.pop() if len(candidates) == 1 else None

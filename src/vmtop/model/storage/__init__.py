"""The tables of block devices, filesystems and VMs' disks."""

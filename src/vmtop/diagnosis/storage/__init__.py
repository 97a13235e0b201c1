"""Rules for block devices, filesystems and VMs' disks."""

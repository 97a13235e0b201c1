"""The TCP connections of disks that QEMU itself reaches over the network."""

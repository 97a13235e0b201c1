"""The TCP connections over which a QEMU reaches its network disks."""

SOURCES = ()

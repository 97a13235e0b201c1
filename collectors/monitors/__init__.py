"""Queries to QEMU, over QMP or through libvirt."""

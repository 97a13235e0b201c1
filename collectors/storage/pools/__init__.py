"""Stores that the host builds from block devices: ZFS, thin pools, md and multipath."""

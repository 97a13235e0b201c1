"""libvirt, through its read-only interface."""

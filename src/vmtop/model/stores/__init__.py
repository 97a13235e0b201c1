"""Stores: whatever a VM's disk lies on, with or without a block device on the host."""

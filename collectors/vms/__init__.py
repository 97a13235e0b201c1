"""Finds VMs in /proc, and reads their threads, cgroups and memory."""

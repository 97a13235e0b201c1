"""Notices the VMs that end, and gathers the facts that tell why."""

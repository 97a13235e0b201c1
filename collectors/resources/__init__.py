"""Pinning, NUMA, cgroups and containers."""

"""Failures that need a whole hypervisor, and look-alikes. Each draw gets a fresh nested host."""

from benchmarks.blind.draws import Case
from benchmarks.blind.hosts import memory, network, storage

CASES: dict[str, Case] = {**storage.CASES, **network.CASES, **memory.CASES}

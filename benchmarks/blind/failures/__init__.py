"""Guests that die, hang, run out of memory or lose their storage or network, and look-alikes."""

from benchmarks.blind.draws import Case
from benchmarks.blind.failures import deaths, exits, memory, network, storage, writeback

CASES: dict[str, Case] = {
    **storage.CASES,
    **network.CASES,
    **memory.CASES,
    **writeback.CASES,
    **exits.CASES,
    **deaths.CASES,
}

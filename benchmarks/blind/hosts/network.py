"""Failures of a nested host's network, and look-alikes."""

from benchmarks.blind.draws import Case

CASES: dict[str, Case] = {}

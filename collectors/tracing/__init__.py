"""Collectors that use BPF or ftrace, and the totals that they share."""

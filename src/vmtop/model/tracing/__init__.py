"""The tables of latency distributions, trace events and profiles."""

"""What the agent measures: raw counters and topology, never rates.

Samples outlive the program that wrote them. Never rename a field or change its meaning, and give
a new field a default that means "unknown".
"""

"""The host's CPU, memory and busiest processes."""

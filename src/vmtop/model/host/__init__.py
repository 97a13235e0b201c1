"""The tables of the host and its processes."""

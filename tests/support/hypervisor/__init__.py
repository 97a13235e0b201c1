"""A nested Debian 13 hypervisor with real stores and networks, for the host tier."""

"""Access to the host: its files under --root, calls that may hang, and system calls."""

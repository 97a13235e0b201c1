"""QEMU's machine protocol: connect, ask, close."""

"""Rules for a guest and its QEMU process."""

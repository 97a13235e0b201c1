"""Rules for a VM's QEMU process and its memory."""

"""The live terminal monitor for KVM hosts."""

__version__ = "0.1.0"

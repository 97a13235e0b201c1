"""Trace text: of ftrace, of `trace-cmd report`, and of QEMU's log backend."""

"""Reads the text output of ftrace, `trace-cmd report` and QEMU's log backend."""

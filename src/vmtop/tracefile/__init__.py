"""Reads the text output of ftrace, `trace-cmd report`, `perf script` and QEMU's log backend."""

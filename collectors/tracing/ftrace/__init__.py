"""Exit reasons and block latency, streamed from trace_pipe within a CPU budget."""
